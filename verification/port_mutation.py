"""Plants random faults around the accelerator, and counts those that the tests catch.

The subjects are the AXI wrapper, the SDRAM controller and the serial link. Their tests run as they
are, but each Verilator build gets the Verilog with the faults, and the environment switches one on.
"""

import argparse
import multiprocessing
import os
import random
import re
import signal
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import pytest

from bishop_fpga import tools
from bishop_sim import verilator
from verification.mutation import TARGET, planted, possible_faults, report

_VARIABLE = "BISHOP_FAULT"
_SWITCH = f"""package mutation;
  int fault = $c32("atoi(getenv(\\"{_VARIABLE}\\"))");
endpackage
"""
_PATIENCE = 3
"""Tests that take this many times as long as they do with no fault have caught a hang."""
_AXI_BENCH = "tests/ip/test_axi.py::test_between_the_axi_models"


@dataclass(frozen=True)
class Subject:
    """The modules whose names match, in the first design that the tests build."""

    modules: str
    tests: Sequence[str]


SUBJECTS = {
    "axi": Subject(
        r"bishop_axi(?!__accelerator).*",
        [f"{_AXI_BENCH}[32]", "tests/ip/test_axi.py::test_the_c_driver_runs_the_verilated_core"],
    ),
    "widener": Subject(r"bishop_axi__axi_resizer.*", [f"{_AXI_BENCH}[32-as-256]"]),
    "narrower": Subject(r"bishop_axi__axi_resizer.*", [f"{_AXI_BENCH}[128-as-32]"]),
    "sdram": Subject(r"bench\.controller.*", ["tests/board/test_sdram.py", "-k", "not 32_bits"]),
    "link": Subject(r"system_pins\.system\.link.*", ["tests/board/test_driver.py"]),
}


def passes(subject: Subject, build: Callable[..., Path], fault: int, seconds: float | None) -> bool:
    """Runs the subject's tests in a process of their own, with `build` in the place of ours."""

    def run() -> None:
        os.setsid()
        os.environ[_VARIABLE] = str(fault)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        with mock.patch.object(verilator, "build", build):
            sys.exit(pytest.main(["-x", "-p", "no:cacheprovider", *subject.tests]))

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join(seconds)
    with suppress(ProcessLookupError):  # the simulators too
        os.killpg(process.pid or 0, signal.SIGKILL)
    process.join()
    return process.exitcode == 0


def verilog_of(subject: Subject) -> str:
    with tools.scratch_folder() as folder:

        def keep(sources: Mapping[str, str], *_: Any) -> Path:
            for text in sources.values():
                if re.search(rf"(?m)^module \\?{subject.modules}", text):
                    (folder / "subject.v").write_text(text, "utf-8")
            pytest.exit("Only the sources were wanted.")

        passes(subject, keep, -1, None)
        return (folder / "subject.v").read_text("utf-8")


def hunt(subject: Subject, count: int, seed: int, only: Sequence[int] | None) -> list[bool]:
    """Whether each fault was caught."""
    text, build = verilog_of(subject), verilator.build
    lines = text.splitlines()
    possible = [f for f in possible_faults(lines) if re.fullmatch(subject.modules, f.module)]
    faults = random.Random(seed).sample(possible, min(count, len(possible)))
    faulty = planted(lines, faults, _SWITCH)

    def with_faults(sources: Mapping[str, str], *rest: Any) -> Path:
        return build({name: faulty if its == text else its for name, its in sources.items()}, *rest)

    for _ in "building", "timing":
        start = time.monotonic()
        if not passes(subject, with_faults, -1, None):
            sys.exit(f"{' '.join(subject.tests)} fails with no fault planted.")
    seconds, caught = _PATIENCE * (time.monotonic() - start), []
    for number in only or range(len(faults)):
        caught.append(not passes(subject, with_faults, number, seconds))
        report(number, faults[number], "its tests" if caught[-1] else None)
    print(f"Caught {sum(caught)} of {len(caught)} faults, drawn from {len(possible):,}.")
    return caught


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--subjects", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--faults", type=int, default=20, help="in each subject")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", help="run just these of the faults")
    args = parser.parse_args()

    caught = []
    for name in args.subjects:
        print(f"{name}:", flush=True)
        caught += hunt(SUBJECTS[name], args.faults, args.seed, args.only)
    sys.exit(sum(caught) < TARGET * len(caught))


if __name__ == "__main__":
    main()
