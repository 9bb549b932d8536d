"""Verilog models of the cells that Yosys ships no behaviour for, in the modes that our flows use.

They follow Lattice's ECP5 memory and DSP guides as far as Yosys's mapping rules rely on them, and
stop the simulation on any other mode. Memories start full of noise.
"""

from bishop_fpga.asic.cells import Cell, Gate
from bishop_fpga.asic.sram import Macro


def _pins(prefix: str, count: int) -> str:
    return ", ".join(f"{prefix}{index}" for index in reversed(range(count)))


def _port(x: str) -> str:
    return (
        f"input CLK{x}, CE{x}, OCE{x}, RST{x}, WE{x}, {_pins(f'CS{x}', 3)}, {_pins(f'AD{x}', 14)}, "
        f"{_pins(f'DI{x}', 18)}, output {_pins(f'DO{x}', 18)}"
    )


# An address counts bits, 16 to a row of 18; the widths 9, 18 and 36 use the parity bits too.
# At 18 and 36, the address's low pins enable the bytes. At 36, port A writes and port B reads.
DP16KD = f"""
module DP16KD ({_port("A")}, {_port("B")});
  parameter DATA_WIDTH_A = 18, DATA_WIDTH_B = 18, REGMODE_A = "NOREG", REGMODE_B = "NOREG";
  parameter RESETMODE = "SYNC", ASYNC_RESET_RELEASE = "SYNC", GSR = "AUTO";
  parameter CSDECODE_A = "0b000", CSDECODE_B = "0b000", CLKAMUX = "CLKA", CLKBMUX = "CLKB";
  parameter WRITEMODE_A = "NORMAL", WRITEMODE_B = "NORMAL";
  parameter {", ".join(f"INITVAL_{row:02X} = 0" for row in range(64))};
  reg bits[0:18431];
  reg [35:0] word_a = 0, word_b = 0;
  integer n;
  initial begin
    for (n = 0; n < 18432; n = n + 1) bits[n] = $random;
    if (REGMODE_A != "NOREG" || REGMODE_B != "NOREG" || CLKAMUX == "INV" || CLKBMUX == "INV")
      $fatal(1, "This mode of DP16KD is not modelled");
  end

  function integer place(input [13:0] address, input integer width, input integer index);
    integer first;
    begin
      first = address & ~(width / 9 ? width / 9 * 8 - 1 : width - 1);
      place = first / 8 * 9 + first % 8 + index;
    end
  endfunction

  task write(input [13:0] address, input integer width, input [35:0] word);
    for (n = 0; n < width; n = n + 1)
      if (width < 18 || address[n/9]) bits[place(address, width, n)] <= word[n];
  endtask

  function [35:0] read(input [13:0] address, input integer width);
    integer index;
    begin
      read = 0;
      for (index = 0; index < width; index = index + 1)
        read[index] = bits[place(address, width, index)];
    end
  endfunction

  wire [13:0] address_a = {{{_pins("ADA", 14)}}}, address_b = {{{_pins("ADB", 14)}}};
  wire [17:0] in_a = {{{_pins("DIA", 18)}}}, in_b = {{{_pins("DIB", 18)}}};
  always @(posedge CLKA)
    if (CEA && RSTA) word_a <= 0;
    else if (CEA && WEA) write(address_a, DATA_WIDTH_A, {{in_b, in_a}});
    else if (CEA) word_a <= read(address_a, DATA_WIDTH_A);
  always @(posedge CLKB)
    if (CEB && RSTB) word_b <= 0;
    else if (CEB && WEB) write(address_b, DATA_WIDTH_B, in_b);
    else if (CEB) word_b <= read(address_b, DATA_WIDTH_B);
  assign {{{_pins("DOB", 18)}, {_pins("DOA", 18)}}} =
      DATA_WIDTH_B == 36 ? word_b : {{word_b[17:0], word_a[17:0]}};
endmodule
"""

MULT18X18D = f"""
module MULT18X18D (
    input {_pins("A", 18)}, {_pins("B", 18)}, {_pins("C", 18)}, SIGNEDA, SIGNEDB, SOURCEA, SOURCEB,
    output {_pins("P", 36)});
  wire signed [18:0] a = {{SIGNEDA & A17, {_pins("A", 18)}}};
  wire signed [18:0] b = {{SIGNEDB & B17, {_pins("B", 18)}}};
  wire signed [35:0] product = a * b;
  assign {{{_pins("P", 36)}}} = product;
endmodule
"""


def clock_gate_model(cell: Cell, gate: Gate) -> str:
    """Liberty gives it a table of states and no function. Its test pin opens it too."""
    opening = [name for name, pin in cell.pins.items() if not (pin.output or name == gate.clock)]
    return f"""
module {cell.name}(input {", ".join([gate.clock, *opening])}, output {gate.out});
  reg open = 0;
  always @* if (!{gate.clock}) open = {" | ".join(opening)};
  assign {gate.out} = {gate.clock} & open;
endmodule
"""


def sram_model(macro: Macro) -> str:
    """It writes only with its `high` pins high, and a read that meets a write gives noise."""

    def pin(role: str) -> str:
        return macro.roles[role][0]

    def enabled(role: str) -> str:
        tied = [f"&{name}" for name in macro.roles["high"] if name in macro.cell.pins]
        return " && ".join([*macro.roles[role], *tied])

    noise = f"{{{(macro.bits + 31) // 32}{{$random}}}}"
    return f"""
{macro.black_box()}
  reg [{macro.bits - 1}:0] words[0:{(1 << macro.address_bits) - 1}], word = 0;
  integer n;
  initial for (n = 0; n < {1 << macro.address_bits}; n = n + 1) words[n] = {noise};
  wire writes = {enabled("write_enable")};
  wire collides = writes && {pin("write_address")} == {pin("read_address")};
  always @(posedge {pin("clock")}) begin
    if (writes) words[{pin("write_address")}] <= {pin("write_data")};
    if ({enabled("read_enable")}) word <= collides ? {noise} : words[{pin("read_address")}];
  end
  assign {pin("read_data")} = word;
endmodule
"""
