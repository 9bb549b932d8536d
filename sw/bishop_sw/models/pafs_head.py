"""The layers that run on the host, from the accelerator's readouts to corrected logits."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from bishop_sw.graph.nodes import Graph

ADAPTER_WIDTH = 12
DIRECTIONS = 4
UNCERTAINTY_STATISTICS = 3
PREFIX = "pafs."
"""Of the head's arrays in a file."""


class Anchor(nn.Module):
    """A residual adapter on the pooled features, and the backbone's frozen classifier after it."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(features)
        self.down = nn.Linear(features, ADAPTER_WIDTH)
        self.up = zero_linear(ADAPTER_WIDTH, features)
        self.classifier = nn.Linear(features, classes).requires_grad_(False)

    def forward(self, features: Tensor) -> Tensor:
        change = self.up(nn.functional.gelu(self.down(self.norm(features))))
        return self.classifier(features + change)


class Scaffold(nn.Module):
    """Standardises one layer's firing rates, and projects each step's on a few directions."""

    mean: Tensor
    deviation: Tensor
    basis: Tensor

    def __init__(self, steps: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(steps, channels))
        self.register_buffer("deviation", torch.ones(steps, channels))
        self.register_buffer("basis", torch.zeros(channels, DIRECTIONS))

    def standardised(self, rates: Tensor) -> Tensor:
        return (rates - self.mean) / self.deviation

    def forward(self, rates: Tensor) -> Tensor:
        return (self.standardised(rates) @ self.basis).flatten(-2)


class Head(nn.Module):
    """The anchor's logits, plus `scale` times a linear correction, for the readouts of `graph`.

    The first readout is the classifier's input. The others are the spikes of `layers`, which are
    paths in the float network.
    """

    scale: Tensor

    def __init__(self, graph: Graph, layers: Sequence[str]) -> None:
        super().__init__()
        features, *widths = (graph.by_name[each.node].shape.channels for each in graph.readouts)
        classes = graph.nodes[-1].shape.channels
        if len(widths) != len(layers) or classes < 2:
            raise ValueError("its PAFS head was made for another graph")
        self.layers = tuple(layers)
        self.anchor = Anchor(features, classes)
        self.scaffolds = nn.ModuleList(Scaffold(graph.steps, width) for width in widths)
        inputs = len(widths) * graph.steps * DIRECTIONS + 2 * classes + UNCERTAINTY_STATISTICS
        self.correction = zero_linear(inputs, classes)
        self.register_buffer("scale", torch.zeros(()))

    def forward(self, features: Tensor, trajectories: Sequence[Tensor]) -> Tensor:
        """`features` is samples x channels, and each trajectory samples x steps x channels."""
        logits = self.anchor(features)
        return logits + self.scale * self.correction(self.evidence(logits, trajectories))

    def evidence(self, logits: Tensor, trajectories: Sequence[Tensor]) -> Tensor:
        """The correction's input."""
        pairs = zip(self.scaffolds, trajectories, strict=True)
        return torch.cat([*(scaffold(rates) for scaffold, rates in pairs), opinion(logits)], -1)

    def answer(self, graph: Graph, readouts: Sequence[NDArray[np.integer]]) -> NDArray[np.int64]:
        """Logits in the graph's units. In float64, so that the size of a batch cannot show."""
        pooled, *trajectories = (
            torch.tensor(sums, dtype=torch.float64) * readout.scale
            for readout, sums in zip(graph.readouts, readouts, strict=True)
        )
        weights = {name: tensor.double() for name, tensor in self.state_dict().items()}
        logits = torch.func.functional_call(self, weights, (pooled.mean(1), trajectories))
        return (logits / graph.logit_scale).round().long().numpy()

    def to_arrays(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        arrays = {PREFIX + name: each.float().numpy() for name, each in self.state_dict().items()}
        return {"layers": list(self.layers)}, arrays

    @staticmethod
    def from_arrays(
        header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]], graph: Graph
    ) -> "Head":
        """Raises one of `headers.FAULTS` unless the arrays fit `graph`."""
        with torch.device("meta"):
            head = Head(graph, msgspec.convert(header["layers"], tuple[str, ...]))
        tensors = {}
        for name, like in head.state_dict().items():
            array = arrays[PREFIX + name]
            if array.shape != like.shape or array.dtype != np.float32:
                raise ValueError(f"{PREFIX + name!r} is {array.dtype} of shape {array.shape}")
            if not np.isfinite(array).all() or (name.endswith("deviation") and array.min() <= 0):
                raise ValueError(f"{PREFIX + name!r} is out of range")
            tensors[name] = torch.tensor(array)
        head.load_state_dict(tensors, assign=True)
        return head.requires_grad_(False).eval()


def opinion(logits: Tensor) -> Tensor:
    """The logits, their probabilities, and the greatest of those, its lead and their entropy."""
    probabilities = logits.softmax(-1)
    best, second = probabilities.topk(2).values.split(1, -1)
    entropy = torch.special.entr(probabilities).sum(-1, keepdim=True)
    return torch.cat([logits, probabilities, best, best - second, entropy], -1)


def zero_linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    """The last layer of a correction that starts as none."""
    layer = nn.Linear(inputs, outputs, bias)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
