"""Builds the simulator of a board."""

from dataclasses import asdict
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from amaranth import ClockSignal, Instance, Module, ResetSignal, Signal
from amaranth.lib import io, wiring
from amaranth.lib.wiring import In, Out

from bishop_fpga.boards import Board
from bishop_fpga.sdram.chip import Chip
from bishop_fpga.system import System
from bishop_hw.bus import MemoryBus, RegisterBus
from bishop_hw.config import Config
from bishop_hw.gateware.accelerator import PROBE
from bishop_hw.verilog import to_verilog, top_name
from bishop_sim import verilator
from bishop_sim.monitor import monitor_source
from bishop_sim.system.design import cached_sources

_ACTIVE_LOW = ("cs", "ras", "cas", "we")


class SdramPins:
    """I/O ports for a controller, and the `members` that show their levels outside a Component."""

    def __init__(self, chip: Chip) -> None:
        self._widths = {"ba": chip.banks // 2, "a": chip.row_bits, "dqm": chip.data_bits // 8}
        self._widths |= dict.fromkeys(("clk_en", *_ACTIVE_LOW), 1)
        outputs = {
            name: io.SimulationPort(
                io.Direction.Output, width, invert=name in _ACTIVE_LOW, name=name
            )
            for name, width in self._widths.items()
        }
        self.ports = SimpleNamespace(
            **outputs, dq=io.SimulationPort(io.Direction.Bidir, chip.data_bits, name="dq")
        )
        self.members = {f"sdram_{name}": Out(width) for name, width in self._widths.items()} | {
            "sdram_dq_i": In(chip.data_bits),
            "sdram_dq_o": Out(chip.data_bits),
            "sdram_dq_oe": Out(1),
        }

    def expose(self, m: Module, outside: Any) -> None:
        for name in self._widths:
            m.d.comb += getattr(outside, f"sdram_{name}").eq(getattr(self.ports, name).o)
        m.d.comb += [
            self.ports.dq.i.eq(outside.sdram_dq_i),
            outside.sdram_dq_o.eq(self.ports.dq.o),
            outside.sdram_dq_oe.eq(self.ports.dq.oe[0]),
        ]


class _GeneratedAccelerator(wiring.Component):
    """An instance of the accelerator's own Verilog, which is slow to make and so is cached."""

    def __init__(self, config: Config) -> None:
        memory = Out(MemoryBus(config.bus_bits))
        super().__init__(
            {"memory": memory, "registers": In(RegisterBus()), "probe": Out(PROBE.size)}
        )

    def elaborate(self, platform: Any) -> Instance:
        ports: dict[str, Any] = {
            ("i_" if member.flow == In else "o_") + "__".join(map(str, path)): value
            for path, member, value in self.signature.flatten(self)
        }
        return Instance(top_name("accelerator"), i_clk=ClockSignal(), i_rst=ResetSignal(), **ports)


class _SystemPins(wiring.Component):
    """The `System` with plain signals for its pins, and with the accelerator's `probe`."""

    uart_rx: Signal
    uart_tx: Signal
    probe: Signal

    def __init__(self, board: Board, accelerator: wiring.Component) -> None:
        self._uart = SimpleNamespace(
            rx=io.SimulationPort(io.Direction.Input, 1, name="rx"),
            tx=io.SimulationPort(io.Direction.Output, 1, name="tx"),
        )
        self._sdram = SdramPins(board.sdram.chip) if board.sdram else None
        self._system = System(board, self._uart, self._sdram and self._sdram.ports, accelerator)
        members = {"uart_rx": In(1), "uart_tx": Out(1), "probe": Out(PROBE.size)}
        super().__init__(members | (self._sdram.members if self._sdram else {}))

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.system = self._system
        m.d.comb += [
            self._uart.rx.i.eq(self.uart_rx),
            self.uart_tx.eq(self._uart.tx.o),
            self.probe.eq(self._system.accelerator.probe),
        ]
        if self._sdram:
            self._sdram.expose(m, self)
        return m


def read_sources(*names: str) -> dict[str, str]:
    """Some of the C++ and SystemVerilog files of this package."""
    return {name: (files("bishop_sim.board") / name).read_text("utf-8") for name in names}


def build_simulator(board: Board, accelerator: wiring.Component | None = None) -> Path:
    """The executable that harness.cpp describes. `accelerator` replaces the board's own."""
    sources = read_sources("board.sv", "harness.cpp", "settings.h") | monitor_source()
    if accelerator is None:
        accelerator = _GeneratedAccelerator(board.config)
        sources |= cached_sources(board.config)
    design = _SystemPins(board, accelerator)
    sources["system_pins.v"] = to_verilog(design, "system_pins")
    defines = {"PROBE_BITS": PROBE.size}
    if board.sdram:
        sources |= read_sources("clocks.h", "sdram.h")
        chip = board.sdram.chip
        defines |= {"SDRAM": 1, "ROW_BITS": chip.row_bits}
        defines |= {"BANKS": chip.banks, "DATA_BITS": chip.data_bits}
    sources["board.svh"] = "".join(f"`define {name} {value}\n" for name, value in defines.items())
    return verilator.build(sources, "board")


def simulator_arguments(board: Board) -> list[str]:
    """The clocks and the chip's timings, as settings.h reads them."""
    settings = {"clock_mhz": board.clock_mhz, "baud": board.baud}
    if board.sdram:
        settings |= {"sdram_mhz": board.sdram.clock_mhz, **asdict(board.sdram.chip)}
    return [f"{name}={value!r}" for name, value in settings.items()]
