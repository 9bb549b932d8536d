"""Layer by layer, how the integer graph differs from the float model."""

from collections import Counter
from dataclasses import dataclass
from math import inf

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from bishop_sw.graph import nodes
from bishop_sw.graph.golden import evaluate
from bishop_sw.models import Model
from bishop_sw.models.traced import nodes as real
from bishop_sw.quantize.calibration import batches
from bishop_sw.quantize.comparison import float_decisions, trace_like


@dataclass(frozen=True, kw_only=True)
class LayerRow:
    """One node. The rates and agreements are shares from 0 to 1, and None but for neurons."""

    name: str
    kind: str
    float_range: tuple[float, float]
    integer_range: tuple[int, int]
    saturations: int
    float_rate: float | None = None
    integer_rate: float | None = None
    agreement: float | None = None
    """Outputs that equal the float model's, with the errors of all earlier layers."""
    own_agreement: float | None = None
    """The same, given the float model's earlier spikes. It is low where accuracy is lost."""


def layer_table(model: Model, graph: nodes.Graph, x: NDArray[np.uint8]) -> list[LayerRow]:
    """Run `model` and its quantized `graph` on the samples `x`. Rows are in execution order.

    The graph keeps the float model's tokens, so that like is compared with like; `token_agreement`
    judges its own choice.
    """
    traced = trace_like(model, graph, x)
    float_ranges, integer_ranges = _Ranges(), _Ranges()
    saturations: Counter[str] = Counter()
    shares: dict[str, NDArray[np.float64]] = {}
    for batch in batches(traced, x, "Comparing"):
        spikes, ranks = float_decisions(traced, batch, float_ranges.observe)
        free = evaluate(graph, batch, keep=True, forced=ranks)
        forced = evaluate(graph, batch, keep=True, forced=spikes | ranks).tensors
        saturations.update(free.saturations)
        for name, values in free.tensors.items():
            integer_ranges.widen(name, values.min(), values.max())
        for name, wanted in spikes.items():
            got = free.tensors[name]
            hits = [
                np.count_nonzero(a) for a in (wanted, got, got == wanted, forced[name] == wanted)
            ]
            shares[name] = shares.get(name, 0) + np.array(hits) / wanted[0].size
    columns = ("float_rate", "integer_rate", "agreement", "own_agreement")
    return [
        LayerRow(
            name=node.name,
            kind=type(node).__name__,
            float_range=float_ranges[node.name],
            integer_range=(int(integer_ranges[node.name][0]), int(integer_ranges[node.name][1])),
            saturations=saturations[node.name],
            **{
                k: float(v) / len(x)
                for k, v in zip(columns, shares.get(node.name, ()), strict=False)
            },
        )
        for node in graph.nodes
    ]


class _Ranges(dict[str, tuple[float, float]]):
    def widen(self, name: str, low: Tensor | np.number, high: Tensor | np.number) -> None:
        least, greatest = self.get(name, (inf, -inf))
        self[name] = min(least, float(low)), max(greatest, float(high))

    def observe(self, node: real.Node, values: Tensor) -> None:
        self.widen(node.name, values.amin(), values.amax())
