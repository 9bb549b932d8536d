"""The images or recordings that a model's probe trains and tests on."""

import logging
import os
from collections.abc import Sized
from typing import Any

from bishop_hw.errors import InputError
from bishop_sw.data import Dataset, open_dataset
from bishop_sw.data.dataset import Batch
from bishop_sw.data.storage import progress
from bishop_sw.methods.probe import splits
from bishop_sw.methods.probe.backbone import Backbone
from bishop_sw.methods.probe.tokens import require_size

log = logging.getLogger(__name__)

USUAL_LIMIT = 10_000


def sample_splits(
    backbone: Backbone, data: Any, test: Any, split: str | None, limit: int | None
) -> tuple[Batch, Batch]:
    """Tests on `test`, or on the data's own test split, or else on a fifth of the samples."""
    rule, limit = backbone.model.preprocessing, USUAL_LIMIT if limit is None else limit

    def opened(source: Any, **choice: Any) -> Dataset:
        ends = isinstance(source, Sized | os.PathLike)  # a stream may not
        return open_dataset(source, rule, limit=None if ends else limit, **choice)

    training, testing = opened(data, split=split, default_split="train"), None
    if test is not None:
        testing = opened(test)
    elif split is None and _is_path(data):
        testing = opened(data)
        if (len(testing), testing.name(0)) == (len(training), training.name(0)):
            testing = None

    def draw(dataset: Dataset) -> Batch:
        require_size(min(len(dataset), limit), backbone.grid, backbone.channels)
        return dataset.take(progress("Reading samples", splits.drawn(len(dataset), limit)))

    x, y = train = draw(training)
    if testing is None:
        train, tested = ((x[part], y[part]) for part in splits.hold_out(x, y))
    else:
        names, others = training.given_class_names, testing.given_class_names
        if names and others and names != others:
            raise InputError(
                "The test data has other classes than the training data. Give the same."
            )
        tested = draw(testing)
    splits.require_usable(train, tested, training.class_names)
    spec, names = backbone.model.spec, training.given_class_names
    if spec and not names and training.class_count < spec.classes:
        log.warning(
            "The data has no class above %d, and the model has %d classes. The probe learns the "
            "data's.",
            *(training.class_count - 1, spec.classes),
        )
    return train, tested


def _is_path(data: Any) -> bool:
    return isinstance(data[0] if isinstance(data, list | tuple) else data, str | os.PathLike)
