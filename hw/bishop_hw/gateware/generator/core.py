"""The spike generator."""

from typing import Any

from amaranth import C, Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa, latencies
from bishop_hw.config import Config
from bishop_hw.encoding import layout
from bishop_hw.gateware.generator.merger import Merger, pass_bits
from bishop_hw.gateware.generator.neurons import NeuronArray
from bishop_hw.gateware.generator.scaler import Scaler
from bishop_hw.gateware.lib.logic import (
    delayed,
    delayed_strobe,
    masked,
    registered,
    select,
    tree_depth,
)
from bishop_hw.gateware.lib.loops import LoopNest
from bishop_hw.gateware.lib.ram import (
    RAM_LATENCY,
    RamWrites,
    WritePort,
    make_ram,
    read_ram,
    write_ram,
)
from bishop_hw.gateware.lib.streams import beat, fired
from bishop_hw.gateware.memory.buffers import BufferReads, ReadPort


def scale_word(config: Config) -> data.ArrayLayout:
    return data.ArrayLayout(layout(isa.Scale), config.neuron_channels)


class _Tag:
    """Signals that travel down the pipeline beside a beat; `at(n)` is their value n cycles on."""

    def __init__(self, m: Module, value: Any, name: str, *, strobe: bool = False) -> None:
        self._m, self._name, self._stages = m, name, [value]
        self._delay = delayed_strobe if strobe else delayed

    def at(self, cycle: int) -> Any:
        while len(self._stages) <= cycle:
            name = f"{self._name}_{len(self._stages)}"
            self._stages.append(self._delay(self._m, self._stages[-1], 1, name))
        return self._stages[cycle]


