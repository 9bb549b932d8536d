"""Runs programs on the fast harness, and compares every spike and logit with the golden model."""

from collections import Counter as Tally
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import hypothesis
from hypothesis import HealthCheck

from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_sim.backends import HardwareRun, Rtl
from bishop_sim.program import timeline_of
from bishop_sim.system.design import MemorySettings
from bishop_sw.compiler import Program
from verification.cases import Case, cases
from verification.networks import Samples

MOST_CYCLES = 250_000
"""Longer cases add time and little else."""
_PLAN_ERROR = 4
"""A wide margin, so that the rough plan spares only the work of scheduling a hopeless case."""
REFUSED, TOO_LONG = "refused by the compiler", "skipped as too long"


def run_checked(
    program: Program,
    samples: Samples,
    memory: MemorySettings | None = None,
    simulator: Path | None = None,
) -> list[HardwareRun]:
    """Run batch after batch with no reset between. A mismatch or a fault raises CheckError."""
    rtl = Rtl(layers=True, memory=memory or MemorySettings(), simulator=simulator)
    return rtl.checked(program, samples)


def search(
    config: Config,
    count: int,
    seed: int,
    passed: Callable[[Case, Program, list[HardwareRun]], object] = lambda *_: None,
    simulator: Path | None = None,
) -> Tally[str]:
    """Run `count` different cases. A failure is shrunk, then raised.

    Returns how many more were drawn, and were REFUSED or TOO_LONG.
    """
    left_out = Tally({REFUSED: 0, TOO_LONG: 0})

    def leave_out(reason: str) -> NoReturn:
        left_out[reason] += 1
        hypothesis.reject()

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @hypothesis.given(cases(config))
    def matches_golden_model(case: Case) -> None:
        try:
            if case.planned_cycles(config) > _PLAN_ERROR * MOST_CYCLES:
                leave_out(TOO_LONG)
            program, samples = case.compiled(config)
        except InputError:
            leave_out(REFUSED)
        if timeline_of(program).cycles > MOST_CYCLES:
            leave_out(TOO_LONG)
        passed(case, program, run_checked(program, samples, case.memory(config), simulator))

    matches_golden_model()
    return left_out
