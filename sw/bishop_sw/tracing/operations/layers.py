"""Convolutions, padding, linear layers and BatchNorm."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from bishop_sw.models.traced.nodes import Node, Pad
from bishop_sw.tracing.builder import Builder, UnsupportedError, is_border
from bishop_sw.tracing.operations.arithmetic import add
from bishop_sw.tracing.operations.matmul import matmul
from bishop_sw.tracing.operations.windows import along_tokens, as_maps, copied
from bishop_sw.tracing.values import Operand, Sizes, Value, as_view, constant, handles, pair
from bishop_sw.tracing.views import View, by_channel, channel_values, frame_index, tabulated


def windowed(x: View, node: Node) -> View:
    """The view of `node`, which is computed from the whole frames of `x`."""
    return x.through(node, frame_index(x.index[..., 0, 0, 0] // x.frame_size, node))


@handles("conv2d")
def conv2d(
    graph: Builder,
    x: Value,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> View:
    weight, x = constant(weight), as_view(graph, x)
    if x.index.ndim > 2 and not x.is_whole_frames and x.moved(x.index.mT).is_whole_frames:
        pads = padding if isinstance(padding, str) else pair(padding)[::-1]
        window = pair(stride)[::-1], pads, pair(dilation)[::-1]
        y = conv2d(graph, x.moved(x.index.mT), weight.mT, bias, *window, groups)
        return y.moved(y.index.mT)
    x = as_maps(graph, x)
    down, right = pair(dilation)
    height, width = (weight.shape[2] - 1) * down + 1, (weight.shape[3] - 1) * right + 1
    taps = weight.new_zeros(*weight.shape[:2], height, width)
    taps[..., ::down, ::right] = weight
    source = x.node
    if padding == "same":
        source = graph.pad(source, ((width - 1) // 2, width // 2, (height - 1) // 2, height // 2))
    border = (0, 0) if isinstance(padding, str) else pair(padding)
    offsets = None if bias is None else constant(bias)
    return windowed(x, graph.conv(source, taps, offsets, pair(stride), border, groups))


@handles("conv1d")
def conv1d(
    graph: Builder,
    x: Value,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> View:
    rows, taps = as_view(graph, x), constant(weight)
    _, height, width = rows.node.shape
    pads = padding if isinstance(padding, str) else (0, pair(padding)[0])
    if height == 1 or rows.index.shape[-1] != height * width:
        maps = rows.moved(rows.index.unsqueeze(-2))
        y = conv2d(
            graph, maps, taps[:, :, None], bias, (1, pair(stride)[0]), pads, dilation, groups
        )
        return y.moved(y.index.flatten(-2))
    size = taps.shape[-1]
    centred = size % 2 and (pads in ("same", (0, size // 2)) or (size, pads) == (1, "valid"))
    if not centred or pair(stride) != (1, 1) or (size > 1 and pair(dilation) != (1, 1)):
        raise UnsupportedError(
            "slides over flattened rows, and changes their length or is dilated. Use Conv2d"
        )
    taps = along_tokens(taps, width) if size > 1 else taps[..., None]
    maps = rows.moved(rows.index.unflatten(-1, (height, width)))
    y = conv2d(graph, maps, taps, bias, padding="same", groups=groups)
    return y.moved(y.index.flatten(-2))


def planes(kernel: Sizes, stride: Sizes, padding: Sizes) -> list[Sequence[int]]:
    """The last two sizes of a 3-D window, whose first axis must do nothing."""
    sizes = [
        (each,) * 3 if isinstance(each, int) else (*each,) * 3 for each in (kernel, stride, padding)
    ]
    if [each[0] for each in sizes] != [1, 1, 0]:
        raise UnsupportedError("has a window that spans its first axis. Give that a size of 1")
    return [each[1:3] for each in sizes]


@handles("conv3d")
def conv3d(
    graph: Builder,
    x: Value,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> View:
    """As a 2-D convolution is run on `(B, C, T, H, W)`."""
    x, named = as_view(graph, x), isinstance(padding, str)
    _, steps, pads = planes(weight.shape[2:], stride, 0 if isinstance(padding, str) else padding)
    maps = x.moved(x.index.transpose(-4, -3))
    spacing = dilation if isinstance(dilation, int) else dilation[-2:]
    y = conv2d(
        graph, maps, weight[:, :, 0], bias, steps, padding if named else pads, spacing, groups
    )
    return y.moved(y.index.transpose(-4, -3))


@handles("pad", "constant_pad_nd")
def pad(
    graph: Builder, x: Value, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> View:
    rows = as_view(graph, x)
    for axis, (start, end) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):  # a crop
        size = rows.index.shape[-axis] + min(start, 0) + min(end, 0)
        rows = rows.moved(rows.index.narrow(-axis, max(-start, 0), size))
    if max(pad) <= 0:
        return rows
    *sides, before, after = (max(size, 0) for size in (*pad, 0, 0, 0, 0)[:6])
    if mode != "constant" or any(pad[6:]) or (value and (before or after)):
        raise UnsupportedError(
            f"of {tuple(pad)} in mode {mode!r} is not a constant border of a map"
        )
    one_row = len(pad) == 2 and rows.node.shape.height == 1
    x = as_maps(
        graph,
        rows.moved(rows.index.unsqueeze(-2)) if one_row and rows.index.shape[-2] > 1 else rows,
    )
    channels = torch.arange(-before, x.node.shape.channels + after)
    node = graph.pick(
        x.node, channels.where((channels >= 0) & (channels < x.node.shape.channels), -1)
    )
    y = windowed(x, graph.pad(node, sides, float(constant(value or 0.0))))
    return y.moved(y.index.squeeze(-2)) if x.index.ndim > rows.index.ndim else y


def fill_border(graph: Builder, x: View, where: object, value: Operand) -> View | None:
    """`x[where] = value`, if that is a constant on the padding of a map."""
    node, values = x.node, torch.full(x.index.shape, torch.nan, dtype=torch.float64)
    values[where] = constant(value)  # type: ignore[index]
    written = ~values.isnan()
    if isinstance(node, Pad) and is_border(node).flatten()[x.token[written].long()].all():
        places = x.index[written] % x.frame_size
        if (table := tabulated(places, values[written], x.frame_size, torch.nan)) is not None:
            table = table.view(node.shape)
            return x.through(
                graph.keep(replace(node, border=node.border.where(table.isnan(), table)))
            )
    return None


@handles("unfold")
def unfold(
    graph: Builder,
    x: Value,
    kernel_size: Sizes,
    dilation: Sizes = 1,
    padding: Sizes = 0,
    stride: Sizes = 1,
) -> View:
    """The function of `torch.nn`. The method of tensors only moves elements."""
    rows, columns = pair(padding)
    x = pad(graph, x, (columns, columns, rows, rows))
    windows = torch.nn.functional.unfold(
        x.index.double(), pair(kernel_size), pair(dilation), 0, pair(stride)
    )
    return x.moved(windows.int())


@handles("linear")
def linear(graph: Builder, x: Value, weight: Tensor, bias: Tensor | None = None) -> Value:
    y = matmul(graph, as_view(graph, x), constant(weight).t())
    return y if bias is None else add(graph, y, bias)


@handles("batch_norm")
def batch_norm(
    graph: Builder,
    x: Value,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> View:
    if training or running_mean is None or running_var is None:
        raise UnsupportedError("uses the batch's own statistics; set track_running_stats=True")
    x = as_view(graph, x)
    gain = constant(1 if weight is None else weight) / (constant(running_var) + eps).sqrt()
    offset = constant(0 if bias is None else bias) - constant(running_mean) * gain
    if not gain.isfinite().all():
        raise UnsupportedError("has a running_var + eps that is not above zero")
    # Which channel each feature is can be read from one sample.
    sample, along = x.moved(x.index[[0, -1]]), (-1, *[1] * (x.index.ndim - 2))
    if x.index.ndim == 2 and by_channel(sample, gain + offset) is None:  # of a flattened map
        x = copied(graph, x, -1)
        sample = x.moved(x.index[[0, -1]])
    gain, offset = (channel_values(sample, part.view(along)) for part in (gain, offset))
    return x.through(graph.scale(x.node, gain, offset))


@handles(
    "dropout",
    "feature_dropout",
    "dropout1d",
    "dropout2d",
    "dropout3d",
    "alpha_dropout",
    "feature_alpha_dropout",
)
def dropout(
    graph: Builder,
    x: Value,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    train: bool = True,
) -> Value:
    if training and train and p:
        raise UnsupportedError("has training=True in eval mode")
    return x
