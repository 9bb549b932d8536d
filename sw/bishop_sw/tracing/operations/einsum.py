"""`einsum` and `tensordot`, as the sums, products and matrix products that they stand for."""

from collections.abc import Sequence
from math import prod
from string import ascii_letters

import torch
from torch import Tensor

from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.operations.arithmetic import multiply
from bishop_sw.tracing.operations.matmul import Product, matmul
from bishop_sw.tracing.operations.reductions import total
from bishop_sw.tracing.values import Value, as_view, constant, handles

Factor = Value | Tensor
_UNNAMED = "0123456789"
"""Stand for the axes of an ellipsis."""


def shape_of(x: Factor, graph: Builder) -> tuple[int, ...]:
    if isinstance(x, Product):
        *left, rows, _ = x.left.index.shape
        *right, _, columns = x.right.index.shape
        return (*torch.broadcast_shapes(left, right, x.gain.shape[:-2]), rows, columns)
    return tuple(x.shape if isinstance(x, Tensor) else as_view(graph, x).index.shape)


def rearranged(graph: Builder, x: Factor, order: Sequence[int], shape: Sequence[int]) -> Factor:
    """`x.permute(order).reshape(shape)`. A product stays one while its matrices stay whole."""
    if isinstance(x, Tensor):
        return constant(x).permute(*order).reshape(shape)
    old = shape_of(x, graph)
    last = len(old) - 1
    whole = sorted(order[-2:]) == [last - 1, last] and [old[i] for i in order[-2:]] == [*shape[-2:]]
    if not (isinstance(x, Product) and whole):
        view = as_view(graph, x)
        return view.moved(view.index.permute(*order).reshape(shape))

    def moved(part: Tensor) -> Tensor:
        matrices = torch.atleast_2d(part).expand(*old[:-2], -1, -1)
        return matrices.permute(*order[:-2], -2, -1).reshape(*shape[:-2], *matrices.shape[-2:])

    left, right = (side.moved(moved(side.index)) for side in (x.left, x.right))
    product = Product(left, right, moved(x.gain))
    return product if order[-1] == last else product.transposed


@handles("einsum")
def einsum(graph: Builder, equation: str, *operands: Factor | Sequence[Factor]) -> Value:
    factors = [x for each in operands for x in (each if isinstance(each, Sequence) else [each])]
    given, arrow, output = equation.replace(" ", "").partition("->")
    names, unnamed = [], 0
    for text, x in zip(given.split(","), factors, strict=True):
        count = len(shape_of(x, graph)) - len(text.replace("...", ""))
        names.append(text.replace("...", _UNNAMED[:count][::-1]))
        unnamed = max(unnamed, count)
    if not arrow:
        output = "..." + "".join(sorted(c for c in ascii_letters if given.count(c) == 1))
    output = output.replace("...", _UNNAMED[:unnamed][::-1])
    if any(len(set(axes)) < len(axes) for axes in names):
        raise UnsupportedError("takes a diagonal")
    x, axes = factors[0], names[0]
    for position in range(1, len(factors)):
        needed = output + "".join(names[position + 1 :])
        x, axes = _contract(graph, x, axes, factors[position], names[position], needed)
    x, axes = _summed(graph, x, axes, output)
    result = _grouped(graph, x, axes, [*output])
    assert isinstance(result, Value)
    return result


@handles("tensordot")
def tensordot(
    graph: Builder, a: Factor, b: Factor, dims: int | Sequence[Sequence[int]] = 2
) -> Value:
    left, right = (
        list(letters[: len(shape_of(x, graph))])
        for x, letters in ((a, ascii_letters), (b, ascii_letters[26:]))
    )
    for i, j in zip(
        *((range(-dims, 0), range(dims)) if isinstance(dims, int) else dims), strict=True
    ):
        right[j] = left[i]
    kept = [axis for axis in left + right if (left + right).count(axis) == 1]
    return einsum(graph, f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)


def _contract(
    graph: Builder, a: Factor, left: str, b: Factor, right: str, needed: str
) -> tuple[Factor, str]:
    if isinstance(a, Tensor) and isinstance(b, Tensor):
        axes = "".join(c for c in dict.fromkeys(left + right) if c in needed)
        numbers = {axis: number for number, axis in enumerate(dict.fromkeys(left + right))}
        of_a, of_b, kept = ([numbers[c] for c in names] for names in (left, right, axes))
        return torch.einsum(constant(a), of_a, constant(b), of_b, kept), axes
    (a, left), (b, right) = (
        _summed(graph, a, left, needed + right),
        _summed(graph, b, right, needed + left),
    )
    rows, columns = (
        "".join(c for c in own if c not in other) for own, other in ((left, right), (right, left))
    )
    batch, inner = (
        "".join(c for c in left if c in right and (c in needed) == keep) for keep in (True, False)
    )
    sizes = dict(zip(left + right, shape_of(a, graph) + shape_of(b, graph), strict=True))
    if not inner or not (rows or columns):
        axes = left + columns
        product = multiply(
            graph, _grouped(graph, a, left, [*axes]), _grouped(graph, b, right, [*axes])
        )
        return _summed(graph, product, axes, needed)
    product = matmul(
        graph,
        _grouped(graph, a, left, [*batch, rows, inner]),
        _grouped(graph, b, right, [*batch, inner, columns]),
    )
    axes = batch + rows + columns
    return rearranged(graph, product, range(len(batch) + 2), [sizes[c] for c in axes]), axes


def _summed(graph: Builder, x: Factor, axes: str, needed: str) -> tuple[Factor, str]:
    if dims := [position for position, axis in enumerate(axes) if axis not in needed]:
        x = x.sum(dims) if isinstance(x, Tensor) else total(graph, x, dims)
    return x, "".join(axis for axis in axes if axis in needed)


def _grouped(graph: Builder, x: Factor, axes: str, groups: list[str]) -> Factor:
    """With one axis for each group of names. A name that `x` lacks has a size of 1."""
    sizes = dict(zip(axes, shape_of(x, graph), strict=True))
    order = [axes.index(axis) for axis in "".join(groups) if axis in axes]
    return rearranged(graph, x, order, [prod(sizes.get(c, 1) for c in group) for group in groups])
