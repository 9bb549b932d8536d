"""Boards: those described in this folder, and any other from a file of the same form."""

import os
import re
from pathlib import Path

from bishop_fpga.boards.board import BUS_BITS, Board, Sdram, Target
from bishop_fpga.boards.description import read_board
from bishop_hw.errors import InputError

__all__ = ["BOARDS", "BUS_BITS", "Board", "Sdram", "Target", "find_board"]

BOARDS = {path.stem: read_board(path) for path in sorted(Path(__file__).parent.glob("*.toml"))}


def find_board(name_or_path: str | os.PathLike[str]) -> Board:
    """The board of that name, however it is cased and hyphenated, or of that TOML file."""
    text = os.fspath(name_or_path)
    for name, board in BOARDS.items():
        if _letters(name) == _letters(text):
            return board
    if os.path.isfile(path := os.path.expanduser(text)):  # noqa: PTH111, PTH113 (take any name)
        return read_board(Path(path))
    raise InputError(f"Unknown board {text!r}. Give a TOML file or one of: {', '.join(BOARDS)}.")


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name).lower()
