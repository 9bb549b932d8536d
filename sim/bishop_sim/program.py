"""A compiled program on its target: the board that it names, and the time that it takes there.

The compiler lies below the boards and the timeline, so it knows neither.
"""

from dataclasses import dataclass, replace
from pathlib import Path

from bishop_fpga.boards import BOARDS, Board
from bishop_fpga.boards.description import restored_board
from bishop_hw.errors import InputError
from bishop_sim.estimate import Memory, Timeline, estimate_cycles
from bishop_sw import compiler
from bishop_sw.quantize.agreement import Agreement


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Program(compiler.Program):
    """Everything needed to run a model on one target, with its `estimated_cycles` for a run."""

    agreement: Agreement | None = None
    """With its float model, as `bishop.compile` measured it. The file does not keep it."""

    @staticmethod
    def load(path: Path | str) -> "Program":
        """A program of an older instruction set is lowered again, with a notice."""
        return timed(compiler.Program.load(path))


def timed(program: compiler.Program) -> Program:
    cycles = program.estimated_cycles or timeline_of(program).cycles
    return Program(**vars(replace(program, estimated_cycles=cycles)))


def timeline_of(program: compiler.Program) -> Timeline:
    return estimate_cycles(program, Memory.of(program.config, board_of(program)))


def for_board(program: compiler.Program, board: Board | None) -> compiler.Program:
    return replace(program, board=board.name, board_facts=board.to_dict()) if board else program


def board_of(program: compiler.Program) -> Board | None:
    """The board that `program` was compiled for, with any settings that were put on top."""
    if program.board_facts is not None:
        return restored_board(program.board_facts, program.config)
    if program.board is not None and program.board not in BOARDS:
        raise InputError(
            f"The program is for the unknown board {program.board!r}. Compile it again."
        )
    return replace(BOARDS[program.board], config=program.config) if program.board else None


def is_duplex(program: compiler.Program) -> bool:
    """Whether its memory reads and writes in the same cycle, as a board's block RAM does."""
    board = board_of(program)
    return board is not None and board.sdram is None
