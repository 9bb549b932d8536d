"""Lets the host reach the memory between the accelerator's bursts."""

from typing import Any, Protocol

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_fpga.boards import BUS_BITS
from bishop_fpga.queues import Holder, SkidBuffer
from bishop_hw.bus import BURST, MAX_BURST, MemoryBus, MemoryInterface
from bishop_hw.gateware.lib.streams import fired

ACCESS = data.StructLayout({"write": 1, "word_address": 30, "data": BUS_BITS})
MAX_OWED_WORDS = 1023
"""More than either memory takes on before it stalls."""


class WordPort(wiring.Signature):
    """One word at a time. `done` pulses once for each `access`, with `read_data` for a read."""

    def __init__(self) -> None:
        super().__init__(
            {"access": Out(stream.Signature(ACCESS)), "done": In(1), "read_data": In(BUS_BITS)}
        )


class WordInterface(Protocol):
    signature: WordPort
    access: stream.Interface
    done: Signal
    read_data: Signal


class Arbiter(wiring.Component):
    """Joins `accelerator` and `host` to `memory`, with a register in every path.

    The host gets a turn only while the accelerator neither asks for nor awaits anything, so it
    never reorders a run. Latency is one cycle each way; a word moves every cycle, and a burst
    starts every other cycle.
    """

    accelerator: MemoryInterface
    host: WordInterface
    memory: MemoryInterface

    def __init__(self) -> None:
        bus = MemoryBus(BUS_BITS)
        super().__init__({"accelerator": In(bus), "host": In(WordPort()), "memory": Out(bus)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        accelerator, host, memory = self.accelerator, self.host, self.memory
        m.submodules.read = read = Holder(BURST)
        m.submodules.write = write = Holder(BURST)
        m.submodules.write_data = write_data = SkidBuffer(BUS_BITS)
        m.submodules.read_data = read_data = SkidBuffer(BUS_BITS)
        wiring.connect(m, read.o, wiring.flipped(memory.read))
        wiring.connect(m, write.o, wiring.flipped(memory.write))
        wiring.connect(m, write_data.o, wiring.flipped(memory.write_data))
        wiring.connect(m, wiring.flipped(memory.read_data), read_data.i)
        written = Signal()
        m.d.sync += written.eq(memory.written)
        m.d.comb += [
            accelerator.read_data.payload.eq(read_data.o.payload),
            host.read_data.eq(read_data.o.payload),
        ]

        hosting = Signal()
        turn_starts = self._is_quiet(m) & host.access.valid & ~hosting
        m.d.sync += [
            host.access.ready.eq(turn_starts),
            hosting.eq(turn_starts | hosting & ~host.done),
        ]
        with m.If(hosting):
            # The buffers are empty, so they take the access in the cycle in which it is offered.
            access, offered = host.access.payload, fired(host.access)
            for holder, wanted in ((read, ~access.write), (write, access.write)):
                m.d.comb += [
                    holder.i.payload.address.eq(access.word_address << 2),
                    holder.i.payload.words.eq(1),
                    holder.i.valid.eq(offered & wanted),
                ]
            withdrawn = host.access.ready & ~host.access.valid
            m.d.comb += [
                write_data.i.payload.eq(access.data),
                write_data.i.valid.eq(offered & access.write),
                read_data.o.ready.eq(1),
                host.done.eq(read_data.o.valid | written | withdrawn),
            ]
        with m.Else():
            wiring.connect(m, wiring.flipped(accelerator.read), read.i)
            wiring.connect(m, wiring.flipped(accelerator.write), write.i)
            wiring.connect(m, wiring.flipped(accelerator.write_data), write_data.i)
            m.d.comb += [
                accelerator.read_data.valid.eq(read_data.o.valid),
                read_data.o.ready.eq(accelerator.read_data.ready),
                accelerator.written.eq(written),
            ]
        return m

    def _is_quiet(self, m: Module) -> Any:
        """Whether the accelerator has nothing under way, and starts nothing in this cycle."""
        bus = self.accelerator
        asked = Signal(range(MAX_BURST + 1))
        answered, write_begun, write_ended = Signal(), Signal(), Signal()
        change = Signal(signed(len(asked) + 1))
        owed = Signal(range(MAX_OWED_WORDS + 1))  # words to read, plus bursts to write
        settled = Signal()
        asking = bus.read.valid | bus.write.valid
        history = Signal(4)  # covers the cycles that a request takes to reach `settled`
        m.d.sync += [
            asked.eq(Mux(fired(bus.read), bus.read.payload.words, 0)),
            answered.eq(fired(bus.read_data)),
            write_begun.eq(fired(bus.write)),
            write_ended.eq(bus.written),
            change.eq(asked + (write_begun - answered - write_ended)),
            owed.eq(owed + change),
            history.eq(Cat(asking, history)),
            settled.eq((owed == 0) & (history == 0)),
        ]
        return settled & ~history[0] & ~asking
