"""Events as CSV or other delimited text: where the table starts, and what its cells mean."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache, partial
from itertools import chain, islice

import numpy as np

from bishop_hw.errors import InputError
from bishop_sw.data.delimited import (
    cells_of,
    find_delimiter,
    number_in,
    read_lines,
    read_rows,
    tidy,
)
from bishop_sw.data.events import tables
from bishop_sw.data.events.recording import Recording
from bishop_sw.data.events.tables import ASIDE, FIELDS, TICKS_PER_UNIT, field_of, find_fields
from bishop_sw.data.preprocessing import MAX_SIZE
from bishop_sw.data.storage import Entry, StoredArray, quiet_floats, spool

log = logging.getLogger(__name__)

_BLOCK_LINES = 4096
# A spreadsheet's #DIV/0! or #N/A is a faulty value, and no comment.
_COMMENT = re.compile(r'[ \t"]*(#(?![A-Z/0]+[!?]|N/A|#+[,;\t])|%|//|```)')
_POLARITIES = {"true": "1", "on": "1", "+": "1", "false": "0", "off": "0", "-": "0"}
_KINDS = {".": ("i8", "f8", "O"), ",": ("i8", "O")}
"""By decimal mark, the types that a block's cells may be read as, the fastest first."""
_RANGES = {"x": (0, MAX_SIZE - 1), "y": (0, MAX_SIZE - 1), "p": (-1, 1)}


def holds_events(file: Entry) -> bool:
    with suppress(InputError):
        return bool(_find_table(file))
    return False


