"""An architecture's keys and shapes with the sizes left open, and reading sizes off a checkpoint.

The template comes from a network built with a marker in place of each size, so the families'
builders are the only description of their structure.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import count, groupby, product
from typing import Any

from torch import nn

from bishop_sw.models.families import make_spec, outline
from bishop_sw.models.spec import MAX_DEPTH
from bishop_sw.models.variant import Shape

_FIRST_MARKER = 1001  # above every kernel size
_MOST_EARLY_BLOCKS = 16  # that matching by position tries in a stage before the last


def squeezed(shape: Sequence[int]) -> Shape:
    """A weight's shape whether it belongs to a Linear, or to a pointwise Conv1d or Conv2d."""
    return tuple(shape[:2]) if set(shape[2:]) == {1} else tuple(shape)


class Template:
    def __init__(self, arch: str, **choices: Any) -> None:
        self.usual = make_spec(arch, **choices)
        markers = count(_FIRST_MARKER)
        self._markers: dict[str, Any] = {"in_channels": next(markers), "classes": next(markers)}
        for name in ("stem", "widths", "hidden"):
            self._markers[name] = tuple(next(markers) for _ in getattr(self.usual, name))
        depths = (2,) * len(self.usual.depths)  # a stage's first block may differ from the rest
        network = outline(make_spec(arch, depths=depths, **choices, **self._markers))
        self._stages = [n for n, m in network.named_children() if isinstance(m, nn.Sequential)]
        self._shapes = {key: squeezed(value.shape) for key, value in network.state_dict().items()}

    def shapes(self, depths: Sequence[int]) -> dict[str, Shape]:
        """The `state_dict` in the authors' order, with markers for sizes."""
        shapes = {}
        for child, group in groupby(self._shapes.items(), lambda item: item[0].partition(".")[0]):
            entries = dict(group)
            if child not in self._stages:
                shapes.update(entries)
                continue
            for block in range(depths[self._stages.index(child)]):
                like = f"{child}.{min(block, 1)}."
                for key, shape in entries.items():
                    if key.startswith(like):
                        shapes[f"{child}.{block}.{key.removeprefix(like)}"] = shape
        return shapes

    def depths(self, stored: Mapping[str, Shape]) -> tuple[int, ...]:
        """Blocks in each stage, by the highest index among the keys."""
        depths = dict.fromkeys(self._stages, 1)
        for key in stored:
            if (found := re.match(r"(\w+)\.(\d{1,3})\.", key)) and found[1] in depths:
                depths[found[1]] = max(depths[found[1]], min(int(found[2]) + 1, MAX_DEPTH))
        return tuple(depths.values())

    def sizes(self, stored: Mapping[str, Shape]) -> dict[str, Any]:
        """Fields of a `Spec`. Each is what most tensors say, so that an odd one gets the blame."""
        depths = self.depths(stored)
        votes = _votes(self.shapes(depths), stored)

        def size(marker: int, usual: int) -> int:
            return votes[marker].most_common(1)[0][0] if votes[marker] else usual

        sizes: dict[str, Any] = {"depths": depths}
        for name, markers in self._markers.items():
            usual = getattr(self.usual, name)
            several = isinstance(markers, tuple)
            sizes[name] = tuple(map(size, markers, usual)) if several else size(markers, usual)
        return sizes

    def names_by_position(self, stored: Sequence[Shape]) -> list[str] | None:
        """The keys of the network whose tensors have exactly these shapes in this order."""
        for depths in self._depths_with(len(stored)):
            shapes = self.shapes(depths)
            if _agree(list(shapes.values()), stored):
                return list(shapes)
        return None

    def _depths_with(self, tensors: int) -> Iterator[tuple[int, ...]]:
        stages = range(len(self._stages))
        least = len(self.shapes([1 for _ in stages]))
        *costs, last_cost = (
            len(self.shapes([1 + (other == stage) for other in stages])) - least for stage in stages
        )
        for extra in product(range(_MOST_EARLY_BLOCKS), repeat=len(costs)):
            used = least + sum(blocks * cost for blocks, cost in zip(extra, costs, strict=True))
            last, rest = divmod(tensors - used, last_cost)
            if 0 <= last < MAX_DEPTH and not rest:
                yield tuple(blocks + 1 for blocks in (*extra, last))


template_of = cache(Template)


def _votes(marked: Mapping[str, Shape], stored: Mapping[str, Shape]) -> dict[int, Counter[int]]:
    votes: dict[int, Counter[int]] = defaultdict(Counter)
    for key, shape in marked.items():
        for marker, size in zip(shape, stored.get(key, ()), strict=False):
            votes[marker][size] += 1
    return votes


def _agree(marked: Sequence[Shape], stored: Sequence[Shape]) -> bool:
    """Whether one size for each marker turns the first shapes into the second."""
    bound: dict[int, int] = {}
    for pattern, shape in zip(marked, stored, strict=True):
        if len(pattern) != len(shape):
            return False
        for marker, size in zip(pattern, shape, strict=True):
            if size != (bound.setdefault(marker, size) if marker >= _FIRST_MARKER else marker):
                return False
    return True
