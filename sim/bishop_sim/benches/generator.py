"""The bench of the spike generator."""

import random
from dataclasses import replace
from itertools import product
from typing import Any

import cocotb
import numpy as np

from bishop_hw import isa, latencies, layouts
from bishop_hw.encoding import encode
from bishop_hw.gateware.generator.core import SpikeGenerator
from bishop_hw.isa import Buffer
from bishop_sim.benches.bench import CASES, CONFIG, Bench, Neighbour, Traffic, named
from bishop_sim.benches.buffers import Placed, Reads, Writes
from bishop_sim.benches.cases import Firing, Integers, load_cases, split

FIRINGS: dict[str, Firing] = load_cases(CASES)


class Finish:
    """Notes the `delays` from the latest beat to each pulse of `done`. No write may follow one."""

    def __init__(self, dut: Any) -> None:
        self.delays: list[int] = []
        self._dut, self._since_beat = dut, 0

    def drive(self) -> None:
        self._since_beat += 1

    def sample(self) -> None:
        dut = self._dut
        if dut.start.value:
            self.delays.clear()
        if self.delays:
            assert not (dut.stream__enable.value or dut.spikes__enable.value), "a write after done"
        if dut.i__valid.value and dut.i__ready.value:
            self._since_beat = 0
        if dut.done.value:
            self.delays.append(self._since_beat)


def _tiled(case: Firing) -> Integers:
    """The passes as group x row x column x chunk x plane x part x twin x token x channel x step.

    A token that does not exist is noise, as it is from the cores.
    """
    drain = case.drain
    twins, tokens = 1 + drain.paired, 1 if drain.one_token else drain.tokens

    def tiled(passes: Integers) -> Integers:
        cut = split(passes, 1, 1, CONFIG.steps, twins * CONFIG.channels, 1, tokens)
        cut = cut.squeeze((1, 3, 9)).transpose(4, 6, 7, 2, 0, 1, 5, 8, 3)
        cut = cut.reshape(*cut.shape[:6], twins, CONFIG.channels, tokens, CONFIG.steps)
        return np.pad(
            cut.swapaxes(7, 8), [*[(0, 0)] * 7, (0, drain.tokens - tokens), (0, 0), (0, 0)]
        )

    exists = tiled(np.ones_like(case.passes)).any((-2, -1), keepdims=True)
    passes = tiled(case.passes)
    return np.where(exists, passes, np.random.default_rng(0).integers(-999, 999, passes.shape))


def _with_loops(case: Firing, passes: Integers) -> isa.Drain:
    loops: Any = zip(
        ("groups", "rows", "columns", "chunks", "planes", "parts"), passes.shape, strict=False
    )
    drain, columns = case.drain, case.passes.shape[-1]
    return replace(
        drain,
        **dict(loops),
        last_tokens=1 if drain.one_token else (columns - 1) % drain.tokens + 1,
        last_steps=(len(case.fired) - 1) % CONFIG.steps + 1,
    )


def _path(drain: isa.Drain, tensor: Placed, *, pooled: bool, enable: bool) -> isa.TilePath:
    chunk, group, row, _ = tensor.strides
    column = 0 if pooled else 1 if drain.one_token else drain.tokens
    counts = (drain.groups, drain.rows, drain.columns, drain.chunks)
    path = isa.TilePath.of(tensor.start, counts, (group, row, column, chunk))
    return replace(path, enable=enable)


def cycles_of(drain: isa.Drain) -> int:
    """A beat a cycle, but one that needs a membrane waits until the neurons are through with it."""
    pool, neurons = drain.pool, drain.neurons
    carries = drain.spikes.enable and not neurons.memoryless and not drain.suspend
    beats = (1 + drain.paired) * drain.tokens * CONFIG.beats
    cycle, entered = 0, [0] * beats
    for _, row, _, chunk in product(
        *map(range, (drain.groups, drain.rows, drain.columns, drain.chunks))
    ):
        ends_window = row == drain.rows - 1 or (row > 0 and (row - pool.lead_row) % 2 == 1)
        fires = ends_window or pool.of_spikes or not pool.enable
        cycle += (drain.planes * drain.parts - 1) * beats
        for beat in range(beats):
            if carries and fires and chunk:
                cycle = max(cycle, entered[beat] + latencies.neurons(CONFIG))
            entered[beat] = cycle = cycle + 1
    return cycle