def open_text(file: Entry) -> Recording:
    table = _find_table(file)
    if not table.heading:
        order = ",".join(FIELDS[place] for place in np.argsort(table.columns))
        log.info("%s has no heading; its values show its columns to be %s.", file, order)
    blob = spool(table.blocks(), file)
    rows = StoredArray(file, blob, np.dtype(np.int64), (blob.size // 40, 5))

    def read(part: slice) -> list[np.ndarray]:
        t, fraction, *others = rows[part].T
        if table.fractional:
            scale = max(min(TICKS_PER_UNIT, 2**62 // (table.end - table.start + 1)), 1)
            t = (t - table.start) * scale + fraction * scale // TICKS_PER_UNIT
        return [t, *others]

    return tables.recording(file, len(rows), read)


def _value(cell: str, decimal_mark: str) -> Decimal | None:
    return number_in(_POLARITIES.get(tidy(cell).lower(), cell), decimal_mark)


def _find_table(file: Entry) -> "_Table":
    lines = list(islice(read_lines(file), tables.PROBED_ROWS))
    heading, remarks = [], []
    for place, line in enumerate(lines):
        bare, remark = ASIDE.sub("", line).lstrip("#%/ "), _COMMENT.match(line)
        cells = cells_of(bare, delimiter := find_delimiter(bare, len(FIELDS)))
        fields = set(map(field_of, cells))
        values = [c for c in cells if _value(c, ".") is not None or _value(c, ",") is not None]
        listed = tables.listed_fields(line)
        if fields >= {"x", "y"} and not remark and (fields >= set(FIELDS) or not listed):
            heading, below = cells, (delimiter, place + 1)
        elif listed or fields >= set(FIELDS):
            remarks, below = [cells, listed], (delimiter, place + 1)
        elif len(values) >= 3 and not remark and not set(values) <= _POLARITIES.keys():
            below = delimiter, place
            break
    else:
        cells = []
        if not (heading or remarks):
            raise InputError(
                f"{file} holds no table of events. Give one a line, under the heading t,x,y,p."
            )
    if remarks and not heading:
        # A remark is a heading if it has a name for each column, and else a sentence.
        named, listed = remarks
        whole = set(map(field_of, named)) >= set(FIELDS) and len(named) <= len(cells)
        heading = named if whole or not listed else listed + [""] * (len(cells) - 4)
    return _Table(file, lines, heading, *below)


def _decimal_mark(file: Entry, columns: list[list[str]], delimiter: str) -> str:
    for cell in chain.from_iterable(columns):
        marks = [mark for mark in ".," if number_in(cell, mark) is not None]
        if len(marks) == 1:
            return marks[0]
    # Only cells such as 1.234 are left. If all times are so, either reading keeps their ratios.
    for column in columns if delimiter != "," else ():
        unclear = [cell for cell in column if re.fullmatch(r"\d+[.,]\d+", cell)]
        if unclear and len(unclear) < len(column):
            raise InputError(
                f"{file} is ambiguous: the mark in {unclear[0]!r} could be a decimal one or "
                "separate thousands. Save whole numbers without separators."
            )
        if unclear:
            return unclear[0][-4]
    return "."


def _infer_columns(file: Entry, rows: list[list[str]], decimal_mark: str) -> list[int]:
    values = ([_value(cell, decimal_mark) for cell in row] for row in rows if len(rows[0]) == 4)
    return tables.infer_fields(file, [row for row in values if len(row) == 4 and None not in row])


class _Table:
    """Gives each event as five integers: whole time, its fraction in ticks, x, y and p."""

    def __init__(
        self, file: Entry, lines: list[str], heading: list[str], delimiter: str, first: int
    ) -> None:
        """`lines[first]` is the first line that looks like an event."""
        rows = [[] if _COMMENT.match(line) else cells_of(line, delimiter) for line in lines]
        for place, cells in reversed(list(enumerate(rows[:first]))):
            has_number = any(number_in(cell, ".") is not None for cell in cells)
            if has_number and len(cells) >= (1 if heading else 3):
                first = place  # a faulty event is an error, not a title
            elif cells:
                heading = heading or (cells if len(cells) >= 4 and delimiter != " " else [])
                break
        rows = list(filter(None, rows[first:]))
        places = find_fields(file, heading) if heading else range(4)
        columns = [[row[place] for row in rows if place < len(row)] for place in places]
        self._file, self._delimiter, self._first, self.heading = file, delimiter, first, heading
        self._mark, self._width = _decimal_mark(file, columns, delimiter), len(heading) or 4
        self.columns = list(places) if heading else _infer_columns(file, rows, self._mark)
        self.start, self.end, self.fractional = 2**63, -(2**63), False
        # x, y and p repeat a few values, so each spelling is worked out once.
        wholes = [lru_cache(MAX_SIZE)(partial(self._whole, field)) for field in _RANGES]
        self._converters = dict(zip(self.columns, (self._ticks, *wholes), strict=True))

    def blocks(self) -> Iterator[bytes]:
        remaining = islice(read_lines(self._file), self._first, None)
        for block, lines in enumerate(iter(lambda: list(islice(remaining, _BLOCK_LINES)), [])):
            yield from self._events(lines, self._first + block * _BLOCK_LINES + 1)

    def _events(self, lines: list[str], number: int) -> Iterator[bytes]:
        """Halves the lines until one that is no event stands alone."""
        rows, cause = list(filter(str.strip, lines)), None
        for kind in _KINDS[self._mark] if rows else ():
            try:
                yield self._rows(rows, kind).tobytes()
                return
            except ValueError as fault:
                cause = fault.__cause__
        if len(lines) == 1:
            self._expect_aside(lines[0], number, cause)
        elif rows:
            yield from self._events(lines[: (half := len(lines) // 2)], number)
            yield from self._events(lines[half:], number + half)

    @quiet_floats
    def _rows(self, lines: list[str], kind: str) -> np.ndarray:
        count = len(read_rows(lines[:1], self._delimiter, object))
        types = [kind if place in self.columns else "O" for place in range(count)]
        remarks = min(self.columns) and any(map(_COMMENT.match, lines))
        if count <= max(self.columns) or remarks:
            raise ValueError("not events")
        converters = self._converters if kind == "O" else None
        table = read_rows(lines, self._delimiter, ",".join(types), converters=converters)
        t, *others = (table[f"f{place}"] for place in self.columns)
        unit = TICKS_PER_UNIT if kind == "O" else 1
        ticks = t % unit * (TICKS_PER_UNIT // unit)
        if kind == "f8":
            if not np.abs(t).max() < (2**22 if ticks.any() else 2**53):
                raise ValueError("a float has rounded these times")
            ticks = np.rint(ticks)
        rows = np.array([t // unit, ticks, *others]).astype(np.int64)
        low, high = np.transpose([list(_RANGES.values())])
        if (
            len(table) < len(lines)
            or not ((rows[2:] == others) & (rows[2:] >= low) & (rows[2:] <= high)).all()
            or any(tidy("".join(table[f"f{place}"])) for place in range(self._width, count))
        ):
            raise ValueError("not events")
        self.start = min(self.start, int(rows[0].min()))
        self.end = max(self.end, int(rows[0].max()))
        self.fractional |= bool(ticks.any())
        return rows.T

    def _expect_aside(self, line: str, number: int, cause: BaseException | None) -> None:
        cells = cells_of(ASIDE.sub("", line), self._delimiter)
        # Joined files repeat their heading.
        if not cells or cells == self.heading or _COMMENT.match(line):
            return
        place = f"{self._file}, line {number}, has"
        if isinstance(cause, InputError):
            raise InputError(f"{place} {cause}")
        raise InputError(
            f"{place} {len(cells)} value(s) for {self._width} columns: "
            f"{line.strip()[:60]!r}. Correct or remove it; the file may be cut short."
        )

    def _whole(self, field: str, cell: str) -> int:
        value = (_value if field == "p" else number_in)(cell, self._mark)
        low, high = _RANGES[field]
        if value is None or not low <= value <= high or value != int(value):
            raise InputError(f"{field} = {cell!r:.40}. Give a whole number from {low} to {high}.")
        return int(value)

    def _ticks(self, cell: str) -> int:
        value = number_in(cell, self._mark)
        if value is None or abs(value) > 2**63 - 1:
            raise InputError(f"t = {cell!r:.40}. Give a number that fits 64 bits, in any one unit.")
        return round(value * TICKS_PER_UNIT)
