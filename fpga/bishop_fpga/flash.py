"""Loads a bitstream into a board, through openFPGALoader."""

import json
import shlex
from pathlib import Path
from typing import NamedTuple

from bishop_fpga import tools
from bishop_fpga.boards import Board
from bishop_fpga.flow.workspace import REPORT
from bishop_hw.errors import InputError, ToolError

TOOL = "openFPGALoader"
TIME_LIMIT = 600
_SUFFIXES = {"ecp5": ".bit", "gowin": ".fs"}


class Destination(NamedTuple):
    """What loading needs to know of a board."""

    name: str
    family: str
    programmer: tuple[str, ...]

    @staticmethod
    def of(board: Board) -> "Destination":
        return Destination(board.name, board.device.family, board.programmer)

    def on_cable(self, cable: str) -> "Destination":
        """Given both, openFPGALoader takes the cable in place of the board's own."""
        words = self.programmer
        named = {
            at + n for at, word in enumerate(words) if word in ("-c", "--cable") for n in (0, 1)
        }
        kept = (word for at, word in enumerate(words) if at not in named)
        return self._replace(programmer=(*kept, "--cable", cable))


def find_bitstream(place: Path, board: Board | None) -> tuple[Path, Destination]:
    """`place` is a bitstream, or the folder that `synth` wrote. Its report names the board."""
    if not place.exists():
        raise InputError(f"{place} does not exist. Build it with `bishop synth --board NAME`.")
    reported = _reported_board(place if place.is_dir() else place.parent)
    if not (chosen := Destination.of(board) if board else reported):
        raise InputError(f"No {REPORT} says which board {place} is for. Give --board.")
    if reported and reported.name != chosen.name:
        raise InputError(
            f"{place} was built for {reported.name}, not {chosen.name}. Build it again."
        )
    suffix = _SUFFIXES.get(chosen.family, ".bit")
    bitstream = place / f"bishop{suffix}" if place.is_dir() else place
    if not (bitstream.is_file() and bitstream.suffix == suffix):
        raise InputError(
            f"{bitstream} is not a {suffix} bitstream. `bishop synth` writes one if timing is met."
        )
    return bitstream, chosen


def _reported_board(folder: Path) -> Destination | None:
    try:
        report = json.loads((folder / REPORT).read_bytes())
        programmer = tuple(map(str, report.get("programmer", ())))
        found = Destination(str(report["board"]), report["family"], programmer)
        return found if found.family in _SUFFIXES else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None


def command(board: Destination, bitstream: Path, *, persistent: bool = False) -> list[str]:
    if not board.programmer:
        raise InputError(
            f"The file of {board.name} does not say how {TOOL} reaches it. Add a line such as "
            'programmer = ["--board", "ulx3s"], and give that file as --board.'
        )
    file = f"./{bitstream}" if str(bitstream).startswith("-") else str(bitstream)
    return [TOOL, *board.programmer, *(["--write-flash"] if persistent else []), file]


def flash(board: Destination, bitstream: Path, *, persistent: bool = False) -> None:
    _, *arguments = typed = command(board, bitstream.absolute(), persistent=persistent)
    try:
        tool = tools.find(TOOL)
    except ToolError as error:
        raise ToolError(f"{error} Then run: {shlex.join(typed)}") from None
    with tools.scratch_folder() as folder:
        tool.run(arguments, cwd=folder, log=folder / f"{TOOL}.log", time_limit=TIME_LIMIT)
