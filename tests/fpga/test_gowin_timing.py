"""The paths that nextpnr drops on Gowin parts are bounded."""

import json

import pytest

from bishop_fpga.flow import Clock, gowin_cells
from bishop_fpga.flow.gowin_timing import Delays, bounded
from bishop_fpga.flow.names import Name
from bishop_fpga.flow.netlist import Netlist
from bishop_hw.errors import ToolError

TIMED = Clock("core", clock_mhz=80, fmax_mhz=200, logic_ns=1, routing_ns=4, path=())
REGISTER = (
    "(IOPATH CLK Q (1:2:200) (1:2:200)) (SETUPHOLD (posedge D) (posedge CLK) (1:2:50) (0:0:0))"
)


def sdf(cells, wires):
    """`wires` are in ps. Every cell with a clock pin among them is on the core's clock."""
    lines = [f"(INTERCONNECT {a} {b} (0:0:{ps}) (0:0:{ps}))" for a, b, ps in wires]
    for name, (kind, arcs) in {"pll": ("rPLL", ""), **cells}.items():
        lines.append(f'(CELL (CELLTYPE "{kind}")\n(INSTANCE {name})\n{arcs})')
    return "\n".join(lines)


def ram_to_register(middle):
    cells = {"ram": ("DPB", ""), "middle": (middle, ""), r"sum\[0\]": ("DFF", REGISTER)}
    clocks = [("pll/CLKOUT", pin, 0) for pin in ("ram/CLKB", r"sum\[0\]/CLK")]
    return sdf(
        cells, [*clocks, ("ram/DOB3", "middle/A0", 700), ("middle/DOUT1", r"sum\[0\]/D", 300)]
    )


def test_a_path_from_port_b_through_a_multiplier_misses_the_clock():
    clock = bounded(TIMED, Delays(ram_to_register("MULT18X18")), Name)
    assert clock.fmax_mhz == round(1e3 / (3 + 0.7 + 9 + 0.3 + 0.05), 2) and not clock.timing_met
    assert [step.signal for step in clock.path] == ["ram", "middle", "sum[0]"]
    assert clock.routing_ns == 1
    assert "block RAM, multipliers. Paths through them are not timed" in clock.describe()


def test_a_shorter_bound_leaves_nextpnrs_figure_and_still_says_so():
    cells = {"ram": ("DPB", ""), "address": ("DFF", REGISTER)}
    wires = [("pll/O", "ram/CLKB", 0), ("pll/O", "address/CLK", 0), ("address/Q", "ram/ADB0", 900)]
    delays = Delays(sdf(cells, wires))
    assert delays.longest("core").arrival == pytest.approx(0.2 + 0.9 + 0.5)
    assert delays.longest("sdram") is None
    assert bounded(TIMED, delays, Name).fmax_mhz == 200
    assert bounded(TIMED, delays, Name).bounded == ("block RAM",)


def test_a_cell_with_neither_delays_nor_an_allowance_stops_the_build():
    with pytest.raises(ToolError, match="does not time ALU54D cells"):
        Delays(ram_to_register("ALU54D"))


def test_small_luts_become_the_lut4_that_nextpnr_times(tmp_path):
    directions = {"I0": "input", "I1": "input", "F": "output"}
    cell = {"type": "LUT2", "parameters": {"INIT": "0110"}, "port_directions": directions}
    cell["connections"] = {"I0": [2], "I1": [3], "F": [4]}
    module = {"cells": {"xor": cell}, "ports": {}, "netnames": {}}
    (tmp_path / "n.json").write_text(json.dumps({"modules": {"top": module}}))
    gowin_cells.for_nextpnr(netlist := Netlist(tmp_path / "n.json", "top"))
    assert (netlist.cells["xor"].type, netlist.cells["xor"].parameters) == (
        "LUT4",
        {"INIT": "0110" * 4},
    )
