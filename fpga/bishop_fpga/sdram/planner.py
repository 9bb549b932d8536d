"""The controller's half in the core's clock domain: turns bursts into jobs that cannot stall."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_fpga.sdram.chip import Chip
from bishop_hw.bus import BURST, MAX_BURST
from bishop_hw.gateware.lib.logic import state_machine
from bishop_hw.gateware.lib.ram import make_ram
from bishop_hw.gateware.lib.streams import Queue, fired

QUEUE_WORDS = 512
"""Words in each of the two data queues: one block RAM."""
WAITING_WRITES = 8
STREAK = 8
"""Bursts that go one way before the other way gets its turn."""


def job_layout(chip: Chip) -> data.StructLayout:
    """Words `first` to `last` of one row. `same_row`: the bank's previous job had this row too."""
    word = chip.column_bits - chip.burst_bits
    fields = {"write": 1, "same_row": 1, "bank": range(chip.banks), "row": chip.row_bits}
    return data.StructLayout({**fields, "first": word, "last": word})


class Planner(wiring.Component):
    """Orders reads and writes, and splits them at the ends of rows.

    A read becomes a job once its words have room in the read queue, and a write once all its
    words are in the write queue; `word_read` and `word_queued` count those. So neither direction
    can hold up the other. Jobs run in order, so `written` pulses when a write's jobs are sent.

    Addresses are row, bank, word from the top down: a long transfer moves from bank to bank.
    Latency is two cycles; a burst takes three.
    """

    read: stream.Interface
    write: stream.Interface
    written: Signal
    word_read: Signal
    word_queued: Signal
    jobs: stream.Interface

    def __init__(self, chip: Chip) -> None:
        self.chip = chip
        super().__init__(
            {
                "read": In(stream.Signature(BURST)),
                "write": In(stream.Signature(BURST)),
                "written": Out(1),
                "word_read": In(1),
                "word_queued": In(1),
                "jobs": Out(stream.Signature(job_layout(chip))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        job = self.jobs.payload
        m.submodules.writes = writes = Queue(BURST, WAITING_WRITES)
        wiring.connect(m, wiring.flipped(self.write), writes.i)
        next_write = writes.o.payload

        # Both flags lag a burst by two cycles, and are next looked at after three.
        words = Signal(range(MAX_BURST + 1))
        claimed = Signal()
        reserved = Signal(range(QUEUE_WORDS + 1))
        queued = Signal(range(QUEUE_WORDS + 1))
        has_room, can_write = Signal(), Signal()
        m.d.sync += [
            reserved.eq(reserved + Mux(claimed & ~job.write, words, 0) - self.word_read),
            queued.eq(queued - Mux(claimed & job.write, words, 0) + self.word_queued),
            has_room.eq(reserved < QUEUE_WORDS - 2 * MAX_BURST),
            can_write.eq(writes.o.valid & (queued >= next_write.words)),
        ]

        can_read = self.read.valid & has_room
        streak = Signal(range(STREAK))
        prefer_write = job.write ^ (streak == STREAK - 1)
        choose_write = Signal()
        m.d.comb += choose_write.eq(can_write & (prefer_write | ~can_read))

        page = Cat(job.bank, job.row)
        end = Signal(len(job.last) + 1)
        spills = end[-1]
        m.d.comb += job.last.eq(Mux(spills, -1, end))
        m.d.sync += self.written.eq(0)

        with state_machine(m):
            with m.State("choose"):
                burst = BURST(Mux(choose_write, next_write, self.read.payload))
                m.d.comb += [
                    writes.o.ready.eq(choose_write),
                    self.read.ready.eq(has_room & ~choose_write),
                ]
                m.d.sync += [Cat(job.first, page).eq(burst.address[2:]), words.eq(burst.words)]
                with m.If(can_read | can_write):
                    m.d.sync += job.write.eq(choose_write)
                    with m.If(choose_write != job.write):
                        m.d.sync += streak.eq(0)
                    with m.Elif(streak != STREAK - 1):
                        m.d.sync += streak.eq(streak + 1)
                    m.next = "measure"
            with m.State("measure"):
                m.d.comb += claimed.eq(1)
                m.d.sync += end.eq(job.first + words - 1)
                m.next = "send"
            with m.State("send"):
                m.d.comb += self.jobs.valid.eq(1)
                with m.If(self.jobs.ready & spills):
                    m.d.sync += [page.eq(page + 1), job.first.eq(0), spills.eq(0)]
                    m.next = "look up row"
                with m.Elif(self.jobs.ready):
                    m.d.sync += self.written.eq(job.write)
                    m.next = "choose"
            with m.State("look up row"):
                m.next = "send"

        self._track_rows(m)
        return m

    def _track_rows(self, m: Module) -> None:
        """Compare rows here, where the clock is slower. `same_row` follows `row` by a cycle."""
        job = self.jobs.payload
        m.submodules.rows = rows = make_ram(self.chip.row_bits, self.chip.banks)
        previous, update = rows.read_port(domain="comb"), rows.write_port()
        known = Signal(self.chip.banks)
        m.d.comb += [
            previous.addr.eq(job.bank),
            update.addr.eq(job.bank),
            update.data.eq(job.row),
            update.en.eq(fired(self.jobs)),
        ]
        m.d.sync += job.same_row.eq(known.bit_select(job.bank, 1) & (previous.data == job.row))
        with m.If(update.en):
            m.d.sync += known.bit_select(job.bank, 1).eq(1)
