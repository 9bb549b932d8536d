"""The state dicts of the transformers that SpikingJelly 2.0 ships, under the authors' names.

That library fuses the projections of Q, K and V, and gives other convolutions a bias. Where its
network differs too, the family has an option.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from bishop_sw.models.spec import Spec
from bishop_sw.models.variant import Shape


@dataclass(frozen=True)
class Dialect:
    sign: str
    """A key that only this model has."""
    archs: tuple[str, ...]
    names: Mapping[str, str]
    """Patterns for the start of a key, and what replaces each. They apply in turn."""
    options: Mapping[str, Any] = field(default_factory=dict)
    heads: int | None = None
    """The library's default, if it is not the authors'."""
    caveat: str = ""

    def defaults(self, spec: Spec) -> dict[str, Any]:
        fits = self.heads and all(width % self.heads == 0 for width in spec.widths)
        return {**self.options, **({"heads": self.heads} if fits else {})}


def _pairs(names: Mapping[str, str], conv: str = "0", norm: str = "1") -> dict[str, str]:
    """For each convolution and its BatchNorm: `{}` in a pattern stands for the part's name."""
    return {
        old.format(part): new.format(kind)
        for old, new in names.items()
        for part, kind in ((conv, "conv"), (norm, "bn"))
    }


def _numbered(names: Mapping[str, str]) -> dict[str, str]:
    return _pairs(names, "conv", "bn")


_BLOCK = r"(\w+\.\d+)"
_ATTENTION = _pairs(
    {
        rf"{_BLOCK}\.attn\.(qkv?)(?:_conv_bn)?\.{{}}": r"\1.attn.\2_{}",
        rf"{_BLOCK}\.attn\.proj(?:_conv_bn)?\.{{}}": r"\1.attn.proj_{}",
    }
)
_MLP = _pairs({rf"{_BLOCK}(?:\.mlp)?\.{{}}([12])": r"\1.mlp.fc\2_{}"}, "fc", "bn")
_MAXFORMER = {
    **_MLP,
    **_ATTENTION,
    **_numbered({r"(patch_embed[23])\.{}1": r"\1.max_embed1.embed_{}"}),
    **_numbered({r"(patch_embed[23])\.{}2": r"\1.embed1.embed_{}"}),
    **_pairs({r"(patch_embed[23])\.shortcut\.{}": r"\1.max_embed2.embed_{}"}),
}
_STAGES = {f"stages.{index}": f"proj_{{}}{index or ''}" for index in range(4)}

_DIALECTS = (
    Dialect(
        "patch_embed.positional_encoding.conv_bn.block.0.weight",
        ("spikformer_cifar", "spikformer_imagenet"),
        {
            "blocks": "block",
            **_pairs(
                {
                    f"patch_embed.{old}.conv_bn.block.{{}}": f"patch_embed.{new}"
                    for old, new in (*_STAGES.items(), ("positional_encoding", "rpe_{}"))
                }
            ),
            **_pairs({rf"{_BLOCK}\.mlp\.(fc[12])\.{{}}": r"\1.mlp.\2_{}"}),
            **_ATTENTION,
        },
        options={"spikingjelly": True},
    ),
    Dialect(
        "patch_embed.final_stage.0.weight",
        ("sdt_cifar", "sdt_imagenet", "sdt_dvs"),
        {
            "blocks": "block",
            **_pairs(
                {
                    f"patch_embed.{old}.{{}}": f"patch_embed.{new}"
                    for old, new in (*_STAGES.items(), ("final_stage", "proj_{}3"))
                }
            ),
            **_MLP,
        },
        options={"pooling_stat": "1111", "dvs_mode": False},
    ),
    Dialect(
        "stage1.0.attn.qk_conv_bn.0.weight",
        ("qkformer_imagenet",),
        {
            **_numbered(
                {f"patch_embed1.{{}}{n + 1}": f"patch_embed1.proj{n or ''}_{{}}" for n in range(3)}
            ),
            **_numbered({rf"(patch_embed[23])\.{{}}{n}": rf"\1.proj{n + 2}_{{}}" for n in (1, 2)}),
            **_pairs({r"(patch_embed\d)\.shortcut\.{}": r"\1.proj_res_{}"}),
            **_MLP,
            **_ATTENTION,
            r"(stage[12]\.\d+)\.attn": r"\1.tssa",
        },
        heads=6,
        caveat="SpikingJelly's QKFormer may have other heads in each stage: its class has 3, 6 and "
        "6, and qkformer_10_384 has 6 in all. Set them with --stage-heads. A model with "
        "qka_type='channel' has the same tensors, and is another network.",
    ),
    Dialect(
        "patch_embed1.branch.1.weight",
        ("maxformer_cifar",),
        {
            **_numbered({"patch_embed1.{}": "patch_embed1.proj_{}"}),
            **_pairs({"patch_embed1.branch.{}": "patch_embed1.embed1.embed_{}"}, "1", "2"),
            **_pairs({"patch_embed1.shortcut.{}": "patch_embed1.embed2.embed_{}"}, "1", "2"),
            rf"{_BLOCK}\.dwconv": r"\1.mixer.conv",
            rf"{_BLOCK}\.bn": r"\1.mixer.conv_bn",
            **_MAXFORMER,
        },
    ),
    Dialect(
        "stage1.0.dwconv.weight",
        ("maxformer_imagenet",),
        {
            **_numbered({r"patch_embed1\.{}(\d)": r"patch_embed1.embed\1.embed_{}"}),
            **_pairs({"patch_embed1.shortcut.{}": "patch_embed1.embed4.embed_{}"}),
            rf"{_BLOCK}\.dwconv": r"\1.mixer.conv",
            rf"{_BLOCK}\.bn": r"\1.mixer.conv_bn",
            r"(stage1\.\d+\.mixer)\.conv(_bn)?": r"\1.conv5\2",
            **_MAXFORMER,
        },
        options={"spikingjelly": True},
    ),
)


def dialect_of(tensors: Mapping[str, Tensor]) -> Dialect | None:
    return next((dialect for dialect in _DIALECTS if dialect.sign in tensors), None)


def translated(dialect: Dialect, tensors: Mapping[str, Tensor], arch: str) -> dict[str, Tensor]:
    """A key that the dialect does not know stays as it is."""
    renamed = {}
    for key, tensor in tensors.items():
        for old, new in dialect.names.items():
            key = re.sub(rf"^{old}(?=\.)", new, key)
        if arch == "spikformer_cifar":
            key = re.sub(r"^(block\..*)_conv\.", r"\1_linear.", key)
        if fused := re.search(r"\.(qkv?)_", key):
            parts = tensor.tensor_split(len(fused[1])) if tensor.ndim else [tensor] * len(fused[1])
            for name, part in zip(fused[1], parts, strict=True):
                renamed[key.replace(fused[0], f".{name}_")] = part
        else:
            renamed[key] = tensor
    return renamed


def with_biases_of(wanted: Mapping[str, Shape], tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Before a BatchNorm, a bias that is lacking is 0, and one too many moves into the mean."""
    fitted, keys = dict(tensors), list(wanted)
    for index, key in enumerate(keys):
        if not key.endswith(".running_mean") or key not in tensors:
            continue
        # Before a BatchNorm's weight and bias comes the last tensor of its convolution.
        bias = f"{keys[index - 3].rpartition('.')[0]}.bias"
        if bias in wanted:
            fitted.setdefault(bias, torch.zeros(tensors[key].shape))
        elif bias in tensors and tensors[bias].shape == tensors[key].shape:
            fitted[key] = tensors[key].double() - fitted.pop(bias).double()
    return fitted
