"""Boards from users' files, and loading bitstreams into boards."""

import json
import shlex
from pathlib import Path

import pytest

import bishop
from bishop.cli import main
from bishop_fpga import pll
from bishop_fpga.boards import BOARDS, find_board
from bishop_fpga.top import Top
from bishop_hw.errors import InputError
from bishop_sim.program import board_of
from board.stand_in import StandIn

SUGAR = """
name = "Zoë's board"
platform = "icesugar_pro:ICESugarProPlatform"
programmer = ["--cable", "cmsisdap"]
clock_mhz = 62.5
baud = 1_000_000
[sdram]
lead_ns = 4
chip.t_rcd = 18
[config]
preset = "demo"
memory_kib = 32768
"""
ON_CHIP = 'clock_mhz = 48\nconfig.preset = "demo"\n'
OWN_PLATFORM = """
from amaranth_boards.ulx3s import ULX3S_45F_Platform
class Mine(ULX3S_45F_Platform):
    default_clk = {clock}
"""


def described(folder, text, encoding="utf-8"):
    (folder / "my board.toml").write_text(text, encoding)
    return find_board(folder / "my board.toml")


def pins(board):
    return board.platform().prepare(Top(board, StandIn(board.config))).files["top.lpf"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_platform_of_amaranth_boards(tmp_path, encoding):
    board = described(tmp_path, SUGAR.replace("\n", "\r\n"), encoding)
    assert (board.name, board.device.luts, board.sdram.chip.t_rcd) == ("Zoë's board", 24288, 18)
    assert "sdram_0__dq__io[15]" in pins(board)


def test_pins_for_a_platform_without_a_serial_port(tmp_path):
    crab = f'platform = "orangecrab_r0_2:OrangeCrabR0_2_85FPlatform"\n{ON_CHIP}'
    with pytest.raises(InputError, match=r"my board\.toml: .* has no uart.*under \[uart\]"):
        described(tmp_path, crab)
    board = described(tmp_path, crab + 'uart = { rx = "n17", tx = "M18" }')
    assert 'LOCATE COMP "uart_0__rx__io" SITE "N17"' in pins(board)
    for taken in "N17", "A9":  # by rx, and by the oscillator
        with pytest.raises(InputError, match=f"pin {taken}.*a pin of its own"):
            described(tmp_path, crab + f'uart = {{ rx = "N17", tx = "{taken}" }}')


def test_the_programmer_may_be_one_line(tmp_path):
    board = described(tmp_path, SUGAR.replace('["--cable", "cmsisdap"]', '"--cable cmsisdap"'))
    assert board.programmer == ("--cable", "cmsisdap")


def test_a_platform_in_a_file_beside_the_board(tmp_path):
    text = f'platform = "mine.py:Mine"\n{ON_CHIP}'
    (tmp_path / "mine.py").write_text(OWN_PLATFORM.format(clock='"clk25"'))
    assert described(tmp_path, text).device.name == "LFE5U-45F"
    (tmp_path / "mine.py").write_text(OWN_PLATFORM.format(clock=None))
    with pytest.raises(InputError, match="Mine has no oscillator"):
        described(tmp_path, text)
    for fault, message in ("default_rst = 'no'", "does not exist"), ("__init__ = 1", "Cannot make"):
        base = "from amaranth_boards.ecpix5 import ECPIX545Platform as Base\n"
        (tmp_path / "mine.py").write_text(f"{base}class Mine(Base): {fault}")
        with pytest.raises(InputError, match=message):
            described(tmp_path, text)
    (tmp_path / "mine.py").write_text("1 / 0")
    with pytest.raises(InputError, match=r"mine\.py: ZeroDivisionError"):
        described(tmp_path, text)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("clock_mhz", "clock_mz", "Unknown key 'clock_mz'. Did you mean clock_mhz"),
        ("clock_mhz = 62.5", "", "'clock_mhz' is missing"),
        ("62.5", '"fast"', "'clock_mhz' is 'fast'. Give a number"),
        ("62.5", "nan", "'clock_mhz' is nan"),
        ("t_rcd = 18", "t_rcd = 0", "'sdram.chip.t_rcd' is 0"),
        ("memory_kib", "memory_kb", "config: Unknown setting 'memory_kb'"),
        ("icesugar_pro:", "icesugarpro:", "no module 'icesugarpro'. Did you mean icesugar_pro"),
        ("ICESugarProP", "SugarP", "Did you mean ICESugarProPlatform"),
        ("icesugar_pro:ICESugarPro", "ecpix5:ECPIX545", "has no sdram with 16 or 32 data pins"),
        ("icesugar_pro:ICESugarPro", "icebreaker:ICEBreaker", "iCE40UP5K.*No iCE40 is large"),
        ("icesugar_pro:ICESugarPro", "arty_a7:ArtyA7_35", "clocks need an ECP5 or a Gowin"),
        ("icesugar_pro:ICESugarPro", "tang_nano_9k:TangNano9k", "GW1NR-9C.*too few"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        described(tmp_path, SUGAR.replace(old, new))


def test_a_program_outlives_the_file_of_its_board(tmp_path):
    board = described(tmp_path, SUGAR)
    made = bishop.workload("spikformer_cifar", width=16, depth=1, heads=2, image_size=8, samples=1)
    file = tmp_path / "my board.toml"
    bishop.compile(made.model, board=file, calibrate=made.inputs).save(tmp_path / "program")
    file.unlink()
    kept = board_of(bishop.Program.load(tmp_path / "program"))
    for name in ("name", "device", "config", "clock_mhz", "baud", "sdram"):
        assert getattr(kept, name) == getattr(board, name)


@pytest.mark.parametrize("wanted", [27, 40.5, 54, 81])
def test_the_gowin_pll_makes_the_frequency_within_its_limits(wanted):
    dividers = pll.solve_gowin(27, wanted)
    assert 27 / dividers.reference * (dividers.feedback // dividers.output) == wanted
    assert 500 <= wanted * dividers.output <= 1200


@pytest.fixture
def built(tmp_path):
    folder = tmp_path / "a build"
    folder.mkdir()
    programmer = BOARDS["tang-primer-20k"].programmer
    report = {"board": "tang-primer-20k", "family": "gowin", "programmer": programmer}
    (folder / "report.json").write_text(json.dumps(report))
    (folder / "bishop.fs").touch()
    return folder


def test_flash_runs_the_programmer(built, tmp_path, monkeypatch):
    loader = tmp_path / "openFPGALoader"
    loader.write_text(f'#!/bin/sh\necho v0.12.1\nprintf "%s\\n" "$@" > {tmp_path}/arguments\n')
    loader.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["flash", str(built), "--persistent"]) == 0
    expected = ["--board", "tangprimer20k", "--write-flash", str(built / "bishop.fs")]
    assert (tmp_path / "arguments").read_text().splitlines() == expected


def test_without_the_programmer_flash_prints_its_command(built, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(built))
    command = ["openFPGALoader", *BOARDS["tang-primer-20k"].programmer, str(built / "bishop.fs")]
    assert main(["flash", str(built / "bishop.fs"), "--dry-run"]) == 0
    assert shlex.split(capsys.readouterr().out) == command
    assert main(["flash", str(built)]) == 2
    said = capsys.readouterr().err
    assert "openFPGALoader is not installed" in said and shlex.join(command) in said


def test_flash_needs_no_file_for_a_users_board(built, capsys):
    report = {"board": "mine", "family": "gowin", "programmer": ["-c", "ft232"]}
    (built / "report.json").write_text(json.dumps(report))
    assert main(["flash", str(built), "--dry-run"]) == 0
    assert capsys.readouterr().out.startswith("openFPGALoader -c ft232 ")


def test_flash_takes_another_cable(built, capsys):
    report = {"board": "mine", "family": "gowin", "programmer": ["-c", "ft232", "-b", "x"]}
    (built / "report.json").write_text(json.dumps(report))
    assert main(["flash", str(built), "--dry-run", "--cable", "ft4232"]) == 0
    assert capsys.readouterr().out.startswith("openFPGALoader -b x --cable ft4232 ")


def test_flash_refuses_another_board_and_a_missed_clock(built, capsys):
    assert main(["flash", str(built), "--board", "ulx3s-25f"]) == 2
    assert "was built for tang-primer-20k" in capsys.readouterr().err
    Path(built, "bishop.fs").unlink()
    assert main(["flash", str(built)]) == 2
    assert "if timing is met" in capsys.readouterr().err
