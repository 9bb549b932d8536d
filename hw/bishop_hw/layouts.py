"""How tensors, weights and scales lie in memory and in the buffers.

A tensor is an array of cells, ordered `[group][plane][chunk][row][column]`: a group is `channels`
channels, a chunk is `steps` time steps, and a plane is one bit of a small integer, highest first.
So a convolution's tap is an offset, and a bundle is consecutive cells. A cell is ordered
`[channel][step]`, little-endian, with one bit for a spike and 16 for a value of the stream.
"""

import numpy as np
from numpy.typing import NDArray

from bishop_hw import isa, numbers
from bishop_hw.config import Config
from bishop_hw.encoding import members
from bishop_hw.isa import Buffer

Integers = NDArray[np.integer]
INPUT_BITS = 8
NIBBLE_BIAS = 8
"""Added to a signed 4-bit weight, it makes an unsigned one."""


def word_bytes(config: Config, buffer: Buffer) -> int:
    """Memory behind one word of a buffer, which is what a `Move` counts."""
    match buffer:
        case Buffer.SPIKES:
            return config.spike_word_bits // 8
        case Buffer.STREAM:
            return config.stream_word_bits // 8
        case Buffer.WEIGHTS:
            return config.channels
    return config.neuron_channels * isa.SCALE_BYTES


def cell_words(config: Config, buffer: Buffer) -> int:
    """Words in what a `Compute` counts: a cell, a block of weights, or a group of scales."""
    if buffer == Buffer.SPIKES:
        return 1
    return config.channels if buffer == Buffer.WEIGHTS else config.beats


def capacity(config: Config, buffer: Buffer) -> int:
    """Cells, blocks or groups that a buffer holds."""
    return {
        Buffer.SPIKES: config.spike_words,
        Buffer.STREAM: config.stream_words // config.beats,
        Buffer.WEIGHTS: config.weight_blocks,
        Buffer.SCALES: config.scale_channels // config.channels,
    }[buffer]


def _split(array: Integers, axis: int, size: int) -> Integers:
    """Pad an axis with zeros to a multiple of `size`, and make it two."""
    padding = [(0, 0)] * array.ndim
    padding[axis] = (0, -array.shape[axis] % size)
    return np.pad(array, padding).reshape(*array.shape[:axis], -1, size, *array.shape[axis + 1 :])


def to_cells(config: Config, tensor: Integers) -> Integers:
    """Steps x channels x height x width, as `[group][chunk][row][column][channel][step]`."""
    tiled = _split(_split(tensor, 1, config.channels), 0, config.steps)
    return tiled.transpose(2, 0, 4, 5, 3, 1)


def from_cells(cells: Integers) -> Integers:
    """The inverse of `to_cells`, with its padding still there."""
    groups, chunks, height, width, channels, steps = cells.shape
    return cells.transpose(1, 5, 0, 4, 2, 3).reshape(
        chunks * steps, groups * channels, height, width
    )


def pack_events(config: Config, counts: Integers) -> bytes:
    """Steps x channels x height x width bytes, as 8 planes of spikes."""
    cells = to_cells(config, counts)
    planes = [cells >> bit & 1 for bit in reversed(range(INPUT_BITS))]
    return np.packbits(np.stack(planes, axis=1), bitorder="little").tobytes()


def bits_as_channels(counts: Integers) -> Integers:
    """Bytes as spikes. Of `n` channels, bit `b` of channel `c` becomes channel `b * n + c`."""
    return np.concatenate([counts >> bit & 1 for bit in range(INPUT_BITS)], axis=-3)


def pack_spikes(config: Config, spikes: Integers) -> bytes:
    """Steps x channels x height x width spikes."""
    return np.packbits(to_cells(config, spikes), bitorder="little").tobytes()


def pack_image(config: Config, pixels: Integers) -> bytes:
    """Channels x height x width bytes. Their bits take the place of time, for `Fold.BITS`."""
    by_bit = np.stack([pixels >> bit & 1 for bit in range(INPUT_BITS)])
    return np.packbits(to_cells(config, by_bit)[:, ::-1], bitorder="little").tobytes()


def unpack_spikes(config: Config, words: bytes) -> Integers:
    """Spike words, as `[cell][channel][step]`."""
    spikes = np.unpackbits(np.frombuffer(words, np.uint8), bitorder="little")
    return spikes.reshape(-1, config.channels, config.steps)


def unpack_stream(config: Config, cells: bytes) -> Integers:
    """Cells of the stream, as `[cell][channel][step]`."""
    return np.frombuffer(cells, "<i2").reshape(-1, config.channels, config.steps)


def pack_weights(blocks: Integers, weight_bits: int) -> bytes:
    """Blocks ordered `[...][input feature][output]`; 4-bit weights go two to a byte, low first."""
    flat = blocks.astype(np.uint8).ravel()
    return (flat if weight_bits > 4 else flat[0::2] & 0xF | flat[1::2] << 4).tobytes()


def pair_weights(blocks: Integers) -> Integers:
    """4-bit blocks ordered `[group][...]`, as 8-bit blocks for each two groups of a paired tile."""
    return (blocks[1::2] << numbers.NIBBLE_BITS) + (blocks[0::2] + NIBBLE_BIAS)


def pack_scales(multiplier: Integers, shift: Integers, bias: Integers) -> bytes:
    """An `isa.Scale` for each channel. `shift` is in bits."""
    values = {
        "multiplier": multiplier,
        "shift": np.searchsorted(numbers.SHIFTS, shift),
        "bias": bias,
    }
    words = np.zeros(len(multiplier), f"<i{isa.SCALE_BYTES}")
    for name, field in members(isa.Scale).items():
        words |= values[name].astype(np.int64) % (1 << field.width) << field.first_bit
    return words.tobytes()
