"""Bit-field records: one class gives the encoder, the decoder, the gateware's layout and the docs.

A field lies above all those before it, unless `at` gives its first bit, or names the field whose
bits it shares. Fields that share bits must hold the same value.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cache, cached_property, lru_cache
from typing import Any, TypeVar, cast, dataclass_transform, get_type_hints

from amaranth import Shape, Value
from amaranth.lib import data


@dataclass_transform(frozen_default=True)
class Record:
    """Each subclass is a frozen dataclass, with fields made by `bits`, `count` and `part`."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


AnyRecord = TypeVar("AnyRecord", bound=Record)


@dataclass(frozen=True)
class Field:
    meaning: str
    width: int
    at: int | str | None
    signed: bool = False
    bias: int = 0
    length: int | None = None
    # `members` fills in the rest.
    kind: Any = None
    first_bit: int = 0

    @cached_property
    def values(self) -> range:
        low = self.bias - (self.signed << self.width - 1)
        return range(low, low + (1 << self.width))

    @cached_property
    def places(self) -> range:
        """The first bit of each item."""
        return range(self.first_bit, self.first_bit + self.width * (self.length or 1), self.width)


def bits(
    width: int, meaning: str, *, signed: bool = False, length: int | None = None, at: Any = None
) -> Any:
    """A field of `width` bits, or a tuple of `length` of them; zero unless given."""
    default = 0 if length is None else (0,) * length
    return field(default=default, metadata={Field: Field(meaning, width, at, signed, 0, length)})


def count(width: int, meaning: str, *, at: Any = None) -> Any:
    """A count from 1 to `2 ** width`. The gateware sees it less one, as a loop's last index."""
    return field(default=1, metadata={Field: Field(meaning, width, at, bias=1)})


def part(record: type[Record], meaning: str) -> Any:
    """A record inside another."""
    return field(default=record(), metadata={Field: Field(meaning, size(record), None)})


def _members(record: type[Record]) -> dict[str, Field]:
    types, placed = get_type_hints(record), dict[str, Field]()
    for item in fields(cast(Any, record)):
        spec = item.metadata[Field]
        first = spec.at or max((each.places.stop for each in placed.values()), default=0)
        if isinstance(first, str):
            outer, inner = first.split(".")
            first = placed[outer].first_bit + members(types[outer])[inner].first_bit
        placed[item.name] = replace(spec, kind=types[item.name], first_bit=first)
    return placed


members = cast(Callable[[type[Record]], dict[str, Field]], cache(_members))


def size(record: type[Record]) -> int:
    return max(spec.places.stop for spec in members(record).values())


def limit(record: type[Record], name: str) -> int:
    """The greatest value that a field holds."""
    return members(record)[name].values[-1]


def shape(record: type[Record], name: str) -> Any:
    """A field as the gateware sees it."""
    spec = members(record)[name]
    if spec.length is not None:
        return data.ArrayLayout(Shape(spec.width, spec.signed), spec.length)
    return layout(spec.kind) if issubclass(spec.kind, Record) else Shape(spec.width, spec.signed)


def layout(record: type[Record]) -> data.Layout:
    firsts = {name: spec.first_bit for name, spec in members(record).items()}
    placed: Any = {name: data.Field(shape(record, name), at) for name, at in firsts.items()}
    return data.FlexibleLayout(size(record), placed)


def view(record: type[Record], word: Value) -> data.View:
    """The low bits of a signal, read as `record`."""
    return data.View(layout(record), word[: size(record)])


def encode(record: Record) -> int:
    word, used, kind = 0, 0, type(record)
    for name, spec in members(kind).items():
        value, mask = getattr(record, name), (1 << spec.width) - 1
        items = value if spec.length else [encode(value) if isinstance(value, Record) else value]
        if len(items) != len(spec.places):
            raise ValueError(f"{kind.__name__}.{name} takes {spec.length} values, not {value}")
        for place, item in zip(spec.places, map(int, items), strict=True):
            if item not in spec.values:
                raise OverflowError(f"{kind.__name__}.{name} cannot hold {item}")
            item = (item - spec.bias & mask) << place
            if (word ^ item) & used & mask << place:
                raise ValueError(f"{kind.__name__}.{name} differs from {spec.at}")
            word, used = word | item, used | mask << place
    return word


def decode(record: type[AnyRecord], word: int) -> AnyRecord:
    """The inverse of `encode`."""
    values: dict[str, Any] = {}
    for name, spec in members(record).items():
        low, span = spec.values.start, 1 << spec.width
        items = [((word >> place) + spec.bias - low) % span + low for place in spec.places]
        if spec.length is not None:
            values[name] = tuple(items)
        elif issubclass(spec.kind, Record):
            values[name] = _decode_part(spec.kind, items[0])
        else:
            values[name] = spec.kind(items[0])
    return record(**values)


_decode_part = lru_cache(1 << 12)(decode)
"""The instructions of a layer share most of their parts."""
