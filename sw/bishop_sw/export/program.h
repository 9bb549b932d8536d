/* One compiled program: its sizes, and how to put a sample in and get the logits out. C99. */
#if defined BISHOP_PROGRAM_H && BISHOP_PROGRAM_H != %%{image_crc}u
#error "Another program's header is included already. Give each its own C file."
#endif
#ifndef BISHOP_PROGRAM_H
#define BISHOP_PROGRAM_H %%{image_crc}u

#include <stddef.h>
#if __STDC_HOSTED__
#include <string.h> /* for the caller, who has an image to copy */
#endif

#include "bishop.h"

enum {
  PROGRAM_BATCH = %%batch,
  PROGRAM_CLASSES = %%output_classes,
  /* A sample is bytes in this order: pixels from 0 to 255, not normalised, or event counts. */
  PROGRAM_STEPS = %%sample_steps,
  PROGRAM_CHANNELS = %%sample_channels,
  PROGRAM_HEIGHT = %%sample_height,
  PROGRAM_WIDTH = %%sample_width
};

/* The float value of one unit of a logit. */
#define PROGRAM_LOGIT_SCALE %%output_scale

static const bishop_program PROGRAM = {
    .fingerprint = %%{fingerprint}u,
    .word_bytes = %%config_bus_bits / 8,
    .image_bytes = %%image_bytes,
    .memory_bytes = %%memory_bytes,
    .entries = {%%load_entry, %%compute_entry, %%store_entry},
    .input_offset = %%input_offset,
    .input_bytes = %%input_bytes,
    .output_offset = %%output_offset,
    .output_bytes = %%output_bytes,
    .cycle_limit = %%{cycle_limit}u,
};

/* One copy of the input, in cells ordered [group][plane][chunk][row][column]. */
typedef struct {
  uint32_t offset, sample_bytes;
  uint32_t steps; /* 0 if a pixel's bits take the place of time */
  uint32_t groups, planes, chunks, border_rows, border_columns;
  uint8_t border_values[PROGRAM_CHANNELS];
  uint8_t bits_as_channels; /* bit b of channel c is channel b * PROGRAM_CHANNELS + c of one plane */
} program_block;

static const program_block PROGRAM_BLOCKS[] = %%input_blocks;

/* Adds one value to cells that were cleared. `program_put_sample` is far quicker for a whole one. */
static inline void program_put_value(uint8_t *cells, const program_block *block, uint32_t step,
                                     uint32_t channel, uint32_t y, uint32_t x, uint8_t value) {
  const uint32_t cell_channels = %%config_channels, cell_steps = %%config_steps;
  const uint32_t rows = PROGRAM_HEIGHT + 2 * block->border_rows;
  const uint32_t columns = PROGRAM_WIDTH + 2 * block->border_columns;
  for (uint32_t bit = 0; bit < 8; bit++) {
    const uint32_t rank = block->bits_as_channels ? 0 : block->steps ? bit : bit / cell_steps;
    const uint32_t plane = block->planes - 1 - rank;
    const uint32_t feature = block->bits_as_channels ? bit * PROGRAM_CHANNELS + channel : channel;
    const uint32_t map = (feature / cell_channels * block->planes + plane) * block->chunks;
    const uint64_t cell = ((uint64_t)(map + step / cell_steps) * rows + y) * columns + x;
    const uint64_t place = (cell * cell_channels + feature % cell_channels) * cell_steps +
                           (block->steps ? step : bit) % cell_steps;
    cells[place / 8] |= (uint8_t)((value >> bit & 1) << place % 8);
  }
}

#ifdef __GNUC__
typedef uint32_t __attribute__((may_alias)) program_word;
#else
typedef uint32_t program_word;
#endif

enum { PROGRAM_CELL_WORDS = %%config_channels * %%config_steps / 32 };

static inline uint32_t program_little_endian(uint32_t word) {
  const union { uint32_t word; uint8_t first; } one = {1};
  if (one.first) return word;
  return word << 24 | (word & 0xFF00) << 8 | (word >> 8 & 0xFF00) | word >> 24;
}

/* Neighbouring bits of one map of a sample, and their place in a word: (value >> bit & mask) << to */
typedef struct {
  uint32_t step, channel, bit, mask, to;
} program_field;

