"""Each layer's activity over a data set, gathered a batch at a time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bishop_hw.progress import Progress
from bishop_hw.reprs import one_line
from bishop_sw.analysis import operations
from bishop_sw.analysis.bundles import Bundle, bundle_sums
from bishop_sw.data import Dataset
from bishop_sw.graph import golden, nodes
from bishop_sw.models.traced import nodes as real
from bishop_sw.models.traced.graph import FloatGraph

_VALUES_PER_BATCH = 1 << 24  # of all nodes together
_PIXEL = 255


@dataclass(frozen=True, kw_only=True)
class LayerActivity:
    """Shares describe a neuron layer's output, or a convolution's input of spikes or their sums."""

    name: str
    kind: str
    """One of neuron, conv and attention. A linear layer is a conv."""
    firing_rate: float | None = None
    """The share of values that are not zero."""
    active_bundles: dict[str, float] | None = None
    """By shape, such as "2x4"."""
    silent_features: float | None = None
    """The share of channels that hold no spike in a sample, on average."""
    dead_features: float | None = None
    """The share that hold none in any sample."""
    adds: float
    """For one sample, on average, as are the next two."""
    multiply_adds: float
    estimated_energy_pj: float


@dataclass(frozen=True, kw_only=True)
class Activity:
    source: str
    """Which model ran: "float" or "golden"."""
    samples: int
    adds: float
    """For one sample, on average, as are the next two."""
    multiply_adds: float
    estimated_energy_pj: float
    """An estimate for 45 nm, of the synaptic operations alone. Not the accelerator's energy."""
    layers: list[LayerActivity]

    __repr__ = one_line


def analyse(
    graph: FloatGraph | nodes.Graph, dataset: Dataset, bundles: Sequence[Bundle]
) -> Activity:
    runner = _FloatRunner(graph) if isinstance(graph, FloatGraph) else _GoldenRunner(graph)
    tallies = [_Tally(node, runner, bundles) for node in graph.nodes if _kind(node)]
    values = graph.steps * sum(prod(node.shape) for node in graph.nodes)
    with Progress(total=len(dataset), desc="Counting", unit="sample") as bar:
        for x, _ in dataset.batches(max(_VALUES_PER_BATCH // values, 1)):
            tensors = runner.tensors(x)
            for tally in tallies:
                tally.add(tensors)
            bar.update(len(x))
    layers = [tally.result(len(dataset)) for tally in tallies]
    return Activity(
        source=runner.source,
        samples=len(dataset),
        adds=sum(layer.adds for layer in layers),
        multiply_adds=sum(layer.multiply_adds for layer in layers),
        estimated_energy_pj=sum(layer.estimated_energy_pj for layer in layers),
        layers=layers,
    )


class _FloatRunner:
    source = "float"

    def __init__(self, graph: FloatGraph) -> None:
        self._graph = graph
        self.sources = {node.name: [each.name for each in node.sources] for node in graph.nodes}
        self.ceilings = {node.name: node.ceiling for node in graph.nodes if node.ceiling}

    def tensors(self, x: NDArray[np.uint8]) -> dict[str, Tensor]:
        tensors: dict[str, Tensor] = {}
        with torch.no_grad():
            self._graph.run(torch.tensor(x).float(), lambda node, y: tensors.update({node.name: y}))
        return tensors


class _GoldenRunner:
    source = "golden"

    def __init__(self, graph: nodes.Graph) -> None:
        self._graph = graph
        self.sources = {node.name: list(node.sources) for node in graph.nodes}
        self.ceilings = {name: high for name, (low, high) in graph.bounds.items() if low == 0}
        self._still: set[str] = set()
        for node in graph.nodes:
            changes = isinstance(
                node, nodes.Neuron | nodes.Leak | nodes.StepScale
            ) or not self._still.issuperset(node.sources)
            changes &= not getattr(node, "sum_steps", False)
            if node.still if isinstance(node, nodes.Input) else not changes:
                self._still.add(node.name)

    def tensors(self, x: NDArray[np.uint8]) -> dict[str, Tensor]:
        """As in the float graph, one that does not change with time has one step."""
        kept = golden.evaluate(self._graph, x, keep=True).tensors
        return {
            name: torch.from_numpy(array).transpose(0, 1)[: 1 if name in self._still else None]
            for name, array in kept.items()
        }


def _kind(node: object) -> str | None:
    match node:
        case nodes.Neuron() | real.Neuron() | real.VariedNeuron():
            return "neuron"
        case nodes.Conv() | real.Conv():
            return "conv"
        case nodes.Attention() | real.Attention():
            return "attention"
        case nodes.Product() | real.Product():
            return "product"
    return None


class _Tally:
    def __init__(
        self, node: Any, runner: _FloatRunner | _GoldenRunner, bundles: Sequence[Bundle]
    ) -> None:
        self._node, self._kind = node, str(_kind(node))
        self._names = [node.name] if self._kind == "neuron" else runner.sources[node.name]
        ceiling = runner.ceilings.get(self._names[0], _PIXEL)
        self._multiplies = ceiling > 1
        self._spikes = _Spikes(bundles) if ceiling < _PIXEL and self._kind != "attention" else None
        self._operations = 0

    def add(self, tensors: Mapping[str, Tensor]) -> None:
        x, *others = (tensors[name] for name in self._names)
        if self._spikes:
            self._spikes.add(x)
        if self._kind == "conv":
            self._operations += operations.of_convolution(self._node, x)
        elif self._kind == "product":
            self._operations += operations.of_product(self._node, x)
        elif self._kind == "attention":
            self._operations += operations.of_attention(self._node, x, *others)

    def result(self, samples: int) -> LayerActivity:
        count = self._operations / samples
        price = operations.MULTIPLY_ADD_PJ if self._multiplies else operations.ADD_PJ
        return LayerActivity(
            name=self._node.name,
            kind=self._kind,
            adds=0.0 if self._multiplies else count,
            multiply_adds=count if self._multiplies else 0.0,
            estimated_energy_pj=count * price,
            **(self._spikes.shares() if self._spikes else {}),
        )


class _Spikes:
    def __init__(self, bundles: Sequence[Bundle]) -> None:
        self._bundles = bundles
        self._active, self._all = Counter[Bundle | str](), Counter[Bundle | str]()
        self._alive = torch.tensor(False)

    def add(self, x: Tensor) -> None:
        x = x.float()
        for bundle in {(1, 1), *self._bundles}:
            self._count(bundle, bundle_sums(x, bundle))
        features = x.sum((0, 3, 4))
        self._count("features", features)
        self._alive = self._alive | features.any(0)

    def shares(self) -> dict[str, Any]:
        share = {key: self._active[key] / count for key, count in self._all.items()}
        return {
            "firing_rate": share[1, 1],
            "active_bundles": {f"{n}x{t}": share[n, t] for n, t in self._bundles},
            "silent_features": 1 - share["features"],
            "dead_features": 1 - int(self._alive.sum()) / len(self._alive),
        }

    def _count(self, key: Bundle | str, sums: Tensor) -> None:
        self._active[key] += int(sums.count_nonzero())
        self._all[key] += sums.numel()
