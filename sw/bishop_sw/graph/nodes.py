"""The operations of the integer graph, with every width and rounding point.

Each node yields one integer tensor of `steps` x channels x height x width per sample. `>>` floors.
`sat(x, bits)` clamps to a signed width. Sums before an `Affine` are exact.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bishop_hw import numbers
from bishop_hw.reprs import one_line

Integers = NDArray[np.int64]
Pair = tuple[int, int]

ECP_BUNDLE = (2, 4)


class Shape(NamedTuple):
    channels: int
    height: int
    width: int


@dataclass(frozen=True, kw_only=True)
class Precision:
    """Widths of a graph. The hardware has the defaults, with 8-bit or 4-bit weights."""

    weight_bits: int = 8
    stream_bits: int = numbers.STREAM_BITS
    membrane_bits: int = numbers.MEMBRANE_BITS
    multiplier_bits: int = numbers.MULTIPLIER_BITS
    bias_bits: int = numbers.BIAS_BITS
    decay_bits: int = numbers.DECAY_BITS
    shifts: tuple[int, ...] = numbers.SHIFTS


@dataclass(frozen=True, eq=False)
class Affine:
    """Per channel: `sat((sum * multiplier >> shift) + bias, stream_bits)`.

    `multiplier` is unsigned, `shift` is one of `Precision.shifts`, and `bias` is signed.
    """

    multiplier: Integers
    shift: Integers
    bias: Integers


@dataclass(frozen=True, kw_only=True, eq=False)
class Node:
    name: str
    """Unique. A neuron has the path of its module in the float model."""
    shape: Shape
    sources: tuple[str, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class Input(Node):
    """Unsigned 8-bit pixels or event counts. A `still` image is the same at every step."""

    still: bool


@dataclass(frozen=True, kw_only=True, eq=False)
class Conv(Node):
    """`affine(convolution(source >> drop_bits))`; a linear layer is a 1x1 convolution."""

    weight: Integers
    """Signed; outputs x (inputs / groups) x kernel height x kernel width."""
    affine: Affine
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    groups: int = 1
    pad_value: Integers | None = None
    """Per input channel, 0 to 255, in place of zero padding. Only on the `Input`."""
    drop_bits: int = 0
    sum_steps: bool = False
    """Also sum over time, before the affine, to one value that serves every step."""


@dataclass(frozen=True, kw_only=True, eq=False)
class MaxPool(Node):
    """Maximum over a window; padding never wins. On spikes this is an OR."""

    kernel: Pair
    stride: Pair
    padding: Pair


@dataclass(frozen=True, kw_only=True, eq=False)
class SumPool(Node):
    """`affine(sum over a window)` with zero padding: average pooling, or a change of scale."""

    kernel: Pair
    stride: Pair
    padding: Pair
    affine: Affine


@dataclass(frozen=True, kw_only=True, eq=False)
class Add(Node):
    """`sat(a + b, stream_bits)` of two sources of one shape."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Neuron(Node):
    """Spikes of a leaky integrate-and-fire layer. `carry` is 0 at the first step; then:

    u = sat(carry + x, membrane_bits)
    spike = u >= threshold
    leak = u * decay >> decay_bits
    carry = leak if not spike else reset + (leak if subtractive else 0)

    `decay` runs from 0 to `1 << decay_bits`; `threshold` and `reset` fit `membrane_bits`. A neuron
    that fires on `>` has its threshold raised by one.
    """

    decay: int
    threshold: int
    reset: int = 0
    subtractive: bool = False
    varied: Integers | None = None
    """A row of decay, threshold and reset for each channel, in place of those above."""

    @property
    def kinds(self) -> Integers:
        """Rows as in `varied`: one for each channel, or one for all."""
        shared = [[self.decay, self.threshold, self.reset]]
        return np.array(shared) if self.varied is None else self.varied


@dataclass(frozen=True, kw_only=True, eq=False)
class Leak(Node):
    """`v = sat(affine(v) + x, stream_bits)` at each step, from `v = 0`.

    That is a synaptic current, or a membrane that nothing resets. The affine is its decay.
    """

    affine: Affine


