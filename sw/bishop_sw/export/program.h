/* One compiled program: its sizes, and how to put a sample in and get the logits out. C99. */
#if defined BISHOP_PROGRAM_H && BISHOP_PROGRAM_H != %%{image_crc}u
#error "Another program's header is included already. Give each its own C file."
#endif
#ifndef BISHOP_PROGRAM_H
#define BISHOP_PROGRAM_H %%{image_crc}u

#include <string.h>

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

/* Packs `sample` as number `index` of the batch, in the program's `memory`. */
static inline void program_put_sample(uint8_t *memory, uint32_t index, const uint8_t *sample) {
  for (size_t n = 0; n < sizeof PROGRAM_BLOCKS / sizeof *PROGRAM_BLOCKS; n++) {
    const program_block *block = &PROGRAM_BLOCKS[n];
    uint8_t *cells = memory + block->offset + index * block->sample_bytes;
    memset(cells, 0, block->sample_bytes);
    for (uint32_t step = 0; step == 0 || step < block->steps; step++)
      for (uint32_t channel = 0; channel < PROGRAM_CHANNELS; channel++)
        for (uint32_t y = 0; y < PROGRAM_HEIGHT + 2 * block->border_rows; y++)
          for (uint32_t x = 0; x < PROGRAM_WIDTH + 2 * block->border_columns; x++) {
            /* In the border above or to the left, these wrap to large numbers. */
            const uint32_t row = y - block->border_rows, column = x - block->border_columns;
            const uint32_t map = step % PROGRAM_STEPS * PROGRAM_CHANNELS + channel;
            const uint8_t value = row < PROGRAM_HEIGHT && column < PROGRAM_WIDTH
                                      ? sample[(map * PROGRAM_HEIGHT + row) * PROGRAM_WIDTH + column]
                                      : block->border_values[channel];
            program_put_value(cells, block, step, channel, y, x, value);
          }
  }
}

/* The logit of class `label`, for number `index` of the batch. */
static inline int16_t program_logit(const uint8_t *memory, uint32_t index, uint32_t label) {
  const uint8_t *bytes = memory + %%output_offset + index * %%output_sample_bytes + label * %%output_class_bytes;
  return (int16_t)(bytes[0] | bytes[1] << 8);
}

#endif
