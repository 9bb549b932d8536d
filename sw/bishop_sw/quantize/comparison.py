"""The float model's side of a comparison with its integer graph."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bishop_hw.errors import InputError
from bishop_sw.graph import nodes
from bishop_sw.graph.nodes import Graph
from bishop_sw.models import Model
from bishop_sw.models.traced import nodes as real
from bishop_sw.models.traced.graph import FloatGraph, Observer
from bishop_sw.tracing import trace

Forced = dict[str, NDArray[np.integer]]
"""By node, as the golden model's `forced` takes them."""


def trace_like(model: Model, graph: Graph, x: NDArray[np.uint8]) -> FloatGraph:
    traced = trace(model, x)
    if [*map(_outline, traced.nodes)] != [*map(_outline, graph.nodes)]:
        raise InputError(
            "The graph has other layers than the model. Give the model that it was made from, "
            "with the same pruning."
        )
    return traced


def _outline(node: real.Node | nodes.Node) -> tuple[object, ...]:
    """What a float node and its integer node must share. ECP counts only where it loses spikes."""
    ecp = node.ecp if isinstance(node, real.Attention) else node
    thresholds = [max(getattr(ecp, f"{side}_threshold", 1), 1) for side in ("query", "key")]
    return node.name, node.shape, thresholds, max(thresholds) > 1 and getattr(ecp, "bundle", None)


def float_decisions(
    graph: FloatGraph, x: NDArray[np.uint8], watch: Observer = lambda node, values: None
) -> tuple[Forced, Forced]:
    """The spikes of each neuron, and whole scores that rank tokens as the float scores do."""
    spikes: Forced = {}
    ranks: Forced = {}

    def observe(node: real.Node, values: Tensor) -> None:
        watch(node, values)
        if isinstance(node, real.Spiking) and not getattr(node, "helper", False):
            at_each_step = values.expand(graph.steps, *values.shape[1:])
            spikes[node.name] = at_each_step.transpose(0, 1).byte().numpy()
        if isinstance(node, real.Scores):
            order = values[0].flatten(1).argsort(dim=1, descending=True, stable=True)
            ranks[node.name] = -order.argsort(dim=1).view(-1, 1, *node.shape).numpy()

    graph.run(torch.tensor(x, dtype=torch.float32), observe)
    return spikes, ranks
