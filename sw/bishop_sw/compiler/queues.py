"""The three engines' lists of instructions, with the waits that keep their accesses in order."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from bishop_hw import isa
from bishop_hw.isa import Buffer, Engine

Access = tuple[Buffer, slice]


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
    """A buffer that is filled round and round, so that loads run ahead as far as it has room."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._next = 0
        self._held: dict[Hashable, slice] = {}

    def find(self, key: Hashable) -> slice | None:
        return self._held.get(key)

    def take(self, key: Hashable, size: int) -> slice:
        start = self._next if self._next + size <= self._size else 0
        self._next = start + size
        self._held = {
            other: span
            for other, span in self._held.items()
            if span.stop <= start or span.start >= self._next
        }
        self._held[key] = slice(start, self._next)
        return self._held[key]
