"""Events as a table with a column each for time, x, y and polarity."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from bishop_hw.errors import InputError
from bishop_sw.data.events.recording import CHUNK_EVENTS, Column, Events, Recording
from bishop_sw.data.preprocessing import MAX_SIZE, Preprocessing
from bishop_sw.data.storage import Rows, quiet_floats

FIELDS = Events._fields
TICKS_PER_UNIT = 10**9
"""Fractional times become whole ticks from the first event on: nanoseconds, if in seconds."""
MAX_UNSORTED_EVENTS = 1 << 24
PROBED_ROWS = 1000
ASIDE = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
"""A unit or a remark in a heading."""

_BARE_ORDERS = ("txyp", "xypt", "xytp")
_UNIT = r"(s|sec|seconds|ms|us|[µμ]s|usec|microseconds|ns)?"
_NAMES = {
    "t": re.compile(rf"(t|ts|time|times|timestamps?){_UNIT}"),
    "x": re.compile(r"(pos|pixel|addr)?xs?(pos|addr|coord|coordinate|px|pixel)?|col|column"),
    "y": re.compile(r"(pos|pixel|addr)?ys?(pos|addr|coord|coordinate|px|pixel)?|row"),
    "p": re.compile(r"(ps?|pol|polarity|polarities|on|onoff|sign)[01]*"),
}


def field_of(heading: str) -> str | None:
    """Which of t, x, y and p a heading such as "Timestamp [us]" or "x@640" stands for."""
    word = re.sub(r"[\W_]+", "", ASIDE.sub("", heading.lower().partition("@")[0]))
    word = word.removeprefix("events").removeprefix("event")
    return next((field for field, name in _NAMES.items() if name.fullmatch(word)), None)


def listed_fields(sentence: str) -> list[str]:
    """The order in a remark such as "Format is time (s), x, y, polarity"; empty if it has none."""
    words = [field_of(word) or "" for word in re.findall(r"\w+", ASIDE.sub("", sentence))]
    runs = (words[start : start + 4] for start in range(len(words)))
    return next((run for run in runs if set(run) == set(FIELDS)), [])


def find_fields(origin: object, headings: Sequence[str]) -> list[int]:
    """The positions of t, x, y and p."""
    fields = [field_of(heading) for heading in headings]
    for field in FIELDS:
        if fields.count(field) != 1:
            problem = "more than one column" if field in fields else "no column"
            raise InputError(
                f"{origin} has {problem} for {field} among {', '.join(headings[:12])}. "
                "Name one column each t, x, y and p."
            )
    return [fields.index(field) for field in FIELDS]


@quiet_floats
def infer_fields(origin: object, rows: np.ndarray | list) -> list[int]:
    """The same for four columns with no names, from their first rows."""
    table, steps_back = np.array(rows, float).reshape(-1, 4).T, {}
    for order in _BARE_ORDERS:
        t, x, y, p = table[[order.index(field) for field in FIELDS]]
        if np.isin((x, y), np.arange(MAX_SIZE)).all() and np.isin(p, (-1, 0, 1)).all():
            steps_back[order] = np.count_nonzero(t[1:] < t[:-1])
    # Cameras and simulators step back now and then.
    allowed = min(steps_back.values(), default=0) and table.shape[1] // 10
    fitting = [order for order, count in steps_back.items() if count <= allowed]
    if len(fitting) != 1:
        raise InputError(
            f"{origin} is ambiguous: its columns have no names, and their values do not show which "
            "is which. Name them t, x, y and p: in a first line, or as the fields of an array."
        )
    return [fitting[0].index(field) for field in FIELDS]


def holds_events(array: Rows, rule: Preprocessing | None) -> bool:
    """Whether `array` is one recording: with named fields, or plain with four columns."""
    if array.dtype.names or array.shape[1:] != (4,) or array.dtype.kind not in "iuf":
        return bool(array.dtype.names)
    if rule:
        return rule.kind == "events" and rule.axes != "TC"
    with suppress(InputError):
        return array.shape[0] > 4 and bool(infer_fields("", array[:PROBED_ROWS]))
    return False


def recording_of_rows(origin: object, rows: Rows) -> Recording:
    """From an array that `holds_events`."""
    if not rows.dtype.names:
        places = infer_fields(origin, rows[:PROBED_ROWS]) if rows.shape[0] else list(range(4))
        return recording(origin, rows.shape[0], lambda part: list(rows[part].T[places]))
    headings = rows.dtype.names or ()
    names = [headings[position] for position in find_fields(origin, headings)]
    _expect_vectors(origin, [rows])

    def read(part: slice) -> list[np.ndarray]:
        chunk = rows[part]
        return [chunk[name] for name in names]

    return recording(origin, rows.shape[0], read)


def recording_of_columns(origin: object, columns: Sequence[Rows]) -> Recording:
    """From the arrays t, x, y and p."""
    columns = [each.reshape(len(each)) if each.shape[1:] == (1,) else each for each in columns]
    _expect_vectors(origin, columns)
    return recording(origin, columns[0].shape[0], lambda part: [each[part] for each in columns])


def _expect_vectors(origin: object, arrays: Sequence[Rows]) -> None:
    shapes = {array.shape for array in arrays}
    if len(shapes) > 1 or len(arrays[0].shape) != 1:
        raise InputError(
            f"{origin} has events of shape {' and '.join(map(str, sorted(shapes)))}. "
            "Give one t, x, y and p for each event of one recording."
        )


@quiet_floats
def recording(origin: object, length: int, read: Callable[[slice], list[np.ndarray]]) -> Recording:
    parts = [slice(start, start + CHUNK_EVENTS) for start in range(0, length, CHUNK_EVENTS)]
    if any(each.dtype.kind not in "biuf" or each.ndim != 1 for each in read(slice(0, 0))):
        raise InputError(f"{origin} has an event field that is not a number. Give numbers.")
    in_order, whole, previous = True, True, read(slice(0, 1))[0]
    first = previous
    for part in parts:
        t = np.concatenate((previous, read(part)[0]))
        in_order &= bool((t[1:] >= t[:-1]).all())
        whole &= t.dtype.kind != "f" or bool((t == np.floor(t)).all())
        previous = t[-1:]
    if not in_order and length > MAX_UNSORTED_EVENTS:
        raise InputError(
            f"{origin} is not in time order, and is beyond the limit of "
            f"{MAX_UNSORTED_EVENTS:,} events for that. Sort it by time."
        )

    @quiet_floats
    def convert(part: slice) -> Events:
        t, x, y, p = read(part)
        if not whole:
            t = np.rint((t.astype(np.float64) - first) * TICKS_PER_UNIT)
        return _checked(origin, part.start, t, x, y, p)

    def chunks() -> Iterator[Events]:
        if in_order:
            yield from map(convert, parts)
        else:
            events = convert(slice(0, length))
            yield events.select(np.argsort(events.t, kind="stable"))

    return Recording(str(origin), chunks)


def _checked(origin: object, start: int, *columns: np.ndarray) -> Events:
    ranges = ((-(2**63), 2**63), (0, MAX_SIZE), (0, MAX_SIZE), (-1, 2))
    checked: list[Column] = []
    for field, column, (low, end) in zip(FIELDS, columns, ranges, strict=True):
        column = column.astype(
            {"b": np.int64, "f": np.float64}.get(column.dtype.kind, column.dtype)
        )
        valid = (column >= low) & (column < end) & (column == np.floor(column))
        if not valid.all():
            place = int(valid.argmin())
            raise InputError(
                f"{origin} has {field} = {column[place]} in event {start + place + 1:,}. "
                f"Give whole numbers from {low} to {end - 1}."
            )
        checked.append(column.astype(np.int64))
    t, x, y, p = checked
    return Events(t, x, y, np.maximum(p, 0))
