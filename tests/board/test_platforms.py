"""Boards as far as the tools' inputs: every platform of amaranth-boards, and vendors' files."""

import importlib
import inspect
import pkgutil
import re

import amaranth_boards
import pytest
from amaranth.vendor import GowinPlatform, LatticePlatform

import bishop
from bishop_fpga.boards import BOARDS, find_board
from bishop_fpga.boards.parts import check_buildable
from bishop_fpga.flow import build_bitstream, handoff, yosys
from bishop_fpga.flow.steps import build_plan
from bishop_fpga.flow.toolchains import NAME, toolchain
from bishop_fpga.top import Top
from bishop_hw.errors import InputError
from board.stand_in import StandIn
from manual import code_blocks

REFUSED = {
    "supercon19badge": "cannot lock to 8 MHz",
    "tang_mega_138k_pro_dock": "Cannot make TangMega138kProDockPlatform",
    "tang_nano": "GW1N has at most 8,640 LUTs",
    "tang_nano_9k": "GW1N has at most 8,640 LUTs",
}
FREE_PINS = {"MG285": ("N17", "M18"), "BG381": ("A2", "A3")}


def platforms():
    for found in pkgutil.iter_modules(amaranth_boards.__path__):
        module = importlib.import_module(f"amaranth_boards.{found.name}")
        for name, kind in vars(module).items():
            ours = inspect.isclass(kind) and kind.__module__ == module.__name__
            if ours and not inspect.isabstract(kind):
                ecp5 = issubclass(kind, LatticePlatform) and kind.device.startswith("LFE5")
                if ecp5 or issubclass(kind, GowinPlatform):
                    yield pytest.param(found.name, kind, id=name)


def tool_inputs(file):
    board = find_board(file)
    check_buildable(board)
    return board, toolchain(board, build_plan(board, Top(board, StandIn(board.config)), NAME))


@pytest.mark.parametrize(("module", "kind"), list(platforms()))
def test_a_platform_works_or_is_refused_with_the_reason(tmp_path, module, kind):
    clock = 54 if issubclass(kind, GowinPlatform) else 60
    text = f'platform = "{module}:{kind.__name__}"\nclock_mhz = {clock}\nconfig.memory_kib = 1\n'
    (file := tmp_path / "board.toml").write_text(text)
    if module in REFUSED:
        with pytest.raises(InputError, match=REFUSED[module]):
            tool_inputs(file)
        return
    try:
        _, commands = tool_inputs(file)
    except InputError as error:
        assert "Give two free pins as rx and tx" in str(error)
        file.write_text(text + 'uart = {{ rx = "{}", tx = "{}" }}'.format(*FREE_PINS[kind.package]))
        _, commands = tool_inputs(file)
    (constraints,) = commands.inputs.values()
    assert "uart_0__rx__io" in constraints
    assert commands.routed in commands.route and commands.routed in commands.pack
    assert commands.bitstream in commands.pack


@pytest.mark.parametrize("example", code_blocks("guide/boards.md", "toml"))
def test_the_guides_board_files_reach_the_tools(tmp_path, example):
    (tmp_path / "board.toml").write_text(example)
    tool_inputs(tmp_path / "board.toml")
    bishop.estimate(board=tmp_path / "board.toml").check()


@pytest.mark.parametrize(
    ("name", "die"), [("tang-primer-20k", "GW2A-18"), ("tang-nano-20k", "GW2A-18C")]
)
def test_a_gowin_board_is_built_for_its_die(name, die):
    _, commands = tool_inputs(name)
    assert f"family={die}" in commands.route and die in commands.pack


def test_the_demo_fits_a_25f_with_sdram_of_32_bits(tmp_path):
    text = 'platform = "colorlight_5a75b_r7_0:Colorlight_5A75B_R70Platform"\nclock_mhz = 50\n'
    (tmp_path / "b.toml").write_text(text + '[sdram]\n[config]\npreset = "demo"\nmemory_kib = 4096')
    chip = find_board(tmp_path / "b.toml").sdram.chip
    assert (chip.data_bits, chip.banks, chip.row_bits, chip.t_refi) == (32, 2, 11, 15625)
    assert bishop.estimate(board=tmp_path / "b.toml").fits


