"""Undoes what torch's wrappers and training frameworks do to a `state_dict`."""

import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from bishop_hw.errors import InputError

SAVE_WEIGHTS = "Save the weights alone, with torch.save(model.state_dict(), path)."
AVERAGED = re.compile("(?<![a-z])ema", re.IGNORECASE)

# Of DataParallel, torch.compile, FSDP, activation checkpointing and Lightning Fabric.
_WRAPPERS = (
    *("module", "_orig_mod", "_fsdp_wrapped_module"),
    *("_checkpoint_wrapped_module", "_forward_module"),
)
_NETWORKS = ("model", "net", "network", "backbone", "online_model", "student", "teacher")
_BOOKKEEPING = re.compile(r"(initted|step|num_updates|decay)$|\w*(loss|criterion|acc|metric)")
_PARAMETRIZED = re.compile(r"(.*)parametrizations\.(\w+)\.(original[01]?|0\._[uv])")
_AS_BY_HOOKS = {"original": "orig", "original0": "g", "original1": "v", "0._u": "u", "0._v": "v"}


def networks_in(tensors: Mapping[str, Tensor]) -> dict[str, dict[str, Tensor]]:
    """By name. A training module may hold the network beside its moving average and its loss.

    Other tensors of that module go with each network, since they may well belong to it.
    """
    children: dict[str, dict[str, Tensor]] = {}
    for key, tensor in tensors.items():
        child = next((part for part in key.split(".") if part not in _WRAPPERS), "")
        children.setdefault(child, {})[key] = tensor
    names = [name for name in children if name in _NETWORKS or AVERAGED.search(name)]
    names = [name for name in names if any(each.ndim > 1 for each in children[name].values())]
    if not names or len(children) == 1:
        return {"": dict(tensors)}
    others = {
        key: tensor
        for child in children
        if child not in names and not _BOOKKEEPING.match(child)
        for key, tensor in children[child].items()
    }
    return {name if len(names) > 1 else "": _bare(children[name]) | others for name in names}


def plain_weights(path: Path, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """As the layers would compute with them, under the layers' own names."""
    bare = _bare(tensors)
    if len(bare) < len(tensors):
        raise InputError(f"{path} names a tensor both with and without a prefix. {SAVE_WEIGHTS}")
    parts = {_hook_name(key): tensor for key, tensor in bare.items()}
    plain: dict[str, Tensor] = {}
    for key in [*parts]:
        name, _, suffix = key.rpartition("_")
        if name.endswith(("weight", "bias")) and suffix in ("orig", "g", "v", "u", "mask"):
            plain[name] = plain[name] if name in plain else _computed(path, name, parts)
        else:
            plain[key] = parts[key]
    return plain


def _bare(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Without the parts of names that wrappers add, and any parent that all layers share."""
    names = [[part for part in name.split(".") if part not in _WRAPPERS] for name in tensors]
    while all(len(n) > 1 and n[0] == names[0][0] for n in names):
        names = [name[1:] for name in names]
    return dict(zip(map(".".join, names), tensors.values(), strict=True))


def _hook_name(key: str) -> str:
    """`torch.nn.utils.parametrizations` keeps the tensors of the older hooks, under other names."""
    found = _PARAMETRIZED.fullmatch(key)
    return f"{found[1]}{found[2]}_{_AS_BY_HOOKS[found[3]]}" if found else key


def _computed(path: Path, name: str, tensors: Mapping[str, Tensor]) -> Tensor:
    suffixes = (each for each in ("orig", "mask", "g", "u", "v") if f"{name}_{each}" in tensors)
    try:
        parts = {each: tensors[f"{name}_{each}"].double() for each in suffixes}
        match parts:
            case {"orig": weight, "mask": mask} if len(parts) == 2 and mask.shape == weight.shape:
                return weight * mask
            case {"orig": weight, "u": u, "v": v} if len(parts) == 3:  # spectral_norm
                return weight / torch.dot(u, weight.flatten(1).mv(v))
            case {"g": g, "v": v} if len(parts) == 2 and g.numel() in (1, *g.shape):  # weight_norm
                return v * g / v.square().sum_to_size(g.shape).sqrt()
    except (RuntimeError, IndexError):
        pass  # tensors of those names, but not of those shapes
    raise InputError(
        f"{name} in {path} is computed by a parametrization or a hook, whose code the file does "
        "not hold. Call torch.nn.utils.parametrize.remove_parametrizations before saving, or "
        "compile the module from Python."
    )
