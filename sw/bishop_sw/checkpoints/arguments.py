"""What the arguments that a training script saved say about a model."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from bishop_sw.models.families import VARIANTS

_HOMES = ("args", "hyper_parameters", "hparams", "config", "cfg", "opt")
_NAMES = {
    "heads": ("num_heads", "heads"),
    "time_steps": ("time_step", "time_steps", "T", "timesteps", "num_steps"),
    "tau": ("tau",),
    "pooling_stat": ("pooling_stat",),
    "dvs_mode": ("dvs_mode",),
    "stage_heads": ("stage_heads", "num_heads"),
    "image_size": ("img_size", "image_size", "input_size"),
    "mean": ("mean",),
    "std": ("std",),
    "binning": ("binning", "split_by"),
    "class_names": ("class_names", "classes"),
}
_DATA_NAMES = ("dataset", "data_path", "data_dir")
_MODEL_NAMES = ("model", "arch", "model_name")
_BINNINGS = {"number": "count", "count": "count", "time": "time"}


def arguments_in(stored: Mapping[Any, Any]) -> dict[str, Any]:
    """Those of the usual entries, then of their sections, then values beside the weights."""
    homes = [_as_mapping(stored.get(name)) for name in _HOMES]
    sections = [_as_mapping(value) for home in homes for value in home.values()]
    found: dict[str, Any] = {}
    for source in (*homes, *sections, stored):
        for name, value in source.items():
            if isinstance(name, str) and isinstance(value, str | int | float | list | tuple):
                found.setdefault(name.replace("-", "_"), value)
    return found


def saved_settings(arch: str, arguments: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """For each setting that the authors' model heeds, its values by the argument's name."""
    variant, events = VARIANTS[arch], arch.endswith("_dvs")
    unheeded = {*variant.ignores, *variant.inert, *(("mean", "std") if events else ("binning",))}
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


def data_name(arguments: Mapping[str, Any]) -> str:
    return _text(arguments, _DATA_NAMES)


def model_name(arguments: Mapping[str, Any]) -> str:
    return re.sub("[-_]", "", _text(arguments, _MODEL_NAMES))


def _text(arguments: Mapping[str, Any], names: tuple[str, ...]) -> str:
    return " ".join(each for name in names if isinstance(each := arguments.get(name), str)).lower()


def _as_mapping(value: Any) -> Mapping[Any, Any]:
    return value if isinstance(value, Mapping) else getattr(value, "__dict__", {})


def _meaning(setting: str, value: Any) -> Any:
    """None unless `value` has the setting's form: a script may mean something else by the name."""
    match setting, value:
        case "dvs_mode", bool():
            return value
        case _, bool():
            return None
        case ("heads" | "time_steps", int()) | ("pooling_stat", str()):
            return value
        case ("tau" | "mean" | "std", int() | float()):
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
