"""Small circuits of convolutions and neurons, from which compounds are built."""

from collections.abc import Iterable
from functools import reduce

import torch
from torch import Tensor

from bishop_sw.graph.nodes import Pair
from bishop_sw.models.traced.dynamics import Dynamics
from bishop_sw.models.traced.nodes import Comparator, Input, Neuron, Node
from bishop_sw.tracing.builder import Builder, selection

_LONGEST_STRIDE = 128


class Circuits(Builder):
    def __init__(self, source: Input, steps: int) -> None:
        super().__init__(source, steps)
        self.source, self.step_count = source, steps

    def compare(self, x: Node, level: float, strict: bool = False, **settings: object) -> Node:
        dynamics = Dynamics(decay=0.0, threshold=level, strict=strict)
        return self.make(
            Comparator, self.as_stream(x), dynamics=dynamics, **{"helper": True} | settings
        )

    def nonzero(self, x: Node) -> Node:
        return x if x.ceiling == 1 else self.compare(x, 0.5)

    def total(self, terms: Iterable[Node]) -> Node:
        return reduce(self.add, terms)

    def copy(self, spikes: Node, channels: Tensor) -> Node:
        """Those channels, and zeros for -1."""
        return self.nonzero(self.conv(spikes, selection(channels, spikes.shape.channels)))

    def one(self) -> Node:
        """A single neuron that always fires."""
        x: Node = self.source
        while x is self.source or x.shape[1:] != (1, 1):
            stride = min(max(x.shape[1:]), _LONGEST_STRIDE)
            weight = torch.zeros(1, x.shape.channels, 1, 1, dtype=torch.float64)
            x = self.nonzero(self.conv(x, weight, weight.new_ones(1), (stride, stride)))
        return x

    def pulse(self, step: int) -> Node:
        """A single neuron that fires at `step`: it counts up to it, and then drops far below."""
        dynamics = Dynamics(decay=1.0, threshold=step + 0.5, reset=-self.step_count)
        return self.make(Neuron, self.as_stream(self.one()), dynamics=dynamics, helper=True)

    def spread(self, x: Node, grid: Pair) -> Node:
        """A kernel as long as the map, padded so that each of its taps meets the source once."""
        channels, spikes = x.shape.channels, x.ceiling == 1
        for kernel in (grid[0] // x.shape.height, 1), (1, grid[1] // x.shape.width):
            if kernel != (1, 1):
                ones = torch.ones(channels, 1, *kernel, dtype=torch.float64)
                x = self.conv(x, ones, padding=(kernel[0] - 1, kernel[1] - 1), groups=channels)
                x = self.nonzero(x) if spikes else x
        return x

    def painted(self, table: Tensor, when: Node) -> Node:
        """Channels x height x width, wherever the single neuron `when` fires. As in `spread`."""
        grid = [1, 1]
        for axis in (1, 2):
            if (table == table.narrow(axis, 0, 1)).all():
                grid[axis - 1], table = table.shape[axis], table.narrow(axis, 0, 1)
        padding = table.shape[1] - 1, table.shape[2] - 1
        canvas = self.spread(when, (grid[0], grid[1]))
        return self.conv(canvas, table.flip(1, 2)[:, None], padding=padding)

    def digits(self, x: Node, count: int) -> list[Node]:
        """The bits of the whole number nearest to `x`, highest first, by successive comparison."""
        top, bits = 2.0 ** (count - 1), []
        rest = self.scale(x, 1.0, 0.5)
        for _ in range(count):
            bits.append(self.compare(rest, top))
            rest = self.scale(self.add(rest, self.scale(bits[-1], -top)), 2.0)
        return bits

    def bits(self, x: Node) -> list[Node]:
        """Of whole numbers, highest first."""
        assert x.ceiling
        return [x] if x.ceiling == 1 else self.digits(x, x.ceiling.bit_length())

    def from_bits(self, bits: Iterable[Node]) -> Node:
        """By additions alone, so that the result stays whole."""
        return reduce(lambda high, bit: self.add(self.add(high, high), bit), bits)
