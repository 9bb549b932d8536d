"""Folding rewrites LUTs by hand, so Yosys proves the result equal to the Verilog."""

from dataclasses import replace

import pytest

from bishop_fpga import tools
from bishop_fpga.flow import yosys
from bishop_fpga.flow.families import ECP5, XILINX
from bishop_fpga.flow.netlist import Netlist

MASKED_TREE = """
module top(input [7:0] spikes, input [63:0] weights, output signed [10:0] y);
  wire signed [7:0] w [0:7];
  for (genvar i = 0; i < 8; i = i + 1) assign w[i] = spikes[i] ? weights[8*i +: 8] : 8'd0;
  wire signed [8:0] a = w[0] + w[1], b = w[2] + w[3], c = w[4] + w[5], d = w[6] + w[7];
  wire signed [9:0] left = a + b, right = c + d;
  assign y = left + right;
endmodule
"""

ASSORTED = """
module top(input [3:0] s, input signed [7:0] a, b, c, d, output signed [9:0] masked, chosen,
           negated, cleared, four_way, subtracted, mixed, output less);
  assign masked = (s[0] ? a : 8'sd0) + (s[1] ? b : 8'sd0);
  assign chosen = (s[2] ? a : b) + c;
  assign negated = (s[3] ? ~a : a) + d;
  assign cleared = (s[0] ? 8'sd0 : c) + d;
  assign four_way = (s[0] ? (s[1] ? b : c) : (s[1] ? d : 8'sd0)) + a;
  assign subtracted = (s[1] ? c : 8'sd0) - (s[2] ? d : -8'sd1);
  assign mixed = (a ^ b) + (c | d);
  assign less = (a & b) < (s[3] ? c : 8'sd3);
endmodule
"""

SMALL_FUNCTIONS = """
module top(input clk, go, input [1:0] s, input [7:0] a, b, output [7:0] chosen, clamped, late,
           output greater);
  assign chosen = s[0] ? a : b;
  wire [8:0] sum = a + b;
  assign clamped = sum[8] ? {8{s[1]}} : sum[7:0];
  assign greater = $signed(a) > $signed(b);
  reg [4:0] five = 5'b10110;
  reg [19:0] twenty = 20'h9a5c3;
  always @(posedge clk) if (go) {five, twenty} <= {five[3:0], a[0], twenty[18:0], b[0]};
  assign late = {five[4], twenty[19]};
endmodule
"""

MODELS = {"ecp5": "+/lattice/cells_sim_ecp5.v", "xilinx": "+/xilinx/cells_sim.v"}
each_family = pytest.mark.parametrize("family", [ECP5, XILINX], ids=lambda family: family.name)


def unedited(family):
    return replace(family, fold=id, pair=lambda netlist, owners: None)


def is_equivalent(folder, family, options=""):
    script = f"""
        read_json {yosys.NETLIST}; rename top folded; delete =A:blackbox
        read_verilog top.v; read_verilog -defer {MODELS[family.name]}
        miter -equiv -make_assert top folded miter; hierarchy -top miter
        proc; flatten -wb; opt_clean; sat -prove-asserts {options}
    """
    (folder / "prove.ys").write_text(script)
    log = folder / "prove.log"
    log.unlink(missing_ok=True)
    tools.find("yosys").run(["prove.ys"], cwd=folder, log=log)
    return "no model found: SUCCESS" in log.read_text()


@each_family
def test_folding_keeps_the_function_and_saves_luts(family, tmp_path):
    plain = yosys.run_yosys({"top.v": ASSORTED}, "top", unedited(family), tmp_path)
    netlist = Netlist(tmp_path / yosys.NETLIST, "top")
    family.fold(netlist)
    netlist.save(tmp_path / yosys.NETLIST)
    assert len(netlist.cells) < len(plain.netlist.cells) - 15
    assert is_equivalent(tmp_path, family)

    kind, parameter = {"ecp5": ("CCU2C", "INIT0"), "xilinx": ("LUT6_2", "INIT")}[family.name]
    for cell in netlist.cells.values():
        if cell.type == kind:
            cell.parameters[parameter] = cell.parameters[parameter][::-1]
    netlist.save(tmp_path / yosys.NETLIST)
    assert not is_equivalent(tmp_path, family)


@pytest.mark.parametrize(("family", "luts"), [(ECP5, 76), (XILINX, 61)], ids=["ecp5", "xilinx"])
def test_masks_cost_nothing_in_an_adder_tree(family, luts, tmp_path):
    assert yosys.run_yosys({"top.sv": MASKED_TREE}, "top", family, tmp_path).area.luts == luts


def test_small_functions_share_luts_and_shifters_end_in_flip_flops(tmp_path):
    synthesis = yosys.run_yosys({"top.v": SMALL_FUNCTIONS}, "top", XILINX, tmp_path)
    chosen, summed, clamped, compared, shifters = 4, 8, 4, 4, 2
    assert synthesis.area.luts == chosen + summed + clamped + compared + shifters
    assert (synthesis.paired_luts, synthesis.area.ffs) == (chosen + clamped, shifters)
    assert is_equivalent(tmp_path, XILINX, "-seq 22")
