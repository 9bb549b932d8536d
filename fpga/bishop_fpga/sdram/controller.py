"""The whole SDRAM controller, from the bus to the pins."""

from typing import Any

from amaranth import Cat, ClockDomain, ClockSignal, DomainRenamer, Module, Mux, ResetSignal, Signal
from amaranth.lib import io, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In

from bishop_fpga.queues import CrossingQueue
from bishop_fpga.sdram.chip import CAS_LATENCY, WORD_BITS, Chip
from bishop_fpga.sdram.planner import QUEUE_WORDS, Planner, job_layout
from bishop_fpga.sdram.scheduler import Scheduler
from bishop_hw.bus import MemoryBus, MemoryInterface
from bishop_hw.gateware.lib.streams import fired

QUEUED_JOBS = 8
READ_CYCLES = 3 + CAS_LATENCY
"""From `Scheduler.reading` to the first data in the pins' register: the command's two registers
and the chip's, and the CAS latency."""


class SdramController(wiring.Component):
    """A 32-bit `bus` in the `sync` domain, served from an SDR chip in the `sdram` domain.

        bus -- planner -- jobs -- scheduler -- pins
          `----- write_data, read_data --------'

    `pins` holds I/O ports under the names that amaranth-boards gives them; each has a register
    at the pad. The chip's clock must lead `sdram` by about 5 ns.

    A word takes two `sdram` cycles, on 16 data pins or on 32. A turn from reading to writing costs
    four more, another row in the bank just used eight, and a refresh sixteen. A reset of `sync`
    alone drops the queued bursts and keeps the chip refreshed; hold it for 100 `sdram` cycles.
    """

    bus: MemoryInterface

    def __init__(self, chip: Chip, clock_mhz: float, pins: Any) -> None:
        self.chip = chip
        self.clock_mhz = clock_mhz
        self.pins = pins
        super().__init__({"bus": In(MemoryBus(WORD_BITS))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus = self.bus
        m.domains.queue = ClockDomain()  # the SDRAM's clock with the bus's reset
        m.submodules.reset = FFSynchronizer(
            ResetSignal(), ResetSignal("queue"), o_domain="sdram", init=1
        )
        m.d.comb += ClockSignal("queue").eq(ClockSignal("sdram"))

        scheduler = Scheduler(self.chip, self.clock_mhz)
        m.submodules.scheduler = DomainRenamer("sdram")(scheduler)
        m.submodules.planner = planner = Planner(self.chip)
        m.submodules.jobs = jobs = CrossingQueue(
            job_layout(self.chip), QUEUED_JOBS, i_domain="sync", o_domain="queue"
        )
        m.submodules.write_data = write_data = CrossingQueue(
            WORD_BITS, QUEUE_WORDS, i_domain="sync", o_domain="queue"
        )
        m.submodules.read_data = read_data = CrossingQueue(
            WORD_BITS, QUEUE_WORDS, i_domain="queue", o_domain="sync"
        )

        wiring.connect(m, wiring.flipped(bus.read), planner.read)
        wiring.connect(m, wiring.flipped(bus.write), planner.write)
        wiring.connect(m, wiring.flipped(bus.write_data), write_data.i)
        wiring.connect(m, read_data.o, wiring.flipped(bus.read_data))
        wiring.connect(m, planner.jobs, jobs.i)
        wiring.connect(m, jobs.o, scheduler.jobs)
        m.d.comb += bus.written.eq(planner.written)
        m.d.sync += [
            planner.word_read.eq(fired(bus.read_data)),
            planner.word_queued.eq(fired(bus.write_data)),
        ]

        self._drive_commands(m, scheduler)
        self._move_data(m, scheduler, write_data.o, read_data.i)
        return m

    def _drive_commands(self, m: Module, scheduler: Scheduler) -> None:
        we, cas, ras = scheduler.command.as_value()
        levels = {
            "clk_en": 1,
            "cs": 1,
            "ras": ras,
            "cas": cas,
            "we": we,
            "ba": scheduler.bank,
            "a": scheduler.address,
            "dqm": (~scheduler.started).replicate(self.chip.data_bits // 8),
        }
        for name, level in levels.items():
            if (port := getattr(self.pins, name, None)) is not None:  # some boards tie these off
                pins = io.FFBuffer(io.Direction.Output, port, o_domain="sdram")
                m.submodules[f"{name}_pins"] = pins
                m.d.comb += pins.o.eq(level)

    def _move_data(self, m: Module, scheduler: Scheduler, writes: Any, reads: Any) -> None:
        m.submodules.dq_pins = dq = io.FFBuffer(
            io.Direction.Bidir, self.pins.dq, i_domain="sdram", o_domain="sdram"
        )
        bits = self.chip.data_bits
        parts = WORD_BITS // bits
        # The queue shows a word for two cycles or more, so its copy is in time for both halves.
        outgoing = Signal(WORD_BITS, reset_less=True)
        part = Signal(bits, reset_less=True)
        second_half = Signal()
        m.d.comb += [writes.ready.eq(scheduler.writing), dq.o.eq(part)]
        m.d.sdram += [
            outgoing.eq(writes.payload),
            part.eq(Mux(second_half, outgoing[bits:], outgoing[:bits])),
            second_half.eq(scheduler.writing & (parts == 2)),
            dq.oe.eq(scheduler.writing | second_half),
        ]

        incoming = Signal(WORD_BITS, reset_less=True)
        awaited = Signal(READ_CYCLES + parts)
        m.d.sdram += [
            incoming.eq(Cat(incoming[bits:], dq.i)),
            awaited.eq(Cat(scheduler.reading, awaited)),
        ]
        m.d.comb += [reads.payload.eq(incoming), reads.valid.eq(awaited[-1])]
