"""Runs the examples of each page in order, among the files that the tutorial makes.

A serial port is the simulated board's, and `flash` only prints its command. A board is routed with
a stand-in for the accelerator, which saves most of an hour; `scripts/bench` routes the real ones.
"""

import re
import runpy
import shutil
import subprocess
import sys
import tomllib
import zipfile
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import torch

import bishop
from bishop.cli import main
from bishop_fpga.asic.sram import read_roles
from bishop_fpga.boards import BOARDS
from bishop_fpga.driver import Driver
from bishop_fpga.flow import steps
from bishop_fpga.top import Top
from bishop_hw import Config
from bishop_sim.board import simulated_board
from board.stand_in import StandIn
from manual import PAGES, ROOT, code_blocks, commands, examples
from verification import tiny_library

TUTORIAL = "tutorial.md"
PORT = "/dev/ttyUSB0"
RUN_ELSEWHERE = {("guide/soc.md", "python"): "tests/soc/test_soc.py"}


def succeed(line):
    assert main(line.split()) == 0


def run_command(words):
    words = ["sim" if word == PORT else word for word in words]
    match words:
        case ["bishop", "flash", *_]:
            assert main([*words[1:], "--dry-run"]) == 0
        case ["bishop", *arguments]:
            assert main(arguments) == 0
        case ["pip", "install", *_, wanted]:  # .ci/run installs
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            assert set(re.findall(r"\[(\w+)\]", wanted)) <= project["optional-dependencies"].keys()
        case ["litex_term", _, option, firmware]:  # it needs a physical board
            usage = subprocess.check_output([tool("litex_term"), "--help"], text=True)
            assert option in usage and Path(firmware).is_file()
        case [program, *arguments]:
            subprocess.run([tool(program), *arguments], check=True)


def tool(name):
    return Path(sys.executable).with_name(name)


def shape(line):
    """Without its numbers, which may move with the CPU's floats."""
    return re.sub(r"\d[\d,.]*", "N", line).split()


def run_example(page, language, text, names, capsys):
    if language in ("sh", "console"):
        for words, shown in commands(language, text):
            capsys.readouterr()
            run_command(words)
            printed = [shape(line) for line in capsys.readouterr().out.splitlines()]
            assert not [line for line in shown if shape(line) not in [*printed, ["..."]]]
    elif language == "python":
        exec(text, names)
    elif language == "c":
        Path("export/example.c").write_text(text)
        subprocess.run(["gcc", "-c", "-Wall", "-Werror", "export/example.c"], check=True)
    else:
        assert language == "toml"
        read_toml_example(page, text)


def read_toml_example(page, text):
    (file := Path("example/pins.toml")).parent.mkdir(exist_ok=True)
    file.write_text(text)
    readers = {
        "guide/asic.md": lambda: read_roles(file.parent),
        "guide/boards.md": lambda: bishop.estimate(board=file).fits,
        "guide/sweeps.md": lambda: text in Path("examples/sweeps/first.toml").read_text(),
        "reference/isa.md": lambda: Config.load(file),
    }
    assert readers[page]()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(steps, "Top", lambda board: Top(board, StandIn(board.config)))


def test_the_tutorial(folder, capsys):
    for language, text in examples(TUTORIAL):
        run_example(TUTORIAL, language, text, {}, capsys)
    assert Path("build/bishop.bit").stat().st_size > 100_000


def own_network(classes=10):
    return runpy.run_path(str(ROOT / "examples/own_model.py"))["TinyFormer"](1, classes).eval()


def recordings(request):
    """A few of each class, from both splits."""
    shared = request.getfixturevalue("shared")
    with zipfile.ZipFile(shared / "data/nmnist/nmnist_1100.zip") as archive:
        names = [name for name in archive.namelist() if name.endswith(".bin")]
        for part in {name.rpartition("/")[0] for name in names}:
            archive.extractall("nmnist", sorted(n for n in names if n.startswith(f"{part}/"))[:5])
    shutil.copy(shared / "data/nir/cnn_sinabs.nir", "cnn.nir")


def for_asic(request):
    cells, macros = tiny_library.write(Path("library"))
    cells.rename("cells.lib")
    macros.rename("macros")


def for_boards(request):
    stack, opened = ExitStack(), Driver.open
    request.addfinalizer(stack.close)

    def simulated(name, *settings):
        if name != PORT:
            return opened(name, *settings)
        return opened(stack.enter_context(simulated_board(BOARDS["ulx3s-demo"])), timeout_s=60)

    request.getfixturevalue("monkeypatch").setattr(Driver, "open", simulated)
    samples = np.load("fashion/test.npz")["x"][:1].reshape(1, 1, 28, 28)
    return {"program": bishop.Program.load("net.program"), "samples": samples}


def for_data(request):
    recordings(request)
    succeed("workload --arch maxformer_cifar --width 16 --heads 2 --classes 3 -o pets.model")


def for_pafs(request):
    recordings(request)
    sizes = "--width 16 --heads 2 --time-steps 8 --epochs 2"
    succeed(f"train --data nmnist/ --arch maxformer_dvs {sizes} -o dvs.model")


def for_own_model(request):
    class MyLIF(torch.nn.Module):
        tau = 2.0

    return {"network": own_network(), "MyLIF": MyLIF}


PREPARATIONS = {
    "guide/asic.md": for_asic,
    "guide/boards.md": for_boards,
    "guide/data.md": for_data,
    "guide/nir.md": recordings,
    "guide/own-model.md": for_own_model,
    "guide/pafs.md": for_pafs,
    "guide/pruning.md": lambda _: Path("fashion/val.npz").symlink_to("test.npz"),
    "guide/sweeps.md": lambda _: Path("examples").symlink_to(ROOT / "examples"),
    "reference/models.md": lambda _: {"network": own_network(), "x": torch.rand(2, 1, 28, 28)},
}


@pytest.mark.long
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page) and page != TUTORIAL])
def test_a_pages_examples(page, folder, request, capsys):
    exec(code_blocks(TUTORIAL, "python")[0], {})
    for block in code_blocks(TUTORIAL, "console"):
        for words, _ in commands("console", block):
            if words[1] in ("import", "compile"):
                run_command(words)
    names = {"bishop": bishop, "np": np} | (PREPARATIONS.get(page, lambda _: {})(request) or {})
    for language, text in examples(page):
        if (page, language) not in RUN_ELSEWHERE:
            run_example(page, language, text, names, capsys)
