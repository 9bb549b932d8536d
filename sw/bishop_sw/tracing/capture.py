"""Traces a model, checks the graph against it, and lowers the graph."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from bishop_hw.errors import InputError
from bishop_sw.graph.nodes import Shape
from bishop_sw.models import Model
from bishop_sw.models.traced.graph import FloatGraph
from bishop_sw.models.traced.network import TracedNetwork
from bishop_sw.models.traced.nodes import Attention, Input
from bishop_sw.tracing.builder import Builder
from bishop_sw.tracing.checks import check_graph, check_neurons
from bishop_sw.tracing.lowering import levels_as_trains, lower, merge_chains
from bishop_sw.tracing.tracer import Tracer
from bishop_sw.tracing.views import SAMPLES, View, frame_index


def trace(model: Model, x: NDArray[np.uint8]) -> FloatGraph:
    """The graph of `model` on raw samples, with just the nodes that its integer graph will have."""
    graph = capture(model, x)
    if not model.weight_bits:  # weights that were trained for a width must keep their integers
        graph = merge_chains(graph)
    return lower(levels_as_trains(graph), x)


def without_code(model: Model, x: NDArray[np.uint8]) -> Model:
    """With its traced graph in place of its module, as a model file holds it."""
    graph = capture(model, x, raw=False)
    attention = (node for node in graph.nodes if isinstance(node, Attention))
    ecp = {
        node.name: (node.ecp.query_threshold, node.ecp.key_threshold)
        for node in attention
        if node.ecp
    }
    pruning = replace(model.pruning, ecp=ecp)
    return replace(model, network=TracedNetwork.of(graph), spec=None, pruning=pruning)


def capture(model: Model, x: NDArray[np.uint8], raw: bool = True) -> FloatGraph:
    """The graph of `model`, checked against the network itself on the first two samples of `x`.

    It takes `raw` pixels or counts, or else the normalised batch that the network takes.
    """
    rule = model.preprocessing
    if x.dtype != np.uint8 or x.shape[1:] != rule.shape or not len(x):
        raise InputError(
            f"The samples are {x.dtype} of shape {x.shape}. "
            f"Give one or more uint8 samples of shape {rule.shape}."
        )
    model.pruning.require_compilable()
    x = x[np.arange(SAMPLES) % len(x)]
    batch, still, counts = rule.normalise(x), rule.still, rule.kind == "events"
    source = Input(
        name="input", shape=Shape(*rule.shape[-3:]), sources=(), still=still, whole=raw or counts
    )
    builder = Builder(source, None if still else rule.time_steps)
    builder.name = "input.normalise"
    mean, std = (torch.tensor(each, dtype=torch.float64) for each in rule.as_pixels())
    node = builder.scale(source, 1 / (255 * std), -mean / std) if raw and not counts else source
    frames = torch.arange(SAMPLES * (builder.steps or 1), dtype=torch.int32).view(-1, SAMPLES).T

    tracer = Tracer(model.network, builder)
    graph, logits = tracer.trace(batch, View(node, frame_index(frames, node).reshape(batch.shape)))
    check_neurons(model.network, batch, tracer.neuron_calls, graph.steps)
    inputs = torch.tensor(x, dtype=torch.float32) if raw else batch.reshape(x.shape)
    check_graph(graph, inputs, tracer.decisions(), logits)
    return graph
