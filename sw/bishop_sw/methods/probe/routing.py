"""Sinkhorn routing: a soft sort of the tokens by their scores."""

from typing import Any

import torch
from torch import Tensor

TEMPERATURE = 0.1
ROUNDS = 20
_LEAST_LOG_WEIGHT = -50.0  # far too small to matter, and clear of the slow subnormal floats
_CHUNK_VALUES = 1 << 18  # the rounds pass over a chunk 80 times, so it should stay in the cache


def soft_order(scores: Tensor) -> Tensor:
    """From samples x tokens to samples x tokens x positions. High scores go late."""
    count = scores.shape[1]
    z = (scores - scores.mean(1, keepdim=True)) / (scores.std(1, keepdim=True) + 1e-6)
    positions = torch.linspace(0, 1, count, dtype=z.dtype, device=z.device)
    chunks = z.split(max(_CHUNK_VALUES // count**2, 1))
    return torch.cat([_Sinkhorn.apply(_weights(chunk, positions)) for chunk in chunks])


def _weights(z: Tensor, positions: Tensor) -> Tensor:
    """`exp(-(z - position)^2 / TEMPERATURE)`, but for a factor a row, which Sinkhorn removes."""
    logs = z[..., None] * (2 * positions / TEMPERATURE) - positions.square() / TEMPERATURE
    return (logs - logs.detach().amax(2, keepdim=True)).clamp(min=_LEAST_LOG_WEIGHT).exp()


class _Sinkhorn(torch.autograd.Function):
    """Normalises rows, then columns, `ROUNDS` times.

    The result is `u[i] * weights[i, j] * v[j]`, so a round needs only renew the two vectors. The
    gradient is exact: the outer products that the rounds add to it are summed in one product.
    """

    @staticmethod
    def forward(context: Any, weights: Tensor) -> Tensor:
        us, vs = [], [torch.ones_like(weights[:, :1])]
        for _ in range(ROUNDS):
            us.append((vs[-1] @ weights.mT).reciprocal_())
            vs.append((us[-1] @ weights).reciprocal_())
        order = (us[-1].mT * weights).mul_(vs[-1])
        context.save_for_backward(weights, order, *us, *vs)
        return order

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        weights, order, *vectors = context.saved_tensors
        us, vs = vectors[:ROUNDS], vectors[ROUNDS:]
        weighted = gradient * order
        of_u, of_v = weighted.sum(2)[:, None] / us[-1], weighted.sum(1)[:, None] / vs[-1]
        lefts: list[Tensor] = []
        rights: list[Tensor] = []
        for step in reversed(range(ROUNDS)):
            of_columns = -of_v * vs[step + 1].square()
            of_rows = -(of_u + of_columns @ weights.mT) * us[step].square()
            of_u, of_v = 0, of_rows @ weights
            lefts += us[step], of_rows
            rights += of_columns, vs[step]
        return (weighted / weights).baddbmm_(torch.cat(lefts, 1).mT, torch.cat(rights, 1))
