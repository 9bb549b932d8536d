"""The accelerator's line coverage, and the functional points of docs/reference/coverage-plan.md."""

import re
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from bishop_fpga import tools
from bishop_hw import isa
from bishop_hw.config import Config
from bishop_hw.isa import Engine, Fold, Opcode
from bishop_sim.system.design import cached_sources
from bishop_sim.system.fast import build_simulator
from verification import suite
from verification.configs import PAIRING, TINY
from verification.paths import PATHS, paths_of

TARGET = 0.95

# `{name}` is a signal inside the accelerator's engines.
_TINY_POINTS = {
    "three_engines_at_once": (
        "{load.word_running} && {generator.loop_running} && {store.word_running}"
    ),
    "compute_waits_for_load": "{compute_sequencer.waits}[0]",
    "compute_waits_for_store": "{compute_sequencer.waits}[2]",
    "load_waits_for_compute": "{load_sequencer.waits}[1]",
    "load_waits_for_store": "{load_sequencer.waits}[2]",
    "compute_starved": "{compute_sequencer.starved} && {compute_sequencer.retired} != 0",
    "all_bursts_in_flight": "{port.owed_number} == 4",
    "read_data_stalled": "system.read_data_valid && !system.read_data_ready",
    "write_data_stalled": "system.write_data_valid && !system.write_data_ready",
    "load_loses_buffer": "{load.enable} != 0 && !{load.written}",
    "store_queue_full": "!{store.room_available}",
    "scanner_queue_full": "!{scanner.bundles_available}",
    "both_cores_at_once": "{dense.issued} != 0 && {sparse.active_0} != 0",
    "dense_lane_full": "!{dense.picker_0.queue.room_available}",
    "sparse_lane_full": "!{sparse.picker_0.queue.room_available}",
    "dense_blocked": "{dense.blocked}",
    "sparse_blocked": "{sparse.blocked}",
    "bucket_full": "{sparse.buckets_0.count_0} == 32",
    "query_slots_full": "!{attention.slots_available}",
    "query_dropped": "{attention.ends_query} && !{attention.verdicts.i__payload}",
    "short_key_group": "{attention.adding_1} && {attention.absent_1} != 0",
    "scaled_value_saturates": "{generator.scaler.scaled_0_huge_1}[0] && {generator.value_9_0}",
    "membrane_saturates": "{generator.neurons.neuron_0_3_membrane} == 18'h1FFFF",
    "equal_scores": (
        "{selector.ranker.busy} && $stable({selector.ranker.key}[21:6])"
        " && $changed({selector.ranker.key})"
    ),
    "illegal_instruction": "system.accelerator.control.stop && {compute_sequencer.illegal}",
    "read_out_of_range": "{port.read_guard.fault}",
    "write_out_of_range": "{port.write_guard.fault}",
    "stop_with_bursts_out": "system.accelerator.control.stop && {port.owed_present}",
}
_PAIRING_POINTS = {
    "token_waits_for_membranes": (
        "{generator.loop_running} && {generator.i__valid} && !{generator.i__ready}"
    ),
    "paired_tile_blocked": "{dense.blocked} && {dense.paired}",
}
RTL_POINTS = {TINY: _TINY_POINTS, PAIRING: _PAIRING_POINTS}


def _is(opcode: Opcode) -> Callable[[isa.Instruction], bool]:
    return lambda each: each.opcode == opcode


COMPUTE_POINTS: dict[str, Callable[[isa.Compute], bool]] = {
    **{f"opcode_{opcode.name.lower()}": _is(opcode) for opcode in isa.OPCODES[Engine.COMPUTE]},
    "ecp_bundle_over_chunks": lambda each: (
        isinstance(each, isa.OnHead) and 1 << each.bundle_steps > TINY.steps
    ),
    "gather_the_rest": lambda each: isinstance(each, isa.Gather) and each.rest,
}
DRAIN_POINTS: dict[str, Callable[[isa.Draining], bool]] = {
    "padding": lambda each: each.scan.first_row < 0 and each.scan.first_column < 0,
    "stride": lambda each: each.drain.tokens > 1 and each.drain.one_token and each.scan.columns > 1,
    "short_last_tile": lambda each: (
        not each.drain.one_token and each.drain.last_tokens < TINY.tokens
    ),
    "short_last_chunk": lambda each: each.drain.chunks > 1 and each.drain.last_steps < TINY.steps,
    "several_passes": lambda each: each.opcode == Opcode.CONVOLVE and each.drain.parts > 1,
    "split_reduction": lambda each: each.drain.resume and each.drain.suspend,
    "signed_planes": lambda each: each.drain.signed,
    "fold_bits": lambda each: each.drain.fold == Fold.BITS,
    "fold_sum": lambda each: each.drain.fold == Fold.SUM,
    "max_pool": lambda each: each.drain.maximum,
    "residual_in_place": lambda each: (
        each.drain.residual.enable and each.drain.residual == each.drain.stream
    ),
    "subtractive_reset": lambda each: each.drain.neurons.subtractive,
    "membranes_continued": lambda each: each.drain.neurons.continued,
    "step_scaled": lambda each: each.drain.one_step and each.drain.fold == Fold.NONE,
    "step_leaked": lambda each: each.drain.one_step and each.drain.fold == Fold.SUM,
    "bit_planes": lambda each: each.drain.neurons.one_bit,
}
TRANSFER_POINTS: dict[str, Callable[[isa.Move], bool]] = {
    "nibbles": lambda each: each.nibbles,
    "transfer_in_three_dimensions": lambda each: each.rows > 1 and each.planes > 1,
    "transfer_of_many_bursts": lambda each: each.run_words > 64,
}
POINTS = (*_TINY_POINTS, *_PAIRING_POINTS, *COMPUTE_POINTS, *DRAIN_POINTS, *TRANSFER_POINTS, *PATHS)


