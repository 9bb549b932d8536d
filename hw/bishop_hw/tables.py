"""The tables of docs/reference/isa.md. `python -m bishop_hw.tables PAGE` renews them."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from enum import IntEnum
from inspect import getdoc
from pathlib import Path

from bishop_hw import isa
from bishop_hw.config import PRESETS, Config
from bishop_hw.encoding import Field, members
from bishop_hw.ip.collateral import register_tables

Row = tuple[object, ...]

MARKER = "<!-- The rest of this page is made by `python -m bishop_hw.tables PAGE`. -->\n"


def renewed(page: str) -> str:
    return page.partition(MARKER)[0] + MARKER + "".join(f"{line}\n" for line in _sections())


def _sections() -> Iterator[str]:
    settings = [
        (
            f"`{setting.name}`",
            setting.metadata["doc"],
            "{low} to {high}".format(**setting.metadata)
            + ("" if setting.metadata["any_value"] else ", a power of two"),
            ", ".join(str(getattr(preset, setting.name)) for preset in PRESETS.values()),
        )
        for setting in fields(Config)
    ]
    yield "\n## Settings"
    presets = ", ".join(f"`{name}`" for name in PRESETS)
    yield from _table(("Setting", "Meaning", "Values", f"In {presets}"), settings)
    yield "\n## Registers\n"
    yield from register_tables()
    codes: list[type[IntEnum]] = [isa.Opcode, isa.Buffer, isa.Fold]
    rows = [
        (
            kind.__name__,
            ", ".join(f"`{name}` {int(code)}" for name, code in kind.__members__.items()),
        )
        for kind in codes
    ]
    yield "\n## Codes"
    yield from _table(("Kind", "Values"), rows)
    parts = (isa.Scan, isa.ScanPath, isa.Drain, isa.MaxPool, isa.TilePath, isa.Neurons, isa.Scale)
    shown: set[Row] = set()
    for record in (*isa.RECORDS.values(), *parts):
        yield from _record(record, shown)


def _record(record: type, shown: set[Row]) -> Iterator[str]:
    """A field that an earlier record has too, in the same bits, is only named."""
    rows = [_field(*each) for each in members(record).items()]
    yield f"\n## `{record.__name__}`\n\n{getdoc(record)}"
    if known := [str(row[0]) for row in rows if row in shown]:
        yield f"It has {', '.join(known)}, as above."
    if new := [row for row in rows if row not in shown]:
        yield from _table(("Field", "First bit: width", "Meaning"), new)
    shown.update(rows)


def _field(name: str, spec: Field) -> Row:
    width = f"{spec.length} x " * bool(spec.length) + f"{spec.width}" + ", signed" * spec.signed
    width += ", less one" * spec.bias + f", a `{spec.kind.__name__}`" * is_dataclass(spec.kind)
    shared = f", shared with `{spec.at}`" * isinstance(spec.at, str)
    return f"`{name}`", f"{spec.first_bit}: {width}{shared}", spec.meaning


def _table(columns: tuple[str, ...], rows: Iterable[Row]) -> Iterator[str]:
    yield ""
    yield f"| {' | '.join(columns)} |"
    yield "|---" * len(columns) + "|"
    for row in rows:
        yield f"| {' | '.join(map(str, row))} |"


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(renewed(path.read_text("utf-8")), "utf-8")
