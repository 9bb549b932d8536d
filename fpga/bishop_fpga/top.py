"""The top level of a board: clocks, reset and pins around the `System`."""

from typing import Any

from amaranth import ClockDomain, ClockSignal, Elaboratable, Instance, Module, Signal
from amaranth.lib import io, wiring
from amaranth.lib.cdc import ResetSynchronizer

from bishop_fpga.boards import Board
from bishop_fpga.boards.platforms import reset_button
from bishop_fpga.pll import make_pll
from bishop_fpga.system import System


class Top(Elaboratable):
    """For `board.platform().prepare(Top(board))`. `accelerator` replaces the board's own.

    Each clock has a PLL to itself, so either can be tuned without the other. The design stays
    in reset until both have locked, and while the board's power or reset button is held.
    """

    def __init__(self, board: Board, accelerator: wiring.Component | None = None) -> None:
        self.board = board
        self.accelerator = accelerator

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        board = self.board
        reference_mhz = platform.default_clk_frequency / 1e6
        m.submodules.oscillator = oscillator = io.Buffer(
            io.Direction.Input, platform.request(platform.default_clk, dir="-")
        )

        plls = {"sync": make_pll(board.device, reference_mhz, board.clock_mhz)}
        sdram = None
        if board.sdram:
            clocking = board.sdram.clock_mhz, board.sdram.phase_degrees
            plls["sdram"] = make_pll(board.device, reference_mhz, *clocking)
            sdram = platform.request("sdram", dir="-")
            _forward_clock(m, board.device.family, plls["sdram"].shifted, sdram.clk)

        reset = _reset_button(m, platform)
        for pll in plls.values():
            reset |= ~pll.locked
        for name, pll in plls.items():
            m.domains += ClockDomain(name)
            m.submodules[f"{name}_pll"] = pll
            m.submodules[f"{name}_reset"] = ResetSynchronizer(reset, domain=name)
            m.d.comb += [pll.reference.eq(oscillator.i), ClockSignal(name).eq(pll.clock)]

        if ("esp32", 0) in platform.resources:
            _leave_esp32_alone(m, platform.request("esp32", dir="-"))

        uart = platform.request("uart", dir="-")
        m.submodules.system = System(board, uart, sdram, self.accelerator)
        return m


def _reset_button(m: Module, platform: Any) -> Any:
    if (name := reset_button(platform)) is None:
        return 0
    pin = platform.request(name, dir="-")
    m.submodules.button = button = io.Buffer(io.Direction.Input, pin)
    return button.i


def _leave_esp32_alone(m: Module, esp32: Any) -> None:
    """With its gpio0 low, a ULX3S's ESP32 may take over and reload the FPGA.

    gpio0 is on L2 up to v3.0, and from v3.1.6 on F1, which the platform calls `en`. The other pin
    may be one that the ESP32 drives. So neither is driven, and the pads pull both up.
    """
    for name in "gpio0", "en":
        if (pin := getattr(esp32, name, None)) is not None:
            m.submodules[f"esp32_{name}"] = pad = io.Buffer(io.Direction.Output, pin)
            m.d.comb += pad.oe.eq(0)


def _forward_clock(m: Module, family: str, clock: Signal, pin: Any) -> None:
    """Send the clock through an output register, so that it is delayed as the data pins are."""
    # `io.DDRBuffer` would add registers on this clock, and so a third clock to every report.
    forwarded = Signal()
    if family == "gowin":
        register = Instance("ODDR", i_CLK=clock, i_D0=1, i_D1=0, i_TX=0, o_Q0=forwarded)
        m.submodules.chip_clock_pin = Instance("OBUF", i_I=forwarded, o_O=pin.io)
    else:
        register = Instance("ODDRX1F", i_SCLK=clock, i_RST=0, i_D0=1, i_D1=0, o_Q=forwarded)
        m.submodules.chip_clock_pin = pad = io.Buffer(io.Direction.Output, pin)
        m.d.comb += pad.o.eq(forwarded)
    m.submodules.chip_clock = register
