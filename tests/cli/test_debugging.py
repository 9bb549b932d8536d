"""Waveforms, one unit's bench on a program, and the files for another flow."""

import json
import re
import shlex
from collections import Counter
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import bishop
from bishop_fpga import tools
from bishop_hw.file_kinds import Kind, kind_of
from bishop_sim.benches.run import BENCHES
from bishop_sim.verify_unit import verify_unit
from verification.cases import Case
from verification.configs import LEAST, PAIRING, TINY
from verification.netlists import EVERY_UNIT


def test_a_mismatch_offers_the_window_that_shows_it(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    program, samples = Case(seed=1, blocks=("mlp",), shape=(3, 6, 5), still=True).compiled(LEAST)
    program.save(tmp_path / "my program")
    np.save("x.npy", samples)
    failed = cli("verify", "my program", "--data", "x.npy", "--flip-weight", code=1)
    cycle, (first, last) = failed["first"]["cycle"], failed["window"]
    assert first <= cycle <= last
    _, *command = shlex.split(failed["error"].partition("To see it: ")[2])
    assert cli(*command, "--scope", "generator", code=1)["first"] == failed["first"]
    assert kind_of(tmp_path / "mismatch.fst") == Kind.WAVEFORM
    header = (tmp_path / "mismatch.fst").read_bytes()
    times = [int.from_bytes(header[at : at + 8], "big") for at in (9, 17)]
    assert times == [10_000 * first, 10_000 * (last + 1)]


def test_a_waveform_keeps_to_its_cycles_and_scope(cli, tiny, tmp_path):
    command = [
        "verify",
        tiny.plain,
        "--data",
        tiny.data,
        "--top",
        "dense",
        "--junit",
        tmp_path / "j.xml",
    ]
    cli(*command, "--waveform", tmp_path / "w.vcd", "--cycles", "100:1,20", "--scope", "picker_0")
    text = (tmp_path / "w.vcd").read_text()
    times = [int(time) for time in re.findall(r"^#(\d+)", text, re.M)]
    assert (times[0], times[-1]) == (1_000_000, 1_210_000)
    assert set(re.findall(r"\$scope module (\w+) \$end\s+\$var", text)) == {"picker_0", "queue"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cycles", "5:9"], "Give --waveform"),
        (["--waveform", "w.fst", "--cycles", "9:5"], "the earlier one first"),
        (["--waveform", "w.fst", "--cycles", "5-9"], "not FROM:TO"),
        (["--waveform", "w.ghw"], "FST or VCD"),
        (["--waveform", "w.fst", "--scope", "desne"], "Did you mean dense"),
        (["--waveform", "w.fst", "--scope", "queue"], "Several instances"),
        (["--top", "axi"], "no bench of 'axi'"),
        (["--top", "selector"], "No layer of the program uses the selector"),
        (["--top", "dense", "--layer", "nose"], "bench has no layer 'nose'"),
        (["--top", "scanner", "--flip-weight"], "has no weights"),
        (["--layer", "head"], "Give a unit as --top"),
    ],
)
def test_a_mistake_is_named(cli, tiny, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    assert message in cli("verify", tiny.plain, "--data", tiny.data, *options, code=2)["error"]


def test_a_units_bench_writes_junit_and_can_fail(cli, tiny, tmp_path):
    command = ["verify", tiny.plain, "--data", tiny.data, "--top", "dense", "--layer", "head"]
    facts = cli(*command)
    assert (facts["layers"], facts["mismatches"]) == (["head"], 0)
    cases = ElementTree.parse(facts["junit"]).findall(".//testcase")
    assert len(cases) == facts["tests"] and "head" in cases[0].get("name")
    failed = cli(*command, "--flip-weight", "--junit", tmp_path / "j.xml", code=1)
    assert "values differ" in failed["error"]
    assert ElementTree.parse(tmp_path / "j.xml").findall(".//failure")


@pytest.mark.parametrize(
    ("config", "unit"),
    [*((TINY, unit) for unit in BENCHES), (PAIRING, "dense")],
    ids=[*BENCHES, "dense-paired"],
)
def test_each_unit_passes_on_the_layers_of_a_program(config, unit):
    case = replace(EVERY_UNIT, weight_bits=4) if config is PAIRING else EVERY_UNIT
    program, samples = case.compiled(config)
    verdict = verify_unit(program, unit, samples[:1])
    assert verdict.failures == () and verdict.tests >= 3 * len(verdict.layers) > 0


def test_the_script_gives_the_netlist_but_for_our_carry_pass(tmp_path):
    bishop.generate(tmp_path, config=TINY, top="stratifier", netlist="ecp5", source_lines=True)
    log = tmp_path / "yosys.log"
    tools.find("yosys").run(["-q", "bishop_stratifier_ecp5.ys"], cwd=tmp_path, log=log)

    def cells(file):
        module = json.loads((tmp_path / file).read_bytes())["modules"]["bishop_stratifier"]
        return Counter(cell["type"] for cell in module["cells"].values())

    theirs, ours = cells("netlist.json"), cells("bishop_stratifier_ecp5.json")
    assert theirs["TRELLIS_FF"] == ours["TRELLIS_FF"] > 0
    verilog = (tmp_path / "bishop_stratifier_ecp5.v").read_text()
    assert Counter(re.findall(r"^  ([A-Z]\w+) ", verilog, re.M)) == ours


def test_doctor_says_where_each_tool_is(cli):
    found = [tool for tool in cli("doctor")["tools"] if tool["version"]]
    assert found and all(Path(tool["path"]).exists() for tool in found)
