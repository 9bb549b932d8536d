"""A graph as a JSON header and named arrays, to be kept inside a program file."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from math import prod
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from bishop_hw.errors import InputError
from bishop_sw import headers

from . import nodes
from .check import Scaled, check
from .nodes import Affine, Graph, Precision

VERSION = 1

# No array stands behind these sizes, so a small file could claim any. No hardware runs more.
MAX_VALUES = 1 << 30
"""Of one node over all steps, with the padding that a reader adds."""
MAX_STEPS = 1 << 14
_MAX_SIDES = {"kernel": 1 << 16, "stride": 1 << 16, "bundle": 1 << 16, "padding": 1 << 10}
_MAX_BITS = 62

_KINDS: dict[str, type[nodes.Node]] = {
    "input": nodes.Input,
    "conv": nodes.Conv,
    "max_pool": nodes.MaxPool,
    "sum_pool": nodes.SumPool,
    "add": nodes.Add,
    "neuron": nodes.Neuron,
    "leak": nodes.Leak,
    "step_scale": nodes.StepScale,
    "attention": nodes.Attention,
    "product": nodes.Product,
    "gate": nodes.Gate,
    "uncertainty": nodes.Uncertainty,
    "gather": nodes.Gather,
}
_KIND_NAMES = {kind: name for name, kind in _KINDS.items()}


def to_arrays(graph: Graph) -> tuple[dict[str, Any], dict[str, NDArray[np.integer]]]:
    """Arrays are named `NODE_INDEX.FIELD`, and have the narrowest signed type that holds them."""
    arrays: dict[str, NDArray[np.integer]] = {}
    entries = []
    for index, node in enumerate(graph.nodes):
        entry: dict[str, Any] = {"kind": _KIND_NAMES[type(node)]}
        for field in fields(node):
            value = getattr(node, field.name)
            if isinstance(value, Affine):
                arrays |= {f"{index}.{part}": _narrow(array) for part, array in vars(value).items()}
            elif isinstance(value, np.ndarray):
                arrays[f"{index}.{field.name}"] = _narrow(value)
            elif value is not None:
                entry[field.name] = _plain(value)
        entries.append(entry)
    header = {
        "version": VERSION,
        "steps": graph.steps,
        "precision": asdict(graph.precision) | {"shifts": list(graph.precision.shifts)},
        "logit_scale": float(graph.logit_scale),
        "nodes": entries,
        "aliases": dict(graph.aliases),
    }
    if graph.readouts:
        header["readouts"] = _plain(graph.readouts)
    return header, arrays


def from_arrays(header: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> Graph:
    """The inverse of `to_arrays`; the graph is checked. Arrays of other names are ignored."""
    try:
        if header["version"] <= VERSION:
            graph = headers.restore(
                Graph,
                {name: header[name] for name in ("steps", "logit_scale")}
                | {"readouts": header.get("readouts", ())},
                nodes=tuple(_node(*entry, arrays) for entry in enumerate(header["nodes"])),
                precision=headers.restore(Precision, header["precision"]),
                aliases=tuple(msgspec.convert(header.get("aliases", {}), dict[str, str]).items()),
            )
            _check_sizes(graph)
            check(graph)
            return graph
    except (*headers.FAULTS, ZeroDivisionError) as error:
        raise InputError(
            f"The stored graph is damaged: {headers.describe(error)}. Compile the model again."
        ) from error
    raise InputError(
        f"The graph has format {header['version']}, and this release reads up to {VERSION}. "
        "Upgrade bishop-rtl."
    )


def _node(index: int, entry: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> nodes.Node:
    def array(name: str) -> nodes.Integers:
        return arrays[f"{index}.{name}"].astype(np.int64, casting="safe")

    stored = dict(entry)
    kind = _KINDS[stored.pop("kind")]
    ready: dict[str, Any] = {}
    if issubclass(kind, Scaled):
        ready["affine"] = Affine(*(array(part.name) for part in fields(Affine)))
    if kind is nodes.Conv:
        ready["weight"] = array("weight")
        ready["pad_value"] = array("pad_value") if f"{index}.pad_value" in arrays else None
    if kind is nodes.Neuron:
        ready["varied"] = array("varied") if f"{index}.varied" in arrays else None
    return headers.restore(kind, stored, **ready)


def _check_sizes(graph: Graph) -> None:
    *widths, shifts = vars(graph.precision).values()
    if min(widths) < 1 or min(shifts, default=0) < 0 or max(*widths, *shifts) > _MAX_BITS:
        raise ValueError(f"its widths and shifts are not all within {_MAX_BITS} bits")
    if not 0 < graph.steps <= MAX_STEPS:
        raise ValueError(f"it has {graph.steps} steps, and the limit is {MAX_STEPS:,}")
    for node in graph.nodes:
        for name, limit in _MAX_SIDES.items():
            if max(getattr(node, name, [0])) > limit:
                raise ValueError(f"the {name} of {node.name!r} is beyond the limit of {limit:,}")
        rows, columns = getattr(node, "padding", (0, 0))
        sources = [graph.by_name[name].shape for name in node.sources if name in graph.by_name]
        padded = [(c, height + 2 * rows, width + 2 * columns) for c, height, width in sources]
        if graph.steps * max(map(prod, [node.shape, *padded])) > MAX_VALUES:
            raise ValueError(f"{node.name!r} is beyond the limit of {MAX_VALUES:,} values")


def _plain(value: Any) -> Any:
    """As JSON holds it."""
    if isinstance(value, tuple):
        return [*map(_plain, value)]
    return value.item() if isinstance(value, np.generic) else value


def _narrow(array: nodes.Integers) -> NDArray[np.integer]:
    dtype = np.min_scalar_type(min(int(array.min()), -int(array.max()) - 1, -1))
    return array.astype(dtype, order="C")
