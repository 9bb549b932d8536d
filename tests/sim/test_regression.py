"""The quick forms of the runs in docs/results/verification.md."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest

from bishop_hw.errors import CheckError, InputError
from bishop_hw.gateware.lib.ram import slice_depths
from bishop_sim.system.fast import build_simulator
from bishop_sim.verify import flip_weight
from rtl import DENSE_ONLY, SMALL, SPARSE_ONLY
from verification import coverage, mutation, regression, suite
from verification.cases import Case
from verification.configs import PAIRING, random_config
from verification.paths import PATHS, paths_of


@pytest.mark.parametrize(
    "config", [SMALL, DENSE_ONLY, SPARSE_ONLY], ids=["small", "dense", "sparse"]
)
def test_random_cases(config):
    seen = []
    regression.search(config, 15, config.channels, lambda case, program, runs: seen.append(runs))
    assert len(seen) == 15 and all(run.compared for runs in seen for run in runs)


def test_the_pairing_suite_takes_every_path_and_passes():
    programs = [suite.compiled(case, PAIRING)[0] for case in suite.CASES[PAIRING]]
    assert set().union(*map(paths_of, programs)) == set(PATHS)
    for check in suite.checks(PAIRING).values():
        check(build_simulator(PAIRING), ())


def test_a_plain_program_takes_none_of_the_paths():
    assert paths_of(Case(still=True).compiled(PAIRING)[0]) == set()


def test_cases_that_are_left_out_are_counted(monkeypatch):
    outcomes = []

    def quick(case, config):
        outcomes.append(case.steps % 3)
        if case.steps % 3 == 0:
            raise InputError("refused")
        return SimpleNamespace(cycles=regression.MOST_CYCLES + case.steps % 3 - 1), None

    monkeypatch.setattr(Case, "compiled", quick)
    monkeypatch.setattr(Case, "planned_cycles", lambda case, config: 0)
    monkeypatch.setattr(regression, "timeline_of", lambda program: program)
    monkeypatch.setattr(regression, "run_checked", lambda *arguments: [])
    left_out = regression.search(SMALL, 10, seed=0)
    assert outcomes.count(1) == 10
    assert left_out[regression.REFUSED] == outcomes.count(0) > 0
    assert left_out[regression.TOO_LONG] == outcomes.count(2) > 0


def test_a_long_case_is_known_without_its_instructions():
    config, short = random_config(1), Case(blocks=("mlp",), steps=1, shape=(1, 2, 2))
    cycles = regression.timeline_of(short.compiled(config)[0]).cycles
    assert 0.5 < short.planned_cycles(config) / cycles < 2
    assert Case(seed=66, blocks=("synapse",), steps=256).planned_cycles(config) > 10**7


def test_a_failing_case_is_shrunk(monkeypatch):
    program, samples = Case().compiled(SMALL)
    with pytest.raises(CheckError, match="first differs"):
        regression.run_checked(flip_weight(program), samples)

    def quick(case, config):
        if case.steps > 6:
            raise CheckError("planted")
        return program, samples

    monkeypatch.setattr(Case, "compiled", quick)
    monkeypatch.setattr(Case, "planned_cycles", lambda case, config: 0)
    monkeypatch.setattr(regression, "run_checked", lambda *arguments: [])
    with pytest.raises(CheckError) as failure:
        regression.search(SMALL, 30, seed=0)
    assert re.search(r"(?s)steps=7,.*shape=\(1, 1, 1\).*stalls=0", "".join(failure.value.__notes__))


def test_the_soak_varies_every_setting():
    configs = [random_config(seed) for seed in range(20)]
    for name in SMALL.to_dict():
        values = {getattr(config, name) for config in configs}
        assert len(values) >= (2 if name == "column_bits" else 3), name
    pairing = [config for config in configs if config.tile_groups > 1]
    assert len(pairing) >= 7 and {config.tokens for config in pairing} == {1, 2, 4}
    assert 10 <= sum(bool(config.pool_words) for config in configs) < len(configs)
    assert sum(len(slice_depths(config.stream_words)) > 1 for config in configs) >= 4


@pytest.mark.long
def test_the_suite_passes_and_meets_the_coverage_plan():
    measured = coverage.measure()
    assert measured.missed_points == []
    assert measured.share >= coverage.TARGET and len(measured.lines) > 5000


def test_the_plan_names_the_points():
    plan = (Path(__file__).parents[2] / "docs/reference/coverage-plan.md").read_text()
    assert sorted(re.findall(r"`([a-z_]+)`", plan.partition("| Area")[2])) == sorted(
        coverage.POINTS
    )


MUTATED = r"""
module \top.engines.dense (a, b, y);
  output y;
  assign \$1  = a & (* src = "/x/dense.py:7" *) b;
  assign unread = a & b;
  assign y = late;
  always @(posedge clk)
    held <= \$2 ;
  always @(posedge clk)
    late <= \$3 ;
  always @* begin
    \$2  = held;
    if (\$1 ) begin
      \$2  = 1'h1;
    end
    if (engines_rst) begin
      \$2  = 1'h0;
    end
    if (rst) begin
      \$2  = 1'h0;
    end
  end
  always @* begin
    \$3  = late;
    \$3  = held;
    if (rst) begin
      \$3  = 1'h0;
    end
  end
endmodule
""".splitlines()


def test_faults_go_behind_a_switch_and_only_where_they_can_show():
    faults = list(mutation.possible_faults(MUTATED))
    assert [fault.change for fault in faults] == [
        r"& becomes | in `assign \$1  = a & b;` of dense.py:7",
        "`held` loses its reset",
        r"never taken in `if (\$1 ) begin`",
    ]
    text = mutation.planted(MUTATED, faults)
    assert r"\$1  = (mutation::fault == 0) ? (a | b) : (a & b);" in text
    assert text.count("if (!(mutation::fault == 1) && ") == 2
