"""The layers of a network from a model file, which are nodes already."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from bishop_sw.models.traced.nodes import Add, Node
from bishop_sw.tracing.builder import Builder, only_scales
from bishop_sw.tracing.values import Value, as_view, constant, handles
from bishop_sw.tracing.views import SAMPLES, View, frame_index


@handles("stored_layer")
def stored_layer(graph: Builder, node: Node, steps: int, *values: Value) -> View:
    graph.agree_on_steps(steps)
    sources = tuple(as_view(graph, value).node for value in values)
    tensors: dict[str, Any] = {
        name: constant(x) for name, x in vars(node).items() if isinstance(x, Tensor)
    }
    node = replace(node, sources=sources, **tensors)
    if only_scales(node):
        node = graph.scale(sources[0], node.gain, node.bias)
    else:
        node = graph.add(*sources) if isinstance(node, Add) else graph.keep(node)
    frames = torch.arange(SAMPLES * (steps if node.timed else 1), dtype=torch.int32)
    return View(node, frame_index(frames.view(-1, SAMPLES), node))
