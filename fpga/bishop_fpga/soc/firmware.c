/* Runs the samples that are linked into it on the core, and prints what each run gave:
 *
 *   run 0 packing 21000 counters 134000 ... output 0a00f3ff...
 *   sample 0 class 9
 *
 * and at last `end`, or `error` and the driver's code. It is freestanding C for a VexRiscv, linked
 * at the start of the SDRAM. The build defines the addresses. */
#define BISHOP_AFTER_RUN() __asm__ volatile(".word 0x500F" ::: "memory") /* empties the data cache */
#include "program.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define TEXT(value) #value
#define QUOTED(value) TEXT(value)

/* The image comes last, since the program's memory goes on past it. */
__asm__(
    ".section .start, \"ax\"\n"
    "  li sp, " QUOTED(STACK) "\n"
    "  call main\n"
    "1: j 1b\n"
    ".section .rodata\n"
    "samples: .incbin \"samples.bin\"\n"
    "samples_end:\n"
    ".section .image, \"aw\"\n"
    ".balign 1024\n"
    "memory: .incbin \"image.bin\"\n"
    ".text");
extern const uint8_t samples[], samples_end[];
extern uint8_t memory[];

enum { SAMPLE_BYTES = PROGRAM_STEPS * PROGRAM_CHANNELS * PROGRAM_HEIGHT * PROGRAM_WIDTH };

static void put_character(char character) {
  while (REGISTER(UART_TXFULL)) continue;
  REGISTER(UART_RXTX) = (uint8_t)character;
}

static void put_text(const char *text) {
  while (*text) put_character(*text++);
}

static void put_number(uint32_t number) {
  if (number >= 10) put_number(number / 10);
  put_character((char)('0' + number % 10));
}

static void put_value(const char *label, uint32_t number) {
  put_text(label);
  put_number(number);
}

static uint32_t cycles(void) {
  REGISTER(TIMER0_UPDATE_VALUE) = 1;
  return ~REGISTER(TIMER0_VALUE);
}

static void put_results(void) {
  put_text(" counters");
  for (uint32_t offset = BISHOP_CYCLES; offset <= BISHOP_WORDS_WRITTEN; offset += 4)
    put_value(" ", BISHOP_READ(BISHOP, offset));
  put_text(" output ");
  for (uint32_t n = 0; n < 2 * PROGRAM.output_bytes; n++)
    put_character("0123456789abcdef"[memory[PROGRAM.output_offset + n / 2] >> (n % 2 ? 0 : 4) & 15]);
  put_text("\r\n");
}

static uint32_t best_class(uint32_t index) {
  uint32_t best = 0;
  for (uint32_t label = 1; label < PROGRAM_CLASSES; label++)
    if (program_logit(memory, index, label) > program_logit(memory, index, best)) best = label;
  return best;
}

int main(void) {
  REGISTER(TIMER0_EN) = 0;
  REGISTER(TIMER0_LOAD) = REGISTER(TIMER0_RELOAD) = UINT32_MAX;
  REGISTER(TIMER0_EN) = 1;
  const uint8_t *sample = samples;
  for (uint32_t run = 0; sample != samples_end; run++) {
    const uint32_t began = cycles();
    uint32_t count = 0;
    for (; count < PROGRAM_BATCH && sample != samples_end; count++, sample += SAMPLE_BYTES)
      program_put_sample(memory, count, sample);
    const uint32_t packing = cycles() - began;

    bishop_result result = bishop_start(BISHOP, &PROGRAM, (uint32_t)memory);
    if (result == BISHOP_OK) result = bishop_wait(BISHOP, &PROGRAM);
    if (result != BISHOP_OK) {
      put_value("error ", result);
      put_text("\r\n");
      return 1;
    }
    put_value("run ", run);
    put_value(" packing ", packing);
    put_results();
    for (uint32_t index = 0; index < count; index++) {
      put_value("sample ", run * PROGRAM_BATCH + index);
      put_value(" class ", best_class(index));
      put_text("\r\n");
    }
  }
  put_text("end\r\n");
}
