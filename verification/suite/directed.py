"""What a network's spikes do not show: the split between the cores, scores, and transfers."""

from dataclasses import replace
from functools import partial, reduce
from pathlib import Path

import numpy as np
import torch

from bishop_hw import isa, layouts, numbers
from bishop_hw.executable import Executable, Outcome
from bishop_hw.isa import Buffer
from bishop_hw.registers import Counter
from bishop_sim.system.design import MemorySettings
from bishop_sim.system.fast import simulate
from bishop_sw.compiler import compile_graph
from bishop_sw.compiler.instructions import move
from bishop_sw.graph import nodes
from bishop_sw.graph.nodes import Graph, Precision
from bishop_sw.graph.sparsity import uncertainty
from verification.configs import TINY
from verification.networks import Builder
from verification.regression import run_checked
from verification.suite.assembled import DATA, PATIENCE, after, assembled, copier
from verification.suite.common import Arguments, require

_CELL = TINY.spike_word_bits // 8


def stratification(simulator: Path, extra: Arguments) -> None:
    """At each threshold, each core counts just the spikes of the bundles that belong to it."""
    builder = Builder(0, steps=TINY.steps, shape=(TINY.channels, 4, 2 * TINY.tokens), still=False)
    sums = builder.conv(builder.nodes[0], TINY.channels)
    silent = builder.add(nodes.Neuron, builder.mean(sums), decay=0, threshold=1 << 16)
    builder.conv(silent, 1, sum_steps=True)
    graph = Graph(
        nodes=tuple(builder.nodes), steps=TINY.steps, precision=Precision(), logit_scale=1
    )
    samples = builder.random.integers(
        256, size=(1, TINY.steps, *graph.nodes[0].shape), dtype=np.uint8
    )
    bits = np.unpackbits(samples[0, ..., None], -1)
    bundles = bits.reshape(TINY.steps, -1, TINY.tokens, 8).sum((0, 2))
    for threshold in range(TINY.rows + 1):
        program = compile_graph(graph, TINY, threshold=threshold)
        program = replace(program, executable=replace(program.executable, cycle_limit=PATIENCE))
        (run,) = run_checked(program, samples, MemorySettings(extra=extra), simulator)
        found = [run.counters[Counter.DENSE_SPIKES], run.counters[Counter.SPARSE_SPIKES]]
        expected = [bundles[bundles > threshold].sum(), bundles[bundles <= threshold].sum()]
        require(found == expected, f"the split at a threshold of {threshold} is {found}")


def saturation(simulator: Path, extra: Arguments) -> None:
    """Neurons with thresholds at the stream's ends see every bit of a saturated value."""
    builder = Builder(1, steps=2 * TINY.steps, shape=(2, 2, 3), still=False)
    first, second = (builder.conv(builder.nodes[0], TINY.channels) for _ in range(2))
    for each in first, second:
        each.affine.shift[:] = numbers.SHIFTS[0]
    top = (1 << numbers.STREAM_BITS - 1) - 1
    spikes = [
        builder.add(nodes.Neuron, stream, decay=0, threshold=threshold)
        for stream in (first, builder.add(nodes.Add, first, second))
        for threshold in (top, -top)
    ]
    total = reduce(partial(builder.add, nodes.Add), (builder.conv(each, 1) for each in spikes))
    program = compile_graph(builder.finish(total), TINY)
    program = replace(program, executable=replace(program.executable, cycle_limit=PATIENCE))
    samples = builder.random.integers(256, size=(1, builder.steps, 2, 2, 3), dtype=np.uint8)
    run_checked(program, samples, MemorySettings(extra=extra), simulator)


def full_buckets(simulator: Path, extra: Arguments) -> None:
    """Every feature of a pass spikes, and the sparse core takes them all."""
    builder = Builder(2, steps=TINY.steps, shape=(TINY.pass_features, 1, 2), still=False)
    sums = builder.conv(builder.nodes[0], TINY.channels)
    program = compile_graph(builder.finish(builder.neuron(sums)), TINY, threshold=TINY.rows)
    program = replace(program, executable=replace(program.executable, cycle_limit=PATIENCE))
    samples = np.full((1, builder.steps, *builder.nodes[0].shape), 0b0101_0101, np.uint8)
    run_checked(program, samples, MemorySettings(extra=extra), simulator)


