"""A float graph, and what its nodes compute. The logits are the last node's mean over steps."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from bishop_sw.models import uncert
from bishop_sw.models.attention import attend, pruned_attention
from bishop_sw.models.traced import nodes
from bishop_sw.models.traced.dynamics import fire, leak, reaches
from bishop_sw.models.traced.nodes import Node

Observer = Callable[[Node, Tensor], Tensor | None]

FEW_STEPS = 16
"""Up to so many, a head sums over its inputs and the steps at once."""


@dataclass(frozen=True, eq=False)
class FloatGraph:
    nodes: tuple[Node, ...]
    steps: int
    neurons: dict[str, str]
    """The node of each neuron module, by path. Equal neurons on one input share a node."""

    @property
    def head(self) -> Node:
        """The layer that makes the logits, before any that only adds up its steps."""
        last = self.nodes[-1]
        adds_up = self.steps > FEW_STEPS and isinstance(last.sources[0], nodes.Conv)
        return last.sources[0] if adds_up else last

    def run(self, x: Tensor, observe: Observer = lambda node, values: None) -> Tensor:
        """The logits of inputs, (N, C, H, W) or (N, T, C, H, W), in their float type.

        `observe` sees each node's steps x N x C x H x W (one step if it is not timed), and may
        return a tensor for the node's readers to get instead.
        """
        last_reader = {source: node for node in self.nodes for source in node.sources}
        live: dict[Node, Tensor] = {}
        with torch.autocast("cpu", enabled=False):
            for node in self.nodes:
                if isinstance(node, nodes.Input):
                    result = x[None] if node.still else x.transpose(0, 1)
                else:
                    result = evaluate(node, self.steps, *(live[source] for source in node.sources))
                replacement = observe(node, result)
                live[node] = result if replacement is None else replacement
                for source in node.sources:
                    if last_reader[source] is node:
                        live.pop(source, None)
        return result.mean(0).flatten(1)


def evaluate(node: Node, steps: int, x: Tensor, *others: Tensor) -> Tensor:
    """Of its sources' values, each of one step or of all."""
    match node:
        case nodes.LinearScore():
            return _window(node, x.mean(0))[None]
        case nodes.SummedConv():
            return _window(node, _at_each(steps, x).sum(0))[None]
        case nodes.Conv() | nodes.MaxPool() | nodes.SumPool():
            return _window(node, x.flatten(0, 1)).unflatten(0, x.shape[:2])
        case nodes.Add():
            return x + others[0]
        case nodes.Comparator():
            return fire([node.dynamics], x)
        case nodes.Neuron():
            return fire([node.dynamics], _at_each(steps, x))
        case nodes.VariedNeuron():
            return fire(node.dynamics, _at_each(steps, x))
        case nodes.Attention():
            return _attention(node, steps, x, *others)
        case nodes.Product():
            s, y = (each.flatten(3).unflatten(2, (node.heads, -1)) for each in (x, *others))
            sums = (y if node.over_tokens else y.mT) @ s
            return _affine(node, sums.reshape(*sums.shape[:2], *node.shape))
        case nodes.Gate():
            return (others[0].unflatten(2, (x.shape[2], -1)) * x.unsqueeze(3)).flatten(2, 3)
        case nodes.Uncertainty():
            return uncert.uncertainty(x.flatten(0, 1), len(x))[None]
        case nodes.Gather():
            take = uncert.other_tokens if node.rest else uncert.kept_tokens
            return take(x.flatten(0, 1), others[0][0], node.keep).unflatten(0, x.shape[:2])
        case nodes.Staircase():
            levels, reached = torch.zeros_like(x), torch.empty_like(x)
            for edge, strict in zip(node.edges, node.strict, strict=True):
                levels += reaches(x.detach(), edge, strict, out=reached)
            return levels
        case nodes.Constant():
            table = node.table.to(x)[:, None]
            return table.expand(max(len(x), len(table)), x.shape[1], *node.shape)
        case nodes.Spread():
            return x.expand(*x.shape[:2], *node.shape)
        case nodes.Pad():
            return functional.pad(x, node.sides) + node.border.to(x)
        case nodes.StepGain():
            return x * node.gains.to(x)[:, None, :, None, None]
        case nodes.Leak():
            return leak(node.decay, _at_each(steps, x))
    raise TypeError(f"{node.name}: cannot evaluate a {type(node).__name__}")


def _at_each(steps: int, x: Tensor) -> Tensor:
    return x.expand(steps, *x.shape[1:])


def _window(node: nodes.Conv | nodes.MaxPool | nodes.SumPool, x: Tensor) -> Tensor:
    x = x.contiguous(memory_format=torch.channels_last)
    if isinstance(node, nodes.MaxPool):
        return functional.max_pool2d(x, node.kernel, node.stride, node.padding)
    if isinstance(node, nodes.SumPool):
        sums = functional.avg_pool2d(x, node.kernel, node.stride, node.padding, divisor_override=1)
        return _affine(node, sums)
    padding = node.padding
    if node.pad_value is not None:
        fill = node.pad_value.to(x).view(-1, 1, 1)
        x = functional.pad(x - fill, (padding[1], padding[1], padding[0], padding[0])) + fill
        padding = (0, 0)
    weight, bias = node.weight.to(x), node.bias.to(x)
    return functional.conv2d(x, weight, bias, node.stride, padding, 1, node.groups)


def _attention(node: nodes.Attention, steps: int, *sources: Tensor) -> Tensor:
    summed, samples = isinstance(node, nodes.SummedAttention), sources[0].shape[1]
    steps = steps if summed else max(map(len, sources))
    q, k, v = (
        _at_each(steps, x).reshape(steps * samples, node.heads, -1, x.shape[3] * x.shape[4])
        for x in sources
    )
    sums = pruned_attention(q, k, v, node.ecp) if node.ecp else attend(q, k, v)
    sums = sums.reshape(steps, samples, *node.shape)
    return _affine(node, sums.sum(0, keepdim=True) if summed else sums)


def _affine(node: nodes.SumPool | nodes.Attention | nodes.Product, x: Tensor) -> Tensor:
    return x * node.gain.to(x).view(-1, 1, 1) + node.bias.to(x).view(-1, 1, 1)
