"""The bench of the attention core."""

from typing import Any

import cocotb
import numpy as np

from bishop_hw import latencies
from bishop_hw.gateware.attention.core import CELLS_DRAINING, AttentionCore
from bishop_hw.isa import Opcode
from bishop_sim.benches.bench import CASES, CONFIG, Bench, Traffic, named
from bishop_sim.benches.cases import Head, Integers, assert_same, load_cases, split

HEADS: dict[str, Head] = load_cases(CASES)
LATENCY = latencies.ATTENTION_CORE + latencies.tree_depth(CONFIG.attention_keys)
DRAIN_CYCLES = -(-(latencies.attention_drain(CONFIG) + CONFIG.beats + 1) // CELLS_DRAINING)
"""Of each cell, with few keys: only so many cells may be on their way out at once."""


def _cells(spikes: Integers) -> Integers:
    """Steps x tokens x channels, as token x chunk x slice x channel of `steps` bits."""
    tiled = split(spikes, CONFIG.steps, 1, CONFIG.channels)[:, :, :, 0]
    return tiled.transpose(2, 0, 3, 4, 1) @ (1 << np.arange(CONFIG.steps))


async def _run(
    bench: Bench, opcode: Opcode, cells: Integers, *, expect: int = 0, **ports: int
) -> list[Any]:
    await bench.start(opcode=opcode, **ports)
    received = await bench.exchange(cells.reshape(-1, CONFIG.channels).tolist(), expect=expect)
    return received["o"]


async def _mark(bench: Bench, cells: Integers, threshold: int, bundle: Integers) -> None:
    if not threshold:
        return
    tokens, steps = bundle.tolist()
    chunks, parts = -(-steps // CONFIG.steps), -(-CONFIG.steps // steps)
    rows = split(cells, tokens, chunks, 1, CONFIG.channels)[..., 0, 0, :].transpose(
        0, 2, 4, 1, 3, 5
    )
    words = rows[:, :, None].repeat(parts, 2)
    await _run(bench, Opcode.MARK, words, threshold=threshold, chunks=rows.shape[1] - 1)


@cocotb.test()
@cocotb.parametrize(case=named(HEADS), traffic=list(Traffic))
async def attends(dut: Any, case: Head, traffic: Traffic) -> None:
    bench = Bench(dut, AttentionCore(CONFIG), traffic)
    queries, keys, values = map(_cells, (case.queries, case.keys, case.values))
    _, chunks, slices, _ = keys.shape
    query_threshold, key_threshold = case.thresholds.tolist()
    bundle_tokens, bundle_steps = (side.bit_length() - 1 for side in case.bundle.tolist())
    await bench.reset()
    await bench.cycle(bundle_tokens=bundle_tokens, bundle_steps=bundle_steps)
    if CONFIG.max_head_width > CONFIG.channels:  # or else the port has no bits
        await bench.cycle(slices=slices - 1)

    await _mark(bench, keys, key_threshold, case.bundle)
    for opcode, cells in (Opcode.KEYS, keys), (Opcode.VALUES, values):
        await _run(bench, opcode, cells, threshold=key_threshold, chunks=chunks - 1)
        words = cells.size // CONFIG.channels
        bench.assert_cycles(words, words + 2)

    await _mark(bench, queries, query_threshold, case.bundle)
    expected = split(case.sums, CONFIG.steps, 1, CONFIG.channels)[:, :, :, 0]
    expected = expected.transpose(2, 3, 0, 4, 1)
    beats = await _run(
        bench,
        Opcode.ATTEND,
        queries,
        expect=expected.size // CONFIG.neuron_lanes,
        threshold=query_threshold,
        chunks=chunks - 1,
    )
    assert_same(np.reshape(beats, expected.shape), expected, "token, slice, chunk, channel, step")

    # Only the kept rows cost time. Scoring hides behind mixing, but for a query after a gap.
    kept_queries, kept_keys = case.kept.tolist()
    width, groups = chunks * slices, max(-(-kept_keys // CONFIG.attention_keys), 1)
    dropped, draining = len(queries) - kept_queries, max(CONFIG.beats, DRAIN_CYCLES)
    mixing = width * (kept_queries * max(groups, draining) + dropped * draining)
    filling = (1 + dropped) * (width + LATENCY) + width * groups + CONFIG.beats
    bench.assert_cycles(width * kept_queries * max(groups, CONFIG.beats), mixing + filling)
