// cocotb's own main program, with a tracer that keeps to a window of time and to a scope:
//
//   +trace_from=PICOSECONDS +trace_to=PICOSECONDS +trace_scope=TOP.INSTANCE
#include <cstdint>
#include <string>

#include "verilated.h"

#if VM_TRACE_FST
#include "verilated_fst_c.h"
using Tracer = VerilatedFstC;
#define VerilatedFstC WindowedTracer
#else
#include "verilated_vcd_c.h"
using Tracer = VerilatedVcdC;
#define VerilatedVcdC WindowedTracer
#endif

class WindowedTracer : public Tracer {
 public:
  void open(const char* path) {
    const int every_level = 99;
    if (!scope.empty()) dumpvars(every_level, scope);
    Tracer::open(path);
  }

  void dump(uint64_t time) {
    if (from <= time && time <= to) Tracer::dump(time);
  }

 private:
  static std::string option(const char* name) {
    const std::string argument = Verilated::commandArgsPlusMatch(name);
    return argument.substr(argument.find('=') + 1);
  }

  const uint64_t from = std::stoull(option("trace_from=")), to = std::stoull(option("trace_to="));
  const std::string scope = option("trace_scope=");
};

#include "cocotb_main.inc"
