"""Matrix products that are spelled as a broadcast product and a sum."""

from dataclasses import dataclass
from math import prod
from operator import gt
from string import ascii_letters

import torch
from torch import Tensor

from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.operations.arithmetic import multiply
from bishop_sw.tracing.operations.einsum import Factor, einsum, rearranged, shape_of
from bishop_sw.tracing.values import Operand, Pending, Value, constant, handles
from bishop_sw.tracing.views import View


@dataclass(frozen=True)
class Unsummed(Pending):
    factors: tuple[Factor, Factor]
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    """With as many axes as each other."""

    def as_view(self, graph: Builder) -> View:
        raise UnsupportedError(
            "takes a product with a factor that varies with the token or sample. The hardware has "
            "that only as a part of a matrix product, so a sum must follow it"
        )

    def summed(self, graph: Builder, dims: list[int], keepdim: bool, mean: bool) -> Value:
        shape = torch.broadcast_shapes(*self.shapes)
        dims = [axis % len(shape) for axis in dims]
        kept = [1 if axis in dims else size for axis, size in enumerate(shape)]
        factors = [
            _reshaped(graph, x, [size for size in own if size > 1])
            for x, own in zip(self.factors, self.shapes, strict=True)
        ]
        left, right, output = (
            "".join(name for name, size in zip(ascii_letters, own, strict=False) if size > 1)
            for own in (*self.shapes, kept)
        )
        total = einsum(graph, f"{left},{right}->{output}", *factors)
        sizes = [size for axis, size in enumerate(kept) if keepdim or axis not in dims]
        gain = prod(kept) / prod(shape) if mean else 1.0
        return multiply(graph, _reshaped(graph, total, sizes), gain)


def _reshaped(graph: Builder, x: Factor, shape: list[int]) -> Factor:
    return rearranged(graph, x, range(len(shape_of(x, graph))), shape)


@handles("mul", "rmul", "imul", "multiply")
def multiply_or_wait(graph: Builder, x: Operand, other: Operand) -> Value:
    try:
        return multiply(graph, x, other)
    except UnsupportedError:
        a, b = (each if isinstance(each, Value) else constant(each) for each in (x, other))
        shapes = shape_of(a, graph), shape_of(b, graph)
        left, right = ((1,) * (max(map(len, shapes)) - len(own)) + own for own in shapes)
        has_rows, has_columns = any(map(gt, left, right)), any(map(gt, right, left))
        is_weighted = any(isinstance(each, Tensor) and each.numel() > 1 for each in (a, b))
        if not (is_weighted or (has_rows and has_columns)):
            raise
        return Unsummed((a, b), (left, right))
