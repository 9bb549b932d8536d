"""CSV and other delimited text, as lines and cells."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from decimal import Context, Decimal
from itertools import chain, islice
from typing import Any

import numpy as np
import webencodings
from numpy.typing import DTypeLike

from bishop_hw.errors import InputError
from bishop_sw.data.storage import Entry

TEXT_SUFFIXES = frozenset((".csv", ".tsv", ".txt"))
MAX_LINE = 1 << 16
MAX_ROWS = 1 << 22
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?P<mark>[,. '])\d{3}((?P=mark)\d{3})*([.,]\d+)?")
_SPELLINGS = str.maketrans("\N{MINUS SIGN}\u2019", "-'")
_SWAP_MARKS = str.maketrans(",.", ".,")
_EXACT = Context(prec=40, Emax=40, traps=[])  # a float would round a 64-bit timestamp
_DELIMITERS = "\t;|, "
_SNIFFED = 500  # characters of a line; the sniffer's time grows with their square


def read_lines(file: Entry) -> Iterator[str]:
    """Without their ends."""

    def blocks() -> Iterator[list[str]]:
        newlines, rest = io.IncrementalNewlineDecoder(None, translate=True), ""
        for text in webencodings.iter_decode(file.blocks(MAX_LINE // 2), "utf-8")[0]:
            *lines, rest = (rest + newlines.decode(text)).split("\n")
            if len(lines[0] if lines else rest) >= MAX_LINE:
                raise InputError(
                    f"{file} is beyond the limit of {MAX_LINE:,} characters in a line. "
                    "Give one row a line."
                )
            yield lines
        yield [rest]

    return chain.from_iterable(blocks())


def find_delimiter(line: str, columns: int) -> str:
    """Of a table that should have at least so many columns."""
    line, sniffer = line[:_SNIFFED], csv.Sniffer()
    sniffer.preferred = list(_DELIMITERS)
    enough = "".join(mark for mark in _DELIMITERS if line.count(mark) >= columns - 1)
    try:
        return sniffer.sniff(line, enough or _DELIMITERS[1:]).delimiter
    except csv.Error:
        return " "


def read_rows(lines: list[str], delimiter: str, types: DTypeLike, **options: Any) -> np.ndarray:
    """`np.loadtxt`, for lines of which the first is not blank. A space stands for any blanks."""
    if '"' in lines[0]:
        lines = [line.replace(f'{delimiter} "', f'{delimiter}"') for line in lines]
    mark = delimiter.strip(" ") or None
    return np.loadtxt(lines, types, None, mark, quotechar='"', ndmin=1, **options)


def read_table(file: Entry, columns: int) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row, after its line's number. Comments and empty rows are left out."""
    head = [line for line in islice(read_lines(file), 20) if line.strip()]
    delimiters = Counter(find_delimiter(line, columns) for line in head)
    delimiter = max(delimiters, key=delimiters.__getitem__, default=",") if columns > 1 else ","
    for number, line in enumerate(read_lines(file), 1):
        if number > MAX_ROWS:
            raise InputError(f"{file} is beyond the limit of {MAX_ROWS:,} lines. Split it.")
        if not line.startswith(("# ", "sep=", "```")) and (cells := cells_of(line, delimiter)):
            yield number, cells


def tidy(cell: str) -> str:
    """Without the padding and the invisible characters that copying leaves."""
    return "".join(filter(str.isprintable, unicodedata.normalize("NFKC", cell))).strip(" '\"")


def number_in(cell: str, decimal_mark: str = ".") -> Decimal | None:
    """Exactly, and with or without marks between its thousands."""
    if decimal_mark == ",":
        cell = cell.translate(_SWAP_MARKS)
    if not (value := _EXACT.create_decimal(cell)).is_finite():
        cell = tidy(cell).translate(_SPELLINGS)
        if (grouped := _GROUPED.fullmatch(cell)) and grouped["mark"] != ".":
            cell = cell.replace(grouped["mark"], "")
        value = _EXACT.create_decimal(cell)
    return value if value.is_finite() else None


def cells_of(line: str, delimiter: str) -> list[str]:
    """Tidy, and without the empty ones that a spreadsheet appends."""
    cells = list(map(tidy, read_rows([line], delimiter, object))) if line.strip() else []
    while cells and not cells[-1]:
        cells.pop()
    return cells
