"""A recording as a stream of events, and the parts that the binary formats share."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from bishop_hw.errors import InputError
from bishop_sw.data.storage import Entry, cut_short

CHUNK_EVENTS = 1 << 16
MAX_HEADER_BYTES = 1 << 24

Column = NDArray[np.int64]


class Events(NamedTuple):
    t: Column
    """Ticks of any one unit: binning uses only their ratios."""
    x: Column
    y: Column
    p: Column
    """1 for ON, 0 for OFF."""

    def select(self, which: np.ndarray) -> "Events":
        return Events(*(column[which] for column in self))


class Sensor(NamedTuple):
    height: int
    width: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"

    def covering(self, other: "Sensor") -> "Sensor":
        return Sensor(max(self.height, other.height), max(self.width, other.width))


@dataclass(frozen=True)
class Recording:
    name: str
    chunks: Callable[[], Iterator[Events]]
    """Each call streams the events anew, in the order in which they happened."""
    sensor: Sensor | None = None
    """If the file states it."""
    jaer_dvs128: bool = False
    """The addresses are those of a DVS128 in AEDAT 2.0."""
    from_bottom: bool = False
    """Row 0 is the scene's lowest."""
    from_right: bool = False
    polarities: int = 2
    """1 for a row of units, such as a cochlea's channels."""
    near: Callable[[int, int], Iterator[Events]] | None = None
    """Streams at least the events between two times, and sooner than `chunks` would."""

    def between(self, start: int, end: int, name: str) -> "Recording":
        def chunks() -> Iterator[Events]:
            for events in self.near(start, end) if self.near else self.chunks():
                yield events.select((events.t >= start) & (events.t < end))

        return replace(self, name=name, chunks=chunks, near=None)


def records(file: Entry, offset: int, dtype: DTypeLike) -> Callable[[], Iterator[np.ndarray]]:
    """A stream of the fixed-size records from `offset` to the end of the file."""
    blob, size = file.blob().after(offset), np.dtype(dtype).itemsize
    if blob.size % size:
        raise cut_short(file, f"it ends {blob.size % size} byte(s) into a record of {size}")

    def stream() -> Iterator[np.ndarray]:
        for start in range(0, blob.size, CHUNK_EVENTS * size):
            yield np.frombuffer(blob.read(start, CHUNK_EVENTS * size), dtype)

    return stream


def read_header(file: Entry, mark: bytes, last_lines: tuple[str, ...]) -> tuple[list[str], int]:
    """The leading lines that start with `mark`, without it, and where the data begins."""
    lines: list[str] = []
    size = 0
    with file.open() as stream:
        while not lines or lines[-1] not in last_lines:
            line = stream.readline(1 << 16)
            # The first event may start with the same byte, but it does not go on as text does.
            if not line.startswith(mark) or any(byte < 9 or 13 < byte < 32 for byte in line):
                break
            if not line.endswith(b"\n"):
                raise cut_short(file, "it ends inside its header")
            size += len(line)
            if size > MAX_HEADER_BYTES:
                raise InputError(f"{file} is beyond the limit of 16 MiB of header. Shorten it.")
            lines.append(line[len(mark) :].decode("latin-1").strip())
    return lines, size


class Unwrapper:
    """Carries a counter of `bits` bits on past its overflows, from one chunk to the next."""

    def __init__(self, bits: int) -> None:
        self._period = 1 << bits
        self._last: int | None = None

    def __call__(self, counts: Column) -> Column:
        if not len(counts):
            return counts
        start = int(counts[0]) if self._last is None else self._last
        # Only a long way back is an overflow; cameras also step back a little, or reset.
        steps = np.diff(counts, prepend=start % self._period)
        overflows = start // self._period + np.cumsum(steps < -(self._period // 2))
        unwrapped = counts + overflows * self._period
        self._last = int(unwrapped[-1])
        return unwrapped
