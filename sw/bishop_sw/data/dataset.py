"""Samples of one shape, by index or in batches."""

import copy
import logging
import operator
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property, reduce
from statistics import median_low
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bishop_hw.errors import InputError
from bishop_sw.data import classes, features
from bishop_sw.data.events.binning import survey
from bishop_sw.data.events.recording import Recording, Sensor
from bishop_sw.data.fitting import Fitter
from bishop_sw.data.images import own_shape
from bishop_sw.data.preprocessing import Binning, Kind, Preprocessing
from bishop_sw.data.samples import UNLABELLED, Samples, spread
from bishop_sw.data.storage import progress

log = logging.getLogger(__name__)

Batch = tuple[NDArray[np.uint8], NDArray[np.int64]]

DEFAULT_TIME_STEPS = 16
STATISTICS_SAMPLES = 2048
_SHAPE_SAMPLES = 64
_LARGEST_COMMON_SIDE = 224


class Dataset:
    """Samples as uint8 C,H,W or T,C,H,W arrays, each with a label and a name.

    A sample is read when it is asked for. Make one with `open_dataset`.
    """

    def __init__(
        self, origin: str, samples: Samples, rule: Preprocessing | None, limit: int | None
    ) -> None:
        self._origin, self._samples, self._fit = origin, samples, Fitter(samples)
        self._indices = range(len(samples)) if limit is None else samples.first(limit)
        self.clipped_events = self._fit.clipped_events
        """For each sample read so far that has counts above 255, the events lost to that."""
        self._checked = False
        self._read_ahead: dict[int, tuple[NDArray[np.uint8], int]] = {}
        if rule is not None:
            self.preprocessing = self._ranged(rule)
            # Data of the wrong kind or shape is refused before any long work.
            self._read_ahead[self._indices[0]] = self[0]

    def _ranged(self, rule: Preprocessing) -> Preprocessing:
        if not rule.real or rule.low:
            return rule
        indices = progress("Measuring features", spread(len(self._samples), STATISTICS_SAMPLES))
        return features.with_range(rule, (np.asarray(self._fit.read(i, rule)) for i in indices))

    def limited(self, limit: int | None) -> "Dataset":
        """The same, with no more than `limit` samples."""
        other = copy.copy(self)
        vars(other).pop("labelled", None)
        if limit is not None and limit < len(self):
            whole = len(self) == len(self._samples)
            other._indices = self._samples.first(limit) if whole else self._indices[:limit]
        return other

    @cached_property
    def preprocessing(self) -> Preprocessing:
        """What samples are fitted to: the one given, or else the data's own shape. Features that
        were given no range have the data's."""
        return self._own_shape()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.preprocessing.shape

    @property
    def kind(self) -> Kind:
        return self.preprocessing.kind

    @cached_property
    def class_count(self) -> int:
        """Of the whole split, whatever the limit. 0 without labels."""
        return self._samples.class_count()

    @property
    def given_class_names(self) -> tuple[str, ...]:
        """By label. Empty where classes have only numbers."""
        return self._samples.class_names

    @property
    def class_names(self) -> tuple[str, ...]:
        """By label. A class that the data does not name goes by its number."""
        names = self._samples.class_names
        return names + tuple(map(str, range(len(names), self.class_count)))

    @cached_property
    def labelled(self) -> bool:
        """Whether every sample has a label."""
        return all(self._samples.label(index) != UNLABELLED for index in self._indices)

    def check_classes(self, outputs: int) -> None:
        """Says what was assumed of the labels, given that the model has so many outputs."""
        if self._checked:
            return
        self._checked = True
        names, known = self.given_class_names, self.preprocessing.class_names
        if known and names:
            return  # they were matched, or that was said when they were not
        if names and (self._samples.order_guessed or len(names) != outputs):
            listed = classes.listing([f"{name} = {label}" for label, name in enumerate(names)])
            why = f"has {len(names)} classes, and the model {outputs} without names"
            what = f"Assumed these labels: {listed}. {classes.HOW_TO_SET}"
        elif known != tuple(map(str, range(len(known)))) and all(map(str.isdecimal, known)):
            why = f"does not name its classes, and the model's are {classes.listing(known)}"
            what = (
                "Assumed that its labels are the outputs' places. If not, save `classes` with it."
            )
        elif not names and 0 < (count := self._class_bound()) < outputs:
            why = f"has labels up to {count - 1}, and the model {outputs} classes"
            what = "Assumed that they are the model's own numbers. If not, renumber or name them."
        else:
            return
        log.warning("%s %s. %s", self._origin, why, what)

    def _class_bound(self) -> int:
        """The number of classes, if it is at hand and the samples are enough to show it."""
        count = self.class_count if hasattr(self._samples, "labels") else 0
        return count if len(self._samples) >= 4 * count else 0

    def __len__(self) -> int:
        return len(self._indices)

    def __getitem__(self, index: int) -> tuple[NDArray[np.uint8], int]:
        index = self._indices[operator.index(index)]
        if index in self._read_ahead:
            return self._read_ahead.pop(index)
        fitted = self._fit(index, self.preprocessing)
        return np.array(fitted, order="C"), self._samples.label(index)

    def name(self, index: int) -> str:
        """The sample's file, and its place there if the file holds many."""
        return self._samples.name(self._indices[index])

    def take(self, indices: Iterable[int]) -> Batch:
        """The samples at `indices`, as one batch."""
        indices = list(indices)
        x, y = np.empty((len(indices), *self.shape), np.uint8), np.empty(len(indices), np.int64)
        for place, index in enumerate(indices):
            x[place], y[place] = self[index]
        return x, y

    def batches(self, size: int, *, shuffle: np.random.Generator | None = None) -> Iterator[Batch]:
        """Every sample once, in order or in an order drawn from `shuffle`."""
        if size < 1:
            raise InputError(f"The batch size is {size}. Give 1 or more.")
        order = range(len(self)) if shuffle is None else shuffle.permutation(len(self))
        for start in range(0, len(self), size):
            yield self.take(order[start : start + size])

    def derive_preprocessing(
        self, *, time_steps: int | None = None, binning: Binning | None = None
    ) -> Preprocessing:
        """For a new model: the data's shape and classes, and its mean and deviation.

        Recordings are binned by the result from here on. Other data ignores both arguments.
        """
        rule = replace(self.preprocessing, class_names=self._samples.class_names)
        if rule.kind == "events":
            steps = rule.time_steps if time_steps is None else time_steps
            rule = replace(rule, time_steps=steps, binning=binning or rule.binning, first_row="top")
            self._fit(self._indices[0], rule)
        else:
            rule = replace(rule, **self._statistics())
            if self._fit.met_deep_pictures:
                rule = replace(rule, pixel_bits=rule.pixel_bits or self._fit.pixel_bits)
        self.preprocessing = rule
        self._read_ahead.clear()
        return rule

    def _statistics(self) -> dict[str, Any]:
        rule = self.preprocessing
        moments = np.zeros((2, rule.channels))
        indices = spread(len(self), STATISTICS_SAMPLES)
        for index in progress("Measuring pixels", indices):
            shares = np.moveaxis(self[index][0], -3, 0).reshape(rule.channels, -1) / 255
            moments += shares.mean(1), np.square(shares).mean(1)
        mean, mean_square = moments / len(indices)
        std = np.sqrt(np.maximum(mean_square - mean**2, 0)).round(4)
        low, span = (rule.low, np.subtract(rule.high, rule.low)) if rule.real else (0, 1)
        mean, std = low + span * mean.round(4), span * np.where(std > 0, std, 1)
        return {"mean": tuple(mean), "std": tuple(std)}

    def _own_shape(self) -> Preprocessing:
        first = self._samples.read(self._indices[0])
        if isinstance(first, Recording):
            height, width = self._own_sensor()
            if first.polarities == 1:
                shape = (DEFAULT_TIME_STEPS, width)
                return Preprocessing.for_shape("events", shape, binning="time")
            return Preprocessing(
                kind="events", channels=2, height=height, width=width,
                time_steps=DEFAULT_TIME_STEPS, sensor_height=height, sensor_width=width,
            )  # fmt: skip
        if isinstance(first, np.ndarray) and first.ndim == 4:
            steps, channels, height, width = first.shape
            return Preprocessing(
                kind="events", channels=channels, height=height, width=width, time_steps=steps
            )
        probe = (self._samples.read(self._indices[i]) for i in spread(len(self), _SHAPE_SAMPLES))
        shapes = [own_shape(each) for each in probe if not isinstance(each, Recording)]
        sizes = [shape[-2:] for shape in shapes]
        height, width = sizes[0]
        if len(set(sizes)) > 1:
            height = width = min(median_low(map(min, sizes)), _LARGEST_COMMON_SIDE)
        channels = max(shape[-3] for shape in shapes)
        return Preprocessing(kind="image", channels=channels, height=height, width=width)

    def _own_sensor(self) -> Sensor:
        samples = map(self._samples.read, progress("Finding the sensor's size", self._indices))
        sensors = (s.sensor or survey(s).extent for s in samples if isinstance(s, Recording))
        return reduce(Sensor.covering, sensors)
