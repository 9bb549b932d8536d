"""Cases for the benches of the cores and the selector. torch gives every result."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bishop_hw import numbers
from bishop_hw.config import Config
from bishop_sim.benches.cases import Head, Product, Selection
from bishop_sw.graph import sparsity
from bishop_sw.graph.nodes import ECP_BUNDLE, Pair

# The benches run at the speed of Python, so a case is a corner of a layer.
TOKENS = 8

LOWEST_WEIGHT = -(1 << numbers.WEIGHT_BITS - 1)
HIGHEST_WEIGHT = ~LOWEST_WEIGHT


def edge_products(config: Config) -> dict[str, Product]:
    """The extremes of a pass, and of 4-bit columns if the config has them."""
    random = torch.Generator().manual_seed(0)
    channels, full = config.channels, config.pass_features

    def weights(features: int, outputs: int = channels) -> Tensor:
        shape = (features, outputs)
        return torch.randint(LOWEST_WEIGHT, HIGHEST_WEIGHT + 1, shape, generator=random)

    def spikes(*shape: int) -> Tensor:
        return torch.rand(shape, generator=random) < 0.3

    every = torch.ones(config.steps, 3 * config.tokens, full)
    one_lane = every * (torch.arange(full) % channels == channels - 1)
    cases = {
        "no_spikes": product(0 * every, weights(full)),
        "lowest_sum": product(every, torch.full((full, channels), LOWEST_WEIGHT)),
        "highest_sum": product(every, torch.full((full, channels), HIGHEST_WEIGHT)),
        "one_lane": product(one_lane, weights(full)),
        # More passes than any queue holds, so that a stalled output reaches the input.
        "one_word": product(spikes(config.steps, 48 * config.tokens, channels), weights(channels)),
        "ragged": product(
            spikes(config.steps + 1, config.tokens + 1, full + 1), weights(full + 1, channels - 1)
        ),
    }
    if config.tile_groups == 1:
        return cases

    def paired(spikes: Tensor, weights: Tensor) -> Product:
        return replace(product(spikes, weights), paired=True)

    def nibbles(features: int, outputs: int) -> Tensor:
        return weights(features, outputs) >> numbers.NIBBLE_BITS

    def repeated(*rows: list[int]) -> Tensor:
        return torch.cat([torch.tensor(row).repeat(full, channels // len(row)) for row in rows], 1)

    return cases | {
        "extreme_halves": product(every, repeated([-0x80, -0x71, -0x10, -1, 0, 0x0F, 0x70, 0x7F])),
        "paired_extremes": paired(every, repeated([-8, -8, 7, 7], [-8, 7, -8, 7])),
        "paired_one_word": paired(
            spikes(config.steps, 48 * config.tokens, channels), nibbles(channels, 2 * channels)
        ),
        "paired_ragged": paired(
            spikes(config.steps + 1, config.tokens + 1, full + 1),
            nibbles(full + 1, 4 * channels - 1),
        ),
    }


def edge_heads(config: Config) -> dict[str, Head]:
    """The extremes of a head."""
    random = torch.Generator().manual_seed(0)

    def head(
        *, keys: int, width: int, rate: float, queries: int = TOKENS, bundle: Pair | None = None
    ) -> Head:
        steps = 2 * config.steps + 1 if bundle else config.steps
        shapes = [(steps, tokens, width) for tokens in (queries, keys, keys)]
        q, k, v = (torch.rand(shape, generator=random) < rate for shape in shapes)
        return fitted_head(config, q, k, v, bundle)

    channels, group = config.channels, config.attention_keys
    return {
        "no_spikes": head(keys=2 * group, width=channels, rate=0),
        "highest_sum": head(keys=config.max_keys, width=config.max_head_width, rate=1, queries=2),
        "one_key": head(keys=1, width=channels, rate=0.5),
        "ragged": head(keys=2 * group + 1, width=config.max_head_width - 1, rate=0.5),
        "all_dropped": head(keys=3, width=channels, rate=0, bundle=ECP_BUNDLE),
        "short_bundles": head(keys=11, width=2 * channels, rate=0.3, queries=7, bundle=(4, 1)),
        "long_bundles": head(keys=11, width=2 * channels, rate=0.05, bundle=(1, 16)),
    }


def middle_tokens(spikes: Tensor) -> Tensor:
    """Steps x images x tokens x features, as neighbouring tokens from the middle of each image."""
    _, images, tokens, _ = spikes.shape
    count = min(-(-TOKENS // images), tokens)
    return spikes.narrow(2, (tokens - count) // 2, count).flatten(1, 2)


def product(spikes: Tensor, weights: Tensor) -> Product:
    spikes, weights = spikes.long(), weights.long()
    return Product(spikes.numpy(), weights.numpy(), (spikes @ weights).numpy())


def fitted_head(
    config: Config,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    bundle: Pair | None = None,
    thresholds: tuple[int | None, int | None] = (None, None),
) -> Head:
    """With as many of the channels and keys as the core holds. A `bundle` turns ECP on."""
    width = config.max_head_width - config.max_head_width % config.channels
    q, k, v = (x[..., :width].long() for x in (queries, keys, values))
    chunks, slices = -(-len(q) // config.steps), -(-q.shape[2] // config.channels)
    room = min(config.max_keys, config.attention_words // slices) // chunks
    room -= room % config.attention_keys
    q, k, v = middle_tokens(q[:, None]), k[:, :room], v[:, :room]
    pruned = (_pruned(x, bundle, given) for x, given in zip((q, k), thresholds, strict=True))
    used, (left_q, left_k), kept = zip(*pruned, strict=True)
    arrays = (tensor.numpy() for tensor in (q, k, v, left_q @ left_k.mT @ v))
    return Head(*arrays, *map(np.array, (used, bundle or ECP_BUNDLE, kept)))


def _pruned(spikes: Tensor, bundle: Pair | None, given: int | None) -> tuple[int, Tensor, int]:
    """The threshold, by default the least that drops a third; the spikes left; their tokens."""
    if bundle is None or given == 0:
        return 0, spikes, spikes.shape[1]
    for threshold in [given] if given else range(1, spikes.shape[2] + 1):
        left = sparsity.pruned_rows(spikes[:, None, None], threshold, bundle)[:, 0, 0]
        if 3 * left.sum() <= 2 * spikes.sum():
            break
    rows = left.any(2).any(0).split(bundle[0])
    return threshold, left, sum(len(row) for row in rows if row.any())


def selection(logits: Tensor, *, keep: int, ranks: Tensor | None = None) -> Selection:
    scores = sparsity.uncertainty(logits).flatten()
    ranks = scores // len(logits) if ranks is None else ranks
    parts = (logits, scores, ranks, sparsity.kept_tokens(ranks, keep))
    return Selection(*(part.long().numpy() for part in parts))
