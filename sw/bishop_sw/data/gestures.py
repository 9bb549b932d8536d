"""DVS128 Gesture as IBM ships it: long recordings, each with a CSV of the gestures in it."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from bishop_hw.errors import InputError
from bishop_sw.data.classes import by_name
from bishop_sw.data.delimited import number_in, read_table
from bishop_sw.data.events.formats import open_recording
from bishop_sw.data.preprocessing import Preprocessing
from bishop_sw.data.samples import Sample, Samples
from bishop_sw.data.splits import SplitChoice
from bishop_sw.data.storage import Entry

_HEADING = ("class", "start", "end")  # class,startTime_usec,endTime_usec


class _Gesture(NamedTuple):
    file: Entry
    number: int
    """From 1."""
    start: int
    end: int


def labelled_recordings(files: Sequence[Entry]) -> dict[Entry, Entry]:
    """Each recording that has a table of gestures beside it, and that table."""
    tables = {file.stem: file for file in files if file.suffix == ".csv"}
    recordings = (file for file in files if file.suffix == ".aedat")
    return {f: tables[name] for f in recordings if (name := f"{f.stem}_labels") in tables}


def open_gestures(
    origin: Entry,
    recordings: dict[Entry, Entry],
    files: Sequence[Entry],
    rule: Preprocessing | None,
    choice: SplitChoice,
) -> Samples:
    """The lists of trials among `files` are the splits."""
    lists = {f.stem[10:]: f for f in files if f.stem in ("trials_to_train", "trials_to_test")}
    if lists:
        listed = choice.pick(origin, lists)
        trials = {row[0].lower().removesuffix(".aedat") for _, row in read_table(listed, 1)}
        if missing := trials - {file.stem for file in recordings}:
            raise InputError(
                f"{listed} lists {min(missing)}, whose .aedat or _labels.csv is not beside it. "
                "Add them, or remove that line."
            )
        recordings = {file: table for file, table in recordings.items() if file.stem in trials}
    else:
        choice.expect_none(origin)
    gestures = [each for pair in recordings.items() for each in _read_gestures(*pair)]
    # SpikingJelly and tonic number the classes from 0.
    names = [str(gesture.number - 1) for gesture in gestures]
    return _Gestures(gestures).labelled_as(by_name(origin, names, rule))


def _read_gestures(file: Entry, table: Entry) -> list[_Gesture]:
    rows, places, gestures = list(read_table(table, 3)), [0, 1, 2], []
    for index, (_, cells) in enumerate(rows):
        starts = [[c.lower().startswith(word) for c in cells] for word in _HEADING]
        if all(map(any, starts)):
            places = [each.index(True) for each in starts]
            del rows[: index + 1]
            break
    for line, cells in rows:
        values = [number_in(cells[place]) for place in places if place < len(cells)]
        numbers = [int(v) for v in values if v is not None and 0 <= v < 2**63 and v == int(v)]
        if values == [None] * 3:
            continue  # units, or the heading again
        if len(numbers) < 3 or not 1 <= numbers[0] < 10**5 or numbers[1] >= numbers[2]:
            raise InputError(
                f"{table}, line {line}, has {','.join(cells)[:60]!r}. Give a class from 1, a start "
                "and a later end, in whole microseconds."
            )
        gestures.append(_Gesture(file, *numbers))
    return gestures


class _Gestures(Samples):
    def __init__(self, gestures: list[_Gesture]) -> None:
        self._gestures = gestures
        self._open = cache(open_recording)  # each keeps a small index of its times

    def name(self, index: int) -> str:
        file, _, start, end = self._gestures[index]
        return f"{file}[{start}:{end}]"

    def read(self, index: int) -> Sample:
        file, _, start, end = self._gestures[index]
        return self._open(file).between(start, end, self.name(index))