def scores(simulator: Path, extra: Arguments) -> None:
    """Of tokens with one class. Each step has its own table of softplus, and takes all of it."""
    distances = np.array([*range(0, 1920, 16), *range(2048, 1 << 15, 3840)])
    by_step = np.random.default_rng(0).permuted(np.tile(distances, (TINY.steps, 1)), axis=1)
    for logits, channel in (by_step.T, 0), (~by_step.T, TINY.channels - 1):
        _score(logits, channel, simulator, extra)


def _score(logits: np.ndarray, channel: int, simulator: Path, extra: Arguments) -> None:
    cells = np.full((len(logits), TINY.channels, TINY.steps), -(1 << 15), "<i2")
    cells[:, channel] = logits
    ones = np.ones(TINY.channels, int)
    scales = layouts.pack_scales(16 * ones, 4 * ones, 0 * ones)
    tokens, result = len(cells), DATA + cells.nbytes + len(scales)
    scoring = isa.Score(
        after=(2, 0, 0),
        scan=isa.Scan(rows=tokens, height=1, width=1, path=isa.ScanPath(0, (0, 1, *[0] * 6))),
        drain=isa.Drain(
            rows=tokens, last_steps=TINY.steps, stream=isa.TilePath(True, tokens, 0, (1, 0, 0))
        ),
        logit_steps=TINY.steps,
        classes=1,
    )
    loads = [
        move(TINY, Buffer.STREAM, 0, tokens, DATA),
        move(TINY, Buffer.SCALES, 0, 1, DATA + cells.nbytes),
    ]
    stores = [  # the first competes with the scoring for the buffer
        after(move(TINY, Buffer.STREAM, 0, tokens, result), (2, 0, 0)),
        after(move(TINY, Buffer.STREAM, tokens, tokens, result + cells.nbytes), (0, 1, 0)),
    ]
    executable = assembled(TINY, [loads, [scoring], stores], result - DATA, 2 * cells.nbytes)
    memory = MemorySettings(seed=channel, extra=extra)
    outcome = _run(executable, cells.tobytes() + scales, memory, simulator)
    expected = uncertainty(torch.tensor(logits.T)[..., None]).ravel().numpy()
    copy, found = np.split(layouts.unpack_stream(TINY, outcome.output), 2)
    require((found[:, 0, 0] == expected).all(), "the scores")
    require((copy == cells).all(), "a store beside a sweep")


def copying(simulator: Path, extra: Arguments) -> None:
    """Short and long transfers with no waits between them, so that each follows on at once."""
    executable = copier(TINY, [*range(0, 40, 2), 40, 140, 240])
    data = np.random.default_rng(0).bytes(executable.input_bytes)
    for latency, stalls in (1, 0), (30, 70):
        memory = MemorySettings(latency=latency, stalls=stalls, extra=extra)
        require(_run(executable, data, memory, simulator).output == data, "the copy")


def relaying(simulator: Path, extra: Arguments) -> None:
    """One cell goes to and fro, and each load reads what the store just before it wrote."""
    hops = range(24)
    loads = [after(move(TINY, Buffer.SPIKES, n, 1, DATA + n * _CELL), (0, 0, n)) for n in hops]
    stores = [
        after(move(TINY, Buffer.SPIKES, n, 1, DATA + (n + 1) * _CELL), (n + 1, 0, 0)) for n in hops
    ]
    data, memory = b"hop!" * (_CELL // 4), MemorySettings(latency=20, stalls=85, extra=extra)
    outcome = _run(
        assembled(TINY, [loads, [], stores], _CELL, len(hops) * _CELL), data, memory, simulator
    )
    require(outcome.output == data * len(hops), "a load after a store")


def _run(executable: Executable, data: bytes, memory: MemorySettings, simulator: Path) -> Outcome:
    with simulate(executable, memory, None, simulator) as system:
        return system.run(data)


CHECKS = (stratification, saturation, full_buckets, scores, copying, relaying)
