"""Real-valued features as 8-bit inputs, with a scale and an offset for each channel."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bishop_hw.errors import InputError
from bishop_sw.data.preprocessing import Preprocessing
from bishop_sw.data.storage import quiet_floats

_LEVELS = 255


@quiet_floats
def expect_finite(values: np.ndarray, name: str) -> NDArray[np.float64]:
    values = values.astype(np.float64)
    if not (np.abs(values) < 1e36).all():
        raise InputError(f"{name} has NaN, infinite or huge values. Fill them in, or leave it out.")
    return values


@quiet_floats
def with_range(rule: Preprocessing, samples: Iterable[NDArray[np.float64]]) -> Preprocessing:
    """`rule` with the `low` and `high` that cover `samples`."""
    low, high = np.full(rule.channels, np.inf), np.full(rule.channels, -np.inf)
    whole = np.ones(rule.channels, bool)
    for sample in samples:
        values = np.moveaxis(sample, -3, 0).reshape(rule.channels, -1)
        low, high = np.minimum(low, values.min(1)), np.maximum(high, values.max(1))
        whole &= (values == np.rint(values)).all(1)
    # A channel that never moved may yet do as the others do.
    high = np.where(high > low, high, low + np.maximum(np.abs(low), np.median(high - low) or 1))
    # Zero pads a convolution, so it gets a level of its own unless that costs over a bit.
    near = (low <= high - low) & (-high <= high - low)
    low, high = np.where(near, np.minimum(low, 0), low), np.where(near, np.maximum(high, 0), high)
    span = high - low
    step = np.where(whole & (span <= _LEVELS), 1 / np.maximum(_LEVELS // span, 1), 0)
    step = np.where(step > 0, step, span / (_LEVELS - (near & (low < 0))))
    low = np.where(near, np.floor(low / step + 1e-9) * step, low)
    return replace(rule, low=tuple(low), high=tuple(low + _LEVELS * step))


@quiet_floats
def quantize(values: NDArray[np.float64], rule: Preprocessing) -> tuple[NDArray[np.uint8], float]:
    """Also how far the farthest value lies outside its range, as a share of that range."""
    low, high = (np.reshape(each, (-1, 1, 1)) for each in (rule.low, rule.high))
    shares = (values - low) / (high - low)
    excess = max(-shares.min(), shares.max() - 1, 0)
    return np.rint(shares.clip(0, 1) * _LEVELS).astype(np.uint8), excess
