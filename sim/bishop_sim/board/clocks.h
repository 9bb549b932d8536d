// Drives a Verilated design's two clocks at their true ratio, with the SDRAM model on its pins.
#pragma once

#include <cstdint>

#include "sdram.h"
#include "settings.h"

template <class Design>
class TwoClocks {
 public:
  TwoClocks(Design& design, const Settings& settings)
      : sdram(settings), design(design), core_period_ns(1e3 / settings["clock_mhz"]),
        sdram_period_ns(1e3 / settings["sdram_mhz"]) {}

  // Runs up to and through the core clock's next rising edge.
  void cycle() {
    const double core_edge = ++core_cycles * core_period_ns;
    design.clk = 0;
    design.eval();
    while ((sdram_cycles + 1) * sdram_period_ns < core_edge) sdram_cycle();
    design.clk = 1;
    design.eval();
  }

  Sdram sdram;
  uint64_t core_cycles = 0, sdram_cycles = 0;

 private:
  // On a board the chip's clock runs early, by about the delay to the chip and back.
  // So each side sees at one edge what the other drove at the edge before.
  void sdram_cycle() {
    SdramPins pins{bool(design.sdram_clk_en), bool(design.sdram_cs), bool(design.sdram_ras),
                   bool(design.sdram_cas),    bool(design.sdram_we), design.sdram_ba,
                   design.sdram_a,            design.sdram_dqm,      std::nullopt};
    if (design.sdram_dq_oe) pins.dq = design.sdram_dq_o;
    const uint32_t answer = sdram.clock(++sdram_cycles * sdram_period_ns, pins);
    design.sdram_clk = 1;
    design.eval();
    design.sdram_dq_i = answer;
    design.sdram_clk = 0;
    design.eval();
  }

  Design& design;
  const double core_period_ns, sdram_period_ns;
};
