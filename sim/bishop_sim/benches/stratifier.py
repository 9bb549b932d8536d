"""The bench of the stratifier."""

import random
from typing import Any

import cocotb
import numpy as np

from bishop_hw import isa, latencies
from bishop_hw.gateware.cores.stratifier import Stratifier
from bishop_sim.benches.bench import CONFIG, Bench, Traffic, named
from bishop_sim.benches.cases import Integers, Product, assert_same
from bishop_sim.benches.products import PRODUCTS, bundle_words, tiles_of

QUARTERS = 1 << isa.THRESHOLD_FRACTION_BITS
ALL_SPARSE = CONFIG.rows * QUARTERS


async def check_split(bench: Bench, spikes: Integers, threshold: int) -> None:
    """Each bundle is on the side that its spikes ask for, and the other side has a zero."""
    tiles = tiles_of(spikes)
    blocks = random.choices(range(CONFIG.weight_blocks), k=tiles.shape[1])
    words = bundle_words(tiles, blocks)
    await bench.cycle(threshold=threshold)
    received = await bench.exchange(words, expect=len(words))
    bench.assert_cycles(len(words) + latencies.STRATIFIER, len(words) + latencies.STRATIFIER)

    limits = (threshold + np.array(blocks) % QUARTERS) / QUARTERS
    heavy = tiles.sum(3, keepdims=True) > limits[:, None, None]
    for side, keeps in ("dense", heavy), ("sparse", ~heavy):
        expected = bundle_words(tiles * keeps, blocks)
        for field in "bundles", "block", "last":
            found, wanted = (np.array([w[field] for w in ws]) for ws in (received[side], expected))
            assert_same(found, wanted, f"{side} word, {field}")


async def _bench(dut: Any, traffic: Traffic) -> Bench:
    bench = Bench(dut, Stratifier(CONFIG), traffic, outputs=["dense", "sparse"])
    await bench.reset()
    return bench


@cocotb.test()
@cocotb.parametrize(case=named(PRODUCTS), traffic=list(Traffic))
async def splits_by_spikes(dut: Any, case: Product, traffic: Traffic) -> None:
    await check_split(await _bench(dut, traffic), case.spikes, random.randint(0, ALL_SPARSE // 2))


@cocotb.test()
async def obeys_every_threshold(dut: Any) -> None:
    """On bundles that count up from no spikes to all of them, over and over."""
    bench = await _bench(dut, Traffic.FREE)
    counts = np.arange(QUARTERS * CONFIG.channels * (CONFIG.rows + 1)) % (CONFIG.rows + 1)
    rows = np.arange(CONFIG.rows).reshape(CONFIG.steps, CONFIG.tokens, 1)
    for threshold in range(ALL_SPARSE + 1):
        await check_split(bench, (rows < counts).astype(np.int64), threshold)
