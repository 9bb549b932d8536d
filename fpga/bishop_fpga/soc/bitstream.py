"""Builds the SoC for an ECP5 board with DDR3."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from amaranth import Elaboratable, Module

from bishop_fpga.boards import BOARDS, Board
from bishop_fpga.boards.parts import check_buildable
from bishop_fpga.boards.platforms import reset_button, take_pins
from bishop_fpga.flow import BitstreamReport
from bishop_fpga.flow.implementation import Design, Effort, implement
from bishop_fpga.flow.steps import build_plan
from bishop_fpga.flow.toolchains import NAME, toolchain
from bishop_fpga.flow.workspace import Workspace
from bishop_fpga.soc.generator import Generated, Wiring, generate_soc
from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_hw.verilog import IP_CORE, top_name, unit_files

CLOCK_MHZ = 75
"""The usual one with LiteDRAM's PHY for the ECP5, whose DDR3 clock is twice this."""
BAUD = 115_200
"""LiteX's own."""


class _Nothing(Elaboratable):
    def elaborate(self, platform: object) -> Module:
        return Module()


def build_soc(
    board: Board,
    config: Config,
    out: Path,
    effort: Effort,
    companions: Callable[[Generated], Mapping[str, bytes]],
) -> BitstreamReport:
    """`out` gets what `build_bitstream` gives, LiteX's headers, and the `companions` of the SoC."""
    wiring = wiring_of(board)

    def elaborate(work: Workspace) -> Design:
        soc = generate_soc(wiring, **work.limits())
        files = {name: text.encode() for name, text in soc.extras.items()} | dict(companions(soc))
        for name, contents in files.items():
            (work.folder / name).write_bytes(contents)
        core = f"{top_name(IP_CORE)}.v"
        verilog = unit_files(config, IP_CORE, axi_bits=soc.axi_bits, marked=True)[core]
        sources = soc.sources | {core: verilog}
        # Amaranth's commands know the part's package and speed grade, and how to pack for it.
        commands = toolchain(board, build_plan(board, _Nothing(), NAME))
        commands = replace(commands, inputs={f"{NAME}.lpf": soc.extras[f"{NAME}.lpf"]})
        return Design(sources, commands, {"core": board.clock_mhz}, tuple(files))

    return implement(board, config, elaborate, out, effort)


def wiring_of(board: Board) -> Wiring:
    platform = board.new_platform()
    has_ddr3 = ("ddr3", 0) in platform.resources
    if board.device.family != "ecp5" or not has_ddr3:
        having = " or ".join(name for name, each in BOARDS.items() if each.ddr3)
        raise InputError(
            f"A SoC needs an ECP5 with DDR3, and {board.name} is not one. Use {having}, or the "
            "file of such a board."
        )
    if not board.ddr3:
        raise InputError(
            f"The file of {board.name} does not name its DDR3 chip. Add a line such as "
            'ddr3 = "MT41K256M16", with the name that LiteDRAM gives it.'
        )
    if ("ddr3_pseudo_power", 0) in platform.resources or ("vccio_ctrl", 0) in platform.resources:
        raise InputError(
            f"The DDR3 of {board.name} needs power pins that this SoC does not drive. Add "
            "`BishopCore` to the board's own LiteX target."
        )
    check_buildable(board)
    button = reset_button(platform)
    used = [platform.default_clk, "uart", "ddr3", *filter(None, [button])]
    return Wiring(
        part=f"{platform.device}-{platform.speed}{platform.package}C",
        chip=board.ddr3,
        pads=take_pins(platform, used),
        oscillator=platform.default_clk,
        button=button,
        oscillator_mhz=platform.default_clk_frequency / 1e6,
        clock_mhz=board.clock_mhz,
    )
