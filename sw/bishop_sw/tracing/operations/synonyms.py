"""Functions that are other names for one operation of the graph, or for a few."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from torch import Tensor
from torch.nn import functional

from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.operations import layers, levels, logic
from bishop_sw.tracing.operations.arithmetic import add, times
from bishop_sw.tracing.operations.einsum import Factor, einsum, tensordot
from bishop_sw.tracing.operations.matmul import matmul
from bishop_sw.tracing.operations.reductions import total
from bishop_sw.tracing.values import HANDLERS, Operand, Sizes, Value, as_view, constant, handles
from bishop_sw.tracing.views import View


@handles("addcmul")
def add_product(graph: Builder, x: Operand, a: Operand, b: Operand, value: float = 1) -> Value:
    return add(graph, x, times(graph, a, b), value)


@handles("addcdiv")
def add_quotient(graph: Builder, x: Operand, a: Operand, b: Operand, value: float = 1) -> Value:
    return add_product(graph, x, a, 1 / constant(b), value)


@handles("lerp")
def blend(graph: Builder, x: Operand, end: Operand, weight: Operand) -> Value:
    return add(graph, times(graph, x, 1 - constant(weight)), times(graph, end, constant(weight)))


@handles("inner")
def inner(graph: Builder, x: Factor, other: Factor) -> Value:
    return tensordot(graph, x, other, ([-1], [-1]))


@handles("linalg_vecdot")
def dot_products(graph: Builder, x: Factor, y: Factor) -> Value:
    return einsum(graph, "...i,...i->...", x, y)


@handles("linalg_multi_dot")
def chained_product(graph: Builder, factors: Sequence[Operand]) -> Value:
    return as_view(graph, reduce(partial(matmul, graph), factors))


@handles("count_nonzero")
def count_nonzero(graph: Builder, x: Value, dim: Sizes) -> View:
    return total(graph, logic.truth(graph, x), dim)


@handles("relu6")
def relu6(graph: Builder, x: Value, inplace: bool = False) -> Value:
    return levels.clamp(graph, x, 0, 6)


@handles("lp_pool2d")
def sum_pool(
    graph: Builder,
    x: Value,
    norm_type: float,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
) -> Value:
    if norm_type != 1:
        raise UnsupportedError(f"has norm_type={norm_type}, and only 1 is a sum")
    return HANDLERS["avg_pool2d"](graph, x, kernel_size, stride, 0, ceil_mode, divisor_override=1)


@handles("instance_norm")
def instance_norm(
    graph: Builder,
    x: Value,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> View:
    statistics = running_mean, running_var
    return layers.batch_norm(graph, x, *statistics, weight, bias, use_input_stats, eps=eps)


@handles("interpolate")
def interpolate(graph: Builder, x: Value, mode: str = "nearest", **options: Any) -> Value:
    x = as_view(graph, x)
    if not mode.startswith("nearest") and mode != "area":
        raise UnsupportedError(f"has the mode {mode!r}. Use 'nearest' or 'area'")
    nearest = "nearest" if mode == "area" else mode
    index = functional.interpolate(x.index.double(), mode=nearest, **options).int()
    if mode == "area":
        return HANDLERS[f"adaptive_avg_pool{index.ndim - 2}d"](graph, x, index.shape[2:])
    return x.moved(index)
