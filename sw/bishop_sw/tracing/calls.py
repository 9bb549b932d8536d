"""Sorts torch calls into those that compute, those that only move elements, and the rest."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor

from bishop_sw.tracing import operations
from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.operations import joins
from bishop_sw.tracing.operations.einsum import rearranged, shape_of
from bishop_sw.tracing.operations.matmul import Product
from bishop_sw.tracing.operations.whole import whole_range
from bishop_sw.tracing.values import HANDLERS, Pending, Value, as_view, constant
from bishop_sw.tracing.views import UNFILLED, View

Leaf = TypeVar("Leaf")


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHAPE_ONLY = _names(
    "empty_like full_like ones_like zeros_like new_empty new_full new_ones new_tensor new_zeros"
)
RANDOM = _names(
    "bernoulli multinomial normal poisson rand rand_like randint randn randn_like uniform"
)
READS_VALUES = _names("array item numpy tolist __float__ __int__")
BRANCHES = _names("allclose contains equal is_nonzero __bool__ __index__")
DECIDES = _names(
    "ceil clamp clamp_max clamp_min clip floor ge greater greater_equal gt hardtanh heaviside le "
    "floor_divide floordiv less less_equal lt relu relu6 round stored_layer trunc"
)
"""These may give levels of a real value, where float rounding could tip the choice."""
COPIES = _names(
    "bfloat16 bool byte char clone contiguous cpu cuda data detach double float half int long "
    "nan_to_num pos positive requires_grad short to type type_as"
)
_TRANSPOSES = _names("T adjoint mT moveaxis movedim permute swapaxes swapdims t transpose")
_SLICES = _names(
    "chunk dsplit getitem hsplit narrow select split split_with_sizes tensor_split unbind vsplit"
)
_CATS = _names("cat concat concatenate")
_JOINS = _CATS | _names("column_stack dstack hstack row_stack stack vstack")
_RESHAPES = _names("flatten ravel reshape squeeze unflatten unsqueeze view")
_MOVES = _names(
    "broadcast_to channel_shuffle expand flip gather index_select pixel_shuffle pixel_unshuffle "
    "repeat repeat_interleave roll rot90 take_along_dim tile"
)
_MOVES_LIKE: dict[str, Callable[..., Tensor]] = {
    "expand_as": Tensor.expand,
    "reshape_as": Tensor.reshape,
    "view_as": Tensor.reshape,
}
_CHANGE_NO_VALUE = COPIES | _TRANSPOSES | _RESHAPES
_IN_PLACE = _names("__iadd__ __iand__ __imul__ __ior__ __isub__ __itruediv__ __ixor__ __setitem__")
_signature = cache(inspect.signature)


def name_of(func: Any) -> str:
    """One name for all spellings: `add` for `torch.add`, `add_` and `__add__`."""
    name: str = getattr(func, "__name__", repr(func))
    if name == "__get__":
        return str(getattr(func.__self__, "__name__", name))
    return name if name in READS_VALUES | BRANCHES else name.strip("_")


def leaves(tree: object, kind: type[Leaf]) -> list[Leaf]:
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, list | tuple):
        return [leaf for branch in tree for leaf in leaves(branch, kind)]
    return [tree] if isinstance(tree, kind) else []


def mapped(tree: Any, kind: Any, change: Callable[[Any], object]) -> Any:
    if isinstance(tree, dict):
        return {key: mapped(value, kind, change) for key, value in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(mapped(branch, kind, change) for branch in tree)
    return change(tree) if isinstance(tree, kind) else tree


def written_by(func: Any, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
    """The tensor whose values a call changes in place."""
    if isinstance(out := kwargs.get("out"), Tensor):
        return out
    name = getattr(func, "__name__", "")
    in_place = name[-1:] == "_" != name[-2:-1] or name in _IN_PLACE or kwargs.get("inplace")
    writes = in_place and args and isinstance(args[0], Tensor)
    return args[0] if writes and name_of(func) not in _CHANGE_NO_VALUE else None


def is_known(name: str) -> bool:
    moves = (
        COPIES,
        _TRANSPOSES,
        _SLICES,
        _JOINS,
        _RESHAPES,
        _MOVES,
        _MOVES_LIKE,
        ["copy", "setitem"],
    )
    return any(name in names for names in (HANDLERS, *moves))


def refuse() -> NoReturn:
    raise UnsupportedError("is not supported")


def apply(
    graph: Builder, func: Callable[..., Any], args: Any, kwargs: dict[str, Any], result: Any
) -> Value | list[View] | None:
    """What `result` is, given the arguments with a `Value` in place of each traced tensor.

    None stands for a constant, such as `mask.to(x)`.
    """
    name = name_of(func)
    if first := kwargs.keys() & {"input", "tensors"}:
        args = (kwargs.pop(first.pop()), *args)
    if name in COPIES | _MOVES_LIKE.keys() and not isinstance(args[0], Value):
        return None
    if name in COPIES:
        return _cast(graph, args[0], result.dtype)
    if name in _MOVES_LIKE:
        return _move(graph, _MOVES_LIKE[name], (args[0], result.shape), {})
    if name in _TRANSPOSES | _RESHAPES and isinstance(args[0], Product):
        return _moved_product(graph, name, func, args, kwargs, result.shape)
    if name in _SLICES:
        return _slices(graph, func, args, kwargs)
    if name in _JOINS:
        axis = kwargs.get("dim", kwargs.get("axis", args[1] if len(args) > 1 else 0))
        parts = joins.side_by_side(graph, args[0], axis) if name in _CATS else args[0]
        args = (joins.in_one_node(graph, [as_view(graph, part) for part in parts]), *args[1:])
    if name in _TRANSPOSES | _JOINS | _RESHAPES | _MOVES or func is Tensor.unfold:
        return _move(graph, func, args, kwargs)
    if name == "copy":
        source = as_view(graph, args[1])
        return _cast(graph, source.moved(source.index.expand(result.shape)), result.dtype)
    if name == "setitem":
        return _assign(graph, *args)
    if name not in HANDLERS:
        refuse()
    if func is torch.batch_norm:  # whose arguments come in another order than the functional's
        args = (args[0], *args[3:5], *args[1:3], *args[5:8])
    if func is Tensor.where:
        args = (args[1], args[0], *args[2:])
    if name in ("add", "iadd") and result.dtype == torch.bool:
        name = "logical_or"
    kwargs = {{"axis": "dim", "keepdims": "keepdim"}.get(k, k): v for k, v in kwargs.items()}
    if kwargs.get("rounding_mode", "") is None:
        del kwargs["rounding_mode"]
    try:
        _signature(HANDLERS[name]).bind(graph, *args, **kwargs)
    except TypeError as error:
        raise UnsupportedError(f"is not supported with these arguments ({error})") from None
    return HANDLERS[name](graph, *args, **kwargs)


def _cast(graph: Builder, x: Value, dtype: torch.dtype) -> Value:
    if dtype == torch.bool:
        return operations.logic.truth(graph, x)
    if not dtype.is_floating_point and isinstance(x, operations.levels.Limited):
        return operations.levels.truncated(graph, x)
    if not dtype.is_floating_point and not (isinstance(x, View) and whole_range(x.node)):
        raise UnsupportedError(f"gives {dtype}, of values that are not whole. Keep them in floats")
    return x


def _move(graph: Builder, func: Callable[..., Any], args: Any, kwargs: Any) -> list[View]:
    args, kwargs = mapped((args, kwargs), Pending, lambda x: as_view(graph, x))
    if leaves((args[1:], kwargs), View):
        raise UnsupportedError("picks elements by the values of activations")
    first = leaves(args[0], View)[0]
    # Row-major, as `view` needs, and a copy, which a call in place may change.
    args, kwargs = mapped((args, kwargs), Tensor, Tensor.cpu)
    args = mapped(args, View, lambda x: x.index.clone(memory_format=torch.contiguous_format))
    return [first.moved(index) for index in leaves(func(*args, **kwargs), Tensor)]


def _moved_product(
    graph: Builder, name: str, func: Callable[..., Any], args: Any, kwargs: Any, shape: torch.Size
) -> Any:
    order = [*range(len(shape_of(args[0], graph)))]
    if name in _TRANSPOSES:
        probe = torch.empty([axis + 2 for axis in order], device="meta")
        order = [size - 2 for size in func(probe, *args[1:], **kwargs).shape]
    return rearranged(graph, args[0], order, shape)


def _slices(graph: Builder, func: Callable[..., Any], args: Any, kwargs: Any) -> list[View] | None:
    parts = _move(graph, func, args, kwargs)
    if all(part.index.numel() and part.index.max() == UNFILLED for part in parts):
        return None
    return [joins.narrowed(graph, part) for part in parts]


def _assign(graph: Builder, target: Tensor | Value, where: Any, value: Any) -> Value:
    if not leaves(where, View):
        return joins.assign(graph, target, where, value)
    is_mask = isinstance(where, View) and where.index.shape == shape_of(target, graph)
    if not is_mask or isinstance(value, Value) or constant(value).numel() > 1:
        raise UnsupportedError("picks elements by the values of activations. Use torch.where")
    return operations.logic.masked_fill(graph, target, where, value)
