"""Rebuilds a graph node by node, with a circuit in place of each compound."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bishop_sw.models.traced import nodes
from bishop_sw.models.traced.graph import FEW_STEPS, FloatGraph
from bishop_sw.models.traced.nodes import Node
from bishop_sw.tracing.builder import UnsupportedError, even_fill, only_scales
from bishop_sw.tracing.faults import Fault, refusal
from bishop_sw.tracing.lowering import steps
from bishop_sw.tracing.lowering.attention import attention, is_plain
from bishop_sw.tracing.lowering.circuits import Circuits
from bishop_sw.tracing.operations.whole import whole_range

_MEASURED_SAMPLES = 8


def lower(graph: FloatGraph, x: NDArray[np.uint8]) -> FloatGraph:
    """A real factor of attention is cut into bits, whose range is measured on the samples `x`."""
    changes = graph.steps > FEW_STEPS or any(map(_is_compound, graph.nodes))
    return _Lowering(graph, x).run() if changes else graph


def _is_compound(node: Node) -> bool:
    if isinstance(node, nodes.Attention):
        return not is_plain(node)
    if isinstance(node, nodes.Leak | nodes.VariedNeuron | nodes.StepGain):
        return isinstance(node, nodes.StepGain) or bool(node.sources[0].ceiling)
    return isinstance(node, nodes.Compound) or (isinstance(node, nodes.Gate) and node.ceiling != 1)


class _Lowering:
    def __init__(self, graph: FloatGraph, x: NDArray[np.uint8]) -> None:
        self.graph, self.x = graph, x
        source = graph.nodes[0]
        assert isinstance(source, nodes.Input)
        self.circuits = Circuits(source, graph.steps)

    def run(self) -> FloatGraph:
        circuits, faults = self.circuits, []
        made: dict[Node, Node] = {circuits.source: circuits.source}
        weighting = steps.last_weighting(self.graph)
        for node in self.graph.nodes[1:]:
            circuits.name = f"{node.name}.part"
            sources = [made[source] for source in node.sources]
            if node is weighting:
                made[node] = circuits.scale(sources[0], weighting.gains.mean())
                continue
            try:
                new = self.lowered(node, sources)
            except UnsupportedError as error:
                faults.append(Fault(f"'{node.name}'", "", f"the layer {error}"))
                new = circuits.keep(replace(node, sources=tuple(sources)))
            made[node] = new if node.ceiling else circuits.as_stream(new)
        if faults:
            raise refusal(faults)
        by_name = {node.name: made[node] for node in self.graph.nodes}
        neurons = {path: by_name[name] for path, name in self.graph.neurons.items()}
        return circuits.finish(steps.averaged(circuits, made[node], weighting), neurons)

    def lowered(self, node: Node, sources: list[Node]) -> Node:
        graph, x = self.circuits, sources[-1]
        if isinstance(x, nodes.Product) and only_scales(node):
            return graph.scale(x, node.gain, node.bias)
        match node if _is_compound(node) else None:
            case nodes.Staircase(edges=edges, strict=strict):
                helper = edges == (0.5,) and bool(whole_range(node.sources[0]))
                return graph.total(
                    graph.compare(x, edge, exceeded, name=node.name, helper=helper)
                    for edge, exceeded in zip(edges, strict, strict=True)
                )
            case nodes.Constant(table=table):
                values = self.constant(table)
                return graph.nonzero(values) if node.ceiling else values
            case nodes.Spread():
                return graph.spread(x, node.shape[1:])
            case nodes.Pad() as pad:
                ones = torch.ones(x.shape.channels, 1, 1, 1, dtype=torch.float64)
                even = even_fill(pad) is not None
                padded = replace(pad, sources=(x,), border=pad.border * even)
                inside = graph.conv(padded, ones, groups=len(ones))
                return inside if even else graph.add(inside, self.constant(pad.border[None]))
            case nodes.Gate():
                return graph.from_bits(
                    graph.make(nodes.Gate, sources[0], bit) for bit in graph.bits(x)
                )
            case nodes.StepGain(gains=gains):
                return steps.step_gain(graph, x, gains)
            case nodes.Leak() | nodes.VariedNeuron():
                sources = [graph.as_stream(x)]
            case nodes.Attention() as compound:
                return attention(graph, compound, sources, lambda factor: self.peaks[factor])
        return graph.keep(replace(node, sources=tuple(sources)))

    def constant(self, table: Tensor) -> Node:
        graph = self.circuits
        return graph.painted(table[0], graph.one()) if len(table) == 1 else steps.code(graph, table)

    @cached_property
    def peaks(self) -> dict[Node, float]:
        peaks = dict.fromkeys(self.graph.nodes, 0.0)

        def observe(node: Node, values: Tensor) -> None:
            peaks[node] = max(peaks[node], float(values.abs().max()))

        for sample in self.x[:_MEASURED_SAMPLES]:
            self.graph.run(torch.tensor(sample[None], dtype=torch.float32), observe)
        return peaks
