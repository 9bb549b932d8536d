"""Sorts torch calls into those that compute, those that only move elements, and the rest."""

import inspect
from collections.abc import Callable
from functools import cache
from itertools import accumulate
from math import prod
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor

from bishop_sw.models.traced.nodes import Node
from bishop_sw.tracing import operations
from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.operations.arithmetic import constant_view
from bishop_sw.tracing.operations.einsum import rearranged, shape_of
from bishop_sw.tracing.operations.matmul import Product
from bishop_sw.tracing.operations.whole import whole_range
from bishop_sw.tracing.values import HANDLERS, Pending, Value, as_view, constant
from bishop_sw.tracing.views import DECLARE_IT, View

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
    "less less_equal lt relu round stored_layer"
)
"""These may give levels of a real value, where float rounding could tip the choice."""
COPIES = _names(
    "bfloat16 bool byte char clone contiguous cpu cuda data detach double float half int long "
    "requires_grad short to type type_as"
)
_TRANSPOSES = _names("T mT moveaxis movedim permute swapaxes swapdims t transpose")
_SLICES = _names("chunk getitem narrow select split split_with_sizes tensor_split unbind")
_JOINS = _names("cat concat concatenate hstack stack vstack")
_RESHAPES = _names("flatten ravel reshape squeeze unflatten unsqueeze view")
_MOVES = _names(
    "broadcast_to channel_shuffle expand flip gather index_select pixel_shuffle pixel_unshuffle "
    "repeat repeat_interleave roll tile"
)
_MOVES_LIKE: dict[str, Callable[..., Tensor]] = {
    "expand_as": Tensor.expand,
    "reshape_as": Tensor.reshape,
    "view_as": Tensor.reshape,
}
_OPTIONAL = ("out", "rounding_mode")
"""Arguments that mean nothing if they are None."""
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


def is_known(name: str) -> bool:
    moves = COPIES, _TRANSPOSES, _SLICES, _JOINS, _RESHAPES, _MOVES, _MOVES_LIKE, ["setitem"]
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
        return [_narrowed(graph, part) for part in _move(graph, func, args, kwargs)]
    if name in _JOINS:
        axis = kwargs.get("dim", kwargs.get("axis", args[1] if len(args) > 1 else 0))
        parts = _with_constants(graph, args[0], axis) if name.startswith("c") else args[0]
        args = (_in_one_node(graph, [as_view(graph, part) for part in parts]), *args[1:])
    if name in _TRANSPOSES | _JOINS | _RESHAPES | _MOVES or func is Tensor.unfold:
        return _move(graph, func, args, kwargs)
    if name == "setitem":
        return _assign(graph, *args)
    if name not in HANDLERS:
        refuse()
    if func is Tensor.where:
        args = (args[1], args[0], *args[2:])
    if name in ("add", "iadd") and result.dtype == torch.bool:
        name = "logical_or"
    kwargs = {{"axis": "dim", "keepdims": "keepdim"}.get(k, k): v for k, v in kwargs.items()}
    kwargs = {
        key: value for key, value in kwargs.items() if key not in _OPTIONAL or value is not None
    }
    try:
        _signature(HANDLERS[name]).bind(graph, *args, **kwargs)
    except TypeError as error:
        raise UnsupportedError(f"is not supported with these arguments ({error})") from None
    return HANDLERS[name](graph, *args, **kwargs)


def _cast(graph: Builder, x: Value, dtype: torch.dtype) -> Value:
    if dtype == torch.bool:
        return operations.logic.truth(graph, x)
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


def _narrowed(graph: Builder, x: View) -> View:
    channels = as_view(graph, x).channel.flatten().bincount().nonzero().flatten()
    return (
        x
        if len(channels) == x.node.shape.channels
        else _in(x, graph.pick(x.node, channels), channels)
    )


def _in(x: View, node: Node, channels: Tensor, first: int = 0) -> View:
    """The same elements in `node`, which holds the sorted `channels` from `first` on."""
    channel = torch.searchsorted(channels.int(), x.channel.contiguous()).int() + first
    return x.through(
        node, (x.frame * node.shape.channels + channel) * prod(node.shape[1:]) + x.token
    )


def _with_constants(graph: Builder, parts: list[Value | Tensor], axis: int) -> list[Value]:
    """A constant that is joined to a tensor along its channels, as a position code is."""
    x = as_view(graph, next(part for part in parts if isinstance(part, Value)))
    beside, tokens = x.moved(x.index.narrow(axis, 0, 1)), prod(x.node.shape[1:])

    def placed(part: Tensor) -> View:
        if x.token.diff(dim=axis).any() or x.frame.diff(dim=axis).any():
            raise UnsupportedError("joins a constant to the tokens or steps, and not the channels")
        count = part.shape[axis]
        channel = torch.arange(count, dtype=torch.int32).view(
            -1, *[1] * (part.ndim - 1 - axis % part.ndim)
        )
        shape = x.node.shape._replace(channels=count)
        return constant_view(graph, beside, channel * tokens + beside.token, shape, constant(part))

    return [part if isinstance(part, Value) else placed(part) for part in parts]


def _in_one_node(graph: Builder, parts: list[View]) -> list[View]:
    nodes = list(dict.fromkeys(part.node for part in parts))
    if len(nodes) == 1 and len({part.averaged for part in parts}) == 1:
        return parts
    if any(x.timed for x in parts):  # a still part is repeated for each step
        parts = [x if x.timed else x.moved(x.index + x.steps() * x.step_size) for x in parts]
    means = {x.averaged for x in parts if x.node.timed}
    kinds = {(x.node.shape[1:], *x.frame.unique().tolist()) for x in parts}
    if len(kinds) > 1 or len(means) > 1:
        raise UnsupportedError(
            f"joins different tensors that differ in their tokens or steps. {DECLARE_IT}"
        )
    joined = graph.concatenate(nodes)
    starts = dict(
        zip(nodes, accumulate((n.shape.channels for n in nodes), initial=0), strict=False)
    )
    views = [_in(x, joined, torch.arange(x.node.shape.channels), starts[x.node]) for x in parts]
    return [View(joined, x.index, any(means)) for x in views]


def _moved_product(
    graph: Builder, name: str, func: Callable[..., Any], args: Any, kwargs: Any, shape: torch.Size
) -> Any:
    order = [*range(len(shape_of(args[0], graph)))]
    if name in _TRANSPOSES:
        probe = torch.empty([axis + 2 for axis in order], device="meta")
        order = [size - 2 for size in func(probe, *args[1:], **kwargs).shape]
    return rearranged(graph, args[0], order, shape)


def _assign(graph: Builder, target: Tensor | Value, where: Any, value: Any) -> View:
    """`target[where] = value`, as a loop over time fills its record."""
    if leaves(where, View):
        raise UnsupportedError("picks elements by the values of activations. Use torch.where")
    if not isinstance(value, Value):
        return operations.layers.fill_border(graph, as_view(graph, target), where, value)
    value = as_view(graph, value)
    if isinstance(target, Tensor):
        target = value.moved(torch.full(target.shape, -1, dtype=torch.int32))
    if not isinstance(target, View) or (target.node, target.averaged) != (
        value.node,
        value.averaged,
    ):
        raise UnsupportedError("joins different tensors; only the steps of one can be joined")
    index = target.index.clone()
    index[where] = value.index
    return value.moved(index)
