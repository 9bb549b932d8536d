"""A file of each format version, which every later release must open. make.py writes them."""

import json
import shutil
import tomllib
from pathlib import Path

import numpy as np
import pytest
import torch

import bishop
from bishop.sweeping import results as sweep_format
from bishop_fpga.boards.description import read_board
from bishop_hw import Config
from bishop_sw import container
from bishop_sw.compiler import program as program_format
from bishop_sw.methods.probe import folder as probe_format
from bishop_sw.models import model as model_format
from verification.regression import run_checked

HERE = Path(__file__).parent
INPUTS, EVENTS = np.load(HERE / "inputs.npy"), np.load(HERE / "pafs.inputs.npy")


def noted(path):
    return json.loads(path.with_name(f"{path.name}.json").read_text())


def known_logits(path):
    first, second = noted(path)["logits"]
    assert first != second
    return [first, second]


def holds(new, old):
    """Whether all of an old header is in a new one, which may have more keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


def assert_nothing_was_lost(path, saved_again, kind):
    old, new = container.read(path, kind), container.read(saved_again, kind)
    if kind == "program":  # tests/formats/test_instruction_sets.py covers what the compiler made
        old.header["executable"] = {"config": old.header["executable"]["config"]}
        for made in ("estimated_cycles", "inputs", "layers"):
            del old.header[made]
        for name in list(old.arrays):
            if name.startswith(("image", "origins", "places.", "readout_places.")):
                del old.arrays[name]
    if old.version == new.version:
        assert holds(new.header, old.header)
        np.testing.assert_equal({name: new.arrays[name] for name in old.arrays}, old.arrays)


@pytest.mark.parametrize("version", range(1, model_format.VERSION + 1))
@pytest.mark.parametrize("prefix", ["", "traced."])
def test_a_model_opens_whole_and_gives_its_logits(prefix, version, tmp_path):
    model = bishop.load_model(path := HERE / f"{prefix}v{version}.model")
    assert model.preprocessing.class_names == ("ant", "bee", "fly")
    bishop.save_model(model, tmp_path / "again")
    assert_nothing_was_lost(path, tmp_path / "again", "model")
    with torch.no_grad():
        logits = model.network.double()(model.preprocessing.normalise(INPUTS).double())
    np.testing.assert_allclose(logits, known_logits(path), atol=1e-6)


@pytest.mark.parametrize("version", range(1, program_format.VERSION + 1))
def test_a_program_opens_whole_and_gives_its_logits(version, tmp_path):
    program = bishop.Program.load(path := HERE / f"v{version}.program")
    program.save(tmp_path / "again")
    assert_nothing_was_lost(path, tmp_path / "again", "program")
    assert [result.logits for result in bishop.run(program, INPUTS)] == known_logits(path)


@pytest.mark.parametrize("version", range(1, program_format.VERSION + 1))
def test_a_program_runs_on_todays_rtl(version):
    program = bishop.Program.load(path := HERE / f"v{version}.program")
    (outcome,) = run_checked(program, INPUTS)
    assert program.unpack(outcome.output).tolist() == known_logits(path)


@pytest.mark.parametrize("version", range(1, model_format.VERSION + 1))
def test_a_model_keeps_its_pafs_head_and_the_graph_it_was_fitted_to(version, tmp_path):
    model = bishop.load_model(path := HERE / f"pafs.v{version}.model")
    bishop.save_model(model, tmp_path / "again")
    assert_nothing_was_lost(path, tmp_path / "again", "model")
    with torch.no_grad():
        logits = bishop.load(path).double()(model.preprocessing.normalise(EVENTS).double())
    np.testing.assert_allclose(logits, known_logits(path), atol=1e-6)
    assert bishop.compile(model, config="small", calibrate=EVENTS).graph is model.pafs.graph


@pytest.mark.parametrize("version", range(1, program_format.VERSION + 1))
def test_a_program_keeps_its_pafs_head_and_its_board(version, tmp_path):
    program = bishop.Program.load(path := HERE / f"pafs.v{version}.program")
    program.save(tmp_path / "again")
    assert_nothing_was_lost(path, tmp_path / "again", "program")
    assert [result.logits for result in bishop.run(program, EVENTS)] == known_logits(path)


@pytest.mark.parametrize("version", range(1, probe_format.VERSION + 1))
def test_a_scorer_opens_whole(version):
    scorer = probe_format.read_scorer(path := HERE / f"v{version}.scorer")
    assert (list(scorer.weights), scorer.block) == (noted(path)["weights"], "block.0")


@pytest.mark.parametrize("version", range(1, sweep_format.FORMAT_VERSION + 1))
def test_stored_results_reach_the_report(version, tmp_path):
    folder = shutil.copytree(HERE / f"v{version}.results", tmp_path / "results")
    report = bishop.report(folder)
    assert not report.skipped and not report.failures
    page = report.html.read_text()
    assert all(path.name.removesuffix(".measured.json") in page for path in folder.glob("*.json"))
    sweep = json.loads((folder / "sweep.json").read_text())
    front = [point for point in sweep["points"] if point["pareto"]]
    assert front and all(f"{point['luts']:,}" in page for point in front)


def test_a_board_opens_whole():
    board = read_board(HERE / "v1.board.toml")
    assert (board.name, board.clock_mhz, board.baud) == ("mine", 60, 1_000_000)
    assert (board.programmer, board.placement_density) == (("--board", "ulx3s"), 0.8)
    assert (board.sdram.clock_mhz, board.sdram.lead_ns, board.sdram.chip.t_rcd) == (75, 4, 20)
    assert board.config.memory_kib == 32768


@pytest.mark.parametrize("path", sorted(HERE.glob("v?.toml")), ids=lambda path: path.stem)
def test_a_config_opens_whole(path):
    stated = tomllib.loads(path.read_text())
    del stated["preset"]
    assert stated and stated.items() <= Config.load(path).to_dict().items()
