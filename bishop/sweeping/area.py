"""A target's area: estimated at once, or by a step of synthesis or routing. No torch."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from amaranth.build import Platform

from bishop.sweeping.results import ESTIMATE, ROUTING, SYNTHESIS, Figures, merged, sourced
from bishop.sweeping.steps import Blob, Makers, Step
from bishop_fpga import flow, tools
from bishop_fpga.boards import Board, Target, find_board, platforms
from bishop_fpga.estimate import board_area, check_fit, estimate_area, shortages
from bishop_fpga.flow import Area
from bishop_fpga.flow.toolchains import TOOLS
from bishop_hw.config import Config
from bishop_hw.toml_files import read_toml

_CODE = (__name__, "bishop_hw", "bishop_fpga")


class Pins(NamedTuple):
    """What a board's file says of its platform, with the text of the platform's own file."""

    platform: str
    uart: dict[str, str]
    source: Blob | None

    @staticmethod
    def read(board_file: Path) -> "Pins":
        table = read_toml(board_file)
        file, _, name = table["platform"].rpartition(":")
        if not file.endswith(".py"):
            return Pins(table["platform"], table.get("uart", {}), None)
        source = Blob.of((board_file.parent / file).read_bytes())
        return Pins(f"pins.py:{name}", table.get("uart", {}), source)

    def load(self, folder: Path) -> Callable[[], Platform]:
        if self.source:
            (folder / "pins.py").write_bytes(self.source.data)
        return platforms.load(self.platform, folder, self.uart)


def family_of(target: Target, chosen: str | None) -> str:
    return chosen or (target.board.device.family if target.board else "ecp5")


def estimated(target: Target, family: str | None) -> Figures:
    """As in `bishop.estimate`, a `family` means the accelerator alone."""
    config, board = target
    whole = board_area(board) if board and not family else None
    return _figures(ESTIMATE, whole or estimate_area(config, family_of(target, family)))


def fit(board: Board) -> Figures:
    return sourced(ESTIMATE, fits=not shortages(board))


def synthesis_step(config: Config, family: str) -> Step:
    gateware = replace(config, memory_latency=Config.memory_latency)  # only simulations have one
    makers = Makers(_CODE, ("amaranth",), ("yosys",))
    return Step(_synthesize, makers, config=gateware, family=family)


def routing_step(board: Board, pins: Pins | None) -> Step:
    """A board without `pins` is one of ours."""
    programs = ("yosys", *TOOLS[board.device.family])
    makers = Makers(_CODE, ("amaranth", "amaranth-boards"), programs)
    return Step(_route, makers, board=replace(board, platform=None), pins=pins)


def _synthesize(config: Config, family: str) -> bytes:
    with tools.scratch_folder() as folder:
        report = flow.synthesize(config, family, folder)
    return json.dumps(_figures(SYNTHESIS, report.units)).encode()


def _route(board: Board, pins: Pins | None) -> bytes:
    check_fit(board)
    with tools.scratch_folder() as folder:
        platform = pins.load(folder) if pins else find_board(board.name).platform
        report = flow.build_bitstream(replace(board, platform=platform), folder)
    timing = sourced(ROUTING, fits=True, fmax_mhz=report.fmax_mhz, timing_met=report.timing_met)
    return json.dumps(merged(_figures(SYNTHESIS, report.units), timing)).encode()


def _figures(source: str, units: Mapping[str, Area]) -> Figures:
    by_unit = {name: vars(units[name]) for name in sorted(units)}
    return sourced(source, **vars(sum(units.values(), Area())), units=by_unit)
