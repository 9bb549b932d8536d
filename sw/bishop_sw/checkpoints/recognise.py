"""Which architectures a set of keys and shapes belongs to."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bishop_hw.errors import InputError
from bishop_sw.checkpoints.arguments import data_name, model_name, saved_patch_layout, saved_size
from bishop_sw.checkpoints.template import template_of
from bishop_sw.models.families import VARIANTS, variant_of
from bishop_sw.models.inputs import sides
from bishop_sw.models.variant import CIFAR, IMAGENET, Shape

_COUNTERS = ("num_batches_tracked", "n_averaged", "total_ops", "total_params")  # torch's, thop's
_UNUSED = ("norm", "norm1", "norm2", "pos_embed")


class _Misfit(NamedTuple):
    """Smaller is better: keys that differ, and then signs that tell variants apart."""

    keys: int
    unclaimed: int
    channels: bool
    unused_keys: int
    embedding: bool


def structure(arch: str, stored: Mapping[str, Shape]) -> dict[str, Any]:
    """Every setting that the tensors decide."""
    variant = variant_of(arch)
    choices = variant.choices_in(stored)
    return template_of(arch, **choices).sizes(stored) | choices | variant.sizes_in(stored)


def is_optional(arch: str, key: str) -> bool:
    """Whether inference is the same with and without this tensor."""
    *parents, name = key.split(".")
    return name in _COUNTERS or (parents[-1:] or [name])[0] in (*_UNUSED, *VARIANTS[arch].unused)


def siblings(path: Path, stored: Mapping[str, Shape], arch: str | None) -> list[str]:
    """The architectures that fit best, and equally well. `arch` must not contradict the tensors."""
    misfits = {each: _misfit(each, stored) for each in VARIANTS}
    least = min(misfits.values())
    best = [each for each, misfit in misfits.items() if misfit == least]
    if arch is None:
        if least.keys > len(stored) * 0.8:
            raise InputError(
                f"The keys of {path} ({', '.join(list(stored)[:3])}, ...) are of no known "
                f"architecture. If they were renamed, set by_position and an arch from "
                f"{', '.join(VARIANTS)}. A network of your own compiles from Python."
            )
        return best
    denied, ours = variant_of(arch).claims(stored) is False, misfits[arch]
    if (denied or ours.keys > least.keys) and arch not in best and least.keys < len(stored) * 0.1:
        raise InputError(
            f"The tensors of {path} are those of {' or '.join(best)}, and not of {arch}, which is "
            "another network. Leave out arch, or set it to that."
        )
    if ours.keys == least.keys and ours.unclaimed > least.unclaimed:
        return best
    return [each for each, misfit in misfits.items() if misfit == ours]


def choose(
    path: Path,
    fitting: Sequence[str],
    classes: int,
    arguments: Mapping[str, Any],
    given: Mapping[str, Any],
    guess: bool = False,
) -> tuple[str, list[str]]:
    """One of the siblings, and a warning if there are several. With `guess`, never a refusal."""
    if len(fitting) == 1:
        return fitting[0], []
    layout, reason = _layout(classes, arguments, given)
    left = [each for each in fitting if each.endswith(f"_{layout}")] or list(fitting)
    reasons = [reason] if len(left) < len(fitting) else []
    if len(left) > 1:
        named = [each for each in left if each.partition("_")[0] in model_name(arguments)]
        left = named[-1:] or [each for each in left if VARIANTS[each].prevails] or left
        reasons += ["its args name that"] if named and not VARIANTS[left[0]].prevails else []
    others = " or ".join(each for each in fitting if each != left[0])
    if len(left) > 1 and not guess:
        raise InputError(
            f"The tensors of {path} fit {' and '.join(left)} equally well. Set arch to one of "
            "them, as with `bishop import --arch`, or let --check tell."
        )
    return left[0], [
        f"Took {path} for a {left[0]}{', since ' * bool(reasons)}{' and '.join(reasons)}. Its "
        f"tensors fit {others} as well, which would give other results. Set --arch to be sure, or "
        "let --check tell."
    ]


def require_layout(
    path: Path, arch: str, fitting: Sequence[str], arguments: Mapping[str, Any]
) -> None:
    """Refuse an `arch` for large pictures where a sibling is for the saved size, or the reverse."""
    if size := saved_size(arguments):
        layout = saved_patch_layout(arguments) or _layout_for(size)
        better = [each for each in fitting if each.endswith(f"_{layout}")]
        if better and arch not in better:
            raise InputError(
                f"{path} was trained on pictures of {size[0]}x{size[1]}, and at that size its "
                f"tensors mean {' or '.join(better)}, not {arch}. Set arch to that, or if {arch} "
                "is right, set image_size too."
            )


def require_family(
    path: Path, arch: str, fitting: Sequence[str], arguments: Mapping[str, Any]
) -> None:
    """Refuse an `arch` if the args name a sibling. A fork's script may still name its origin."""
    named = [each for each in fitting if each.partition("_")[0] in model_name(arguments)]
    if named and arch not in named and not any(VARIANTS[each].prevails for each in named):
        raise InputError(
            f"The args in {path} name the model {model_name(arguments)!r}, which means "
            f"{' or '.join(named)}, not {arch}. Set arch to that, or let --check tell."
        )


def _layout(
    classes: int, arguments: Mapping[str, Any], given: Mapping[str, Any]
) -> tuple[str, str]:
    """`cifar` or `imagenet` and the reason, if anything tells."""
    if layout := saved_patch_layout(arguments):
        return layout, f"its patches have {arguments['patch_size']} pixels a side"
    if size := sides(given["image_size"]) if "image_size" in given else saved_size(arguments):
        return _layout_for(size), f"its pictures are {size[0]}x{size[1]}"
    if classes == IMAGENET.classes:
        return "imagenet", f"it has {classes} classes"
    named = [name for name in ("cifar", "imagenet") if name in data_name(arguments)]
    return (named[0], f"its args name {named[0]}") if len(named) == 1 else ("", "")


def _layout_for(size: tuple[int, int]) -> str:
    return "cifar" if max(size) <= CIFAR.side else "imagenet"


def _misfit(arch: str, stored: Mapping[str, Shape]) -> _Misfit:
    variant = VARIANTS[arch]
    template = template_of(arch, **variant.choices_in(stored))
    sizes = template.sizes(stored)
    differing = template.shapes(sizes["depths"]).keys() ^ stored.keys()
    return _Misfit(
        keys=sum(not is_optional(arch, key) for key in differing),
        unclaimed=(True, None, False).index(variant.claims(stored)),
        channels=(sizes["in_channels"] == 2) != arch.endswith("dvs"),
        unused_keys=len(differing),
        embedding=template.usual.embeddings[:1] != variant.embeddings[:1],
    )
