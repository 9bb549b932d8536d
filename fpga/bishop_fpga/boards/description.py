"""Reads a board from its TOML file, or from what a program kept of it."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from bishop_fpga.boards import platforms
from bishop_fpga.boards.board import Board, Sdram
from bishop_fpga.devices import find_device
from bishop_fpga.sdram.chip import SDRAM_256_MBIT, Chip
from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_hw.toml_files import Line, Number, between, checked, naming, read_toml, table_of

_CHIP = {
    "row_bits": between(int, 11, 13),
    "column_bits": between(int, 8, 10),
    "power_up_refreshes": between(int, 2, 8),
    **{name: between(float, 1, 1e9) for name in vars(SDRAM_256_MBIT) if name.startswith("t_")},
}
_SHARED = {"name": Line, "clock_mhz": Number, "baud": int}
_CLOCKING = {"clock_mhz": Number, "lead_ns": Number}
# A file leaves the chip's width and banks to the platform's pins.
_KEPT_CHIP = table_of(**_CHIP, data_bits=Literal[16, 32], banks=Literal[2, 4])
_KEPT = table_of(
    "clock_mhz", "device", **_SHARED, device=str, sdram=table_of(**_CLOCKING, chip=_KEPT_CHIP)
)
_FILE = table_of(
    "clock_mhz", "platform", "config", **_SHARED, platform=str, programmer=str | list[str],
    placement_density=Number, uart=table_of("rx", "tx", rx=str, tx=str), config=dict,
    sdram=table_of(**_CLOCKING, chip=table_of(**_CHIP)), ddr3=Line,
)  # fmt: skip


def read_board(path: Path) -> Board:
    values = read_toml(path)
    with naming(path):
        table = checked({"name": path.stem} | values, _FILE)
        make_platform = platforms.load(table["platform"], path.parent, table.get("uart", {}))
        platform = make_platform()
        with naming("config"):
            config = Config.from_table(table["config"])
        board = Board(
            **_shared(table, platforms.sdram_chip(platform)),
            device=find_device(platforms.device_name(platform)),
            platform=make_platform,
            config=config,
            placement_density=table.get("placement_density"),
            programmer=_arguments(table.get("programmer", "")),
            ddr3=table.get("ddr3"),
        )
        platforms.check_pins(platform, board)
    return board


def _arguments(given: list[str] | str) -> tuple[str, ...]:
    """A list of them, or one line as a shell would take it."""
    try:
        return tuple(shlex.split(given) if isinstance(given, str) else given)
    except ValueError as error:
        raise InputError(f"'programmer' cannot be split: {error}. Give a list.") from error


def restored_board(kept: Mapping[str, Any], config: Config) -> Board:
    """The inverse of `Board.to_dict`."""
    with naming("The program's board"):
        present = {key: value for key, value in kept.items() if value is not None}
        table = checked({"name": "board"} | present, _KEPT)
        device = find_device(table["device"])
        return Board(**_shared(table, SDRAM_256_MBIT), device=device, platform=None, config=config)


def _shared(table: dict[str, Any], chip: Chip) -> dict[str, Any]:
    shared = {key: table[key] for key in _SHARED if key in table}
    if (sdram := table.get("sdram")) is not None:
        shared["sdram"] = Sdram(**sdram | {"chip": replace(chip, **sdram.get("chip", {}))})
    return shared
