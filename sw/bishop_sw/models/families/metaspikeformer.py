"""Meta-SpikeFormer: three stages of convolution blocks, then two of transformer blocks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from bishop_sw.models.attention import SelfAttention
from bishop_sw.models.blocks import ATTENTION_THRESHOLD, conv_bn, lif, mlp
from bishop_sw.models.chain import Chain, Fork, Join, Step
from bishop_sw.models.classifier import Classifier
from bishop_sw.models.spec import Spec
from bishop_sw.models.variant import IMAGENET, Shape, Variant

CONV_STAGES = 3
_DOWNSAMPLINGS = ("1_1", "1_2", "2", "3", "4")
_BLOCK_LISTS = ("ConvBlock1_1", "ConvBlock1_2", "ConvBlock2_", "block3", "block4")

Block = Callable[[Spec, int, int], Chain]
"""Of a width, and an inner width."""


class BorderedNorm(nn.Module):
    """A BatchNorm whose input has a border of zeros, which its statistics leave out."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.bn = nn.BatchNorm2d(width)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return self.bn(x)
        # After a silent layer, the chain's three BatchNorms would each amplify the gradient 300
        # times, and that would drown the gradient of all earlier layers.
        x = torch.where(x.any(), x, x.detach())
        bn, inner = self.bn, self.bn(x[..., 1:-1, 1:-1])
        zero = x.new_zeros(1, bn.num_features, 1, 1)
        edge = functional.batch_norm(zero, bn.running_mean, bn.running_var, bn.weight, bn.bias)
        return functional.pad(inner - edge.detach(), (1, 1, 1, 1)) + edge.detach()


def stages(
    spec: Spec, neuron: Callable[[], Step], conv_block: Block, transformer_block: Block
) -> list[Step]:
    """The layout that E-SpikeFormer shares. `neuron` starts each later downsampling."""
    body: list[Step] = []
    inputs = (spec.in_channels, *spec.widths)
    for stage, (width, hidden) in enumerate(zip(spec.widths, spec.hidden, strict=True)):
        kernel, stride = 3 if stage else 7, 2 if stage < 4 else 1
        weights = conv_bn("encode", inputs[stage], width, kernel, stride=stride, bias=True)
        entry = [neuron()] if stage else []
        body.append((f"downsample{_DOWNSAMPLINGS[stage]}", Chain(entry + weights)))
        make = conv_block if stage < CONV_STAGES else transformer_block
        blocks = [make(spec, width, hidden) for _ in range(spec.depths[stage])]
        if stage == 2:
            body += [(_block_path(stage, index), block) for index, block in enumerate(blocks)]
        else:
            body.append((_BLOCK_LISTS[stage], nn.Sequential(*blocks)))
    return body


def _block_path(stage: int, index: int) -> str:
    """In the third stage, each block has a list of its own."""
    name = _BLOCK_LISTS[stage]
    return f"{name}{index + 1}.0" if stage == 2 else f"{name}.{index}"


def channel_mixer(neuron: Callable[[int], Step], width: int, hidden: int) -> Fork:
    """The second half of a convolution block."""
    first = conv_bn(("conv1", "bn1"), width, hidden)
    return Fork([neuron(1), *first, neuron(2), *conv_bn(("conv2", "bn2"), hidden, width)])


def metaspikeformer(spec: Spec) -> Chain:
    body = stages(spec, lambda: lif(spec, "encode_lif"), _conv_block, _transformer_block)
    twin = "head_kd" if spec.options.get("distilled") else ""
    return Classifier(spec, body, head_neuron=[lif(spec, "lif")], second_head=twin)


def _conv_block(spec: Spec, width: int, hidden: int) -> Chain:
    inner = 2 * width
    separable: list[Step] = [
        lif(spec, "Conv.lif1"),
        *conv_bn(("Conv.pwconv1", "Conv.bn1"), width, inner, 1),
        lif(spec, "Conv.lif2"),
        ("Conv.dwconv", nn.Conv2d(inner, inner, 7, padding=3, groups=inner, bias=False)),
        *conv_bn(("Conv.pwconv2", "Conv.bn2"), inner, width, 1),
    ]
    return Chain([Fork(separable), channel_mixer(lambda n: lif(spec, f"lif{n}"), width, hidden)])


def _transformer_block(spec: Spec, width: int, hidden: int) -> Chain:
    qkv = [[*_chain(f"{name}_conv", width), lif(spec, f"{name}_lif")] for name in "qkv"]
    attention = [
        lif(spec, "head_lif"),
        Join(qkv, "core", SelfAttention(spec.heads, spec.scale)),
        lif(spec, "attn_lif", ATTENTION_THRESHOLD),
        *_chain("proj_conv", width),
    ]
    feed_forward = mlp(spec, width, hidden, membrane=True)
    return Chain([("attn", Chain([Fork(attention)])), ("mlp", feed_forward)])


def _chain(name: str, width: int) -> list[Step]:
    """Three convolutions with no neuron between. The first pads for the second."""
    body = f"{name}.0.body"
    return [
        (f"{body}.0", nn.Conv2d(width, width, 1, padding=1, bias=False)),
        (f"{body}.1", BorderedNorm(width)),
        (f"{body}.2.0", nn.Conv2d(width, width, 3, groups=width, bias=False)),
        *conv_bn((f"{body}.2.1", f"{body}.2.2"), width, width, 1),
        (f"{name}.1", nn.BatchNorm2d(width)),
    ]


@dataclass(frozen=True)
class FiveStages(Variant):
    depths: tuple[int, ...] = (1, 1, 2, 6, 2)
    heads: int = 8
    stem: tuple[int, ...] = ()
    plain_stages: int = CONV_STAGES

    def block_paths(self, stage: int, index: int) -> tuple[str, ...]:
        return (_block_path(stage, index),)


class _MetaSpikeFormer(FiveStages):
    def choices_in(self, shapes: Mapping[str, Shape]) -> dict[str, Any]:
        return {"distilled": "head_kd.weight" in shapes}


_SIZES = ((48, 96, 192, 384, 480), (64, 128, 256, 512, 640), (96, 192, 384, 768, 960))
VARIANTS = {
    "metaspikeformer_imagenet": _MetaSpikeFormer(
        metaspikeformer, IMAGENET, 480, sizes=_SIZES, options={"distilled": False}
    ),
}
