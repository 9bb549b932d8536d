"""The buffers as a unit sees them, and places in them. Runs inside the simulator."""

import random
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from bishop_hw import latencies, numbers
from bishop_hw.isa import Buffer
from bishop_sim.benches.bench import CONFIG, pauses
from bishop_sim.benches.cases import Integers, split

_VALUE_BITS = {Buffer.SPIKES: 1, Buffer.STREAM: numbers.STREAM_BITS}


class Placed:
    """A tensor of ... x steps x channels x rows x columns, at a random place in a buffer.

    Its `cells` are ... x chunk x group x row x column. There is a gap after each row, group and so
    on, so that no stride follows from another.
    """

    def __init__(self, tensor: Integers, buffer: Buffer) -> None:
        outer = tensor.shape[:-4]
        tiled = split(
            tensor.reshape(-1, *tensor.shape[-4:]), 1, CONFIG.steps, CONFIG.channels, 1, 1
        )
        cells = tiled[:, 0, ..., 0, :, 0].transpose(0, 1, 3, 5, 6, 4, 2)
        self.cells = cells.reshape(*outer, *cells.shape[1:])
        self._bits = _VALUE_BITS[buffer]
        self._cell_words = 1 if buffer == Buffer.SPIKES else CONFIG.beats

        self.strides, span = [1], self.cells.shape[-3]
        for count in reversed(self.cells.shape[:-3]):
            self.strides.insert(0, span + 1)
            span = count * (span + 1)
        room = (
            CONFIG.spike_words if buffer == Buffer.SPIKES else CONFIG.stream_words // CONFIG.beats
        )
        assert span <= room, f"the case takes {span} cells, and the buffer has {room}"
        self.start = random.randint(0, room - span)

    def words(self) -> dict[int, int]:
        """By address."""
        words = {}
        for index in np.ndindex(self.cells.shape[:-2]):
            first = (self.start + int(np.dot(index, self.strides))) * self._cell_words
            for address, word in enumerate(self.cells[index].reshape(self._cell_words, -1), first):
                words[address] = packed(word.tolist(), self._bits)
        return words


def packed(values: Sequence[int], bits: int) -> int:
    return sum(value % (1 << bits) << bits * place for place, value in enumerate(values))


class Reads:
    """Answers a `ReadPort` from `words`, and refuses a read with the chance `refusals`.

    Any other word is noise, and so is the data of a cycle that answers no read.
    """

    def __init__(
        self, dut: Any, name: str, words: dict[int, int], *, width: int = 1, refusals: float = 0
    ) -> None:
        self.count = 0
        self._enable, self._address, self._granted, self._data = (
            dut[f"{name}__{part}"] for part in ("enable", "address", "granted", "data")
        )
        self._words, self._width, self._refusals = words, width, pauses(refusals)
        self._asked: deque[int | None] = deque([None] * latencies.BUFFER_READ)
        self._granting = False

    def drive(self) -> None:
        self._granted.value = self._granting = not next(self._refusals)
        bits, first = len(self._data) // self._width, self._asked.popleft()
        words = [random.getrandbits(bits) for _ in range(self._width)]
        if first is not None:
            wrap = 1 << len(self._address)
            words = [self._words.get((first + n) % wrap, noise) for n, noise in enumerate(words)]
        self._data.value = packed(words, bits)

    def sample(self) -> None:
        reads = self._granting and bool(self._enable.value)
        self._asked.append(int(self._address.value) if reads else None)
        self.count += reads


class Writes:
    """Notes the `words` of a `WritePort`. None may be written twice."""

    def __init__(self, dut: Any, name: str) -> None:
        self.words: dict[int, int] = {}
        self._name = name
        self._enable, self._address, self._data = (
            dut[f"{name}__{part}"] for part in ("enable", "address", "data")
        )

    def drive(self) -> None:
        pass

    def sample(self) -> None:
        if self._enable.value:
            address = int(self._address.value)
            assert address not in self.words, f"{self._name} wrote word {address} twice"
            self.words[address] = int(self._data.value)

    def assert_holds(self, expected: dict[int, int]) -> None:
        """Those words, and no others."""
        for address in sorted(expected | self.words):
            found, wanted = (
                f"{words[address]:#x}" if address in words else "nothing"
                for words in (self.words, expected)
            )
            assert found == wanted, f"{self._name} word {address} got {found}, expected {wanted}"
