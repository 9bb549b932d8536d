"""What a command says: lines for people, or one JSON object."""

import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, is_dataclass
from os import PathLike
from typing import IO, Any, Self

import simplejson
from tqdm import tqdm

from bishop.cli.console import writing_stdout


class Output:
    """Lines go out at once. JSON waits for `finish`, so that a failure never cuts it short."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._facts: dict[str, Any] = {}
        self._lists: dict[str, IO[str]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.discard()

    def say(self, line: str = "") -> None:
        if not self._as_json:
            with writing_stdout():
                tqdm.write(line, sys.stdout)

    def table(self, heading: Sequence[str], rows: Iterable[Sequence[Any]], text: int = 1) -> None:
        """The first `text` columns are set to the left, and the rest to the right."""
        lines = [heading, *([_cell(value) for value in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        sides = "<" * text + ">" * (len(heading) - text)
        for line in lines:
            cells = zip(line, sides, widths, strict=True)
            self.say("  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip())

    def record(self, **facts: Any) -> None:
        self._facts |= facts

    def append(self, key: str, item: Any) -> None:
        """Add to a list that may be too long for memory."""
        if not self._as_json:
            return
        if key not in self._lists:
            self._lists[key] = tempfile.TemporaryFile("w+")  # noqa: SIM115 (`discard` closes it)
        print(_ENCODER.encode(item), file=self._lists[key])

    def discard(self) -> None:
        self._facts.clear()
        while self._lists:
            self._lists.popitem()[1].close()

    def finish(self) -> None:
        if not self._as_json:
            return
        for key, items in self._lists.items():
            items.seek(0)
            self._facts[key] = (simplejson.RawJSON(line.rstrip()) for line in items)
        with writing_stdout():
            sys.stdout.writelines(_ENCODER.iterencode(self._facts))
            print()


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else str(value)


def _plain(other: Any) -> Any:
    if is_dataclass(other) and not isinstance(other, type):
        return asdict(other)
    return str(other) if isinstance(other, PathLike) else other.tolist()


_ENCODER = simplejson.JSONEncoder(
    default=_plain, iterable_as_array=True, namedtuple_as_object=False, ignore_nan=True
)
