"""Which samples train and which test, and whether they can."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bishop_hw.errors import InputError
from bishop_sw.data.samples import UNLABELLED, Labels
from bishop_sw.training.validation import Indices, digest, hold_out_by_class, shuffled

log = logging.getLogger(__name__)

Labelled = tuple[NDArray[np.generic], Labels]

FEWEST_TRAINING, FEWEST_TESTING = 20, 10
_HELD_OUT = 5  # one sample in so many


def drawn(samples: int, limit: int | None) -> Indices:
    """A fixed draw from all over data that may be sorted by class, in the data's order."""
    if limit is not None and limit < 1:
        raise InputError(f"The limit is {limit}. Give 1 or more.")
    return np.sort(shuffled(samples)[:limit])


def hold_out(x: NDArray[np.generic], y: Labels) -> tuple[Indices, Indices]:
    """Training and test samples: a fixed fifth of each class tests. Repeats are left out."""
    distinct = np.sort(np.unique(_digests(x), return_index=True)[1])
    if repeats := len(x) - len(distinct):
        log.warning("%d sample(s) repeat another, and are left out.", repeats)
    kept, held = hold_out_by_class(y[distinct], _HELD_OUT)
    return distinct[kept], distinct[held]


def require_usable(train: Labelled, test: Labelled, names: Sequence[str] = ()) -> None:
    """`names` are those of the classes that the data declares."""
    (x, y), (test_x, test_y) = train, test
    if unlabelled := np.count_nonzero(np.concatenate([y, test_y]) == UNLABELLED):
        raise InputError(
            f"{unlabelled:,} samples have no labels, or the label -1. Give class folders, or an "
            ".npz whose `y` numbers the classes from 0."
        )
    if len(y) < FEWEST_TRAINING or len(test_y) < FEWEST_TESTING:
        raise InputError(
            f"Too few samples: {len(y)} to train on and {len(test_y)} to test on. A probe needs "
            f"{FEWEST_TRAINING} and {FEWEST_TESTING}, so {FEWEST_TESTING * _HELD_OUT} in data "
            "without a test split, and thousands for a good score. Give more, or raise the limit."
        )
    classes = np.arange(max(len(names), y.max() + 1, test_y.max() + 1))
    if len(empty := np.setdiff1d(classes, y)):
        raise InputError(
            f"{_named(empty, names)} has no training samples. Give some, raise the limit, or "
            "number the classes from 0 without gaps."
        )
    if len(classes) < 2:
        raise InputError("All samples are of one class. Give two classes or more.")
    if shared := np.isin(_digests(test_x), _digests(x)).sum():
        raise InputError(
            f"The splits overlap: {shared:,} of the {len(test_y):,} test samples are training "
            "samples too, which would inflate the accuracy. Remove them, or give one split alone, "
            "of which a fifth is then held out."
        )
    if len(untested := np.setdiff1d(classes, test_y)):
        log.warning("%s has no test samples, so the accuracy omits it.", _named(untested, names))


def _named(classes: Labels, names: Sequence[str]) -> str:
    name = names[classes[0]] if classes[0] < len(names) else classes[0]
    return f"Class {name}" + (f", like {len(classes) - 1:,} more," if len(classes) > 1 else "")


def _digests(x: NDArray[np.generic]) -> NDArray[np.bytes_]:
    return np.array([digest(sample) for sample in x], "S32")
