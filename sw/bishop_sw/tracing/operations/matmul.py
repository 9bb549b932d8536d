"""Matrix products: linear layers, and attention however it is bracketed."""

from dataclasses import dataclass, replace
from math import prod

import torch
from torch import Tensor

from bishop_sw.models.ecp import ECP
from bishop_sw.models.traced.nodes import Attention
from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.operations.arithmetic import add, multiply
from bishop_sw.tracing.operations.reductions import total
from bishop_sw.tracing.operations.whole import as_whole, unscaled
from bishop_sw.tracing.operations.windows import distinct_rows, weighted_sums
from bishop_sw.tracing.values import Operand, Pending, Value, as_view, constant, handles
from bishop_sw.tracing.views import SAMPLES, View, mismatch

_NOT_ATTENTION = "is not over all tokens and one head's channels, within one step"


@dataclass(frozen=True)
class Product(Pending):
    """`gain * left @ right`: the first half of attention, if a third factor follows."""

    left: View
    right: View
    gain: Tensor
    """One for each matrix."""

    @property
    def transposed(self) -> "Product":
        return Product(_flipped(self.right), _flipped(self.left), self.gain)

    def scaled(self, graph: Builder, gain: Tensor, offset: Tensor) -> "Product | None":
        if offset.any() or prod(gain.shape[-2:]) > 1:
            return None
        return replace(self, gain=self.gain * gain)

    def as_view(self, graph: Builder) -> View:
        """The map of scores, as attention whose values tell the keys apart."""
        q, k = self.left, _flipped(self.right)
        if not (_has_token_rows(q) and _has_token_rows(k)):
            raise UnsupportedError("takes a product over tokens that is not part of Q K^T V")
        # The map keeps the tokens of the queries, which are spikes and no fewer than the keys.
        if (k.index.shape[-2], k.is_spikes) > (q.index.shape[-2], q.is_spikes):
            return _flipped(self.transposed.as_view(graph))
        scores = attention(graph, q, k, _one_hot(graph, k))
        return as_view(graph, multiply(graph, scores, self.gain))


@handles("matmul", "linalg_matmul", "bmm", "mm", "mv")
def matmul(graph: Builder, x: Operand, other: Operand) -> Value:
    """By constant weights, or a half of `Q K^T V`, in either order and transposed or not."""
    if not isinstance(other, Value):
        weight = constant(other)
        y = _weighted(
            graph, as_view(graph, x), _for_each_row(weight.mT if weight.ndim > 1 else weight[None])
        )
        return y if weight.ndim > 1 else y.moved(y.index.squeeze(-1))
    if not isinstance(x, Value):
        weight = constant(x)
        y = _weighted(
            graph, _flipped(as_view(graph, other)), _for_each_row(torch.atleast_2d(weight))
        )
        return _flipped(y) if weight.ndim > 1 else y.moved(y.index.squeeze(-1))
    if isinstance(x, Product) and isinstance(other, Product):
        raise UnsupportedError("multiplies matrices that are not the spikes of Q K^T V")
    (left, gain), (right, other_gain) = _factors(graph, x), _factors(graph, other)
    factors, gain = left + right, gain * other_gain
    if sum(not factor.node.ceiling for factor in factors) > 1:
        raise UnsupportedError(
            "multiplies matrices that are not the spikes of Q K^T V. All but one of the factors "
            "need a neuron"
        )
    # Written the other way round, the same product ends in the queries.
    flip = not _has_token_rows(factors[0])
    first, *middle, last = map(_flipped, factors[::-1]) if flip else factors
    if not middle and not (_has_token_rows(first) and _has_token_rows(last)):
        return Product(factors[0], factors[1], gain)
    keys = _flipped(middle[0]) if middle else _one_hot(graph, last)
    result = attention(graph, first, keys, last)
    return multiply(graph, _flipped(result) if flip else result, gain)


@handles("rmatmul")
def matmul_from_the_left(graph: Builder, x: Operand, other: Operand) -> Value:
    return matmul(graph, other, x)


@handles("addmm", "baddbmm")
def add_matmul(
    graph: Builder, x: Operand, a: Operand, b: Operand, beta: float = 1, alpha: float = 1
) -> Value:
    product = multiply(graph, matmul(graph, a, b), alpha)
    return add(graph, product, x, beta) if beta else product