class SpikeGenerator(wiring.Component):
    """Carries out a `Drain`: merges passes, scales them, adds the residual and fires the neurons.

    From `start`, it takes the passes from `i`, tile by tile, and pulses `done` when all results
    have been written. It reads `residual` (first in line, so always granted) and writes `stream`
    and `spikes`. `scales` fills its buffer of multipliers and biases.

    A beat a cycle; nothing after `i` ever stalls. A token's next time chunk waits until its
    membranes are back. The latency is `latencies.generator`.
    """

    drain: data.View
    start: Signal
    done: Signal
    i: stream.Interface
    scales: RamWrites
    residual: BufferReads
    stream: RamWrites
    spikes: RamWrites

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
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, drain = self._config, self.drain
        m.submodules.merger = merger = Merger(config)
        m.submodules.scaler = scaler = Scaler(config)
        m.submodules.neurons = neurons = NeuronArray(config)
        # The cycle, counted from a beat's arrival, in which it enters each part.
        merging = 1
        scaling = merging + latencies.merger(config)
        firing = scaling + latencies.SCALER
        packing = firing + latencies.neurons(config)

        step = fired(self.i)
        tokens = drain.tokens[: tree_depth(config.tokens)]
        outer = ("groups", "rows", "columns", "chunks", "planes", "parts")
        limits = {loop: drain[loop] for loop in outer}
        limits |= {"tokens": tokens, "beats": C(config.beats - 1)}
        loops = LoopNest(m, limits, start=self.start, step=step, name="loop")
        token = loops.ramp("tokens", 0, 1, len(tokens), "token")
        part = loops.ramp("beats", 0, 1, range(config.beats), "beat")
        slot = _Tag(m, Cat(part, token), "slot")
        last_pass = loops.last["planes"] & loops.last["parts"] & ~drain.suspend
        exists = ~(loops.last["columns"] | drain.one_token) | (token <= drain.last_tokens)
        result = _Tag(m, step & last_pass & exists, "result", strobe=True)
        last_chunk = _Tag(m, loops.last["chunks"], "last_chunk")

        def cell(path: Any, words: int, name: str) -> _Tag:
            tile = loops.follow(path, tree_depth(words), f"{name}_tile")
            return _Tag(m, tile + token, f"{name}_cell")

        def stream_word(path: Any, cycle: int, name: str) -> Any:
            cells = -(-config.stream_words // config.beats)
            return Cat(slot.at(cycle)[: len(part)], cell(path, cells, name).at(cycle))

        # Merge the passes.
        first_pass = loops.first["planes"] & loops.first["parts"]
        keeps_tile = loops.ends("planes") & (drain.resume | drain.suspend)
        m.d.comb += [
            merger.fold.eq(drain.fold),
            merger.maximum.eq(drain.maximum),
            merger.i.eq(registered(m, self.i.p, "pass")),
        ]
        m.d.sync += [
            merger.valid.eq(step),
            merger.first.eq(first_pass & ~drain.resume),
            merger.new_plane.eq(loops.first["parts"] & (drain.new_plane | ~loops.first["planes"])),
            merger.negate.eq(loops.first["planes"] & drain.signed),
            merger.address.eq(loops.sweep("tokens", 0, keeps_tile, len(merger.address), "partial")),
        ]

        # Scale, and add the residual.
        m.submodules.scales = scales = make_ram(scale_word(config), config.scale_words)
        fill = self.scales
        write_ram(m, scales, enable=fill.enable, address=fill.address, data=fill.data)
        groups = range(config.scale_channels // config.channels)
        group = loops.ramp("groups", drain.scale_group, ~drain.shared_scale, groups, "scale_group")
        scale_address = delayed(m, Cat(part, group), scaling - RAM_LATENCY, "scale_address")
        reading = scaling + Scaler.RESIDUAL_CYCLE - latencies.BUFFER_READ - 1
        residual = masked(drain.residual.enable, self.residual.data[0])
        m.d.comb += [
            scaler.i.eq(merger.o),
            scaler.scales.eq(read_ram(m, scales, scale_address, "scale")),
            self.residual.address.eq(stream_word(drain.residual, reading, "residual")),
            scaler.residual.eq(registered(m, residual, "residual")),
            self.stream.address.eq(stream_word(drain.stream, firing, "stream")),
            self.stream.data.eq(scaler.o),
        ]
        m.d.sync += [
            self.residual.enable.eq(result.at(reading - 1) & drain.residual.enable),
            self.stream.enable.eq(result.at(firing - 1) & drain.stream.enable),
        ]

        # Fire.
        m.d.comb += [
            neurons.settings.eq(drain.neurons),
            neurons.i.eq(scaler.o),
            neurons.valid.eq(result.at(firing)),
            neurons.fresh.eq(delayed(m, loops.first["chunks"], firing, "fresh")),
            neurons.slot.eq(slot.at(firing)),
        ]
        ends_cell = result.at(packing) & slot.at(packing)[: len(part)].all()
        self._pack(m, neurons.spikes, result.at(packing), last_chunk.at(packing))
        m.d.sync += self.spikes.enable.eq(ends_cell & drain.spikes.enable)
        spike_cell = cell(drain.spikes, config.spike_words, "spikes")
        m.d.comb += self.spikes.address.eq(spike_cell.at(packing + 1))

        # A token is away from when its chunk has gone in until its membranes are stored.
        away = Signal(config.tokens)
        with m.If(ends_cell & ~last_chunk.at(packing)):
            m.d.sync += away.bit_select(slot.at(packing)[len(part) :], 1).eq(0)
        with m.If(result.at(0) & loops.last["beats"] & ~loops.last["chunks"]):
            m.d.sync += away.bit_select(token, 1).eq(1)
        waits = last_pass & ~loops.first["chunks"] & select(token, list(away))
        m.d.comb += self.i.ready.eq(loops.running & ~waits)
        ending = step & loops.ends("groups")
        m.d.comb += self.done.eq(delayed_strobe(m, ending, latencies.generator(config), "done"))
        return m

    def _pack(self, m: Module, spikes: Any, valid: Any, last_chunk: Any) -> None:
        """Shift beats into a spike word, without the steps past the end of time."""
        config = self._config
        later = (~last_chunk | (self.drain.last_steps > step) for step in range(config.steps - 1))
        steps = Cat(1, *later)
        kept = spikes.as_value() & steps.replicate(config.neuron_channels)
        word = Signal.like(self.spikes.data, reset_less=True)
        with m.If(valid):
            m.d.sync += word.eq(Cat(word[len(kept) :], kept))
        m.d.comb += self.spikes.data.eq(word)
