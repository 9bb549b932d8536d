"""The real value of one unit of each tensor.

Pixels, spikes and their sums keep a scale of 1. Tensors joined by additions, max-pools, leaks and
gathers are one stream, with one scale: a power of two times its grid, so that ties at a threshold
are exact. The logits that Uncert scores have the scale that the token selector expects.
"""

import logging
from math import ceil, log2

import torch
from torch import Tensor

from bishop_hw import numbers
from bishop_sw.graph.nodes import Precision
from bishop_sw.models.traced import nodes as real
from bishop_sw.models.traced.graph import FEW_STEPS, FloatGraph
from bishop_sw.quantize.calibration import Statistics, memory
from bishop_sw.quantize.rounding import ternary_channels

log = logging.getLogger(__name__)

HEADROOM = 1.5
"""At least, above the greatest value in calibration. Rounding up to a power of two adds more."""
THRESHOLD_UNITS = 128
"""A stream saturates on its outliers rather than leave a threshold fewer units than this."""
MEMBRANE_HEADROOM = 2
NARROW_SUM_BITS = 26
"""Of the narrowest boards. The sum of a head's steps drops just enough bits to fit them."""

Scaling = real.Conv | real.SumPool | real.Attention | real.Product


def choose_scales(
    graph: FloatGraph, statistics: Statistics, precision: Precision
) -> dict[real.Node, float]:
    scales = {node: 1.0 for node in graph.nodes if node.ceiling}
    scored = [node.sources[0] for node in graph.nodes if isinstance(node, real.Uncertainty)]
    scales |= dict.fromkeys(scored, 2.0**-numbers.LOGIT_FRACTION_BITS)
    streams = [stream for stream in _streams(graph) if stream[0] not in scored]
    # A multiplier's range ties a stream to those it is computed from, which may come after it.
    for stream in streams * 2:
        scales |= dict.fromkeys(stream, _scale(graph, stream, scales, statistics, precision))
    for node in graph.nodes:
        limit = scales[node] * (1 << precision.stream_bits - 1)
        if node in scored and statistics.peak[node] > limit:
            log.warning(
                "'%s' gives a token a logit of %.3g, and the selector's saturate at %.3g. It may "
                "keep other tokens than the float model; a smaller head avoids that.",
                *(node.name, statistics.peak[node], limit),
            )
        elif isinstance(node, Scaling) and statistics.peak[node] > limit:
            channel = statistics.mean[node].abs().amax((1, 2)).argmax()
            log.warning(
                "'%s' reaches %.3g, most of all in channel %d. It saturates at %.3g, which keeps "
                "its neurons' thresholds precise. If accuracy falls, look for a tiny variance.",
                *(node.name, statistics.peak[node], channel, limit),
            )
    return scales


def zero_bits(node: real.Node, scale: float) -> int:
    """Low bits that are zero in all of a node's values."""
    bits = log2((_grid(node) or scale) / scale)
    return round(bits) if bits > 0 and bits.is_integer() else 0


