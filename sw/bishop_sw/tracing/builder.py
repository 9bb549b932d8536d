"""Grows a float graph. Scales fold into their neighbours, and equal nodes become one."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import reduce
from itertools import count
from typing import Any, TypeGuard

import torch
from torch import Tensor
from torch.nn import functional

from bishop_sw.graph.check import window_shape
from bishop_sw.graph.nodes import Pair, Shape
from bishop_sw.models.traced.dynamics import Dynamics
from bishop_sw.models.traced.graph import FloatGraph
from bishop_sw.models.traced.nodes import (
    Add,
    Attention,
    Constant,
    Conv,
    Input,
    MaxPool,
    Neuron,
    Node,
    Pad,
    Product,
    Staircase,
    SumPool,
    VariedNeuron,
)


class UnsupportedError(Exception):
    """What the graph cannot express, as the end of a sentence that begins with the operation."""


def per_channel(node: Node, value: Tensor | float) -> Tensor:
    return torch.as_tensor(value, dtype=torch.float64).expand(node.shape.channels)


class Builder:
    """Folding makes a new node and leaves the old one, which `finish` drops unless it is read."""

    def __init__(self, source: Input, steps: int | None) -> None:
        self.steps = steps
        self.name = ""
        """For the nodes made next."""
        self.picked: dict[Node, tuple[Node, Tensor]] = {}
        """For a node that repeats channels of a neuron, that neuron and the channels."""
        self._nodes: list[Node] = [source]
        self._readers: dict[tuple[Node, ...], list[Node]] = defaultdict(list)

    def agree_on_steps(self, steps: int) -> None:
        if self.steps not in (None, steps):
            raise UnsupportedError(f"spans {steps} time step(s), and the network has {self.steps}")
        self.steps = steps

    def keep(self, node: Node) -> Node:
        """Add `node`, or give the one that already computes the same."""
        for other in self._readers[node.sources]:
            if _same(node, other):
                return other
        self._readers[node.sources].append(node)
        self._nodes.append(node)
        return node

    def make(self, kind: type[Node], *sources: Node, **settings: Any) -> Node:
        """A node with the shape of its last source, unless `settings` have another."""
        settings = {"name": self.name, "shape": sources[-1].shape} | settings
        return self.keep(kind(sources=sources, **settings))

    def scale(self, x: Node, gain: Tensor | float, bias: Tensor | float = 0.0) -> Node:
        """`gain * x + bias`, per channel."""
        gain, bias = per_channel(x, gain), per_channel(x, bias)
        if not (gain.isfinite().all() and bias.isfinite().all()):
            raise UnsupportedError("divides by zero, or takes the root of a negative variance")
        if (gain - 1).abs().max() < 1e-12 and not bias.any():
            return x
        positive = bool((gain >= 0).all())
        match x:
            case Conv():
                weight = x.weight * gain.view(-1, 1, 1, 1)
                return self.keep(replace(x, weight=weight, bias=x.bias * gain + bias))
            case SumPool() if only_scales(x):
                return self.scale(x.sources[0], x.gain * gain, x.bias * gain + bias)
            case Attention() if positive and gain.min() == gain.max() and not bias.any():
                return self.keep(replace(x, gain=x.gain * gain))
            case Product() if positive and _is_even(gain.reshape(x.heads, -1)) and not bias.any():
                return self.keep(replace(x, gain=x.gain * gain))
            case SumPool() if positive:
                return self.keep(replace(x, gain=x.gain * gain, bias=x.bias * gain + bias))
            case MaxPool(sources=(Conv() as source,)) if positive:
                return self.keep(replace(x, sources=(self.scale(source, gain, bias),)))
        if positive:
            return self.make(SumPool, x, gain=gain, bias=bias)
        # A multiplier has no sign, so the sign goes into depthwise weights.
        return self.conv(x, gain.view(-1, 1, 1, 1), bias, groups=len(gain))

    def conv(
        self,
        x: Node,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: Pair = (1, 1),
        padding: Pair = (0, 0),
        groups: int = 1,
    ) -> Node:
        bias = weight.new_zeros(len(weight)) if bias is None else bias

        def at_each_weight(values: Tensor) -> Tensor:
            return values.reshape(groups, -1, 1, 1).repeat_interleave(len(weight) // groups, 0)

        fill = even_fill(x) if isinstance(x, Pad) else None
        if isinstance(x, Pad) and fill is not None and not (any(padding) and fill.any()):
            # Less the fill, the border is zero. Empty taps make up for unequal sides.
            left, right, top, bottom = x.sides
            rows, columns = max(top, bottom), max(left, right)
            bias = bias + (weight * at_each_weight(fill)).sum((1, 2, 3))
            empty = columns - left, columns - right, rows - top, rows - bottom
            weight = functional.pad(weight, empty)
            padding = padding[0] + rows, padding[1] + columns
            x = self.scale(x.sources[0], 1.0, -fill)
        pad_value = None
        if only_scales(x):
            source, zero = x.sources[0], -x.bias / x.gain
            pads_offset = any(padding) and x.bias.any()
            is_raw = isinstance(source, Input) and source.whole
            if not pads_offset or (is_raw and ((zero >= 0) & (zero <= 255)).all()):
                bias = bias + (weight * at_each_weight(x.bias)).sum((1, 2, 3))
                weight = weight * at_each_weight(x.gain)
                x, pad_value = source, zero if pads_offset else None
        kernel = weight.shape[2], weight.shape[3]
        return self.make(
            Conv,
            x,
            shape=window_shape(x.shape, len(weight), kernel, stride, padding),
            weight=weight,
            bias=bias,
            stride=stride,
            padding=padding,
            groups=groups,
            pad_value=pad_value,
        )

    def pool(self, x: Node, kernel: Pair, stride: Pair, padding: Pair, gain: float | None) -> Node:
        """`gain` times the sum of each window, or without a gain, its maximum."""
        if (kernel, stride) == ((1, 1), (1, 1)):
            return self.scale(x, 1.0 if gain is None else gain)
        shape = window_shape(x.shape, x.shape.channels, kernel, stride, padding)
        window = {"shape": shape, "kernel": kernel, "stride": stride, "padding": padding}
        if gain is None:
            return self.make(MaxPool, x, **window)
        return self.make(SumPool, x, **window, gain=per_channel(x, gain), bias=per_channel(x, 0))

    def pad(self, x: Node, sides: Sequence[int], fill: float = 0.0) -> Node:
        """By `sides` at the left, right, top and bottom."""
        border = functional.pad(torch.zeros(x.shape, dtype=torch.float64), [*sides], value=fill)
        if not any(sides):
            return x
        return self.make(Pad, x, shape=Shape(*border.shape), sides=tuple(sides), border=border)

    def constant(self, beside: Node, table: Tensor) -> Node:
        return self.make(Constant, beside, shape=Shape(*table.shape[1:]), table=table)

    def add(self, a: Node, b: Node) -> Node:
        if not (a.ceiling and b.ceiling):
            a, b = self.as_stream(a), self.as_stream(b)
        return self.make(Add, a, b)

    def neuron(self, x: Node, kinds: Sequence[Dynamics]) -> Node:
        """With one kind for all channels, or one for each. Thresholds fold into the scale."""
        thresholds = [kind.threshold for kind in kinds]
        if 0 < min(thresholds) < (top := max(thresholds)):
            x = self.scale(x, top / torch.tensor(thresholds, dtype=torch.float64))
            kinds = [
                replace(kind, threshold=top, reset=top * round(kind.reset / kind.threshold, 12))
                for kind in kinds
            ]
        if len(set(kinds)) == 1:
            return self.make(Neuron, self.as_stream(x), dynamics=kinds[0])
        return self.make(VariedNeuron, x, dynamics=tuple(kinds))

    def nonzero(self, x: Node) -> Node:
        """Spikes, of a node whose values are whole and not negative."""
        return x if x.ceiling == 1 else self.make(Staircase, x, edges=(0.5,), strict=(False,))

    def pick(self, x: Node, channels: Tensor) -> Node:
        """Those channels, and zeros for -1. A fused projection comes apart."""
        if channels.tolist() == [*range(x.shape.channels)]:
            return x
        shape = x.shape._replace(channels=len(channels))
        match x if channels.min() >= 0 else None:
            case Conv(groups=1) as conv:
                weight, bias = conv.weight[channels], conv.bias[channels]
                return self.keep(replace(conv, shape=shape, weight=weight, bias=bias))
            case Constant(table=table):
                return self.constant(x.sources[0], table[:, channels])
            case Neuron(sources=(source,)) | Staircase(sources=(Conv(groups=1) as source,)):
                part = self.keep(replace(x, shape=shape, sources=(self.pick(source, channels),)))
                self.picked[part] = x, channels
                return part
        copy = self.conv(x, selection(channels, x.shape.channels))
        return self.nonzero(copy) if x.ceiling == 1 else copy

    def concatenate(self, parts: list[Node]) -> Node:
        """Along the channels, as the sum of convolutions that put each part in its place."""
        sizes = [part.shape.channels for part in parts]
        places = selection(torch.arange(sum(sizes)), sum(sizes)).split(sizes, 1)
        joined = reduce(self.add, map(self.conv, parts, places))
        return self.nonzero(joined) if all(part.ceiling == 1 for part in parts) else joined

    def finish(self, logits: Node, neurons: dict[str, Node]) -> FloatGraph:
        """The graph of what `logits` depends on. It ends in a Conv, and its names are unique."""
        if not isinstance(logits, Conv):
            self.name = "logits"
            classes = logits.shape.channels
            logits = self.conv(logits, selection(torch.arange(classes), classes))
        live = {logits}
        for node in reversed(self._nodes):
            if node in live:
                live.update(node.sources)
        nodes = tuple(node for node in self._nodes if node in live)
        uses: Counter[str] = Counter()
        taken = {node.name for node in nodes}
        for node in sorted(nodes, key=lambda node: not isinstance(node, Neuron | VariedNeuron)):
            uses[name := node.name] += 1
            if uses[name] > 1:
                node.name = next(
                    new for n in count(uses[name]) if (new := f"{name}#{n}") not in taken
                )
                taken.add(node.name)
        names = {path: node.name for path, node in neurons.items() if node in live}
        return FloatGraph(nodes, self.steps or 1, names)

    def as_stream(self, x: Node) -> Node:
        """Whole numbers get a node of their own, in which the quantizer adds fraction bits."""
        if not x.ceiling:
            return x
        gain, bias = per_channel(x, 1), per_channel(x, 0)
        return self.make(SumPool, x, name=f"{x.name}.rescale", gain=gain, bias=bias)


def only_scales(node: Node) -> TypeGuard[SumPool]:
    return isinstance(node, SumPool) and (node.kernel, node.stride) == ((1, 1), (1, 1))


def selection(channels: Tensor, among: int) -> Tensor:
    """The weights of a convolution that copies `channels`, and gives zeros for -1."""
    return (channels[:, None] == torch.arange(among)).double()[..., None, None]


def is_border(node: Pad) -> Tensor:
    inside = torch.zeros(node.sources[0].shape[1:], dtype=torch.bool)
    return functional.pad(inside, node.sides, value=True)


def even_fill(node: Pad) -> Tensor | None:
    """The value of each channel's border, if it has only one."""
    values = node.border[:, is_border(node)]
    return values[:, 0] if _is_even(values) else None


def _is_even(rows: Tensor) -> bool:
    return bool((rows == rows[:, :1]).all())


def _same(a: Node, b: Node) -> bool:
    def equal(x: object, y: object) -> bool:
        if isinstance(x, Tensor) and isinstance(y, Tensor):
            return torch.equal(x, y)
        return type(x) is type(y) and x == y

    names = [field.name for field in fields(a) if field.name != "name"]
    return type(a) is type(b) and all(equal(getattr(a, name), getattr(b, name)) for name in names)
