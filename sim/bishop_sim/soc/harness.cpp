// Clocks the SoC, and prints what its UART sends, until the firmware's last line.
// The one argument is the most cycles that it may go without a word.
#include <cstdint>
#include <iostream>
#include <string>

#include "Vbishop.h"
#include "verilated.h"

int main(int, char** argv) {
  Vbishop soc;
  soc.serial_source_ready = 1;
  std::string line;
  const uint64_t patience = std::stoull(argv[1]);
  for (uint64_t silent = 0; silent < patience; silent++) {
    soc.sys_clk = 0;
    soc.eval();
    if (soc.serial_source_valid) {
      line += char(soc.serial_source_data);
      silent = 0;
    }
    soc.sys_clk = 1;
    soc.eval();
    if (line.empty() || line.back() != '\n') continue;
    std::cout << line << std::flush;
    if (line.rfind("end", 0) == 0 || line.rfind("error", 0) == 0) return 0;
    line.clear();
  }
  std::cout << "silence\n";
}
