"""From a NIR graph to a model, with the settings that the format leaves open."""

import json
from collections.abc import Mapping
from math import isfinite, prod
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from bishop_hw.errors import InputError
from bishop_sw import headers
from bishop_sw.checkpoints.nir.exporters import EXPORTERS
from bishop_sw.checkpoints.nir.files import Entry, read_entries
from bishop_sw.checkpoints.nir.layers import Layers
from bishop_sw.checkpoints.settings import DEFAULT, Assumption
from bishop_sw.data import Preprocessing
from bishop_sw.models import Model
from bishop_sw.models.inputs import INPUT_SETTINGS, sides
from bishop_sw.models.traced.network import TracedNetwork

NIR_SETTINGS = ("exporter", "step_seconds", "reset")
"""Beside `time_steps` and those of the input."""
IN_THE_FILE = "the file's metadata"
_DEFAULTS = {"kind": "events", "binning": "time", "exporter": "nir"}
_INPUT_AXES = {"Conv1d": 2, "Conv2d": 3, "SumPool2d": 3, "AvgPool2d": 3}
_NO_EXPORTER = (
    "The neurons follow NIR's equations, and those of each library differ a little. To follow the "
    "one that wrote the file, give --exporter."
)


def read_nir(
    path: Path, given: Mapping[str, Any]
) -> tuple[Model, dict[str, Assumption], list[str]]:
    """The model, the settings that were not `given`, and warnings."""
    if foreign := given.keys() - {*NIR_SETTINGS, "time_steps", *INPUT_SETTINGS}:
        raise InputError(f"{path} is NIR, which has no {', '.join(sorted(foreign))}. Leave it out.")
    entries, metadata = read_entries(path)
    try:
        stored = _stored_settings(metadata)
        settings: dict[str, Any] = _DEFAULTS | stored | dict(given)
        if (way := EXPORTERS.get(settings["exporter"])) is None:
            raise InputError(f"exporter is {settings['exporter']!r}. Give {', '.join(EXPORTERS)}.")
        settings = {"step_seconds": way.seconds, "reset": way.reset} | settings
        rule = _preprocessing(path, entries, settings)
        layers = Layers(rule, settings["time_steps"], way, *_neuron_settings(settings))
        network = TracedNetwork.of(layers.graph(path, entries))
    except InputError:
        raise
    except (*headers.FAULTS, IndexError, RuntimeError, ZeroDivisionError) as error:
        raise InputError(
            f"{path} is no valid network ({headers.describe(error)}). Export it again."
        ) from error
    if len(rule.class_names) not in (0, network.classes):
        raise InputError(f"{path} has {network.classes} classes. Give a name for each.")
    assumed = {
        name: Assumption(settings[name], IN_THE_FILE if name in stored else DEFAULT)
        for name in ("time_steps", "kind", "binning", *NIR_SETTINGS)
        if settings[name] is not None and name not in given
    }
    caveat = way.caveat if "exporter" in given or stored else _NO_EXPORTER
    return Model(network, None, rule), assumed, [*layers.warnings, *filter(None, [caveat])]


def _stored_settings(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """NIR leaves these to the reader, so only our own files have them."""
    return dict(json.loads(metadata.get("bishop", "{}")))


def _neuron_settings(settings: Mapping[str, Any]) -> tuple[float | None, bool]:
    seconds, reset = settings.get("step_seconds"), settings["reset"]
    if seconds is not None and not (
        isinstance(seconds, Real) and isfinite(seconds) and float(seconds) > 0
    ):
        raise InputError(f"step_seconds is {seconds!r}. Give a number above zero, such as 0.001.")
    if reset not in ("hard", "subtract"):
        raise InputError(f"reset is {reset!r}. Give hard or subtract.")
    return None if seconds is None else float(seconds), reset == "subtract"


def _preprocessing(path: Path, entries: list[Entry], settings: Mapping[str, Any]) -> Preprocessing:
    if "time_steps" not in settings:
        raise InputError(
            f"{path} is NIR, which does not say how many steps a sample has. Give --time-steps, as "
            "the network was trained."
        )
    shape = _input_shape(entries)
    if "image_size" in settings:
        height, width = sides(settings["image_size"])
        channels, rest = divmod(prod(shape), height * width)
        if rest or shape not in ([prod(shape)], [channels, height, width]):
            raise InputError(
                f"{path} takes inputs of shape {tuple(shape)}, which are no maps of {height}x"
                f"{width}. Leave out image_size."
            )
        shape = [channels, height, width]
    if not 0 < len(shape) <= 3:
        raise InputError(
            f"{path} takes inputs of shape {tuple(shape)}. Export it with 1 to 3 axes."
        )
    chosen = {name: settings[name] for name in INPUT_SETTINGS if name in settings}
    chosen.pop("image_size", None)
    if chosen["kind"] in ("events", "sequence"):
        shape.insert(0, settings["time_steps"])
    return Preprocessing.for_shape(shape=shape, **chosen)


def _input_shape(entries: list[Entry]) -> list[int]:
    """Less the axes of samples and steps, which exporters leave in. The first weights show them."""
    shape = [int(size) for size in np.ravel(entries[0].node.input_type["input"])]
    for position, entry in enumerate(entries):
        if entry.kind in _INPUT_AXES:
            return shape[-_INPUT_AXES[entry.kind] :]
        if entry.kind in ("Affine", "Linear"):
            ends = (shape[start:] for start in range(len(shape)))
            fitting = [end for end in ends if prod(end) == entry.node.weight.shape[-1]] or [shape]
            is_map = any(earlier.kind == "Flatten" for earlier in entries[:position])
            return fitting[0][-3:] if is_map and len(fitting[-1]) > 1 else fitting[-1]
    return shape
