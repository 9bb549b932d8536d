"""Lowers a program of an older instruction set again. Its logits stay, since its graph does."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any

import msgspec

from bishop_hw.config import Config
from bishop_sw.compiler.activity import ASSUMED_DENSITY
from bishop_sw.compiler.link import compile_graph
from bishop_sw.compiler.program import Program
from bishop_sw.graph.nodes import Graph

Share = Annotated[float, msgspec.Meta(ge=0, le=1)]


class StoredLayer(msgspec.Struct):
    """All that is read of an old layer: what its data and its user decided, not its hardware."""

    name: str
    threshold: Annotated[float, msgspec.Meta(ge=0, le=1 << 16)] | None = None
    density: Share | None = None
    active_bundles: Share | None = None
    kept_queries: Share | None = None
    kept_keys: Share | None = None


def lower_again(graph: Graph, config: Config, batch: int, stored: list[StoredLayer]) -> Program:
    """A layer that the old set did not have gets the usual density."""

    def namesakes(layers: Iterable[Any]) -> list[StoredLayer]:
        by_name = defaultdict(list)
        for old in reversed(stored):
            by_name[old.name].append(old)
        return [(by_name[new.name] or [StoredLayer(new.name)]).pop() for new in layers]

    def tuning(layers: Iterable[Any]) -> list[tuple[float, float | None]]:
        return [
            (ASSUMED_DENSITY if old.density is None else old.density, old.threshold)
            for old in namesakes(layers)
        ]

    program, layers = compile_graph(graph, config, batch=batch, tuning=tuning), []
    for new, old in zip(program.layers, namesakes(program.layers), strict=True):
        seen = msgspec.structs.asdict(old).items()
        kept = {key: value for key, value in seen if None not in (value, getattr(new, key))}
        layers.append(replace(replace(new, **kept), threshold=new.threshold))
    return replace(program, layers=tuple(layers))
