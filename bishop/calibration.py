"""The samples and the widths that a model is quantized with, by `compile` and by sweeps alike."""

import os
from collections.abc import Sized
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bishop_hw.errors import InputError
from bishop_sw.compiler.limits import WEIGHT_WIDTHS
from bishop_sw.data import Dataset, Preprocessing, open_dataset
from bishop_sw.data.dataset import STATISTICS_SAMPLES, Batch
from bishop_sw.graph.nodes import Precision
from bishop_sw.models import Model

# Fewer samples serve for a large input, since each has more tokens to measure.
_VALUES = 1 << 20
_FEWEST, _MOST = 4, 64


def usual_count(rule: Preprocessing) -> int:
    return min(max(_VALUES // prod(rule.shape), _FEWEST), _MOST)


def samples(
    data: Any, rule: Preprocessing, split: str | None = None, count: int | None = None
) -> NDArray[np.uint8]:
    count = usual_count(rule) if count is None else count
    return draw(data, rule, count, split=split, default_split="train")[0]


def typical(samples: NDArray[np.uint8], rule: Preprocessing) -> NDArray[np.uint8]:
    """The few whose activity the compiler tunes for."""
    return samples[: 4 if usual_count(rule) == _MOST else 2]


def draw(
    data: Any, rule: Preprocessing, count: int, *, split: str | None, default_split: str
) -> Batch:
    """A fixed draw from all over the data, which may be sorted by class."""
    dataset = opened(data, rule, count, split, default_split)
    return dataset.take(np.random.RandomState(0).permutation(len(dataset))[:count])


def opened(
    data: Any, rule: Preprocessing, count: int, split: str | None, default_split: str
) -> Dataset:
    """All of the data, or `count` samples of a stream, which may never end."""
    if count < 1:
        raise InputError(f"The limit is {count}. Give 1 or more.")
    limit = None if isinstance(data, Sized | os.PathLike) else count
    return open_dataset(data, rule, split=split, default_split=default_split, limit=limit)


def ranged(
    model: Model, data: Any, split: str | None = None, default_split: str = "train"
) -> tuple[Model, Any]:
    """Features that have no range yet get that of `data`, which is then given back opened."""
    rule = model.preprocessing
    if rule.low or not rule.real:
        return model, data
    dataset = opened(data, rule, STATISTICS_SAMPLES, split, default_split)
    return replace(model, preprocessing=dataset.preprocessing), dataset


def precision_of(model: Model, weight_bits: int | None) -> Precision:
    if weight_bits not in (None, *WEIGHT_WIDTHS):
        raise InputError(f"weight_bits is {weight_bits}. Give 4 or 8.")
    usual = model.pafs.graph.precision.weight_bits if model.pafs else model.weight_bits
    return Precision(weight_bits=weight_bits or usual or Precision.weight_bits)
