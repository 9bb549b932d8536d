// A board under Verilator. Time passes only on request, so a run always takes the same cycles.
//
// Each request on stdin is three 32-bit numbers, (kind, argument, size), and perhaps `size` bytes.
// Each answer on stdout is a 32-bit size and that many bytes.

#include <cstdio>
#include <cstring>
#include <iostream>
#include <vector>

#include "Vboard.h"
#include "settings.h"
#include "verilated.h"

using Bytes = std::vector<uint8_t>;

enum Kind : uint32_t {
  kExchange,  // send the bytes, wait `argument` more cycles, and answer with what has arrived
  kPoke,      // put the bytes in memory at `argument`
  kPeek,      // answer with `size` bytes of memory from `argument`
};

#if __has_include("clocks.h")
#include "clocks.h"

class Platform : public TwoClocks<Vboard> {
 public:
  using TwoClocks::TwoClocks;
  uint32_t peek(uint32_t word) { return sdram.word(word); }
  void poke(uint32_t word, uint32_t value) { sdram.set_word(word, value); }
};
#else
#include "Vboard__Dpi.h"

class Platform {
 public:
  Platform(Vboard& design, const Settings&) : design(design) {
    svSetScope(svGetScopeFromName("TOP.board"));
  }
  void cycle() {
    design.clk = 0;
    design.eval();
    design.clk = 1;
    design.eval();
  }
  uint32_t peek(uint32_t word) { return peek_word(word); }
  void poke(uint32_t word, uint32_t value) { poke_word(word, value); }

 private:
  Vboard& design;
};
#endif

// The host's UART, which keeps the exact baud rate, whatever the board makes of it.
class Board {
 public:
  Board(Vboard& design, const Settings& settings)
      : platform(design, settings), design(design),
        cycles_per_bit(settings["clock_mhz"] * 1e6 / settings["baud"]) {
    design.uart_rx = 1;
    design.rst = 1;
    wait(kResetCycles);
    design.rst = 0;
  }

  void send(const Bytes& bytes) {
    double bit_ends = now;
    for (const uint8_t byte : bytes) {
      const unsigned frame = 1 << 9 | byte << 1;
      for (int bit = 0; bit < 10; bit++) {
        design.uart_rx = frame >> bit & 1;
        for (bit_ends += cycles_per_bit; now < bit_ends;) cycle();
      }
    }
  }

  void wait(uint32_t cycles) {
    while (cycles--) cycle();
  }

  Platform platform;
  Bytes received;

 private:
  static constexpr uint32_t kResetCycles = 32;

  void cycle() {
    platform.cycle();
    now++;
    if (bits_heard < 0 && !design.uart_tx) {
      bits_heard = 0;
      next_sample = now + 1.5 * cycles_per_bit - 0.5;
    } else if (bits_heard >= 0 && now >= next_sample) {
      next_sample += cycles_per_bit;
      if (bits_heard++ < 8) {
        heard = heard >> 1 | design.uart_tx << 7;
      } else {
        if (design.uart_tx) received.push_back(heard);  // no stop bit, no byte
        bits_heard = -1;
      }
    }
  }

  Vboard& design;
  const double cycles_per_bit;
  uint64_t now = 0;
  double next_sample = 0;
  int bits_heard = -1;
  uint8_t heard = 0;
};

static void serve(Board& board) {
  for (uint32_t request[3]; std::fread(request, sizeof request, 1, stdin);) {
    const auto [kind, argument, size] = request;
    Bytes bytes(size), answer;
    if (kind != kPeek && std::fread(bytes.data(), 1, size, stdin) != size) return;
    if (kind == kExchange) {
      board.send(bytes);
      board.wait(argument);
      answer.swap(board.received);
    } else {
      bytes.resize((size + 3) / 4 * 4);
      for (uint32_t offset = 0; offset < size; offset += 4) {
        const uint32_t word = (argument + offset) / 4;
        uint32_t value = board.platform.peek(word);
        if (kind == kPeek) {
          std::memcpy(&bytes[offset], &value, 4);
        } else {
          std::memcpy(&value, &bytes[offset], 4);
          board.platform.poke(word, value);
        }
      }
      if (kind == kPeek) answer.assign(bytes.begin(), bytes.begin() + size);
    }
    const uint32_t answer_size = answer.size();
    std::fwrite(&answer_size, sizeof answer_size, 1, stdout);
    std::fwrite(answer.data(), 1, answer.size(), stdout);
    std::fflush(stdout);
  }
}

int main(int argc, char** argv) try {
  VerilatedContext context;
  context.commandArgs(argc, argv);
  Vboard design(&context);
  Board board(design, Settings(argc, argv));
  serve(board);
  design.final();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
