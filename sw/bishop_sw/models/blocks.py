"""The parts that all families share. Callers supply the authors' names."""

from torch import nn

from bishop_sw.models.attention import HeadGate, HeadSum, SelfAttention
from bishop_sw.models.chain import Chain, Fork, Join, Step, Unused
from bishop_sw.models.neuron import LIF
from bishop_sw.models.spec import Spec

ATTENTION_THRESHOLD = 0.5


def lif(spec: Spec, name: str, threshold: float = 1.0) -> tuple[str, LIF]:
    return name, LIF(spec.time_steps, tau=spec.tau, threshold=threshold)


def pool(name: str, wanted: bool = True) -> list[Step]:
    """The max-pool that halves the grid."""
    return [(name, nn.MaxPool2d(3, 2, 1))] if wanted else []


def conv_bn(
    names: str | tuple[str, str],
    inputs: int,
    outputs: int,
    kernel: int = 3,
    *,
    stride: int = 1,
    bias: bool = False,
    groups: int = 1,
) -> list[Step]:
    """A padded convolution and its BatchNorm. One name `p` stands for `p_conv` and `p_bn`."""
    conv, bn = (f"{names}_conv", f"{names}_bn") if isinstance(names, str) else names
    return [
        (conv, nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=bias)),
        (bn, nn.BatchNorm2d(outputs)),
    ]


def _pointwise(name: str, layer: str, inputs: int, outputs: int, bias: bool = True) -> list[Step]:
    return conv_bn((f"{name}_{layer}", f"{name}_bn"), inputs, outputs, 1, bias=bias)


def attention(
    spec: Spec, width: int, *, tokenwise: bool = False, entry: str = "", layer: str = "conv"
) -> Chain:
    """Self-attention, or token attention if `tokenwise`, with its residual.

    With a neuron named `entry` the residual carries membrane potentials; without, spikes. The
    authors' layers named `linear` all have a bias.
    """

    def project(name: str) -> list[Step]:
        return [*_pointwise(name, layer, width, width, layer == "linear"), lif(spec, f"{name}_lif")]

    fire = lif(spec, "attn_lif", ATTENTION_THRESHOLD)
    core: list[Step]
    if tokenwise:
        gate = [*project("q"), ("head_sum", HeadSum(spec.heads)), fire]
        core = [Join([gate, project("k")], "head_gate", HeadGate())]
    else:
        qkv = [project(name) for name in "qkv"]
        core = [Join(qkv, "core", SelfAttention(spec.heads, spec.scale)), fire]
    body = [*core, *_pointwise("proj", layer, width, width)]
    return Chain([Fork([lif(spec, entry), *body] if entry else [*body, lif(spec, "proj_lif")])])


def mlp(
    spec: Spec,
    width: int,
    hidden: int,
    *,
    membrane: bool,
    prefix: str = "fc",
    layer: str = "conv",
    inner_residual: bool = False,
) -> Chain:
    """Two pointwise layers in a residual, or in one each if `inner_residual`.

    Each has its neuron before it in a `membrane` residual, and after it in a spike residual.
    """

    def half(name: str, inputs: int, outputs: int) -> list[Step]:
        weights, neuron = _pointwise(name, layer, inputs, outputs), lif(spec, f"{name}_lif")
        return [neuron, *weights] if membrane else [*weights, neuron]

    first, second = half(f"{prefix}1", width, hidden), half(f"{prefix}2", hidden, width)
    return Chain([Fork(first), Fork(second)] if inner_residual else [Fork(first + second)])


def with_unused_norms(width: int, mixer: Chain, feed_forward: Chain) -> Chain:
    norm1, norm2 = (Unused(name, nn.LayerNorm(width)) for name in ("norm1", "norm2"))
    return Chain([norm1, ("attn", mixer), norm2, ("mlp", feed_forward)])
