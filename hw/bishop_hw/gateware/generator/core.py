"""The spike generator."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa, latencies, numbers
from bishop_hw.config import Config
from bishop_hw.encoding import layout
from bishop_hw.gateware.generator.merger import Merger, pass_bits
from bishop_hw.gateware.generator.neurons import NeuronArray
from bishop_hw.gateware.generator.pooler import EDGES, Pooler
from bishop_hw.gateware.generator.scaler import Scaler
from bishop_hw.gateware.generator.walk import CELL_LATENCY, DrainWalk
from bishop_hw.gateware.lib.logic import (
    delayed,
    delayed_strobe,
    masked,
    registered,
    saturated,
    tree_depth,
    wire,
)
from bishop_hw.gateware.lib.ram import (
    RAM_LATENCY,
    RamWrites,
    WritePort,
    make_ram,
    read_ram,
    write_ram,
)
from bishop_hw.gateware.lib.streams import Lanes, beat, fired
from bishop_hw.gateware.memory.buffers import BufferReads, ReadPort


def scale_word(config: Config) -> data.ArrayLayout:
    return data.ArrayLayout(layout(isa.Scale), config.neuron_channels)


class _Tag:
    """Signals that travel down the pipeline beside a beat; `at(n)` is their value n cycles on."""

    def __init__(
        self, m: Module, value: Any, name: str, *, since: int = 0, strobe: bool = False
    ) -> None:
        self._m, self._name, self._stages = m, name, {since: value}
        self._delay = delayed_strobe if strobe else delayed

    def at(self, cycle: int) -> Any:
        for stage in range(max(self._stages) + 1, cycle + 1):
            name = f"{self._name}_{stage}"
            self._stages[stage] = self._delay(self._m, self._stages[stage - 1], 1, name)
        return self._stages[cycle]


class SpikeGenerator(wiring.Component):
    """Carries out a `Drain`: merges passes, scales them, adds the residual, fires and pools.

    From `start`, it takes the passes from `i`, tile by tile, and pulses `done` when all results
    have been written. It reads `residual` (first in line, so always granted) and writes `stream`
    and `spikes`. `scales` fills its buffer of multipliers and biases. `unpooled` is for
    simulation: it shows the neurons' spikes before any pool, at the cells of the stream's path.

    A beat a cycle; nothing after `i` ever stalls. A beat follows that of its previous chunk of
    time by more than `latencies.neurons` cycles. The latency is `latencies.generator`.
    """

    drain: data.View
    start: Signal
    done: Signal
    i: stream.Interface
    scales: RamWrites
    residual: BufferReads
    stream: RamWrites
    spikes: RamWrites
    unpooled: RamWrites

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "drain": In(layout(isa.Drain)),
                "start": In(1),
                "done": Out(1),
                "i": In(stream.Signature(beat(config, pass_bits(config)))),
                "scales": In(WritePort(scale_word(config), config.scale_words)),
                "residual": Out(ReadPort(config.stream_word_bits, config.stream_words)),
                "stream": Out(WritePort(config.stream_word_bits, config.stream_words)),
                "spikes": Out(WritePort(config.spike_word_bits, config.spike_words)),
                "unpooled": Out(WritePort(config.spike_word_bits, 1 << isa.ADDRESS_BITS)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, drain, step = self._config, self.drain, fired(self.i)
        walk = DrainWalk(m, config, drain, start=self.start, step=step)
        loops = walk.loops
        m.d.comb += self.i.ready.eq(loops.running & ~walk.awaits_membranes())

        # The cycle, counted from a beat's arrival, in which it enters each part.
        scaling = 1 + latencies.merger(config)
        pooling = scaling + latencies.SCALER
        adding = pooling + latencies.pooler(config)
        firing = adding + latencies.RESIDUAL
        fired_at = firing + latencies.neurons(config)
        packing = fired_at + latencies.pooler(config)

        slot = _Tag(m, Cat(walk.beat, walk.token, walk.twin), "slot")
        last_chunk = _Tag(m, loops.last["chunks"], "last_chunk")
        closes = walk.across.closes & walk.down.closes
        whole = _Tag(m, step & walk.whole, "whole", strobe=True)
        value = _Tag(m, step & walk.whole & (closes | walk.pools_spikes), "value", strobe=True)
        spike = _Tag(m, step & walk.whole & closes, "spike", strobe=True)

        def cell(path: Any, pooled: Any, cells: int, name: str) -> _Tag:
            return _Tag(m, walk.cell(path, pooled, cells, name), f"{name}_cell", since=CELL_LATENCY)

        def beat_at(cycle: int) -> Any:
            return slot.at(cycle)[: len(walk.beat)]

        others = Cat(drain.last_steps[: tree_depth(config.steps)] != n for n in range(config.steps))
        muted = registered(m, masked(drain.one_step, others), "muted")
        values = self._scale(m, walk, self._merge(m, walk, muted), muted, whole, scaling)
        values = self._pool(m, walk, walk.pools_values, values, pooling, "value_pooler")
        values = self._add_residual(m, values, value, adding)
        reading, cells = adding - latencies.BUFFER_READ - 1, -(-config.stream_words // config.beats)
        residual = cell(drain.residual, walk.pools_values, cells, "residual")
        result = cell(drain.stream, walk.pools_values, 1 << isa.ADDRESS_BITS, "stream")
        m.d.comb += [
            self.residual.address.eq(Cat(beat_at(reading), residual.at(reading))),
            self.stream.address.eq(Cat(beat_at(firing), result.at(firing))),
            self.stream.data.eq(values),
        ]
        m.d.sync += [
            self.residual.enable.eq(value.at(reading - 1) & drain.residual.enable),
            self.stream.enable.eq(value.at(firing - 1) & drain.stream.enable),
        ]

        m.submodules.neurons = neurons = NeuronArray(config)
        fresh = loops.first["chunks"] & ~drain.neurons.continued | drain.neurons.memoryless
        m.d.comb += [
            neurons.settings.eq(drain.neurons),
            neurons.i.eq(values),
            neurons.fresh.eq(delayed(m, fresh, firing, "fresh")),
            neurons.slot.eq(slot.at(firing)),
        ]
        m.d.sync += neurons.valid.eq(value.at(firing - 1) & drain.spikes.enable)
        spikes = data.View(data.ArrayLayout(1, config.neuron_lanes), neurons.spikes.as_value())
        pooled = self._pool(m, walk, walk.pools_spikes, spikes, fired_at, "spike_pooler")

        def pack(port: RamWrites, beats: Any, valid: _Tag, address: _Tag, cycle: int) -> None:
            word = self._word(m, beats, valid.at(cycle), last_chunk.at(cycle))
            m.d.comb += [port.data.eq(word), port.address.eq(address.at(cycle + 1))]
            m.d.sync += port.enable.eq(valid.at(cycle) & beat_at(cycle).all() & drain.spikes.enable)

        address = cell(drain.spikes, walk.pool.enable, config.spike_words, "spikes")
        pack(self.spikes, pooled, spike, address, packing)
        pack(self.unpooled, spikes, value, result, fired_at)
        ending = step & loops.ends("groups")
        m.d.comb += self.done.eq(delayed_strobe(m, ending, latencies.generator(config), "done"))
        return m

    def _merge(self, m: Module, walk: DrainWalk, muted: Signal) -> Lanes:
        drain, loops, steps = self.drain, walk.loops, self._config.steps
        unread = registered(m, masked(drain.fold == isa.Fold.SUM, muted.rotate_right(1)), "unread")
        sums = Cat(masked(~unread[lane % steps], each) for lane, each in enumerate(self.i.p))
        m.submodules.merger = merger = Merger(self._config)
        keeps_tile = loops.ends("planes") & (drain.resume | drain.suspend)
        address = loops.sweep(loops.ends("twins"), 0, keeps_tile, len(merger.address), "partial")
        m.d.comb += [
            merger.fold.eq(drain.fold),
            merger.maximum.eq(drain.maximum),
            merger.byte_planes.eq(drain.byte_planes),
            merger.i.eq(registered(m, sums, "pass", enable=self.i.valid)),
        ]
        m.d.sync += [
            merger.valid.eq(fired(self.i)),
            merger.first.eq(loops.first["planes"] & loops.first["parts"] & ~drain.resume),
            merger.last.eq(walk.last_pass),
            merger.new_plane.eq(loops.first["parts"] & (drain.new_plane | ~loops.first["planes"])),
            merger.negate.eq(loops.first["planes"] & drain.signed),
            merger.address.eq(address),
        ]
        return merger.o

    def _scale(
        self, m: Module, walk: DrainWalk, sums: Lanes, muted: Signal, valid: _Tag, cycle: int
    ) -> Lanes:
        config, drain, fill = self._config, self.drain, self.scales
        m.submodules.scaler = scaler = Scaler(config)
        m.submodules.scales = scales = make_ram(scale_word(config), config.scale_words)
        write_ram(m, scales, enable=fill.enable, address=fill.address, data=fill.data)
        groups = range(config.scale_channels // config.channels)
        group = walk.per_group("groups", drain.scale_group, ~drain.shared_scale, groups, "scales")
        address = delayed(m, Cat(walk.beat, group + walk.twin), cycle - RAM_LATENCY, "scale_word")
        scale = read_ram(m, scales, address, "scale", enable=valid.at(cycle - RAM_LATENCY))
        m.d.comb += [scaler.valid.eq(valid.at(cycle)), scaler.i.eq(sums), scaler.scales.eq(scale)]
        m.d.comb += scaler.muted.eq(muted)
        return scaler.o

    def _pool(self, m: Module, walk: DrainWalk, on: Any, values: Any, cycle: int, name: str) -> Any:
        """`values`, which come in `cycle`, through a pooler that changes nothing unless `on`."""
        config, step, early = self._config, fired(self.i), cycle - RAM_LATENCY
        if not config.pool_words:
            return values
        m.submodules[name] = pooler = Pooler(config, values.shape())
        valid, ends_row = step & walk.whole & on, step & walk.loops.ends("columns")
        m.d.comb += [
            pooler.valid.eq(delayed_strobe(m, valid, early, f"{name}_valid")),
            pooler.ends_row.eq(delayed_strobe(m, ends_row, early, f"{name}_ends_row")),
            pooler.slot.eq(delayed(m, walk.pool_slot, early, f"{name}_slot")),
            pooler.i.eq(values),
        ]
        for port, edges in (pooler.across, walk.across), (pooler.down, walk.down):
            m.d.comb += port.eq(delayed(m, Mux(on, edges, -1)[: EDGES.size], early, name))
        return pooler.o

    def _add_residual(self, m: Module, values: Lanes, valid: _Tag, cycle: int) -> Any:
        residual = Signal(values.shape(), reset_less=True)
        with m.If(valid.at(cycle - 1)):
            m.d.sync += residual.eq(masked(self.drain.residual.enable, self.residual.data[0]))
        totals = (wire(m, a + b, "total") for a, b in zip(values, residual, strict=True))
        sums = Cat(saturated(each, numbers.STREAM_BITS) for each in totals)
        return registered(m, sums, "sum", enable=valid.at(cycle))

    def _word(self, m: Module, spikes: Any, valid: Any, last_chunk: Any) -> Signal:
        """Shift beats into a spike word, without the steps past the end of time."""
        config = self._config
        later = (~last_chunk | (self.drain.last_steps > step) for step in range(config.steps - 1))
        steps = Cat(1, *later)
        kept = spikes.as_value() & steps.replicate(config.neuron_channels)
        word = Signal.like(self.spikes.data, reset_less=True)
        with m.If(valid):
            m.d.sync += word.eq(Cat(word[len(kept) :], kept))
        return word
