"""The two flows: synthesis alone, and all the way to a board's bitstream."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from amaranth import Elaboratable
from amaranth.build.res import ResourceError

from bishop_fpga.boards import Board
from bishop_fpga.boards.parts import check_buildable
from bishop_fpga.flow import yosys
from bishop_fpga.flow.area import carry_only_luts
from bishop_fpga.flow.families import XILINX, family_named
from bishop_fpga.flow.implementation import Design, Effort, implement
from bishop_fpga.flow.report import BitstreamReport, SynthesisReport
from bishop_fpga.flow.timing import longest_path
from bishop_fpga.flow.toolchains import NAME, toolchain
from bishop_fpga.flow.workspace import TIME_LIMIT, Workspace, versions, workspace
from bishop_fpga.top import Top
from bishop_hw import source_lines
from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_hw.verilog import top_name, unit_sources


def synthesize(
    config: Config,
    family: str,
    out: Path,
    *,
    top: str = "accelerator",
    time_limit: float | None = TIME_LIMIT,
    alu_cells: bool = True,
) -> SynthesisReport:
    """Synthesise the accelerator, or the unit `top`, for one of the FAMILIES.

    `out` gets the Verilog, the netlist, the log and report.json. `time_limit` is in seconds.
    """
    target, used = family_named(family, alu_cells=alu_cells), versions("yosys")
    with workspace(out, time_limit, stages=2) as work:
        work.begin("Generating Verilog")
        sources = unit_sources(config, top, vendor=target.vendor, marked=True)
        work.begin("Synthesising")
        synthesis = yosys.run_yosys(sources, top_name(top), target, work.folder, **work.limits())
        report = SynthesisReport(
            top=top_name(top),
            family=target.name,
            config=config.to_dict(),
            area=synthesis.area,
            units=synthesis.units,
            cells=synthesis.cells,
            tools=used,
        )
        if target is XILINX:
            report = replace(
                report,
                paired_luts=synthesis.paired_luts,
                carry_only_luts=carry_only_luts(synthesis.netlist),
                longest_path=longest_path(synthesis, work.folder / "timing", **work.limits()),
            )
        work.deliver(report.to_dict(), [*sources, yosys.NETLIST, "yosys.log"])
    return report


def build_bitstream(
    board: Board,
    out: Path,
    *,
    seed: int = 1,
    seeds: int = 1,
    jobs: int | None = None,
    time_limit: float | None = TIME_LIMIT,
    design: Elaboratable | None = None,
    alu_cells: bool = True,
) -> BitstreamReport:
    """Synthesise, place, route and pack a board's top level, or `design` in its place.

    It routes `seeds` seeds from `seed` on, `jobs` at a time, and keeps the one with most margin.
    `out` gets the logs, the pin constraints, report.json and, if every clock is met, the
    bitstream. A missed clock is a result: see `timing_met` and `check`. A design that does not fit
    raises a CheckError. `time_limit` is in seconds, for all the steps together.
    """

    def elaborate(work: Workspace) -> Design:
        plan = build_plan(board, design or Top(board), NAME)
        sources = {f"{NAME}.il": source_lines.relative(plan.files[f"{NAME}.il"])}
        return Design(sources, toolchain(board, plan), board.clocks)

    check_buildable(board)
    effort = Effort(seed=seed, seeds=seeds, jobs=jobs, time_limit=time_limit, alu_cells=alu_cells)
    return implement(board, board.config, elaborate, out, effort)


def build_plan(board: Board, design: Elaboratable, name: str, **options: Any) -> Any:
    """Amaranth's files and commands for `design` on the board's platform."""
    try:
        return board.new_platform().prepare(design, name, verbose=True, **options)
    except ResourceError as error:
        raise InputError(f"{board.name}: {error}. Mend the board's pins.") from error
