"""What makes a graph legal: order, shapes and widths. A config's own limits are not judged here."""

from math import isfinite, prod

import numpy as np
from numpy.typing import ArrayLike

from bishop_hw import numbers
from bishop_hw.errors import InputError

from . import nodes
from .nodes import Graph, Node, Pair, Shape

_SOURCE_COUNTS: dict[type[Node], int] = {nodes.Input: 0, nodes.Attention: 3}
_SOURCE_COUNTS |= dict.fromkeys((nodes.Add, nodes.Gate, nodes.Gather, nodes.Product), 2)

Stepped = nodes.Leak | nodes.StepScale
Scaled = nodes.Conv | nodes.SumPool | nodes.Attention | nodes.Product | nodes.Uncertainty | Stepped
"""The nodes that have an affine."""


def check(graph: Graph) -> None:
    """Raise `InputError`, naming the node and the rule, unless `graph` is legal."""
    _check_order(graph)
    for node in graph.nodes:
        _require(node, min(node.shape) > 0, f"its shape {node.shape} is empty")
        expected = _checked_shape(graph, node)
        _require(node, node.shape == expected, f"its shape is {node.shape}, not {expected}")
    for readout in graph.readouts:
        _check_readout(graph, readout)


def sum_bounds(graph: Graph, node: Scaled) -> Pair:
    """Bounds on the sum before the node's affine, and on any part of it, whatever the input."""
    if isinstance(node, nodes.Attention):
        return 0, prod(node.shape) // node.heads * (graph.steps if node.sum_steps else 1)
    if isinstance(node, nodes.Product):
        low, high = number_bounds(graph, node)
        terms = graph.by_name[node.sources[0]].shape.channels // node.heads
        return low * terms, high * terms
    if isinstance(node, nodes.Uncertainty):
        return 0, 3 * graph.steps << numbers.UNCERTAINTY_BITS - 1
    low, high = graph.bounds[node.sources[0]]
    if isinstance(node, Stepped):
        return graph.bounds[node.name]
    if isinstance(node, nodes.SumPool):
        return low * prod(node.kernel), high * prod(node.kernel)
    low, high = low >> node.drop_bits, high >> node.drop_bits
    weights = node.weight.reshape(len(node.weight), -1)
    rows = list(
        zip(weights.clip(min=0).sum(1).tolist(), weights.clip(max=0).sum(1).tolist(), strict=True)
    )
    steps = graph.steps if node.sum_steps else 1
    return (
        steps * min(positive * low + negative * high for positive, negative in rows),
        steps * max(positive * high + negative * low for positive, negative in rows),
    )


def number_bounds(graph: Graph, node: nodes.Product) -> Pair:
    """Of its second factor, once that is rounded."""
    (low, high), half = graph.bounds[node.sources[1]], 1 << node.drop_bits >> 1
    high = min(high + half, (1 << graph.precision.stream_bits - 1) - 1)
    return low + half >> node.drop_bits, high >> node.drop_bits


def window_shape(source: Shape, channels: int, kernel: Pair, stride: Pair, padding: Pair) -> Shape:
    height, width = (
        (size + 2 * pad - extent) // step + 1
        for size, extent, step, pad in zip(source[1:], kernel, stride, padding, strict=True)
    )
    return Shape(channels, height, width)


def _check_order(graph: Graph) -> None:
    if len(graph.nodes) < 2 or graph.steps < 1 or not isfinite(graph.logit_scale):
        raise InputError("A graph needs an input, an output, a time step and a finite logit scale.")
    first, last = graph.nodes[0], graph.nodes[-1]
    read = {source for node in graph.nodes for source in node.sources}
    earlier: set[str] = set()
    for node in graph.nodes:
        count = _SOURCE_COUNTS.get(type(node), 1)
        _require(node, node.name not in earlier, "its name is taken")
        _require(node, len(node.sources) == count, f"it takes {count} source(s)")
        _require(node, earlier.issuperset(node.sources), "its sources must come before it")
        _require(node, isinstance(node, nodes.Input) == (node is first), "one Input comes first")
        _require(node, node is last or node.name in read, "nothing reads it")
        earlier.add(node.name)
    sums_steps = isinstance(last, nodes.Conv) and last.sum_steps
    _require(last, sums_steps, "a Conv with sum_steps comes last")
    _require(last, last.shape[1:] == (1, 1), "logits have a height and width of 1")


def _check_readout(graph: Graph, readout: nodes.Readout) -> None:
    if readout.node not in graph.by_name or not isfinite(readout.scale):
        raise InputError(f"The readout of {readout.node!r} needs such a node, and a finite scale.")
    node = graph.by_name[readout.node]
    one_step = isinstance(node, nodes.Uncertainty) or getattr(node, "sum_steps", False)
    _require(node, bool(node.sources) and not one_step, "only a layer's steps can be read out")
    sums = [bound * prod(node.shape[1:]) for bound in graph.bounds[node.name]]
    _signed(node, "readout", sums, graph.precision.stream_bits)


