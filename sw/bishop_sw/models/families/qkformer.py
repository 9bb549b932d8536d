"""QKFormer: token attention in the early stages, and residuals that add spikes."""

from dataclasses import replace
from functools import partial

from torch import nn

from bishop_sw.models.blocks import attention, conv_bn, lif, mlp, pool
from bishop_sw.models.chain import Chain, Fork, Step
from bishop_sw.models.classifier import Classifier
from bishop_sw.models.spec import Spec
from bishop_sw.models.variant import CIFAR, DVS, IMAGENET, Variant

_BATCH_MIXING = (
    "In the authors' QKFormer, proj_lif in each self-attention block shares one membrane among the "
    "samples of a batch. Here each sample runs alone, as their code does at batch size 1, so "
    "accuracy may be below a figure that was measured with larger batches."
)


def qkformer(spec: Spec) -> Chain:
    body: list[Step] = []
    for stage, depth in enumerate(spec.depths):
        blocks = [_block(spec, stage) for _ in range(depth)]
        embedding = _later_embedding(spec, stage) if stage else _first_embedding(spec)
        body += [
            (f"patch_embed{stage + 1}", Chain(embedding)),
            (f"stage{stage + 1}", nn.Sequential(*blocks)),
        ]
    embeddings = [f"patch_embed{stage + 1}" for stage in range(len(spec.depths))]
    return Classifier(spec, body, first=() if spec.dataset == "dvs" else embeddings)


def _block(spec: Spec, stage: int) -> Chain:
    width, imagenet = spec.widths[stage], spec.dataset == "imagenet"
    if heads := spec.options.get("stage_heads"):
        spec = replace(spec, heads=heads[stage])
    tokenwise = stage < len(spec.widths) - 1
    name = "tssa" if tokenwise else "attn" if imagenet else "ssa"
    prefix = "fc" if imagenet else "mlp"
    return Chain(
        [
            (name, attention(spec, width, tokenwise=tokenwise)),
            ("mlp", mlp(spec, width, spec.hidden[stage], membrane=False, prefix=prefix)),
        ]
    )


def _unit(spec: Spec, name: str, inputs: int, outputs: int, pooled: bool = False) -> list[Step]:
    return [
        *conv_bn(name, inputs, outputs),
        *pool(f"{name}_pool", pooled),
        lif(spec, f"{name}_lif"),
    ]


def _shortcut(spec: Spec, inputs: int, outputs: int, stride: int) -> list[Step]:
    return [*conv_bn("proj_res", inputs, outputs, 1, stride=stride), lif(spec, "proj_res_lif")]


def _first_embedding(spec: Spec) -> list[Step]:
    stem, width = spec.stem, spec.widths[0]
    trunk = _unit(spec, "proj", spec.in_channels, stem[0], spec.dataset == "imagenet")
    if spec.dataset == "cifar":
        main = _unit(spec, "proj1", stem[0], width)
        return [*trunk, Fork(main, _shortcut(spec, stem[0], width, 1))]
    if spec.dataset == "imagenet":
        main = _unit(spec, "proj1", stem[0], width, True) + _unit(spec, "proj2", width, width)
        return [*trunk, Fork(main, _shortcut(spec, stem[0], width, 2))]
    trunk += _unit(spec, "proj1", stem[0], stem[1], True)
    main = _unit(spec, "proj2", stem[1], stem[2], True) + _unit(spec, "proj3", stem[2], width, True)
    return [*trunk, Fork(main, _shortcut(spec, stem[1], width, 4))]


def _later_embedding(spec: Spec, stage: int) -> list[Step]:
    inputs, width = spec.widths[stage - 1 : stage + 1]
    pool_early = spec.dataset == "imagenet"
    main = [
        *_unit(spec, "proj" if spec.dataset == "dvs" else "proj3", inputs, width, pool_early),
        *_unit(spec, "proj4", width, width, not pool_early),
    ]
    return [Fork(main, _shortcut(spec, inputs, width, 2))]


class _QKFormer(Variant):
    def attention_widths(self, spec: Spec) -> tuple[int, ...]:
        return () if "stage_heads" in spec.options else spec.widths


_variant = partial(_QKFormer, qkformer, caveat=_BATCH_MIXING, options={"stage_heads": ()})
VARIANTS = {
    "qkformer_cifar": _variant(CIFAR, 384, (1, 1, 2), 8),
    "qkformer_imagenet": _variant(IMAGENET, 384, (1, 2, 7)),
    "qkformer_dvs": _variant(DVS, 256, (1, 1), 16, stem=(8, 4, 2), mlp_ratio=1, time_steps=16),
}
