"""Attention of any factors: a product of two, or a sum over attention of spikes of one shape."""

from collections.abc import Callable
from itertools import product
from math import prod

import torch

from bishop_sw.models.traced.nodes import Attention, Constant, Neuron, Node, Product, SumPool
from bishop_sw.tracing.builder import UnsupportedError, per_channel, selection
from bishop_sw.tracing.lowering.circuits import Circuits

REAL_BITS = 10
"""Of a factor that is not whole."""
HEADROOM = 1.5
MAX_TERMS = 64


def is_plain(node: Attention) -> bool:
    return all(source.ceiling == 1 and source.shape == node.shape for source in node.sources)


def attention(
    graph: Circuits, node: Attention, sources: list[Node], peak: Callable[[Node], float]
) -> Node:
    """Values that are wider than keys get further heads, with the same queries and keys."""
    if node.ecp and max(node.ecp.query_threshold, node.ecp.key_threshold) > 1:
        raise UnsupportedError("has ECP, which takes spikes of one shape only. Leave it out")
    heads = node.heads
    for identity, numbers in (1, 2), (2, 1):
        if sources[0].ceiling == 1 and _is_identity(node.sources[identity], heads):
            return _product(graph, node, sources[0], sources[numbers], over_tokens=identity == 1)
    width, wide = (sources[i].shape.channels // heads for i in (0, 2))
    pieces = -(-wide // width)
    grid = [max(source.shape[axis] for source in sources) for axis in (1, 2)]
    head, column = torch.arange(heads)[:, None], torch.arange(pieces * width)
    of_keys = (head * width + column % width).flatten()
    of_values = torch.where(column < wide, head * wide + column, -1).flatten()

    def fitted(spikes: Node, is_values: bool) -> Node:
        if len(of_values) > spikes.shape.channels or (wide != width and not is_values):
            spikes = graph.copy(spikes, of_values if is_values else of_keys)
        _, rows, columns = spikes.shape
        for by in (0, grid[1] - columns), (grid[0] - rows, 0):  # two short kernels, not a square
            spikes = graph.nonzero(_resized(graph, spikes, by))
        return spikes

    factors = [
        [
            (weight, fitted(plane, position == 2))
            for weight, plane in _planes(graph, source, peak, old)
        ]
        for position, (source, old) in enumerate(zip(sources, node.sources, strict=True))
    ]
    if (count := prod(map(len, factors))) > MAX_TERMS:
        raise UnsupportedError(
            f"has factors whose bits make {count} products, and the limit is {MAX_TERMS}. Put "
            "neurons on them"
        )
    terms = []
    for combination in product(*factors):
        weights, spikes = zip(*combination, strict=True)
        ones = per_channel(spikes[0], 1.0)
        term = graph.make(type(node), *spikes, heads=heads * pieces, gain=ones, bias=0 * ones)
        terms.append(graph.scale(term, float(node.gain[0]) * prod(weights)))
    result = graph.total(terms)
    if len(of_values) > node.shape.channels:
        result = graph.conv(result, selection((of_values >= 0).nonzero().flatten(), len(of_values)))
    return _resized(graph, result, (node.shape.height - grid[0], node.shape.width - grid[1]))


def _is_identity(x: Node, heads: int) -> bool:
    """As the tracer puts one in place of the third factor, where a network has only two."""
    tokens = prod(x.shape[1:])
    if not isinstance(x, Constant) or x.shape.channels != heads * tokens:
        return False
    return bool((x.table.reshape(-1, tokens, tokens) == torch.eye(tokens)).all())


def _product(
    graph: Circuits, node: Attention, spikes: Node, numbers: Node, over_tokens: bool
) -> Node:
    if over_tokens and not _is_map_for(spikes, node):  # only a convolution can move channels
        spikes = graph.copy(spikes, torch.arange(spikes.shape.channels))
    settings = {"shape": node.shape, "heads": node.heads, "gain": node.gain, "bias": node.bias}
    return graph.make(Product, spikes, numbers, name=node.name, over_tokens=over_tokens, **settings)


def _is_map_for(x: Node, reader: Attention) -> bool:
    """Whether it comes from a product with heads like the reader's, and so is laid out for it."""
    while isinstance(x, Neuron | SumPool):
        (x,) = x.sources
    if not isinstance(x, Product) or x.over_tokens:
        return False
    return (x.heads, x.sources[1].shape.channels) == (reader.heads, reader.shape.channels)


def _planes(
    graph: Circuits, x: Node, peak: Callable[[Node], float], original: Node
) -> list[tuple[float, Node]]:
    """Spikes, with the weights by which they add up to `x`."""
    if x.ceiling:
        return [(2.0**place, bit) for place, bit in enumerate(graph.bits(x)[::-1])]
    zero = 2 ** (REAL_BITS - 1)
    unit = HEADROOM * (peak(original) or 1.0) / zero
    bits = graph.digits(graph.scale(x, 1 / unit, zero), REAL_BITS)
    always = graph.nonzero(graph.painted(torch.ones(x.shape, dtype=torch.float64), graph.one()))
    # The two large terms come first, since they mostly cancel.
    return [(-zero * unit, always), *((zero * unit / 2**i, bit) for i, bit in enumerate(bits))]


def _resized(graph: Circuits, x: Node, by: tuple[int, int]) -> Node:
    """With zeros added at the bottom and right, or with rows and columns cut off there."""
    if not any(by):
        return x
    channels = x.shape.channels
    weight = torch.zeros(channels, 1, abs(by[0]) + 1, abs(by[1]) + 1, dtype=torch.float64)
    padding = max(by[0], 0), max(by[1], 0)
    weight[..., padding[0], padding[1]] = 1
    return graph.conv(x, weight, padding=padding, groups=channels)