@dataclass(frozen=True)
class Coverage:
    """`lines` counts Verilator's line and branch points in the accelerator, by module and place."""

    lines: Counter[tuple[str, str]]
    points: Counter[str]

    @property
    def share(self) -> float:
        return sum(map(bool, self.lines.values())) / len(self.lines)

    @property
    def missed_points(self) -> list[str]:
        return [name for name in POINTS if not self.points[name]]


def measure() -> Coverage:
    """Runs every check of the suite, which must pass."""
    coverage = Coverage(Counter(), Counter())
    for config in suite.CONFIGS.values():
        coverage.points.update(_instruction_points(config))
        _simulate(config, coverage)
    return coverage


def _simulate(config: Config, coverage: Coverage) -> None:
    simulator = build_simulator(config, _monitors(config), ["--coverage-line", "--coverage-user"])
    ((file, verilog),) = cached_sources(config).items()
    # Yosys begins each `always @*` with an empty `if` that is never taken.
    guards = {n for n, line in enumerate(verilog.splitlines(), 1) if "begin end" in line}
    with tools.scratch_folder() as folder:
        for check in suite.checks(config).values():
            check(simulator, (f"+coverage={folder / 'counts'}",))
        for data in folder.iterdir():
            for fields, count in _read_counts(data):
                module = fields["page"].partition("/")[2]
                counted = fields["f"] == file and int(fields["l"]) not in guards
                if fields["page"].startswith("v_user"):
                    coverage.points[fields["o"]] += count
                elif counted and suite.is_subject(config, module.split(".")[1:]):
                    place = f"{config.fingerprint:x} line {fields['l']}:{fields['n']} {fields['o']}"
                    coverage.lines[module, place] += count


def _monitors(config: Config) -> dict[str, str]:
    def reference(match: re.Match[str]) -> str:
        return "system.accelerator.engines" + "".join(f".\\{step} " for step in match[1].split("."))

    covers = "".join(
        f"  {name}: cover property (@(posedge clk) !rst && running && "
        f"{re.sub('{(.*?)}', reference, test)});\n"
        for name, test in RTL_POINTS[config].items()
    )
    module = f"module points (input clk, rst, running);\n{covers}endmodule\n"
    return {"points.sv": f"{module}bind system points points (.*);\n"}


def _instruction_points(config: Config) -> Counter[str]:
    hits = Counter[str]()
    for case in suite.CASES[config]:
        program = suite.compiled(case, config)[0]
        hits.update(paths_of(program))
        for each in (each for engine in Engine for each in program.instructions(engine)):
            if isinstance(each, isa.Compute):
                hits.update(name for name, test in COMPUTE_POINTS.items() if test(each))
            if isinstance(each, isa.Draining):
                hits.update(name for name, test in DRAIN_POINTS.items() if test(each))
            if isinstance(each, isa.Move):
                hits.update(name for name, test in TRANSFER_POINTS.items() if test(each))
    return hits


def _read_counts(path: Path) -> list[tuple[dict[str, str], int]]:
    return [
        (dict(field.split("\2") for field in key.split("\1")[1:]), int(count))
        for key, count in re.findall(r"^C '(.*)' (\d+)$", path.read_text(), re.M)
    ]


def main() -> None:
    coverage = measure()
    print(*(f"{coverage.points[name]:>12,}  {name}" for name in POINTS), sep="\n")
    missed = Counter(module for (module, _), count in coverage.lines.items() if not count)
    print(*(f"{count:>12}  missed in {module}" for module, count in missed.most_common()), sep="\n")
    print(
        f"{len(POINTS) - len(coverage.missed_points)} of {len(POINTS)} functional points were hit."
    )
    print(f"Line coverage is {coverage.share:.1%} of {len(coverage.lines):,} lines and branches.")
    sys.exit(bool(coverage.missed_points) or coverage.share < TARGET)


if __name__ == "__main__":
    main()
