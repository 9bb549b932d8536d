"""From data, and perhaps a model to start from, to a trained model."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch
from torch import nn

from bishop_hw.errors import InputError
from bishop_hw.reprs import one_line
from bishop_sw.data import Dataset, Preprocessing, open_dataset
from bishop_sw.data.preprocessing import NOUNS
from bishop_sw.data.score import require_classes, require_labels
from bishop_sw.data.sources import shape_of_features
from bishop_sw.models import Model, build, make_spec
from bishop_sw.models.activity import clear_state, keeps_state
from bishop_sw.models.copies import copy_of, require_weights, unwrapped
from bishop_sw.models.inputs import INPUT_SETTINGS, require_unit_scale, sides
from bishop_sw.training.augment import Inputs
from bishop_sw.training.batches import Batches
from bishop_sw.training.classes import adopt_classes
from bishop_sw.training.evaluation import logits_of
from bishop_sw.training.loop import Epoch, fit
from bishop_sw.training.recipe import Recipe
from bishop_sw.training.team import choose_device, join_team

_WIDTH_OF_OWN_MODULES = 64  # only for the default learning rate


@dataclass(frozen=True)
class Training:
    model: Model
    history: list[Epoch]
    samples: int
    """That it learnt from."""
    held_out: list[int]
    """The validation samples, by their place in the data."""

    __repr__ = one_line


def train(
    data: Any,
    model: Model | nn.Module | None = None,
    *,
    arch: str | None = None,
    preprocessing: Preprocessing | None = None,
    split: str | None = None,
    limit: int | None = None,
    device: str | None = None,
    checkpoint: Path | str | None = None,
    **settings: Any,
) -> Training:
    """Train a new `arch`, or fine-tune a copy of `model`, on the training split by default.

    `settings` are fields of `Recipe` and, for a new model, arguments of `make_spec` and any of
    `INPUT_SETTINGS`; None keeps a default. By default a new model is a Max-Former, with the input
    size, normalisation and classes of the data. A bare module takes its input from the data
    likewise. A GPU is used if there is one. Under `torchrun` the processes share each batch, and
    all return the same model.

    `checkpoint` is a file that is renewed after each epoch. The same call resumes from it.
    """
    settings = {name: value for name, value in settings.items() if value is not None}
    recipe = Recipe(**{f.name: settings.pop(f.name) for f in fields(Recipe) if f.name in settings})
    where = choose_device(device)
    require_unit_scale(vars(preprocessing) if preprocessing else {})
    if isinstance(model, Model):
        preprocessing = preprocessing or model.preprocessing

    def open_data(preprocessing: Preprocessing | None) -> Dataset:
        return open_dataset(
            data, preprocessing, split=split, default_split="train", limit=limit, learning=True
        )

    if preprocessing is None:
        inputs = {name: settings.pop(name) for name in INPUT_SETTINGS if name in settings}
        require_unit_scale(inputs)
        if "image_size" in inputs:
            inputs["height"], inputs["width"] = sides(inputs.pop("image_size"))
        shape = None
        if (kind := inputs.pop("kind", None)) in ("features", "sequence"):
            shape = shape_of_features(data, kind, split=split, default_split="train", limit=limit)
        own = open_data(shape).derive_preprocessing(time_steps=settings.get("time_steps"))
        if kind not in (None, own.kind):
            raise InputError(f"The data is of the kind {own.kind!r}, not {kind!r}. Leave out kind.")
        # The built-in networks take every axis, also those of one entry.
        preprocessing = replace(own, axes="" if model is None else own.axes, **inputs)
        if model is not None:
            settings.pop("time_steps", None)  # a module has its own; this one was for the binning
    dataset = open_data(preprocessing)
    preprocessing = dataset.preprocessing
    require_labels(dataset)

    if model is None:
        student = _new_model(arch, preprocessing, dataset.class_count, recipe.seed, settings)
    else:
        classes = settings.pop("classes", None)
        student = _copy_to_tune(model, preprocessing, arch, settings)
        if student.spec and classes is None and dataset.class_count == student.spec.classes:
            dataset.check_classes(student.spec.classes)
        student = adopt_classes(student, dataset, classes, recipe.seed)
    with torch.no_grad():
        logits = logits_of(student, dataset.take([0])[0])
    require_classes(dataset.class_count, logits.shape[1])
    student.weight_bits = recipe.weight_bits or student.weight_bits

    width = student.spec.widths[-1] if student.spec else _WIDTH_OF_OWN_MODULES
    usual_rate = 0.64 / max(width, 32) / (1 if model is None else 5)
    if recipe.learning_rate is None:
        recipe = replace(recipe, learning_rate=usual_rate)
    path = None if checkpoint is None else Path(checkpoint).expanduser()
    with join_team(where) as team:
        batches = Batches(dataset, recipe, team)
        feed = Inputs(student.preprocessing, logits.shape[1], recipe, team)
        history = fit(student, batches, feed, recipe, team, path)
    return Training(student, history, len(batches.kept), batches.held_out.tolist())


def _copy_to_tune(
    model: Model | nn.Module,
    preprocessing: Preprocessing,
    arch: str | None,
    settings: dict[str, Any],
) -> Model:
    model = model if isinstance(model, Model) else Model(model, None, preprocessing)
    if arch is not None and (model.spec is None or arch != model.spec.arch):
        settings = settings | {"arch": arch}
    if settings:
        raise InputError(
            f"Fine-tuning cannot set {', '.join(settings)}. Leave that out, or leave out the "
            "model to train a new one."
        )
    require_weights(model.network, lazy_will_do=True)
    network = copy_of(unwrapped(model.network)).float().cpu().eval()
    _require_trainable(network)
    if any(map(keeps_state, network.modules())):
        # For good: snnTorch's own reset goes by a list of instances, which has no copies.
        network.register_forward_pre_hook(clear_state)
    return replace(model, network=network, preprocessing=preprocessing)


def _require_trainable(network: nn.Module) -> None:
    if not any(weight.requires_grad for weight in network.parameters()):
        raise InputError("All of the module's weights are frozen. Call requires_grad_() on it.")
    for name, weight in network.named_parameters():
        if not weight.is_leaf:
            raise InputError(
                f"{name!r} is in TorchScript, whose copy cannot be trained. Give the module that "
                "it was made from."
            )


def _new_model(
    arch: str | None,
    preprocessing: Preprocessing,
    classes: int,
    seed: int,
    settings: dict[str, Any],
) -> Model:
    events = not preprocessing.still
    from_data = {
        "in_channels": preprocessing.channels,
        "classes": classes,
        "side": preprocessing.width,
        "time_steps": preprocessing.time_steps if events else None,
    }
    spec = make_spec(arch or f"maxformer_{'dvs' if events else 'cifar'}", **from_data | settings)
    if events != (spec.dataset == "dvs"):
        raise InputError(
            f"The data holds {NOUNS[preprocessing.kind]}, which {spec.arch} does not take. "
            f"Choose {'a' if events else 'no'} `_dvs` architecture."
        )
    if events and spec.time_steps != preprocessing.time_steps:
        raise InputError(f"The data has {preprocessing.time_steps} steps. Leave out time_steps.")
    return Model(build(spec, seed), spec, preprocessing)
