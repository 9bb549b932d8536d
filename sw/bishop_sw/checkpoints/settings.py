"""The settings that tensors cannot tell: from the user, the saved arguments, or the authors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bishop_hw.errors import InputError
from bishop_sw.data import Preprocessing
from bishop_sw.models.families import VARIANTS, make_spec
from bishop_sw.models.inputs import INPUT_SETTINGS, make_preprocessing
from bishop_sw.models.spec import Spec

NETWORK_SETTINGS = ("heads", "time_steps", "tau", "scale", "mixers")
SETTINGS = (*NETWORK_SETTINGS, *INPUT_SETTINGS)
DEFAULT = "the default"

_ARGUMENT_NAMES = {
    "heads": ("num_heads",),
    "time_steps": ("time_step", "time_steps", "T"),
    "image_size": ("img_size", "input_size"),
    "mean": ("mean",),
    "std": ("std",),
}
_DATA_NAMES = ("dataset", "data_path", "data_dir")


@dataclass(frozen=True)
class Assumption:
    value: Any
    source: str


def settle(
    arch: str, structure: Mapping[str, Any], arguments: Mapping[str, Any], given: Mapping[str, Any]
) -> tuple[Spec, Preprocessing, dict[str, Assumption]]:
    """The spec and preprocessing, and each setting in them that the user did not give."""
    spec, preprocessing = configure(arch, structure, given)
    saved: dict[str, Any] = {}
    for name, value in _saved_settings(spec, arguments).items():
        if name not in given:
            try:
                spec, preprocessing = configure(arch, structure, {**given, **saved, name: value})
            except (ValueError, TypeError, OverflowError, RuntimeError):
                continue  # the script had an argument of that name and another meaning
            saved[name] = value
    assumed = {
        name: Assumption(value, "the checkpoint's args" if name in saved else DEFAULT)
        for name, value in _open_settings(spec, preprocessing).items()
        if name not in given
    }
    return spec, preprocessing, assumed


def configure(
    arch: str, structure: Mapping[str, Any], settings: Mapping[str, Any]
) -> tuple[Spec, Preprocessing]:
    network = {name: settings[name] for name in NETWORK_SETTINGS if name in settings}
    spec = make_spec(arch, **{**structure, **network})
    inputs = {name: settings[name] for name in INPUT_SETTINGS if name in settings}
    return spec, make_preprocessing(spec, **inputs)


def check_names(settings: Mapping[str, Any]) -> None:
    if unknown := sorted(settings.keys() - set(SETTINGS)):
        raise InputError(
            f"Unknown setting {', '.join(unknown)}. Widths, depths and classes come from the "
            f"tensors; the settings are {', '.join(SETTINGS)}."
        )


def _saved_settings(spec: Spec, arguments: Mapping[str, Any]) -> dict[str, Any]:
    saved = {
        setting: arguments[name]
        for setting, names in _ARGUMENT_NAMES.items()
        for name in reversed(names)
        if arguments.get(name) is not None and setting not in VARIANTS[spec.arch].ignores
    }
    # The authors read CIFAR10-DVS through SpikingJelly, which turns it.
    data = " ".join(each for name in _DATA_NAMES if isinstance(each := arguments.get(name), str))
    if spec.dataset == "dvs" and re.search("cifar[-_]?10", data, re.IGNORECASE):
        saved["dvs128_axes"] = "spikingjelly"
    return saved


def _open_settings(spec: Spec, preprocessing: Preprocessing) -> dict[str, Any]:
    values: dict[str, Any] = {"time_steps": spec.time_steps, "tau": spec.tau}
    variant = VARIANTS[spec.arch]
    if variant.attention_widths(spec):
        values |= {"heads": spec.heads, "scale": spec.scale}
    values |= variant.open_choices(spec)
    values["image_size"] = (preprocessing.height, preprocessing.width)
    if preprocessing.kind == "events":
        return values | {"binning": preprocessing.binning, "dvs128_axes": preprocessing.dvs128_axes}
    if preprocessing.short_side is not None:
        values["short_side"] = preprocessing.short_side
    return values | {"mean": preprocessing.mean, "std": preprocessing.std}
