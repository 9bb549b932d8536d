"""Rounding weights so that their errors cancel on real inputs.

Weights are rounded one input at a time, and those not yet rounded make up for the error as far as
their inputs are correlated with it. This is the method of GPTQ (Frantar et al., arXiv 2210.17323).
"""

from math import prod

import torch
from torch import Tensor
from torch.nn import functional

from bishop_sw.models.traced.nodes import Conv, SummedConv

MAX_TAPS = 1024
"""The cost grows with the square of a channel's inputs; wider layers round to nearest."""
WINDOWS = 4096
"""Sampled from all of calibration for each layer."""
DAMPING = 0.01


class Covariance:
    """Of the inputs under a convolution's window, per group."""

    def __init__(self, node: Conv) -> None:
        self.node = node
        taps = prod(node.weight.shape[1:])
        self._count = 0
        self._sum = torch.zeros(node.groups, 1, taps, dtype=torch.float32)
        self._products = torch.zeros(node.groups, taps, taps, dtype=torch.float32)
        self._random = torch.Generator().manual_seed(0)

    def add(self, x: Tensor, share: float) -> None:
        """`x` is the source's steps x N x C x H x W, for a `share` of the samples."""
        node, (top, left) = self.node, self.node.padding
        x = x.sum(0) if isinstance(node, SummedConv) else x.flatten(0, 1)
        if node.pad_value is not None:
            x = x - node.pad_value.to(x).view(-1, 1, 1)
        windows = functional.pad(x, (left, left, top, top)) if top or left else x
        for axis in (2, 3):
            windows = windows.unfold(axis, node.weight.shape[axis], node.stride[axis - 2])
        places = (len(x), *node.shape[1:])
        chosen = torch.randperm(prod(places), generator=self._random)[: int(WINDOWS * share) + 1]
        frame, row, column = torch.unravel_index(chosen, places)
        taps = windows[frame, :, row, column].reshape(len(chosen), node.groups, -1).transpose(0, 1)
        self._count += len(chosen)
        self._sum += taps.sum(1, keepdim=True)
        self._products.baddbmm_(taps.mT, taps)

    def damped(self) -> Tensor:
        """Pulled towards no correlation, the more so the fewer windows there were."""
        mean, square = self._sum.double() / self._count, self._products.double() / self._count
        covariance, taps = square - mean.mT @ mean, mean.shape[-1]
        variance, power = (m.diagonal(0, 1, 2).mean(1).abs() for m in (covariance, square))
        # The last two terms cover float32's rounding, and inputs that were always zero.
        damping = variance * (DAMPING + taps / self._count) + 1e-3 * power + (power == 0)
        return covariance + damping.view(-1, 1, 1) * torch.eye(taps)


def ternary_channels(weight: Tensor) -> Tensor:
    """For each output channel, whether its weights have one size or none, and need no rounding."""
    sizes = weight.abs().flatten(1)
    return ((sizes == sizes.amax(1, keepdim=True)) | (sizes == 0)).all(1)


def round_weights(weight: Tensor, limit: int, covariance: Covariance | None) -> Tensor:
    """Whole numbers within `limit` either way. Weights that nearly are so already stay there."""
    nearest = weight.round().clamp(-limit, limit)
    if covariance is None or (weight - nearest).abs().max() < 0.01:
        return nearest
    factor = torch.linalg.cholesky(torch.linalg.inv(covariance.damped()))
    spread = (factor / factor.diagonal(0, 1, 2)[:, None]).float()
    groups, taps, _ = spread.shape
    # Only the errors are in float32, so wide weights keep all their bits.
    integers, wanted = (w.reshape(groups, -1, taps).mT.contiguous() for w in (nearest, weight))
    errors = torch.zeros(wanted.shape, dtype=torch.float32)
    for tap in range(taps):
        target = wanted[:, tap] - (spread[:, tap, None, :tap] @ errors[:, :tap])[:, 0]
        integers[:, tap] = target.round().clamp(-limit, limit)
        errors[:, tap] = target - integers[:, tap]
    return integers.mT.reshape(weight.shape)
