"""Max-pools and average pools of one, two and three axes."""

from collections.abc import Sequence
from functools import partial
from math import prod
from operator import gt

import torch

from bishop_sw.graph.nodes import Pair
from bishop_sw.models.traced.nodes import Node
from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.operations.layers import pad, planes, windowed
from bishop_sw.tracing.operations.reductions import amax, mean
from bishop_sw.tracing.operations.whole import as_whole
from bishop_sw.tracing.operations.windows import along_tokens, as_maps
from bishop_sw.tracing.values import HANDLERS, Sizes, Value, as_view, pair
from bishop_sw.tracing.views import Extent, View, span


def _pool(
    graph: Builder,
    x: Value,
    kernel: Pair,
    stride: Pair,
    padding: Pair,
    ceil_mode: bool,
    gain: float | None,
) -> View:
    """Over the last two axes. Without a gain, the maximum."""
    x = as_view(graph, x)
    if gain is None and x.averaged:
        raise UnsupportedError("follows the mean over time, where only linear layers can")
    windows = list(zip(x.index.shape[-2:], kernel, stride, padding, strict=True))
    below, right = ((extent - size - 2 * edge) % step for size, extent, step, edge in windows)
    if ceil_mode and (below or right):
        if gain is not None or not x.is_spikes or any(map(gt, stride, kernel)) or any(padding):
            raise UnsupportedError("has ceil_mode=True, and a last window that hangs over the edge")
        padded = as_whole(graph, pad(graph, x, (0, right, 0, below)))
        return _pool(graph, padded, kernel, stride, padding, False, None)
    _, height, width = x.node.shape
    if x.index.shape[-2:] == (height, width):
        first = x.index[..., :1, :1]
        if torch.equal(x.index, first + torch.arange(height * width).view(height, width)):
            node = graph.pool(x.node, kernel, stride, padding, gain)
            tokens = torch.arange(prod(node.shape[1:]), dtype=torch.int32).view(node.shape[1:])
            return x.through(node, first // (height * width) * tokens.numel() + tokens)
    centred = all(step == 1 and extent == 2 * edge + 1 for _, extent, step, edge in windows)
    if centred and gain is None and x.is_spikes:
        for axis in (-2, -1):
            x = x.through(_near_spike(graph, x, axis, padding[axis])) if padding[axis] else x
        return x
    if kernel == stride and not any(padding):  # as neurons vote for a class in groups
        rows, columns = (size // extent * extent for size, extent, _, _ in windows)
        index = x.index[..., :rows, :columns].unflatten(-1, (-1, kernel[1]))
        groups = x.moved(index.unflatten(-3, (-1, kernel[0])))
        if gain is None:
            return amax(graph, groups, (-3, -1))
        y = mean(graph, groups, (-3, -1))
        return y.through(graph.scale(y.node, gain * prod(kernel)))
    x = as_maps(graph, x)
    return windowed(x, graph.pool(x.node, kernel, stride, padding, gain))


def _near_spike(graph: Builder, x: View, axis: int, reach: int) -> Node:
    """Whether a spike is within `reach`, along the flattened tokens or a head's channels."""
    channels, height, width = x.node.shape
    extent, size = span(x, [axis])[0], x.index.shape[axis]
    gaps = x.index.diff(dim=axis)
    if extent == Extent(1, 1, height, width) and (gaps == 1).all():
        taps = along_tokens(torch.ones(channels, 1, 2 * reach + 1, dtype=torch.float64), width)
        padding = taps.shape[2] // 2, taps.shape[3] // 2
        return graph.nonzero(graph.conv(x.node, taps, padding=padding, groups=channels))
    if extent == Extent(1, size, 1, 1) and (gaps == height * width).all():
        band = torch.ones(size, size, dtype=torch.float64).tril(reach).triu(-reach)
        heads = channels // size
        taps = band.repeat(heads, 1)[..., None, None]
        return graph.nonzero(graph.conv(x.node, taps, groups=heads))
    raise UnsupportedError("runs over neither maps, nor all tokens, nor a head's channels")


def _over_axes(
    graph: Builder,
    axes: int,
    x: Value,
    kernel: Sizes,
    stride: Sizes | None,
    padding: Sizes,
    ceil_mode: bool,
    gain: float | None,
) -> View:
    window: Sequence[Sizes] = kernel, stride or kernel, padding
    if axes == 3:
        window = planes(*window)
    sizes, steps, pads = map(pair, window)
    if axes > 1:
        return _pool(graph, x, sizes, steps, pads, ceil_mode, gain)
    x = as_view(graph, x)
    row = x.moved(x.index.unsqueeze(-2))
    y = _pool(graph, row, (1, sizes[0]), (1, steps[0]), (0, pads[0]), ceil_mode, gain)
    return y.moved(y.index.squeeze(-2))


def _max_pool(
    axes: int,
    graph: Builder,
    x: Value,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> View:
    if pair(dilation) != (1, 1):
        raise UnsupportedError(f"has dilation={dilation}")
    return _over_axes(graph, axes, x, kernel_size, stride, padding, ceil_mode, None)


def _avg_pool(
    axes: int,
    graph: Builder,
    x: Value,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> View:
    if any(pair(padding)) and not (count_include_pad or divisor_override):
        raise UnsupportedError("has count_include_pad=False, so its divisor varies with the token")
    sizes = [kernel_size] if isinstance(kernel_size, int) else kernel_size
    divisor = divisor_override or prod(sizes) ** (axes // len(sizes))
    return _over_axes(graph, axes, x, kernel_size, stride, padding, ceil_mode, 1 / divisor)


def _adaptive(
    kind: str,
    axes: int,
    graph: Builder,
    x: Value,
    output_size: int | Sequence[int | None],
    return_indices: bool = False,
) -> View:
    x = as_view(graph, x)
    wanted = [output_size] * axes if isinstance(output_size, int) else output_size
    counts = [count or size for size, count in zip(x.index.shape[-axes:], wanted, strict=True)]
    kernel, rests = zip(*map(divmod, x.index.shape[-axes:], counts), strict=True)
    if any(rests):
        raise UnsupportedError(f"has output_size={output_size}, which does not divide the map")
    if set(counts) == {1}:
        return (amax if kind == "max" else mean)(graph, x, range(-axes, 0), keepdim=True)
    return (_max_pool if kind == "max" else _avg_pool)(axes, graph, x, kernel)


for _axes in (1, 2, 3):
    for _kind, _handler in ("max", _max_pool), ("avg", _avg_pool):
        for _suffix in ("", "_with_indices"):
            _name = f"{_kind}_pool{_axes}d{_suffix}"
            HANDLERS[_name] = partial(_handler, _axes)
            HANDLERS[f"adaptive_{_name}"] = partial(_adaptive, _kind, _axes)
