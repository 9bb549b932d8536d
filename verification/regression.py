"""Runs programs on the fast harness, and compares every spike and logit with the golden model."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import hypothesis
from hypothesis import HealthCheck

from bishop_fpga import tools
from bishop_hw.config import Config
from bishop_hw.errors import CheckError, InputError
from bishop_hw.registers import Counter
from bishop_sim.compare import compare_run
from bishop_sim.monitor import Retired, read_run
from bishop_sim.program import timeline_of
from bishop_sim.system.design import MemorySettings
from bishop_sim.system.fast import simulate
from bishop_sw.compiler import Program
from verification.cases import Case, cases
from verification.networks import Samples

MOST_CYCLES = 250_000
"""Longer cases add time and little else."""


@dataclass(frozen=True)
class Checked:
    """One run that matched. `compared` counts its spikes and logits."""

    output: bytes
    counters: dict[Counter, int]
    compared: int
    retired: list[Retired]


def run_checked(
    program: Program,
    samples: Samples,
    memory: MemorySettings | None = None,
    simulator: Path | None = None,
) -> list[Checked]:
    """Run batch after batch with no reset between. A mismatch or a fault raises CheckError."""
    runs = []
    with tools.scratch_folder() as folder:
        log = folder / "monitor"
        with simulate(program.executable, memory, log, simulator) as system, log.open() as lines:
            for first in range(0, len(samples), program.batch):
                batch = samples[first : first + program.batch]
                outcome = system.run(program.pack(batch))
                logits = program.unpack(outcome.output)
                readouts = program.unpack_readouts(outcome.output)
                retired = read_run(lines)
                comparison = compare_run(program, batch, first, retired, logits, 0, readouts)
                if comparison.first:
                    raise CheckError(str(comparison.first))
                runs.append(Checked(outcome.output, outcome.counters, comparison.compared, retired))
    return runs


def search(
    config: Config,
    count: int,
    seed: int,
    passed: Callable[[Case, list[Checked]], object] = lambda *_: None,
    simulator: Path | None = None,
) -> None:
    """Run `count` different cases that the compiler accepts. A failure is shrunk, then raised."""

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    @hypothesis.given(cases(config))
    def matches_golden_model(case: Case) -> None:
        try:
            program, samples = case.compiled(config)
        except InputError:
            hypothesis.reject()
        hypothesis.assume(timeline_of(program).cycles <= MOST_CYCLES)
        passed(case, run_checked(program, samples, case.memory(config), simulator))

    matches_golden_model()
