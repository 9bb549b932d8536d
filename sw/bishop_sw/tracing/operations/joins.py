"""Slices of tensors, and tensors that are put together from others."""

from itertools import accumulate
from math import prod
from typing import Any

import torch
from torch import Tensor

from bishop_sw.models.traced.nodes import Node
from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.operations.arithmetic import add, constant_view, multiply
from bishop_sw.tracing.operations.layers import fill_border
from bishop_sw.tracing.operations.windows import copied
from bishop_sw.tracing.values import Operand, Value, as_view, constant
from bishop_sw.tracing.views import DECLARE_IT, UNFILLED, View


def narrowed(graph: Builder, x: View) -> View:
    """In a node of just the channels that it has."""
    channels = as_view(graph, x).channel.flatten().bincount().nonzero().flatten()
    return (
        x
        if len(channels) == x.node.shape.channels
        else _in(x, graph.pick(x.node, channels), channels)
    )


def _in(x: View, node: Node, channels: Tensor, first: int = 0) -> View:
    """The same elements in `node`, which holds the sorted `channels` from `first` on."""
    channel = torch.searchsorted(channels.int(), x.channel.contiguous()).int() + first
    return x.through(
        node, (x.frame * node.shape.channels + channel) * prod(node.shape[1:]) + x.token
    )


def _with_constants(graph: Builder, parts: list[Value | Tensor], axis: int) -> list[Value]:
    """A constant that is joined to a tensor along its channels, as a position code is."""
    x = as_view(graph, next(part for part in parts if isinstance(part, Value)))
    beside, tokens = x.moved(x.index.narrow(axis, 0, 1)), prod(x.node.shape[1:])

    def placed(part: Tensor) -> View:
        if x.token.diff(dim=axis).any() or x.frame.diff(dim=axis).any():
            raise UnsupportedError("joins a constant to the tokens or steps, and not the channels")
        count = part.shape[axis]
        channel = torch.arange(count, dtype=torch.int32).view(
            -1, *[1] * (part.ndim - 1 - axis % part.ndim)
        )
        shape = x.node.shape._replace(channels=count)
        return constant_view(graph, beside, channel * tokens + beside.token, shape, constant(part))

    return [part if isinstance(part, Value) else placed(part) for part in parts]


def in_one_node(graph: Builder, parts: list[View]) -> list[View]:
    nodes = list(dict.fromkeys(part.node for part in parts))
    if len(nodes) == 1 and len({part.averaged for part in parts}) == 1:
        return parts
    if any(x.timed for x in parts):  # a still part is repeated for each step
        parts = [x if x.timed else x.moved(x.index + x.steps() * x.step_size) for x in parts]
    means = {x.averaged for x in parts if x.node.timed}
    kinds = {(x.node.shape[1:], *x.frame.unique().tolist()) for x in parts}
    if len(kinds) > 1 or len(means) > 1:
        raise UnsupportedError(
            f"joins different tensors that differ in their tokens or steps. {DECLARE_IT}"
        )
    joined = graph.concatenate(nodes)
    starts = dict(
        zip(nodes, accumulate((n.shape.channels for n in nodes), initial=0), strict=False)
    )
    views = [_in(x, joined, torch.arange(x.node.shape.channels), starts[x.node]) for x in parts]
    return [View(joined, x.index, any(means)) for x in views]


def side_by_side(graph: Builder, parts: list[Value | Tensor], axis: int) -> list[View]:
    """The parts of a `cat`. Maps of different sizes that were flattened become vectors."""
    views = [as_view(graph, part) for part in _with_constants(graph, parts, axis)]
    if len({x.node.shape[1:] for x in views}) > 1 and views[0].index.ndim == 2 and axis % 2:
        return [x if x.node.shape[1:] == (1, 1) else copied(graph, x, -1) for x in views]
    return views


def assign(graph: Builder, target: Tensor | Value, where: Any, value: Operand) -> Value:
    """`target[where] = value`, as a loop over time fills its record."""
    if not isinstance(value, Value):
        return _overwritten(graph, as_view(graph, target), where, value)
    value = as_view(graph, value)
    if isinstance(target, Tensor):
        target = value.moved(torch.full(target.shape, UNFILLED, dtype=torch.int32))
    target = target if isinstance(target, View) else as_view(graph, target)
    index = target.index.clone()
    if (target.node, target.averaged) != (value.node, value.averaged):
        index[where] = UNFILLED
        if (kept := index != UNFILLED).any():
            rest, value = in_one_node(graph, [narrowed(graph, target.moved(index[kept])), value])
            index[kept] = rest.index
    index[where] = value.index
    return value.moved(index)


def _overwritten(graph: Builder, x: View, where: Any, value: Operand) -> Value:
    if bordered := fill_border(graph, x, where, value):
        return bordered
    gain, offset = torch.ones(x.index.shape), torch.zeros(x.index.shape, dtype=torch.float64)
    gain[where], offset[where] = 0, constant(value)
    return add(graph, multiply(graph, x, gain), offset)
