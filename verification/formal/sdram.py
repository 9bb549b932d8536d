"""The SDRAM controller keeps the chip's rules, and its planner keeps the data queues in bounds."""

import math
from dataclasses import replace
from types import SimpleNamespace
from typing import Any
from unittest import mock

from amaranth import Module, Mux, Signal
from amaranth.lib import io

from bishop_fpga.queues import CrossingQueue
from bishop_fpga.sdram import controller, planner
from bishop_fpga.sdram.chip import SDRAM_256_MBIT, Chip
from verification.formal.bench import Bench
from verification.formal.monitors import check_stream, taken, tally
from verification.formal.sdram_chip import ChipMonitor, pin_widths

ROW_BITS = 11  # the fewest with an A10
COLUMN_BITS = 3


def small_chip(clock_mhz: float) -> Chip:
    """The real chip's command timings, with rows of 4 words and little time between refreshes."""
    chip, period = SDRAM_256_MBIT, 1e3 / clock_mhz
    # Room for a few jobs between refreshes. The half cycle is for the controller's margin.
    interval = (math.ceil((chip.t_rc + chip.t_rfc) / period) + 18.5) * period
    return replace(
        chip,
        row_bits=ROW_BITS,
        column_bits=COLUMN_BITS,
        t_ref=interval * (1 << ROW_BITS),
        t_power_up=0.9 * interval,
        power_up_refreshes=2,
    )


def commands(bench: Bench, clock_mhz: float, **geometry: Any) -> None:
    """The controller at its pins. Its crossing queues give anything, so any bus clock will do."""

    class AnyQueue(CrossingQueue):
        def elaborate(self, platform: Any) -> Module:
            m = Module()
            with m.If(self.o.ready | ~self.o.valid):
                m.d.sdram += [
                    self.o.valid.eq(bench.free(1, "arrives")),
                    self.o.payload.eq(bench.free(self.shape, "item")),
                ]
            with m.If(bench.free(1, "bus_reset")):
                m.d.sdram += self.o.valid.eq(0)
            return m

    bench.enter_context(mock.patch.object(controller, "CrossingQueue", AnyQueue))
    bench.assumptions.append("a job holds until it is taken, or until the bus is reset")
    bench.add_domain("sdram")

    # As on a board, the four command pins are active low.
    low, chip = ("cs", "ras", "cas", "we"), replace(small_chip(clock_mhz), **geometry)
    ports = {
        name: io.SimulationPort("io" if name == "dq" else "o", width, invert=name in low, name=name)
        for name, width in pin_widths(chip).items()
    }
    pins = SimpleNamespace(**ports)
    bench.add(controller.SdramController(chip, clock_mhz, pins))
    ChipMonitor(bench, chip, clock_mhz, pins)


def data_queues(bench: Bench, *, queue_words: int, max_burst: int) -> None:
    """The scheduler fills one data queue and drains the other blindly, on the planner's word."""
    bench.shrink(planner, QUEUE_WORDS=queue_words, MAX_BURST=max_burst, WAITING_WRITES=2)
    unit = bench.add(planner.Planner(replace(SDRAM_256_MBIT, row_bits=1, column_bits=COLUMN_BITS)))
    for name, port in ("read", unit.read), ("write", unit.write):
        legal = (port.p.words >= 1) & (port.p.words <= max_burst)
        bench.assume(f"a {name} has 1 to {max_burst} words", legal)
    check_stream(bench, "jobs", unit.jobs)

    job, capacity = unit.jobs.p, queue_words - 1
    bench.check("a job runs forwards", job.first <= job.last, when=unit.jobs.valid)
    words = Signal(range(max_burst + 1))
    bench.m.d.comb += words.eq(Mux(taken(unit.jobs), job.last - job.first + 1, 0))
    reads, writes = Mux(job.write, 0, words), Mux(job.write, words, 0)
    unread = tally(bench, "words to read", add=reads, remove=unit.word_read, most=capacity)
    queued = tally(bench, "words to write", add=unit.word_queued, remove=writes, most=capacity)
    bench.assume("only a word that a job has read is taken", unread != 0, when=unit.word_read)
    bench.assume("a full queue takes no word", queued != capacity, when=unit.word_queued)
    bench.cover("a read waits for room", unread >= queue_words - 2 * max_burst)
    bench.cover("a write is done", unit.written)
