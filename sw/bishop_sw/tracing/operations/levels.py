"""Comparisons, and activations that are clamped and rounded to a few whole levels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import ceil, floor, inf, isfinite

from torch import Tensor

from bishop_sw.models.traced.nodes import Staircase
from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.operations.arithmetic import add, multiply, subtract
from bishop_sw.tracing.operations.matmul import Product
from bishop_sw.tracing.operations.whole import whole_range
from bishop_sw.tracing.values import HANDLERS, Operand, Pending, Value, as_view, constant, handles
from bishop_sw.tracing.views import View

MAX_LEVELS = 16
"""Above the lowest. Each costs the hardware a pass over the tensor."""

_ROUNDINGS: dict[str, Callable[[float], int]] = {"round": round, "floor": floor, "ceil": ceil}


def staircase(graph: Builder, x: Operand, edges: list[tuple[float, bool]]) -> View:
    """How many of `edges`, each a level and whether it must be exceeded, `x` reaches."""
    x = as_view(graph, x)
    if x.averaged:
        raise UnsupportedError("follows the mean over time, where only linear layers can")
    if whole_range(x.node):  # halfway between two whole numbers, no rounding can move an edge
        edges = [(floor(at) + 0.5 if strict else ceil(at) - 0.5, False) for at, strict in edges]
        if edges == [(0.5, False)] and x.is_spikes:
            return x
    levels, strict = zip(*edges, strict=True)
    return x.through(graph.make(Staircase, x.node, edges=levels, strict=strict))


def _compare(strict: bool, above: bool, graph: Builder, x: Operand, other: Operand) -> Value:
    if isinstance(other, Value) or constant(other).numel() > 1:
        x, other = subtract(graph, x, other), 0.0
    level = float(constant(other))
    if not above:
        x, level = multiply(graph, x, -1), -level
    return staircase(graph, x, [(level, strict)])


for _names, _strict, _above in (
    (("gt", "greater"), True, True),
    (("ge", "greater_equal"), False, True),
    (("lt", "less"), True, False),
    (("le", "less_equal"), False, False),
):
    HANDLERS.update(dict.fromkeys(_names, partial(_compare, _strict, _above)))


@handles("heaviside")
def heaviside(graph: Builder, x: Value, values: Operand) -> View:
    if constant(values).unique().tolist() not in ([0], [1]):
        raise UnsupportedError("gives neither 0 nor 1 for zero")
    return staircase(graph, x, [(0.0, not constant(values).any())])


@dataclass(frozen=True)
class Limited(Pending):
    """`x` within its bounds, and then rounded."""

    x: View
    low: float = -inf
    high: float = inf
    rounding: str | None = None

    def as_view(self, graph: Builder) -> View:
        raise UnsupportedError(
            "takes real values that were clamped or rounded. The hardware has whole levels only, "
            "so do both, as in x.clamp(0, 4).round()"
        )

    def scaled(self, graph: Builder, gain: Tensor, offset: Tensor) -> "Limited | None":
        if self.rounding or gain.numel() > 1 or offset.numel() > 1 or gain <= 0:
            return None
        x = as_view(graph, add(graph, multiply(graph, self.x, gain), offset))
        low, high = (at * float(gain) + float(offset) for at in (self.low, self.high))
        return Limited(x, low, high)

    def completed(self, graph: Builder) -> Value:
        low, high, rounding = self.low, self.high, self.rounding
        if not self.x.averaged and (whole := whole_range(self.x.node)):
            low, high = max(low, whole[0]), min(high, whole[1])
            if (low, high) == whole:
                return self.x
            rounding = rounding or ("round" if low % 1 == high % 1 == 0 else None)
        if not (rounding and isfinite(low) and isfinite(high)):
            return self
        low, high = (_ROUNDINGS[rounding](bound) for bound in (low, high))
        if not 0 < high - low <= MAX_LEVELS:
            raise UnsupportedError(
                f"gives {high - low + 1} levels, and the hardware takes 2 to {MAX_LEVELS + 1}. "
                "It rounds the values between layers by itself, so leave out their quantizer"
            )
        edges = [
            {"round": (k - 0.5, k % 2 == 1), "floor": (k, False), "ceil": (k - 1, True)}[rounding]
            for k in range(low + 1, high + 1)
        ]
        return add(graph, staircase(graph, self.x, edges), low)


def _limited(graph: Builder, x: Value) -> Limited:
    return x if isinstance(x, Limited) else Limited(as_view(graph, x))


@handles("clamp", "clip", "clamp_min")
def clamp(
    graph: Builder, x: Value, min: Operand | None = None, max: Operand | None = None
) -> Value:
    so_far = _limited(graph, x)
    low, high = (_bound(bound, default) for bound, default in ((min, -inf), (max, inf)))
    if so_far.rounding and any(isfinite(bound) and bound % 1 for bound in (low, high)):
        raise UnsupportedError("has a bound that is not a whole number")
    low, high = (sorted((low, bound, high))[1] for bound in (so_far.low, so_far.high))
    return replace(so_far, low=low, high=high).completed(graph)


def _bound(bound: Operand | None, default: float) -> float:
    if bound is None or (isinstance(bound, float) and bound == default):
        return default
    if len(values := constant(bound).unique()) > 1:
        raise UnsupportedError("has a bound that varies")
    return float(values)


@handles("clamp_max")
def clamp_max(graph: Builder, x: Value, max: Operand) -> Value:
    return clamp(graph, x, max=max)


@handles("hardtanh")
def hardtanh(
    graph: Builder, x: Value, min_val: float = -1, max_val: float = 1, inplace: bool = False
) -> Value:
    return clamp(graph, x, min_val, max_val)


@handles("relu")
def relu(graph: Builder, x: Value, inplace: bool = False) -> Value:
    if isinstance(x, Product) and x.left.node.ceiling and x.right.node.ceiling and x.gain.min() > 0:
        return x
    if isinstance(x, View) and not whole_range(x.node):
        raise UnsupportedError("is not supported on real values. Use a neuron in its place")
    return clamp(graph, x, 0)


def _round(rounding: str, graph: Builder, x: Value) -> Value:
    so_far = _limited(graph, x)
    return replace(so_far, rounding=so_far.rounding or rounding).completed(graph)


@handles("trunc", "fix")
def truncated(graph: Builder, x: Value) -> Value:
    """Also what a cast to integers does."""
    if isinstance(x, View) and not x.averaged and whole_range(x.node):
        return x
    if not (isinstance(x, Limited) and x.low >= 0):
        raise UnsupportedError("cuts the fractions off real values. Clamp them to 0 or more first")
    return _round("floor", graph, x)


@handles("floordiv", "floor_divide")
def floor_divide(graph: Builder, x: Value, other: Operand) -> Value:
    return _round("floor", graph, multiply(graph, x, 1 / constant(other)))


HANDLERS.update({name: partial(_round, name) for name in _ROUNDINGS})