@dataclass(frozen=True, kw_only=True, eq=False)
class StepScale(Node):
    """`affine(x)`, where the affine's arrays are steps x channels."""

    affine: Affine


@dataclass(frozen=True, kw_only=True, eq=False)
class Attention(Node):
    """`affine(Q K^T V)` per step and head, of three spike sources; tokens are row-major.

    ECP first cuts each head of Q and of K into rows of `bundle` tokens by steps, from the first of
    each. A row in which fewer channels than its threshold hold a spike becomes zero.
    """

    heads: int
    affine: Affine
    query_threshold: int = 0
    key_threshold: int = 0
    bundle: Pair = ECP_BUNDLE
    """Powers of two."""
    sum_steps: bool = False
    """As in `Conv`."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Product(Node):
    """Spikes `S` times numbers `Y` that the network makes, per step and head, at each token of `S`.

    The numbers are `sat(source + (1 << drop_bits >> 1), stream_bits) >> drop_bits`, with a row for
    each of their own tokens. `affine(S Y^T)` is a map, in which each head has a channel for each of
    those tokens. `over_tokens`, the spikes are such a map, and the result is `affine(S Y)`.
    """

    heads: int
    affine: Affine
    over_tokens: bool = False
    drop_bits: int = 0


@dataclass(frozen=True, kw_only=True, eq=False)
class Gate(Node):
    """Spikes of the second source, ANDed with the first, which has one channel per head."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Uncertainty(Node):
    """Uncert's score of each token, in one channel and the same at every step.

    The source holds each token's `C` logits `z`, in 256ths. With sums over classes, then steps:

        tail = round(256 * ln(1 + exp(-(((z if z >= 0 else ~z) >> 4) + 0.5) / 16)))
        strength = 256 * C + 1 + sum(max(z, 0) + tail)
        u = (256 * C << 12) // strength
        score = affine(sum(u) + (230 * isqrt(steps * sum(u * u) - sum(u) ** 2) >> 8))

    Before the affine, that is `4096 * steps` times the mean of `C / S` plus 0.9 of its deviation.
    """

    affine: Affine


@dataclass(frozen=True, kw_only=True, eq=False)
class Gather(Node):
    """The `keep` best tokens of the first source, as one row, in their old order.

    The second source has one channel, whose first step ranks them: higher is better, and of equal
    scores the earlier token. With `rest`, the tokens are those that are not kept.
    """

    keep: int
    rest: bool = False


class Readout(NamedTuple):
    """An output beside the logits: a node's exact sum over its tokens, per step and channel."""

    node: str
    scale: float
    """Times the sum, the float value of the node's mean over tokens."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Graph:
    """Nodes in execution order: the `Input` first, and last a `Conv` that gives the logits."""

    nodes: tuple[Node, ...]
    steps: int
    precision: Precision
    logit_scale: float
    """The float value of one unit of the logits."""
    aliases: tuple[tuple[str, str], ...] = ()
    """Each neuron layer of the model that repeats another, with the node that serves both."""
    readouts: tuple[Readout, ...] = ()

    __repr__ = one_line

    @cached_property
    def by_name(self) -> dict[str, Node]:
        return {node.name: node for node in self.nodes}

    @cached_property
    def bounds(self) -> dict[str, Pair]:
        """The least and greatest value of each node, whatever the input."""
        top = (1 << self.precision.stream_bits - 1) - 1
        bounds: dict[str, Pair] = {}
        for node in self.nodes:
            sources = [bounds[name] for name in node.sources]
            match node:
                case Input():
                    bounds[node.name] = (0, 255)
                case Neuron() | Gate():
                    bounds[node.name] = (0, 1)
                case MaxPool() | Gather():
                    bounds[node.name] = sources[0]
                case Add():
                    low, high = map(sum, zip(*sources, strict=True))
                    bounds[node.name] = (max(low, -top - 1), min(high, top))
                case _:
                    bounds[node.name] = (-top - 1, top)
        return bounds
