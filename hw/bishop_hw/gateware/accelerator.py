"""The accelerator's top level."""

from typing import Any

from amaranth import (
    Cat,
    ClockDomain,
    ClockSignal,
    DomainRenamer,
    Module,
    ResetInserter,
    ResetSignal,
    Signal,
)
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa
from bishop_hw.bus import MemoryBus, MemoryInterface, RegisterBus, RegisterInterface
from bishop_hw.config import Config
from bishop_hw.gateware.control.compute import ComputeEngine
from bishop_hw.gateware.control.host import Control
from bishop_hw.gateware.control.sequencer import Sequencer
from bishop_hw.gateware.lib.logic import wire
from bishop_hw.gateware.lib.streams import fired
from bishop_hw.gateware.memory.buffers import SharedBuffer
from bishop_hw.gateware.memory.load import LoadEngine
from bishop_hw.gateware.memory.port import MemoryPort
from bishop_hw.gateware.memory.store import StoreEngine
from bishop_hw.gateware.memory.transfer import offset_bits
from bishop_hw.isa import Buffer, Engine
from bishop_hw.registers import Counter

PROBE = data.StructLayout(
    {
        "running": 1,
        "retire": 1,  # a compute instruction ends
        "spikes_valid": 1,  # a cell leaves the spike generator
        "spikes_address": isa.ADDRESS_BITS,
        "spikes": 512,
        "counters": data.ArrayLayout(32, len(Counter)),
    }
)
"""What a simulation may watch. It is the same for every config."""


