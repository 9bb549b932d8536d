from dataclasses import is_dataclass, replace
from enum import IntEnum
from itertools import product
from operator import attrgetter

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from bishop_hw import isa
from bishop_hw.encoding import Record, bits, count, decode, encode, layout, limit, members, part
from bishop_hw.isa import Engine, Opcode

untimed = settings(
    max_examples=25, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)


class Inner(Record):
    offset: int = bits(4, "", signed=True)
    flag: bool = bits(1, "")


class Outer(Record):
    rows: int = count(3, "")
    inner: Inner = part(Inner, "")
    pair: tuple[int, ...] = bits(4, "", length=2)


def records(record):
    """Any value of a record whose shared fields agree."""
    drawn = {}
    for name, spec in members(record).items():
        if is_dataclass(spec.kind):
            drawn[name] = records(spec.kind)
        elif issubclass(spec.kind, bool | IntEnum):
            drawn[name] = st.from_type(spec.kind)
        else:
            value = st.integers(spec.values[0], spec.values[-1])
            drawn[name] = st.tuples(*[value] * spec.length) if spec.length else value
    shared = {name: spec.at for name, spec in members(record).items() if isinstance(spec.at, str)}
    return st.builds(record, **drawn).map(
        lambda each: replace(each, **{name: attrgetter(at)(each) for name, at in shared.items()})
    )


def test_fields_lie_lowest_first_and_counts_less_one():
    record = Outer(rows=8, inner=Inner(offset=-2, flag=True), pair=(0x5, 0xA))
    assert encode(record) == 0b1010_0101_1_1110_111
    assert decode(Outer, 0b1010_0101_1_1110_111) == record
    assert encode(Outer()) == 0
    assert (limit(Outer, "rows"), limit(Inner, "offset"), layout(Outer).size) == (8, 7, 16)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (Outer(rows=0), "Outer.rows cannot hold 0"),
        (Outer(rows=9), "Outer.rows cannot hold 9"),
        (Outer(inner=Inner(offset=8)), "Inner.offset cannot hold 8"),
        (Outer(inner=Inner(offset=-9)), "Inner.offset cannot hold -9"),
        (Outer(pair=(0, -1)), "Outer.pair cannot hold -1"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(record, message):
    with pytest.raises(OverflowError, match=message):
        encode(record)


def test_fields_that_share_bits_must_agree():
    with pytest.raises(ValueError, match=r"Rank.tokens differs from scan.rows"):
        encode(isa.Rank(scan=isa.Scan(rows=4), tokens=3))


def test_each_opcode_has_a_record_and_a_name_has_one_meaning_and_one_place():
    assert set(isa.RECORDS) == set(Opcode)
    seen = {}
    for opcode in isa.OPCODES[Engine.COMPUTE]:
        for name, spec in members(isa.RECORDS[opcode]).items():
            assert spec.meaning and seen.setdefault(name, spec) == spec, name


def test_an_opcode_of_another_engine_does_not_disassemble():
    with pytest.raises(ValueError, match="no MOVE"):
        isa.disassemble(Engine.COMPUTE, isa.assemble(Engine.COMPUTE, [isa.Move()]), 0)


def assert_gateware_sees(seen, record):
    for name, spec in members(type(record)).items():
        value = getattr(record, name)
        if is_dataclass(value):
            assert_gateware_sees(seen[name], value)
        elif isinstance(value, tuple):
            assert tuple(seen[name][index] for index in range(len(value))) == value
        else:
            assert seen[name] == value - spec.bias


@pytest.mark.parametrize("kind", [*isa.RECORDS.values(), isa.Scale])
@untimed
@given(data=st.data())
def test_decoder_and_gateware_read_what_was_encoded(kind, data):
    record = data.draw(records(kind))
    assert decode(kind, encode(record)) == record
    assert_gateware_sees(layout(kind).from_bits(encode(record)), record)


@pytest.mark.parametrize("engine", Engine, ids=lambda engine: engine.name)
@untimed
@given(data=st.data())
def test_a_list_of_instructions_disassembles_up_to_its_end(engine, data):
    any_opcode = st.one_of(records(isa.RECORDS[opcode]) for opcode in isa.OPCODES[engine])
    instructions = data.draw(st.lists(any_opcode, max_size=2))
    code = isa.assemble(engine, [*instructions, isa.End(), *instructions])
    assert isa.disassemble(engine, b"\xff" * 32 + code, 32) == instructions


@untimed
@given(
    start=st.integers(-100, 65535),
    loops=st.lists(st.tuples(st.integers(1, 3), st.integers(-999, 65535)), min_size=1, max_size=5),
)
def test_a_path_visits_the_addresses_of_its_strides(start, loops):
    counts, strides = zip(*loops, strict=True)
    path = isa.ScanPath.of(start, counts, strides)
    address = path.start
    for indices in product(*map(range, counts)):
        if any(indices):
            address += path.increments[np.flatnonzero(indices)[-1]]
        assert (address - start - np.dot(indices, strides)) % (1 << isa.ADDRESS_BITS) == 0