/* The field that begins at bit `to` of the cells of `map`. Its mask is 0 if that bit is unused. */
static inline program_field program_field_at(const program_block *block, uint32_t map, uint32_t to) {
  const uint32_t cell_channels = %%config_channels, cell_steps = %%config_steps;
  const uint32_t group = map / block->chunks / block->planes, chunk = map % block->chunks;
  const uint32_t rank = block->planes - 1 - map / block->chunks % block->planes;
  const uint32_t feature = group * cell_channels + to / cell_steps;
  program_field field = {chunk * cell_steps + to % cell_steps, feature, rank, 1, to % 32};
  if (!block->steps) {
    field.bit = rank * cell_steps;
    field.mask = field.step ? 0 : (1u << cell_steps) - 1;
  } else if (field.step >= block->steps) {
    field.mask = 0;
  } else if (block->bits_as_channels) {
    field.channel = feature % PROGRAM_CHANNELS;
    field.bit = feature / PROGRAM_CHANNELS;
  }
  if (field.channel >= PROGRAM_CHANNELS || field.bit >= 8) field.mask = 0;
  return field;
}

/* Puts `count` values in one word each of as many cells. Without `values`, each is `fill`. */
static inline program_word *program_put_run(program_word *word, program_field field, int first,
                                            const uint8_t *values, uint32_t fill, uint32_t count) {
  program_word *const end = word + count * PROGRAM_CELL_WORDS;
#define PROGRAM_BITS(value) \
  program_little_endian(((uint32_t)(value) >> field.bit & field.mask) << field.to)
  if (first && values)
    for (; word != end; word += PROGRAM_CELL_WORDS) *word = PROGRAM_BITS(*values++);
  else if (first)
    for (; word != end; word += PROGRAM_CELL_WORDS) *word = PROGRAM_BITS(fill);
  else
    for (; word != end; word += PROGRAM_CELL_WORDS) {
      const uint32_t bits = PROGRAM_BITS(values ? *values++ : fill);
      if (bits) *word |= bits;
    }
#undef PROGRAM_BITS
  return end;
}

/* Puts a field in one word of every cell of a map. The `first` of a word clears its other bits. */
static inline void program_put_field(program_word *word, const program_block *block,
                                     program_field field, int first, const uint8_t *sample) {
  const uint32_t sides = block->border_columns, fill = block->border_values[field.channel];
  const uint32_t above = block->border_rows * (PROGRAM_WIDTH + 2 * sides) + sides;
  const uint32_t map = field.step % PROGRAM_STEPS * PROGRAM_CHANNELS + field.channel;
  const uint8_t *row = sample + map * PROGRAM_HEIGHT * PROGRAM_WIDTH;
  for (uint32_t y = 0; y < PROGRAM_HEIGHT; y++, row += PROGRAM_WIDTH) {
    word = program_put_run(word, field, first, NULL, fill, y ? 2 * sides : above);
    word = program_put_run(word, field, first, row, 0, PROGRAM_WIDTH);
  }
  program_put_run(word, field, first, NULL, fill, above);
}

/* Packs `sample` as number `index` of the batch, in the program's `memory`, which is aligned. */
static inline void program_put_sample(uint8_t *memory, uint32_t index, const uint8_t *sample) {
  const program_field unused = {0, 0, 0, 0, 0};
  for (size_t n = 0; n < sizeof PROGRAM_BLOCKS / sizeof *PROGRAM_BLOCKS; n++) {
    const program_block *block = &PROGRAM_BLOCKS[n];
    const uint32_t maps = block->groups * block->planes * block->chunks;
    const uint32_t map_words = block->sample_bytes / 4 / maps;
    program_word *words = (program_word *)(void *)(memory + block->offset + index * block->sample_bytes);
    for (uint32_t map = 0; map < maps; map++, words += map_words)
      for (uint32_t word = 0; word < PROGRAM_CELL_WORDS; word++) {
        int first = 1;
        for (uint32_t to = 32 * word; to < 32 * word + 32; to += block->steps ? 1 : %%config_steps) {
          const program_field field = program_field_at(block, map, to);
          if (field.mask) program_put_field(words + word, block, field, first, sample);
          first &= !field.mask;
        }
        if (first) program_put_field(words + word, block, unused, 1, sample);
      }
  }
}

/* The logit of class `label`, for number `index` of the batch. */
static inline int16_t program_logit(const uint8_t *memory, uint32_t index, uint32_t label) {
  const volatile uint8_t *bytes =
      memory + %%output_offset + index * %%output_sample_bytes + label * %%output_class_bytes;
  return (int16_t)(bytes[0] | bytes[1] << 8);
}

#endif
