"""Which architecture a set of keys and shapes belongs to."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bishop_hw.errors import InputError
from bishop_sw.checkpoints.template import template_of
from bishop_sw.models.families import VARIANTS, variant_of
from bishop_sw.models.variant import Shape

_COUNTERS = ("num_batches_tracked", "n_averaged", "total_ops", "total_params")  # torch's, thop's
_UNUSED = ("norm", "norm1", "norm2", "pos_embed")


def structure(arch: str, stored: Mapping[str, Shape]) -> dict[str, Any]:
    """Every setting that the tensors decide."""
    choices = variant_of(arch).choices_in(stored)
    return template_of(arch, **choices).sizes(stored) | choices


def recognise(path: Path, stored: Mapping[str, Shape]) -> str:
    """The architecture that fits best, even if some keys do not."""
    misfits = {arch: _misfit(arch, stored) for arch in VARIANTS}
    least = min(misfits.values())
    best = [arch for arch, misfit in misfits.items() if misfit == least]
    if least[0] > len(stored) * 0.8:
        raise InputError(
            f"The keys of {path} ({', '.join(list(stored)[:3])}, ...) are of no known "
            f"architecture. If they were renamed, set by_position and an arch from "
            f"{', '.join(VARIANTS)}. A network of your own compiles from Python."
        )
    if len(best) > 1:
        raise InputError(
            f"The tensors of {path} fit {' and '.join(best)} equally well. Set arch to one of "
            "them, as with `bishop import --arch`."
        )
    return best[0]


def _misfit(arch: str, stored: Mapping[str, Shape]) -> tuple[int, ...]:
    """Smaller is better: keys that differ, and then signs that tell variants apart."""
    variant = VARIANTS[arch]
    template = template_of(arch, **variant.choices_in(stored))
    sizes = template.sizes(stored)
    differing = template.shapes(sizes["depths"]).keys() ^ stored.keys()
    return (
        sum(not is_optional(key) for key in differing),
        (sizes["in_channels"] == 2) != arch.endswith("dvs"),
        len(differing),
        template.usual.embeddings[:1] != variant.embeddings[:1],
    )


def is_optional(key: str) -> bool:
    """Whether inference is the same with and without this tensor."""
    *parents, name = key.split(".")
    return name in _COUNTERS or (parents[-1:] or [name])[0] in _UNUSED
