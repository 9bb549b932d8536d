"""Max-Former and its baseline, MS-QKFormer: stages whose residuals add membrane potentials."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import nn

from bishop_hw.errors import InputError
from bishop_sw.models.blocks import attention, conv_bn, lif, mlp, pool
from bishop_sw.models.chain import Chain, Fork, Step
from bishop_sw.models.classifier import Classifier
from bishop_sw.models.spec import Spec
from bishop_sw.models.variant import CIFAR, CIFAR100, DVS, IMAGENET, Shape, Variant

_WEIGHTLESS_MIXERS = ("identity", "avgpool", "maxpool")
_MIXERS = (*_WEIGHTLESS_MIXERS, "dwc1", "dwc3", "dwc5", "dwc7", "ssa")
# The first of these units that an embedding has decides its kind.
_TELLING = {"max_embed3": "max+", "max_embed1": "max", "embed4": "orig_imagenet", "embed1": "orig"}


def maxformer(spec: Spec) -> Chain:
    embeddings = [_EMBEDDINGS[kind](spec, stage) for stage, kind in enumerate(spec.embeddings)]
    return _network(spec, embeddings, spec.mixers)


def msqkformer(spec: Spec) -> Chain:
    stages = len(spec.widths)
    first = {"cifar": _orig, "imagenet": _qk_imagenet_first, "dvs": _max_plus}[spec.dataset]
    later = _qk_imagenet_later if spec.dataset == "imagenet" else _qk_later
    embeddings = [first(spec, 0), *(later(spec, stage) for stage in range(1, stages))]
    return _network(spec, embeddings, ("qk",) * (stages - 1) + ("ssa",))


def _network(spec: Spec, embeddings: list[list[Step]], mixers: tuple[str, ...]) -> Chain:
    body: list[Step] = []
    for stage, (embedding, mixer) in enumerate(zip(embeddings, mixers, strict=True)):
        blocks = [_block(spec, stage, mixer) for _ in range(spec.depths[stage])]
        body += [
            (f"patch_embed{stage + 1}", Chain(embedding)),
            (f"stage{stage + 1}", nn.Sequential(*blocks)),
        ]
    first = [f"patch_embed{stage + 1}" for stage in range(len(mixers))]
    return Classifier(spec, body, head_neuron=[lif(spec, "head_lif")], first=first)


def _block(spec: Spec, stage: int, mixer: str) -> Chain:
    width, hidden = spec.widths[stage], spec.hidden[stage]
    feed_forward = mlp(spec, width, hidden, membrane=True, inner_residual=hidden == width)
    return Chain([*_mixer(spec, width, mixer), ("mlp", feed_forward)])


def _mixer(spec: Spec, width: int, kind: str) -> list[Step]:
    match kind:
        case "identity":
            return []
        case "ssa" if spec.options.get("spikingjelly"):  # its ImageNet model fires last, not first
            return [("attn", attention(spec, width))]
        case "ssa":
            return [("attn", attention(spec, width, entry="x_lif"))]
        case "qk":
            return [("attn", attention(spec, width, tokenwise=True, entry="proj_lif"))]
        case "avgpool" | "maxpool":
            window = nn.AvgPool2d if kind == "avgpool" else nn.MaxPool2d
            # On spikes, so that the stream keeps its mean however many blocks there are.
            return [("mixer", Chain([Fork([lif(spec, "pool_neuron"), ("pool", window(3, 1, 1))])]))]
    kernel = int(kind.removeprefix("dwc"))
    name = "conv5" if kernel == 7 else "conv"
    depthwise = conv_bn((name, f"{name}_bn"), width, width, kernel, bias=True, groups=width)
    return [("mixer", Chain([Fork([lif(spec, f"{name}_neuron"), *depthwise])]))]


def _fire(spec: Spec, unit: str) -> Step:
    return lif(spec, f"{unit}.embed_lif")


def _weigh(unit: str, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[Step]:
    """An embedding unit without its neuron. Those that the authors name `max_` end in a pool."""
    weights = conv_bn(f"{unit}.embed", inputs, outputs, kernel, stride=stride)
    return weights + pool(f"{unit}.pool", unit.startswith("max_"))


def _unit(spec: Spec, unit: str, *sizes: int) -> list[Step]:
    return [_fire(spec, unit), *_weigh(unit, *sizes)]


def _entry(spec: Spec, stage: int) -> tuple[list[Step], int]:
    """The layers that bring a stage its real-valued input, and that input's width."""
    if stage:
        return [], spec.widths[stage - 1]
    return conv_bn("proj", spec.in_channels, spec.stem[0]), spec.stem[0]


def _orig(spec: Spec, stage: int) -> list[Step]:
    (trunk, inputs), width = _entry(spec, stage), spec.widths[stage]
    stride = 2 if stage else 1
    main = _unit(spec, "embed1", inputs, width, 3, stride)
    return [*trunk, Fork(main, _unit(spec, "embed2", inputs, width, 1, stride))]


def _orig_imagenet(spec: Spec, stage: int) -> list[Step]:
    inputs, width = spec.widths[stage - 1] if stage else spec.stem[0], spec.widths[stage]
    trunk = [] if stage else _weigh("embed1", spec.in_channels, inputs, 3, 2)
    main = _weigh("embed2", inputs, width, 3, 2) + _unit(spec, "embed3", width, width)
    return [*trunk, _fire(spec, "embed2"), Fork(main, _weigh("embed4", inputs, width, 1, 2))]


