"""Board descriptions, their clocks and their top levels."""

import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from bishop_fpga import pll
from bishop_fpga.boards import BOARDS, find_board
from bishop_fpga.boards.parts import check_buildable
from bishop_fpga.flow import build_bitstream
from bishop_fpga.top import Top
from bishop_hw.config import PRESETS
from bishop_hw.errors import InputError
from board.stand_in import StandIn

BOARD = BOARDS["ulx3s-25f"]


def test_boards_are_found_in_any_case():
    assert find_board("ULX3S-25F ") is BOARD
    with pytest.raises(
        InputError, match=r"Unknown board 'ulx4'\. Give a TOML file or one of: .*ulx3s-demo"
    ):
        find_board("ulx4")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"config": PRESETS["large"]}, "Set it to 32"),
        ({"config": replace(BOARD.config, memory_kib=32769)}, "Set it to 32768 or less"),
        ({"baud": 50_000_000}, "cannot run 50000000 baud"),
    ],
)
def test_an_impossible_board_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        replace(BOARD, **change)


def test_an_sdram_clock_beyond_the_chip_is_refused():
    with pytest.raises(InputError, match="Use 25 to 133 MHz"):
        replace(BOARD.sdram, clock_mhz=140)


@pytest.mark.parametrize("wanted", [12, 50, 55, 60, 62.5, 65, 66.67, 70, 75, 100, 110, 133.3])
def test_the_pll_makes_the_frequency_within_its_limits(wanted):
    dividers = pll.solve_ecp5(25, wanted)
    assert 25 / dividers.reference >= 10
    assert 400 <= 25 / dividers.reference * dividers.feedback <= 800
    made = 25 / dividers.reference * dividers.feedback / dividers.output
    assert made == pytest.approx(wanted, rel=1e-3)


def test_the_pll_names_the_nearest_frequency_that_it_can_make():
    with pytest.raises(InputError, match=r"nearest that it can is 100\.00 MHz"):
        pll.solve_ecp5(25, 100.4)


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_a_built_in_board_has_real_pins_and_no_pll_on_its_limit(board, caplog):
    check_buildable(board)
    assert ["not checked" in each for each in caplog.messages] == [True] * (board.name == "arty-a7")


def test_a_clock_that_puts_the_pll_on_its_limit_gets_a_warning(caplog):
    check_buildable(replace(BOARD, clock_mhz=80))
    assert "on its very limit, at 400 MHz" in caplog.text
    assert pll.solve_ecp5(100, 80).vco_mhz == 560


def test_the_esp32s_pins_are_pulled_up_and_never_driven():
    files = BOARD.platform().prepare(Top(BOARD, StandIn(BOARD.config))).files
    for signal, pin in ("gpio0", "L2"), ("en", "F1"):
        port = f'"esp32_0__{signal}__io"'
        assert re.search(
            rf'{port} SITE "{pin}";\s+IOBUF PORT {port}.*PULLMODE=UP', files["top.lpf"]
        )
        pad = files["top.il"].partition(f"module \\top.esp32_{signal}\n")[2].partition("\nend")[0]
        assert "connect \\oe 1'0" in pad


@pytest.mark.skipif(not shutil.which("openFPGALoader"), reason="needs openFPGALoader")
@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_the_programmer_knows_each_board_and_cable(board):
    for option, name in zip(board.programmer[::2], board.programmer[1::2], strict=True):
        known = subprocess.check_output(["openFPGALoader", f"--list-{option[2:]}s"], text=True)
        assert name in [line.split()[0] for line in known.splitlines() if line.strip()]


def test_the_chip_clock_leads_by_the_time_asked_for():
    board = replace(BOARD, sdram=replace(BOARD.sdram, clock_mhz=100, lead_ns=3.75))
    netlist = board.platform().prepare(Top(board, StandIn(board.config))).files["top.il"]
    sdram_pll = netlist.split(r"cell \EHXPLLL")[2]
    settings = {name: int(n) for name, n in re.findall(r"\\(CLKOS\w+) (\d+)\n", sdram_pll)}
    lag = settings["CLKOS2_CPHASE"] - settings["CLKOS_CPHASE"] + settings["CLKOS2_FPHASE"] / 8
    assert 360 * lag / settings["CLKOS2_DIV"] == 225


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "alu_cells"), [("tang-primer-20k", True), ("tang-nano-20k", False)]
)
def test_a_gowin_board_gets_its_bitstream(tmp_path, name, alu_cells):
    board = replace(BOARDS[name], config=replace(BOARDS[name].config, memory_kib=2))
    design = Top(board, StandIn(board.config))
    report = build_bitstream(board, tmp_path, design=design, alu_cells=alu_cells)
    assert report.timing_met and report.clock_mhz == 54 and "bounded" in report.critical_path
    assert ("ALU" in report.cells) == alu_cells
    assert report.bitstream.suffix == ".fs" and report.bitstream.stat().st_size > 1 << 20
    if board.sdram:  # the clock, the data, and each command and address pin that ever changes
        assert report.utilization["IOLOGICO"]["used"] >= 1 + 32 + 3 + 2 + 11


def test_the_system_is_small_and_routes_well_above_its_clocks(tmp_path):
    board = replace(BOARD, clock_mhz=75, sdram=replace(BOARD.sdram, clock_mhz=110))
    report = build_bitstream(board, tmp_path, design=Top(board, StandIn(board.config)))
    assert report.timing_met
    assert [clock.name for clock in report.clocks] == ["core", "sdram"]
    assert report.area.brams == 2
    assert re.search(r"\(bishop_(fpga|hw)/[\w/]+\.py:\d+\)", report.clocks[1].describe())
    assert report.area.luts < 1900  # with about 300 of the stand-in's
