"""Getting a model: from a file, from a module of one's own, or by training."""

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import nn

from bishop import calibration
from bishop.api.outputs import AnyPath, as_path, guarded
from bishop_hw.errors import InputError
from bishop_hw.file_kinds import Kind
from bishop_sw import models, tracing, training
from bishop_sw.checkpoints import SETTINGS, import_checkpoint
from bishop_sw.checkpoints.nir import write_nir
from bishop_sw.data import Preprocessing
from bishop_sw.models import Model
from bishop_sw.models.copies import require_weights
from bishop_sw.models.inputs import require_unit_scale
from bishop_sw.models.pruned import attention_layers
from bishop_sw.models.traced.network import TracedNetwork

logger = logging.getLogger(__name__)

AnyModel = Model | nn.Module | AnyPath


def load_model(path: AnyPath, arch: str | None = None, **settings: Any) -> Model:
    """A checkpoint or a model file with its preprocessing. The arguments are those of `load`."""
    return import_checkpoint(Path(path), arch, **settings).model


def save_model(
    model: Model | nn.Module,
    path: AnyPath,
    *,
    preprocessing: Preprocessing | None = None,
    example: Any = None,
) -> None:
    """Write a model file. Of a module of your own, it holds the traced graph, and no code.

    The graph is checked against the module on samples of the data `example`, or else on noise.
    """
    models.save_model(storable(as_model(model, preprocessing), example), Path(path))


@guarded(path=Kind.NIR)
def export_nir(
    model: AnyModel,
    path: AnyPath,
    *,
    step_seconds: float = 1e-4,
    preprocessing: Preprocessing | None = None,
    example: Any = None,
) -> None:
    """Write a NIR graph, for steps of `step_seconds`. The other arguments are `save_model`'s."""
    model = as_model(model, preprocessing)
    if model.pafs:
        raise InputError("NIR cannot express a PAFS head. Give the model from before robustify.")
    ranged, samples = _with_examples(model, example)
    graph, rule = tracing.capture(ranged, samples, raw=False), model.preprocessing
    write_nir(graph, rule if example is None else ranged.preprocessing, as_path(path), step_seconds)


def prunable(model: Model, ecp: bool, tokens: bool) -> Model:
    """A module of the user's own becomes its traced graph, if only that can be pruned so."""
    if tokens or (ecp and not attention_layers(model.network)):
        return storable(model)
    return model


def storable(model: Model, example: Any = None) -> Model:
    """A module of the user's own becomes its traced graph. Any other model stays as it is."""
    if model.spec or isinstance(model.network, TracedNetwork):
        return model
    ranged, samples = _with_examples(model, example)
    traced = tracing.without_code(ranged, samples)
    return replace(traced, preprocessing=model.preprocessing) if example is None else traced


def _with_examples(model: Model, data: Any) -> tuple[Model, NDArray[np.uint8]]:
    if data is not None:
        model, data = calibration.ranged(model, data)
        return model, calibration.samples(data, model.preprocessing, count=2)
    rule = model.preprocessing
    if rule.real and not rule.low:  # any range serves for noise
        model = replace(model, preprocessing=replace(rule, low=(0,), high=(1,)))
    levels = 3 if rule.kind == "events" else 256
    return model, np.random.default_rng(0).integers(0, levels, (2, *rule.shape), np.uint8)


def as_model(model: AnyModel, preprocessing: Preprocessing | None = None) -> Model:
    """A bare module needs `preprocessing`; any other model has its own, which it replaces."""
    require_unit_scale(vars(preprocessing) if preprocessing else {})
    if isinstance(model, str | os.PathLike):
        model = load_model(model)
    if isinstance(model, Model):
        return replace(model, preprocessing=preprocessing or model.preprocessing)
    if not isinstance(model, nn.Module):
        raise InputError(
            f"A model cannot be a {type(model).__name__}. Give a Model, a torch module or a path."
        )
    if preprocessing is None:
        raise InputError(
            "A bare module does not say how its input is sized and normalised. Give "
            "preprocessing=bishop.Preprocessing(...), or open its file with bishop.load_model."
        )
    require_weights(model)
    return Model(model, None, preprocessing)


@guarded(checkpoint=Kind.CHECKPOINT)
def train(
    model: AnyModel | None = None,
    *,
    data: Any,
    split: str | None = None,
    limit: int | None = None,
    preprocessing: Preprocessing | None = None,
    **settings: Any,
) -> training.Training:
    """Train a new model, or a copy of `model`. `settings` are the options of `bishop train`.

    With `checkpoint=PATH`, the run keeps its state there, and the same call resumes it.
    """
    if isinstance(model, str | os.PathLike):
        chosen = {name: settings.pop(name) for name in ("arch", *SETTINGS) if name in settings}
        model = load_model(model, **chosen)
    elif not isinstance(model, nn.Module | None):
        model = as_model(model)
    if isinstance(model, Model) and model.pafs:
        logger.warning("Training changes the spikes, so the PAFS head is dropped. Robustify again.")
        model = replace(model, pafs=None)
    return training.train(
        data, model, preprocessing=preprocessing, split=split, limit=limit, **settings
    )
