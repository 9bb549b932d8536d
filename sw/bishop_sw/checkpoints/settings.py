"""The settings that tensors cannot tell: from the user, the saved arguments, or the authors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from bishop_hw.errors import InputError
from bishop_sw.checkpoints.arguments import other_neurons, saved_settings, saved_short_side
from bishop_sw.data import Preprocessing
from bishop_sw.models.families import OPTIONS, VARIANTS, make_spec
from bishop_sw.models.inputs import (
    INPUT_SETTINGS,
    make_preprocessing,
    network_side,
    require_unit_scale,
)
from bishop_sw.models.spec import Spec

NETWORK_SETTINGS = ("heads", "time_steps", "tau", "scale", "mixers", *OPTIONS)
SETTINGS = (*NETWORK_SETTINGS, *INPUT_SETTINGS)
DEFAULT, SAVED = "the default", "the checkpoint's args"


@dataclass(frozen=True)
class Assumption:
    value: Any
    source: str


class Settled(NamedTuple):
    spec: Spec
    preprocessing: Preprocessing
    assumed: dict[str, Assumption]
    """Each setting that the user did not give."""
    warnings: list[str]


def settle(
    arch: str,
    structure: Mapping[str, Any],
    arguments: Mapping[str, Any],
    given: Mapping[str, Any],
    defaults: Mapping[str, Any],
) -> Settled:
    """`structure` is what the tensors tell. `defaults` take the place of the authors' values."""
    for name in (structure.keys() & given.keys()) - {"mixers"}:
        if _listed(given[name]) != _listed(structure[name]):
            raise InputError(
                f"{name} is {given[name]}, and the tensors say {structure[name]}. Leave it out."
            )
    chosen, warnings = {**defaults, **given}, []
    spec, rule = configure(arch, structure, chosen)
    saved = {}
    for name, values in saved_settings(arch, arguments).items():
        (argument, value), *others = values.items()
        if name in given:
            if name in NETWORK_SETTINGS and _listed(given[name]) != _listed(value):
                warnings.append(f"{name} is set to {given[name]}; training had {argument}={value}.")
            continue
        if differing := [f"{other}={each}" for other, each in others if each != value]:
            warnings.append(
                f"The checkpoint's args have both {argument}={value} and {differing[0]}. Took the "
                f"first for {name}; set it if the model used the other."
            )
        try:
            if structure.get(name, value) != value:
                raise InputError(f"The tensors say {structure[name]}.")
            require_unit_scale({name: value})
            spec, rule = configure(arch, structure, chosen | {name: value})
            check_class_names(spec, {name: value})
        except (ValueError, OverflowError) as error:
            raise InputError(
                f"The checkpoint's args have {argument}={value}, which does not fit this {arch}. "
                f"{error} Set {name} to overrule the args."
            ) from error
        chosen[name] = saved[name] = value
    if others_named := other_neurons(arguments, bool(spec.taus)):
        warnings.append(
            f"The checkpoint's args have {' and '.join(others_named)}, and {arch} has no such "
            "neurons. If the model heeded that, it is another network: --check tells."
        )
    side = min(rule.height, rule.width)
    short = saved_short_side(arguments, side) if rule.kind == "image" else None
    if short and short != (rule.short_side or side) and "short_side" not in chosen:
        saved["short_side"] = short
        spec, rule = configure(arch, structure, chosen | saved)
    assumed = {
        name: Assumption(value, SAVED if name in saved else DEFAULT)
        for name, value in _open_settings(spec, rule).items()
        if name not in given and (name == "mixers" or name not in structure)
    }
    guessed = {name for name, each in assumed.items() if each.source == DEFAULT}
    return Settled(spec, rule, assumed, warnings + VARIANTS[arch].warnings(spec, guessed))


def configure(
    arch: str, structure: Mapping[str, Any], settings: Mapping[str, Any]
) -> tuple[Spec, Preprocessing]:
    network = {name: settings[name] for name in NETWORK_SETTINGS if name in settings}
    spec = make_spec(arch, side=network_side(settings), **{**structure, **network})
    inputs = {name: settings[name] for name in INPUT_SETTINGS if name in settings}
    return spec, make_preprocessing(spec, **inputs)


def check_names(settings: Mapping[str, Any]) -> None:
    if unknown := sorted(settings.keys() - set(SETTINGS)):
        raise InputError(
            f"Unknown setting {', '.join(unknown)}. Widths, depths and classes come from the "
            f"tensors; the settings are {', '.join(SETTINGS)}."
        )


def check_class_names(spec: Spec, settings: Mapping[str, Any]) -> None:
    if (count := len(settings.get("class_names", ()))) not in (0, spec.classes):
        raise InputError(f"The model has {spec.classes} classes, not {count}. Give each a name.")


def _listed(value: Any) -> Any:
    return list(value) if isinstance(value, tuple) else value


def _open_settings(spec: Spec, preprocessing: Preprocessing) -> dict[str, Any]:
    variant = VARIANTS[spec.arch]
    values: dict[str, Any] = {"time_steps": spec.time_steps}
    if not spec.taus:
        values["tau"] = spec.tau
    if variant.attention_widths(spec):
        values["heads"] = spec.heads
    if "stage_heads" in spec.options:
        values["stage_heads"] = spec.options["stage_heads"]
    if "heads" in values or "stage_heads" in values:
        values["scale"] = spec.scale
    values = {name: value for name, value in values.items() if name not in variant.inert}
    values |= variant.open_choices(spec)
    values["image_size"] = (preprocessing.height, preprocessing.width)
    if preprocessing.class_names:
        values["class_names"] = preprocessing.class_names
    if preprocessing.first_row != "stored":
        values["first_row"] = preprocessing.first_row
    if preprocessing.kind == "events":
        return values | {"binning": preprocessing.binning, "dvs128_axes": preprocessing.dvs128_axes}
    if preprocessing.short_side is not None:
        values["short_side"] = preprocessing.short_side
    return values | {"mean": preprocessing.mean, "std": preprocessing.std}
