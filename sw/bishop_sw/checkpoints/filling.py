"""Puts named tensors into a network, if they are the ones that it needs."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from bishop_hw.errors import InputError
from bishop_sw.checkpoints.recognise import is_optional
from bishop_sw.checkpoints.template import squeezed
from bishop_sw.models import LIF, Spec, build
from bishop_sw.models.families import outline, variant_of

_LISTED_KEYS = 8
_PACKED_TYPES = (torch.int8, torch.uint8, torch.int16)
_QUANTIZER = re.compile(r"_quant\.|activation_post_process")  # Brevitas's, and torch's own


def compare(
    path: Path, spec: Spec, tensors: Mapping[str, Tensor], strict: bool
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The missing and the unexpected keys, if the network can do without them."""
    wanted = outline(spec).state_dict()
    missing = tuple(key for key in wanted if key not in tensors)
    unexpected = tuple(key for key in tensors if key not in wanted)
    lacking = [key for key in missing if not is_optional(spec.arch, key)]
    surplus = [key for key in unexpected if not is_optional(spec.arch, key)]
    if lacking or (surplus and strict):
        remedy = "Check arch, or import with --by-position if the keys were renamed."
        raise InputError(
            f"{path} does not fit {spec.arch}. Missing keys: {listed(lacking)}. "
            f"Unexpected keys: {listed(surplus)}. " + (remedy if lacking else _advice(surplus))
        )
    misshapen = [
        f"{key} is {tuple(tensors[key].shape)} and not {tuple(tensor.shape)}"
        for key, tensor in wanted.items()
        if not is_optional(spec.arch, key)
        and squeezed(tensors[key].shape) != squeezed(tensor.shape)
    ]
    if misshapen:
        raise InputError(
            f"{path} does not fit {spec.arch}: {listed(misshapen)}. Check arch; a network of "
            "another shape compiles from Python."
        )
    return missing, unexpected


def _advice(surplus: Sequence[str]) -> str:
    if any(map(_QUANTIZER.search, surplus)):
        return (
            "They belong to quantizers, whose rounding the file does not hold. Compile the module "
            "from Python, or save it with the rounded weights in place of the stored ones."
        )
    return (
        "If the network uses them, it is another one, and compiles from Python. If it does not, "
        "import with --no-strict, and make sure with --check."
    )


def learnt_taus(spec: Spec, tensors: Mapping[str, Tensor]) -> dict[str, float]:
    """By path. A parametric neuron of SpikingJelly has one weight `w`: 1 / tau = sigmoid(w)."""
    neurons = (path for path, layer in outline(spec).named_modules() if isinstance(layer, LIF))
    weights = {path: tensors.get(f"{path}.w") for path in neurons}
    return {
        path: float(1 / w.double().sigmoid())
        for path, w in weights.items()
        if w is not None and w.numel() == 1
    }


def fill(path: Path, spec: Spec, tensors: Mapping[str, Tensor]) -> nn.Module:
    network = build(spec)
    for key, target in network.state_dict().items():
        source = tensors.get(key)
        if source is None or source.numel() != target.numel():
            continue  # only optional tensors get this far
        if source.ndim > 1 and source.dtype in _PACKED_TYPES:
            raise InputError(
                f"{key} in {path} holds integers, whose scale is not known. Save the weights as "
                "floats, with their scales multiplied in."
            )
        target.copy_(source.detach().reshape(target.shape))
        if not (is_optional(spec.arch, key) or target.isfinite().all()):
            raise InputError(
                f"{key} in {path} holds NaN or infinity. Take a checkpoint from before training "
                "diverged, or one that was not cut down to half precision."
            )
    variant_of(spec.arch).check_weights(network.state_dict())
    return network


def listed(items: Sequence[str]) -> str:
    more = f" and {len(items) - _LISTED_KEYS} more" if len(items) > _LISTED_KEYS else ""
    return (", ".join(items[:_LISTED_KEYS]) or "none") + more
