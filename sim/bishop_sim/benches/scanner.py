"""The bench of the scanner."""

import random
from dataclasses import replace
from math import prod
from typing import Any

import cocotb
import numpy as np

from bishop_hw import isa, latencies
from bishop_hw.encoding import encode
from bishop_hw.gateware.memory.scanner import Scanner
from bishop_hw.isa import Buffer
from bishop_sim.benches.bench import CASES, CONFIG, START_CYCLES, Bench, Traffic, named
from bishop_sim.benches.buffers import Placed, Reads
from bishop_sim.benches.cases import Integers, Unfolding, assert_same, load_cases, split

UNFOLDINGS: dict[str, Unfolding] = load_cases(CASES)
OUTPUT_GROUPS = 2
"""Each reads the same spikes, with weights of its own."""


def _cases(*, pooling: bool) -> list[cocotb.Param]:
    return named({name: case for name, case in UNFOLDINGS.items() if case.pooling == pooling})


def _scan(case: Unfolding, source: Placed, tokens: int) -> isa.Scan:
    """A pool takes the source's groups in turn, where a convolution has them all in a window."""
    planes, chunks, groups, height, width = source.cells.shape[:5]
    plane, chunk, group, row, column = source.strides
    kernel_rows, kernel_columns, rows, columns = case.windows.shape[3:]
    (down, across), (above, left) = case.stride.tolist(), case.padding.tolist()
    loops = {
        "groups": (groups, group) if case.pooling else (OUTPUT_GROUPS, 0),
        "rows": (rows, down * row),
        "columns": (-(-columns // tokens), across * tokens * column),
        "chunks": (chunks, chunk),
        "planes": (planes, plane),
        "words": (1 if case.pooling else groups, group),
        "kernel_rows": (kernel_rows, row),
        "kernel_columns": (kernel_columns, column),
    }
    counts, strides = zip(*loops.values(), strict=True)
    return isa.Scan(
        **dict(zip(loops, counts, strict=True)),
        path=isa.ScanPath.of(source.start - above * row - left * column, counts, strides),
        first_row=-above,
        first_column=-left,
        row_stride=down,
        column_stride=across * tokens,
        height=height,
        width=width,
        one_token=tokens == 1,
        weights_by_plane=case.weights_by_plane,
    )


def _tiled(windows: Integers, tokens: int) -> Integers:
    """As row x column x chunk x plane x word x kernel row x kernel column, and then channel x token
    x step."""
    tiled = split(windows, 1, CONFIG.steps, CONFIG.channels, 1, 1, 1, tokens).squeeze((1, 7, 9, 11))
    return tiled.transpose(7, 8, 1, 0, 3, 5, 6, 4, 9, 2)


async def _run(
    dut: Any, traffic: Traffic, case: Unfolding, source: Placed, scan: isa.Scan, count: int
) -> list[Any]:
    """Returns the `count` payloads, each of which must take one read, and one cycle."""
    refusals, _ = traffic.value
    words = source.words()
    ports = [
        Reads(dut, "spikes", {} if case.pooling else words, width=CONFIG.tokens),
        Reads(dut, "stream", words if case.pooling else {}, refusals=refusals),
    ]
    output, other = ("values", "bundles") if case.pooling else ("bundles", "values")
    counters = ["busy", f"{other}__valid"]
    unit = Scanner(CONFIG)
    bench = Bench(dut, unit, traffic, outputs=[output], counters=counters, neighbours=ports)
    await bench.reset()
    await bench.cycle(scan=encode(scan), pooling=case.pooling, maximum=case.maximum)
    await bench.start()
    received = await bench.exchange([], expect=count)

    cycles = latencies.SCANNER + count - START_CYCLES
    bench.assert_cycles(cycles, cycles)
    assert bench.totals["busy"] == bench.cycles + 1, "busy is not from start to the last word"
    assert not bench.totals[f"{other}__valid"], f"there were {other} too"
    reads = [port.count for port in ports]
    assert reads == ([0, count] if case.pooling else [count, 0]), f"{reads} reads for {count} words"
    return received[output]


@cocotb.test()
@cocotb.parametrize(case=_cases(pooling=False), traffic=list(Traffic))
async def bundles_spikes(dut: Any, case: Unfolding, traffic: Traffic) -> None:
    source, tokens = Placed(case.source, Buffer.SPIKES), CONFIG.tokens if case.stride[1] == 1 else 1
    expected = _tiled(case.windows, tokens)
    shape = (OUTPUT_GROUPS, *expected.shape[:4], prod(expected.shape[4:7]))
    # The first block is near the end of the ring of weights, so that the others wrap.
    first_block, pass_words = CONFIG.weight_blocks - 1, random.randint(2, CONFIG.pass_words)
    scan = replace(_scan(case, source, tokens), weight_block=first_block, pass_words=pass_words)
    words = await _run(dut, traffic, case, source, scan, prod(shape))

    bundles = np.array([word["bundles"] for word in words])[..., None] >> np.arange(CONFIG.rows) & 1
    bundles = bundles.reshape(OUTPUT_GROUPS, *expected.shape[:-2], CONFIG.tokens, CONFIG.steps)
    assert not bundles[..., tokens:, :].any(), "a token that is not wanted has spikes"
    exists = _tiled(np.ones_like(case.windows), tokens).any((-3, -1), keepdims=True)
    for found in bundles[..., :tokens, :] * exists:
        axes = "row, column, chunk, plane, word, kernel row, kernel column, channel, token, step"
        assert_same(found, expected, axes)

    group, *_, plane, tap = np.indices(shape)
    window = group * shape[-2] + plane if case.weights_by_plane else group
    blocks = (first_block + window * shape[-1] + tap) % (1 << first_block.bit_length())
    ends_pass = ((tap + 1) % pass_words == 0) | (tap + 1 == shape[-1])
    for field, wanted in ("block", blocks), ("last", ends_pass):
        found = np.reshape([word[field] for word in words], shape)
        assert_same(found, wanted, f"{field} of group, row, column, chunk, plane, tap")


@cocotb.test()
@cocotb.parametrize(case=_cases(pooling=True), traffic=list(Traffic))
async def passes_values_on(dut: Any, case: Unfolding, traffic: Traffic) -> None:
    source = Placed(case.source, Buffer.STREAM)
    expected = np.moveaxis(_tiled(case.windows, 1), 4, 0).squeeze((4, 8))
    count = expected.size // CONFIG.neuron_lanes
    beats = await _run(dut, traffic, case, source, _scan(case, source, 1), count)
    axes = "group, row, column, chunk, kernel row, kernel column, channel, step"
    assert_same(np.reshape(beats, expected.shape), expected, axes)
