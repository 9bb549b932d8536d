"""The three engines' lists of instructions, with the waits that keep their accesses in order."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bishop_hw import isa
from bishop_hw.isa import Buffer, Engine

Cells = NDArray[np.integer]
Access = tuple[Buffer, slice | Cells]


class Queues:
    """Takes instructions in an order that would be right on one engine, and frees them to overlap.

    For each cell of each buffer it knows each engine's last instruction to use it, and to write it.
    A new instruction waits for the writers of what it reads, and for all users of what it writes.
    """

    def __init__(self, capacities: Mapping[Buffer, int]) -> None:
        self.instructions: dict[Engine, list[isa.Instruction]] = {engine: [] for engine in Engine}
        self._written = {b: np.zeros((len(Engine), size), int) for b, size in capacities.items()}
        self._used = {buffer: array.copy() for buffer, array in self._written.items()}

    def add(
        self,
        engine: Engine,
        instruction: isa.Instruction,
        *,
        reads: Iterable[Access] = (),
        writes: Iterable[Access] = (),
        after_stores: int = 0,
    ) -> int:
        """Returns how many instructions the engine has finished once this one is done."""
        number = len(self.instructions[engine]) + 1
        after = np.zeros(len(Engine), int)
        after[Engine.STORE] = after_stores
        for buffer, cells in reads:
            after = np.maximum(after, self._written[buffer][:, cells].max(1))
            self._used[buffer][engine, cells] = number
        for buffer, cells in writes:
            after = np.maximum(after, self._used[buffer][:, cells].max(1))
            self._used[buffer][engine, cells] = self._written[buffer][engine, cells] = number
        after[engine] = 0
        self.instructions[engine].append(replace(instruction, after=tuple(after.tolist())))
        return number


class Ring:
    """A buffer that is filled round and round, so that loads run ahead as far as it has room.

    Addresses wrap where the size is a power of two, so there a span may go on from the start.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._next = 0
        self._held: dict[Hashable, range] = {}
        """Spans count on through every round."""

    def find(self, key: Hashable) -> Cells | None:
        span = self._held.get(key)
        return None if span is None else np.arange(span.start, span.stop) % self._size

    def take(self, key: Hashable, size: int) -> Cells:
        left = -self._next % self._size
        start = self._next + (left if left < size and not wraps(self._size) else 0)
        self._next = start + size
        oldest = self._next - self._size
        self._held = {other: span for other, span in self._held.items() if span.start >= oldest}
        self._held[key] = range(start, self._next)
        return np.arange(start, self._next) % self._size


def wraps(size: int) -> bool:
    return size.bit_count() == 1
