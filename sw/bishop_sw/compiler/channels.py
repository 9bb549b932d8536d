"""Where each node's channels lie among the groups.

Two things decide it. The attention core works on whole groups, so each head is padded to whole
groups. And a feature's place picks its lane in the cores, which wait for their busiest lane, so
channels that fire alike are put side by side. Nodes that are joined channel by channel form a
family and must agree on the places; an ordinary convolution reads and writes any. The map of a
product has its channels in the order of the tokens that they stand for, and a grouped convolution
keeps its own groups together where they fill whole ones.
"""

from collections.abc import Callable, Mapping
from math import gcd, prod

import numpy as np
from numpy.typing import NDArray

from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_sw.compiler.tensors import ceil_div, even_pieces
from bishop_sw.graph import nodes
from bishop_sw.graph.nodes import Graph, Integers, Node

Values = Mapping[str, NDArray[np.integer]]
"""By node: samples x steps x channels x height x width."""


def place_channels(graph: Graph, config: Config, values: Values | None) -> dict[str, Integers]:
    family = _families(graph)
    heads: dict[str, int] = {}
    work = {family(node.name): np.zeros(node.shape.channels) for node in graph.nodes}
    maps: dict[str, Integers] = {}
    for node in graph.nodes:
        if isinstance(node, nodes.Attention | nodes.Product):
            agrees = heads.setdefault(family(node.sources[1]), node.heads) == node.heads
            if isinstance(node, nodes.Product):
                wanted = _in_blocks(graph, node, config)
                name = family(node.sources[0] if node.over_tokens else node.name)
                agrees &= np.array_equal(maps.setdefault(name, wanted), wanted)
            if not agrees or maps.keys() & heads:
                raise InputError(
                    f"Layer {node.name!r} shares its channels with attention of other heads. "
                    "Put a linear layer between the two."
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

    runs = {
        family(name): bands
        for node in graph.nodes
        if (bands := _bands(node, config)) > 1
        for name in (node.name, *node.sources)
    }
    runs |= heads
    places = {name: _balanced(each, runs.get(name, 1), config) for name, each in work.items()}
    places |= maps
    by_node = {node.name: places[family(node.name)] for node in graph.nodes}
    logits = graph.nodes[-1]
    return by_node | {logits.name: np.arange(logits.shape.channels)}


def _bands(node: Node, config: Config) -> int:
    """Of a grouped convolution: the most parts that share no group, of inputs or of outputs."""
    if not isinstance(node, nodes.Conv) or _joined_sources(node):
        return 1
    sides = node.shape.channels, node.groups * node.weight.shape[1]
    if any(side % config.channels for side in sides):
        return 1
    return gcd(node.groups, *(side // config.channels for side in sides))


def product_blocks(graph: Graph, node: nodes.Product, config: Config) -> tuple[int, int]:
    """The groups in a head, and how many tokens of its numbers go through the core at a time."""
    channels, height, width = graph.by_name[node.sources[1]].shape
    slices = ceil_div(channels // node.heads, config.channels)
    return slices, len(even_pieces(range(height * width), slices * config.channels)[0])


def _in_blocks(graph: Graph, node: nodes.Product, config: Config) -> Integers:
    """Each block is as wide as a head. It is filled from its end, so that no last group is lost."""
    slices, size = product_blocks(graph, node, config)
    block, token = np.divmod(np.arange(prod(graph.by_name[node.sources[1]].shape[1:])), size)
    block = block + np.arange(node.heads)[:, None] * (block[-1] + 1)
    return ((block + 1) * slices * config.channels - 1 - token).ravel()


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
        # A map has channels of its own, and its two factors share theirs.
        is_map = isinstance(node, nodes.Product) and not node.over_tokens
        own = node.sources[0] if is_map else node.name
        for source in _joined_sources(node):
            if family(source) != family(own):
                parent[family(source)] = family(own)
    return family


def _joined_sources(node: Node) -> tuple[str, ...]:
    match node:
        case nodes.Conv():
            depthwise = node.groups == node.shape.channels and node.weight.shape[1] == 1
            return node.sources if depthwise else ()
        case nodes.Gate() | nodes.Product():
            return node.sources[1:]
        case nodes.Gather():
            return node.sources[:1]
        case nodes.Uncertainty():
            return ()
    return node.sources
