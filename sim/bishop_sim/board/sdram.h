// An SDR SDRAM of 16 or 32 bits, at its pins. It throws on any breach of the chip's timings,
// refresh or command rules. It works in the datasheet's nanoseconds, so it shares no arithmetic
// with the controller. Setup and hold times within a cycle are not modelled.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "settings.h"

struct SdramPins {
  bool cke, cs_n, ras_n, cas_n, we_n;
  unsigned ba, a, dqm;
  std::optional<uint32_t> dq;  // what the controller drives, if anything
};

class Sdram {
 public:
  explicit Sdram(const Settings& chip)
      : data_bits(chip["data_bits"]), data_mask(~0u >> (32 - data_bits)),
        row_bits(chip["row_bits"]), column_bits(chip["column_bits"]), t_ck(chip["t_ck"]),
        t_rcd(chip["t_rcd"]), t_rp(chip["t_rp"]), t_ras(chip["t_ras"]), t_rc(chip["t_rc"]),
        t_rrd(chip["t_rrd"]), t_wr(chip["t_wr"]), t_rfc(chip["t_rfc"]), t_mrd(chip["t_mrd"]),
        t_ras_max(chip["t_ras_max"]), t_ref(chip["t_ref"]), t_power_up(chip["t_power_up"]),
        power_up_refreshes(chip["power_up_refreshes"]),
        banks(chip["banks"]), cells(banks.size() << (row_bits + column_bits)),
        row_deadlines(1 << row_bits) {
    uint32_t scrambled = 0;  // a real chip does not wake up empty
    for (auto& cell : cells) cell = (scrambled += 0x9E3779B9) >> (32 - data_bits);
  }

  // Takes the pins at a rising edge. Returns what the data pins will show at the next one.
  uint32_t clock(double time_ns, const SdramPins& pins) {
    now = time_ns;
    require_since(last_edge, t_ck, "tCK");
    last_edge = now;
    check_deadlines();
    if (pins.cke && !pins.cs_n) execute(pins);
    require(pins.cke || !mode_is_set, "power-down is not modelled");
    return move_data(pins);
  }

  // 32 bits at a flat address: row, bank, column from the top down.
  uint32_t word(size_t index) const {
    return data_bits == 32 ? cells.at(index) : cells.at(2 * index) | cells.at(2 * index + 1) << 16;
  }

  void set_word(size_t index, uint32_t value) {
    for (unsigned bit = 0; bit < 32; bit += data_bits)
      cells.at((32 * index + bit) / data_bits) = value >> bit & data_mask;
  }

  uint64_t data_cycles = 0;

 private:
  static constexpr unsigned kA10 = 1 << 10;
  static constexpr double kLongAgo = -1e18, kRounding = 1e-3;
  enum Command { kSetMode, kRefresh, kPrecharge, kActivate, kWrite, kRead, kStop, kNop };

  struct Bank {
    bool open = true;  // unknown at power-up, so it must be precharged
    unsigned row = 0;
    double activated = kLongAgo, precharged = kLongAgo, written = kLongAgo;
  };
  struct Burst {
    bool write = false;
    unsigned bank = 0, column = 0, left = 0;
  };

  void execute(const SdramPins& pins) {
    const auto command = Command(pins.ras_n << 2 | pins.cas_n << 1 | pins.we_n);
    if (command == kNop) return;
    require_since(0, t_power_up, "the power-up pause");
    require_since(refreshed, t_rfc, "tRFC");
    require_since(mode_set, t_mrd, "tMRD");
    switch (command) {
      case kActivate: return activate(banks.at(pins.ba), pins.a);
      case kRead:
      case kWrite: return start_burst(command == kWrite, pins);
      case kPrecharge:
        for (unsigned index = 0; index < banks.size(); index++)
          if (pins.a & kA10 || index == pins.ba) precharge(index);
        return;
      case kRefresh: return refresh();
      case kSetMode: return set_mode(pins);
      default: burst.left = 0;
    }
  }

  void activate(Bank& bank, unsigned row) {
    require(mode_is_set, "activate before the mode is set");
    require(refreshes >= power_up_refreshes, "too few refreshes at power-up");
    require(!bank.open, "activate in a bank that is open");
    require_since(bank.precharged, t_rp, "tRP");
    require_since(bank.activated, t_rc, "tRC");
    require_since(activated, t_rrd, "tRRD");
    bank.open = true;
    bank.row = row;
    bank.activated = activated = now;
  }

