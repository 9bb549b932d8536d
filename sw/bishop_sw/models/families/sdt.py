"""The Spike-Driven Transformer: attention is one gate for each channel, over all tokens."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from bishop_hw.errors import InputError
from bishop_sw.models.attention import by_head
from bishop_sw.models.blocks import ATTENTION_THRESHOLD, conv_bn, lif, mlp, pool
from bishop_sw.models.chain import Chain, Fork, Join, Step, Unused
from bishop_sw.models.classifier import Classifier
from bishop_sw.models.spec import Spec
from bishop_sw.models.variant import CIFAR, CIFAR100, DVS, IMAGENET, Shape, Variant

_TALKING_HEADS = "block.0.attn.talking_heads.weight"
_GESTURE_CLASSES = 11


class And(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return a * b


class SumTokens(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.sum((2, 3), keepdim=True)


class HeadPool(nn.Module):
    """A 3x3 max-pool over each head's matrix of channels by tokens, not over the image."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, x: Tensor) -> Tensor:
        return functional.max_pool2d(by_head(x, self.heads).flatten(3), 3, 1, 1).reshape(x.shape)


def sdt(spec: Spec) -> Chain:
    (width,), (depth,), (hidden,) = spec.widths, spec.depths, spec.hidden
    feed_forward = partial(mlp, spec, width, hidden, membrane=True, inner_residual=hidden == width)
    blocks = [Chain([("attn", _attention(spec)), ("mlp", feed_forward())]) for _ in range(depth)]
    body: list[Step] = [("patch_embed", _embedding(spec)), ("block", nn.Sequential(*blocks))]
    return Classifier(spec, body, head_neuron=[lif(spec, "head_lif")])


def _embedding(spec: Spec) -> Chain:
    (width,), steps = spec.widths, list[Step]()
    for index, sizes in enumerate(pairwise((spec.in_channels, *spec.stem, width))):
        suffix = index or ""
        steps += conv_bn((f"proj_conv{suffix}", f"proj_bn{suffix}"), *sizes)
        steps += [lif(spec, f"proj_lif{suffix}")] if index < 3 else []
        steps += pool(f"pool{suffix}", spec.options["pooling_stat"][index] == "1")
    return Chain([*steps, Fork([lif(spec, "proj_lif3"), *conv_bn("rpe", width, width)])])


def _attention(spec: Spec) -> Chain:
    (width,), heads = spec.widths, spec.heads

    def in_dvs_mode(name: str, layer: nn.Module) -> list[Step]:
        return [(name, layer)] if spec.options.get("dvs_mode") else []

    def project(name: str) -> list[Step]:
        spread = [] if name == "q" else in_dvs_mode(f"{name}_pool", nn.MaxPool2d(3, 1, 1))
        return [*conv_bn(name, width, width, 1), lif(spec, f"{name}_lif"), *spread]

    q, k, v = map(project, "qkv")
    gate: list[Step] = [
        Join([k, v], "kv", And()),
        *in_dvs_mode("kv_pool", HeadPool(heads)),
        ("kv_sum", SumTokens()),
        Unused("talking_heads", nn.Conv1d(heads, heads, 1, bias=False)),
        lif(spec, "talking_heads_lif", ATTENTION_THRESHOLD),
    ]
    gated = [Join([q, gate], "gate", And()), *in_dvs_mode("gate_pool", HeadPool(heads))]
    projection = conv_bn("proj", width, width, 1, bias=True)
    return Chain([Fork([lif(spec, "shortcut_lif"), *gated, *projection])])


class _SpikeDriven(Variant):
    def check(self, spec: Spec) -> None:
        super().check(spec)
        if not re.fullmatch("[01]{4}", pooling := spec.options.get("pooling_stat", "")):
            raise InputError(f"pooling_stat is {pooling!r}. Give four of 0 and 1, such as 0011.")

    def claims(self, shapes: Mapping[str, Shape]) -> bool:
        """Spikformer has these keys too, but with `norm1`, and a projection of three axes."""
        planar = len(shapes.get("block.0.attn.q_conv.weight", ())) == 4
        return _TALKING_HEADS in shapes or (planar and "block.0.norm1.weight" not in shapes)

    def sizes_in(self, shapes: Mapping[str, Shape]) -> dict[str, Any]:
        return {"heads": shapes[_TALKING_HEADS][0]} if shapes.get(_TALKING_HEADS) else {}

    def open_choices(self, spec: Spec) -> dict[str, Any]:
        return {"dvs_mode": False} | spec.options

    def warnings(self, spec: Spec, guessed: set[str]) -> list[str]:
        if spec.dataset != "dvs" or spec.classes != _GESTURE_CLASSES or "dvs_mode" not in guessed:
            return []
        return [
            "sdt_dvs has the authors' settings for CIFAR10-DVS. For DVS128 Gesture they use "
            "--pooling-stat 0111 --no-dvs-mode --image-size 128, and 10 or 16 time steps."
        ]


def _options(pooling: str, dvs_mode: bool = False) -> dict[str, Any]:
    return {"pooling_stat": pooling, "dvs_mode": dvs_mode}


_variant = partial(
    _SpikeDriven,
    sdt,
    heads=8,
    stem=(8, 4, 2),
    ignores=(),
    inert=("scale",),
    unused=("talking_heads", "attn_lif", "rpe_lif"),
)
VARIANTS = {
    "sdt_cifar": _variant(CIFAR, 512, (2,), options=_options("0011"), cifar100={"data": CIFAR100}),
    "sdt_imagenet": _variant(
        replace(IMAGENET, short_side=235), 384, (8,), options=_options("1111")
    ),
    "sdt_dvs": _variant(
        replace(DVS, side=64), 256, (2,), time_steps=10, options=_options("0011", dvs_mode=True)
    ),
}
