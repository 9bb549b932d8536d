"""The faults of timing that a deployed event camera has, applied to samples x steps x frames."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from bishop_sw.data.fitting import MAX_COUNT

Frames = NDArray[np.uint8]
Corruption = Callable[[Frames, np.random.RandomState], Frames]

DROPPED_SHARE = 0.3
MAX_SHIFT = 2
SPEED_UP = 2


def clean(x: Frames, random: np.random.RandomState) -> Frames:
    return x


def drop(x: Frames, random: np.random.RandomState) -> Frames:
    """A window of consecutive frames is empty, at a place of its own in each sample."""
    steps = x.shape[1]
    length = max(round(DROPPED_SHARE * steps), 1)
    since_start = np.arange(steps) - random.randint(steps - length + 1, size=(len(x), 1))
    dropped = x.copy()
    dropped[(since_start >= 0) & (since_start < length)] = 0
    return dropped


def jitter(x: Frames, random: np.random.RandomState) -> Frames:
    """Each frame's events come early or late. None leaves the sample, so frames that meet add."""
    samples, steps = x.shape[:2]
    shifts = random.randint(-MAX_SHIFT, MAX_SHIFT + 1, size=(samples, steps))
    arrivals = (np.arange(steps) + shifts).clip(0, steps - 1)
    moved = np.zeros(x.shape, np.uint16)
    for step in range(steps):
        moved[np.arange(samples), arrivals[:, step]] += x[:, step]
    return np.minimum(moved, MAX_COUNT).astype(np.uint8)


def speed(x: Frames, random: np.random.RandomState) -> Frames:
    """The action at twice its speed: every second frame, and then empty ones."""
    kept, faster = x[:, ::SPEED_UP], np.zeros_like(x)
    faster[:, : kept.shape[1]] = kept
    return faster


CORRUPTIONS: dict[str, Corruption] = {"drop": drop, "jitter": jitter, "speed": speed}
DOMAINS: dict[str, Corruption] = {"clean": clean, **CORRUPTIONS}
