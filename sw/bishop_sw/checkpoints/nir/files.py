"""A NIR file as one flat list of nodes, each after its sources."""

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

from bishop_hw.errors import InputError
from bishop_hw.file_kinds import Kind, kind_of
from bishop_sw.data.hdf5 import CheckedReader
from bishop_sw.data.storage import Blob, DiskEntry

MAX_BYTES = 1 << 32
"""Of all arrays, unpacked."""
MAX_NODES = 1 << 12
_TRUSTED_BYTES = 1 << 26
_MAX_PACKING = 1 << 11
"""Beyond what gzip reaches."""


class Entry(NamedTuple):
    name: str
    node: Any
    sources: list[str]

    @property
    def kind(self) -> str:
        return type(self.node).__name__


def is_nir(path: Path) -> bool:
    return path.is_file() and (path.suffix.lower() == ".nir" or kind_of(path) == Kind.NIR)


def package() -> Any:
    try:
        import nir
    except ImportError:
        raise InputError("NIR needs an extra. Run: pip install 'bishop-rtl[nir]'.") from None
    return nir


def read_entries(path: Path) -> tuple[list[Entry], dict[str, Any]]:
    """From the input to the output, the nodes that the output depends on; and the metadata."""
    nir = package()
    try:
        blob = DiskEntry(path).blob()
        _check_sizes(path, blob)
        # Its check of types refuses what several exporters write, such as one tau for a layer.
        graph = nir.read(CheckedReader(blob), type_check=False)
        nodes, edges = _flattened(graph, "")
    except (InputError, MemoryError):
        raise
    except Exception as error:  # h5py and nir have many ways to say so, down to a bare assert
        raise InputError(
            f"{path} is damaged, or no graph that nir {nir.version} reads "
            f"({str(error) or type(error).__name__}). Export it again."
        ) from error
    sources = defaultdict(list)
    for source, target in dict.fromkeys(edges):
        if not nodes.keys() >= {source, target}:
            raise InputError(
                f"{path} has an edge from {source!r} to {target!r}, and one of them is missing or "
                "a nested graph with several ends. Export it again."
            )
        sources[target].append(source)
    if len(graph.inputs) != 1 or len(graph.outputs) != 1:
        raise InputError(
            f"{path} has {len(graph.inputs)} inputs and {len(graph.outputs)} outputs. Export it "
            "with one of each."
        )
    try:
        order = list(TopologicalSorter(sources).static_order())
    except CycleError as error:
        raise InputError(
            f"{path} is recurrent: {' -> '.join(error.args[1])}. The hardware runs each layer over "
            "all steps before the next, so give a feed-forward graph."
        ) from None
    needed = set(graph.outputs)
    for name in reversed(order):
        needed.update(sources[name] if name in needed else ())
    if {name for name in needed if not sources[name]} != set(graph.inputs):
        raise InputError(f"{path} has nodes that no path from its input reaches. Export it again.")
    return [Entry(n, nodes[n], sources[n]) for n in order if n in needed], graph.metadata


def _check_sizes(path: Path, blob: Blob) -> None:
    """The package unpacks every array at once, and follows every link."""
    import h5py

    with h5py.File(CheckedReader(blob), "r") as file:
        groups, size = [file["node"]], 0
        for group in groups:
            for name in group:
                is_plain = isinstance(group.get(name, getlink=True), h5py.HardLink)
                item = group[name] if is_plain else None
                if isinstance(item, h5py.Group):
                    groups.append(item)
                elif item is None or item.external or item.is_virtual:
                    raise InputError(f"{path} refers to other files. Export it as one.")
                elif item.dtype.kind == "c":
                    raise InputError(f"{path} has complex numbers. Export it with real ones.")
                else:
                    size += max(item.size, prod(item.chunks or ())) * item.dtype.itemsize
            if size > MAX_BYTES or len(groups) > 2 * MAX_NODES:  # each may have metadata
                raise InputError(
                    f"{path} is beyond the limit of {MAX_BYTES >> 30} GiB or {MAX_NODES:,} nodes."
                )
    if size > max(_TRUSTED_BYTES, _MAX_PACKING * blob.size):
        raise ValueError("it claims arrays that it does not hold")


def _flattened(graph: Any, prefix: str) -> tuple[dict[str, Any], list[tuple[str, str]]]:
    nodes: dict[str, Any] = {}
    edges, first, last = [], {}, {}
    for name, node in graph.nodes.items():
        if isinstance(node, type(graph)):
            inner_nodes, inner_edges = _flattened(node, f"{prefix}{name}.")
            nodes |= inner_nodes
            edges += inner_edges
            if len(node.inputs) == 1:
                first[name] = f"{name}.{min(node.inputs)}"
            if len(node.outputs) == 1:
                last[name] = f"{name}.{min(node.outputs)}"
        else:
            nodes[prefix + name] = node
    edges += [(prefix + last.get(a, a), prefix + first.get(b, b)) for a, b in graph.edges]
    return nodes, edges
