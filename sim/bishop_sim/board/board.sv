// The simulated top level: the board's `System`, and the parts that only a simulation has.
`include "board.svh"

module board (
`ifdef SDRAM
    input sdram_clk,
    output sdram_clk_en, sdram_cs, sdram_ras, sdram_cas, sdram_we, sdram_dq_oe,
    output [$clog2(`BANKS)-1:0] sdram_ba,
    output [`DATA_BITS/8-1:0] sdram_dqm,
    output [`ROW_BITS-1:0] sdram_a,
    output [`DATA_BITS-1:0] sdram_dq_o,
    input [`DATA_BITS-1:0] sdram_dq_i,
`endif
    input clk, rst, uart_rx,
    output uart_tx
);
  wire [`PROBE_BITS-1:0] probe;

`ifdef SDRAM
  wire sdram_rst = rst;
`else
  export "DPI-C" function peek_word;
  export "DPI-C" function poke_word;

  function int peek_word(input int index);
    return pins.system.memory.storage[index];
  endfunction

  // Called only between clock edges.
  /* verilator lint_off BLKANDNBLK */
  function void poke_word(input int index, input int value);
    pins.system.memory.storage[index] = value;
  endfunction
`endif

  system_pins pins (.*);
  monitor monitor (.*);
endmodule
