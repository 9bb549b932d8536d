"""Each kind of Xilinx cell is timed. The figures, in ps, are those of Yosys's library."""

import json

import pytest

from bishop_fpga.flow.area import carry_only_luts
from bishop_fpga.flow.netlist import Netlist
from bishop_fpga.flow.timing import longest_path
from bishop_fpga.flow.yosys import Synthesis
from bishop_hw.errors import ToolError

CLK, FIRST, MIDDLE, LAST, OPEN = range(2, 7)
CLOCK_TO_Q = 303
ADDER = {"USE_MULT": "NONE", "AREG": "1", "CREG": "1", "PREG": "1"}
# O6 is I0 ^ I4, and O5 is I0.
LUT = {"INIT": f"{0x5555AAAA_AAAAAAAA:064b}"}


def between_registers(folder, kind, inputs, outputs, parameters=()):
    """A cell that may read the register `first` on FIRST, and feed `last` on MIDDLE."""
    names = {"first": {"bits": [FIRST]}, "middle": {"bits": [MIDDLE]}, "last": {"bits": [LAST]}}
    module = {"ports": {"clk": {"direction": "input", "bits": [CLK]}}, "netnames": names}
    (folder / "top.json").write_text(json.dumps({"modules": {"top": module | {"cells": {}}}}))
    netlist = Netlist(folder / "top.json", "top")
    netlist.add("FDRE", {"C": [CLK], "D": [LAST]}, {"Q": [FIRST]})
    netlist.add(kind, inputs, outputs).parameters.update(parameters)
    netlist.add("FDRE", {"C": [CLK], "D": [MIDDLE]}, {"Q": [LAST]})
    return Synthesis(netlist, dict.fromkeys(netlist.cells.values(), "unit"), {})


def lut(first_on):
    return {f"I{place}": [FIRST if place == first_on else "1"] for place in range(6)}


@pytest.mark.parametrize(
    ("cell", "ps"),
    [
        (("LUT6_2", lut(4), {"O6": [MIDDLE], "O5": [OPEN]}, LUT), CLOCK_TO_Q + 238),
        (("LUT6_2", lut(4), {"O6": [OPEN], "O5": [MIDDLE]}, LUT), CLOCK_TO_Q),
        (("RAMB18E1", {"CLKARDCLK": [CLK]}, {"DOADO": [MIDDLE]}, {"DOA_REG": "0"}), 2454),
        (("RAMB36E1", {"CLKBWRCLK": [CLK]}, {"DOBDO": [MIDDLE]}, {"DOB_REG": "0"}), 2454),
        (
            (
                "RAM256X1S",
                {"A": [FIRST] * 8, "D": ["0"], "WE": ["0"], "WCLK": ["0"]},
                {"O": [MIDDLE]},
            ),
            1313,
        ),
        (
            ("DSP48E1", {"CLK": [CLK], "A": [FIRST]}, {"P": [MIDDLE]}, {"AREG": "0"}),
            CLOCK_TO_Q + 1416,
        ),
        (
            (
                "DSP48E1",
                {"CLK": [CLK], "OPMODE": [FIRST]},
                {"P": [MIDDLE]},
                ADDER | {"OPMODEREG": "0"},
            ),
            CLOCK_TO_Q + 1244,
        ),
    ],
    ids=["O6", "O5", "RAMB18", "RAMB36", "LUT RAM", "multiplier", "OPMODE"],
)
def test_a_cell_is_timed(cell, ps, tmp_path):
    found = longest_path(between_registers(tmp_path, *cell), tmp_path / "timing")
    assert found.delay_ns == round(ps / 1000, 2)


def test_the_path_names_its_registers(tmp_path):
    synthesis = between_registers(tmp_path, "INV", {"I": [FIRST]}, {"O": [MIDDLE]})
    path = longest_path(synthesis, tmp_path / "timing").path
    assert [step.signal for step in path] == ["first", "middle", "last"]


def test_a_cell_without_delays_is_refused(tmp_path):
    synthesis = between_registers(tmp_path, "MUXCY", {"S": [FIRST]}, {"O": [MIDDLE]})
    with pytest.raises(ToolError, match="delays are not known: MUXCY"):
        longest_path(synthesis, tmp_path / "timing")


def test_a_chain_occupies_a_lut_at_each_place_up_to_its_last(tmp_path):
    logic = OPEN + 1
    inputs, outputs = {"S": [logic, logic, FIRST, "0"]}, {"O": [10, 11, MIDDLE, OPEN]}
    netlist = between_registers(tmp_path, "CARRY4", inputs, outputs).netlist
    netlist.add("INV", {"I": [FIRST]}, {"O": [logic]})
    assert carry_only_luts(netlist) == 2
