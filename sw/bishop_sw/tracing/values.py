"""What a traced tensor can be, and the table of the torch functions that take one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from bishop_sw.graph.nodes import Pair
from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.views import UNFILLED, View

Sizes = int | Sequence[int]


class Pending(ABC):
    """A result that the next operation may complete, and so is no node yet."""

    @abstractmethod
    def as_view(self, graph: Builder) -> View: ...

    def scaled(self, graph: Builder, gain: Tensor, offset: Tensor) -> "Pending | None":
        """`gain * self + offset`, if that can stay pending."""
        return None

    def summed(self, graph: Builder, dims: list[int], keepdim: bool, mean: bool) -> "Value | None":
        """The sum or mean over `dims`, if that completes it."""
        return None


Value = View | Pending
Operand = Value | Tensor | float
Handler = TypeVar("Handler", bound=Callable[..., Value])

HANDLERS: dict[str, Callable[..., Value]] = {}
"""Each takes the `Builder`, then its function's own parameters, and refuses any it lacks."""


def handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def as_view(graph: Builder, x: Operand) -> View:
    if isinstance(x, Pending):
        return x.as_view(graph)
    if not isinstance(x, View):
        raise UnsupportedError("takes a constant where the graph needs activations")
    if x.index.numel() == 0 or x.index.min() == UNFILLED:
        raise UnsupportedError(
            "takes a tensor that is empty or only partly filled. Build it with cat or pad"
        )
    return x


def constant(x: Operand) -> Tensor:
    if isinstance(x, Value):
        raise UnsupportedError("takes activations where the graph needs a constant")
    values = torch.as_tensor(x, dtype=torch.float64, device="cpu").detach().to_dense().clone()
    if not values.isfinite().all():
        raise UnsupportedError("has NaN or infinite parameters")
    return values


def pair(sizes: Sizes) -> Pair:
    values = (sizes,) if isinstance(sizes, int) else sizes
    return int(values[0]), int(values[-1])
