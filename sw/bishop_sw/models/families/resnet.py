"""Max-ResNet and MS-ResNet: residual blocks whose shortcuts carry membrane potentials."""

from functools import partial

from torch import nn

from bishop_sw.models.blocks import conv_bn, lif, pool
from bishop_sw.models.chain import Chain, Fork, Step
from bishop_sw.models.classifier import Classifier
from bishop_sw.models.neuron import LIF
from bishop_sw.models.spec import Spec
from bishop_sw.models.variant import CIFAR, CIFAR100, IMAGENET, Variant


def _cifar(spec: Spec) -> Chain:
    stem = conv_bn(("conv1", "bn1"), spec.in_channels, spec.stem[0])
    stages = [
        (f"layer{stage + 1}", nn.Sequential(*(_cifar_block(spec, stage, i) for i in range(n))))
        for stage, n in enumerate(spec.depths)
    ]
    return Classifier(spec, [*stem, *stages, lif(spec, "spike")], head="fc1")


def _imagenet(spec: Spec) -> Chain:
    stem = conv_bn(("conv1.0", "conv1.1.bn"), spec.in_channels, spec.stem[0], 7, stride=2)
    stages = [
        (f"conv{stage + 2}_x", nn.Sequential(*(_imagenet_block(spec, stage, i) for i in range(n))))
        for stage, n in enumerate(spec.depths)
    ]
    return Classifier(spec, [*stem, *stages, _imagenet_lif(spec, "mem_update")], head="fc")


def _sizes(spec: Spec, stage: int, index: int) -> tuple[int, int, int]:
    """A block's input, inner and output widths."""
    width = spec.widths[stage]
    return width if index else (*spec.stem, *spec.widths)[stage], spec.hidden[stage], width


def _cifar_block(spec: Spec, stage: int, index: int) -> Chain:
    inputs, hidden, width = _sizes(spec, stage, index)
    stride = 2 if stage and not index else 1
    pooled = stride == 2 and spec.family == "maxresnet"
    main = [
        lif(spec, "spike1"),
        *conv_bn(("conv1", "bn1"), inputs, hidden, stride=1 if pooled else stride),
        *pool("pool", pooled),
        lif(spec, "spike2"),
        *conv_bn(("conv2", "bn2"), hidden, width),
    ]
    names = ("downsample.1", "downsample.2")
    return Chain([Fork(main, [] if index else conv_bn(names, inputs, width, 1, stride=stride))])


def _imagenet_block(spec: Spec, stage: int, index: int) -> Chain:
    inputs, hidden, width = _sizes(spec, stage, index)
    path = "residual_function"
    main = [
        _imagenet_lif(spec, f"{path}.0"),
        *conv_bn((f"{path}.1", f"{path}.2.bn"), inputs, hidden, stride=1 if index else 2),
        _imagenet_lif(spec, f"{path}.3"),
        *conv_bn((f"{path}.4", f"{path}.5.bn"), hidden, width),
    ]
    names = ("shortcut.0", "shortcut.1.bn")
    return Chain([Fork(main, [] if index else conv_bn(names, inputs, width, 1, stride=2))])


def _imagenet_lif(spec: Spec, name: str) -> Step:
    return name, LIF(spec.time_steps, tau=spec.tau, decay_input=False, threshold=0.5, compare=">")


_variant = partial(Variant, width=512, heads=1, plain_stages=4, mlp_ratio=1)
_CIFAR = _variant(_cifar, CIFAR, depths=(3, 3, 2), cifar100={"data": CIFAR100})
VARIANTS = {
    "maxresnet_cifar": _CIFAR,
    "msresnet_cifar": _CIFAR,
    "msresnet_imagenet": _variant(
        _imagenet, IMAGENET, depths=(2, 2, 2, 2), stem=(1,), time_steps=6, tau=4 / 3
    ),
}
