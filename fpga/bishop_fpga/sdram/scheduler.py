"""The controller's half in the SDRAM's clock domain: turns jobs into commands."""

import math
from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import enum, stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_fpga.sdram.chip import CAS_LATENCY, Chip
from bishop_fpga.sdram.planner import job_layout

ALL_BANKS = 1 << 10  # on the address pins of a precharge
REFRESH_MARGIN = 0.998  # a refresh waits for the running job, and a PLL may be 0.1% slow


def mode_of(chip: Chip) -> int:
    """The mode register: sequential bursts of one 32-bit word."""
    return CAS_LATENCY << 4 | chip.burst_bits


class Command(enum.Enum, shape=3):
    """RAS, CAS and WE from the top bit down, each 1 when asserted."""

    NOP = 0b000
    READ = 0b010
    WRITE = 0b011
    ACTIVATE = 0b100
    PRECHARGE = 0b101
    REFRESH = 0b110
    SET_MODE = 0b111


class Scheduler(wiring.Component):
    """Starts the chip, refreshes it, and runs `jobs` in order at one 32-bit word a slot.

    A slot is two cycles. Its first command is a read or write of the current job; its second
    opens or closes a row for the next job, so a change of row in another bank costs nothing.
    Rows stay open until another is needed. In the same way, the logic decides in one cycle and
    updates its state in the other, which keeps every path short.

    `reading` and `writing` pulse one cycle before `command` shows that command.
    """

    jobs: stream.Interface
    command: enum.EnumView
    bank: Signal
    address: Signal
    reading: Signal
    writing: Signal
    started: Signal

    def __init__(self, chip: Chip, clock_mhz: float) -> None:
        self.chip = chip
        self.period_ns = 1e3 / clock_mhz
        super().__init__(
            {
                "jobs": In(stream.Signature(job_layout(chip))),
                "command": Out(Command),
                "bank": Out(range(chip.banks)),
                "address": Out(chip.row_bits),
                "reading": Out(1),
                "writing": Out(1),
                "started": Out(1),
            }
        )

    def _cycles(self, nanoseconds: float) -> int:
        return math.ceil(nanoseconds / self.period_ns)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        chip, cycles = self.chip, self._cycles
        following = self.jobs.payload
        current: Any = Signal(job_layout(chip), reset_less=True)  # `first` counts up to `last`
        running = Signal()
        is_open = Signal(chip.banks, init=-1)  # unknown at power-up, so they get closed
        opened_for_following = Signal()

        # Decisions: each is high for the second cycle of a slot.
        deciding = Signal()
        finish, close, close_all, activate = Signal(), Signal(), Signal(), Signal()
        refresh, set_mode = Signal(), Signal()
        begin = self.jobs.ready
        m.d.sync += deciding.eq(~deciding)

        def delay(name: str, *causes: tuple[Value, int]) -> Value:
            """High unless a cause came fewer than its number of cycles ago, in whole slots."""
            lengths = [(cause, max(math.ceil(wait / 2) - 1, 0)) for cause, wait in causes]
            slots = Signal(max(1, *(length for _, length in lengths)), name=f"{name}_delay")
            remaining: Value = slots >> 1
            for cause, length in lengths:
                remaining |= cause.replicate(length)
            with m.If(~deciding):
                m.d.sync += slots.eq(remaining)
            return ~slots[0]

        row_may_open = delay(
            "open",
            (close | close_all, cycles(chip.t_rp)),
            (activate, cycles(chip.t_rrd)),
            (refresh, cycles(chip.t_rfc)),
            (set_mode, cycles(chip.t_mrd)),
        )
        row_may_close = delay("close", (activate, cycles(max(chip.t_ras, chip.t_rc - chip.t_rp))))
        recovered = Cat(
            delay(f"write_{bank}", (self.writing & (current.bank == bank), cycles(chip.t_wr)))
            for bank in range(chip.banks)
        )
        # A job's first command comes one cycle after the row command of the slot that begins it.
        row_is_ready = delay("begin", (activate, cycles(chip.t_rcd) - 1))
        # One idle cycle separates a read's data from the write that begins a slot later.
        bus_is_free = delay("turn", (self.reading, CAS_LATENCY + 1))
        refresh_due, mode_due = self._keep_time(m, refresh, set_mode)

        bank_is_open = is_open.bit_select(following.bank, 1)
        row_matches = following.same_row | opened_for_following
        bank_in_use = running & (current.bank == following.bank)
        bank_in_use |= ~recovered.bit_select(following.bank, 1)
        at_end = current.first == current.last
        may_turn = ~following.write | bus_is_free & ~(running & ~current.write)
        serve = deciding & self.jobs.valid & self.started & ~refresh_due
        maintain = deciding & ~running
        m.d.sync += [
            self.reading.eq(deciding & running & ~current.write),
            self.writing.eq(deciding & running & current.write),
            finish.eq(deciding & at_end),
            begin.eq(
                serve & bank_is_open & row_matches & row_is_ready & may_turn & (at_end | ~running)
            ),
            close.eq(serve & bank_is_open & ~row_matches & ~bank_in_use & row_may_close),
            activate.eq(serve & ~bank_is_open & row_may_open),
            close_all.eq(maintain & refresh_due & is_open.any() & row_may_close & recovered.all()),
            refresh.eq(maintain & refresh_due & ~is_open.any() & row_may_open),
            set_mode.eq(maintain & mode_due & ~refresh_due & row_may_open),
        ]

        with m.If(begin):
            m.d.sync += [current.eq(following), running.eq(1)]
        with m.Elif(~deciding):
            m.d.sync += [current.first.eq(current.first + 1), running.eq(running & ~finish)]
        with m.If(begin | ~self.jobs.valid):
            m.d.sync += opened_for_following.eq(0)
        with m.Elif(activate):
            m.d.sync += opened_for_following.eq(1)
        with m.If(close_all):
            m.d.sync += is_open.eq(0)
        with m.Elif(activate | close):
            m.d.sync += bank_is_open.eq(activate)

        row_command = Signal(Command)
        row_bank = Signal.like(self.bank, reset_less=True)
        row_address = Signal.like(self.address, reset_less=True)
        m.d.sync += [
            row_command.eq(
                _select(
                    (activate, Command.ACTIVATE.value),
                    (close | close_all, Command.PRECHARGE.value),
                    (refresh, Command.REFRESH.value),
                    (set_mode, Command.SET_MODE.value),
                )
            ),
            row_bank.eq(Mux(set_mode, 0, following.bank)),
            row_address.eq(
                _select(
                    (activate, following.row), (close_all, ALL_BANKS), (set_mode, mode_of(chip))
                )
            ),
        ]
        with m.If(deciding):
            m.d.sync += [
                self.command.eq(row_command),
                self.bank.eq(row_bank),
                self.address.eq(row_address),
            ]
        with m.Else():
            m.d.sync += [
                self.command.eq(
                    _select((self.reading, Command.READ.value), (self.writing, Command.WRITE.value))
                ),
                self.bank.eq(current.bank),
                self.address.eq(current.first << chip.burst_bits),
            ]
        return m

    def _keep_time(self, m: Module, refresh: Signal, set_mode: Signal) -> tuple[Signal, Signal]:
        """Whether a refresh is due, and whether the mode is. Power-up counts in refresh periods."""
        chip = self.chip
        period = int(chip.t_refi * REFRESH_MARGIN / self.period_ns)
        silent_periods = math.ceil(chip.t_power_up / (period * self.period_ns))
        last_period = silent_periods + chip.power_up_refreshes

        timer = Signal(range(-1, period), init=period - 2)
        tick = timer[-1]
        age = Signal(range(last_period + 1))
        powered, refresh_due, mode_due = Signal(), Signal(), Signal()
        m.d.sync += [
            timer.eq(Mux(tick, period - 2, timer - 1)),
            age.eq(age + tick),
            powered.eq(powered | (age == silent_periods)),
            refresh_due.eq(refresh_due & ~refresh | tick & powered),
            mode_due.eq((age == last_period) & ~self.started & ~set_mode),
            self.started.eq(self.started | set_mode),
        ]
        return refresh_due, mode_due


def _select(*choices: tuple[Value, Value | int]) -> Value:
    """The value whose condition holds, or zero. At most one may hold."""
    first, *others = [Mux(condition, value, 0) for condition, value in choices]
    for other in others:
        first |= other
    return first
