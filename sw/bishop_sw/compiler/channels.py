"""Where each node's channels lie among the groups.

Two things decide it. The attention core works on whole groups, so each head is padded to whole
groups. And a feature's place picks its lane in the cores, which wait for their busiest lane, so
channels that fire alike are put side by side. Nodes that are joined channel by channel form a
family and must agree on the places; an ordinary convolution reads and writes any.
"""

from collections.abc import Callable, Mapping
from math import prod

import numpy as np
from numpy.typing import NDArray

from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_sw.compiler.tensors import ceil_div
from bishop_sw.graph import nodes
from bishop_sw.graph.nodes import Graph, Integers, Node

Values = Mapping[str, NDArray[np.integer]]
"""By node: samples x steps x channels x height x width."""


def place_channels(graph: Graph, config: Config, values: Values | None) -> dict[str, Integers]:
    family = _families(graph)
    heads: dict[str, int] = {}
    work = {family(node.name): np.zeros(node.shape.channels) for node in graph.nodes}
    for node in graph.nodes:
        if isinstance(node, nodes.Attention):
            if heads.setdefault(family(node.name), node.heads) != node.heads:
                raise InputError(
                    f"Layer {node.name!r} shares its channels with attention of another head "
                    "count. Put a linear layer between the two."
                )
        elif isinstance(node, nodes.Conv) and values:
            (source,) = node.sources
            rates = (values[source] != 0).mean((0, 1, 3, 4))
            work[family(source)] += rates * node.weight.size * prod(node.shape[1:])

    for node in graph.nodes:
        count = heads.get(family(node.name))
        padded = count and node.shape.channels // count % config.channels
        if (
            padded
            and isinstance(node, nodes.Neuron)
            and node.varied is None
            and node.threshold <= 0
        ):
            raise InputError(
                f"Layer {node.name!r} is next to attention and fires on an input of zero. "
                "Give it a positive threshold."
            )

    places = {name: _balanced(each, heads.get(name, 1), config) for name, each in work.items()}
    by_node = {node.name: places[family(node.name)] for node in graph.nodes}
    logits = graph.nodes[-1]
    return by_node | {logits.name: np.arange(logits.shape.channels)}


def _balanced(work: NDArray[np.floating], heads: int, config: Config) -> Integers:
    """Deal each head's channels to the lanes, busiest first, back and forth, word after word."""
    lanes, width = max(config.dense_lanes, config.sparse_lanes), len(work) // heads
    words = ceil_div(width, config.channels)
    turn, lane = np.divmod(np.arange(width), lanes)
    lane = np.where(turn % 2, lanes - 1 - lane, lane)
    by_rank = turn % words * config.channels + turn // words * lanes + lane
    ranks = np.argsort(np.argsort(-work.reshape(heads, width), kind="stable"))
    return (by_rank[ranks] + np.arange(heads)[:, None] * words * config.channels).ravel()


def _families(graph: Graph) -> Callable[[str], str]:
    """Maps a node to the one that stands for its family."""
    parent: dict[str, str] = {}

    def family(name: str) -> str:
        while name in parent:
            name = parent[name]
        return name

    for node in graph.nodes[1:-1]:
        for source in _joined_sources(node):
            if family(source) != family(node.name):
                parent[family(source)] = family(node.name)
    return family


def _joined_sources(node: Node) -> tuple[str, ...]:
    match node:
        case nodes.Conv():
            depthwise = node.groups == node.shape.channels and node.weight.shape[1] == 1
            return node.sources if depthwise else ()
        case nodes.Gate():
            return node.sources[1:]
        case nodes.Gather():
            return node.sources[:1]
        case nodes.Uncertainty():
            return ()
    return node.sources
