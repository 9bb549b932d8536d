"""What the arguments that a training script saved say about a model."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from torch import Tensor

from bishop_sw.data.name_lists import by_label, is_text
from bishop_sw.data.pickles import NumpyCall, as_array
from bishop_sw.models.families import VARIANTS

METADATA = "__metadata__"
_HOMES = ("args", "hyper_parameters", "hparams", "config", "cfg", "opt", "meta", METADATA)
_NAMES = {
    "heads": ("num_heads", "heads", "n_heads"),
    "time_steps": ("time_step", "time_steps", "T", "timestep", "timesteps", "num_steps"),
    "tau": ("tau", "init_tau"),
    "scale": ("attn_scale", "qk_scale"),
    "pooling_stat": ("pooling_stat",),
    "dvs_mode": ("dvs_mode",),
    "stage_heads": ("stage_heads", "num_heads"),
    "image_size": ("img_size", "image_size", "input_size", "val_crop_size"),
    "short_side": ("short_side", "val_resize_size"),
    "mean": ("mean",),
    "std": ("std",),
    "binning": ("binning", "split_by"),
    "class_names": (
        "class_names",
        "classes",
        "CLASSES",
        "class_to_idx",
        "idx_to_class",
        "id2label",
    ),
}
_DATA_NAMES = ("dataset", "data_path", "data_dir")
_MODEL_NAMES = ("model", "arch", "model_name")
_NEURONS = ("spike_mode", "neuron", "neuron_type")
_THRESHOLDS = ("v_threshold", "v_th")
_PATCH_LAYOUTS = {4: "cifar", 16: "imagenet"}
_MOST_VALUES = 1 << 16
_USED = {name for names in _NAMES.values() for name in names} | {*_THRESHOLDS, "crop_pct"}
_BINNINGS = {"number": "count", "count": "count", "time": "time"}


def arguments_in(stored: Mapping[Any, Any]) -> dict[str, Any]:
    """Those of the usual entries, then of their sections, then values beside the weights."""
    homes = [_as_mapping(stored.get(name)) for name in _HOMES]
    sections = [_as_mapping(value) for home in homes for value in home.values()]
    found: dict[str, Any] = {}
    for source in (*homes, *sections, stored):
        for name, held in source.items():
            value = _plain(held) if name in _USED else held
            if isinstance(name, str) and isinstance(value, str | int | float | list | tuple):
                found.setdefault(name.replace("-", "_"), value)
    return found


def saved_settings(arch: str, arguments: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """For each setting that the authors' model heeds, its values by the argument's name."""
    variant, events = VARIANTS[arch], arch.endswith("_dvs")
    unheeded = {
        *variant.ignores,
        *variant.inert,
        *(("mean", "std", "short_side") if events else ("binning",)),
    }
    unheeded |= {"pooling_stat", "dvs_mode", "stage_heads"} - variant.options.keys()
    saved = {
        setting: {n: v for n in names if (v := _meaning(setting, arguments.get(n))) is not None}
        for setting, names in _NAMES.items()
        if setting not in unheeded
    }
    # The authors read CIFAR10-DVS through SpikingJelly, which turns it.
    if events and re.search("cifar[-_]?10", data_name(arguments)):
        saved["dvs128_axes"] = {"dataset": "spikingjelly"}
    return {setting: values for setting, values in saved.items() if values}


def saved_size(arguments: Mapping[str, Any]) -> tuple[int, int] | None:
    sizes = (_meaning("image_size", arguments.get(name)) for name in _NAMES["image_size"])
    return next(filter(None, sizes), None)


def saved_short_side(arguments: Mapping[str, Any], side: int) -> int | None:
    """By timm's rule, from the share of the resized picture that its centre crop takes."""
    share = arguments.get("crop_pct")
    return math.floor(side / share) if isinstance(share, int | float) and 0.1 < share <= 1 else None


def saved_patch_layout(arguments: Mapping[str, Any]) -> str:
    """`cifar` or `imagenet`, if the patches have the size that only one of them makes."""
    size = arguments.get("patch_size")
    return _PATCH_LAYOUTS.get(size, "") if isinstance(size, int) else ""


def other_neurons(arguments: Mapping[str, Any], learnt_taus: bool) -> list[str]:
    """The arguments that speak of neurons which no setting gives."""
    kinds = ("lif", "plif", "parametriclif") if learnt_taus else ("lif",)
    return [
        f"{name}={value}"
        for name, value in arguments.items()
        if (name in _THRESHOLDS and isinstance(value, int | float) and value != 1)
        or (name in _NEURONS and isinstance(value, str) and _neuron(value) not in kinds)
    ]


def _neuron(name: str) -> str:
    return re.sub("multistep|node|[-_ ]", "", name.lower())


def data_name(arguments: Mapping[str, Any]) -> str:
    return _text(arguments, _DATA_NAMES)


def model_name(arguments: Mapping[str, Any]) -> str:
    return re.sub("[-_]", "", _text(arguments, _MODEL_NAMES))


def _text(arguments: Mapping[str, Any], names: tuple[str, ...]) -> str:
    return " ".join(each for name in names if isinstance(each := arguments.get(name), str)).lower()


def _as_mapping(value: Any) -> Mapping[Any, Any]:
    return value if isinstance(value, Mapping) else getattr(value, "__dict__", {})


def _plain(value: Any) -> Any:
    """Python's own form of a small array, and the list for a dictionary of classes."""
    if isinstance(value, Mapping):
        return by_label(value) if is_text(value) and len(value) > 1 else None
    if getattr(value, "requires_grad", False):  # it was learnt, so it is no argument
        return None
    with suppress(Exception):  # the pickle chose all that NumPy is given
        array = as_array(value) if isinstance(value, NumpyCall) else value
        if isinstance(value, NumpyCall | Tensor) and 0 < math.prod(array.shape) <= _MOST_VALUES:
            return array.squeeze().tolist()
    return value


def _meaning(setting: str, value: Any) -> Any:
    """None unless `value` has the setting's form: a script may mean something else by the name."""
    match setting, value:
        case "dvs_mode", bool():
            return value
        case _, bool():
            return None
        case ("heads" | "time_steps" | "short_side", int()) | ("pooling_stat", str()):
            return value
        case "pooling_stat", int() if 1000 <= value <= 1111:  # as JSON and YAML read it
            return str(value)
        case ("tau" | "scale" | "mean" | "std", int() | float()):
            with suppress(OverflowError):
                return float(value)
        case ("image_size", int(side) | [int(side)]):
            return side, side
        case ("image_size", [int(height), int(width)] | [int(), int(height), int(width)]):
            return height, width
        case "binning", str():
            return _BINNINGS.get(value)
        case ("mean" | "std" | "stage_heads" | "class_names", [_, *_]):
            kinds = {"class_names": (str,), "stage_heads": (int,)}.get(setting, (int, float))
            return tuple(value) if all(type(each) in kinds for each in value) else None
    return None
