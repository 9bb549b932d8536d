"""An SDR SDRAM's rules, from its pins alone. It shares no code with the controller."""

import math
from typing import Any

from amaranth import Cat, Mux, Signal

from bishop_fpga.sdram.chip import Chip
from verification.formal.bench import Bench

SET_MODE, REFRESH, PRECHARGE, ACTIVATE, WRITE, READ, STOP, NOP = range(8)
"""The levels of RAS#, CAS# and WE#, from the top bit down."""
CAS_LATENCY = 3
_LENGTH_CODES = {1: 0b0000, 2: 0b0001}


def pin_widths(chip: Chip) -> dict[str, int]:
    buses = {"ba": chip.banks // 2, "a": chip.row_bits, "dqm": chip.data_bits // 8}
    return dict.fromkeys(("clk_en", "cs", "ras", "cas", "we"), 1) | buses | {"dq": chip.data_bits}


class ChipMonitor:
    """Checks the commands on `pins` against the timings of `chip`."""

    def __init__(self, bench: Bench, chip: Chip, clock_mhz: float, pins: Any) -> None:
        self._bench, self._chip, self._pins = bench, chip, pins
        self._period_ns, self._burst = 1e3 / clock_mhz, 32 // len(pins.dq)
        self._command = Signal(3, name="pin_command")
        selected = pins.clk_en.o & ~pins.cs.o
        levels = Cat(pins.we.o, pins.cas.o, pins.ras.o)
        bench.m.d.comb += self._command.eq(Mux(selected, levels, NOP))
        self._mode_is_set = self._ever(self._is(SET_MODE))

        self._check_start()
        self._check_all_banks()
        for bank in range(1 << len(pins.ba)):
            self._check_bank(bank)
        self._check_refresh()
        self._check_data_pins()

    def _is(self, *commands: int) -> Any:
        return self._command.matches(*commands)

    def _last_beat(self, access: Any) -> Any:
        return self._bench.past(access) if self._burst == 2 else access

    def _ever(self, event: Any) -> Signal:
        happened = Signal()
        self._bench.m.d.sync += happened.eq(happened | event)
        return happened

    def _history(self, event: Any, cycles: int) -> Signal:
        """Bit `n` says that `event` happened `n + 1` cycles ago."""
        history = Signal(cycles)
        self._bench.m.d.sync += history.eq(Cat(event, history))
        return history

    def _apart(self, rule: str, first: Any, second: Any, nanoseconds: float) -> None:
        too_soon = math.ceil(nanoseconds / self._period_ns) - 1
        if too_soon:  # at a slow clock, the next cycle is late enough
            self._bench.check(rule, ~self._history(first, too_soon).any(), when=second)

    def _check_start(self) -> None:
        bench, pins = self._bench, self._pins
        pause = math.ceil(self._chip.t_power_up / self._period_ns)
        paused = self._count(1, up_to=pause) == pause
        bench.check("the power-up pause", paused, when=~self._is(NOP))

        needed = self._chip.power_up_refreshes
        started = self._mode_is_set & (self._count(self._is(REFRESH), up_to=needed) == needed)
        bench.check("refreshes and the mode come first", started, when=self._is(ACTIVATE))
        mode = (pins.ba.o == 0) & (pins.a.o == CAS_LATENCY << 4 | _LENGTH_CODES[self._burst])
        bench.check("the mode is bursts of 32 bits at CAS latency 3", mode, when=self._is(SET_MODE))
        bench.check("the clock stays enabled", pins.clk_en.o, when=self._mode_is_set)

    def _count(self, event: Any, *, up_to: int) -> Signal:
        number = Signal(range(up_to + 1))
        self._bench.m.d.sync += number.eq(number + (event & (number != up_to)))
        return number

    def _check_all_banks(self) -> None:
        bench, chip, accesses = self._bench, self._chip, self._is(READ, WRITE)
        self._apart("tRFC", self._is(REFRESH), ~self._is(NOP), chip.t_rfc)
        self._apart("tMRD", self._is(SET_MODE), ~self._is(NOP), chip.t_mrd)
        self._apart("tRRD", self._is(ACTIVATE), self._is(ACTIVATE), chip.t_rrd)
        bench.check("no auto precharge", ~self._pins.a.o[10], when=accesses)
        bench.check(
            "no burst is cut short", ~self._is(READ, WRITE, STOP), when=bench.past(accesses)
        )

    def _check_bank(self, bank: int) -> None:
        bench, chip, pins = self._bench, self._chip, self._pins
        here = pins.ba.o == bank
        is_open = Signal(init=1, name=f"bank_{bank}_open")  # unknown at power-up
        opens = self._is(ACTIVATE) & here
        closes = self._is(PRECHARGE) & (here | pins.a.o[10]) & is_open
        accessed = self._is(READ, WRITE) & here
        needs_it_closed = opens | self._is(REFRESH, SET_MODE)
        bench.m.d.sync += is_open.eq(opens | is_open & ~closes)

        bench.check(f"bank {bank} is closed when it must be", ~is_open, when=needs_it_closed)
        bench.check(f"bank {bank} is open when used", is_open & self._mode_is_set, when=accessed)
        bench.check(f"bank {bank} stays open for a burst", ~closes, when=bench.past(accessed))
        self._apart(f"tRCD of bank {bank}", opens, accessed, chip.t_rcd)
        self._apart(f"tRP of bank {bank}", closes, needs_it_closed, chip.t_rp)
        self._apart(f"tRAS of bank {bank}", opens, closes, chip.t_ras)
        self._apart(f"tRC of bank {bank}", opens, opens, chip.t_rc)
        self._apart(
            f"tWR of bank {bank}", self._last_beat(self._is(WRITE) & here), closes, chip.t_wr
        )
        if bank == 0:
            written = self._ever(self._is(WRITE) & here)
            bench.cover("a written row is closed for another", closes & ~pins.a.o[10] & written)

    def _check_refresh(self) -> None:
        """A refresh in every interval. That closes each row too, well within tRAS's maximum."""
        bench, m = self._bench, self._bench.m
        interval = math.floor(self._chip.t_refi / self._period_ns)
        time = Signal(range(interval))
        ends = time == interval - 1
        owed = Signal()
        m.d.sync += [
            time.eq(Mux(ends, 0, time + 1)),
            owed.eq(ends & self._mode_is_set | owed & ~self._is(REFRESH)),
        ]
        bench.check("tREFI", ~owed | self._is(REFRESH), when=ends)
        bench.cover("a refresh follows a read", self._is(REFRESH) & self._ever(self._is(READ)))

    def _check_data_pins(self) -> None:
        bench, pins = self._bench, self._pins
        writing = self._is(WRITE) | self._last_beat(self._is(WRITE))
        # The chip drives a burst, and lets go within the cycle after it.
        reads = self._history(self._is(READ), CAS_LATENCY + self._burst)
        chip_drives = reads[CAS_LATENCY - 1 :].any()
        bench.check("a write drives the data pins", pins.dq.oe.all(), when=writing)
        bench.check("only one side drives the data pins", ~pins.dq.oe.any(), when=chip_drives)
        bench.check("no byte is masked", pins.dqm.o == 0, when=writing | reads.any())
        bench.cover(
            "a write soon follows a read", self._is(WRITE) & self._history(reads[-1], 2).any()
        )