async def _write_scales(bench: Bench, scales: Integers) -> int:
    """Returns their first group. It is the ring's last, so that the others wrap."""
    first = CONFIG.scale_channels // CONFIG.channels - 1
    words = scales.reshape(3, -1, CONFIG.neuron_channels).swapaxes(0, 1)
    layout = bench.unit.signature.members["scales"].signature.members["data"].shape
    for address, word in enumerate(words, start=first * CONFIG.beats):
        entries = np.frombuffer(layouts.pack_scales(*word), f"<u{isa.SCALE_BYTES}").tolist()
        data = layout.const(list(map(layout.elem_shape.from_bits, entries))).as_bits()
        address %= CONFIG.scale_words
        await bench.cycle(scales__enable=1, scales__address=address, scales__data=data)
    await bench.cycle(scales__enable=0, scales__data=random.getrandbits(layout.size))
    return first


def _of_chunk(drain: isa.Drain, chunk: int) -> isa.Drain:
    residual, stream, spikes = (
        replace(path, start=path.start + chunk * path.increments[-1])
        for path in (drain.residual, drain.stream, drain.spikes)
    )
    return replace(
        drain,
        chunks=1,
        last_steps=drain.last_steps if chunk == drain.chunks - 1 else CONFIG.steps,
        residual=residual,
        stream=stream,
        spikes=spikes,
        neurons=replace(drain.neurons, continued=chunk > 0),
    )


def _instructions(drain: isa.Drain, passes: Integers) -> list[tuple[isa.Drain, Integers]]:
    """The drain, or one for each pass if it is to `suspend`, or for each chunk if `continued`."""
    if drain.neurons.continued:
        return [(_of_chunk(drain, n), passes[:, :, :, n]) for n in range(drain.chunks)]
    if not drain.suspend:
        return [(drain, passes)]
    order = list(product(range(drain.planes), range(drain.parts)))
    return [
        (
            replace(
                drain,
                planes=1,
                parts=1,
                signed=drain.signed and plane == 0,
                resume=(plane, part) != order[0],
                new_plane=plane > 0 and part == 0,
                suspend=(plane, part) != order[-1],
            ),
            passes[:, :, :, :, plane, part],
        )
        for plane, part in order
    ]


@cocotb.test()
@cocotb.parametrize(case=named(FIRINGS), traffic=list(Traffic))
async def fires(dut: Any, case: Firing, traffic: Traffic) -> None:
    passes, adds = _tiled(case), case.drain.residual.enable
    drain, pool = _with_loops(case, passes), case.drain.pool
    residual, values = Placed(case.residual, Buffer.STREAM), Placed(case.values, Buffer.STREAM)
    spikes, fired = Placed(case.spikes, Buffer.SPIKES), Placed(case.fired, Buffer.SPIKES)
    fired.start = values.start  # the spikes before the pool show at the cells of the stream

    ports = {name: Writes(dut, name) for name in ("stream", "spikes", "unpooled")}
    reads, finish = Reads(dut, "residual", residual.words()), Finish(dut)
    neighbours: list[Neighbour] = [*ports.values(), reads, finish]
    bench = Bench(dut, SpikeGenerator(CONFIG), traffic, outputs=[], neighbours=neighbours)
    await bench.reset()
    pools_values = pool.enable and not pool.of_spikes
    drain = replace(
        drain,
        scale_group=await _write_scales(bench, case.scales),
        residual=_path(drain, residual, pooled=pools_values, enable=adds),
        stream=_path(drain, values, pooled=pools_values, enable=drain.stream.enable),
        spikes=_path(drain, spikes, pooled=pool.enable, enable=drain.spikes.enable),
    )

    for instruction, beats in _instructions(drain, passes):
        await bench.cycle(drain=encode(instruction))
        await bench.start()
        await bench.exchange(beats.reshape(-1, CONFIG.neuron_lanes).tolist(), expect=0)
        bench.assert_cycles(cycles_of(instruction), cycles_of(instruction))
        assert finish.delays == [latencies.generator(CONFIG)], f"done came after {finish.delays}"

    ports["stream"].assert_holds(values.words() if drain.stream.enable else {})
    ports["unpooled"].assert_holds(fired.words() if drain.spikes.enable else {})
    ports["spikes"].assert_holds(spikes.words() if drain.spikes.enable else {})
    assert reads.count == adds * len(residual.words()), f"the residual took {reads.count} reads"
