"""Holding samples out of training, for `train`, PAFS and the probe."""

import hashlib

import numpy as np
from numpy.typing import NDArray

from bishop_hw.errors import InputError

Indices = NDArray[np.int64]


def hold_out(samples: int, validation: float, seed: int = 0) -> tuple[Indices, Indices]:
    """The indices that `train` learns from, and those it validates on, each in rising order.

    `validation` is a fraction below 1, or else a count. With one seed, a larger set holds every
    smaller one.
    """
    if not (0 <= validation < 1 or (validation >= 1 and float(validation).is_integer())):
        raise InputError(f"validation is {validation}. Give a fraction below 1, or a whole number.")
    count = int(validation) if validation >= 1 else round(validation * samples)
    if validation and not 0 < count < samples:
        raise InputError(
            f"validation={validation:g} holds out {count:,} of the {samples:,} samples. Leave at "
            "least one on each side."
        )
    order = shuffled(samples, seed)
    return np.sort(order[count:]), np.sort(order[:count])


def hold_out_by_class(labels: Indices, one_in: int) -> tuple[Indices, Indices]:
    """Like `hold_out`, but of each class alike. Every class keeps a sample to learn from."""
    order = shuffled(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    held = np.arange(1, len(order) + 1) % one_in == 0
    held[np.unique(labels[order], return_index=True)[1]] = False
    return np.sort(order[~held]), np.sort(order[held])


def shuffled(count: int, seed: int = 0) -> Indices:
    # NumPy keeps the stream of a bit generator for good, unlike that of its shuffles.
    return np.argsort(np.random.PCG64(seed).random_raw(count), kind="stable")


def digest(sample: NDArray[np.generic]) -> bytes:
    """Finds a sample that lies on both sides of a split."""
    return hashlib.sha256(sample.tobytes()).digest()
