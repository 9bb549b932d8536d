"""The memory port and its parts keep the rules of `MemoryBus`."""

from typing import Any

from amaranth import Cat, Mux, Signal

from bishop_hw.bus import MAX_BURST
from bishop_hw.gateware.memory import port
from bishop_hw.gateware.memory.transfer import BurstSplitter, offset_bits
from verification.formal.bench import Bench
from verification.formal.configs import TINY
from verification.formal.monitors import (
    Backlog,
    check_stream,
    check_wait,
    ordinal,
    taken,
    tally,
)


def guard(bench: Bench) -> None:
    unit = bench.add(port.Guard(TINY))
    bench.hold("base is steady", unit.base)
    bench.hold("size is steady", unit.size)
    bench.assume("size is below 64 bytes", unit.size < 64)
    bench.assume("base is word-aligned", unit.base[:2] == 0)
    bench.assume("offsets are aligned, and below 64", unit.i.p.address & ~0b111100 == 0)
    bench.assume("bursts have at most 7 words", unit.i.p.words <= 7)
    check_stream(bench, "o", unit.o)

    leaves = unit.o.valid & ~bench.past(unit.o.valid)
    bursts = Backlog(
        bench, "bursts inside", unit.i.p, push=taken(unit.i), pop=taken(unit.o), most=2
    )
    due = bursts.oldest
    outside = due.address + 4 * due.words > unit.size
    same = unit.o.p.as_value() == bench.past(Cat((unit.base + due.address)[:32], due.words))
    bench.check("o gives each burst once, in order, from base", bursts.any & same, when=leaves)
    bench.check("no burst ends past size", ~outside, when=unit.o.valid)
    bench.check("nothing new leaves after stop", ~bench.past(unit.stop), when=leaves)
    bench.check("fault has a cause", bursts.any & outside, when=unit.fault & ~unit.o.valid)
    bench.check("busy means a burst inside", unit.busy == bursts.any)
    stuck = bursts.any & ~unit.o.valid & ~unit.fault & ~unit.stop
    check_wait(bench, "a burst leaves or faults", stuck, 2)
    bench.cover("a burst faults behind another", unit.fault & unit.o.valid)
    bench.cover("a burst ends at size", leaves & (due.address + 4 * due.words == unit.size))


def burst_splitter(bench: Bench) -> None:
    unit = bench.add(BurstSplitter(TINY))
    m, transfer, burst = bench.m, unit.transfer, unit.bursts.p
    bench.hold("the transfer is steady while busy", transfer, when=unit.busy)
    bench.assume("it is started only when not busy", ~unit.busy, when=unit.start)
    small = (transfer.planes < 2) & (transfer.rows < 2) & (transfer.run_words < 3 * MAX_BURST)
    bench.assume("up to 2 planes of 2 runs of 96 words", small)
    # Far enough apart to tell every burst from every other.
    fixed = (transfer.row_stride == 0x184) & (transfer.plane_stride == 0x310)
    bench.assume(
        "fixed strides, from one of two origins", fixed & (transfer.memory_address & ~4 == 0)
    )
    check_stream(bench, "bursts", unit.bursts)

    step, ends_run, ends_plane, ends = taken(unit.bursts), Signal(), Signal(), Signal()
    chunk = ordinal(bench, step=step, last=ends_run, most=3)
    row = ordinal(bench, step=step & ends_run, last=ends_plane, most=2)
    plane = ordinal(bench, step=step & ends_run & ends_plane, last=ends, most=2)
    left = transfer.run_words + 1 - chunk * MAX_BURST
    active = Signal()
    m.d.comb += [
        ends_run.eq(left <= MAX_BURST),
        ends_plane.eq(row == transfer.rows),
        ends.eq(plane == transfer.planes),
    ]
    done = step & ends_run & ends_plane & ends
    m.d.sync += active.eq(unit.start | active & ~done)

    run = transfer.memory_address + plane * transfer.plane_stride + row * transfer.row_stride
    address = (run + 4 * MAX_BURST * chunk)[: offset_bits(TINY)]
    same = (burst.address == address) & (burst.words == Mux(ends_run, left, MAX_BURST))
    bench.check("bursts cover the runs, in order", active & same, when=unit.bursts.valid)
    bench.check("it is busy until the last burst", unit.busy == active)
    check_wait(bench, "no burst is lost", active & ~unit.bursts.valid, 1)
    bench.cover("the longest transfer ends", done & row & plane & (chunk == 2))