class Accelerator(wiring.Component):
    """Runs a program from `memory`, as the host's writes to `registers` say.

    Load, compute and store work at once, each from its own instructions. `probe` is for
    simulation; leave it open and it costs nothing. No state passes from one run to the next.

    Offsets have the bits that `memory_kib` needs. A transfer with a higher bit set is a fault if
    `strict`; otherwise that bit is ignored, and the host must check for it.
    """

    memory: MemoryInterface
    registers: RegisterInterface
    probe: Signal

    def __init__(self, config: Config, *, strict: bool = False) -> None:
        self._config, self._strict = config, strict
        super().__init__(
            {
                "memory": Out(MemoryBus(config.bus_bits)),
                "registers": In(RegisterBus()),
                "probe": Out(PROBE.size),
            }
        )

    def elaborate(self, platform: object) -> Module:
        top, m = Module(), Module()
        config = self._config
        top.submodules.control = control = Control(config)
        wiring.connect(top, wiring.flipped(self.registers), control.registers)
        idle = Signal(init=1)
        top.d.sync += idle.eq(~control.running)
        # The engines' reset goes all over the chip, so it comes straight from one register. Only
        # the port, which others see, cannot wait that cycle for the accelerator's own reset.
        engines: Any = ClockDomain("engines")
        top.domains += engines
        top.d.comb += [engines.clk.eq(ClockSignal()), ResetSignal("engines").eq(idle)]
        top.submodules.engines = DomainRenamer("engines")(m)
        port = MemoryPort(config, readers=len(Engine) + 1)
        m.submodules.port = ResetInserter(wire(top, ResetSignal(), "reset"))(port)

        m.submodules.load = load = LoadEngine(config)
        m.submodules.store = store = StoreEngine(config)
        sequencers = [Sequencer(config, engine) for engine in Engine]
        sequencer = sequencers[Engine.COMPUTE]
        compute = ComputeEngine(m, config, sequencer.instruction, sequencer.start)
        m.d.comb += sequencer.done.eq(compute.done)

        for engine, each in zip(Engine, sequencers, strict=True):
            m.submodules[f"{engine.name.lower()}_sequencer"] = each
            m.d.comb += each.entry.eq(control.entries[engine])
            m.d.comb += [other.finished[engine].eq(each.retired) for other in sequencers]
        for mover, each in (load, sequencers[Engine.LOAD]), (store, sequencers[Engine.STORE]):
            m.d.comb += [
                mover.transfer.eq(each.instruction),
                mover.start.eq(each.start),
                each.done.eq(mover.done),
            ]

        wiring.connect(m, port.memory, wiring.flipped(self.memory))
        readers: list[Any] = [*sequencers, load]
        for reader, bursts, words in zip(readers, port.reads, port.read_words, strict=True):
            wiring.connect(m, reader.bursts, bursts)
            wiring.connect(m, words, reader.words)
        wiring.connect(m, store.bursts, port.writes)
        wiring.connect(m, store.words, port.write_words)
        self._add_buffers(m, load, compute, store)

        outside = port.fault | self._too_far(m, load, store) if self._strict else port.fault
        compute.report(control.events)
        m.d.comb += [
            store.settled.eq(port.settled),
            port.base.eq(control.base),
            port.size.eq(control.size),
            port.stop.eq(control.stop),
            control.quiet.eq(port.quiet),
            control.ended.eq(Cat(each.ended for each in sequencers).all()),
            control.faults.eq(Cat(Cat(each.illegal for each in sequencers).any(), outside)),
            control.events.cycles.eq(control.running),
            control.events.fetch_stalls.eq(sequencer.starved),
            control.events.load_stalls.eq(sequencer.waits[Engine.LOAD]),
            control.events.store_stalls.eq(sequencer.waits[Engine.STORE]),
            control.events.words_read.eq(fired(self.memory.read_data)),
            control.events.words_written.eq(fired(self.memory.write_data)),
        ]

        probe = data.View(PROBE, self.probe)
        m.d.comb += [
            probe.running.eq(control.running),
            probe.retire.eq(compute.done),
            *compute.watch_spikes(probe),
            probe.counters.eq(control.counters),
        ]
        return top

    def _too_far(self, m: Module, *movers: LoadEngine | StoreEngine) -> Signal:
        """Rises 1 cycle after the start, which stops the port before the first burst gets out."""
        fault, bits = Signal(name="too_far"), offset_bits(self._config)
        for mover in movers:
            fields = (mover.transfer[name] for name in isa.OFFSET_FIELDS)
            with m.If(mover.start & Cat(field[bits:] for field in fields).any()):
                m.d.sync += fault.eq(1)
        return fault

    def _add_buffers(
        self, m: Module, load: LoadEngine, compute: ComputeEngine, store: StoreEngine
    ) -> None:
        config, generator, scanner = self._config, compute.generator, compute.scanner
        m.submodules.spike_buffer = spikes = SharedBuffer(
            bits=config.spike_word_bits, depth=config.spike_words, banks=config.tokens, readers=2
        )
        m.submodules.stream_buffer = stream = SharedBuffer(
            bits=config.stream_word_bits, depth=config.stream_words, banks=1, readers=3
        )
        readers = [scanner.spikes, store.spikes, generator.residual, scanner.stream, store.stream]
        for reader, port in zip(readers, [*spikes.readers, *stream.readers], strict=True):
            wiring.connect(m, reader, port)
        wiring.connect(m, generator.spikes, spikes.write)
        wiring.connect(m, generator.stream, stream.write)

        fills = [
            (Buffer.SPIKES, spikes.fill, load.data),
            (Buffer.STREAM, stream.fill, load.data),
            *((Buffer.WEIGHTS, core.weights, load.data) for core in compute.cores.values()),
        ]
        entries = (
            load.data.word_select(channel, 8 * isa.SCALE_BYTES)[: len(scale.as_value())]
            for channel, scale in enumerate(generator.scales.data)
        )
        for buffer, fill, word in [*fills, (Buffer.SCALES, generator.scales, Cat(entries))]:
            m.d.comb += [
                fill.enable.eq(load.enable[buffer]),
                fill.address.eq(load.address),
                fill.data.eq(word),
            ]
        m.d.comb += load.granted.eq(Cat(spikes.fill_granted, stream.fill_granted, 1, 1))
