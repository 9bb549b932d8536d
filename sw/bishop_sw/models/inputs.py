"""How the authors prepare each variant's input."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from bishop_hw.errors import InputError
from bishop_sw.data import Preprocessing
from bishop_sw.models.families import variant_of
from bishop_sw.models.spec import Spec

_MOST_STATISTIC = 2
_FROM_SPEC = ("axes", "channels", "height", "width", "time_steps")

INPUT_SETTINGS = (
    "image_size",
    *(f.name for f in fields(Preprocessing) if f.name not in _FROM_SPEC),
)


def make_preprocessing(spec: Spec, **settings: Any) -> Preprocessing:
    """The authors' preprocessing, changed by any of `INPUT_SETTINGS`; None keeps their value."""
    given = {name: value for name, value in settings.items() if value is not None}
    data = variant_of(spec.arch).for_classes(spec.classes).data
    height, width = sides(given.pop("image_size", data.side))
    usual: dict[str, Any] = {"kind": "image"}
    kinds = ("events", "sequence") if spec.dataset == "dvs" else ("image", "features")
    if (kind := given.get("kind", kinds[0])) not in kinds:
        raise InputError(f"{spec.arch} cannot take the kind {kind!r}. Give {' or '.join(kinds)}.")
    if spec.dataset == "dvs":
        usual = {"kind": "events", "time_steps": spec.time_steps}
    elif spec.in_channels == data.channels and kind == "image":
        usual["mean"], usual["std"] = data.mean, data.std
    if data.short_side and min(height, width) <= data.side:
        usual["short_side"] = min(height, width) * data.short_side // data.side
    return Preprocessing(channels=spec.in_channels, height=height, width=width, **usual | given)


def network_side(settings: Mapping[str, Any]) -> int | None:
    """The `side` for `make_spec`, if input settings give one."""
    return None if settings.get("image_size") is None else sides(settings["image_size"])[1]


def require_unit_scale(settings: Mapping[str, Any]) -> None:
    """For values that come in now. Stored models keep theirs, and features have any scale."""
    for name in () if settings.get("kind") in ("features", "sequence") else ("mean", "std"):
        values = settings.get(name)
        array = np.atleast_1d(() if values is None else values)
        if array.dtype.kind in "iuf" and (abs(array) > _MOST_STATISTIC).any():
            scaled = " ".join(f"{value / 255:.4g}" for value in array.flat)
            raise InputError(
                f"{name} is {values}, which is on the scale of 0..255, and pixels are scaled to "
                f"0..1 first. Divide both mean and std by 255: {name} becomes {scaled}."
            )


def sides(image_size: Any) -> tuple[int, int]:
    match image_size:
        case int(side) | [int(side)]:
            return side, side
        case [int(height), int(width)]:
            return height, width
    raise InputError(f"image_size is {image_size!r}. Give one side, or a height and a width.")
