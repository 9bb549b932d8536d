"""SpikingResformer: spikes attend to real keys and values, which lie on a coarser grid."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from bishop_hw.errors import InputError
from bishop_sw.models.attention import by_head
from bishop_sw.models.blocks import conv_bn, lif, pool
from bishop_sw.models.chain import Chain, Fork, Step
from bishop_sw.models.classifier import Classifier
from bishop_sw.models.spec import Spec
from bishop_sw.models.variant import CIFAR, IMAGENET, Data, Shape, Variant

_PATCH_SIZES = (4, 2, 1)
_GROUP_SIZE = 64
_FIRST_RATE, _LEAST_RATE, _RATE_MOMENTUM = 0.15, 1e-4, 0.1


class DualSpikeAttention(Chain):
    """Each of the two products is divided by the deviation that its spikes' usual rate gives it."""

    firing_rate_x: Tensor
    firing_rate_attn: Tensor

    def __init__(self, spec: Spec, stage: int) -> None:
        width, patch = spec.widths[stage], spec.options["patch_sizes"][stage]
        keys = ("W", nn.Conv2d(width, 2 * width, patch, patch, bias=False))
        neurons = (lif(spec, f"activation_{name}") for name in ("in", "attn", "out"))
        projection = conv_bn(("Wproj", "norm_proj.bn"), width, width, 1)
        super().__init__([keys, ("norm.bn", nn.BatchNorm2d(2 * width)), *neurons, *projection])
        self.heads = spec.options["stage_heads"][stage]
        shrink = (4 if spec.dataset == "imagenet" else 1) * patch << stage
        self.usual_keys = max(spec.options["trained_size"] // shrink, 1) ** 2
        for name in ("firing_rate_x", "firing_rate_attn"):
            self.register_buffer(name, torch.full((1, 1, self.heads, 1, 1), _FIRST_RATE))

    @property
    def divisors(self) -> dict[nn.Module, Tensor]:
        """For two neuron layers, the tensor by whose root their input is divided."""
        return {
            self.get_submodule("activation_attn"): self.firing_rate_x,
            self.get_submodule("activation_out"): self.firing_rate_attn,
        }

    def forward(self, x: Tensor) -> Tensor:
        layer = self.get_submodule
        spikes = layer("activation_in")(x)
        coarse = layer("norm.bn")(layer("W")(spikes))
        keys, values = by_head(coarse, self.heads).flatten(3).chunk(2, 2)
        queries = by_head(spikes, self.heads).flatten(3)
        scores = keys.mT @ queries * self._scale(queries, self.firing_rate_x, queries.shape[2])
        chosen = layer("activation_attn")(scores)
        mixed = values @ chosen * self._scale(chosen, self.firing_rate_attn, self.usual_keys)
        fired = layer("activation_out")(mixed.reshape(x.shape))
        return x + layer("norm_proj.bn")(layer("Wproj")(fired))

    def _scale(self, spikes: Tensor, rates: Tensor, terms: int) -> Tensor:
        rates = rates.view(-1, 1, 1)
        if self.training:
            seen = spikes.detach().mean((0, 2, 3)).clamp(min=_LEAST_RATE)
            rates.lerp_(seen.view_as(rates).to(rates), _RATE_MOMENTUM)
        return 1 / torch.sqrt(rates * terms)


def spikingresformer(spec: Spec) -> Chain:
    imagenet = spec.dataset == "imagenet"
    kernel, stride = (7, 2) if imagenet else (3, 1)
    names = ("prologue.0", "prologue.1.bn")
    body = conv_bn(names, spec.in_channels, spec.widths[0], kernel, stride=stride)
    body += pool("prologue.2", imagenet)
    for stage, depth in enumerate(spec.depths):
        members: list[nn.Module] = []
        if stage:
            weights = conv_bn(("conv", "norm.bn"), *spec.widths[stage - 1 : stage + 1], stride=2)
            members.append(Chain([lif(spec, "activation"), *weights]))
        for _ in range(depth):
            members += [DualSpikeAttention(spec, stage), _feed_forward(spec, stage)]
        body.append((f"layers.{stage}", nn.Sequential(*members)))
    return Classifier(spec, body, head="classifier", head_bias=False, membrane=True)


def _feed_forward(spec: Spec, stage: int) -> Chain:
    def unit(name: str, inputs: int, outputs: int, kernel: int, groups: int = 1) -> list[Step]:
        weights = conv_bn((f"{name}.1", f"{name}.2.bn"), inputs, outputs, kernel, groups=groups)
        return [lif(spec, f"{name}.0"), *weights]

    width, hidden = spec.widths[stage], spec.hidden[stage]
    up = unit("up", width, hidden, 1)
    grouped = unit("conv.0", hidden, hidden, 3, hidden // spec.options["group_size"])
    return Chain([Fork([*up, Fork(grouped), *unit("down", hidden, width, 1)])])


class _Resformer(Variant):
    """`heads` counts the last stage's. By default the other stages have heads as wide as those."""

    def options_for(self, spec: Spec, side: int) -> dict[str, Any]:
        most = (max(width * spec.heads // spec.widths[-1], 1) for width in spec.widths)
        heads = tuple(
            max(count for count in range(1, limit + 1) if width % count == 0)
            for width, limit in zip(spec.widths, most, strict=True)
        )
        group = math.gcd(_GROUP_SIZE, *spec.hidden)
        return {**self.options, "stage_heads": heads, "group_size": group, "trained_size": side}

    def check(self, spec: Spec) -> None:
        super().check(spec)
        if lacking := self.options.keys() - spec.options.keys():
            raise InputError(f"{min(lacking)} is not set. Give it a value above 0.")
        if spec.options["stage_heads"][-1] != spec.heads:
            raise InputError(f"heads is {spec.heads}. Give the last of stage_heads there too.")
        if (common := math.gcd(*spec.hidden)) % (group := spec.options["group_size"]):
            raise InputError(f"group_size is {group}. Give a divisor of {common}.")

    def block_paths(self, stage: int, index: int) -> tuple[str, ...]:
        attention = 2 * index + (stage > 0)
        return f"layers.{stage}.{attention}", f"layers.{stage}.{attention + 1}"

    def claims(self, shapes: Mapping[str, Shape]) -> bool:
        return shapes.get("prologue.0.weight", ())[-1:] == (7 if self.data.side > 32 else 3,)

    def sizes_in(self, shapes: Mapping[str, Shape]) -> dict[str, Any]:
        def axis(key: str, index: int) -> int:
            return (*shapes.get(key, ()), 1, 1, 1)[index]

        firsts = [self.block_paths(stage, 0)[0] for stage in range(len(self.depths))]
        heads = tuple(axis(f"{path}.firing_rate_x", 2) for path in firsts)
        return {
            "heads": heads[-1],
            "stage_heads": heads,
            "patch_sizes": tuple(axis(f"{path}.W.weight", 2) for path in firsts),
            "group_size": axis("layers.0.1.conv.0.1.weight", 1),
        }

    def open_choices(self, spec: Spec) -> dict[str, Any]:
        return {"trained_size": spec.options["trained_size"]}

    def check_weights(self, weights: Mapping[str, Tensor]) -> None:
        for key, rates in weights.items():
            if ".firing_rate_" in key and rates.min() <= 0:
                raise InputError(
                    f"{key} is 0, by which the network would divide. Training sets it: take a "
                    "checkpoint from after the first batch."
                )


_SIZES = ((64, 192, 384), (64, 256, 512), (64, 384, 768), (128, 512, 1024))
_CIFAR = replace(CIFAR, std=(0.2023, 0.1994, 0.2010))
_MEAN100, _STD100 = (129.3, 124.1, 112.4), (68.2, 65.4, 70.4)
_CIFAR100 = Data(3, 100, 32, tuple(x / 255 for x in _MEAN100), tuple(x / 255 for x in _STD100))
_variant = partial(
    _Resformer,
    spikingresformer,
    width=384,
    depths=(1, 2, 3),
    sizes=_SIZES,
    stem=(),
    plain_stages=2,
    inert=("scale",),
    options={"patch_sizes": _PATCH_SIZES, "stage_heads": (), "group_size": 0, "trained_size": 0},
)
VARIANTS = {
    "spikingresformer_cifar": _variant(_CIFAR, cifar100={"data": _CIFAR100}),
    "spikingresformer_imagenet": _variant(replace(IMAGENET, short_side=235)),
}
