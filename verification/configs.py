"""Configs for verification: a tiny one with every unit, the least one, and seeded random ones."""

import random
from dataclasses import fields, replace

from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_hw.gateware.lib.ram import SLICE_WORDS

TINY = Config(
    dense_lanes=1,
    sparse_lanes=2,
    pass_features=64,
    neuron_channels=1,
    max_keys=256,
    max_head_width=32,
    attention_words=512,
    max_tokens=64,
    sum_bits=28,
    weight_kib=2,
    spike_kib=8,
    stream_kib=16,
    scale_channels=128,
    partial_words=64,
    memory_kib=1024,
    memory_latency=3,
)

PAIRING = replace(
    TINY,
    dense_lanes=2,
    sparse_lanes=0,
    column_bits=4,
    neuron_channels=2,
    stream_kib=66,
    partial_words=256,
    pool_words=256,
)
"""What `fast` is, in small: the dense core alone, 4-bit columns, the pooler, a sliced buffer."""

LEAST = Config(
    tokens=1,
    steps=2,
    channels=16,
    dense_lanes=1,
    sparse_lanes=0,
    pass_features=32,
    neuron_channels=1,
    attention_keys=0,
    max_keys=16,
    max_head_width=16,
    attention_words=16,
    max_tokens=0,
    sum_bits=24,
    weight_kib=2,
    spike_kib=2,
    stream_kib=4,
    scale_channels=256,
    partial_words=256,
    memory_kib=128,
    memory_latency=3,
)
"""About the least area that still runs convolutions."""

# Within these a simulator builds in seconds, and most random networks are within the limits.
_NARROWED = {
    "max_keys": (64, 1024),
    "max_head_width": (20, 256),
    "attention_words": (128, 4096),
    "sum_bits": (24, 36),
    "weight_kib": (1, 24),
    "spike_kib": (2, 48),
    "stream_kib": (4, 96),
    "pool_words": (64, 4096),
    "memory_kib": (4096, 1 << 20),
}
_MOST_ADDS, _MOST_NEURONS = 640, 16
# Tokens, steps, channels and bus bits, which are so closely tied that chance would repeat a few.
_SHAPES = (
    *((2, 4, 8, 32), (1, 1, 32, 32), (4, 2, 16, 32), (1, 8, 8, 32), (1, 4, 32, 128)),
    *((4, 4, 8, 32), (1, 4, 64, 256), (2, 8, 8, 32), (1, 4, 16, 64), (2, 1, 64, 64)),
)


def random_config(seed: int) -> Config:
    """Seeds in a row go through the shapes, and some leave out a core, the pooler or the selector.

    A third pair their tiles, half have a ring of weights that wraps, and a fifth or more have a
    sliced buffer.
    """
    draw = random.Random(seed)
    tokens, steps, channels, bus_bits = _SHAPES[seed % len(_SHAPES)]
    fixed = {"tokens": tokens, "steps": steps, "channels": channels, "bus_bits": bus_bits}
    while True:
        settings = {}
        for setting in fields(Config):
            limits = setting.metadata
            low, high = _NARROWED.get(setting.name, (limits["low"], limits["high"]))
            powers = [n for n in (0, *(1 << bit for bit in range(21))) if low <= n <= high]
            settings[setting.name] = draw.choice(
                range(low, high + 1) if limits["any_value"] else powers
            )
        settings["dsp_rows"] %= 3
        settings["max_tokens"] = 0 if seed % 4 == 3 else max(settings["max_tokens"], 32)
        settings["attention_keys"] = 0 if seed % 7 == 6 else max(settings["attention_keys"], 1)
        if seed % 4 == 1:
            settings["pool_words"] = 0
        if seed % 3 == 0:
            partial_words = max(settings["partial_words"], 512)
            settings |= {"sparse_lanes": 0, "column_bits": 4, "partial_words": partial_words}
        if seed % 2 == 0:
            settings["weight_kib"] = 1 << settings["weight_kib"].bit_length() - 1
        if seed % 5 == 2:
            word_bytes = 2 * settings["neuron_channels"] * steps
            settings["stream_kib"] += 2 * SLICE_WORDS * word_bytes // 1024
        try:
            config = Config(**settings | fixed)
        except InputError:
            continue
        adds = config.adds_per_cycle + config.attention_keys * config.spike_word_bits
        both_cores = bool(config.dense_lanes and config.sparse_lanes)
        small = adds <= _MOST_ADDS and config.neuron_lanes <= _MOST_NEURONS
        if small and both_cores == (seed % 6 in (1, 2, 4)):
            return config
