"""The two flows: synthesis alone, and all the way to a board's bitstream."""

import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from amaranth import Elaboratable
from amaranth.build.res import ResourceError

from bishop_fpga import tools
from bishop_fpga.boards import Board
from bishop_fpga.flow import yosys
from bishop_fpga.flow.area import carry_only_luts
from bishop_fpga.flow.families import XILINX, family_named
from bishop_fpga.flow.nextpnr import REPORTS, Routing, run_nextpnr
from bishop_fpga.flow.report import Attempt, BitstreamReport, Clock, SynthesisReport, margin
from bishop_fpga.flow.seeds import run_seeds, seed_range, usable_cores
from bishop_fpga.flow.timing import longest_path
from bishop_fpga.flow.toolchains import NAME, NETLIST, TOOLS, Toolchain, toolchain
from bishop_fpga.flow.workspace import TIME_LIMIT, Workspace, versions, workspace
from bishop_fpga.top import Top
from bishop_hw.config import Config
from bishop_hw.errors import InputError, ToolError
from bishop_hw.verilog import top_name, unit_sources

logger = logging.getLogger(__name__)


def synthesize(
    config: Config,
    family: str,
    out: Path,
    *,
    top: str = "accelerator",
    time_limit: float | None = TIME_LIMIT,
) -> SynthesisReport:
    """Synthesise the accelerator, or the unit `top`, for one of the FAMILIES.

    `out` gets the Verilog, the netlist, the log and report.json. `time_limit` is in seconds.
    """
    target, used = family_named(family), versions("yosys")
    with workspace(out, time_limit, stages=2) as work:
        work.begin("Generating Verilog")
        sources = unit_sources(config, top, vendor=target.vendor)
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
) -> BitstreamReport:
    """Synthesise, place, route and pack a board's top level, or `design` in its place.

    It routes `seeds` seeds from `seed` on, `jobs` at a time, and keeps the one with most margin.
    `out` gets the logs, the pin constraints, report.json and, if every clock is met, the
    bitstream. A missed clock is a result: see `timing_met` and `check`. A design that does not fit
    raises a CheckError. `time_limit` is in seconds, for all the steps together.
    """
    tried, family = seed_range(seed, seeds), family_named(board.device.family)
    if jobs is not None and jobs < 1:
        raise InputError(f"There are {jobs} jobs. Give 1 or more.")
    if board.platform is None:
        raise InputError(f"The pins of {board.name} are not known. Give the board's own file.")
    router, packer = TOOLS[family.name]
    used = versions("yosys", router, packer)
    with workspace(out, time_limit, stages=4) as work:
        work.begin("Elaborating")
        platform: Any = board.platform()
        try:
            plan = platform.prepare(design or Top(board), NAME, emit_src=False, verbose=True)
        except ResourceError as error:
            raise InputError(f"{board.name}: {error}. Mend the board's pins.") from error
        plan.extract(work.folder)
        commands = toolchain(board, plan)

        work.begin("Synthesising")
        sources = {f"{NAME}.il": plan.files[f"{NAME}.il"]}
        synthesis = yosys.run_yosys(sources, NAME, family, work.folder, **work.limits())
        family.for_nextpnr(synthesis.netlist)
        synthesis.netlist.save(work.folder / NETLIST)
        logger.info("Synthesis gave %d LUTs", synthesis.area.luts)

        work.begin("Placing and routing")
        route = _router(board, commands, synthesis, work)
        results = run_seeds(route, tried, jobs or usable_cores(), work.limits()["on_poll"])
        routed = {seed: each for seed, each in results.items() if isinstance(each, Routing)}
        best = max(routed, key=lambda seed: margin(routed[seed].clocks))
        report = BitstreamReport(
            top=NAME,
            family=family.name,
            config=board.config.to_dict(),
            area=synthesis.area,
            units=synthesis.units,
            cells=synthesis.cells,
            tools=used,
            board=board.name,
            programmer=board.programmer,
            seed=best,
            seeds=tuple(
                Attempt.of(seed, routed[seed].clocks)
                if seed in routed
                else Attempt(seed=seed, error=str(result))
                for seed, result in results.items()
            ),
            clocks=routed[best].clocks,
            utilization=routed[best].utilization,
            bitstream=None,
        )
        files = [commands.constraints, "yosys.log", *(f"{best}/{name}" for name in REPORTS)]
        if report.timing_met:
            work.begin("Packing")
            folder = work.folder / str(best)
            log = folder / f"{packer}.log"
            tools.find(packer).run(commands.pack, cwd=folder, log=log, **work.limits())
            report = replace(report, bitstream=out / commands.bitstream)
            files.append(f"{best}/{commands.bitstream}")
        work.deliver(report.to_dict(), files)
    if not report.timing_met:
        (out / commands.bitstream).unlink(missing_ok=True)  # it would pass for this report's
    return report


def _router(
    board: Board, commands: Toolchain, synthesis: yosys.Synthesis, work: Workspace
) -> Callable[[int, Callable[[], None]], Routing]:
    nextpnr = tools.find(TOOLS[board.device.family][0])

    def route(seed: int, poll: Callable[[], None]) -> Routing:
        folder = work.folder / str(seed)
        folder.mkdir()
        for name in NETLIST, commands.constraints:
            os.link(work.folder / name, folder / name)
        limits: dict[str, Any] = work.limits() | {"on_poll": poll}
        routing = run_nextpnr(nextpnr, commands, synthesis, folder, seed=seed, **limits)
        return replace(routing, clocks=_name_clocks(routing.clocks, board))

    return route


def _name_clocks(clocks: Iterable[Clock], board: Board) -> tuple[Clock, ...]:
    """Call the board's clocks "core" and "sdram", and list them first.

    nextpnr works out each PLL's frequency itself, and silently takes 12 MHz for a clock that it
    knows nothing of. So each clock that the board needs must be there, at the right frequency.
    """
    needed = {"core": board.clock_mhz} | ({"sdram": board.sdram.clock_mhz} if board.sdram else {})
    others, named = sorted(clocks, key=lambda clock: "sdram" in clock.name), []
    for name, mhz in needed.items():
        clock = next((clock for clock in others if abs(clock.clock_mhz / mhz - 1) < 2e-3), None)
        if clock is None:
            raise ToolError(
                f"nextpnr did not time the {name} clock at {mhz:g} MHz, so the design cannot be "
                "trusted. Drive the clock from a PLL or a constrained pin."
            )
        others.remove(clock)
        named.append(replace(clock, name=name))
    return (*named, *others)
