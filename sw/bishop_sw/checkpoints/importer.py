"""From a checkpoint or a model file to a `Model`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bishop_hw.errors import InputError
from bishop_sw import container
from bishop_sw.checkpoints.reader import Checkpoint, read_checkpoint
from bishop_sw.checkpoints.recognise import is_optional, recognise, structure
from bishop_sw.checkpoints.settings import DEFAULT, Assumption, check_names, configure, settle
from bishop_sw.checkpoints.template import squeezed, template_of
from bishop_sw.models import Model, Spec, build, load_model
from bishop_sw.models.families import outline, variant_of
from bishop_sw.models.inputs import INPUT_SETTINGS

logger = logging.getLogger(__name__)

_LISTED_KEYS = 8
_TURNED_AXES = (
    "If this network learnt CIFAR10-DVS through SpikingJelly, as the published ones did, it needs "
    "raw .aedat files turned as that library turns them: import with --dvs128-axes spikingjelly."
)


@dataclass(frozen=True)
class Imported:
    model: Model
    assumed: dict[str, Assumption] = field(default_factory=dict)
    """Settings that the tensors cannot tell and the caller did not give."""
    missing: tuple[str, ...] = ()
    """Keys that the authors' files have and inference does not need."""
    unexpected: tuple[str, ...] = ()
    """Keys that were left out."""
    warnings: tuple[str, ...] = ()
    """Also logged."""


def load(path: Path | str, arch: str | None = None, **settings: Any) -> nn.Module:
    """The network of a checkpoint or model file, in eval mode. Arguments as `import_checkpoint`."""
    return import_checkpoint(path, arch, **settings).model.module


def import_checkpoint(
    path: Path | str,
    arch: str | None = None,
    *,
    by_position: bool = False,
    strict: bool = True,
    ema: bool = False,
    entry: str | None = None,
    **settings: Any,
) -> Imported:
    """Read the authors' weights, or a model file. Sizes come from the tensors.

    `arch` is needed only where the keys do not decide it. `by_position` ignores the keys and pairs
    tensors by their order. `strict=False` leaves out unexpected tensors. `ema` takes the moving
    average of the weights, and `entry` any set of them by name. `settings` are any of `SETTINGS`;
    None counts as not given.
    """
    path = Path(path).expanduser()
    check_names(settings)
    given = {name: _plain(value) for name, value in settings.items() if value is not None}
    if container.kind_of(path) is not None:
        return Imported(_reconfigure(path, load_model(path), arch, given))

    checkpoint = read_checkpoint(path, entry, ema)
    tensors = _rename(path, checkpoint, arch, given) if by_position else checkpoint.tensors
    shapes = {key: squeezed(tensor.shape) for key, tensor in tensors.items()}
    arch = arch or recognise(path, shapes)
    sizes = structure(arch, shapes)
    # Names and shapes first: with the wrong architecture, a complaint about heads would mislead.
    bare, _ = configure(arch, sizes, {"mixers": given.get("mixers", sizes.get("mixers"))})
    missing, unexpected = _compare(path, bare, tensors, strict)
    _check_class_names(path, bare, given)
    spec, preprocessing, assumed = settle(arch, sizes, checkpoint.arguments, given)
    model = Model(_fill(path, spec, tensors), spec, preprocessing)

    warnings = [caveat] if (caveat := variant_of(arch).caveat) else []
    if spec.classes == 10 and assumed.get("dvs128_axes") == Assumption("stored", DEFAULT):
        warnings.append(_TURNED_AXES)
    if unexpected:
        warnings.append(f"Left out of {path}: {_list(unexpected)}.")
    if checkpoint.other_entries and entry is None and not ema:
        warnings.append(
            f"Took the weights under {checkpoint.entry!r}. {path} also has "
            f"{_list(checkpoint.other_entries)}; import with --ema or --entry to take others."
        )
    for warning in warnings:
        logger.warning(warning)
    logger.info(
        "Assumed: %s.", ", ".join(f"{k}={v.value}" for k, v in assumed.items()) or "nothing"
    )
    return Imported(model, assumed, missing, unexpected, tuple(warnings))


