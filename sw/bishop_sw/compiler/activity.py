"""The cost of a tile on the cores, and the stratifier's threshold that makes it least.

Both come from replaying a sample of the layer's real windows through a count of each lane's work.
"""

from collections.abc import Mapping, Sequence
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from bishop_hw import isa, latencies, layouts
from bishop_hw.config import Config
from bishop_sw.compiler.channels import Values
from bishop_sw.compiler.inputs import InputLayout
from bishop_sw.compiler.layers import (
    Attending,
    Convolution,
    Gathering,
    Layer,
    Multiplying,
    Scoring,
    Stepping,
)
from bishop_sw.compiler.lower import Network
from bishop_sw.compiler.tensors import ceil_div, even_pieces
from bishop_sw.graph.sparsity import pruned_rows

SAMPLED_BUNDLES = 40_000
ASSUMED_DENSITY = 0.2
NUMBER_DENSITY = 0.5
"""Of the bit planes of pixels and of the stream, where no inputs are at hand."""
EQUALLY_QUICK = 1.003
QUEUE_SLACK = 0.6
"""How far the queues let a slow pass of one core hide behind a slow pass of the other."""


class Activity(NamedTuple):
    """Of a layer's input, under the names that `LayerInfo` explains."""

    density: float | None = None
    active_bundles: float | None = None
    word_cycles: float | None = None
    kept_queries: float = 1
    kept_keys: float = 1


Tuning = Sequence[tuple[Values | float, float | None]]
"""For each layer: the nodes' tensors on some samples, or else the density to assume of its input;
and the stratifier's threshold in spikes, if that is fixed."""


def tune(network: Network, config: Config, tuning: Tuning) -> dict[Layer, Activity]:
    """Set each layer's `cycles_per_tile` and `threshold`."""
    activity = dict.fromkeys(network.layers, Activity())
    for layer, (inputs, threshold) in zip(network.layers, tuning, strict=True):
        source = layer.sources[0]
        if isinstance(layer, Convolution):
            windows = _sample_windows(layer, config, inputs, network.inputs.get(source))
            spikes = windows.sum(-1, dtype=np.uint8)
            choices = _choices(config, threshold)
            times = _window_cycles(windows, spikes, config, choices, layer.twins)
            costs = {each: time + smoothing for each, (time, smoothing) in times.items()}
            cycles = min(costs.values())
            # Of equally quick choices, the highest leaves the big dense array idle the most.
            layer.threshold = max(each for each in choices if costs[each] <= cycles * EQUALLY_QUICK)
            repeats = source.depth if layer.fold == isa.Fold.SUM else layer.planes
            layer.cycles_per_tile = cycles * repeats
            rate = times[layer.threshold][0] / layer.taps
            activity[layer] = Activity(float(windows.mean()), float((spikes > 0).mean()), rate)
        elif isinstance(layer, Multiplying):
            key_groups = ceil_div(len(layer.blocks[0]), config.attention_keys)
            layer.cycles_per_tile = layer.passes * max(key_groups, config.beats)
        elif isinstance(layer, Attending):
            key_groups = ceil_div(source.height * source.width, config.attention_keys)
            layer.cycles_per_tile = max(key_groups, config.beats) + 2
            layer.cycles_per_tile *= source.chunks if layer.sum_steps else 1
            if layer.query_threshold or layer.key_threshold:
                queries, keys = (_kept_share(layer, config, inputs, which) for which in (0, 1))
                activity[layer] = Activity(kept_queries=queries, kept_keys=keys)
        elif isinstance(layer, Scoring):
            dividing = config.steps * latencies.SCORE_STEP
            layer.cycles_per_tile = source.chunks * max(source.groups * config.channels, dividing)
        elif isinstance(layer, Gathering):
            layer.cycles_per_tile = config.beats * source.height * source.width / layer.output.width
        elif isinstance(layer, Stepping):
            layer.cycles_per_tile = 2 * config.beats * config.steps
        else:
            layer.cycles_per_tile = prod(layer.window.kernel) * config.beats * layer.output.planes
    return activity


def _choices(config: Config, threshold: float | None) -> range:
    quarters = 1 << isa.THRESHOLD_FRACTION_BITS
    every = range(config.rows * quarters + 1)
    if not (config.dense_lanes and config.sparse_lanes):
        return every[:1] if config.dense_lanes else every[-1:]
    return every if threshold is None else every[min(round(threshold * quarters), every[-1]) :][:1]


