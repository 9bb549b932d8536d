"""The directions that a scaffold keeps: PAFS's, and the two controls'.

Each rule takes one layer's standardised trajectories (samples x steps x channels) and the anchor's
residuals (samples x classes) in each corrupted domain, and gives channels x directions.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from bishop_sw.models.pafs_head import DIRECTIONS

Basis = Callable[[Sequence[Tensor], Sequence[Tensor]], Tensor]


def residual_basis(trajectories: Sequence[Tensor], residuals: Sequence[Tensor]) -> Tensor:
    """The channels that best tell the anchor's errors. A domain weighs as much as its errors do."""
    association = torch.zeros(())
    for rates, errors in zip(trajectories, residuals, strict=True):
        weight = errors.abs().mean()
        association = association + weight * torch.einsum("ntc,nk->ctk", rates, errors)
    return _leading(association.flatten(1))


def principal_basis(trajectories: Sequence[Tensor], residuals: Sequence[Tensor]) -> Tensor:
    rates = torch.cat(list(trajectories)).flatten(0, 1)
    rates = rates - rates.mean(0)
    return _leading(rates.T @ rates)


def random_basis(trajectories: Sequence[Tensor], residuals: Sequence[Tensor]) -> Tensor:
    return _leading(torch.randn(trajectories[0].shape[-1], DIRECTIONS))


def _leading(matrix: Tensor) -> Tensor:
    """The first left singular vectors, and zeros if there are too few."""
    vectors = torch.linalg.svd(matrix, full_matrices=False).U[:, :DIRECTIONS]
    return pad(vectors, (0, DIRECTIONS - vectors.shape[1]))