def _add_port(bench: Bench, in_flight: int) -> Any:
    bench.shrink(port, BURSTS_IN_FLIGHT=in_flight)
    unit = bench.add(port.MemoryPort(TINY, readers=2))
    short = Cat(bursts.p.words.matches(1, 2) for bursts in (*unit.reads, unit.writes))
    bench.assume("bursts have 1 or 2 words", short.all())
    return unit


def _open_bursts(bench: Bench, bursts: Any, words: Any, most: int) -> tuple[Backlog, Any]:
    """The bursts whose words have not all passed, and whether the last word of one passes now."""
    ends = Signal()
    double = bursts.p.words[1]
    out = Backlog(bench, "bursts out", double, push=taken(bursts), pop=ends, most=most)
    index = ordinal(bench, step=taken(words), last=ends, most=2)
    bench.m.d.comb += ends.eq(taken(words) & (index == out.oldest))
    return out, ends


def reads(bench: Bench, in_flight: int) -> None:
    unit = _add_port(bench, in_flight)
    memory, tickets = unit.memory, bench.part("tickets")
    out, ends = _open_bursts(bench, memory.read, memory.read_data, in_flight)
    bench.assume(
        "memory gives only words that were asked for", out.any, when=memory.read_data.valid
    )
    bench.check("tickets never overflows", tickets.i.ready, when=tickets.i.valid)
    bench.check("each word has a ticket", tickets.o.valid, when=memory.read_data.valid)
    bench.check("quiet means no read is out", ~out.any & ~memory.read.valid, when=unit.quiet)

    asks = Cat(map(taken, unit.reads))
    bench.check("one reader asks at a time", ~asks.all())
    askers = Backlog(bench, "bursts asked", asks[1], push=asks.any(), pop=ends, most=in_flight)
    gets = Cat(map(taken, unit.read_words))
    word = Cat(askers.oldest, memory.read_data.p[0])
    words = Backlog(
        bench, "words inside", word, push=taken(memory.read_data), pop=gets.any(), most=2
    )
    reader, bit = words.oldest
    for number, given in enumerate(unit.read_words):
        bench.check(
            f"reader {number} gets its words", given.valid == words.any & (reader == number)
        )
        bench.check(f"reader {number} gets them in order", given.p[0] == bit, when=given.valid)
    bench.cover("tickets is full", ~tickets.i.ready & out.full)
    bench.cover("the two readers get words in turn", gets[0] & bench.past(gets[1]))


def writes(bench: Bench, in_flight: int) -> None:
    unit = _add_port(bench, in_flight)
    memory = unit.memory
    out, ends = _open_bursts(bench, memory.write, memory.write_data, in_flight)
    unconfirmed = tally(bench, "whole bursts", add=ends, remove=memory.written, most=in_flight)
    bench.assume("written follows a burst's words", unconfirmed != 0, when=memory.written)
    bench.check("words follow their burst", out.any, when=memory.write_data.valid)
    stalled = out.any & unit.write_words.valid & ~memory.write_data.valid
    check_wait(bench, "a burst that is out gets its words", stalled, 2)

    open_ = out.any | (unconfirmed != 0) | memory.write.valid
    bench.check("quiet means no write is out", ~open_, when=unit.quiet)
    asked = tally(
        bench, "bursts asked", add=taken(unit.writes), remove=memory.written, most=in_flight
    )
    bench.check("settled means all is written", unit.settled == (asked == 0))
    bench.cover("the last credit is spent", out.full)
    bench.cover("it settles", unit.settled & ~bench.past(unit.settled) & bench.past(memory.written))
