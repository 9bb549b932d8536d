"""Finds, in a traced transformer, the blocks that can go on with fewer tokens, and the head."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Any

import msgspec

from bishop_sw.graph.nodes import Shape

_MIXERS = ("attention", "gate")
_WINDOWS = ("conv", "sum_pool")
_BY_TOKEN = (
    *_MIXERS,
    *_WINDOWS,
    "add",
    "neuron",
    "varied_neuron",
    "staircase",
    "step_gain",
    "leak",
)


class Layer(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    kind: str
    shape: Shape
    sources: tuple[str, ...]
    settings: dict[str, Any]


@dataclass(frozen=True)
class Stage:
    """In each part, only the last layer is read from outside."""

    before: Sequence[Layer]
    blocks: dict[str, Sequence[Layer]]
    """By the path that their layers share."""
    readout: Sequence[Layer]
    """Between the last block and the mean over tokens."""
    head: Sequence[Layer]
    """From that mean to the logits."""


def last_stage(plan: Sequence[Layer]) -> Stage | None:
    """A block starts where the graph last narrows to one tensor before an attention."""
    shapes = {layer.name: layer.shape for layer in plan}
    cuts = _cuts(plan)
    pool = max((i for i, layer in enumerate(plan) if layer.shape[1:] != (1, 1)), default=-1) + 1
    if pool - 1 not in cuts or plan[pool].kind != "sum_pool" or plan[-1].kind != "conv":
        return None
    if pool - 2 in cuts and _averages_one_axis(plan[pool - 1], shapes):
        pool -= 1
    first = pool
    while first > 1 and _is_by_token(plan[first - 1], shapes):
        first -= 1
    mixers = [i for i in range(first, pool) if plan[i].kind in _MIXERS]
    end = max((i for i in cuts if i < pool and plan[i].kind == "add"), default=0)
    starts = {max(cut for cut in cuts if cut < i): plan[i].name for i in mixers[::-1] if i < end}
    bounds = sorted(i for i in starts if i >= first - 1 and plan[i].shape == plan[end].shape)
    if not bounds or mixers[-1] > end or not _averages_all(plan[pool:], shapes):
        return None
    blocks: dict[str, Sequence[Layer]] = {}
    for start, stop in pairwise([*bounds, end]):
        layers = plan[start + 1 : stop + 1]
        shared = _shared_path([each.name for each in layers if each.kind in ("conv", *_MIXERS)])
        blocks[shared if shared and shared not in blocks else starts[start]] = layers
    return Stage(plan[: bounds[0] + 1], blocks, plan[end + 1 : pool], plan[pool:])


def _shared_path(names: list[str]) -> str:
    levels = zip(*(name.split(".") for name in names), strict=False)
    return ".".join(parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, levels))


def _cuts(plan: Sequence[Layer]) -> list[int]:
    """The layers past which nothing earlier is read."""
    last_read = {source: i for i, layer in enumerate(plan) for source in layer.sources}
    cuts, reach = [], 0
    for position, layer in enumerate(plan):
        if reach <= position:
            cuts.append(position)
        reach = max(reach, last_read.get(layer.name, 0))
    return cuts


def _is_by_token(layer: Layer, shapes: dict[str, Shape]) -> bool:
    same_grid = all(shapes[name][1:] == layer.shape[1:] for name in layer.sources)
    slides = layer.kind in _WINDOWS and any(layer.settings["padding"])
    return layer.kind in _BY_TOKEN and same_grid and not slides


def _averages_one_axis(layer: Layer, shapes: dict[str, Shape]) -> bool:
    if layer.kind != "sum_pool" or any(layer.settings["padding"]):
        return False
    _, height, width = shapes[layer.sources[0]]
    return tuple(layer.settings["kernel"]) in {(height, 1), (1, width)} - {(1, 1)}


def _averages_all(head: Sequence[Layer], shapes: dict[str, Shape]) -> bool:
    pool = head[0] if head[0].shape[1:] == (1, 1) else head[1]
    covers = tuple(pool.settings["kernel"]) == shapes[pool.sources[0]][1:]
    rest = head[head.index(pool) + 1 :]
    return (
        covers and not any(pool.settings["padding"]) and all(_is_by_token(x, shapes) for x in rest)
    )
