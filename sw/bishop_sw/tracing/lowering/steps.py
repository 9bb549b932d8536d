"""Compounds that treat the steps differently. Only spikes can be masked or delayed.

So the linear layers before such a compound are repeated, once for each step, on altered spikes.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import torch
from torch import Tensor

from bishop_sw.models.traced.graph import evaluate
from bishop_sw.models.traced.nodes import Add, Conv, Gate, Node, SumPool
from bishop_sw.tracing.builder import UnsupportedError
from bishop_sw.tracing.lowering.circuits import Circuits

MAX_STEPS = 64
"""That such a compound may span."""
FORGOTTEN = 2**-10
"""The share of an input below which a leak has lost it."""


def require_few(steps: int) -> None:
    if steps > MAX_STEPS:
        raise UnsupportedError(
            f"spans {steps} steps. It costs a copy of its layer for each, and the limit is "
            f"{MAX_STEPS}. Use fewer steps"
        )


def step_gain(graph: Circuits, x: Node, gains: Tensor) -> Node:
    require_few(len(gains))
    terms = []
    for step in gains.any(1).nonzero().flatten().tolist():

        def masked(spikes: Node, step: int = step) -> Node:
            mask = graph.spread(graph.pulse(step), spikes.shape[1:])
            return graph.make(Gate, mask, spikes)

        terms += _altered(graph, x, masked, gains[step])
    return graph.total(terms or [graph.scale(x, 0.0)])


def leak(graph: Circuits, x: Node, decay: Tensor) -> Node:
    lags = [lag for lag in range(1, graph.step_count) if decay.max() ** lag >= FORGOTTEN]
    require_few(len(lags) + 1)

    @cache
    def delayed(spikes: Node, lag: int) -> Node:
        return graph.delayed(delayed(spikes, lag - 1)) if lag else spikes

    terms = [x]
    for lag in lags:
        terms += _altered(graph, x, partial(delayed, lag=lag), decay**lag)
    return graph.total(terms)


def mean_of_leak(graph: Circuits, x: Node, decay: Tensor) -> Node:
    """With the same mean over the steps, for less: each input counts as long as it lasts."""
    powers = decay ** torch.arange(graph.step_count)[:, None]
    return step_gain(graph, x, powers.cumsum(0).flip(0))


def _altered(graph: Circuits, x: Node, alter: Callable[[Node], Node], gain: Tensor) -> list[Node]:
    """The terms of `gain * x`, if all spikes, and the one that carries the biases, are altered."""

    @cache
    def split(node: Node) -> tuple[Node, Tensor]:
        """Its altered linear part, and its value for no spikes at all."""
        if node.ceiling and not isinstance(node, Add):
            nothing = torch.zeros(1, 1, *node.shape, dtype=torch.float64)
            return graph.from_bits(map(alter, graph.bits(node))), nothing
        if not isinstance(node, Conv | SumPool | Add):
            raise UnsupportedError(
                f"treats the steps differently, after '{node.name}'. Only linear layers can lie "
                "between it and the spikes before it"
            )
        sources, offsets = zip(*map(split, node.sources), strict=True)
        offset = evaluate(node, 1, *offsets)
        if isinstance(node, Add):
            return graph.add(*sources), offset
        plain = replace(node, name=graph.name, sources=sources, bias=0 * node.bias)
        return graph.keep(
            replace(plain, pad_value=None) if isinstance(plain, Conv) else plain
        ), offset

    linear, offset = split(x)
    table = offset[0, 0] * gain.view(-1, 1, 1)
    return [
        graph.scale(linear, gain),
        *([graph.painted(table, alter(graph.one()))] if table.any() else []),
    ]