def _max(spec: Spec, stage: int) -> list[Step]:
    (trunk, inputs), width = _entry(spec, stage), spec.widths[stage]
    main = _weigh("max_embed1", inputs, width) + _unit(spec, "embed1", width, width)
    return [*trunk, _fire(spec, "max_embed1"), Fork(main, _weigh("max_embed2", inputs, width, 1))]


def _max_plus(spec: Spec, stage: int) -> list[Step]:
    (trunk, inputs), width = _entry(spec, stage), spec.widths[stage]
    middle = width
    if not stage:
        trunk += _unit(spec, "max_embed1", inputs, spec.stem[1])
        inputs, middle = spec.stem[1:]
    main = _weigh("max_embed2", inputs, middle) + _unit(spec, "max_embed3", middle, width)
    return [*trunk, _fire(spec, "max_embed2"), Fork(main, _weigh("embed1", inputs, width, 1, 4))]


_EMBEDDINGS = {"orig": _orig, "orig_imagenet": _orig_imagenet, "max": _max, "max+": _max_plus}


def _qk_later(spec: Spec, stage: int) -> list[Step]:
    inputs, width = spec.widths[stage - 1 : stage + 1]
    main = _weigh("embed1", inputs, width) + _unit(spec, "max_embed1", width, width)
    return [_fire(spec, "embed1"), Fork(main, _weigh("embed2", inputs, width, 1, 2))]


def _qk_imagenet_first(spec: Spec, stage: int) -> list[Step]:
    (trunk, inputs), width = _entry(spec, stage), spec.widths[stage]
    main = [
        *conv_bn(("proj_conv1", "proj_bn1"), inputs, width),
        *pool("pool1"),
        lif(spec, "proj_lif2"),
        *conv_bn(("proj_conv2", "proj_bn2"), width, width),
    ]
    shortcut = conv_bn("rpe", inputs, width, 1, stride=2)
    return [*trunk, *pool("pool"), lif(spec, "proj_lif1"), Fork(main, shortcut)]


def _qk_imagenet_later(spec: Spec, stage: int) -> list[Step]:
    inputs, width = spec.widths[stage - 1 : stage + 1]
    main = [
        *conv_bn("proj3", inputs, width),
        *pool("proj3_pool"),
        lif(spec, "proj3_lif"),
        *conv_bn("proj4", width, width),
    ]
    return [lif(spec, "init_lif"), Fork(main, conv_bn("proj_res", inputs, width, 1, stride=2))]


class _MaxFormer(Variant):
    """Each stage has its choice of embedding and mixer."""

    def stem_for(self, embeddings: tuple[str, ...]) -> tuple[int, ...]:
        return (8, 4, 2) if embeddings[:1] == ("max+",) else (2,)

    def attention_widths(self, spec: Spec) -> tuple[int, ...]:
        return tuple(
            w for w, mixer in zip(spec.widths, spec.mixers, strict=False) if mixer == "ssa"
        )

    def check(self, spec: Spec) -> None:
        super().check(spec)
        for name, known in (("embeddings", _EMBEDDINGS), ("mixers", _MIXERS)):
            chosen, stages = getattr(spec, name), len(self.depths)
            if len(chosen) != stages or not set(chosen) <= set(known):
                raise InputError(f"{name} is {chosen}. Give {stages} of {', '.join(known)}.")

    def choices_in(self, shapes: Mapping[str, Shape]) -> dict[str, Any]:
        def has(path: str) -> bool:
            return any(key.startswith(f"{path}.") for key in shapes)

        def mixer(block: str) -> str:
            for name in ("conv", "conv5"):
                kernel = shapes.get(f"{block}.mixer.{name}.weight")
                if kernel and f"dwc{kernel[-1]}" in _MIXERS:
                    return f"dwc{kernel[-1]}"
            if has(f"{block}.mixer"):
                return "dwc3"  # and then the shapes are seen to differ
            return "ssa" if has(f"{block}.attn") else "identity"

        stages = dict(enumerate(self.embeddings, start=1))
        embeddings = tuple(
            next((kind for unit, kind in _TELLING.items() if has(f"patch_embed{n}.{unit}")), usual)
            for n, usual in stages.items()
        )
        return {"embeddings": embeddings, "mixers": tuple(mixer(f"stage{n}.0") for n in stages)}

    def open_choices(self, spec: Spec) -> dict[str, Any]:
        pairs = zip(spec.mixers, self.mixers, strict=True)
        unusual = any(mixer in _WEIGHTLESS_MIXERS and mixer != usual for mixer, usual in pairs)
        return {"mixers": spec.mixers} if unusual else {}


def _max_variant(baseline: Variant, embeddings: str, mixers: str) -> Variant:
    variant = replace(
        _MaxFormer(**vars(baseline)), network=maxformer, options={"spikingjelly": False}
    )
    return replace(variant, embeddings=tuple(embeddings.split()), mixers=tuple(mixers.split()))


_CIFAR = Variant(msqkformer, CIFAR, 384, (1, 1, 2), 8, cifar100={"data": CIFAR100})
_IMAGENET = Variant(msqkformer, IMAGENET, 384, (1, 2, 7))
_DVS = Variant(msqkformer, DVS, 256, (1, 1), 16, stem=(8, 4, 2), mlp_ratio=1, time_steps=16)
VARIANTS = {
    "maxformer_cifar": _max_variant(_CIFAR, "orig max max", "identity dwc3 ssa"),
    "maxformer_imagenet": _max_variant(_IMAGENET, "orig_imagenet max max", "dwc7 dwc5 ssa"),
    "maxformer_dvs": _max_variant(_DVS, "max+ max", "dwc3 ssa"),
    "msqkformer_cifar": _CIFAR,
    "msqkformer_imagenet": _IMAGENET,
    "msqkformer_dvs": _DVS,
}