def dropped_bits(node: real.Conv, source_scale: float, steps: int, precision: Precision) -> int:
    """Each bit of a stream costs the hardware a pass: keep three quarters, if the sum then fits."""
    (source,), bits = node.sources, precision.stream_bits
    if source.ceiling:
        return 0
    if real.only_selects(node) and (steps > FEW_STEPS or isinstance(source, real.StepGain)):
        excess = (steps - 1).bit_length() + numbers.STREAM_BITS - NARROW_SUM_BITS
        return min(max(zero_bits(source, source_scale), excess), bits - 1)
    weights = node.weight / weight_steps(node.weight, precision).view(-1, 1, 1, 1)
    worst = int(weights.nan_to_num(0).abs().ceil().sum((1, 2, 3)).max()) * steps << bits - 1
    # One bit for the sign, and one for a multiplier that rounds down.
    excess = worst.bit_length() + 2 - min(2 * bits, 62 - precision.multiplier_bits)
    return min(max(bits // 4, zero_bits(source, source_scale), excess), bits - 1)


def rounded_bits(node: real.Product, source_scale: float, precision: Precision) -> int:
    """Each bit of a real factor costs a pass through the attention core: keep five eighths."""
    numbers, bits = node.sources[1], precision.stream_bits
    return 0 if numbers.ceiling else max(bits * 3 // 8, zero_bits(numbers, source_scale))


def _grid(node: real.Node) -> float | None:
    """The number that all of a node's values are multiples of, if it counts spikes or pixels."""
    if node.ceiling:
        return 1.0
    if isinstance(node, real.MaxPool):
        return _grid(node.sources[0])
    if isinstance(node, real.Add):
        b = _grid(node.sources[1])
        a = b and _grid(node.sources[0])
        return min(a, b) if a and b and (max(a, b) / min(a, b)).is_integer() else None
    if not isinstance(node, Scaling):
        return None
    sizes = (node.weight if isinstance(node, real.Conv) else node.gain).abs()
    size = float(sizes.max())
    source = size and ((sizes == size) | (sizes == 0)).all() and _grid(node.sources[-1])
    return size * source if source and not (node.bias / (size * source)).frac().any() else None


def weight_steps(weight: Tensor, precision: Precision) -> Tensor:
    """Per output channel, the weight that one integer stands for. Ternary channels stay ternary."""
    peak = weight.abs().flatten(1).amax(1)
    return torch.where(
        ternary_channels(weight), peak, peak / ((1 << precision.weight_bits - 1) - 1)
    )


def largest_gain(precision: Precision) -> float:
    return ((1 << precision.multiplier_bits) - 1) / (1 << min(precision.shifts))


def _streams(graph: FloatGraph) -> list[list[real.Node]]:
    stream_of: dict[real.Node, list[real.Node]] = {}
    for node in graph.nodes:
        if not node.ceiling:
            joined = node.sources if isinstance(node, real.Add | real.MaxPool | real.Leak) else ()
            joined = node.sources[:1] if isinstance(node, real.Gather) else joined
            members = [*dict.fromkeys(m for source in joined for m in stream_of[source]), node]
            stream_of |= dict.fromkeys(members, members)
    return list({id(stream): stream for stream in stream_of.values()}.values())


def _scale(
    graph: FloatGraph,
    stream: list[real.Node],
    known: dict[real.Node, float],
    statistics: Statistics,
    precision: Precision,
) -> float:
    neurons = [n for n in graph.nodes if isinstance(n, real.Spiking) and n.sources[0] in stream]
    peak = max(statistics.peak[node] for node in stream)
    top, membrane_top, bias_top = (
        (1 << bits - 1) - 1
        for bits in (precision.stream_bits, precision.membrane_bits, precision.bias_bits)
    )
    needs = [HEADROOM * peak / top]
    for neuron in neurons:
        bound = memory(neuron, graph.steps) * statistics.peak[neuron.sources[0]]
        seen = MEMBRANE_HEADROOM * statistics.membrane.get(neuron, bound)
        needs.append(min(bound, seen) / membrane_top)
    for node in stream:
        if isinstance(node, Scaling):
            needs.append(float(node.bias.abs().max()) / bias_top)
            if source_scale := known.get(node.sources[-1]):
                step = _largest_step(node, source_scale, graph.steps, precision)
                needs.append(step / largest_gain(precision))
        elif isinstance(node, real.StepGain):
            step = float(node.gains.max()) * known.get(node.sources[0], 0)
            needs.append(step / largest_gain(precision))
    thresholds = [abs(kind.threshold) for n in neurons for kind in n.kinds if kind.threshold]
    base = next(filter(None, map(_grid, stream)), 1.0)

    def rounded_up(scale: float) -> float:
        return base * 2.0 ** ceil(log2(scale / base)) if scale else base

    scale = rounded_up(max(needs))
    if thresholds:
        scale = min(scale, rounded_up(min(thresholds) / THRESHOLD_UNITS) / 2)
        scale = max(scale, rounded_up(HEADROOM * max(thresholds) / top))
    return scale


def _largest_step(node: Scaling, source_scale: float, steps: int, precision: Precision) -> float:
    """The most that one unit of a node's sum is worth."""
    if isinstance(node, real.Product):
        source_scale *= 1 << rounded_bits(node, source_scale, precision)
    if not isinstance(node, real.Conv):
        return float(node.gain.max()) * source_scale
    unit = source_scale * (1 << dropped_bits(node, source_scale, steps, precision))
    return float(weight_steps(node.weight, precision).max()) * unit
