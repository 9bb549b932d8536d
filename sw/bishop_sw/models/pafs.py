"""What PAFS adds to a model, and the float network with it."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
from numpy.typing import NDArray
from torch import Tensor, nn

from bishop_hw.reprs import one_line
from bishop_sw.graph import storage
from bishop_sw.graph.nodes import Graph
from bishop_sw.models.activity import hooked
from bishop_sw.models.pafs_head import PREFIX, Head

_GRAPH_PREFIX = f"{PREFIX}graph."


@dataclass(frozen=True, eq=False)
class Calibration:
    head: Head
    graph: Graph
    """The integer model whose errors the head has learnt, and so the one to compile."""
    backbone: str
    """The `Model.fingerprint` that `graph` was made from."""

    __repr__ = one_line

    def to_arrays(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        header, arrays = self.head.to_arrays()
        graph, integers = storage.to_arrays(self.graph)
        arrays |= {_GRAPH_PREFIX + name: array for name, array in integers.items()}
        return header | {"graph": graph, "backbone": self.backbone}, arrays

    @staticmethod
    def from_arrays(header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> "Calibration":
        integers = {name.removeprefix(_GRAPH_PREFIX): array for name, array in arrays.items()}
        graph = storage.from_arrays(header["graph"], integers)
        head = Head.from_arrays(header, arrays, graph)
        return Calibration(head, graph, msgspec.convert(header["backbone"], str))


class Corrected(nn.Module):
    """A float `backbone`, whose layer named `classifier` gives way to a head."""

    def __init__(self, backbone: nn.Module, classifier: str, head: Head) -> None:
        super().__init__()
        self.backbone, self._classifier = backbone, classifier
        self.head = copy.deepcopy(head).to(next(backbone.parameters()))
        self.training = backbone.training

    def forward(self, x: Tensor) -> Tensor:
        seen: dict[str, Tensor] = {}

        def keep(path: str, _layer: nn.Module, inputs: tuple[Tensor], spikes: Tensor) -> None:
            if path == self._classifier:
                seen[path] = inputs[0]
            else:
                seen[path] = spikes.flatten(2).mean(2).unflatten(0, (-1, len(x))).transpose(0, 1)

        paths = (self._classifier, *self.head.layers)
        with hooked({self.backbone.get_submodule(path): partial(keep, path) for path in paths}):
            self.backbone(x)
        return self.head(seen[self._classifier], [seen[path] for path in self.head.layers])
