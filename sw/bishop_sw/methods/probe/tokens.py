"""What a probe learns from, and the limits of its size."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bishop_hw.errors import InputError
from bishop_sw.graph.nodes import Pair

FEWEST_TOKENS, MOST_TOKENS = 4, 1024
MOST_VALUES = 1 << 30


@dataclass(frozen=True, kw_only=True, eq=False)
class Tokens:
    """Each array has a row for each sample."""

    values: NDArray[np.float32]
    """Samples x tokens x channels. Tokens count along the grid's rows."""
    labels: NDArray[np.int64]
    grid: Pair
    cls: NDArray[np.float32] | None = None
    """The backbone's class token."""
    uncert: NDArray[np.float32] | None = None
    """Uncert's score of each token."""
    inputs: NDArray[np.generic] | None = None
    """To draw on: C x H x W pixels, or T x C x H x W event counts."""

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, samples: NDArray[np.int64]) -> "Tokens":
        arrays: dict[str, Any] = {
            name: each[samples] for name, each in vars(self).items() if isinstance(each, np.ndarray)
        }
        return replace(self, **arrays)


def require_size(samples: int, grid: Pair, channels: int) -> None:
    if not FEWEST_TOKENS <= prod(grid) <= MOST_TOKENS:
        raise InputError(
            f"A sample has {prod(grid):,} token(s), and a probe takes {FEWEST_TOKENS} to "
            f"{MOST_TOKENS:,}. Use inputs of another size."
        )
    if samples > (most := MOST_VALUES // (prod(grid) * channels)):
        raise InputError(
            f"{samples:,} samples of {prod(grid)} tokens by {channels} channels are beyond the "
            f"limit of {MOST_VALUES >> 28} GiB for a split. Give a limit of {most:,} or less."
        )


def require_finite(values: NDArray[np.float32], origin: object) -> None:
    if not np.isfinite([values.min(), values.max()]).all():
        raise InputError(f"{origin} has NaN or infinite values. Check the backbone and its inputs.")