def _plain(value: Any) -> Any:
    """A NumPy or torch value as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def _rename(
    path: Path, checkpoint: Checkpoint, arch: str | None, given: Mapping[str, Any]
) -> dict[str, Tensor]:
    if not checkpoint.ordered:
        raise InputError(
            f"{path} is safetensors, which does not keep the order that by_position needs. "
            "Give the file from torch.save."
        )
    if arch is None:
        raise InputError("by_position ignores the keys that tell the architecture. Set arch too.")
    template = template_of(arch, mixers=tuple(given["mixers"]) if "mixers" in given else None)
    tensors = list(checkpoint.tensors.values())
    names = template.names_by_position([squeezed(tensor.shape) for tensor in tensors])
    if names is None:
        raise InputError(
            f"No {arch} of any size has the {len(tensors)} tensors of {path}, in count, order and "
            f"shape (the authors' has {len(template.shapes(template.usual.depths))}). Check arch."
        )
    return dict(zip(names, tensors, strict=True))


def _compare(
    path: Path, spec: Spec, tensors: Mapping[str, Tensor], strict: bool
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The missing and the unexpected keys, if the network can do without them."""
    wanted = outline(spec).state_dict()
    missing = tuple(key for key in wanted if key not in tensors)
    unexpected = tuple(key for key in tensors if key not in wanted)
    lacking = [key for key in missing if not is_optional(key)]
    surplus = [key for key in unexpected if not is_optional(key)]
    if lacking or (surplus and strict):
        remedy = "Check arch, or import with --by-position if the keys were renamed."
        raise InputError(
            f"{path} does not fit {spec.arch}. Missing keys: {_list(lacking)}. "
            f"Unexpected keys: {_list(surplus)}. "
            + (remedy if lacking else "If the network does not use them, import with --no-strict.")
        )
    misshapen = [
        f"{key} is {tuple(tensors[key].shape)} and not {tuple(tensor.shape)}"
        for key, tensor in wanted.items()
        if not is_optional(key) and squeezed(tensors[key].shape) != squeezed(tensor.shape)
    ]
    if misshapen:
        raise InputError(
            f"{path} does not fit {spec.arch}: {_list(misshapen)}. Check arch; a network of "
            "another shape compiles from Python."
        )
    return missing, unexpected


def _check_class_names(path: Path, spec: Spec, given: Mapping[str, Any]) -> None:
    if (count := len(given.get("class_names", ()))) not in (0, spec.classes):
        raise InputError(f"{path} has {spec.classes} classes, not {count}. Give a name for each.")


def _fill(path: Path, spec: Spec, tensors: Mapping[str, Tensor]) -> nn.Module:
    network = build(spec)
    for key, target in network.state_dict().items():
        source = tensors.get(key)
        if source is None or source.numel() != target.numel():
            continue  # only optional tensors get this far
        if not _is_plain(source):
            raise InputError(
                f"{key} in {path} is not an array of real numbers. Save plain weights."
            )
        target.copy_(source.detach().reshape(target.shape))
        if not (is_optional(key) or target.isfinite().all()):
            raise InputError(
                f"{key} in {path} holds NaN or infinity. Take a checkpoint from before training "
                "diverged, or one that was not cut down to half precision."
            )
    return network


def _is_plain(tensor: Tensor) -> bool:
    if (
        tensor.is_meta
        or tensor.is_quantized
        or tensor.is_complex()
        or tensor.layout != torch.strided
    ):
        return False
    try:
        tensor.flatten()[:1].float()
    except RuntimeError:  # a packed type, which torch stores and does not compute with
        return False
    return True


def _reconfigure(path: Path, model: Model, arch: str | None, given: Mapping[str, Any]) -> Model:
    """A model file has every setting already; change those that are given."""
    assert model.spec is not None
    if arch not in (None, model.spec.arch):
        raise InputError(f"{path} holds a {model.spec.arch}, not a {arch}. Leave out arch.")
    if not given:
        return model
    _check_class_names(path, model.spec, given)
    old = model.preprocessing
    kept = old.to_dict() | {"image_size": (old.height, old.width)}
    if "image_size" in given:
        del kept["short_side"]
    settings = {name: kept[name] for name in INPUT_SETTINGS if name in kept} | dict(given)
    sizes = model.spec.to_dict()
    spec, preprocessing = configure(sizes.pop("arch"), sizes, settings)
    if old.short_side is None and "short_side" not in given:
        preprocessing = replace(preprocessing, short_side=None)
    tensors = model.network.state_dict()
    _compare(path, spec, tensors, strict=True)
    network = _fill(path, spec, tensors)
    return replace(model, network=network, spec=spec, preprocessing=preprocessing)


def _list(items: Sequence[str]) -> str:
    more = f" and {len(items) - _LISTED_KEYS} more" if len(items) > _LISTED_KEYS else ""
    return (", ".join(items[:_LISTED_KEYS]) or "none") + more
