"""The three sets of samples that a calibration needs, and what makes them unfit."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bishop_hw.errors import InputError
from bishop_sw.data import Dataset, Preprocessing, open_dataset
from bishop_sw.data.score import require_classes, require_labels
from bishop_sw.data.splits import MissingSplitError
from bishop_sw.data.storage import progress
from bishop_sw.training.validation import digest, hold_out

log = logging.getLogger(__name__)

TRAINING, VALIDATION, TEST = "training", "validation", "test"
FEWEST_SAMPLES = {TRAINING: 16, VALIDATION: 5, TEST: 5}
HELD_OUT = 0.2
_LISTED_CLASSES = 8


@dataclass(frozen=True, eq=False)
class Split:
    """Some samples of a data set, with the label and a digest of the frames of each."""

    dataset: Dataset
    indices: NDArray[np.int64]
    labels: NDArray[np.int64]
    digests: NDArray[np.bytes_]

    @staticmethod
    def of(dataset: Dataset) -> "Split":
        require_labels(dataset)
        labels, digests = [], []
        for index in progress("Reading", range(len(dataset))):
            frames, label = dataset[index]
            labels.append(label)
            digests.append(digest(frames))
        return Split(dataset, np.arange(len(dataset)), np.array(labels), np.array(digests))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, chosen: NDArray[Any]) -> "Split":
        return Split(self.dataset, self.indices[chosen], self.labels[chosen], self.digests[chosen])

    def draw(self, count: int) -> NDArray[np.uint8]:
        """A fixed draw from all over the split, which may be sorted by class."""
        return self.dataset.take(np.random.RandomState(0).permutation(self.indices)[:count])[0]

    def batches(self, size: int) -> Iterator[NDArray[np.uint8]]:
        for start in range(0, len(self), size):
            yield self.dataset.take(self.indices[start : start + size])[0]


def open_splits(
    data: Any,
    rule: Preprocessing,
    classes: int,
    *,
    val_data: Any = None,
    test_data: Any = None,
    validation: float | None = None,
    limit: int | None = None,
    seed: int = 0,
) -> dict[str, Split]:
    """Training, validation and test samples. Those that are not given are held out of the first."""

    def opened(source: Any, usual: str, wanted: str | None = None) -> Split:
        return Split.of(open_dataset(source, rule, split=wanted, default_split=usual, limit=limit))

    def apart(source: Any, usual: str) -> Split:
        try:
            return opened(source, usual)
        except MissingSplitError:
            raise InputError(
                f"The {usual} data has several splits, and none called {usual}. Give one alone."
            ) from None

    def own(name: str) -> Split | None:
        try:
            return opened(data, name, name)
        except MissingSplitError:
            return None

    if validation == 0:
        raise InputError("validation is 0, and PAFS chooses its scale there. Hold some out.")
    train = apart(data, "train")
    test = own("test") if test_data is None else apart(test_data, "test")
    val = own("val") if val_data is None else apart(val_data, "val")
    if test is None and val_data is None:
        test, val = val, None  # as `eval` does
    if val is not None and validation is not None:
        raise InputError("The data has validation samples of its own. Leave out validation.")

    splits = {TRAINING: train, VALIDATION: val, TEST: test}
    given = {name: split for name, split in splits.items() if split is not None}
    train.dataset.check_classes(classes)
    for name, split in given.items():
        _require_enough(name, split, classes, rule)
    shares = {TEST: HELD_OUT, VALIDATION: HELD_OUT if validation is None else validation}
    if lacking := {name: share for name, share in shares.items() if name not in given}:
        given |= _hold_out(train, lacking, seed)
        for name in (TRAINING, *lacking):
            _require_enough(name, given[name], classes, rule)
        log.info(
            "Held %s out of the training data. If the model has learnt them, they flatter it.",
            " and ".join(f"{len(given[name]):,} {name} samples" for name in lacking),
        )
    _require_apart(given)
    return {name: given[name] for name in splits}


def _hold_out(pool: Split, shares: Mapping[str, float], seed: int) -> dict[str, Split]:
    """The samples that `train` holds out with this seed, and one of each class that they miss."""
    homes, held = np.full(len(pool), TRAINING, object), 0.0
    for name, share in shares.items():
        hold_out(len(pool), share, seed)  # refuses a share that is impossible by itself
        held += share * len(pool) if share < 1 else share
        _, chosen = hold_out(len(pool), min(round(held), len(pool) - 1), seed)
        homes[chosen[homes[chosen] == TRAINING]] = name
    for label in np.unique(pool.labels):
        (members,) = np.nonzero(pool.labels == label)
        for name in (TRAINING, *shares):
            places, counts = np.unique(homes[members], return_counts=True)
            if name not in places and counts.max() > 1:
                homes[members[homes[members] == places[counts.argmax()]][-1]] = name
    return {name: pool[homes == name] for name in (TRAINING, *shares)}


def _require_enough(name: str, split: Split, classes: int, rule: Preprocessing) -> None:
    if len(split) < FEWEST_SAMPLES[name]:
        needs = ", ".join(f"{count} for {each}" for each, count in FEWEST_SAMPLES.items())
        raise InputError(
            f"Too few samples: {len(split)} for {name}. PAFS needs at least {needs}, and does "
            "better with hundreds. Give more data, or a higher limit."
        )
    require_classes(int(split.labels.max()) + 1, classes)
    if absent := np.setdiff1d(np.arange(classes), split.labels).tolist():
        known = dict(enumerate(rule.class_names))
        listed = ", ".join(str(known.get(label, label)) for label in absent[:_LISTED_CLASSES])
        more = f" and {len(absent) - _LISTED_CLASSES} more" * (len(absent) > _LISTED_CLASSES)
        raise InputError(
            f"There are no {name} samples of class {listed}{more}. Each of the model's {classes} "
            "classes needs some for training, validation and test. Give more data, or a higher "
            "limit."
        )


def _require_apart(splits: Mapping[str, Split]) -> None:
    first_seen: dict[bytes, tuple[str, int]] = {}
    for name, split in splits.items():
        for index, frames in zip(split.indices.tolist(), split.digests.tolist(), strict=True):
            other, twin = first_seen.setdefault(frames, (name, index))
            if other != name:
                raise InputError(
                    f"The {other} and {name} splits overlap: {splits[other].dataset.name(twin)} "
                    f"and {split.dataset.name(index)} have the same frames, which would flatter "
                    "the result. Keep each recording once."
                )
