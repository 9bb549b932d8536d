"""Weights and codes that change from step to step, and the logits' mean over the steps."""

from dataclasses import replace

import torch
from torch import Tensor

from bishop_sw.models.traced.graph import FEW_STEPS, FloatGraph
from bishop_sw.models.traced.nodes import Conv, Node, StepGain, SumPool, only_selects
from bishop_sw.tracing.builder import UnsupportedError, selection
from bishop_sw.tracing.lowering.circuits import Circuits

MAX_CODES = 64
"""Steps of a code that changes differently at each token. Each costs a layer."""


def step_gain(graph: Circuits, x: Node, gains: Tensor) -> Node:
    """A multiplier has no sign, so negative gains take the negated source."""
    signs = [1.0, -1.0] if gains.min() < 0 else [1.0]
    return graph.total(
        graph.make(
            StepGain, graph.as_stream(graph.scale(x, sign)), gains=(sign * gains).clamp(min=0)
        )
        for sign in signs
    )


def code(graph: Circuits, table: Tensor) -> Node:
    """A constant of steps x channels x height x width."""
    drift = table - table[0]
    common, lowest = drift[..., 0, 0], drift.amin((0, 2, 3))
    if torch.allclose(drift, common[..., None, None], atol=1e-6 * float(table.abs().max())):
        ones, still = (
            graph.painted(each, graph.one())
            for each in (torch.ones_like(table[0]), table[0] + lowest.view(-1, 1, 1))
        )
        return graph.add(step_gain(graph, ones, common - lowest), still)
    if len(table) > MAX_CODES:
        raise UnsupportedError(
            f"has a code for each token at each of {len(table)} steps, and the limit is "
            f"{MAX_CODES}. Add one code for the token and another for the step"
        )
    return graph.total(graph.painted(each, graph.pulse(t)) for t, each in enumerate(table))


def last_weighting(graph: FloatGraph) -> StepGain | None:
    """Weights for the steps after which all layers are linear, as when the last step is read.

    They commute with those layers, whose biases would drown in a range that holds the weights.
    """
    node = graph.nodes[-1]
    while isinstance(node, Conv | SumPool):
        (node,) = node.sources
    if isinstance(node, StepGain) and node.gains.min() >= 0 and node.gains.any():
        return node if (node.gains == node.gains[:, :1]).all() else None
    return None


def averaged(graph: Circuits, logits: Node, weighting: StepGain | None) -> Node:
    """The last node. A long sum over weights and steps at once would be too wide for any config.

    So a head then gives each step's logits, and a layer of its own adds those up.
    """
    is_head = isinstance(logits, Conv) and not only_selects(logits)
    if not (weighting or (is_head and graph.step_count > FEW_STEPS)):
        return logits
    classes, bias = logits.shape.channels, None
    if isinstance(logits, Conv) and is_head:
        bias = logits.bias
        logits = graph.keep(replace(logits, bias=0 * bias))
    graph.name = "logits"
    if weighting:
        gains = weighting.gains[:, :1] / weighting.gains.mean()
        logits = step_gain(graph, logits, gains.expand(-1, classes))
    return graph.conv(logits, selection(torch.arange(classes), classes), bias)
