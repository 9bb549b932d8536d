"""Weighted sums over any pattern of elements that repeats across the map, as a convolution.

That takes in linear layers, patches cut by reshaping, crops, shuffled channels and partial sums.
"""

from math import gcd, prod

import torch
from torch import Tensor

from bishop_sw.graph.nodes import Shape
from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.values import Operand, as_view
from bishop_sw.tracing.views import SAMPLES, View

MAX_WEIGHTS = 1 << 26
"""Of a convolution that has more weights than the operation that it spells."""


def weighted_sums(graph: Builder, x: View, weight: Tensor) -> View:
    """`x @ weight.mT`, where `weight` may have leading axes that broadcast with those of `x`."""
    channels, height, width = x.node.shape
    *leading, outputs, inputs = weight.shape
    index, matrix = torch.broadcast_tensors(
        x.index, torch.arange(prod(leading), dtype=torch.int32).view(*leading, 1)
    )
    rows = x.moved(index.reshape(-1, inputs))
    frame, token = rows.frame, rows.token
    if not (frame == frame[:, :1]).all():
        if ((frame - frame[:, :1]) % SAMPLES).any():
            raise UnsupportedError("mixes the samples of a batch")
        raise UnsupportedError("runs over several steps and other axes at once. Take each in turn")
    row, column = token // width, token % width
    (top, down, row), (left, right, column) = _origins(row), _origins(column)
    kernel = (
        max(int(row.max()) + 1, height - down * (int(top.max()) + 1) + 1),
        max(int(column.max()) + 1, width - right * (int(left.max()) + 1) + 1),
    )
    taps = (rows.channel * kernel[0] + row) * kernel[1] + column
    patterns, pattern = distinct_rows(torch.cat([taps, matrix[..., :1].reshape(-1, 1)], 1))
    size = len(patterns), outputs, channels * prod(kernel)
    if prod(size) > max(MAX_WEIGHTS, weight.numel()):
        raise UnsupportedError(
            f"would be a convolution of {prod(size):,} weights, and the limit is {MAX_WEIGHTS:,}"
        )
    weights = weight.new_zeros(size).scatter_add_(
        2,
        patterns[:, None, :-1].long().expand(-1, outputs, -1),
        weight.reshape(-1, outputs, inputs)[patterns[:, -1].long()],
    )
    weights, groups = _depthwise(weights.view(-1, channels, *kernel))
    node = graph.conv(x.node, weights, stride=(down, right), groups=groups)
    first = frame[:, 0] * prod(node.shape) + top * node.shape.width + left
    channel = pattern[:, None] * outputs + torch.arange(outputs)
    result = first[:, None] + channel * prod(node.shape[1:])
    return x.through(node, result.int().view(*index.shape[:-1], outputs))


def as_maps(graph: Builder, x: Operand) -> View:
    """`x` with one whole frame in its last three axes. A selection gets a node of its own."""
    x = as_view(graph, x)
    try:
        x.whole_frames()
    except UnsupportedError:
        if x.index.ndim < 3 or (copy := copied(graph, x, -3)).node.shape != Shape(
            *x.index.shape[-3:]
        ):
            raise
        copy.whole_frames()
        return copy
    return x


def copied(graph: Builder, x: View, axis: int) -> View:
    """The same elements in a node whose channels run along `axis`."""
    rows = x.moved(x.index.movedim(axis, -1))
    copy = weighted_sums(graph, rows, torch.eye(x.index.shape[axis], dtype=torch.float64))
    node = graph.nonzero(copy.node) if x.is_spikes else copy.node
    return x.through(node, copy.index.movedim(-1, axis))


def along_tokens(weight: Tensor, width: int) -> Tensor:
    """A centred kernel over the flattened rows of a map, as one over the map."""
    reach = weight.shape[-1] // 2
    rows = -(-reach // width)
    offset = torch.arange(-rows, rows + 1)[:, None] * width + torch.arange(1 - width, width)
    return weight[..., (offset + reach).clamp(0, 2 * reach)] * (offset.abs() <= reach)


def distinct_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """In order, and which of them each row is."""
    if (rows == rows[0]).all():
        return rows[:1], torch.zeros(len(rows), dtype=torch.int64)
    distinct, which = rows.unique(dim=0, return_inverse=True)
    return distinct, which


def _origins(places: Tensor) -> tuple[Tensor, int, Tensor]:
    """Along one axis: each window's number, the stride, and each element's place in the kernel."""
    first = places.amin(1)
    first = first - first.min()
    stride = gcd(*first.unique().tolist()) or 1
    return first // stride, stride, places - first[:, None]


def _depthwise(weight: Tensor) -> tuple[Tensor, int]:
    own = weight.diagonal().movedim(-1, 0)[:, None]
    if len(weight) == weight.shape[1] and own.count_nonzero() == weight.count_nonzero():
        return own.contiguous(), len(weight)
    return weight, 1
