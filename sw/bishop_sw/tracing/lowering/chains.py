"""Makes one convolution of a chain of them that begins at spikes and has no neuron inside.

A convolution of real values costs a pass for each bit, so one dense kernel is often far quicker.
"""

from collections import Counter
from dataclasses import replace
from functools import reduce
from math import prod

import torch
from torch import Tensor

from bishop_sw.models.traced.graph import FloatGraph
from bishop_sw.models.traced.nodes import Conv, Node

SHORTEST_CHAIN = 3
"""Two, as in a separable convolution, save little for many more weights."""
_REAL_INPUT = 24
"""What a real input costs, in spikes: it has twelve bit planes, each twice as dense."""
_NARROWEST = 32
"""A depthwise layer takes the time of one with this many inputs."""
_ROUNDING = 1e-5


def merge_chains(graph: FloatGraph) -> FloatGraph:
    readers = Counter(source for node in graph.nodes for source in node.sources)
    merged: dict[Node, Conv] = {}
    gone: set[Node] = set()
    for node in reversed(graph.nodes):
        chain, link = list[Conv](), node
        while type(link) is Conv and link not in gone and (link is node or readers[link] == 1):
            chain.insert(0, link)
            (link,) = link.sources
        if len(chain) >= SHORTEST_CHAIN and link.ceiling == 1 and _is_worth_merging(chain):
            merged[node] = reduce(_composed, chain)
            gone.update(chain[:-1])
    if not merged:
        return graph
    made: dict[Node, Node] = {}
    for node in graph.nodes:
        if node not in gone:
            new = merged.get(node, node)
            made[node] = replace(new, sources=tuple(made[source] for source in new.sources))
    return replace(graph, nodes=tuple(made.values()))


def _is_worth_merging(chain: list[Conv]) -> bool:
    """It takes at most one kernel above 1x1, and a border that is zero wherever it is padded."""
    first, last = chain[0], chain[-1]
    windows = [link for link in chain if _taps(link) > 1]
    if len(windows) > 1 or any(link.stride != (1, 1) for link in chain[:-1]):
        return False
    padded = [link for link in chain[1:] if any(link.padding)]
    if padded and not (padded == [chain[1]] and _taps(first) == 1 and _keeps_zero(first)):
        return False
    taps = max(map(_taps, chain))
    whole = last.shape.channels * max(first.sources[0].shape.channels, _NARROWEST) * taps
    return whole < _cost(first) + _REAL_INPUT * sum(map(_cost, chain[1:]))


def _taps(node: Conv) -> int:
    return prod(node.weight.shape[2:])


def _cost(node: Conv) -> int:
    return len(node.weight) * max(node.weight.shape[1], _NARROWEST) * _taps(node)


def _keeps_zero(node: Conv) -> bool:
    return bool(node.bias.abs().max() <= _ROUNDING * node.weight.abs().sum((1, 2, 3)).max())


def _composed(first: Conv, second: Conv) -> Conv:
    before, after = _ungrouped(first), _ungrouped(second)
    weight = torch.einsum("om...,mi...->oi...", after, before).contiguous()
    return replace(
        second,
        sources=first.sources,
        weight=weight,
        bias=second.bias + after.sum((2, 3)) @ first.bias,
        padding=(first.padding[0] + second.padding[0], first.padding[1] + second.padding[1]),
        groups=1,
    )


def _ungrouped(node: Conv) -> Tensor:
    blocks = node.weight.flatten(1).chunk(node.groups)
    return torch.block_diag(*blocks).view(len(node.weight), -1, *node.weight.shape[2:])
