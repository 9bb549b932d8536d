"""Targets, their Verilog and their bitstreams. No torch."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bishop.api.outputs import FOLDER, AnyPath, as_path, guarded
from bishop_fpga import flow
from bishop_fpga.boards import Target, find_board
from bishop_fpga.estimate import check_fit
from bishop_fpga.flow.workspace import REPORT, TIME_LIMIT
from bishop_hw import verilog
from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_hw.file_kinds import Kind

Settings = Mapping[str, object]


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
) -> list[Path]:
    """Write the Verilog of the accelerator, or of the unit `top`, into the folder `out`.

    "axi" as `top` is the IP core, with its driver and scripts. The top module is `bishop_<name>`.
    The Verilog is portable, unless `vendor` is "xilinx": then it instantiates 7-series cells.
    """
    target = find_target(board, config, settings)
    return verilog.generate(target.config, as_path(out), top, name, vendor)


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
) -> flow.SynthesisReport:
    """Build a board's bitstream. A config, a `family` or a unit as `top` stops after synthesis.

    It routes `seeds` seeds from `seed` on, `jobs` at a time, and keeps the best. A design that
    does not fit by estimate raises a CheckError at once, unless `force` is set.
    A missed clock is a result, not an error: see the report's `timing_met` and `check`.
    """
    target = find_target(board, config, settings)
    out = as_path(out)
    limit = TIME_LIMIT if time_limit is None else time_limit
    if target.board and family is None and top == "accelerator":
        clocked = target.board if clock_mhz is None else replace(target.board, clock_mhz=clock_mhz)
        if not force:
            check_fit(clocked)
        return flow.build_bitstream(
            clocked, out, seed=seed, seeds=seeds, jobs=jobs, time_limit=limit
        )
    if (clock_mhz, seeds, jobs) != (None, 1, None):
        raise InputError(
            "Synthesis alone has no clock, seeds or jobs. Leave them out, or route a whole board."
        )
    return flow.synthesize(target.config, family or "ecp5", out, top=top, time_limit=limit)