  void start_burst(bool write, const SdramPins& pins) {
    require(mode_is_set && banks[pins.ba].open, "read or write in a bank that is closed");
    require(!(pins.a & kA10), "auto precharge is not modelled");
    require_since(banks[pins.ba].activated, t_rcd, "tRCD");
    burst = {write, pins.ba, pins.a & ((1u << column_bits) - 1), burst_length};
  }

  void precharge(unsigned index) {
    Bank& bank = banks[index];
    if (!bank.open) return;
    require_since(bank.activated, t_ras, "tRAS");
    require_since(bank.written, t_wr, "tWR");
    if (burst.bank == index) burst.left = 0;
    bank.open = false;
    bank.precharged = now;
  }

  void require_idle() const {
    for (const Bank& bank : banks) {
      require(!bank.open, "refresh or mode change with a bank open");
      require_since(bank.precharged, t_rp, "tRP");
    }
  }

  void refresh() {
    require_idle();
    refreshed = now;
    row_deadlines[refreshes++ % row_deadlines.size()] = now + t_ref;
  }

  void set_mode(const SdramPins& pins) {
    require_idle();
    const unsigned length_code = pins.a & 0xF;
    cas_latency = pins.a >> 4;
    require(pins.ba == 0 && length_code <= 3 && (cas_latency == 2 || cas_latency == 3),
            "a mode that is reserved or not modelled");
    burst_length = 1 << length_code;
    mode_set = now;
    if (mode_is_set) return;
    mode_is_set = true;
    // Start as a chip that has long been refreshed evenly, with one interval in hand. Then a
    // slow refresh shows at once, and not only after 64 ms.
    const size_t rows = row_deadlines.size();
    for (size_t turn = 0; turn < rows; turn++)
      row_deadlines[(refreshes + turn) % rows] = now + t_ref * (turn + 2) / rows;
  }

  void check_deadlines() const {
    if (!mode_is_set) return;
    require(now <= row_deadlines[refreshes & (row_deadlines.size() - 1)], "tREF: refresh is late");
    for (const Bank& bank : banks)
      require(!bank.open || now - bank.activated <= t_ras_max, "tRAS maximum");
  }

  uint32_t move_data(const SdramPins& pins) {
    // The chip lets go of the bus within the cycle after its last word.
    require(!(pins.dq && (outputs[0] || was_driving)), "both sides drive the data pins");
    was_driving = outputs[0].has_value();
    outputs = {outputs[1], outputs[2], std::nullopt};
    if (pins.dqm) outputs[1].reset();  // a read's mask acts two cycles later

    if (burst.left) {
      Bank& bank = banks[burst.bank];
      const size_t page = size_t{bank.row} * banks.size() + burst.bank;
      uint32_t& cell = cells[page << column_bits | burst.column];
      if (burst.write) {
        uint32_t kept = 0;
        for (unsigned byte = 0; byte < 4; byte++) kept |= (pins.dqm >> byte & 1) * 0xFFu << 8 * byte;
        require(pins.dq || kept == data_mask, "write with the data pins floating");
        cell = (cell & kept) | (pins.dq.value_or(0) & ~kept);
        bank.written = now;
      } else if (cas_latency > 2 || !pins.dqm) {
        outputs[cas_latency - 1] = cell;
      }
      const unsigned wrap = burst_length - 1;
      burst.column = (burst.column & ~wrap) | ((burst.column + 1) & wrap);
      burst.left--;
      data_cycles++;
    }
    return outputs[0] ? *outputs[0] : uint32_t(noise()) & data_mask;
  }

  void require(bool holds, const char* rule) const {
    if (holds) return;
    const std::string time = std::to_string(uint64_t(now));
    throw std::runtime_error("SDRAM violation at " + time + " ns: " + rule);
  }

  void require_since(double event, double minimum, const char* rule) const {
    require(now - event >= minimum - kRounding, rule);
  }

  const unsigned data_bits, data_mask, row_bits, column_bits;
  const double t_ck, t_rcd, t_rp, t_ras, t_rc, t_rrd, t_wr, t_rfc, t_mrd;
  const double t_ras_max, t_ref, t_power_up;
  const unsigned power_up_refreshes;

  std::vector<Bank> banks;
  std::vector<uint32_t> cells;
  std::vector<double> row_deadlines;
  std::minstd_rand noise;
  Burst burst;
  std::array<std::optional<uint32_t>, 3> outputs;  // for the next three edges
  bool mode_is_set = false, was_driving = false;
  unsigned burst_length = 1, cas_latency = 3;
  uint64_t refreshes = 0;
  double now = 0, last_edge = kLongAgo, activated = kLongAgo, refreshed = kLongAgo;
  double mode_set = kLongAgo;
};
