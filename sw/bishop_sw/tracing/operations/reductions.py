"""Sums, means and maxima over axes, and over the steps of a loop."""

from dataclasses import dataclass, replace
from functools import partial
from math import prod

import torch
from torch import Tensor

from bishop_sw.models.traced.nodes import StepGain
from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.operations.windows import weighted_sums
from bishop_sw.tracing.values import HANDLERS, Pending, Sizes, Value, as_view, handles
from bishop_sw.tracing.views import View, collapsed, span


@dataclass(frozen=True)
class RunningSum(Pending):
    """The first `steps` steps of `first`'s node, added up in a loop."""

    first: View
    steps: int

    def as_view(self, graph: Builder) -> View:
        graph.agree_on_steps(self.steps)
        return View(graph.scale(self.first.node, self.steps), self.first.index, averaged=True)


def continued(so_far: Value, step: Value) -> RunningSum | None:
    """`so_far + step`, if that adds the next step to a sum over the earlier ones."""
    so_far = RunningSum(so_far, 1) if isinstance(so_far, View) else so_far
    if not (isinstance(so_far, RunningSum) and isinstance(step, View)):
        return None
    first = so_far.first
    if step.node is not first.node or not first.timed or first.index.max() >= first.step_size:
        return None
    follows = torch.equal(step.index, first.index + so_far.steps * first.step_size)
    return replace(so_far, steps=so_far.steps + 1) if follows else None


def over_steps(graph: Builder, x: View, steps: Tensor, gain: float) -> View:
    """`gain` times the sum over some `steps` of the elements that `x` has at any one step."""
    if graph.steps is None:
        raise UnsupportedError("takes some of the steps before any layer has run over all")
    weights = torch.bincount(steps, minlength=graph.steps).double() * (gain * graph.steps)
    node = graph.make(StepGain, x.node, gains=weights[:, None].expand(-1, x.node.shape.channels))
    return View(node, x.index % x.step_size, averaged=True)


def _reduce(graph: Builder, x: Value, dim: Sizes, keepdim: bool, kind: str) -> View:
    x = as_view(graph, x)
    dims = sorted(axis % x.index.ndim for axis in ([dim] if isinstance(dim, int) else dim))
    try:
        result = _over_block(graph, x, dims, kind)
    except UnsupportedError:
        if kind == "max" and not x.is_spikes:
            raise
        result = _over_any(graph, x.moved(x.rows(dims)), kind)
    for axis in dims if keepdim else ():
        result = result.moved(result.index.unsqueeze(axis))
    return result


def _over_block(graph: Builder, x: View, dims: list[int], kind: str) -> View:
    """Over any of: the steps, the rows, the columns, and groups of channels."""
    extent, first = span(x, dims)
    node, count = x.node, prod(x.index.shape[axis] for axis in dims)
    if kind == "max" and (extent.steps > 1 or extent.channels > 1 or x.averaged):
        raise UnsupportedError("is not over the tokens of one step")
    if extent.steps > 1:
        graph.agree_on_steps(extent.steps)
    if extent.channels > 1:
        heads = node.shape.channels // extent.channels
        ones = torch.ones(heads, extent.channels, 1, 1, dtype=torch.float64)
        node = graph.conv(node, ones, groups=heads)
    # `count` exceeds the extent where elements repeat, as a still image does over time.
    gain = (count if kind == "sum" else 1) / prod(extent[1:])
    window = extent.height, extent.width
    node = graph.pool(node, window, (1, 1), (0, 0), None if kind == "max" else gain)
    return View(node, collapsed(x, first, node, extent.channels), x.averaged or extent.steps > 1)


def _over_any(graph: Builder, x: View, kind: str) -> View:
    """Over the last axis, which has any elements of one step, or one element at some steps."""
    count = x.index.shape[-1]
    gain = 1 / count if kind == "mean" else 1.0
    steps, elements = (part.reshape(-1, count) for part in (x.index // x.step_size, x.index))
    if (steps != steps[:, :1]).any():
        if kind == "max":
            raise UnsupportedError("is not within one step")
        if (steps == steps[0]).all() and not ((elements - elements[:, :1]) % x.step_size).any():
            return over_steps(graph, x.moved(x.index[..., 0]), steps[0], gain)
    sums = weighted_sums(graph, x, torch.full((1, count), gain, dtype=torch.float64))
    return x.through(graph.nonzero(sums.node) if kind == "max" else sums.node, sums.index[..., 0])


def mean(graph: Builder, x: Value, dim: Sizes, keepdim: bool = False) -> View:
    return _reduce(graph, x, dim, keepdim, "mean")


def total(graph: Builder, x: Value, dim: Sizes, keepdim: bool = False) -> View:
    return _reduce(graph, x, dim, keepdim, "sum")


def _completing(
    kind: str, graph: Builder, x: Value, dim: Sizes, keepdim: bool = False, dtype: object = None
) -> Value:
    dims = [dim] if isinstance(dim, int) else list(dim)
    completed = isinstance(x, Pending) and x.summed(graph, dims, keepdim, kind == "mean")
    return completed or _reduce(graph, x, dims, keepdim, kind)


HANDLERS.update({kind: partial(_completing, kind) for kind in ("sum", "mean")})


@handles("amax")
def amax(graph: Builder, x: Value, dim: Sizes, keepdim: bool = False) -> View:
    return _reduce(graph, x, dim, keepdim, "max")
