"""Bad input gets a short message, its exit code, and no output."""

import subprocess
import sys

import pytest

from bishop_sw.compiler import Program

COMPILE = "compile {model} --calibrate {data} -o {out} "


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "See `bishop --help`"),
        ("generate -o {out}", "--board --config is required"),
        ("generate --board ulx4 -o {out}", "ulx3s-25f"),
        ("generate --config demo --set channels=12 -o {out}", "Set it to a power of two"),
        ("generate --config demo --set chanels=8 -o {out}", "Did you mean channels"),
        ("generate --config demo --set channels -o {out}", "not KEY=VALUE"),
        ("generate --config demo --top dence -o {out}", "Choose one of"),
        ("generate --config demo -o {model}/below", "is a file"),
        ("synth --config demo --family intel -o {out}", "Use one of: xilinx"),
        ("import {data} -o {out}", "m.inputs.npz"),
        ("import {model} --mean red -o {out}", "invalid float"),
        ("import {model} -o {model}", "would be overwritten"),
        ("train {model} --data {data} --width 8 -o {out}", "Fine-tuning cannot set width"),
        ("workload --arch maxformer -o {out}", "Choose from maxformer_cifar"),
        (COMPILE + "--config demo --set memory_kib=1", "target with more memory"),
        (COMPILE + "--config demo --split train", "has no splits"),
        (COMPILE + "--config demo --limit 0", "Give 1 or more"),
        (COMPILE + "--config demo --listing {model}/below", "is a file"),
        ("eval {out} --data {data}", "out"),
        ("run {model} {data}", "Give a program file"),
        ("run {plain} {out}", "no file or folder"),
        ("run {plain} {data} --backend board", "needs a port"),
        ("run {plain} {data} --port sim", "Compile it with --board"),
        ("run {board} {data} --port {out}", "Cannot open the serial port"),
        ("run {plain} {data} --backend golden --profile", "Use the rtl backend"),
        ("verify {plain} --data {data} --stalls 100", "0 to 90"),
        ("verify {plain} --data {data} --flip-weight nowhere", "No layer named"),
        ("demo -o {model}", "is a file"),
    ],
)
def test_bad_input(text, tiny, tmp_path, command, message):
    result = text(*(word.format(**vars(tiny), out=tmp_path / "out") for word in command.split()))
    assert (result.code, result.out) == (2, "")
    assert message in result.err and len(result.err) < 600
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("damage", [lambda data: data[:-99], lambda data: data[:-9] + b"9 bytes!!"])
def test_a_damaged_file(cli, tiny, tmp_path, damage):
    (tmp_path / "p").write_bytes(damage(tiny.plain.read_bytes()))
    facts = cli("run", tmp_path / "p", tiny.data, "--dump", tmp_path / "spikes.npz", code=2)
    assert "damaged" in facts["error"] and "Copy it again" in facts["error"]
    assert not (tmp_path / "spikes.npz").exists()


def test_a_missing_tool(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("BISHOP_CACHE", str(tmp_path / "cache"))
    assert cli("doctor", code=1)["ok"] is False
    assert "bishop doctor --install" in cli("demo", "-o", tmp_path / "out", code=2)["error"]
    assert not (tmp_path / "out").exists()


def test_ctrl_c_leaves_no_output(text, tiny, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Program, "load", interrupt)
    result = text("run", tiny.plain, tiny.data, "--dump", tmp_path / "spikes.npz", "--json")
    assert (result.code, result.out, result.err) == (130, "", "bishop: interrupted.\n")
    assert not any(tmp_path.iterdir())


def test_a_closed_pipe():
    command = [sys.executable, "-m", "bishop", "boards"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read().startswith(b"bishop: Cannot write to stdout: its reader has")
    assert process.returncode == 2
