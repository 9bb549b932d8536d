"""An architecture's keys and shapes with the sizes left open, and reading sizes off a checkpoint.

The template comes from a network built with a marker in place of each size, so the families'
builders are the only description of their structure.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import count, groupby, product
from typing import Any

from torch import nn

from bishop_sw.models.families import make_spec, outline, variant_of
from bishop_sw.models.spec import MAX_DEPTH
from bishop_sw.models.variant import Shape

_FIRST_MARKER = 1001  # above every kernel size
_MOST_EARLY_BLOCKS = 16  # that matching by position tries in a stage before the last


def squeezed(shape: Sequence[int]) -> Shape:
    """A weight's shape whether it belongs to a Linear, or to a pointwise Conv1d or Conv2d."""
    return tuple(shape[:2]) if len(shape) < 5 and set(shape[2:]) == {1} else tuple(shape)


class Template:
    def __init__(self, arch: str, **choices: Any) -> None:
        self._variant = variant_of(arch)
        self.usual = make_spec(arch, **choices)
        markers = count(_FIRST_MARKER)
        self._markers: dict[str, Any] = {"in_channels": next(markers), "classes": next(markers)}
        for name in ("stem", "widths", "hidden"):
            self._markers[name] = tuple(next(markers) for _ in getattr(self.usual, name))
        depths = (2,) * len(self.usual.depths)  # a stage's first block may differ from the rest
        network = outline(make_spec(arch, depths=depths, **choices, **self._markers))
        self._stages = [n for n, m in network.named_children() if isinstance(m, nn.Sequential)]
        shapes = {key: squeezed(value.shape) for key, value in network.state_dict().items()}
        owners = {
            f"{path}.": stage for stage in range(len(depths)) for path in self._paths(stage, 1)
        }
        self._runs = [
            (stage, dict(run))
            for stage, run in groupby(
                shapes.items(),
                lambda item: next((owners[p] for p in owners if item[0].startswith(p)), None),
            )
        ]
        """Each stage's second block with the stage's number, and the keys between with None."""

    def _paths(self, stage: int, index: int) -> tuple[str, ...]:
        return self._variant.block_paths(stage, index) or (f"{self._stages[stage]}.{index}",)

    def shapes(self, depths: Sequence[int]) -> dict[str, Shape]:
        """The `state_dict` in the authors' order, with markers for sizes."""
        shapes = {}
        for stage, run in self._runs:
            if stage is None:
                shapes.update(run)
                continue
            for block in range(1, depths[stage]):
                for like, path in zip(
                    self._paths(stage, 1), self._paths(stage, block), strict=True
                ):
                    ours = (key for key in run if key.startswith(f"{like}."))
                    shapes.update({path + key.removeprefix(like): run[key] for key in ours})
        return shapes

    def depths(self, stored: Mapping[str, Shape]) -> tuple[int, ...]:
        """Blocks in each stage, by the highest index among the keys."""
        modules = {".".join(key.split(".", 3)[:parts]) for key in stored for parts in (2, 3)}
        return tuple(
            max((n + 1 for n in range(MAX_DEPTH) if self._paths(stage, n)[0] in modules), default=1)
            for stage in range(len(self.usual.depths))
        )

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
        stages = range(len(self.usual.depths))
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
    """Whether one size for each marker gives the second shapes. Kernels are checked later."""
    bound: dict[int, int] = {}
    for pattern, shape in zip(marked, stored, strict=True):
        if len(pattern) != len(shape):
            return False
        for marker, size in zip(pattern, shape, strict=True):
            if marker >= _FIRST_MARKER and size != bound.setdefault(marker, size):
                return False
    return True
