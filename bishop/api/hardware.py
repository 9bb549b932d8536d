"""Targets, their Verilog and their bitstreams. No torch."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bishop.api.outputs import FOLDER, AnyPath, as_path, guarded
from bishop_fpga import flow
from bishop_fpga.boards import Target, find_board
from bishop_fpga.estimate import check_fit
from bishop_fpga.flow import handoff
from bishop_fpga.flow.families import family_named
from bishop_fpga.flow.workspace import REPORT, TIME_LIMIT
from bishop_hw import verilog
from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_hw.file_kinds import Kind

Settings = Mapping[str, object]
USUAL_AXI_BITS = (32, 64, 128, 256)


def find_target(
    board: AnyPath | None, config: Config | AnyPath | None, settings: Settings | None
) -> Target:
    """A board or a config, with `settings` on top."""
    if board is not None and config is None:
        found = find_board(board)
        found = replace(found, config=found.config.with_settings(settings or {}))
        return Target(found.config, found)
    if board is None and config is not None:
        base = config if isinstance(config, Config) else Config.load(os.fspath(config))
        return Target(base.with_settings(settings or {}), None)
    raise InputError("A target is a board or a config. Give one of the two.")


@guarded(out=FOLDER)
def generate(
    out: AnyPath,
    *,
    board: AnyPath | None = None,
    config: Config | AnyPath | None = None,
    settings: Settings | None = None,
    top: str = "accelerator",
    name: str | None = None,
    vendor: str | None = None,
    axi_bits: int | None = None,
    source_lines: bool = False,
    netlist: str | None = None,
) -> list[Path]:
    """Write the Verilog of the accelerator, or of the unit `top`, into the folder `out`.

    "axi" as `top` is the IP core, with its driver and scripts, and a master of `axi_bits`. "board"
    is a board's whole design, with its constraints. The top module is `bishop_<name>`.
    The Verilog is portable, unless `vendor` is "xilinx": then it instantiates 7-series cells.
    `source_lines` marks it with the Python that made each part. With a family as `netlist`, `out`
    also gets our Yosys script and the mapped netlist.
    """
    target = find_target(board, config, settings)
    family = None if netlist is None else family_named(netlist)
    if axi_bits not in (None, *USUAL_AXI_BITS):
        raise InputError(f"The AXI port cannot have {axi_bits} bits. Give 32, 64, 128 or 256.")
    if top not in (tops := [*verilog.UNITS, handoff.BOARD]):
        raise InputError(f"Unknown unit {top!r}. Choose one of: {', '.join(tops)}.")
    if top != handoff.BOARD:
        vendor = vendor or (family.vendor if family else None)
        files = verilog.unit_files(
            target.config, top, name, vendor, axi_bits=axi_bits, marked=source_lines
        )
    elif not target.board:
        raise InputError("A config has no pins or clocks. Give --board for a board's whole design.")
    elif vendor or axi_bits or family:
        raise InputError("A board's design takes no --vendor, --axi-bits or --netlist. Drop them.")
    else:
        files = handoff.board_files(target.board, name, marked=source_lines)
    if family:
        module = verilog.top_name(top, name)
        files |= handoff.netlist_files(files[f"{module}.v"], module, family)
    return verilog.write_files(files, as_path(out))


@guarded(out={REPORT: Kind.FPGA_REPORT})
def synthesize(
    out: AnyPath,
    *,
    board: AnyPath | None = None,
    config: Config | AnyPath | None = None,
    settings: Settings | None = None,
    family: str | None = None,
    top: str = "accelerator",
    seed: int = 1,
    seeds: int = 1,
    jobs: int | None = None,
    clock_mhz: float | None = None,
    time_limit: float | None = None,
    force: bool = False,
    alu_cells: bool = True,
) -> flow.SynthesisReport:
    """Build a board's bitstream. A config, a `family` or a unit as `top` stops after synthesis.

    It routes `seeds` seeds from `seed` on, `jobs` at a time, and keeps the best. A design that
    does not fit by estimate raises a CheckError at once, unless `force` is set.
    A missed clock is a result, not an error: see the report's `timing_met` and `check`.
    Without `alu_cells`, a Gowin part adds in LUTs alone. A Xilinx board stops after synthesis.
    """
    target = find_target(board, config, settings)
    out = as_path(out)
    limit = TIME_LIMIT if time_limit is None else time_limit
    if target.board and not target.board.device.routable:
        family = family or target.board.device.family
    if target.board and family is None and top in ("accelerator", handoff.BOARD):
        clocked = target.board if clock_mhz is None else replace(target.board, clock_mhz=clock_mhz)
        if not force:
            check_fit(clocked)
        return flow.build_bitstream(
            clocked, out, seed=seed, seeds=seeds, jobs=jobs, time_limit=limit, alu_cells=alu_cells
        )
    if (clock_mhz, seeds, jobs) != (None, 1, None):
        raise InputError(
            "Synthesis alone has no clock, seeds or jobs. Leave them out, or route a whole board."
        )
    return flow.synthesize(
        target.config, family or "ecp5", out, top=top, time_limit=limit, alu_cells=alu_cells
    )
