"""The table of families, and the way from a name to a `Spec` and on to its network."""

import logging
import math
from dataclasses import fields, replace
from typing import Any

import torch
from torch import nn

from bishop_hw.errors import InputError
from bishop_sw.models.families import (
    cml,
    espikeformer,
    maxformer,
    metaspikeformer,
    qkformer,
    resnet,
    sdt,
    spikformer,
    spikingformer,
    spikingresformer,
)
from bishop_sw.models.spec import MAX_WIDTH, Spec
from bishop_sw.models.variant import Variant

logger = logging.getLogger(__name__)

FAMILIES = (
    maxformer,
    qkformer,
    spikformer,
    spikingformer,
    cml,
    sdt,
    metaspikeformer,
    espikeformer,
    spikingresformer,
    resnet,
)
VARIANTS: dict[str, Variant] = {k: v for family in FAMILIES for k, v in family.VARIANTS.items()}
ARCHITECTURES = tuple(VARIANTS)
OPTIONS = tuple(dict.fromkeys(name for variant in VARIANTS.values() for name in variant.options))
MAX_PARAMETERS = 1_000_000_000


def variant_of(arch: str) -> Variant:
    if arch not in VARIANTS:
        raise InputError(f"Unknown architecture {arch!r}. Choose from {', '.join(VARIANTS)}.")
    return VARIANTS[arch]


def make_spec(
    arch: str,
    *,
    width: int | None = None,
    depth: int | None = None,
    mlp_ratio: float | None = None,
    side: int | None = None,
    **settings: Any,
) -> Spec:
    """The authors' `arch`, changed by any field of `Spec` or option; None keeps their value.

    `width` is the last stage's, and the others follow it. `depth` counts all blocks, as
    in "Max-Former-10-384"; the last stage takes the difference. If the authors' head count does
    not divide the widths, the default is the greatest one below it that does. `side` is the
    input's, on which few networks depend.
    """
    variant = variant_of(arch)
    known = ["width", "depth", "mlp_ratio", *(field.name for field in fields(Spec)[1:])]
    if unknown := sorted(settings.keys() - {*known, *OPTIONS}):
        choices = ", ".join([*known, *variant.options])
        raise InputError(f"Unknown setting {', '.join(unknown)}. Choose from {choices}.")
    given: dict[str, Any] = {
        k: tuple(v) if isinstance(v, list) else v for k, v in settings.items() if v is not None
    }
    for name in variant.inert:
        if given.pop(name, getattr(variant, name)) != getattr(variant, name):
            logger.warning("%s has no effect on %s, and is left out.", name, arch)
    chosen = {name: given.pop(name) for name in OPTIONS if name in given}
    if chosen.get("stage_heads") and isinstance(chosen["stage_heads"], tuple):
        given.setdefault("heads", chosen["stage_heads"][-1])
    width = variant.width if width is None else width
    if not 1 <= width <= MAX_WIDTH:
        raise InputError(f"width is {width}. Give a whole number from 1 to {MAX_WIDTH}.")
    early = variant.depths[:-1]
    if depth is not None and depth <= sum(early):
        raise InputError(f"depth is {depth}. {arch} needs {sum(early) + 1} blocks or more.")
    mlp_ratio = variant.mlp_ratio if mlp_ratio is None else mlp_ratio
    if not 0 < mlp_ratio < math.inf:
        raise InputError(f"mlp_ratio is {mlp_ratio}. Give a number above 0.")

    heads = max(given.get("heads", math.gcd(width, variant.heads or 8)), 1)
    widths = given.get("widths") or variant.widths_for(width, heads)
    stem = variant.stem_for(given.get("embeddings", variant.embeddings))
    kept = ("time_steps", "tau", "scale", "embeddings", "mixers")
    usual: dict[str, Any] = {
        **{name: getattr(variant, name) for name in kept},
        "in_channels": variant.data.channels,
        "classes": variant.data.classes,
        "stem": tuple(max(widths[0] // ratio, 1) for ratio in stem),
        "widths": widths,
        "depths": variant.depths if depth is None else (*early, depth - sum(early)),
        "hidden": tuple(int(mlp_ratio * stage) for stage in widths),
        "heads": 1,
    }
    spec = _sized(Spec(arch=arch, **usual | given))
    if "heads" not in given:
        most = variant.for_classes(spec.classes).heads or max(widths[-1] // 64, 1)
        common = math.gcd(*variant.attention_widths(spec))
        spec = replace(spec, heads=max(n for n in range(1, most + 1) if common % n == 0))
    if "options" not in given:
        chosen = variant.options_for(spec, side or variant.data.side) | chosen
    options = {k: v for k, v in (spec.options | chosen).items() if v not in (False, ())}
    return _checked(replace(spec, options=options))


def outline(spec: Spec) -> nn.Module:
    """The network with names and shapes but no storage, on torch's `meta` device."""
    with torch.device("meta"):
        return variant_of(spec.arch).network(_checked(spec))


def build(spec: Spec, seed: int = 0) -> nn.Module:
    """The network in eval mode, with fresh weights. The global generator is left alone."""
    if (count := count_parameters(outline(spec))) > MAX_PARAMETERS:
        raise InputError(
            f"The network would have {count:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
            "Lower its width or depth."
        )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return variant_of(spec.arch).network(spec).eval()


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters())


def _sized(spec: Spec) -> Spec:
    variant = variant_of(spec.arch)
    for name in ("widths", "depths", "hidden"):
        if len(getattr(spec, name)) != (stages := len(variant.depths)):
            raise InputError(f"{spec.arch} has {stages} stages. Give as many {name}.")
    return spec


def _checked(spec: Spec) -> Spec:
    variant = variant_of(spec.arch)
    variant.check(_sized(spec))
    if len(spec.stem) != (layers := len(variant.stem_for(spec.embeddings))):
        raise InputError(f"stem is {spec.stem}. Give {layers} widths.")
    widths = variant.attention_widths(spec)
    if odd := [width for width in widths if width % spec.heads]:
        raise InputError(
            f"{spec.heads} heads cannot share {odd[0]} channels. Set heads to a divisor of "
            f"{math.gcd(*widths)}."
        )
    return spec
