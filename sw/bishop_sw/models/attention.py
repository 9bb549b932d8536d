"""The attention cores. Tensors are `(T*B, C, tokens...)`; a head owns adjacent channels."""

from torch import Tensor, nn
from torch.overrides import wrap_torch_function

from bishop_hw.errors import InputError
from bishop_sw.models.ecp import ECP


def by_head(x: Tensor, heads: int) -> Tensor:
    """`(T*B, C, ...)` as `(T*B, heads, C / heads, ...)`."""
    if heads < 1 or x.shape[1] % heads:
        raise InputError(f"{heads} heads cannot share {x.shape[1]} channels. Give a divisor.")
    return x.unflatten(1, (heads, x.shape[1] // heads))


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """`Q K^T V`, of `(..., channels, tokens)`."""
    # Q (K^T V), transposed: the cost is linear in the tokens, and the sums are the same.
    return (v @ k.mT) @ q


@wrap_torch_function(lambda q, k, v, ecp: (q, k, v))  # so that the tracer sees one call
def pruned_attention(q: Tensor, k: Tensor, v: Tensor, ecp: ECP) -> Tensor:
    return attend(ecp.pruned(q, ecp.query_threshold), ecp.pruned(k, ecp.key_threshold), v)


class SelfAttention(nn.Module):
    """`scale * Q K^T V` per step and head, with no softmax. The result has the shape of `v`."""

    def __init__(self, heads: int, scale: float = 0.125) -> None:
        super().__init__()
        self.heads = heads
        self.scale = scale
        self.ecp: ECP | None = None

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        queries, keys, values = (by_head(x, self.heads).flatten(3) for x in (q, k, v))
        if self.ecp is None:
            return attend(queries, keys, values).reshape(v.shape) * self.scale
        return pruned_attention(queries, keys, values, self.ecp).reshape(v.shape) * self.scale

    def extra_repr(self) -> str:
        return f"{self.heads}, scale={self.scale}" + (f", {self.ecp}" if self.ecp else "")


class HeadSum(nn.Module):
    """Token attention, first half: the sum of each head's channels, `(T*B, heads, tokens...)`."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = heads

    def forward(self, q: Tensor) -> Tensor:
        return by_head(q, self.heads).sum(2)

    def extra_repr(self) -> str:
        return str(self.heads)


class HeadGate(nn.Module):
    """Token attention, second half: each channel of `gate` masks one head of `k`."""

    def forward(self, gate: Tensor, k: Tensor) -> Tensor:
        return (by_head(k, gate.shape[1]) * gate.unsqueeze(2)).flatten(1, 2)