def _weighted(graph: Builder, x: View, weight: Tensor) -> View:
    """A single row of weights may run over the steps, as a learnt mean over time does."""
    first = x.moved(x.index[(0,) * (x.index.ndim - 1)])
    if x.timed and weight.numel() == len(first.index) and first.steps().diff().any():
        return total(graph, multiply(graph, x, weight.flatten()), -1, keepdim=True)
    return weighted_sums(graph, x, weight)


def _for_each_row(weight: Tensor) -> Tensor:
    return weight.unsqueeze(-3) if weight.ndim > 2 else weight


def _flipped(x: View) -> View:
    return x.moved(x.index.mT)


def _factors(graph: Builder, x: Value) -> tuple[list[View], Tensor]:
    if isinstance(x, Product):
        return [x.left, x.right], x.gain
    view = as_view(graph, x)
    bare, gain = unscaled(view)
    if gain.ndim and not (gain == (gain := gain[..., :1, :1])).all():
        return [view], gain.new_ones(())
    return [as_whole(graph, bare)], gain


def _has_token_rows(x: View) -> bool:
    """Whether each matrix has a row for each token, and some channels as its columns."""
    if x.index.ndim < 2 or x.index.shape[-2] != prod(x.node.shape[1:]):
        return False
    matrix = x.moved(x.index[(0,) * (x.index.ndim - 2)])
    tokens = matrix.token
    return len(tokens[:, 0].unique()) == len(tokens) and bool((tokens == tokens[:, :1]).all())


def _one_hot(graph: Builder, x: View) -> View:
    """Identity matrices, whose rows are the tokens of `x`."""
    tokens = x.token[..., :1]
    count = tokens.shape[-2]
    table = torch.eye(count, dtype=torch.float64)[tokens.reshape(-1, count)[0].long()]
    node = graph.constant(x.node, table.view(1, count, *x.node.shape[1:]))
    channels = torch.arange(count, dtype=torch.int32)
    return x.through(node, (x.frame[..., :1] * count + channels) * count + tokens)


def attention(graph: Builder, *factors: View, ecp: ECP | None = None) -> View:
    """`Q K^T V`, of matrices that have a row for each token. A head may have any channels."""
    if any(x.averaged for x in factors):
        raise UnsupportedError("follows the mean over time, where only linear layers can")
    batch = torch.broadcast_shapes(*(x.index.shape[:-2] for x in factors))
    q, k, v = factors = tuple(x.moved(x.index.expand(*batch, -1, -1)) for x in factors)
    rows, columns = (
        [x.moved(x.index[..., :1, :]) for x in factors],
        [x.moved(x.index[(0,) * len(batch)][:, :1]).token for x in factors],
    )
    for x, row, tokens in zip(factors, rows, columns, strict=True):
        regular = torch.equal(x.index, row.index - row.token + tokens)
        if not (_has_token_rows(x) and regular and (row.frame == row.frame[..., :1]).all()):
            raise UnsupportedError(_NOT_ATTENTION)
    frame = next((row for row in rows if row.timed), rows[0]).frame[..., :1]
    for x, row in zip(factors, rows, strict=True):
        if (row.frame != (frame if x.timed else frame % SAMPLES)).any():
            raise mismatch(q, x)
    if k.node.shape[1:] != v.node.shape[1:] or not torch.equal(columns[1], columns[2]):
        raise mismatch(k, v)

    heads, head = distinct_rows(torch.cat([row.channel for row in rows], -1).flatten(0, -2))
    widths = [x.index.shape[-1] for x in factors]
    sources = [
        graph.pick(x.node, channels.flatten().long())
        for x, channels in zip(factors, heads.split(widths, 1), strict=True)
    ]
    shape = q.node.shape._replace(channels=len(heads) * widths[2])
    ones = torch.ones(shape.channels, dtype=torch.float64)
    node = graph.make(
        Attention, *sources, shape=shape, heads=len(heads), gain=ones, bias=0 * ones, ecp=ecp
    )
    channel = head.view(*batch, 1, 1).int() * widths[2] + torch.arange(widths[2], dtype=torch.int32)
    return View(node, (frame * shape.channels + channel) * prod(shape[1:]) + columns[0])
