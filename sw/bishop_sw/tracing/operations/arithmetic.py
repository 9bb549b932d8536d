"""Elementwise sums and products."""

from math import prod

import torch
from torch import Tensor

from bishop_sw.graph.nodes import Shape
from bishop_sw.models.traced.nodes import Gate, Spread, StepGain
from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.operations.reductions import continued
from bishop_sw.tracing.operations.whole import as_whole, unscaled
from bishop_sw.tracing.operations.windows import as_maps
from bishop_sw.tracing.values import Operand, Pending, Value, as_view, constant, handles
from bishop_sw.tracing.views import (
    DECLARE_IT,
    View,
    aligned,
    by_channel,
    collapsed,
    mismatch,
    tabulated,
)

_OF_A_SAMPLE = (
    "has an operand that differs from sample to sample, and that torch's operations did not "
    "compute from the input. It may come from NumPy, TorchScript or an earlier call"
)


def _affine(graph: Builder, x: Operand, gain: Operand, offset: Operand = 0.0) -> Value:
    gain, offset = constant(gain), constant(offset)
    if isinstance(x, Pending) and (pending := x.scaled(graph, gain, offset)):
        return pending
    x = as_view(graph, x)
    x = x.moved(torch.broadcast_tensors(x.index, gain, offset)[0])
    gains, offsets = by_channel(x, gain), by_channel(x, offset)
    if gains is None:
        x = _varying(graph, x, gain)
    x = x.through(
        graph.scale(x.node, 1 if gains is None else gains, 0 if offsets is None else offsets)
    )
    if offsets is None:
        code = constant_view(graph, x, x.index % x.frame_size, x.node.shape, offset)
        return add(graph, x, code)
    return x


def _varying(graph: Builder, x: View, gain: Tensor) -> View:
    """Times a factor for each step, or a fixed mask on spikes."""
    steps, channels = x.steps(), x.node.shape.channels
    count = int(steps.max()) + 1
    gains = tabulated(steps * channels + x.channel, gain, count * channels)
    if gains is None and as_whole(graph, x).is_spikes and ((gain == 0) | (gain == 1)).all():
        mask = constant_view(graph, x, x.index % x.frame_size, x.node.shape, gain)
        return as_view(graph, multiply(graph, mask, x))
    if gains is None or x.averaged:
        raise UnsupportedError("has a factor that varies with the token or sample")
    graph.agree_on_steps(count)
    node = graph.make(StepGain, x.node, gains=gains.view(count, channels))
    return View(node, x.index % x.step_size + steps * x.step_size)


def constant_view(graph: Builder, x: View, places: Tensor, shape: Shape, values: Tensor) -> View:
    """`values`, which lie at `places` of a frame of `shape`, in the frames that `x` has there."""
    size, frames = prod(shape), x.frame
    if (table := tabulated(places, values, size, 0.0)) is None and not x.averaged:
        steps = x.steps()
        table = tabulated(steps * size + places, values, (int(steps.max()) + 1) * size, 0.0)
        if table is not None:
            graph.agree_on_steps(len(table) // size)
        frames = (x.index % x.step_size + steps * x.step_size) // x.frame_size
    if table is None:
        raise UnsupportedError(_OF_A_SAMPLE)
    return x.through(graph.constant(x.node, table.view(-1, *shape)), frames * size + places)


@handles("add", "radd", "iadd")
def add(graph: Builder, x: Operand, other: Operand, alpha: float = 1) -> Value:
    if alpha != 1:
        other = (
            multiply(graph, other, alpha) if isinstance(other, Value) else constant(other) * alpha
        )
    if not isinstance(x, Value) or not isinstance(other, Value):
        x, other = (x, other) if isinstance(x, Value) else (other, x)
        return _affine(graph, x, 1.0, other)
    if running := continued(x, other) or continued(other, x):
        return running
    a, b = as_view(graph, x), as_view(graph, other)
    try:
        a, b = _spread(graph, a, b), _spread(graph, b, a)
        index, averaged = aligned(a, b)
    except UnsupportedError as error:
        try:
            a, b = as_maps(graph, x), as_maps(graph, other)
            index, averaged = aligned(a, b)
        except UnsupportedError:
            raise error from None
    return View(graph.add(a.node, b.node), index, averaged)


def _spread(graph: Builder, x: View, like: View) -> View:
    """`x` on the tokens of `like`, if it has one row, column or token for all of them."""
    channels, height, width = x.node.shape
    grid = like.node.shape[1:]
    if (height, width) == grid or height not in (1, grid[0]) or width not in (1, grid[1]):
        return x
    node = graph.make(Spread, x.node, shape=Shape(channels, *grid))
    token = like.token
    if (x.token != token // grid[1] % height * width + token % grid[1] % width).any():
        return x
    return x.through(node, x.index // (height * width) * prod(grid) + token)


@handles("sub", "isub", "subtract")
def subtract(graph: Builder, x: Operand, other: Operand, alpha: float = 1) -> Value:
    return add(graph, x, other, -alpha)


@handles("rsub")
def subtract_from(graph: Builder, x: Operand, other: Operand) -> Value:
    return add(graph, other, x, -1)


@handles("neg", "negative")
def negate(graph: Builder, x: Value) -> Value:
    return multiply(graph, x, -1)


@handles("div", "divide", "true_divide", "truediv", "itruediv")
def divide(graph: Builder, x: Operand, other: Operand) -> Value:
    return multiply(graph, x, 1 / constant(other))


def times(graph: Builder, a: Operand, b: Operand) -> Value | Tensor:
    """Of which both may be constants."""
    is_traced = isinstance(a, Value) or isinstance(b, Value)
    return multiply(graph, a, b) if is_traced else constant(a) * constant(b)


def multiply(graph: Builder, x: Operand, other: Operand) -> Value:
    """By a constant, or of whole numbers by a gate of spikes."""
    x, other = (x, other) if isinstance(x, Value) else (other, x)
    if not isinstance(other, Value):
        return _affine(graph, x, other)
    (a, gain), (b, other_gain) = (unscaled(as_view(graph, each)) for each in (x, other))
    gate, gated = sorted(
        (as_whole(graph, a), as_whole(graph, b)),
        key=lambda view: (not view.is_spikes, view.node.shape),
    )
    if not gate.is_spikes or not gated.node.ceiling or gated.averaged:
        raise UnsupportedError(
            "multiplies activations that are not both spikes, and the hardware has no multiplier "
            f"for that. Put a neuron on each factor. {DECLARE_IT}"
        )
    gate, gated = _spread(graph, gate, gated), _spread(graph, gated, gate)
    group, rest = divmod(gated.node.shape.channels, gate.node.shape.channels)
    if rest or gate.node.shape[1:] != gated.node.shape[1:]:
        raise UnsupportedError("has a gate that is not one bit for each head or channel")
    wanted, found = collapsed(gated, gated.index, gate.node, group), gate.index
    if gate.timed != gated.timed:
        wanted, found = wanted % gate.step_size, found % gate.step_size
    if (wanted != found).any():
        raise mismatch(gate, gated)
    node = graph.make(Gate, gate.node, gated.node)
    steps = gate.index // gate.step_size * (not gated.timed)
    return _affine(graph, View(node, gated.index + steps * gated.step_size), gain * other_gain)
