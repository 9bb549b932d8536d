// Plays bursts on the SDRAM controller's bus, with the chip model on its pins, and checks every
// word read. Each line of stdin is a burst: write (0 or 1), word address, words.
// Reads and writes are issued independently, except that bursts which overlap keep their order.

#include <iostream>
#include <random>
#include <unordered_map>

#include "Vbench.h"
#include "clocks.h"

struct Burst {
  uint32_t address, words;
  size_t reads_before = 0, writes_before = 0;  // that must have ended before it starts
  std::vector<uint32_t> data;
  uint64_t payload() const { return uint64_t{words} << 32 | address * 4; }
};

// How far one direction has come through its bursts.
struct Direction {
  std::vector<Burst> bursts;
  size_t issued = 0, moved = 0, word = 0;
  uint32_t next_word() const { return bursts[moved].data[word]; }
  void step() {
    if (++word == bursts[moved].words) word = 0, moved++;
  }
};

// Drives the model alone. Each line of stdin is: cycles to wait, command (as on RAS, CAS and WE),
// bank, address, and the data to drive or -1.
static int play_commands(const Settings& settings) {
  Sdram chip(settings);
  double now = 0;
  const double period = 1e3 / settings["sdram_mhz"];
  unsigned wait, command, bank, address;
  for (int data; std::cin >> wait >> command >> bank >> address >> data;) {
    while (wait--) chip.clock(now += period, {true, true, true, true, true, 0, 0, 0, std::nullopt});
    SdramPins pins{true, false, !(command & 4), !(command & 2), !(command & 1),
                   bank, address, 0, {}};
    if (data >= 0) pins.dq = data;
    std::cout << chip.clock(now += period, pins) << '\n';
  }
  return 0;
}

// The registers start as noise, so the chip sees the pins only once the reset has reached them.
static void power_up(Vbench& bus, TwoClocks<Vbench>& clocks) {
  bus.read_valid = bus.write_valid = bus.write_data_valid = bus.read_data_ready = 0;
  bus.rst = bus.sdram_rst = 1;
  for (int edge = 0; edge < 32; edge++) bus.clk = bus.sdram_clk = edge % 2 == 0, bus.eval();
  while (clocks.core_cycles < 32) clocks.cycle();
  bus.rst = bus.sdram_rst = 0;
}

// Keeps both directions busy for `cycles`, and then resets the bus's side alone.
static void cut_short(Vbench& bus, TwoClocks<Vbench>& clocks, int cycles) {
  bus.read_payload = Burst{700, 20}.payload(), bus.write_payload = Burst{100, 20}.payload();
  bus.read_valid = bus.write_valid = bus.write_data_valid = 1;
  while (cycles--) clocks.cycle();
  bus.read_valid = bus.write_valid = bus.write_data_valid = 0;
  bus.rst = 1;
  for (const uint64_t end = clocks.sdram_cycles + 100; clocks.sdram_cycles < end;) clocks.cycle();
  bus.rst = 0;
}

int main(int argc, char** argv) try {
  const Settings settings(argc, argv);
  if (settings["commands"]) return play_commands(settings);
  VerilatedContext context;
  context.randReset(2);
  context.randSeed(settings["seed"]);
  Vbench bus(&context);
  TwoClocks<Vbench> clocks(bus, settings);
  std::mt19937 random(1);
  const auto chance = [&](const char* name) { return random() < settings[name] * 4294967296.0; };

  power_up(bus, clocks);
  while (clocks.sdram_cycles < settings["start_us"] * settings["sdram_mhz"]) clocks.cycle();
  if (settings["reset_after"]) cut_short(bus, clocks, settings["reset_after"]);

  struct Cell {
    uint32_t value;
    size_t reads = 0, writes = 0;
  };
  std::unordered_map<uint32_t, Cell> cells;
  Direction reads, writes;
  for (uint32_t write, address, words; std::cin >> write >> address >> words;) {
    Burst burst{address, words};
    for (uint32_t at = address; at < address + words; at++) {
      Cell& cell = cells.try_emplace(at, Cell{clocks.sdram.word(at)}).first->second;
      burst.reads_before = std::max(burst.reads_before, cell.reads);
      burst.writes_before = std::max(burst.writes_before, cell.writes);
      if (write) cell.value = random(), cell.writes = writes.bursts.size() + 1;
      else cell.reads = reads.bursts.size() + 1;
      burst.data.push_back(cell.value);
    }
    (write ? writes : reads).bursts.push_back(burst);
  }

  const uint64_t began = clocks.sdram_cycles;
  size_t written = 0;
  for (int stuck = 0; reads.moved < reads.bursts.size() || written < writes.bursts.size();) {
    if (reads.issued < reads.bursts.size()) {
      const Burst& next = reads.bursts[reads.issued];
      bus.read_valid = written >= next.writes_before;
      bus.read_payload = next.payload();
    }
    if (writes.issued < writes.bursts.size()) {
      const Burst& next = writes.bursts[writes.issued];
      bus.write_valid = reads.moved >= next.reads_before;
      bus.write_payload = next.payload();
    }
    const bool reads_held = settings["writes_first"] && written < writes.bursts.size();
    const bool last_word_held = settings["reads_first"] && reads.moved < reads.bursts.size() &&
                                writes.word + 1 == writes.bursts[writes.moved].words;
    bus.read_data_ready = !reads_held && !chance("read_stalls");
    if (writes.moved < writes.issued && !last_word_held && !chance("write_gaps")) {
      bus.write_data_valid = 1;
      bus.write_data_payload = writes.next_word();
    }
    bus.eval();

    const bool read = bus.read_valid && bus.read_ready;
    const bool write = bus.write_valid && bus.write_ready;
    const bool taken = bus.read_data_valid && bus.read_data_ready;
    const bool given = bus.write_data_valid && bus.write_data_ready;
    if (taken && (reads.moved == reads.issued || bus.read_data_payload != reads.next_word()))
      throw std::runtime_error("wrong word in read " + std::to_string(reads.moved));
    if ((written += bus.written) > writes.moved) throw std::runtime_error("early written");
    if ((stuck = taken || given ? 0 : stuck + 1) > 50000) throw std::runtime_error("stuck");
    if (settings["most_lead"] && std::abs(long(reads.issued - written)) > settings["most_lead"])
      throw std::runtime_error("one direction starves");
    clocks.cycle();

    if (read) reads.issued++, bus.read_valid = 0;
    if (write) writes.issued++, bus.write_valid = 0;
    if (taken) reads.step();
    if (given) writes.step(), bus.write_data_valid = 0;
  }
  std::cout << clocks.sdram.data_cycles << ' ' << clocks.sdram_cycles - began << '\n';

  while (clocks.sdram_cycles < settings["end_us"] * settings["sdram_mhz"]) clocks.cycle();
  for (int cycle = 0; cycle < 2000; cycle++) clocks.cycle();  // queued writes reach the chip
  for (const auto& [at, cell] : cells)
    if (cell.value != clocks.sdram.word(at))
      throw std::runtime_error("wrong word left at " + std::to_string(at));
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
