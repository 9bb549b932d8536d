"""What the checks share."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path

from bishop_hw.config import Config
from bishop_hw.errors import CheckError
from bishop_sim.estimate import Memory, estimate_cycles
from bishop_sw.compiler import Program
from verification.cases import Case
from verification.configs import TINY
from verification.networks import Samples

Arguments = tuple[str, ...]
Check = Callable[[Path, Arguments], None]
"""Takes a simulator and more arguments for it. Raises CheckError if the accelerator is wrong."""


@cache
def compiled(case: Case, config: Config = TINY) -> tuple[Program, Samples]:
    """With a limit of cycles that is tight, so that a hang costs little."""
    program, samples = case.compiled(config)
    limit = 3 * estimated_cycles(program, case) + 5000
    return replace(program, executable=replace(program.executable, cycle_limit=limit)), samples


@cache
def estimated_cycles(program: Program, case: Case) -> int:
    return estimate_cycles(program, Memory(case.latency, 1 - case.stalls / 100)).cycles


def require(holds: bool, what: str) -> None:
    if not holds:
        raise CheckError(f"The accelerator is wrong: {what}.")
