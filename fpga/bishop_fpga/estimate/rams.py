"""The accelerator's RAMs, and what Yosys's `memory_libmap` makes of each."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import product
from math import ceil
from typing import NamedTuple

from bishop_hw import isa, numbers
from bishop_hw.bus import MAX_BURST
from bishop_hw.config import Config
from bishop_hw.encoding import layout
from bishop_hw.gateware.attention import core as attention
from bishop_hw.gateware.cores import dense, lanes, sparse
from bishop_hw.gateware.lib.ram import slice_depths
from bishop_hw.gateware.memory import scanner, store
from bishop_hw.latencies import BURSTS_IN_FLIGHT, tree_depth

_SCALE_BITS = layout(isa.Scale).size


class Ram(NamedTuple):
    """`copies` RAMs of one size. One that is not `clocked` is read in the same cycle."""

    unit: str
    bits: int
    depth: int
    copies: int = 1
    clocked: bool = True


def rams(c: Config) -> Iterator[Ram]:
    """A test holds this to the RAMs of the elaborated design."""
    block_bits, word, row = tree_depth(c.weight_blocks), c.spike_word_bits, 8 * c.channels
    tile_beats = c.tile_groups * c.tokens * c.beats
    for depth in slice_depths(ceil(c.spike_words / c.tokens)):
        yield Ram("spike_buffer", word, max(depth, 2), c.tokens)
    for depth in slice_depths(c.stream_words):
        yield Ram("stream_buffer", c.stream_word_bits, max(depth, 2))
    yield Ram("port", 4 + MAX_BURST.bit_length(), BURSTS_IN_FLIGHT, clocked=False)
    yield Ram("port", c.bus_bits + 4, 2, clocked=False)
    yield Ram("port", c.bus_bits, 2, clocked=False)
    yield Ram("store", max(word, c.stream_word_bits), store.WORDS_IN_FLIGHT, clocked=False)
    yield Ram("scanner", c.tokens * word + block_bits + 1, scanner.READS_IN_FLIGHT, clocked=False)
    yield Ram("scanner", c.stream_word_bits, scanner.READS_IN_FLIGHT, clocked=False)
    yield Ram("generator", c.neuron_lanes * c.sum_bits, c.partial_words)
    yield Ram("generator", c.neuron_channels * _SCALE_BITS, c.scale_words)
    carry_bits = c.neuron_channels * (numbers.MEMBRANE_BITS + 1)
    yield Ram("generator", carry_bits, tile_beats, clocked=False)
    if c.pool_words:
        for bits, depth in product(
            (c.stream_word_bits, c.neuron_lanes), (c.pool_slots, c.pool_words)
        ):
            yield Ram("generator", bits, max(depth, 2))

    for core, count in ("dense", c.dense_lanes), ("sparse", c.sparse_lanes):
        if count:
            entry = c.tokens * word // count + block_bits + 1
            yield Ram(core, entry, lanes.LANE_DEPTH, count, clocked=False)
            yield Ram(core, row, max(lanes.bank_depth(c, count), 2), count)
    if c.dense_lanes:
        yield Ram("dense", c.neuron_lanes * c.core_bits, dense.TILES_AHEAD * tile_beats)
    if count := c.sparse_lanes:
        address_bits = tree_depth(lanes.bank_depth(c, count))
        yield Ram("sparse", address_bits, 2 * c.rows * c.pass_features // count, count)
        yield Ram("sparse", c.channels * c.core_bits, sparse.TOKENS_AHEAD, c.steps, clocked=False)
    if keys := c.attention_keys:
        depth, ahead = c.attention_words // keys, attention.QUERIES_AHEAD
        yield Ram("attention", word, depth, 2 * keys)
        yield Ram("attention", word, ahead * min(depth, numbers.MAX_QUERY_WORDS))
        yield Ram("attention", keys * c.steps * c.score_bits, ahead * c.max_keys // keys)
        sums = c.neuron_lanes * (c.attention_bits - 1)
        yield Ram("attention", sums, attention.CELLS_DRAINING * c.beats)
        yield Ram("attention", c.steps, c.max_keys)
        yield Ram("attention", 1, attention.VERDICTS_AHEAD)
    if c.max_tokens:
        yield Ram("selector", numbers.STREAM_BITS, c.max_tokens)


@dataclass(frozen=True)
class Primitive:
    """One shape of a family's RAM cell. `cost` is Yosys's, and `luts` and `brams` are ours."""

    bits: int
    depth: int
    cost: float
    luts: int = 0
    brams: float = 0


class Mapped(NamedTuple):
    """`muxes` two-way multiplexers choose among the cells that are stacked for depth."""

    luts: int
    brams: float
    muxes: int


def _block(kbit: int, cost: int, brams: float) -> list[Primitive]:
    widths = (1, 2, 4, 9, 18, 36, 72)[: tree_depth(kbit) + 2]
    return [Primitive(w, 1024 * kbit >> n, cost, brams=brams) for n, w in enumerate(widths)]


_LATTICE_LIKE = (Primitive(4, 16, 4, luts=6), *_block(16, 128, 1))
PRIMITIVES = {
    "ecp5": _LATTICE_LIKE,
    "gowin": _LATTICE_LIKE,
    "xilinx": (
        *(Primitive(6, 32, 8, luts=4), Primitive(3, 64, 8, luts=4)),
        *(*_block(16, 129, 0.5), *_block(32, 257, 1), Primitive(1, 65536, 513, brams=2)),
    ),
}
_BYTE_BITS = 9
_MUX_COST = 0.5


@cache
def mapped(family: str, bits: int, depth: int, clocked: bool) -> Mapped:
    choices = []
    for cell in PRIMITIVES[family]:
        if cell.brams and not clocked:
            continue
        # Slices of the depth may share a cell, if each has write enables of its own.
        slices, lane = ceil(depth / cell.depth), min(cell.bits, _BYTE_BITS)
        cells = ceil(slices * ceil(bits / lane) * lane / cell.bits)
        muxes = (slices - 1) * bits
        cost = cells * cell.cost + _MUX_COST * (muxes + (slices if slices > 1 else 0))
        choices.append((cost, Mapped(cells * cell.luts, cells * cell.brams, muxes)))
    return min(choices)[1]
