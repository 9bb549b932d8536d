"""Cases for the bench of the scanner. torch cuts out every window."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bishop_hw import numbers
from bishop_hw.config import Config
from bishop_sim.benches.cases import Unfolding
from bishop_sw.graph.nodes import Pair

_LEAST = -(1 << numbers.STREAM_BITS - 1)


def unfolded(
    source: Tensor,
    kernel: Pair,
    stride: Pair,
    padding: Pair,
    *,
    pooling: bool,
    maximum: bool,
    weights_by_plane: bool = False,
) -> Unfolding:
    sides = (padding[1], padding[1], padding[0], padding[0])
    padded = functional.pad(source, sides, value=_LEAST if maximum else 0)
    windows = padded.unfold(3, kernel[0], stride[0]).unfold(4, kernel[1], stride[1])
    return Unfolding(
        source=source.numpy(),
        windows=windows.permute(0, 1, 2, 5, 6, 3, 4).numpy(),
        stride=np.array(stride),
        padding=np.array(padding),
        pooling=pooling,
        maximum=maximum,
        weights_by_plane=weights_by_plane,
    )


def edge_unfoldings(config: Config) -> dict[str, Unfolding]:
    """Windows that meet each edge, of spikes and of values."""
    random = torch.Generator().manual_seed(0)

    def unfolding(
        size: Pair,
        kernel: Pair = (1, 1),
        stride: Pair = (1, 1),
        padding: Pair = (0, 0),
        *,
        planes: int = 1,
        chunks: int = 1,
        groups: int = 1,
        pooling: bool = False,
        maximum: bool = False,
        weights_by_plane: bool = False,
    ) -> Unfolding:
        shape = (planes, chunks * config.steps, groups * config.channels, *size)
        low, high = (_LEAST, -_LEAST) if pooling else (0, 2)
        source = torch.randint(low, high, shape, generator=random)
        kinds = {"pooling": pooling, "maximum": maximum, "weights_by_plane": weights_by_plane}
        return unfolded(source, kernel, stride, padding, **kinds)

    return {
        "one_cell": unfolding((1, 1)),
        "padded": unfolding((3, 2 * config.tokens + 1), (3, 3), (1, 1), (1, 1), groups=2),
        "mostly_padding": unfolding((1, 2), (3, 5), (1, 1), (2, 3)),
        "strided": unfolding((5, 7), (2, 3), (2, 3), (0, 1), chunks=2),
        "planes": unfolding((2, 3), (1, 2), planes=3, chunks=2, groups=2),
        "digits": unfolding((2, 3), (2, 1), planes=2, chunks=2, groups=2, weights_by_plane=True),
        "max_pool": unfolding((3, 4), (3, 3), (2, 2), (1, 1), groups=2, pooling=True, maximum=True),
        "sum_pool": unfolding((2, 3), (2, 2), (1, 2), (1, 1), chunks=2, pooling=True),
    }
