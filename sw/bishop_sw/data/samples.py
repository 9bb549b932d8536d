"""What a reader delivers: labelled samples, not yet fitted to a model."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL.Image import Image

from bishop_hw.errors import InputError
from bishop_sw.data.events.recording import Recording
from bishop_sw.data.images import DeepPicture
from bishop_sw.data.storage import Entry, quiet_floats

UNLABELLED = -1
MAX_CLASSES = 1 << 20

Labels = NDArray[np.int64]
Sample = Image | DeepPicture | Recording | np.ndarray
"""An array is uint8 C,H,W pixels, whole T,C,H,W event counts, or real values for features."""


class Labelling(NamedTuple):
    labels: Labels
    class_names: tuple[str, ...] = ()
    order_guessed: bool = False


class Samples(ABC):
    labels: Labels
    class_names: tuple[str, ...] = ()
    """Empty where classes have only numbers."""
    order_guessed: bool = False
    """The data gives its classes no order, so they are sorted by name."""

    def __len__(self) -> int:
        return len(self.labels)

    @abstractmethod
    def read(self, index: int) -> Sample: ...

    @abstractmethod
    def name(self, index: int) -> str: ...

    def label(self, index: int) -> int:
        return int(self.labels[index])

    def labelled_as(self, labelling: Labelling) -> Self:
        self.labels, self.class_names, self.order_guessed = labelling
        return self

    def labelling(self) -> Labelling:
        return Labelling(self.labels, self.class_names, self.order_guessed)

    def class_count(self) -> int:
        return max(len(self.class_names), int(self.labels.max()) + 1)

    def renumber(self, places: Sequence[int], names: tuple[str, ...]) -> None:
        self.labels, self.class_names = renumbered(self.labels, places), names

    def first(self, limit: int) -> Sequence[int]:
        """The indices that a limit keeps."""
        return range(min(limit, len(self)))


class FileSamples(Samples):
    """One sample in each file."""

    def __init__(
        self,
        files: Sequence[Entry],
        reader: Callable[[Entry], Sample],
    ) -> None:
        self._files, self._reader = files, reader
        self.labels = np.full(len(files), UNLABELLED, np.int64)

    def read(self, index: int) -> Sample:
        return self._reader(self._files[index])

    def name(self, index: int) -> str:
        return str(self._files[index])

    def first(self, limit: int) -> Sequence[int]:
        # Files come class by class, so a plain prefix would hold a single class.
        by_class = np.argsort(self.labels, kind="stable")
        labels = self.labels[by_class]
        place_in_class = np.arange(len(labels)) - np.searchsorted(labels, labels)
        return sorted(by_class[np.argsort(place_in_class, kind="stable")[:limit]].tolist())


class Joined(Samples):
    def __init__(self, parts: Sequence[Samples]) -> None:
        self._parts = parts
        self._starts = [0, *accumulate(map(len, parts))]
        named = [part for part in parts if part.class_names and len(part)]
        self.class_names = named[0].class_names if named else ()
        self.order_guessed = any(part.order_guessed for part in named)
        if all(part.order_guessed for part in named):
            self.class_names = tuple(sorted({name for part in named for name in part.class_names}))
        self._numbers = {name: label for label, name in enumerate(self.class_names)}
        for part in named:
            names, known = set(part.class_names), self._numbers.keys()
            if not (names <= known if part.order_guessed else names == known):
                raise InputError(
                    f"{named[0].name(0)} and {part.name(0)} come from data sets with different "
                    "classes. Give them one at a time."
                )
        self.labels = np.concatenate([self._labels_of(part) for part in parts])

    def _labels_of(self, part: Samples) -> Labels:
        if not len(part) or part.class_names in ((), self.class_names):
            return part.labels
        return renumbered(part.labels, [self._numbers[name] for name in part.class_names])

    def _locate(self, index: int) -> tuple[Samples, int]:
        part = bisect_right(self._starts, index) - 1
        return self._parts[part], index - self._starts[part]

    def read(self, index: int) -> Sample:
        part, index = self._locate(index)
        return part.read(index)

    def name(self, index: int) -> str:
        part, index = self._locate(index)
        return part.name(index)


def join(parts: Sequence[Samples]) -> Samples:
    return parts[0] if len(parts) == 1 else Joined(parts)


def renumbered(labels: Labels, places: Sequence[int]) -> Labels:
    """Label `n` becomes `places[n]`. Those that have no place stay as they are."""
    placed = (labels >= 0) & (labels < len(places))
    return np.where(placed, np.take(places, labels, mode="clip"), labels)


def spread(length: int, count: int) -> range:
    """Up to `count` indices from all over a sequence."""
    # An odd step does not lock on to data whose labels cycle through an even number of classes.
    return range(0, length, -(-length // count) | 1)


@quiet_floats
def as_labels(values: np.ndarray, origin: object) -> Labels:
    """Class numbers from a vector, a column, or one-hot rows."""
    if values.dtype.kind not in "biuf":
        raise InputError(f"{origin} holds labels of type {values.dtype}. Give numbers or names.")
    if values.ndim == 2 and values.shape[1] > 1:
        if not (np.isin(values, (0, 1)).all() and (values.sum(axis=1) == 1).all()):
            raise InputError(f"{origin} has several labels for a sample. Give one class number.")
        values = values.argmax(axis=1)
    values = values.reshape(-1)
    wide = values.astype(np.float64)
    valid = (wide == np.floor(wide)) & (wide >= UNLABELLED) & (wide < MAX_CLASSES)
    if not valid.all():
        raise InputError(
            f"{origin} has the label {values[~valid][0]}. Give class numbers below "
            f"{MAX_CLASSES:,}, or {UNLABELLED} for a sample that has none."
        )
    return values.astype(np.int64)
