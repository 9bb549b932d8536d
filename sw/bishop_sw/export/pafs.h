/* The PAFS head: from the readouts that a run leaves in memory to the model's logits. C99; -lm. */
#ifndef BISHOP_PAFS_H
#define BISHOP_PAFS_H

#include <math.h>
#include <string.h>

#include "program.h"

enum {
  PAFS_FEATURES = %%features,
  PAFS_HIDDEN = %%hidden,
  PAFS_LAYERS = %%layers,
  PAFS_DIRECTIONS = %%directions,
  PAFS_EVIDENCE = %%evidence
};

/* Sums over tokens, in cells ordered [sample][group][chunk], each ordered [channel][step]. */
typedef struct {
  uint32_t offset, sample_bytes, channels;
  float scale;
  const uint32_t *places;
  const float *mean, *deviation, *basis; /* [step][channel] twice, and [channel][direction] */
} pafs_readout;

%%arrays

/* The pooled features, and then each layer's spikes. */
static const pafs_readout PAFS_READOUTS[1 + PAFS_LAYERS] = {
%%readouts
};

/* The mean over tokens, for number `index` of the batch. */
static inline float pafs_read(const uint8_t *memory, const pafs_readout *readout, uint32_t index,
                              uint32_t step, uint32_t channel) {
  const uint32_t cell_channels = %%config_channels, cell_steps = %%config_steps;
  const uint32_t chunks = (PROGRAM_STEPS + cell_steps - 1) / cell_steps;
  const uint32_t place = readout->places[channel];
  const uint32_t cell = place / cell_channels * chunks + step / cell_steps;
  const uint32_t at = (cell * cell_channels + place % cell_channels) * cell_steps + step % cell_steps;
  const uint8_t *bytes = memory + readout->offset + index * readout->sample_bytes + 2 * at;
  return readout->scale * (float)(int16_t)(bytes[0] | bytes[1] << 8);
}

/* Adds `gain * (weight x + bias)` to y. */
static inline void pafs_add_linear(float *y, uint32_t outputs, const float *x, uint32_t inputs,
                                   const float *weight, const float *bias, float gain) {
  for (uint32_t row = 0; row < outputs; row++) {
    float sum = bias[row];
    for (uint32_t n = 0; n < inputs; n++) sum += weight[row * inputs + n] * x[n];
    y[row] += gain * sum;
  }
}

/* The adapter on the features' mean over steps, and the classifier after it. */
static inline void pafs_anchor(const uint8_t *memory, uint32_t index, float *logits) {
  float x[PAFS_FEATURES] = {0}, normal[PAFS_FEATURES], hidden[PAFS_HIDDEN] = {0};
  float mean = 0, variance = 0;
  for (uint32_t n = 0; n < PAFS_FEATURES; n++) {
    for (uint32_t step = 0; step < PROGRAM_STEPS; step++)
      x[n] += pafs_read(memory, PAFS_READOUTS, index, step, n) / PROGRAM_STEPS;
    mean += x[n] / PAFS_FEATURES;
  }
  for (uint32_t n = 0; n < PAFS_FEATURES; n++)
    variance += (x[n] - mean) * (x[n] - mean) / PAFS_FEATURES;
  for (uint32_t n = 0; n < PAFS_FEATURES; n++)
    normal[n] = (x[n] - mean) / sqrtf(variance + %%epsilon) * PAFS_ANCHOR_NORM_WEIGHT[n] +
                PAFS_ANCHOR_NORM_BIAS[n];

  pafs_add_linear(hidden, PAFS_HIDDEN, normal, PAFS_FEATURES, PAFS_ANCHOR_DOWN_WEIGHT,
                  PAFS_ANCHOR_DOWN_BIAS, 1);
  for (uint32_t n = 0; n < PAFS_HIDDEN; n++) hidden[n] *= (1 + erff(hidden[n] / sqrtf(2))) / 2;
  pafs_add_linear(x, PAFS_FEATURES, hidden, PAFS_HIDDEN, PAFS_ANCHOR_UP_WEIGHT,
                  PAFS_ANCHOR_UP_BIAS, 1);
  memset(logits, 0, PROGRAM_CLASSES * sizeof *logits);
  pafs_add_linear(logits, PROGRAM_CLASSES, x, PAFS_FEATURES, PAFS_ANCHOR_CLASSIFIER_WEIGHT,
                  PAFS_ANCHOR_CLASSIFIER_BIAS, 1);
}

/* The logits, their probabilities, and the greatest of those, its lead and their entropy. */
static inline void pafs_opinion(const float *logits, float *opinion) {
  float *probabilities = opinion + PROGRAM_CLASSES, *statistics = probabilities + PROGRAM_CLASSES;
  float top = logits[0], total = 0, best = 0, second = 0, entropy = 0;
  memcpy(opinion, logits, PROGRAM_CLASSES * sizeof *logits);
  for (uint32_t n = 0; n < PROGRAM_CLASSES; n++) top = fmaxf(top, logits[n]);
  for (uint32_t n = 0; n < PROGRAM_CLASSES; n++) total += expf(logits[n] - top);
  for (uint32_t n = 0; n < PROGRAM_CLASSES; n++) {
    const float p = probabilities[n] = expf(logits[n] - top) / total;
    second = fmaxf(second, fminf(best, p));
    best = fmaxf(best, p);
    if (p > 0) entropy -= p * logf(p);
  }
  statistics[0] = best;
  statistics[1] = best - second;
  statistics[2] = entropy;
}

/* The corrected logits of number `index` of the batch, as floats. */
static inline void pafs_logits(const uint8_t *memory, uint32_t index, float logits[PROGRAM_CLASSES]) {
  float evidence[PAFS_EVIDENCE] = {0}, *next = evidence;
  for (const pafs_readout *layer = PAFS_READOUTS + 1; layer <= PAFS_READOUTS + PAFS_LAYERS; layer++)
    for (uint32_t step = 0; step < PROGRAM_STEPS; step++, next += PAFS_DIRECTIONS)
      for (uint32_t channel = 0; channel < layer->channels; channel++) {
        const uint32_t at = step * layer->channels + channel;
        const float rate = pafs_read(memory, layer, index, step, channel);
        const float standard = (rate - layer->mean[at]) / layer->deviation[at];
        for (uint32_t n = 0; n < PAFS_DIRECTIONS; n++)
          next[n] += standard * layer->basis[channel * PAFS_DIRECTIONS + n];
      }
  pafs_anchor(memory, index, logits);
  pafs_opinion(logits, next);
  pafs_add_linear(logits, PROGRAM_CLASSES, evidence, PAFS_EVIDENCE, PAFS_CORRECTION_WEIGHT,
                  PAFS_CORRECTION_BIAS, PAFS_SCALE[0]);
}

#endif
