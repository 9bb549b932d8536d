"""Plants random faults in the accelerator's Verilog, and counts those that the suite catches.

All faults go into one simulator, each behind a switch, so there is a single build. A fault changes
one operator, one condition or one reset of the generated Verilog. Each unit gets an equal share.
"""

import argparse
import random
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from amaranth.back import verilog

from bishop_fpga.flow.area import unit_of
from bishop_hw.config import Config
from bishop_hw.errors import CheckError
from bishop_hw.gateware.accelerator import Accelerator
from bishop_hw.verilog import tidied, top_name, without_initial_values
from bishop_sim.system.fast import build_simulator
from verification import dataflow, suite

TARGET = 0.95
_SWAPS = {"&": "|", "|": "&", "^": "|", "+": "-", "-": "+", "*": "+", "==": "!=", "!=": "=="}
_SWAPS |= {"<": "<=", "<=": "<", ">": ">=", ">=": ">"}
_SOURCE = re.compile(r'\(\* src = "(?:[^"]*/)?([^"/]*)" \*\) ?')
_ASSIGNMENT = re.compile(r"  assign (.+?) = (.*);")
_RESET = re.compile(r" +if \((\w*rst|reset)\) begin")
_SWITCH = """package mutation;
  function automatic int asked();
    int number = -1;
    void'($value$plusargs("fault=%d", number));
    return number;
  endfunction
  int fault = asked();
endpackage
"""


@dataclass(frozen=True)
class Fault:
    """`planted` has lines of the Verilog, by number, with the fault behind the switch `FAULT`."""

    module: str
    change: str
    planted: dict[int, str]

    @property
    def instances(self) -> list[str]:
        return re.split(r"\.|__", self.module)[1:]

    def __str__(self) -> str:
        return f"{'.'.join(self.instances) or 'the top'}: {self.change}"


def possible_faults(marked: list[str]) -> Iterator[Fault]:
    lines = [_SOURCE.sub("", line) for line in marked]
    for module in dataflow.modules(lines):
        for statement in module.live_statements():
            # The port's registers have two resets, and lose both.
            resets = [n for n in statement.lines if _RESET.fullmatch(lines[n])]
            if resets and (register := module.register_kept_by(statement)):
                dead = {n: lines[n].replace("(", "(!FAULT && ") for n in resets}
                yield Fault(module.name, f"`{register}` loses its reset", dead)
            for n in (n for n in statement.lines if n not in resets):
                source = f" of {found[1]}" if (found := _SOURCE.search(marked[n])) else ""
                for change, line in _mutants(lines[n]):
                    yield Fault(module.name, f"{change} in `{lines[n].strip()}`{source}", {n: line})


def _mutants(line: str) -> Iterator[tuple[str, str]]:
    if condition := re.fullmatch(r"( +if \()(.+)(\) begin)", line):
        yield "never taken", f"{condition[1]}!FAULT && {condition[2]}{condition[3]}"
    if not (assignment := _ASSIGNMENT.fullmatch(line)):
        return
    target, value = assignment.groups()
    if value.endswith("+ 1'h0"):  # taking 0 away is no fault
        return
    variants = [
        (f"{match[1]} becomes {_SWAPS[match[1]]}", match.start(1), match.end(1), _SWAPS[match[1]])
        for match in re.finditer(r"(?<=\S) +([&|^+*<>=!-]=?) ", value)
        if match[1] in _SWAPS
    ]
    if value[0] in "~!":
        variants = [("an inversion is lost", 0, 1, "" if value[0] == "~" else "|")]
    elif value[0] in "&|":
        variants = [("all and any change places", 0, 1, _SWAPS[value[0]])]
    elif " ? " in value:
        variants = [("a choice is inverted", 0, 0, "!")]
    for change, start, end, text in variants[:1]:
        yield (
            change,
            f"  assign {target} = FAULT ? ({value[:start]}{text}{value[end:]}) : ({value});",
        )


def choose(faults: list[Fault], count: int, seed: int) -> list[Fault]:
    draw, by_unit = random.Random(seed), defaultdict(list)
    for fault in draw.sample(faults, len(faults)):
        by_unit[unit_of(fault.instances)].append(fault)
    turns = [
        (place, unit, fault) for unit, own in by_unit.items() for place, fault in enumerate(own)
    ]
    return [fault for *_, fault in sorted(turns, key=lambda turn: turn[:2])[:count]]


def planted(lines: list[str], faults: list[Fault], switch: str = _SWITCH) -> str:
    lines = [_SOURCE.sub("", line) for line in lines]
    for number, fault in enumerate(faults):
        for place, line in fault.planted.items():
            lines[place] = line.replace("FAULT", f"(mutation::fault == {number})")
    return switch + "\n".join(lines)


def first_failure(config: Config, simulator: Path, fault: int) -> str | None:
    for name, check in suite.checks(config).items():
        try:
            check(simulator, (f"+fault={fault}",))
        except CheckError:
            return name
    return None


def report(number: int, fault: Fault, catcher: str | None) -> None:
    print(f"{number:4} {fault}; {f'caught by {catcher}' if catcher else 'SURVIVED'}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", choices=suite.CONFIGS, default="tiny")
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", help="run just these of the faults")
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()

    top, config = top_name("accelerator"), suite.CONFIGS[args.config]
    text = verilog.convert(Accelerator(config), name=top, emit_src=True)
    lines = without_initial_values(tidied(text, top)).splitlines()
    possible = [f for f in possible_faults(lines) if suite.is_subject(config, f.instances)]
    faults = choose(possible, args.faults, args.seed)
    simulator = build_simulator(config, {f"{top}.v": planted(lines, faults)})
    if failure := first_failure(config, simulator, -1):
        sys.exit(f"The check {failure!r} fails with no fault planted.")

    numbers, caught = args.only or range(len(faults)), 0
    with ProcessPoolExecutor(args.jobs) as pool:
        failures = pool.map(partial(first_failure, config, simulator), numbers)
        for number, failure in zip(numbers, failures, strict=True):
            caught += bool(failure)
            report(number, faults[number], failure)
    print(f"Caught {caught} of {len(numbers)} faults, drawn from {len(possible):,}.")
    sys.exit(caught < TARGET * len(numbers))


if __name__ == "__main__":
    main()
