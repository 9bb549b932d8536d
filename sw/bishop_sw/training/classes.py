"""Fitting a trained model's last layer to the classes of new data."""

import logging
from dataclasses import replace

from torch import nn

from bishop_hw.errors import InputError
from bishop_sw.data import Dataset
from bishop_sw.models import Model, build

logger = logging.getLogger(__name__)


def adopt_classes(model: Model, dataset: Dataset, classes: int | None, seed: int) -> Model:
    """`model` with the data's class names, and with a new head if its classes are others.

    Labels without names are taken for the model's own, unless they exceed them or `classes` is
    given. A module of the user's own keeps its head.
    """
    known, names = model.preprocessing.class_names, dataset.given_class_names
    spec = model.spec
    if spec is None and classes is not None:
        raise InputError("classes cannot resize a module of your own. Replace its last layer.")
    if spec is not None and classes is None:
        renamed = names and (names != known if known else dataset.class_count != spec.classes)
        if renamed or dataset.class_count > spec.classes:
            classes = dataset.class_count
    if spec is None or classes is None:
        return replace(
            model, preprocessing=replace(model.preprocessing, class_names=names or known)
        )

    logger.info("A new head for %d classes replaces the one for %d.", classes, spec.classes)
    spec = replace(spec, classes=classes)
    network = build(spec, seed)
    weights = model.network.state_dict()
    for path, layer in network.named_modules():
        if isinstance(layer, nn.Linear):
            weights.update(layer.state_dict(prefix=f"{path}."))
    network.load_state_dict(weights)
    preprocessing = replace(model.preprocessing, class_names=names)
    return replace(model, network=network, spec=spec, preprocessing=preprocessing)
