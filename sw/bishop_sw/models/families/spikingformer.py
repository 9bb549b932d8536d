"""Spikingformer: one stage, whose residuals add membrane potentials."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

from torch import nn

from bishop_sw.models.blocks import attention, conv_bn, lif, mlp, pool, with_unused_norms
from bishop_sw.models.chain import Chain, Step
from bishop_sw.models.classifier import Classifier
from bishop_sw.models.spec import Spec
from bishop_sw.models.variant import CIFAR, DVS, IMAGENET, Variant


def spikingformer(spec: Spec) -> Chain:
    (width,), cifar = spec.widths, spec.dataset == "cifar"
    embedding = conv_bn("block0" if cifar else "proj", spec.in_channels, spec.stem[0])
    for index, sizes in enumerate(pairwise((*spec.stem, width, width)), start=1):
        name = f"block{index}" if cifar else f"proj{index}"
        embedding += [
            lif(spec, f"{name}_lif"),
            *pool(f"{name}_pool", index >= 3 or not cifar),
            *conv_bn(name, *sizes),
        ]
    return after(spec, embedding)


def after(spec: Spec, embedding: list[Step]) -> Chain:
    """The whole network, given the layers that come before its blocks."""
    (width,), (depth,), (hidden,) = spec.widths, spec.depths, spec.hidden
    mixer = partial(attention, spec, width, entry="proj_lif")
    feed_forward = partial(mlp, spec, width, hidden, membrane=True, prefix="mlp")
    blocks = [with_unused_norms(width, mixer(), feed_forward()) for _ in range(depth)]
    body: list[Step] = [("patch_embed", Chain(embedding)), ("block", nn.Sequential(*blocks))]
    return Classifier(spec, body, membrane=True)


_variant = partial(Variant, spikingformer, stem=(8, 4, 2), ignores=(), prevails=True)
VARIANTS = {
    "spikingformer_cifar": _variant(CIFAR, 384, (4,), 12, cifar100={"heads": 8}),
    "spikingformer_imagenet": _variant(replace(IMAGENET, short_side=None), 768, (8,), 8),
    "spikingformer_dvs": _variant(DVS, 256, (2,), 16, time_steps=16, tau=1.5),
}
