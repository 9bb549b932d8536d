"""Spikformer: one stage, whose residuals add spikes."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import torch
from torch import nn

from bishop_sw.models.blocks import attention, conv_bn, lif, mlp, pool, with_unused_norms
from bishop_sw.models.chain import Chain, Fork, Step, Unused
from bishop_sw.models.classifier import Classifier
from bishop_sw.models.spec import Spec
from bishop_sw.models.variant import CIFAR, DVS, IMAGENET, Variant

_DVS_TOKENS = 64


def spikformer(spec: Spec) -> Chain:
    (width,), (depth,), (hidden,) = spec.widths, spec.depths, spec.hidden
    embedding: list[Step] = []
    for index, sizes in enumerate(pairwise((spec.in_channels, *spec.stem, width))):
        suffix = index or ""
        neuron = lif(spec, f"proj_lif{suffix}")
        halve = pool(f"pool{suffix}", index >= 2 or spec.dataset != "cifar")
        embedding += conv_bn((f"proj_conv{suffix}", f"proj_bn{suffix}"), *sizes)
        embedding += [*halve, neuron] if spec.options.get("spikingjelly") else [neuron, *halve]
    embedding.append(Fork([*conv_bn("rpe", width, width), lif(spec, "rpe_lif")]))

    layer = "linear" if spec.dataset == "cifar" else "conv"
    mixer = partial(attention, spec, width, layer=layer)
    feed_forward = partial(mlp, spec, width, hidden, membrane=False, layer=layer)
    blocks = [with_unused_norms(width, mixer(), feed_forward()) for _ in range(depth)]
    body: list[Step] = [("patch_embed", Chain(embedding)), ("block", nn.Sequential(*blocks))]
    if spec.dataset != "dvs":
        return Classifier(spec, body)
    network = Classifier(spec, [*body, Unused("norm", nn.LayerNorm(width))])
    network.pos_embed = nn.Parameter(torch.zeros(1, _DVS_TOKENS, width))  # unused too
    return network


_variant = partial(Variant, spikformer, stem=(8, 4, 2), ignores=(), options={"spikingjelly": False})
_IMAGENET = replace(IMAGENET, short_side=None)
VARIANTS = {
    "spikformer_cifar": _variant(CIFAR, 384, (4,), 12),
    "spikformer_imagenet": _variant(_IMAGENET, 512, (8,), 8, ignores=("time_steps",)),
    "spikformer_dvs": _variant(DVS, 256, (2,), 16, time_steps=16, scale=0.25),
}
