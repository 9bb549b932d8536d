"""The bench of the token selector."""

from typing import Any

import cocotb
import numpy as np

from bishop_hw import latencies, numbers
from bishop_hw.gateware.selector.core import TokenSelector
from bishop_hw.isa import Opcode
from bishop_sim.benches.bench import CASES, CONFIG, Bench, Traffic, named
from bishop_sim.benches.cases import Integers, Selection, assert_same, load_cases, split

SELECTIONS: dict[str, Selection] = load_cases(CASES)
LOWEST = -(1 << numbers.STREAM_BITS - 1)
SCORING_LATENCY = latencies.SCORER + CONFIG.beats
"""From a token's last division to the last beat of its score."""

for_every_case = cocotb.parametrize(case=named(SELECTIONS), traffic=list(Traffic))


def _cells(values: Integers) -> Integers:
    """Steps x tokens x channels, as token x chunk x group x channel x step."""
    return split(values, CONFIG.steps, 1, CONFIG.channels)[:, :, :, 0].transpose(2, 0, 3, 4, 1)


async def _run(bench: Bench, opcode: Opcode, cells: Integers, expect: int, **ports: int) -> Any:
    """Returns `expect` cells."""
    await bench.start(opcode=opcode, **ports)
    beats = cells.reshape(-1, CONFIG.neuron_lanes).tolist()
    received = await bench.exchange(beats, expect=expect * CONFIG.beats)
    return np.reshape(received["o"], (expect, CONFIG.channels, CONFIG.steps))


@cocotb.test()
@for_every_case
async def scores(dut: Any, case: Selection, traffic: Traffic) -> None:
    bench = Bench(dut, TokenSelector(CONFIG), traffic)
    steps, tokens, classes = case.logits.shape
    cells = _cells(case.logits - LOWEST) + LOWEST
    _, chunks, groups, _, _ = cells.shape
    await bench.reset()
    if CONFIG.steps > 1:  # or else the port has no bits
        await bench.cycle(last_steps=(steps - 1) % CONFIG.steps)
    ports = {"chunks": chunks - 1, "groups": groups - 1, "classes": classes}
    found = await _run(bench, Opcode.SCORE, cells, tokens, **ports)
    assert_same(found[:, 0, 0], case.scores, "token")

    summing, dividing = chunks * groups * CONFIG.channels, steps * latencies.SCORE_STEP
    each = max(
        summing + 5 * chunks,
        dividing + summing // chunks * (chunks > 1),
        latencies.SCORE_TOKEN + CONFIG.beats,
    )
    bench.assert_cycles(tokens * max(summing, dividing), (tokens + 1) * each + SCORING_LATENCY)


@cocotb.test()
@for_every_case
async def ranks_and_gathers(dut: Any, case: Selection, traffic: Traffic) -> None:
    bench = Bench(dut, TokenSelector(CONFIG), traffic, counters=["busy"])
    tokens, keep = len(case.kept), int(case.kept.sum())
    await bench.reset()
    ranks = _cells(case.ranks[None, :, None])
    await _run(bench, Opcode.RANK, ranks, 0, tokens=tokens - 1, keep=keep)
    passes = numbers.STREAM_BITS + CONFIG.max_tokens.bit_length() - 1
    for _ in range(passes * (tokens + latencies.RANK_BIT + 1)):
        if dut.busy.value:
            await bench.cycle()
    assert bench.totals["busy"] and not dut.busy.value, "the search did not end in time"

    cells = _cells(case.logits).transpose(2, 0, 1, 3, 4)
    for rest in 0, 1:
        expected = cells[:, case.kept != rest].reshape(-1, CONFIG.channels, CONFIG.steps)
        ports = {"chunks": cells.shape[2] - 1, "rest": rest}
        found = await _run(bench, Opcode.GATHER, cells, len(expected), **ports)
        assert_same(found, expected, "cell, channel, step")
        beats = cells.size // CONFIG.neuron_lanes
        bench.assert_cycles(beats, beats + 3)