def _checked_shape(graph: Graph, node: Node) -> Shape:
    """Check the rules of the node's kind, and give the shape that its sources imply."""
    shapes = [graph.by_name[source].shape for source in node.sources]
    if isinstance(node, nodes.Attention | nodes.Gate):
        binary = all(graph.bounds[source] == (0, 1) for source in node.sources)
        _require(node, binary, "its sources must be spikes")
    if isinstance(node, nodes.Attention | nodes.Add):
        _require(node, len(set(shapes)) == 1, f"its sources differ in shape: {shapes}")
    shape = shapes[-1] if shapes else node.shape
    match node:
        case nodes.Conv():
            _check_conv(graph, node, shape)
            outputs, _, *kernel = node.weight.shape
            shape = _checked_window(node, shape, outputs, (kernel[0], kernel[1]))
        case nodes.MaxPool() | nodes.SumPool():
            inside = all(
                2 * pad <= size for pad, size in zip(node.padding, node.kernel, strict=True)
            )
            _require(node, inside, "its padding exceeds half its kernel")
            shape = _checked_window(node, shape, shape.channels, node.kernel)
        case nodes.Neuron():
            complete = node.varied is None or node.varied.shape == (shape.channels, 3)
            _require(node, complete, "it needs a decay, threshold and reset for each channel")
            decay, threshold, reset = node.kinds.T
            _within(node, "decay", decay, 0, 1 << graph.precision.decay_bits)
            _signed(node, "threshold", threshold, graph.precision.membrane_bits)
            _signed(node, "reset", reset, graph.precision.membrane_bits)
        case nodes.Attention():
            whole = node.heads > 0 and shape.channels % node.heads == 0
            _require(node, whole, f"{node.heads} heads do not divide {shape.channels} channels")
            thresholds = (node.query_threshold, node.key_threshold)
            _within(node, "ECP threshold", thresholds, 0, shape.channels // node.heads)
            even = len(node.bundle) == 2 and all(n > 0 and not n & n - 1 for n in node.bundle)
            _require(node, even, f"the sides of its bundle, {node.bundle}, must be powers of two")
        case nodes.Product():
            shape = _checked_product(graph, node, *shapes)
        case nodes.Uncertainty():
            shape = shape._replace(channels=1)
        case nodes.Gather():
            (channels, *grid), tokens = shapes[0], prod(shape[1:])
            _require(node, shape == (1, *grid), "it needs one score for each token")
            _within(node, "keep", node.keep, 1, tokens)
            shape = Shape(channels, 1, tokens - node.keep if node.rest else node.keep)
        case nodes.Gate():
            gate = shapes[0]
            fits = gate[1:] == shape[1:] and shape.channels % gate.channels == 0
            _require(node, fits, f"a gate of {gate} does not fit {shape}")
    if isinstance(node, Scaled):
        _check_affine(graph, node)
    return shape


def _checked_window(
    node: nodes.Conv | nodes.MaxPool | nodes.SumPool, source: Shape, channels: int, kernel: Pair
) -> Shape:
    _require(node, min(*kernel, *node.stride) > 0, "its kernel and stride must be positive")
    _require(node, min(node.padding) >= 0, "its padding is negative")
    return window_shape(source, channels, kernel, node.stride, node.padding)


def _checked_product(graph: Graph, node: nodes.Product, spikes: Shape, numbers: Shape) -> Shape:
    _require(node, graph.bounds[node.sources[0]] == (0, 1), "its first source must be spikes")
    whole = node.heads > 0 and numbers.channels % node.heads == 0
    _require(node, whole, f"{node.heads} heads do not divide {numbers.channels} channels")
    _within(node, "drop_bits", node.drop_bits, 0, graph.precision.stream_bits - 1)
    sides = numbers.channels, node.heads * prod(numbers[1:])
    summed, kept = sides[::-1] if node.over_tokens else sides
    _require(node, spikes.channels == summed, f"spikes of {spikes} do not fit {numbers}")
    return spikes._replace(channels=kept)


def _check_conv(graph: Graph, node: nodes.Conv, source: Shape) -> None:
    shape = node.weight.shape
    fits = len(shape) == 4 and node.groups > 0 and shape[0] % node.groups == 0
    _require(
        node,
        fits and node.weight.size > 0 and shape[1] * node.groups == source.channels,
        f"weights of {shape} in {node.groups} group(s) do not fit {source.channels} channels",
    )
    _signed(node, "weight", node.weight, graph.precision.weight_bits)
    _within(node, "drop_bits", node.drop_bits, 0, graph.precision.stream_bits - 1)
    if node.pad_value is not None:
        on_input = node.sources[0] == graph.nodes[0].name and not node.drop_bits
        _require(node, on_input, "pad_value applies only to the whole Input")
        _require(node, node.pad_value.shape == (source.channels,), "pad_value is per channel")
        _within(node, "pad_value", node.pad_value, 0, 255)


def _check_affine(graph: Graph, node: Scaled) -> None:
    affine, precision = node.affine, graph.precision
    shape = (*[graph.steps] * isinstance(node, nodes.StepScale), node.shape.channels)
    per_channel = all(part.shape == shape for part in vars(affine).values())
    _require(node, per_channel, "its affine needs one entry per channel")
    _within(node, "multiplier", affine.multiplier, 0, (1 << precision.multiplier_bits) - 1)
    _signed(node, "bias", affine.bias, precision.bias_bits)
    allowed = bool(np.isin(affine.shift, precision.shifts).all())
    _require(node, allowed, f"its shifts must be among {precision.shifts}")
    low, high = sum_bounds(graph, node)
    product = max(-low, high) * int(affine.multiplier.max())
    _require(node, product < 1 << 62, "its sum times its multiplier can exceed 62 bits")


def _signed(node: Node, what: str, values: ArrayLike, bits: int) -> None:
    _within(node, what, values, -(1 << bits - 1), (1 << bits - 1) - 1)


def _within(node: Node, what: str, values: ArrayLike, low: int, high: int) -> None:
    array = np.asarray(values)
    _require(node, array.dtype.kind in "iu", f"its {what} is not an integer")
    for value in (int(array.min()), int(array.max())):
        _require(node, low <= value <= high, f"its {what} of {value} is outside {low} to {high}")


def _require(node: Node, holds: bool, rule: str) -> None:
    if not holds:
        raise InputError(f"{type(node).__name__} '{node.name}' is not legal: {rule}.")
