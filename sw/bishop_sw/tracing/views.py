"""Which element of which node each element of a traced tensor is.

Networks reshape freely: steps merge with samples, maps become tokens, a loop takes one step at a
time. So each tensor is shadowed by one of indices into its node, reshapes run on both, and an
operation reads from the indices what it is really applied to.
"""

from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from bishop_sw.models.traced.nodes import Node
from bishop_sw.tracing.builder import UnsupportedError

SAMPLES = 2
"""Traced together, so that an operation that mixes samples shows."""

UNFILLED = -1
"""The index of an element that no activation has been written to yet."""

DECLARE_IT = (
    "If this is a neuron of your own, make it a module, and say which neuron it is with "
    "bishop.declare_neuron(ItsClass, bishop.LIF(...))"
)


class Extent(NamedTuple):
    """A block of a node's elements."""

    steps: int
    channels: int
    height: int
    width: int


@dataclass(frozen=True, eq=False)
class View:
    node: Node
    index: Tensor
    """Into steps x SAMPLES x channels x height x width. The step is 0 unless the view is timed."""
    averaged: bool = False
    """Stands for the node's mean over steps. Linear layers commute with it, so it is taken last."""

    @property
    def timed(self) -> bool:
        return self.node.timed and not self.averaged

    @property
    def is_spikes(self) -> bool:
        return not self.averaged and self.node.ceiling == 1

    @property
    def frame_size(self) -> int:
        """Elements in one step of one sample."""
        return prod(self.node.shape)

    @property
    def step_size(self) -> int:
        return SAMPLES * self.frame_size

    @property
    def channel(self) -> Tensor:
        channels, height, width = self.node.shape
        return self.index // (height * width) % channels

    @property
    def token(self) -> Tensor:
        return self.index % prod(self.node.shape[1:])

    @property
    def frame(self) -> Tensor:
        """Counts the samples of each step in turn."""
        return self.index // self.frame_size

    def steps(self) -> Tensor:
        """The step of each element. One that does not change is repeated for each step in turn."""
        if self.timed:
            return self.index // self.step_size
        ordered, order = self.index.flatten().sort(stable=True)
        ranks = torch.arange(len(order)) - torch.searchsorted(ordered, ordered)
        return torch.empty_like(ranks).scatter_(0, order, ranks).view(self.index.shape).int()

    def moved(self, index: Tensor) -> "View":
        return View(self.node, index, self.averaged)

    def through(self, node: Node, index: Tensor | None = None) -> "View":
        """The view of `node`, which is computed from this one."""
        return View(node, self.index if index is None else index, self.averaged)

    @property
    def is_whole_frames(self) -> bool:
        """Whether the last three axes are one whole frame."""
        return self.index.shape[-3:] == self.node.shape and torch.equal(
            self.index, frame_index(self.index[..., 0, 0, 0] // self.frame_size, self.node)
        )

    def whole_frames(self) -> Tensor:
        """The number of each frame."""
        if not self.is_whole_frames:
            raise UnsupportedError(
                "takes a tensor that is not whole maps of channels x height x width"
            )
        return self.index[..., 0, 0, 0] // self.frame_size

    def rows(self, dims: list[int]) -> Tensor:
        """The index with `dims` merged into its last axis."""
        return self.index.movedim(dims, list(range(-len(dims), 0))).flatten(-len(dims))


def frame_index(frames: Tensor, node: Node) -> Tensor:
    size = prod(node.shape)
    return frames[..., None, None, None] * size + torch.arange(size, dtype=torch.int32).view(
        node.shape
    )


def span(view: View, dims: list[int]) -> tuple[Extent, Tensor]:
    """The block that `dims` run over, and the first element of each such block.

    A block has all steps, rows or columns, or one; and a group of adjacent channels.
    """
    channels, height, width = view.node.shape
    rows = view.rows(dims)
    first = rows.amin(-1)
    offsets = (rows - first[..., None]).flatten(0, -2) if rows.ndim > 1 else (rows - first)[None]
    pattern, repeats = offsets[0].unique(return_counts=True)
    axes = (int(pattern[-1]) // view.step_size + 1, SAMPLES, channels, height, width)
    steps, samples, *block = (len(axis.unique()) for axis in torch.unravel_index(pattern, axes))
    if samples > 1:
        raise UnsupportedError("mixes the samples of a batch")
    extent = Extent(steps, *block)
    step, _, channel, row, column = torch.unravel_index(first, (1 << 20, *axes[1:]))
    whole = (
        (offsets == offsets[0]).all()
        and (repeats == repeats[0]).all()
        and len(pattern) == prod(extent)
        and pattern[-1] == (steps - 1) * view.step_size + _last_offset(view, extent)
        and channels % extent.channels == 0
        and not (channel % extent.channels).any()
        and (steps == 1 or not step.any())
        and (extent.height == 1 or (extent.height == height and not row.any()))
        and (extent.width == 1 or (extent.width == width and not column.any()))
    )
    if not whole:
        raise UnsupportedError("runs over a part of the steps, channels or tokens")
    return extent, first


def _last_offset(view: View, extent: Extent) -> int:
    _, height, width = view.node.shape
    return ((extent.channels - 1) * height + extent.height - 1) * width + extent.width - 1


def collapsed(view: View, index: Tensor, node: Node, group: int = 1) -> Tensor:
    """`index` of `view` as one into `node`, which pools `group` channels, rows or columns."""
    frame, channel, row, column = torch.unravel_index(index, (1 << 30, *view.node.shape))
    channels, height, width = node.shape
    index = ((frame * channels + channel // group) * height + row % height) * width + column % width
    return index.int()


def mismatch(a: View, b: View) -> UnsupportedError:
    """Of two views that do not line up."""
    if a.timed and b.timed and not torch.equal(a.steps().unique(), b.steps().unique()):
        return UnsupportedError(
            "combines different steps, as a recurrent connection or a neuron written by hand "
            f"does. The hardware runs each layer over all steps before the next. {DECLARE_IT}"
        )
    return UnsupportedError("combines different steps, samples, channels or tokens")


def aligned(a: View, b: View) -> tuple[Tensor, bool]:
    """The index of an elementwise result of two views of one shape, and whether it is averaged."""
    if (a.averaged and b.timed) or (b.averaged and a.timed):
        raise UnsupportedError("combines a mean over time with single steps")
    first, second = (a, b) if a.timed else (b, a)
    index, other = torch.broadcast_tensors(first.index, second.index)
    expected = index % first.step_size if first.timed != second.timed else index
    if a.node.shape != b.node.shape or not torch.equal(expected, other):
        raise mismatch(a, b)
    return index, a.averaged or b.averaged


def by_channel(view: View, constant: Tensor) -> Tensor | None:
    """The value of a broadcast `constant` in each channel of the view's node, if it has one."""
    if constant.min() == constant.max():
        return constant.min()
    return tabulated(view.channel, constant, view.node.shape.channels)


def channel_values(view: View, constant: Tensor, what: str = "constant") -> Tensor:
    if (values := by_channel(view, constant)) is None:
        raise UnsupportedError(f"has a {what} that varies with the token, step or sample")
    return values


def tabulated(keys: Tensor, values: Tensor, size: int, default: float = 1.0) -> Tensor | None:
    """The table in which each of `keys` has its value, unless one has two."""
    keys, values = torch.broadcast_tensors(keys.long(), values)
    table = values.new_full((size,), default)
    table[keys] = values
    return table if torch.equal(table[keys], values) else None