def _kept_share(layer: Attending, config: Config, inputs: Values | float, operand: int) -> float:
    """Of the tokens of Q or K, those that ECP leaves in at some step."""
    source = layer.sources[operand]
    threshold = (layer.query_threshold, layer.key_threshold)[operand]
    if not threshold:
        return 1
    if isinstance(inputs, Mapping):
        spikes = inputs[source.name]
    else:
        shape = (1, source.chunks * config.steps, len(source.places), source.height, source.width)
        spikes = (np.random.default_rng(0).random(shape) < inputs).astype(np.uint8)
    by_head = torch.from_numpy(spikes).flatten(3).unflatten(2, (source.groups // layer.slices, -1))
    rows = pruned_rows(by_head.permute(1, 0, 2, 4, 3).float(), threshold, layer.bundle)
    bundles = rows.amax((0, 4)).split(layer.bundle[0], -1)
    return float(torch.stack([bundle.amax(-1) for bundle in bundles]).mean())


def _sample_windows(
    layer: Convolution, config: Config, values: Values | float, layout: InputLayout | None
) -> NDArray[np.bool_]:
    """`[window][word][feature][row]`, for windows drawn from all over the layer."""
    random = np.random.default_rng(0)
    source, window, (height, width) = layer.sources[0], layer.window, layer.grid
    count = max(16, SAMPLED_BUNDLES // (layer.taps * config.channels))
    shape = (count, layer.taps, config.channels, config.rows)
    if not isinstance(values, Mapping):
        samples = _assumed_values(layer, config, values)
    elif layout:
        samples = layout.arrange(values[source.name].astype(np.uint8))
    else:
        samples = values[source.name]

    def draw(size: int, step: int = 1) -> NDArray[np.integer]:
        return random.integers(ceil_div(size, step), size=(count, 1, 1, 1, 1, 1, 1)) * step

    def along(axis: int, size: int) -> NDArray[np.integer]:
        return np.arange(size).reshape(size, *[1] * (6 - axis))

    # Axes: window, word, kernel row, kernel column, feature, token, step.
    word = along(1, layer.words) + (draw(source.groups, layer.words) if layer.depthwise else 0)
    channel_at = np.full(source.groups * config.channels, -1)
    channel_at[source.places] = np.arange(len(source.places))
    channel = channel_at[word * config.channels + along(4, config.channels)]
    token, step = along(5, config.tokens), along(6, config.steps)
    row = draw(height) * window.stride[0] + along(2, window.kernel[0]) - window.padding[0]
    column = draw(width, layer.tokens(config)) * window.stride[1] + token
    column = column + along(3, window.kernel[1]) - window.padding[1]
    if layer.fold == isa.Fold.BITS:
        time, bit = np.zeros_like(step), draw(layouts.INPUT_BITS, config.steps) + step
    else:
        time = draw(source.chunks) * config.steps + step
        bit = draw(source.planes) + source.lowest_bit

    exists = token < layer.tokens(config)
    indices = []
    for index, size in zip((time, channel, row, column), samples.shape[1:], strict=True):
        exists = exists & (index >= 0) & (index < size)
        indices.append(index.clip(0, size - 1))
    picked = samples[(draw(len(samples)), *indices)].astype(np.int64)
    return (exists & (picked >> bit & 1 > 0)).reshape(shape)


def _assumed_values(layer: Convolution, config: Config, density: float) -> NDArray[np.integer]:
    """One sample of the layer's source, in which each bit is set at random."""
    source, still = layer.sources[0], layer.fold == isa.Fold.BITS
    bits = layouts.INPUT_BITS if still else source.planes
    steps = 1 if still else source.chunks * config.steps
    shape = (1, steps, len(source.places), source.height, source.width)
    chance = NUMBER_DENSITY if still or source.signed else density / bits**0.5
    random = np.random.default_rng(0)
    values = np.zeros(shape, np.int32)
    for bit in range(source.lowest_bit, source.lowest_bit + bits):
        values |= (random.random(shape, np.float32) < chance).astype(np.int32) << bit
    return values


def _window_cycles(
    windows: NDArray[np.bool_],
    spikes: NDArray[np.uint8],
    config: Config,
    thresholds: range,
    twins: int,
) -> dict[int, tuple[float, float]]:
    """By threshold: a window's cycles, and a small term that favours balanced cores."""
    count, words = spikes.shape[:2]
    fraction = isa.THRESHOLD_FRACTION_BITS
    limits = (np.array(thresholds)[:, None] + np.arange(words) % (1 << fraction)) >> fraction
    totals = np.zeros((2, len(thresholds)))
    for piece in even_pieces(range(words), config.pass_words):
        part = slice(piece.start, piece.stop)
        chosen = spikes[:, None, part] > limits[:, part, None]
        by_lane = chosen.reshape(count, len(thresholds), -1, config.dense_lanes or 1)
        dense = by_lane.sum(2).max(2) + 0.5
        lanes = config.sparse_lanes or 1
        left = (~chosen).reshape(count, len(thresholds), -1, lanes).transpose(0, 3, 1, 2)
        rows = windows[:, part].reshape(count, -1, lanes, config.rows).transpose(0, 2, 1, 3)
        by_row = left.astype(np.float32) @ rows.astype(np.float32)
        sparse = by_row.max(1).clip(min=1).sum(2, dtype=np.float64) + 0.5
        sparse *= bool(config.sparse_lanes)
        busier = QUEUE_SLACK * np.maximum(dense.mean(0), sparse.mean(0))
        busier += (1 - QUEUE_SLACK) * np.maximum(dense, sparse).mean(0)
        floor = max(len(piece), twins * config.tokens * config.beats)
        # Under the floor the cores do not set the time, but balancing them still smooths it.
        totals += [np.maximum(busier, floor), 0.05 * np.minimum(busier, floor)]
    return dict(zip(thresholds, zip(*totals.tolist(), strict=True), strict=True))
