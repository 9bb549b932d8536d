"""All that a config lacks for a graph, with the limits that show only when it is compiled."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from math import prod

from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_sw.compiler.channels import Values
from bishop_sw.compiler.limits import Limit, LimitError, passed_limits, raised
from bishop_sw.compiler.link import compile_graph
from bishop_sw.graph import nodes
from bishop_sw.graph.nodes import Graph

BUFFERS = ("spike_kib", "stream_kib", "partial_words")
_MOST_DOUBLINGS = 11
_DRAFT_MEMORY_ERROR = 1 / 16
"""A draft has other activity, so its plan may need that much more or less memory."""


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
    weights = sum(node.weight.size for node in draft.nodes if isinstance(node, nodes.Conv))
    tensor = batch * draft.steps * max(prod(node.shape) for node in draft.nodes)
    tight = weights * draft.precision.weight_bits // 8 + tensor > config.memory_kib * 1024
    if not tight and all(each.setting == "sum_bits" for each in passed_limits(draft, config)):
        return
    limits, certain = all_limits(draft, config, values, batch), False
    for index, limit in enumerate(limits):
        if limit.setting == "memory_kib":
            margin = round(limit.needed * _DRAFT_MEMORY_ERROR)
            certain |= limit.needed - margin > config.memory_kib
            limits[index] = limit._replace(needed=limit.needed + margin + 1)
        else:
            certain |= limit.setting != "sum_bits"
    if certain:
        raise LimitError.of(config, limits)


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
