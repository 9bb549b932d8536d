"""Cuts a product into passes of bundle words, and runs it on the dense or the sparse core."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bishop_hw import layouts
from bishop_sim.benches.bench import CASES, CONFIG, Bench
from bishop_sim.benches.cases import Integers, Product, assert_same, load_cases, split

PRODUCTS: dict[str, Product] = load_cases(CASES)

CycleBounds = Callable[[Sequence[Integers], int], tuple[int, int]]
"""The least and most cycles for passes of spikes, each word x channel x row, and their beats."""


def tiles_of(spikes: Integers) -> Integers:
    """Steps x tokens x features, as tile x word x channel x row."""
    tiled = split(spikes, CONFIG.steps, CONFIG.tokens, CONFIG.channels).transpose(0, 2, 4, 5, 3, 1)
    return tiled.reshape(-1, tiled.shape[2], CONFIG.channels, CONFIG.rows)


def bundle_words(tiles: Integers, blocks: Sequence[int]) -> list[dict[str, Any]]:
    """The payloads of all passes. Word `w` of each tile has its weights in `blocks[w]`."""
    ends = [(w + 1) % CONFIG.pass_words == 0 or w + 1 == len(blocks) for w in range(len(blocks))]
    return [
        {"bundles": bundles, "block": block, "last": int(last)}
        for tile in (tiles @ (1 << np.arange(CONFIG.rows))).tolist()
        for bundles, block, last in zip(tile, blocks, ends, strict=True)
    ]


def scattered_blocks(count: int) -> list[int]:
    """Places all over the weight buffer, so that every bit of an address matters."""
    return random.sample(range(CONFIG.weight_blocks), count)


def by_lane(spikes: Integers, lanes: int) -> Integers:
    """A pass as word x bundle x lane x row."""
    return spikes.reshape(len(spikes), -1, lanes, CONFIG.rows)


async def check_product(bench: Bench, case: Product, bounds: CycleBounds) -> None:
    """Run `case` on a core, a tile's outputs at a time; check sums, counter and cycles."""
    channels, twins = CONFIG.channels, 1 + case.paired
    tiles = tiles_of(case.spikes)
    cuts = range(CONFIG.pass_words, tiles.shape[1], CONFIG.pass_words)
    passes = [piece for tile in tiles for piece in np.split(tile, cuts)]
    tile_beats = twins * CONFIG.tokens * CONFIG.beats
    weights = split(case.weights, channels, twins * channels).transpose(2, 0, 1, 3)
    expected = split(case.sums, CONFIG.steps, CONFIG.tokens, twins * channels)
    expected = expected.reshape(*expected.shape[:-1], twins, channels)

    await bench.reset()
    if case.paired:
        await bench.cycle(paired=1)
    for rows, sums in zip(weights, expected.transpose(4, 0, 2, 5, 3, 6, 1), strict=True):
        blocks, groups = scattered_blocks(len(rows)), np.stack(np.split(rows, twins, axis=2))
        await _write_weights(
            bench, blocks, layouts.pair_weights(groups)[0] if case.paired else rows
        )
        bench.totals.clear()
        words = bundle_words(tiles, blocks)
        beats = (await bench.exchange(words, expect=len(passes) * tile_beats))["o"]
        by_pass = np.reshape(beats, (*sums.shape[:2], len(cuts) + 1, *sums.shape[2:]))
        assert_same(by_pass.sum(2), sums, "chunk, column, twin, token, channel, step")
        counted, spikes = bench.totals["spikes"], case.spikes.sum()
        assert counted == spikes, f"the core counted {counted} spikes of {spikes}"
        bench.assert_cycles(*bounds(passes, tile_beats))


async def check_skipping(bench: Bench, bounds: CycleBounds) -> None:
    """The widest layer with gaps in it takes fewer cycles than it does with every spike set."""
    gapped = [case for case in PRODUCTS.values() if 0 < case.spikes.mean() < 1]
    case = max(gapped, key=lambda case: len(case.weights))
    await check_product(bench, case, bounds)
    skipping = bench.cycles
    sums = np.broadcast_to(case.weights.sum(0), case.sums.shape)
    await check_product(bench, replace(case, spikes=np.ones_like(case.spikes), sums=sums), bounds)
    assert skipping < bench.cycles, f"{skipping} cycles, and {bench.cycles} with nothing to skip"


async def _write_weights(bench: Bench, blocks: Sequence[int], weights: layouts.Integers) -> None:
    layout = bench.unit.signature.members["weights"].signature.members["data"].shape
    for block, rows in zip(blocks, weights.tolist(), strict=True):
        for address, row in enumerate(rows, start=block * CONFIG.channels):
            data = layout.const(row).as_bits()
            await bench.cycle(weights__enable=1, weights__address=address, weights__data=data)
    await bench.cycle(weights__enable=0, weights__data=random.getrandbits(layout.size))
