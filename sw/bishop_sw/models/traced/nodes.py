"""The operations of a float graph. BatchNorm and other scales are folded into their neighbours.

Each node gives steps x channels x height x width for a sample. Those down to `Gather` are the
integer graph's, in real numbers. `bishop_sw.tracing.lowering` spells each `Compound` with them.
"""

from dataclasses import dataclass

from torch import Tensor

from bishop_sw.graph.nodes import Pair, Shape
from bishop_sw.models.ecp import ECP
from bishop_sw.models.traced.dynamics import Dynamics


@dataclass(kw_only=True, eq=False, repr=False)
class Node:
    name: str
    shape: Shape
    sources: tuple["Node", ...]

    def __post_init__(self) -> None:
        self.timed: bool = any(source.timed for source in self.sources)
        """Whether the values change from step to step."""
        self.ceiling: int | None = None
        """The greatest value, if all are unscaled whole numbers: pixels, spikes and their sums."""
        ceilings = [source.ceiling for source in self.sources]
        match self:
            case Input():
                self.timed, self.ceiling = not self.still, 255 if self.whole else None
            case Comparator():
                self.ceiling = 1
            case Neuron() | VariedNeuron():
                self.timed, self.ceiling = True, 1
            case Staircase():
                self.ceiling = len(self.edges)
            case Add():
                self.ceiling = sum(filter(None, ceilings)) if all(ceilings) else None
            case MaxPool() | Gather() | Gate() if ceilings:
                self.ceiling = ceilings[isinstance(self, Gate)]
            case Spread() if ceilings == [1]:
                self.ceiling = 1
            case Constant():
                self.timed |= len(self.table) > 1
                self.ceiling = 1 if ((self.table == 0) | (self.table == 1)).all() else None
            case StepGain() | Leak():
                self.timed = True
            case Uncertainty() | LinearScore() | SummedConv() | SummedAttention():
                self.timed = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, {tuple(self.shape)})"


@dataclass(kw_only=True, eq=False, repr=False)
class Input(Node):
    still: bool
    whole: bool = True
    """Raw pixels or counts, and not what normalising makes of them."""


@dataclass(kw_only=True, eq=False, repr=False)
class Conv(Node):
    weight: Tensor
    bias: Tensor
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)
    groups: int = 1
    pad_value: Tensor | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class LinearScore(Conv):
    """The mean over steps of a convolution to one channel, which ranks tokens."""


@dataclass(kw_only=True, eq=False, repr=False)
class SummedConv(Conv):
    """Of its source's sum over steps."""


@dataclass(kw_only=True, eq=False, repr=False)
class MaxPool(Node):
    kernel: Pair
    stride: Pair
    padding: Pair


@dataclass(kw_only=True, eq=False, repr=False)
class SumPool(Node):
    """`gain * sum + bias` per channel. With the default window, only a change of scale."""

    gain: Tensor
    bias: Tensor
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)


@dataclass(kw_only=True, eq=False, repr=False)
class Add(Node):
    pass


@dataclass(kw_only=True, eq=False, repr=False)
class Neuron(Node):
    dynamics: Dynamics
    helper: bool = False
    """A part of a compound's lowering, with no counterpart in the network."""

    @property
    def kinds(self) -> tuple[Dynamics, ...]:
        return (self.dynamics,)


@dataclass(kw_only=True, eq=False, repr=False)
class Comparator(Neuron):
    """A neuron that carries nothing from step to step."""


@dataclass(kw_only=True, eq=False, repr=False)
class VariedNeuron(Node):
    dynamics: tuple[Dynamics, ...]
    """For each channel. They agree in `strict` and `subtractive`."""

    @property
    def kinds(self) -> tuple[Dynamics, ...]:
        return self.dynamics


@dataclass(kw_only=True, eq=False, repr=False)
class Leak(Node):
    """`v = decay * v + x` from zero: a synaptic current, or a membrane that nothing resets."""

    decay: Tensor
    """For each channel."""


@dataclass(kw_only=True, eq=False, repr=False)
class StepGain(Node):
    gains: Tensor
    """Steps x channels. It is a compound if any is negative."""


@dataclass(kw_only=True, eq=False, repr=False)
class Attention(Node):
    """`gain * Q K^T V + bias`. It is a compound, too, unless all three are spikes of one shape."""

    heads: int
    gain: Tensor
    bias: Tensor
    ecp: ECP | None = None


@dataclass(kw_only=True, eq=False, repr=False)
class SummedAttention(Attention):
    """With `Q K^T V` summed over steps."""


@dataclass(kw_only=True, eq=False, repr=False)
class Product(Node):
    """`gain * S Y^T + bias`, or with `S Y` if `over_tokens`, of spikes and any numbers."""

    heads: int
    over_tokens: bool
    gain: Tensor
    bias: Tensor


@dataclass(kw_only=True, eq=False, repr=False)
class Gate(Node):
    """The second source where the first fires. It is a compound unless the second is spikes."""


@dataclass(kw_only=True, eq=False, repr=False)
class Uncertainty(Node):
    pass


@dataclass(kw_only=True, eq=False, repr=False)
class Gather(Node):
    keep: int
    rest: bool = False


@dataclass(kw_only=True, eq=False, repr=False)
class Compound(Node):
    pass


@dataclass(kw_only=True, eq=False, repr=False)
class Staircase(Compound):
    """How many of the rising `edges` a value reaches. One that is `strict` must be exceeded."""

    edges: tuple[float, ...]
    strict: tuple[bool, ...]


@dataclass(kw_only=True, eq=False, repr=False)
class Constant(Compound):
    """The same for each sample. The source only tells how many samples and steps there are."""

    table: Tensor
    """Steps, or 1, x channels x height x width."""


@dataclass(kw_only=True, eq=False, repr=False)
class Spread(Compound):
    """Repeats a source of one row, one column or one token over the map."""


@dataclass(kw_only=True, eq=False, repr=False)
class Pad(Compound):
    sides: tuple[int, int, int, int]
    """Left, right, top and bottom."""
    border: Tensor
    """Of the node's shape, and zero inside."""


def only_selects(node: Conv) -> bool:
    """Whether no output has more than one weight."""
    return bool(node.weight.flatten(1).count_nonzero(1).max() <= 1)


Spiking = Neuron | VariedNeuron
Scores = Uncertainty | LinearScore
