"""Logic on spikes, in the many ways that it is spelled."""

from functools import partial

from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.operations import levels
from bishop_sw.tracing.operations.arithmetic import add, multiply, subtract, times
from bishop_sw.tracing.operations.reductions import amax
from bishop_sw.tracing.operations.whole import as_whole, whole_range
from bishop_sw.tracing.values import HANDLERS, Operand, Sizes, Value, as_view, constant, handles
from bishop_sw.tracing.views import View


def _range(graph: Builder, x: Operand) -> tuple[int, int]:
    x = as_view(graph, x)
    if x.averaged or not (bounds := whole_range(x.node)):
        raise UnsupportedError("is not supported on real values, only on spikes and their sums")
    return bounds


def _spikes(graph: Builder, x: Operand) -> View:
    if not (spikes := as_whole(graph, as_view(graph, x))).is_spikes:
        raise UnsupportedError("is supported on spikes only")
    return spikes


def _bits(graph: Builder, x: Operand) -> Operand:
    """Spikes, or a constant mask."""
    if isinstance(x, Value) or not ((constant(x) == 0) | (constant(x) == 1)).all():
        return _spikes(graph, x)
    return x


@handles("bool")
def truth(graph: Builder, x: Operand) -> View:
    signed = _range(graph, x)[0] < 0
    positive = levels.staircase(graph, x, [(0, True)])
    if not signed:
        return positive
    negative = levels.staircase(graph, multiply(graph, x, -1), [(0, True)])
    return truth(graph, add(graph, positive, negative))


@handles("logical_not", "invert", "bitwise_not")
def negation(graph: Builder, x: Operand) -> Value:
    return _spikes(graph, subtract(graph, 1, truth(graph, x)))


@handles("logical_and", "and", "iand", "bitwise_and")
def conjunction(graph: Builder, x: Operand, other: Operand) -> Value:
    return multiply(graph, _bits(graph, x), _bits(graph, other))


@handles("logical_or", "or", "ior", "bitwise_or")
def disjunction(graph: Builder, x: Operand, other: Operand) -> Value:
    return truth(graph, add(graph, _bits(graph, x), _bits(graph, other)))


@handles("ne", "not_equal", "logical_xor", "xor", "ixor", "bitwise_xor")
def unequal(graph: Builder, x: Operand, other: Operand) -> Value:
    return truth(graph, subtract(graph, x, other))


@handles("eq")
def equal(graph: Builder, x: Operand, other: Operand) -> Value:
    return negation(graph, unequal(graph, x, other))


@handles("any")
def any_of(graph: Builder, x: Value, dim: Sizes, keepdim: bool = False) -> View:
    return amax(graph, truth(graph, x), dim, keepdim)


@handles("amin")
def amin(graph: Builder, x: Value, dim: Sizes, keepdim: bool = False) -> Value:
    if whole_range(as_view(graph, x).node) == (0, 1):
        return negation(graph, amax(graph, negation(graph, x), dim, keepdim))
    return multiply(graph, amax(graph, multiply(graph, x, -1), dim, keepdim), -1)


@handles("all", "prod")
def all_of(graph: Builder, x: Value, dim: Sizes, keepdim: bool = False) -> Value:
    return amin(graph, _spikes(graph, x), dim, keepdim)


@handles("remainder", "mod", "fmod")
def remainder(graph: Builder, x: Value, other: Operand) -> Value:
    low, high = _range(graph, x)
    if low < 0 or high > 2 or (constant(other) != 2).any():
        raise UnsupportedError("is supported only as the sum of two spikes modulo 2")
    return equal(graph, x, 1)


def _extreme(
    greatest: bool,
    graph: Builder,
    x: Operand,
    other: Operand | None = None,
    keepdim: bool = False,
    dim: int | None = None,
) -> Value:
    """Of two tensors, or over an axis."""
    if isinstance(axis := other if dim is None else dim, int):
        return (amax if greatest else amin)(graph, as_view(graph, x), axis, keepdim)
    if other is None:
        raise UnsupportedError("mixes the samples of a batch")
    if isinstance(x, Value) and not isinstance(other, Value):
        return levels.clamp(graph, x, other) if greatest else levels.clamp_max(graph, x, other)
    return (disjunction if greatest else conjunction)(graph, x, other)


HANDLERS.update(dict.fromkeys(("maximum", "max"), partial(_extreme, True)))
HANDLERS.update(dict.fromkeys(("minimum", "min"), partial(_extreme, False)))


@handles("where")
def where(graph: Builder, condition: Operand, x: Operand, other: Operand) -> Value:
    """As a sum of two gated terms."""
    mask = _bits(graph, condition)
    if not (isinstance(x, Value) or isinstance(other, Value)):
        return add(graph, multiply(graph, mask, constant(x) - constant(other)), other)
    rest = negation(graph, mask) if isinstance(mask, Value) else 1 - constant(mask)
    terms = [
        times(graph, gate, value)
        for gate, value in ((mask, x), (rest, other))
        if isinstance(value, Value) or constant(value).any()
    ]
    return add(graph, terms[0], terms[1] if len(terms) == 2 else 0.0)


@handles("masked_fill")
def masked_fill(graph: Builder, x: Operand, mask: Operand, value: Operand) -> Value:
    return where(graph, mask, value, x)


@handles("abs", "absolute")
def absolute(graph: Builder, x: Value) -> Value:
    low, high = _range(graph, x)
    if low >= 0:
        return x
    if max(-low, high) > 1:
        raise UnsupportedError("is not supported beyond the difference of two spikes")
    return truth(graph, x)


@handles("sign")
def sign(graph: Builder, x: Value) -> Value:
    _range(graph, x)
    return levels.clamp(graph, x, -1, 1)


@handles("pow", "square", "sqrt")
def power(graph: Builder, x: Operand, exponent: Operand = 2) -> Value:
    if (constant(exponent) <= 0).any():
        raise UnsupportedError("has an exponent that is not above zero")
    return x if isinstance(x, Value) and (constant(exponent) == 1).all() else _spikes(graph, x)
