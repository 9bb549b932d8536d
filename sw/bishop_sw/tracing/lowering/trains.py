"""Runs a network of whole levels, which has no time axis, as one of spikes over time.

A level of `n` becomes a train of `n` spikes, which an integrating neuron makes of a steady input.
The next layer sums over the steps. That is one layer for the hardware, where comparing with each
edge and adding up the results is nine.
"""

from collections import Counter
from dataclasses import fields, replace
from itertools import pairwise, product
from math import isclose
from typing import TypeGuard

import torch

from bishop_sw.models.traced import nodes
from bishop_sw.models.traced.dynamics import TIE, Dynamics
from bishop_sw.models.traced.graph import FloatGraph
from bishop_sw.models.traced.nodes import Node, Staircase
from bishop_sw.tracing.lowering.circuits import Circuits

WIDEST_HEAD = 96
"""To which a head may grow as its keys' levels are laid side by side. `large` takes as much."""
_COARSE = 2**12
"""Multiples of one over this can land exactly on an edge."""


def levels_as_trains(graph: FloatGraph) -> FloatGraph:
    """With a step for each level above zero. A graph that has a time axis stays as it is."""
    tops = Counter(len(node.edges) for node in graph.nodes if _is_countable(node))
    if not tops or graph.steps > 1 or any(node.timed for node in graph.nodes):
        return graph
    return _Trains(graph, steps=tops.most_common(1)[0][0]).run()


class _Trains:
    def __init__(self, graph: FloatGraph, steps: int) -> None:
        source = graph.nodes[0]
        assert isinstance(source, nodes.Input)
        self.graph, self.steps, self.circuits = graph, steps, Circuits(source, steps)
        self.made: dict[Node, Node] = {source: source}
        self.spikes: dict[Node, Node] = {}
        """For a staircase that is read as spikes, one layer of those."""

    def run(self) -> FloatGraph:
        for node in self.graph.nodes[1:]:
            self.circuits.name = f"{node.name}.part"
            self.made[node] = self.rewritten(node)
        by_name = {node.name: new for node, new in (self.made | self.spikes).items()}
        neurons = {path: by_name[name] for path, name in self.graph.neurons.items()}
        return self.circuits.finish(self.made[self.graph.nodes[-1]], neurons)

    def rewritten(self, node: Node) -> Node:
        levels = [x for x in node.sources if _is_countable(x) and len(x.edges) == self.steps]
        if type(node) is nodes.Conv and levels:
            settings = {field.name: getattr(node, field.name) for field in fields(node)}
            settings["sources"] = (self.train(levels[0]),)
            return self.circuits.keep(nodes.SummedConv(**settings))
        if isinstance(node, nodes.Attention) and len(levels) == 3 and not node.ecp:
            return self.attention(node, *levels)
        return self.circuits.keep(replace(node, sources=tuple(self.made[x] for x in node.sources)))

    def train(self, x: Staircase, channels: torch.Tensor | None = None) -> Node:
        """After all steps, the membrane has had `steps * x`, and a spike for each edge in that."""
        source = self.made[x.sources[0]]
        source = source if channels is None else self.circuits.pick(source, channels)
        dynamics = Dynamics(
            decay=1.0,
            threshold=self.steps * x.edges[0],
            strict=all(x.strict),
            reset=self.steps * (x.edges[0] - x.edges[1]),
            subtractive=True,
        )
        source = self.circuits.as_stream(source)
        self.spikes[x] = self.circuits.make(nodes.Neuron, source, name=x.name, dynamics=dynamics)
        return self.spikes[x]

    def attention(self, node: nodes.Attention, q: Staircase, k: Staircase, v: Staircase) -> Node:
        """Only the queries are trains. Keys and values have a steady spike for each edge reached.

        The core takes as long for narrow keys as for its wider values, so as many of the keys'
        edges as fit that width go side by side, each against a copy of the queries.
        """
        width = k.shape.channels // node.heads
        room = min(v.shape.channels // node.heads, WIDEST_HEAD) // width
        copies = max(n for n in range(1, max(room, 1) + 1) if self.steps % n == 0)
        queries = self.train(q, _repeated(q, node.heads, copies))
        keys, values = self.reached(k, node.heads, copies), self.reached(v, node.heads, 1)
        settings = {name: getattr(node, name) for name in ("shape", "heads", "gain", "bias")}
        return self.circuits.total(
            self.circuits.make(nodes.SummedAttention, queries, *pair, **settings)
            for pair in product(keys, values)
        )

    def reached(self, x: Staircase, heads: int, copies: int) -> list[Node]:
        """Whether each edge is reached, with `copies` edges in each head of a layer."""
        graph, width = self.circuits, x.shape.channels // heads
        source = graph.pick(self.made[x.sources[0]], _repeated(x, heads, copies))
        layers = []
        for edges in torch.tensor(x.edges, dtype=torch.float64).split(copies):
            bias = x.edges[0] - edges.repeat_interleave(width).repeat(heads)
            shifted = graph.scale(source, 1.0, bias)
            layers.append(
                graph.compare(shifted, x.edges[0], all(x.strict), name=x.name, helper=False)
            )
        self.spikes[x] = layers[0]
        return layers


def _repeated(x: Node, heads: int, copies: int) -> torch.Tensor:
    """Each head's channels, `copies` times."""
    return torch.arange(x.shape.channels).view(heads, -1).repeat(1, copies).flatten()


def _is_countable(node: Node) -> TypeGuard[Staircase]:
    """Whether one neuron can count its edges. It sends all ties the same way."""
    if not isinstance(node, Staircase) or len(node.edges) < 2:
        return False
    first, rise = node.edges[0], node.edges[1] - node.edges[0]
    even = all(isclose(high - low, rise) for low, high in pairwise(node.edges))
    alike = len(set(node.strict)) == 1 or not _has_ties(node)
    return even and alike and rise / 4 <= first <= rise


def _has_ties(node: Staircase) -> bool:
    (source,) = node.sources
    if isinstance(source, nodes.Attention) and all(factor.ceiling for factor in source.sources):
        sums = torch.tensor(node.edges, dtype=torch.float64) / source.gain[0]
        return bool(torch.isclose(sums, sums.round(), rtol=TIE).any())
    return _is_coarse(source)


def _is_coarse(node: Node) -> bool:
    if node.ceiling:
        return True
    factors = (getattr(node, name, torch.zeros(())) for name in ("weight", "gain", "bias"))
    fine = any((_COARSE * factor).frac().any() for factor in factors)
    return not fine and all(map(_is_coarse, reversed(node.sources)))
