"""The masked row's Xilinx twin runs on Yosys's models of the cells, beside the portable row."""

import random
import shutil
import subprocess

import pytest
from amaranth import Cat, Module, unsigned
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

import bishop
from bishop_fpga.flow import yosys
from bishop_fpga.flow.families import XILINX
from bishop_hw.gateware.lib.tile import MaskedRow
from bishop_hw.verilog import to_verilog

needs_icarus = pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus Verilog")

POWER_UP = 8
"""Cycles of reset, in which the DSP models' unknown values drain from the pipeline."""
BENCH = """
module bench;
  reg [{inputs}:0] vectors [1:{cycles}];
  reg [{inputs}-1:0] i;
  reg clk = 0, rst;
  wire [{outputs}-1:0] expected, got;
  portable portable(.clk(clk), .rst(rst), .i(i), .o(expected));
  twin twin(.clk(clk), .rst(rst), .i(i), .o(got));
  integer cycle;
  initial begin
    $readmemh("vectors.hex", vectors);
    for (cycle = 1; cycle <= {cycles}; cycle = cycle + 1) begin
      {{rst, i}} = vectors[cycle];
      #1 clk = 1;
      #1 clk = 0;
      $display("%h %h", expected, got);
    end
  end
endmodule
"""


class Row(wiring.Component):
    """A row as the unit `dense`, with one input: `close`, the masks, then the operands."""

    def __init__(self, lanes, outputs, bits, total, dsp_lanes):
        shapes = {"operand": unsigned(bits), "total": unsigned(total)}
        dsp = {"in_dsp": dsp_lanes > 0, "dsp_lanes": dsp_lanes}
        self.row = MaskedRow(lanes=lanes, outputs=outputs, **shapes, **dsp)
        self.inputs = Cat(self.row.close, *self.row.mask, *self.row.operands)
        super().__init__({"i": In(len(self.inputs)), "o": Out(outputs * total)})

    def elaborate(self, platform):
        m = Module()
        m.submodules.dense = self.row
        m.d.comb += [self.inputs.eq(self.i), self.o.eq(self.row.sums)]
        return m


def vectors(width):
    """Random tiles, tiles of one cycle, tiles of the largest operands, and a reset."""
    rng, ones = random.Random(0), (1 << width) - 2

    def tile(cycles, draw):
        return [draw() & ones | (cycle == cycles - 1) for cycle in range(cycles)]

    def uniform():
        return rng.getrandbits(width)

    def dense():
        return uniform() | uniform() | uniform()

    tiles = [tile(cycles, draw) for draw in (uniform, dense) for cycles in (3, 1, 1, 2, 9, 1, 1)]
    tiles += [tile(cycles, lambda: ones) for cycles in (1, 1, 70, 1)]
    tiles += [[0] * 8, [ones] * 8, [0] * 8, [1 << width], tile(2, uniform), [0] * 10]
    return [1 << width] * POWER_UP + [vector for each in tiles for vector in each]


def agrees(shape, reading, folder):
    """Whether the module `twin`, which the commands `reading` load, follows the portable row."""
    row = Row(*shape)
    stimulus = vectors(len(row.i))
    sizes = {"inputs": len(row.i), "outputs": len(row.o), "cycles": len(stimulus)}
    (folder / "vectors.hex").write_text("".join(f"{vector:x}\n" for vector in stimulus))
    (folder / "bench.v").write_text(to_verilog(row, "portable") + BENCH.format(**sizes))
    script = [
        f"{reading}; read_verilog -defer +/xilinx/cells_sim.v",
        "hierarchy -top twin; proc; opt_clean -purge; splitnets; write_verilog -noattr cells.v",
    ]
    yosys.run_script(script, folder)
    subprocess.run(["iverilog", "-s", "bench", "bench.v", "cells.v"], cwd=folder, check=True)
    words = subprocess.check_output(["vvp", "a.out"], cwd=folder, text=True).split()
    expected, got = words[0::2], words[1::2]
    assert len(got) == len(stimulus) and len(set(expected)) > 5
    return got[POWER_UP:] == expected[POWER_UP:]


@needs_icarus
@pytest.mark.parametrize(
    "shape",
    [
        (16, 1, 4, 14, 0),
        (16, 9, 4, 14, 8),  # One output is left over.
        (16, 3, 13, 18, 4),
        (8, 5, 7, 12, 8),
        (4, 2, 7, 17, 8),  # Too short a pipeline for a DSP.
        (2, 2, 1, 5, 0),
        (32, 1, 3, 6, 0),  # One cycle's sum can wrap.
    ],
    ids=str,
)
def test_the_twin_equals_the_portable_row(shape, tmp_path):
    (tmp_path / "twin.v").write_text(to_verilog(Row(*shape), "twin", "xilinx"))
    assert agrees(shape, "read_verilog twin.v", tmp_path)


@needs_icarus
def test_a_wrong_twin_is_caught(tmp_path):
    shape = (2, 1, 4, 10, 0)
    text = to_verilog(Row(*shape), "twin", "xilinx")
    (tmp_path / "twin.v").write_text(text.replace("clear && i < CLEARED", "1'b0"))
    assert not agrees(shape, "read_verilog twin.v", tmp_path)


@needs_icarus
def test_the_synthesised_twin_is_equal_small_and_counted_with_its_unit(tmp_path):
    shape = (16, 8, 4, 14, 8)
    sources = {"twin.v": to_verilog(Row(*shape), "twin", "xilinx")}
    synthesis = yosys.run_yosys(sources, "twin", XILINX, tmp_path)
    assert list(synthesis.units) == ["dense"]
    assert synthesis.area.dsps == 4
    inverters = 8  # One for each lane outside the DSPs.
    assert synthesis.area.luts <= 8 * 28 + inverters + 2
    assert agrees(shape, f"read_json {yosys.NETLIST}; delete =A:blackbox", tmp_path)


def test_generate_uses_vendor_cells_only_if_asked(tmp_path):
    unit = {"config": "demo", "settings": {"attention_keys": 2}, "top": "attention", "name": "eye"}

    def text(**options):
        files = bishop.generate(tmp_path, **unit, **options)
        return files[0].read_text()

    assert "CARRY4" not in text()
    assert "\nmodule bishop_eye__xilinx_add3 " in text(vendor="xilinx")
    with pytest.raises(bishop.InputError, match="Choose xilinx"):
        text(vendor="altera")
