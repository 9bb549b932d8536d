"""All that a config lacks for a graph, with the limits that show only when it is compiled."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from math import prod

from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_sw.compiler.channels import Values
from bishop_sw.compiler.layers import Convolution
from bishop_sw.compiler.limits import Limit, LimitError, passed_limits, raised
from bishop_sw.compiler.link import compile_graph
from bishop_sw.compiler.lower import lower
from bishop_sw.compiler.plan import check_buffers
from bishop_sw.graph.check import Scaled, sum_bounds
from bishop_sw.graph.nodes import Graph

BUFFERS = ("spike_kib", "stream_kib", "partial_words")
_MOST_DOUBLINGS = 11
_DRAFT_ERROR = 1 / 16
"""A draft has other activity and rounding, so its memory and its sums may be that far off."""


def all_limits(graph: Graph, config: Config, values: Values | float, batch: int) -> list[Limit]:
    """Compiles with each limit raised, to find those that lie behind it."""
    limits = passed_limits(graph, config)
    if any(limit.setting is None for limit in limits):
        return limits
    try:
        roomy = raised(config, limits)
    except InputError:
        return limits
    first: Limit | None = None
    for buffers in _larger_buffers(roomy):
        try:
            compile_graph(graph, replace(roomy, **buffers), values, batch=batch)
            behind = []
        except LimitError as error:
            behind = error.limits
        except InputError as error:
            return [*limits, Limit(str(error))]
        if not behind or behind[0].setting:
            cause = first.text if first else ""
            return [*limits, *(Limit(cause, *each) for each in buffers.items()), *behind]
        first = first or behind[0]
    return [*limits, first] if first else limits


def check_draft(draft: Graph, config: Config, values: Values | float, batch: int) -> None:
    """Refuse before calibrating, if a limit is passed that no calibration could change."""
    if not _is_in_doubt(draft, config, batch):
        return
    limits, certain = all_limits(draft, config, values, batch), False
    for index, limit in enumerate(limits):
        if limit.setting == "memory_kib":
            margin = round(limit.needed * _DRAFT_ERROR)
            least, most = limit.needed - margin, limit.needed + margin + 1
        elif limit.setting == "sum_bits":
            least, most = (_sum_bits(draft, 1 + side * _DRAFT_ERROR) for side in (-1, 1))
        else:
            certain = True
            continue
        certain |= least > getattr(config, limit.setting)
        limits[index] = limit._replace(needed=most)
    if certain:
        raise LimitError.of(config, limits)


def _is_in_doubt(draft: Graph, config: Config, batch: int) -> bool:
    """Told without the whole plan, which takes longer than a small calibration."""
    if passed_limits(draft, config):
        return True
    try:
        check_buffers(network := lower(draft, config, None), config)
    except InputError:
        return True
    layers = (layer for layer in network.layers if isinstance(layer, Convolution))
    blocks = sum(layer.output.groups * layer.blocks_per_group for layer in layers)
    weights = blocks * config.channels**2
    inputs = sum(tensor.cells * tensor.cell_bytes(config) for tensor in network.inputs)
    tensor = draft.steps * max(prod(node.shape) for node in draft.nodes)
    # Scales and instructions may take as much again as the weights.
    return weights + max(weights, batch * tensor) + batch * inputs > config.memory_kib * 1024


def _sum_bits(graph: Graph, share: float) -> int:
    """For that share of the widest sum."""
    bounds = (sum_bounds(graph, node) for node in graph.nodes if isinstance(node, Scaled))
    return int(share * max(max(high, ~low) for low, high in bounds)).bit_length() + 1


def _larger_buffers(config: Config) -> Iterator[dict[str, int]]:
    """None at first; then each alone and all together, doubled again and again."""
    yield {}
    for doublings in range(1, _MOST_DOUBLINGS):
        for names in (*combinations(BUFFERS, 1), BUFFERS):
            buffers = {name: getattr(config, name) << doublings for name in names}
            try:
                config.with_settings(buffers)
            except InputError:  # no config has buffers so large
                continue
            yield buffers
