"""Too little memory, streams that cannot be written, and what a log or a notebook shows."""

import logging
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch

import bishop
from bishop.cli import console
from bishop_fpga import tools
from bishop_hw import progress


def shell(line, *, cwd=None):
    command = ["sh", "-c", line.replace("bishop", '"$0" -m bishop'), sys.executable]
    return subprocess.run(command, capture_output=True, text=True, cwd=cwd)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("bishop boards > /dev/full", "No space left on device"),
        ("bishop boards --json > /dev/full", "No space left on device"),
        ("bishop --help > /dev/full", "No space left on device"),
        ("bishop boards >&-", "it is closed"),
    ],
)
def test_a_stdout_that_cannot_be_written(line, cause):
    result = shell(line)
    message = f"bishop: Cannot write to stdout: {cause}. Send it to another place.\n"
    assert (result.returncode, result.stderr) == (2, message)


@pytest.mark.parametrize("stderr", ["2>&-", "2> /dev/full"])
def test_a_stderr_that_cannot_be_written_changes_nothing_else(stderr):
    result = shell(f"bishop nonsense --json {stderr}")
    assert result.returncode == 2 and result.stdout.startswith('{"error"')


@pytest.mark.skipif(sys.platform != "linux", reason="needs `ulimit -v`")
def test_yosys_without_address_space(tmp_path):
    line = "ulimit -v 3000000; bishop generate --config demo --top stratifier -o out"
    result = shell(f"AMARANTH_USE_YOSYS=builtin; export AMARANTH_USE_YOSYS; {line}", cwd=tmp_path)
    assert result.returncode == 2 and not any(tmp_path.iterdir())
    assert result.stderr.startswith("bishop: Out of memory. `ulimit -v` allows 3.1 GB")


@pytest.mark.parametrize("wrapped", [False, True])
def test_torch_without_memory(cli, monkeypatch, wrapped):
    def allocate(*arguments, **options):
        try:
            torch.empty(1 << 60, dtype=torch.uint8)
        except RuntimeError as error:
            raise bishop.InputError("The network failed.") if wrapped else error from None

    monkeypatch.setattr("bishop.api.inference.evaluate", allocate)
    assert cli("eval", "a", "--data", "b", code=2)["error"].startswith("Out of memory.")


def test_a_tool_without_memory(tmp_path):
    tool = tools.Tool("The tool", "", "built", (sys.executable, "-c", "bytes(1 << 60)"))
    with pytest.raises(bishop.ToolError, match="The tool ran out of memory"):
        tool.run([], cwd=tmp_path, log=tmp_path / "log")


def test_progress_reaches_a_log_as_lines(monkeypatch, caplog, capsys):
    caplog.set_level(logging.INFO)
    list(progress.Progress(range(3), "Quick"))
    assert not caplog.messages
    monkeypatch.setattr(progress, "LOG_SECONDS", 0)
    list(progress.Progress(range(3), "Slow", mininterval=0))
    assert caplog.messages[-1].startswith("Slow: 100% 3/3 [")
    assert capsys.readouterr().err == ""


def test_work_with_no_bar_breaks_its_silence(monkeypatch):
    lines, heard = [], threading.Event()
    monkeypatch.setattr(console, "SILENT_SECONDS", 0.01)
    monkeypatch.setattr(console, "tell", lambda line: (lines.append(line), heard.set()))
    with console.notices():
        assert heard.wait(60)
    assert lines[0].startswith("Still working [")


def test_what_the_api_returns_has_a_repr_of_one_line(tiny):
    program, model = bishop.Program.load(tiny.board), bishop.load_model(tiny.model)
    results = [
        *(program, program.executable, program.graph, model, bishop.prune(model, ecp=1)),
        *(bishop.estimate(program), bishop.activity(program, tiny.data)),
        next(bishop.run(program, tiny.data, spikes=True)),
        bishop.workload("maxformer_cifar", width=8, depth=3, heads=1, image_size=8, samples=1),
    ]
    for text in map(repr, results):
        assert len(text) < 200 and "\n" not in text
    assert f"estimated_cycles={program.estimated_cycles}" in repr(program)
