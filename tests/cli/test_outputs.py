"""No output takes the place of an input, or of a file of another kind."""

import argparse
import shutil
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
import torch

import bishop
from bishop.cli import build_parser
from bishop_hw.file_kinds import Kind, kind_of

FORMATS = Path(__file__).parents[1] / "formats"
COMPILE = "compile model --calibrate data --board board.toml "


@pytest.fixture
def home(tiny, tmp_path, monkeypatch):
    """A user's folder, as the current one. Nothing in it may change."""
    monkeypatch.chdir(tmp_path)
    for folder in ("data", "out"):
        Path(folder).mkdir()
    copies = {
        tiny.model: ["model", "trained", "out/maxformer.program"],
        tiny.plain: ["program", "out/image.bin"],
        tiny.data: ["data/a.npz", "other.npz"],
        files("bishop_fpga.boards") / "ulx3s-demo.toml": ["board.toml", "out/bishop_stratifier.v"],
    }
    for source, names in copies.items():
        for name in names:
            shutil.copy(source, name)
    torch.save({"weight": torch.ones(1)}, "best.pth")
    np.savez("labelled.npz", x=np.zeros((2, 8, 8)), y=[0, 1])
    Path("link").symlink_to("board.toml")
    for name in ("notes.txt", "out/report.json", "out/report.html", "out/sweep.csv"):
        Path(name).write_text("mine")

    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = contents()
    yield
    assert contents() == before


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (COMPILE + "-o board.toml", "is an input"),
        (COMPILE + "-o link", "is an input"),
        (COMPILE + "-o new --listing data/../board.toml", "is an input"),
        (COMPILE + "-o new --listing new", "is given twice"),
        (COMPILE + "-o trained", "is a model file"),
        (COMPILE + "-o best.pth", "is a checkpoint or another archive"),
        (COMPILE + "-o new --listing notes.txt", "is a file of another kind"),
        ("run program data --dump data/a.npz", "is an input"),
        ("run program data --dump other.npz", "is the inputs of a workload"),
        ("verify program --data data --junit trained", "is a model file"),
        ("import model -o program", "is a program file"),
        ("prune model --ecp 1 -o model", "is an input"),
        ("train best.pth --data data -o best.pth", "is a checkpoint"),
        ("train model --data other.npz -o other.npz", "is an input"),
        ("workload --arch maxformer_cifar --data data -o new --save-inputs data/a.npz", "an input"),
        ("workload --arch maxformer_cifar -o new --save-inputs labelled.npz", "archive of arrays"),
        ("generate --board out/bishop_stratifier.v --top stratifier -o out", "is an input"),
        ("synth --config demo -o out", "report.json is a file of another kind"),
        ("asic --config demo --liberty notes.txt -o out", "report.json is a file of another kind"),
        ("sweep notes.txt -o out", "sweep.csv is a file of another kind"),
        ("report out", "report.html is a file of another kind"),
        ("demo -o out", "maxformer.program is a model file"),
    ],
)
def test_a_command_spares_it(text, home, command, cause):
    result = text(*command.split())
    assert result.code == 2 and cause in result.err


def test_a_function_spares_it(home, monkeypatch):
    monkeypatch.setattr("bishop_hw.verilog.unit_files", lambda *_, **__: {})
    calls = {
        "trained is a model": lambda: bishop.Program.load("program").save("trained"),
        "program is a program": lambda: bishop.save_model(bishop.load_model("model"), "program"),
        "a.npz is an input": lambda: bishop.verify("program", ["data"], junit="data/a.npz"),
        "trained is a model file": lambda: bishop.train(data="data", checkpoint="trained"),
        "image.bin is an input": lambda: bishop.export("out/image.bin", "out"),
    }
    for cause, call in calls.items():
        with pytest.raises(bishop.InputError, match=cause):
            call()


def test_an_output_replaces_its_own_kind_even_if_damaged(cli, tiny, tmp_path):
    program, listing, dump = (tmp_path / name for name in ("program", "listing", "dump"))
    program.write_bytes(tiny.plain.read_bytes()[:200])
    listing.touch()
    for _ in range(2):
        options = ["--config", "demo", "--calibrate", tiny.data, "--listing", listing]
        cli("compile", tiny.model, *options, "-o", program)
        cli("run", program, tiny.data, "--dump", dump)
    assert list(map(kind_of, (program, listing, dump))) == [Kind.PROGRAM, Kind.LISTING, Kind.DUMP]
    np.savez(tmp_path / "uncommented.npz", **np.load(dump))
    assert kind_of(tmp_path / "uncommented.npz") == Kind.DUMP


def test_the_files_of_the_first_release_are_known():
    known = {
        "v1.model": Kind.MODEL,
        "pafs.v1.program": Kind.PROGRAM,
        "v1.scorer": Kind.SCORER,
        "v1.results/report.json": Kind.FPGA_REPORT,
        "v1.results/sweep.json": Kind.SWEEP,
        "v1.results/v1.program.measured.json": Kind.MEASUREMENT,
    }
    assert {name: kind_of(FORMATS / name) for name in known} == known


def test_every_output_option_is_declared():
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    writing = [each for each in commands.choices.values() if "-o" in each._option_string_actions]
    assert len(writing) > 10 and all("output" in each.get_default("outputs") for each in writing)
