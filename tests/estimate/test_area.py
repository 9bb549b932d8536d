"""The area estimate against the design itself, and against synthesis."""

from collections import Counter
from dataclasses import replace

import pytest
from amaranth.hdl import Fragment, MemoryInstance

import bishop
from bishop.cli import main
from bishop_fpga.boards import BOARDS
from bishop_fpga.estimate import estimate_area, shortages
from bishop_fpga.estimate.rams import rams
from bishop_fpga.flow import Area, synthesize
from bishop_fpga.flow.area import unit_of
from bishop_hw.gateware.accelerator import Accelerator
from verification.configs import LEAST, random_config


def elaborated_rams(fragment, path=()):
    if isinstance(fragment, MemoryInstance):
        (port,) = fragment._read_ports
        yield unit_of(path), len(port._data), fragment._data.depth, port._domain != "comb"
    for child, name, _ in fragment.subfragments:
        yield from elaborated_rams(child, (*path, name))


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_list_of_rams_is_the_designs(seed):
    config = random_config(seed)
    listed = Counter()
    for ram in rams(config):
        listed[ram.unit, ram.bits, ram.depth, ram.clocked] += ram.copies
    assert listed == Counter(elaborated_rams(Fragment.get(Accelerator(config), None)))


@pytest.mark.long
def test_it_is_close_to_a_synthesis_that_it_was_not_fitted_to(tmp_path):
    real = synthesize(LEAST, "ecp5", tmp_path).area
    estimate = sum(estimate_area(LEAST, "ecp5").values(), Area())
    assert estimate.luts == pytest.approx(real.luts, rel=0.1)
    assert estimate.ffs == pytest.approx(real.ffs, rel=0.1)
    assert estimate.brams == pytest.approx(real.brams, rel=0.05)
    assert estimate.dsps == real.dsps


@pytest.mark.parametrize("board", BOARDS)
def test_each_board_fits(board):
    assert bishop.estimate(board=board).fits


@pytest.mark.parametrize(
    ("board", "settings", "resource"),
    [
        ("ulx3s-25f", {"spike_kib": 200}, "block RAMs"),
        ("ulx3s-25f", {"tokens": 4, "dense_lanes": 8}, "LUTs"),
        ("ulx3s-25f", {"column_bits": 8, "dsp_rows": 3}, "multipliers"),
        ("ulx3s-demo", {"memory_kib": 999}, "block RAMs"),
        ("tang-primer-20k", {"sparse_lanes": 1, "memory_kib": 8}, "sites"),
    ],
)
def test_what_does_not_fit_is_named_with_settings_that_would(board, settings, resource):
    result = bishop.estimate(board=board, settings=settings)
    assert not result.fits and resource in result.problems[0]
    assert all(f"--set {name}=" in result.problems[0] for name in result.settings_that_fit)
    mended = BOARDS[board].config.with_settings(settings | result.settings_that_fit)
    assert shortages(replace(BOARDS[board], config=mended)) == []


def test_synth_checks_first_unless_forced(tmp_path, capsys):
    command = ["synth", "--board", "ulx3s-25f", "--set", "spike_kib=200", "-o", str(tmp_path / "o")]
    assert main(command) == 1
    assert "By estimate, the design does not fit" in capsys.readouterr().err
    assert main([*command, "--force", "--time-limit", "-1"]) == 2
    assert "time limit" in capsys.readouterr().err
