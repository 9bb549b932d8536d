"""Takes a whole design for a board through synthesis, routing and packing."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bishop_fpga import tools
from bishop_fpga.boards import Board
from bishop_fpga.flow import yosys
from bishop_fpga.flow.families import family_named
from bishop_fpga.flow.gowin_timing import Delays, bounded
from bishop_fpga.flow.nextpnr import REPORTS, Routing, placed_namer, run_nextpnr
from bishop_fpga.flow.report import Attempt, BitstreamReport, Clock, margin
from bishop_fpga.flow.seeds import run_seeds, seed_range, usable_cores
from bishop_fpga.flow.toolchains import DELAYS, NAME, NETLIST, TOOLS, Toolchain
from bishop_fpga.flow.workspace import TIME_LIMIT, Workspace, versions, workspace
from bishop_hw.config import Config
from bishop_hw.errors import InputError, ToolError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Design:
    """Its top module is NAME. `clocks` are in MHz, the core's first."""

    sources: Mapping[str, str]
    commands: Toolchain
    clocks: Mapping[str, float]
    companions: tuple[str, ...] = ()
    """Files in the workspace that are delivered with the bitstream."""


@dataclass(frozen=True, kw_only=True)
class Effort:
    """`seeds` seeds from `seed` on are routed, `jobs` at a time, within `time_limit` seconds."""

    seed: int = 1
    seeds: int = 1
    jobs: int | None = None
    time_limit: float | None = TIME_LIMIT
    alu_cells: bool = True


def implement(
    board: Board,
    config: Config,
    elaborate: Callable[[Workspace], Design],
    out: Path,
    effort: Effort,
) -> BitstreamReport:
    """Keeps the seed with the most margin, and packs it only if every clock is met."""
    tried = seed_range(effort.seed, effort.seeds)
    family = family_named(board.device.family, alu_cells=effort.alu_cells)
    if effort.jobs is not None and effort.jobs < 1:
        raise InputError(f"There are {effort.jobs} jobs. Give 1 or more.")
    if not board.device.routable:
        raise InputError(
            f"No open tool routes the {board.device.name}. `bishop generate --top board` writes "
            "the design for the vendor's."
        )
    router, packer = TOOLS[family.name]
    used = versions("yosys", router, packer)
    with workspace(out, effort.time_limit, stages=4) as work:
        work.begin("Elaborating")
        design = elaborate(work)
        commands = design.commands
        for name, text in commands.inputs.items():
            (work.folder / name).write_text(text, "utf-8")

        work.begin("Synthesising")
        synthesis = yosys.run_yosys(design.sources, NAME, family, work.folder, **work.limits())
        cells = synthesis.cells
        family.for_nextpnr(synthesis.netlist)
        synthesis.netlist.save(work.folder / NETLIST)
        logger.info("Synthesis gave %d LUTs", synthesis.area.luts)

        work.begin("Placing and routing")
        route = _router(board, design, synthesis, work)
        results = run_seeds(route, tried, effort.jobs or usable_cores(), work.limits()["on_poll"])
        routed = {seed: each for seed, each in results.items() if isinstance(each, Routing)}
        best = max(routed, key=lambda seed: margin(routed[seed].clocks))
        report = BitstreamReport(
            top=NAME,
            family=family.name,
            config=config.to_dict(),
            area=synthesis.area,
            units=synthesis.units,
            cells=cells,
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
        files = [*commands.inputs, *design.companions, "yosys.log"]
        files += [f"{best}/{name}" for name in REPORTS]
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
    board: Board, design: Design, synthesis: yosys.Synthesis, work: Workspace
) -> Callable[[int, Callable[[], None]], Routing]:
    nextpnr, commands = tools.find(TOOLS[board.device.family][0]), design.commands

    def route(seed: int, poll: Callable[[], None]) -> Routing:
        folder = work.folder / str(seed)
        folder.mkdir()
        for name in NETLIST, *commands.inputs:
            os.link(work.folder / name, folder / name)
        limits: dict[str, Any] = work.limits() | {"on_poll": poll}
        routing = run_nextpnr(nextpnr, commands, synthesis, folder, seed=seed, **limits)
        if DELAYS not in commands.by_products:
            return replace(routing, clocks=name_clocks(routing.clocks, design.clocks))
        fastest = dict.fromkeys(design.clocks, max(design.clocks.values()))
        delays, name_of = Delays((folder / DELAYS).read_text("utf-8")), placed_namer(synthesis)
        clocks = (
            replace(clock, clock_mhz=design.clocks.get(clock.name, clock.clock_mhz))
            for clock in name_clocks(routing.clocks, fastest)
        )
        return replace(routing, clocks=tuple(bounded(each, delays, name_of) for each in clocks))

    return route


def name_clocks(clocks: Iterable[Clock], needed: Mapping[str, float]) -> tuple[Clock, ...]:
    """Give the `needed` clocks their names, and list them first.

    nextpnr works out each PLL's frequency itself, and silently takes 12 MHz for a clock that it
    knows nothing of. So each clock that the board needs must be there, at the right frequency.
    """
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