@pytest.mark.parametrize(
    ("base", "change", "uart", "message"),
    [
        ("ulx3s.ULX3S_85F_Platform", "pass", "Z99", "uart.rx is on Z99, but the LFE5U-85F has no"),
        ("ulx3s.ULX3S_85F_Platform", "package = 'BG256'", "A2", "no LFE5U-85F in a BG256"),
        ("ulx3s.ULX3S_85F_Platform", "speed = '9'", "A2", "no speed grade 9"),
        ("ulx3s.ULX3S_85F_Platform", "device = 'LFE5UM-12F'", "A2", "There is no LFE5UM-12F"),
        ("tang_primer_20k.TangPrimer20kPlatform", "pass", "Z9", "uart.rx is on Z9"),
        ("tang_primer_20k.TangPrimer20kPlatform", "part = 'GW2A-LV18PG99C8/I7'", "T13", "know no"),
    ],
)
def test_the_estimate_refuses_a_pin_or_part_that_does_not_exist(
    tmp_path, base, change, uart, message
):
    module = f"import amaranth_boards.{base.split('.')[0]}\n"
    (tmp_path / "p.py").write_text(f"{module}class Mine(amaranth_boards.{base}): {change}")
    text = (
        f'platform = "p.py:Mine"\nclock_mhz = 54\nuart = {{ rx = "{uart}", tx = "A4" }}\n[config]'
    )
    (tmp_path / "b.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        bishop.estimate(board=tmp_path / "b.toml")


@pytest.mark.parametrize(
    ("name", "cells", "pins", "clocks"),
    [
        ("colorlight-5a-75b", "synth_ecp5", ".lpf", 'FREQUENCY PORT "clk25_0__io" 25000000'),
        ("tang-nano-20k", "synth_gowin -family gw2a", ".cst", "create_clock -name sdram"),
        ("arty-a7", "synth_xilinx", ".xdc", "create_clock"),
    ],
)
def test_a_boards_design_comes_with_a_place_for_every_port(
    tmp_path, monkeypatch, name, cells, pins, clocks
):
    monkeypatch.setattr(handoff, "Top", lambda board: Top(board, StandIn(board.config)))
    files = {
        path.name: path.read_text() for path in bishop.generate(tmp_path, board=name, top="board")
    }
    verilog = files.pop("bishop_board.v")
    ports = re.search(r"^module bishop_board\((.*?)\);", verilog, re.M | re.S)[1]
    unplaced = [
        port for port in re.findall(r"\w+", ports) if port not in files[f"bishop_board{pins}"]
    ]
    inside = ["IO_sdram_dq", "O_sdram_addr", "O_sdram_wen_n"] if name == "tang-nano-20k" else []
    assert set(inside) <= set(unplaced) and len(unplaced) == (10 if inside else 0)
    assert any(clocks in text for text in files.values())
    for pll, instance in re.findall(r"get_pins \{(\w+)/(\w+)/", "".join(files.values())):
        assert re.search(rf"module bishop_board__{pll} (?s:.*?) {instance} \(", verilog)
    assert "src = " not in verilog and "localparam" in verilog
    script = ["read_verilog bishop_board.v", f"{cells} -top bishop_board -run begin:begin"]
    assert yosys.run_script([*script, "hierarchy -check -top bishop_board"], tmp_path) == 0


def test_the_arty_is_not_routed(tmp_path):
    with pytest.raises(InputError, match="No open tool routes"):
        build_bitstream(BOARDS["arty-a7"], tmp_path)
    with pytest.raises(InputError, match="Give --board"):
        bishop.generate(tmp_path, config="demo", top="board")
