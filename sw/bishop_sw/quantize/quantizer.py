"""Rounds a traced float graph, node by node, to the integer graph."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from math import ceil, floor, prod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bishop_hw import numbers
from bishop_hw.errors import InputError
from bishop_sw.graph import nodes
from bishop_sw.graph.check import check
from bishop_sw.graph.nodes import Affine, Graph, Precision
from bishop_sw.models import Model
from bishop_sw.models.traced import nodes as real
from bishop_sw.models.traced.dynamics import TIE, Dynamics
from bishop_sw.models.traced.graph import FloatGraph
from bishop_sw.quantize.calibration import Statistics, calibrate
from bishop_sw.quantize.resting import with_resting_spikes
from bishop_sw.quantize.rounding import round_weights
from bishop_sw.quantize.scales import (
    Scaling,
    choose_scales,
    dropped_bits,
    largest_gain,
    rounded_bits,
    weight_steps,
    zero_bits,
)
from bishop_sw.tracing import trace

log = logging.getLogger(__name__)

DEFAULT_PRECISION = Precision()
SCORE_CEILING = 1.2
"""Of values from 0 to 1, the mean plus 0.9 of the deviation is at most 1.173."""
_OVER_STEPS = real.LinearScore | real.SummedConv


@torch.autocast("cpu", enabled=False)
def quantize(
    model: Model,
    calibration: NDArray[np.uint8],
    precision: Precision = DEFAULT_PRECISION,
    *,
    draft: bool = False,
    watched: Sequence[str] = (),
    traced: FloatGraph | None = None,
) -> Graph:
    """The integer graph of `model`. All of `calibration` is run: some tens of samples suffice.

    A `draft` is for estimates: it is quicker and less accurate, and its samples may be noise.
    If any neuron layers are `watched`, the graph reads out the classifier's input, and then them.
    `traced` saves tracing the model again.
    """
    if precision.weight_bits < 2:
        raise InputError(f"weight_bits is {precision.weight_bits}. Give 2 or more.")
    if pafs := model.pafs:
        if (pafs.graph.precision, pafs.backbone) == (precision, model.fingerprint()):
            return pafs.graph
        log.warning(
            "PAFS was calibrated on other weights, widths or pruning, so it no longer corrects "
            "this model's rounding. For the best accuracy, robustify last."
        )
        watched = pafs.head.layers
    traced = traced or trace(model, calibration)
    if absent := [path for path in watched if path not in traced.neurons]:
        raise InputError(f"PAFS reads '{absent[0]}', which the model lacks. Robustify it again.")
    statistics = calibrate(traced, calibration, covariances=not draft)
    for node in traced.nodes:
        if node.name in traced.neurons.values() and not (draft or statistics.mean[node].any()):
            log.warning(
                "'%s' never fires in calibration. Check the samples and their normalisation.",
                node.name,
            )
    quantizer = _Quantizer(traced, statistics, precision)
    names = {node.name: node for node in traced.nodes}
    read = [*traced.head.sources, *(names[traced.neurons[path]] for path in watched)]
    graph = Graph(
        nodes=with_resting_spikes(traced, map(quantizer.convert, traced.nodes), precision),
        steps=traced.steps,
        precision=precision,
        logit_scale=quantizer.scales[traced.nodes[-1]],
        aliases=tuple((path, name) for path, name in traced.neurons.items() if path not in names),
        readouts=tuple(map(quantizer.readout, read)) if watched else (),
    )
    check(graph)
    return graph


class _Quantizer:
    def __init__(self, graph: FloatGraph, statistics: Statistics, precision: Precision) -> None:
        self.graph = graph
        self.statistics = statistics
        self.precision = precision
        self.scales = choose_scales(graph, statistics, precision)
        self.readers: dict[real.Node, list[real.Node]] = defaultdict(list)
        for node in graph.nodes:
            for source in node.sources:
                self.readers[source].append(node)

    def convert(self, node: real.Node) -> nodes.Node:
        sources = tuple(source.name for source in node.sources)
        common: dict[str, Any] = {"name": node.name, "shape": node.shape, "sources": sources}
        if isinstance(node, real.MaxPool | real.SumPool):
            common |= {"kernel": node.kernel, "stride": node.stride, "padding": node.padding}
        match node:
            case real.Input():
                return nodes.Input(**common, still=node.still)
            case real.Conv():
                return self._conv(node, common)
            case real.MaxPool():
                return nodes.MaxPool(**common)
            case real.SumPool():
                return nodes.SumPool(**common, affine=self._rescaling(node))
            case real.Add():
                return nodes.Add(**common)
            case real.Neuron() | real.VariedNeuron():
                return self._neuron(node, common)
            case real.Leak():
                return nodes.Leak(**common, affine=self._gains(node.decay))
            case real.StepGain():
                ratio = self.scales[node.sources[0]] / self.scales[node]
                return nodes.StepScale(**common, affine=self._gains(node.gains * ratio))
            case real.Attention():
                return self._attention(node, common)
            case real.Product():
                return self._product(node, common)
            case real.Gate():
                return nodes.Gate(**common)
            case real.Uncertainty():
                return nodes.Uncertainty(**common, affine=self._score_affine())
            case real.Gather():
                return nodes.Gather(**common, keep=node.keep, rest=node.rest)
        raise TypeError(f"{node.name}: cannot quantize a {type(node).__name__}")

    def readout(self, node: real.Node) -> nodes.Readout:
        return nodes.Readout(node.name, self.scales[node] / prod(node.shape[1:]))

    def _attention(self, node: real.Attention, common: dict[str, Any]) -> nodes.Attention:
        if node.ecp:
            names = ("query_threshold", "key_threshold", "bundle")
            common = common | {name: getattr(node.ecp, name) for name in names}
        sums_steps, affine = isinstance(node, real.SummedAttention), self._rescaling(node)
        return nodes.Attention(**common, heads=node.heads, affine=affine, sum_steps=sums_steps)

    def _product(self, node: real.Product, common: dict[str, Any]) -> nodes.Product:
        drop_bits = rounded_bits(node, self.scales[node.sources[1]], self.precision)
        return nodes.Product(
            **common,
            heads=node.heads,
            affine=self._rescaling(node, drop_bits),
            over_tokens=node.over_tokens,
            drop_bits=drop_bits,
        )

    def _score_affine(self) -> Affine:
        """Lays every possible score over the signed range. Only many steps need a gain below 1."""
        span = 1 << self.precision.stream_bits
        ceiling = SCORE_CEILING * (self.graph.steps << numbers.UNCERTAINTY_BITS)
        gain, bias = torch.tensor([[min(span / ceiling, 1)], [-span / 2]], dtype=torch.float64)
        return self._affine(*self._multipliers(gain), bias)

    def _neuron(self, node: real.Spiking, common: dict[str, Any]) -> nodes.Neuron:
        rows = [self._dynamics(kind, self.scales[node.sources[0]]) for kind in node.kinds]
        decay, threshold, reset = rows[0]
        return nodes.Neuron(
            **common,
            decay=decay,
            threshold=threshold,
            reset=reset,
            subtractive=node.kinds[0].subtractive,
            varied=np.array(rows) if len(set(rows)) > 1 else None,
        )

    def _dynamics(self, kind: Dynamics, scale: float) -> tuple[int, int, int]:
        threshold = kind.threshold / scale
        margin = min(TIE * abs(threshold), 0.25)
        return (
            # Up, against the leak's floor: a third of 3 units must be 1, or ties would be missed.
            ceil(kind.decay * (1 << self.precision.decay_bits) - TIE),
            floor(threshold + margin) + 1 if kind.strict else ceil(threshold - margin),
            round(kind.reset / scale),
        )

    def _gains(self, gains: Tensor) -> Affine:
        """With no bias, and of any shape."""
        clamped = gains.flatten().clamp(max=largest_gain(self.precision))
        multiplier, shift = (part.view(gains.shape) for part in self._multipliers(clamped))
        return self._affine(multiplier, shift, torch.zeros_like(gains))

    def _bias(self, node: Scaling) -> Tensor:
        """In its units, with the half that a leak after it floors away at every step."""
        bias = node.bias / self.scales[node]
        match self.readers[node]:
            case [real.Leak(decay=decay)] if isinstance(node, real.Conv | real.SumPool):
                return bias + (decay % 1 > 0) / 2
        return bias

    def _rescaling(
        self, node: real.SumPool | real.Attention | real.Product, drop_bits: int = 0
    ) -> Affine:
        scale = self.scales[node]
        gain = node.gain * self.scales[node.sources[-1]] * (1 << drop_bits) / scale
        fit = self._fit(node, gain, node.bias / scale)
        return self._affine(*self._multipliers(gain * fit), self._bias(node) * fit)

    def _conv(self, node: real.Conv, common: dict[str, Any]) -> nodes.Conv:
        (source,) = node.sources
        sums_steps = node is self.graph.nodes[-1] or isinstance(node, _OVER_STEPS)
        summed_steps = self.graph.steps if sums_steps else 1
        drop_bits = dropped_bits(node, self.scales[source], summed_steps, self.precision)
        unit = self.scales[source] * (1 << drop_bits)
        weight, bias = node.weight * (unit / self.scales[node]), self._bias(node)
        if isinstance(node, real.SummedConv):  # from here on, it is a mean over steps
            weight = weight * summed_steps

        steps = weight_steps(weight, self.precision) / summed_steps
        fit = self._fit(node, steps, bias)
        weight, bias = weight * fit.view(-1, 1, 1, 1), bias * fit
        multiplier, shift = self._multipliers(steps * fit)
        # The weights are rounded against the step that the multiplier really gives. One that is
        # short of bits rounds up, so that no weight is clipped.
        limit = (1 << self.precision.weight_bits - 1) - 1
        multiplier += steps * fit * limit * 2.0**shift > multiplier * (limit + 0.5)
        real_steps = (multiplier * 2.0**-shift * summed_steps).view(-1, 1, 1, 1)
        covariance = self.statistics.covariance.get(node)
        integers = round_weights((weight / real_steps).nan_to_num(0), limit, covariance)
        rounded = integers * real_steps

        # The bias takes up the mean of what rounding the weights and dropping bits lose.
        pad_value = None if node.pad_value is None else node.pad_value.round()
        taps = _mean_taps(node, self.statistics.mean[source].double()) / unit
        bias = bias + ((weight - rounded) * taps).sum((1, 2, 3))
        dropped = max(1 - 2.0 ** (zero_bits(source, self.scales[source]) - drop_bits), 0) / 2
        bias = bias + dropped * rounded.sum((1, 2, 3))
        return nodes.Conv(
            **common,
            weight=integers.long().numpy(),
            affine=self._affine(multiplier, shift, bias),
            stride=node.stride,
            padding=node.padding,
            groups=node.groups,
            pad_value=None if pad_value is None else pad_value.long().numpy(),
            drop_bits=drop_bits,
            sum_steps=sums_steps,
        )

    def _fit(self, node: real.Node, gain: Tensor, bias: Tensor) -> Tensor:
        """The factor that brings each channel's gain and bias in range. Its sign is kept."""
        largest_bias = (1 << self.precision.bias_bits - 1) - 1
        excess = torch.maximum(gain / largest_gain(self.precision), bias.abs() / largest_bias)
        if excess.max() > 1:
            log.warning(
                "'%s' has a gain or bias too wide for its stream in channel %d, and is scaled down "
                "there. If accuracy falls, look for a tiny variance.",
                node.name,
                excess.argmax(),
            )
        return 1 / excess.clamp(min=1)

    def _multipliers(self, gain: Tensor) -> tuple[Tensor, Tensor]:
        """With the largest shift that leaves each in range."""
        shifts = torch.tensor(sorted(self.precision.shifts), dtype=torch.float64)
        top = (1 << self.precision.multiplier_bits) - 1
        shift = shifts[((gain[:, None] * 2**shifts <= top).sum(1) - 1).clamp(min=0)]
        return (gain * 2**shift).round(), shift

    def _affine(self, multiplier: Tensor, shift: Tensor, bias: Tensor) -> Affine:
        multipliers, shifts = multiplier.long().numpy(), shift.long().numpy()
        # The shift floors, which loses half a unit on average, or nothing where it is exact.
        lost = (1 - np.gcd(multipliers, 1 << shifts) / (1 << shifts)) / 2
        top = (1 << self.precision.bias_bits - 1) - 1
        biases = np.rint(bias.numpy() + lost).clip(-top, top).astype(np.int64)
        return Affine(multipliers, shifts, biases)


def _mean_taps(node: real.Conv, mean: Tensor) -> Tensor:
    """The mean input that each weight meets, padding included."""
    outputs, *kernel = node.weight.shape
    fill = 0.0 if node.pad_value is None else node.pad_value.view(-1, 1, 1)
    windows = functional.unfold(mean - fill, node.weight.shape[2:], 1, node.padding, node.stride)
    taps = windows.mean(1).view(-1, *kernel[1:]) + fill
    return taps.view(node.groups, *kernel).repeat_interleave(outputs // node.groups, 0)
