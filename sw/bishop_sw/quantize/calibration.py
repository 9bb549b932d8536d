"""What the float graph's tensors look like on real samples."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isfinite, prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bishop_hw.errors import InputError
from bishop_hw.progress import Progress
from bishop_sw.graph.golden import BATCH_VALUES
from bishop_sw.models.traced.dynamics import column, margins
from bishop_sw.models.traced.graph import FloatGraph
from bishop_sw.models.traced.nodes import Conv, Node, Spiking, StepGain
from bishop_sw.quantize.rounding import MAX_TAPS, Covariance, ternary_channels

LONG_MEMORY = 6
"""Steps' worth of input. A membrane that holds less fits wherever its input does."""


@dataclass(frozen=True)
class Statistics:
    peak: dict[Node, float]
    """The greatest magnitude."""
    mean: dict[Node, Tensor]
    """Channels x height x width, over samples and steps."""
    covariance: dict[Node, Covariance]
    """Of the inputs of each convolution that is narrow enough."""
    membrane: dict[Node, float]
    """The greatest magnitude, in neurons with a long memory."""


def memory(node: Spiking, steps: int) -> float:
    """How many times its greatest input a membrane can reach."""
    decay = max(kind.decay for kind in node.kinds)
    return sum(decay**step for step in range(steps))


def batches(graph: FloatGraph, x: NDArray[np.uint8], label: str) -> Iterator[NDArray[np.uint8]]:
    size = max(1, BATCH_VALUES // (graph.steps * max(prod(node.shape) for node in graph.nodes)))
    with Progress(total=len(x), desc=label, unit="sample") as progress:
        for start in range(0, len(x), size):
            yield x[start : start + size]
            progress.update(min(size, len(x) - start))


def calibrate(graph: FloatGraph, x: NDArray[np.uint8], covariances: bool = True) -> Statistics:
    peak = dict.fromkeys(graph.nodes, 0.0)
    mean = {node: torch.zeros(node.shape, dtype=torch.float32) for node in graph.nodes}
    most_taps = MAX_TAPS if covariances else 0
    narrow = [n for n in graph.nodes if isinstance(n, Conv) and n.weight[0].numel() <= most_taps]
    narrow = [node for node in narrow if not ternary_channels(node.weight).all()]
    covariance: dict[Node, Covariance] = {node: Covariance(node) for node in narrow}

    slow = [
        n for n in graph.nodes if isinstance(n, Spiking) and memory(n, graph.steps) > LONG_MEMORY
    ]
    membrane: dict[Node, float] = dict.fromkeys(slow, 0.0)
    inputs: dict[Node, Tensor] = {}

    def observe(node: Node, values: Tensor) -> None:
        inputs.update({neuron: values for neuron in slow if neuron.sources[0] is node})
        if isinstance(node, Spiking) and node in inputs:
            above = margins(node.kinds, inputs.pop(node).expand_as(values), values)
            levels = above.add_(column(node.kinds, "threshold", above))
            membrane[node] = max(membrane[node], float(levels.abs_().max()))
        if node is graph.nodes[-1] and isinstance(node.sources[0], StepGain):
            values = values.mean(0, keepdim=True)  # far below the steps that weigh the most
        in_order = values.movedim(2, -1)  # as it lies in memory, which sums several times faster
        mean[node] += in_order.sum((0, 1)).movedim(-1, 0) / (len(values) * len(x))
        largest = node.ceiling or max(-float(values.amin()), float(values.amax()))
        if not isfinite(largest):
            raise InputError(f"'{node.name}' overflows float32. Check its weights and BatchNorm.")
        peak[node] = max(peak[node], largest)
        for reader in narrow:
            if reader.sources[0] is node:
                covariance[reader].add(values, values.shape[1] / len(x))

    for batch in batches(graph, x, "Calibrating"):
        graph.run(torch.tensor(batch, dtype=torch.float32), observe)
    return Statistics(peak, mean, covariance, membrane)
