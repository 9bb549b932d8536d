"""What a bench is given: operands and their expected result, which know nothing of tiles."""

import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bishop_hw import isa

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Product:
    """`sums = spikes @ weights`, with `spikes` as steps x tokens x features.

    If it is to be `paired`, the weights have 4 bits.
    """

    spikes: Integers
    weights: Integers
    sums: Integers
    paired: bool = False


@dataclass(frozen=True)
class Head:
    """`sums = queries @ keys.T @ values` at each step. All are steps x tokens x channels.

    ECP comes first, with `thresholds` for queries and keys, and a `bundle` of tokens by steps.
    `kept` counts the queries and the keys that it leaves at some step.
    """

    queries: Integers
    keys: Integers
    values: Integers
    sums: Integers
    thresholds: Integers
    bundle: Integers
    kept: Integers


@dataclass(frozen=True)
class Selection:
    """Each token's Uncert score, from `logits` of steps x tokens x classes, and whether it is
    among those `kept` by their `ranks`."""

    logits: Integers
    scores: Integers
    ranks: Integers
    kept: Integers


@dataclass(frozen=True, kw_only=True)
class Unfolding:
    """The `windows` of a `source` of planes x steps x channels x height x width.

    They are planes x steps x channels x kernel rows x kernel columns x rows x columns. The source
    is spikes, unless `pooling`. For a `maximum`, the padding is the least value.
    """

    source: Integers
    windows: Integers
    stride: Integers
    padding: Integers
    pooling: bool
    maximum: bool
    weights_by_plane: bool


@dataclass(frozen=True, kw_only=True)
class Firing:
    """From `passes`, of planes x parts x steps x channels x rows x columns, to spikes.

    The passes are joined, and scaled by each channel's multiplier, shift and bias in `scales`.
    With `residual`, if that is added, they make `values`. The neurons make `fired` of those,
    and `spikes` is what a pool leaves of them. These four are steps x channels x rows x columns.
    """

    passes: Integers
    scales: Integers
    residual: Integers
    values: Integers
    fired: Integers
    spikes: Integers
    drain: isa.Drain
    """Says how. The bench adds the loops and the addresses."""


Case = Product | Head | Selection | Unfolding | Firing


def save_cases(folder: Path, cases: Mapping[str, Case]) -> None:
    (folder / "cases").write_bytes(pickle.dumps(dict(cases)))


def load_cases(folder: Path) -> dict[str, Any]:
    """What `save_cases` has just put in the run's own scratch folder."""
    return pickle.loads((folder / "cases").read_bytes())


def split(array: Integers, *sizes: int) -> Integers:
    """Pad each axis with zeros to a multiple of its size, and make it two: count, then size."""
    axes = list(zip(array.shape, sizes, strict=True))
    padded = np.pad(array, [(0, -length % size) for length, size in axes])
    return padded.reshape([n for length, size in axes for n in (-(-length // size), size)])


def assert_same(found: Integers, expected: Integers, axes: str) -> None:
    """Fail with the first place that differs. `axes` names the axes."""
    assert found.shape == expected.shape, f"got {axes} of {found.shape}, not {expected.shape}"
    wrong = np.argwhere(found != expected)
    if len(wrong):
        first = tuple(wrong[0].tolist())
        raise AssertionError(
            f"{len(wrong)} of {found.size} values differ, first at ({axes}) = {first}: "
            f"got {found[first]}, expected {expected[first]}"
        )
