"""Counts the logic of each unit that grows with the config, from how its gateware is built."""

from typing import NamedTuple

from bishop_hw import numbers
from bishop_hw.config import Config
from bishop_hw.gateware.lib.ram import slice_depths
from bishop_hw.gateware.memory.transfer import offset_bits
from bishop_hw.latencies import tree_depth


class Logic(NamedTuple):
    """In bits. What each kind costs on a family, and what each unit costs besides, is fitted."""

    adds: float = 0
    masks: float = 0
    """In front of adders, where some families have them for free."""
    muxes: float = 0
    gates: float = 0
    registers: float = 0

    def plus(self, *others: "Logic") -> "Logic":
        return Logic(*map(sum, zip(self, *others, strict=True)))

    def times(self, count: float) -> "Logic":
        return Logic(*(count * each for each in self))


def unit_logic(c: Config, family: str) -> dict[str, Logic]:
    """For the units that the config has, under the names that synthesis reports."""
    offsets, word, stream = offset_bits(c), c.spike_word_bits, c.stream_word_bits
    widest = max(word, stream, 8 * c.channels, 64 * c.neuron_channels)
    cells = tree_depth(max(c.spike_words, c.stream_words // c.beats))
    passes = c.neuron_lanes * c.core_bits
    others = 1 + bool(c.attention_keys)
    both = bool(c.dense_lanes and c.sparse_lanes)
    units = {
        "control": Logic(muxes=5 * offsets, gates=offsets, registers=4 * offsets),
        "port": Logic(adds=6 * offsets, muxes=3 * offsets, registers=4 * offsets),
        "load": Logic(adds=4 * offsets, muxes=2 * c.bus_bits, registers=widest + 3 * offsets),
        "store": Logic(adds=4 * offsets, muxes=word + max(word, stream), registers=3 * offsets),
        "scanner": Logic(adds=3 * cells, muxes=8 * cells, gates=c.tokens * word + stream),
        "generator": _generator(c),
        "spike_buffer": Logic(muxes=word * (1 + c.tokens * (c.tokens - 1)), registers=word).plus(
            _slices(word, c.spike_words // c.tokens).times(c.tokens)
        ),
        "stream_buffer": Logic(muxes=stream, registers=stream).plus(
            _slices(stream, c.stream_words)
        ),
        "other": Logic(adds=both * passes, muxes=others * passes, registers=(1 + both) * passes),
        **{
            f"{engine}_sequencer": Logic(adds=offsets, registers=7 * offsets)
            for engine in ("load", "compute", "store")
        },
    }
    if both:
        bits = c.tokens * word
        units["stratifier"] = Logic(gates=2 * bits * (c.rows > 1), registers=2.5 * bits)
    if c.dense_lanes:
        units["dense"] = _dense(c, family)
    if c.sparse_lanes:
        units["sparse"] = _sparse(c)
    if c.attention_keys:
        units["attention"] = _attention(c, family)
    if c.max_tokens:
        lanes = Logic(adds=45, muxes=45, gates=40, registers=100).times(c.steps)
        units["selector"] = lanes.plus(Logic(muxes=stream))
    return units


def _slices(bits: int, depth: int) -> Logic:
    slices = len(slice_depths(depth))
    return Logic(gates=bits * (slices - 1) / 3, registers=bits * slices)


def _accumulator(terms: int, bits: int, total: int) -> Logic:
    """A tree over masked `terms` of `bits`, and the running total behind it."""
    tree = sum((terms >> level) * (bits + level + 1) for level in range(1, tree_depth(terms) + 1))
    lone = Logic(gates=bits if terms == 1 else 0)
    masks = terms * bits * (terms > 1) + total
    return lone.plus(Logic(adds=tree + total + 1, masks=masks, registers=tree + total))


def _unsigned_accumulator(terms: int, bits: int, total: int, family: str) -> Logic:
    """On Xilinx it has adders of three inputs, with flip-flops' resets for masks."""
    if family != "xilinx" or terms == 1:
        return _accumulator(terms, bits, total)
    return Logic(adds=(terms - 1) * (bits + 0.5) / 2 + 7, registers=2 * terms * bits + total)


def rows_use_dsps(c: Config, family: str) -> bool:
    """Whether each of the `dsp_rows` takes a DSP block for each channel."""
    return c.tile_groups == 1 or (family == "xilinx" and c.dense_lanes == 16)


def _drain(c: Config, tokens: int, bits: int) -> Logic:
    values = tokens * c.spike_word_bits
    return Logic(muxes=(values - c.neuron_lanes) * bits, registers=(values + c.neuron_lanes) * bits)


def _picker(c: Config, items: int, bits: int) -> Logic:
    tags = tree_depth(c.weight_blocks)
    choosing = Logic(muxes=(items - 1) * bits, gates=items * bits / 2) if bits > 1 else Logic()
    held = items * bits * (bits > 1) + items + 2 * tags + bits + 20
    return choosing.plus(Logic(gates=4 * items + 30, registers=held))


def _dense(c: Config, family: str) -> Logic:
    lanes, weights = c.dense_lanes, numbers.WEIGHT_BITS * c.channels
    in_dsp = c.dsp_rows * (family == "xilinx" and rows_use_dsps(c, family))
    return (
        _byte_array(c, in_dsp) if c.tile_groups == 1 else _nibble_array(c, family, in_dsp)
    ).plus(
        _picker(c, c.channels // lanes, c.rows).times(lanes),
        Logic(gates=2 * lanes * c.rows, registers=(lanes + 1) * weights + 2 * lanes * c.rows),
    )


def _byte_array(c: Config, in_dsp: int) -> Logic:
    lanes = c.dense_lanes
    each = _accumulator(lanes, numbers.WEIGHT_BITS, c.core_bits)
    absorbed = c.core_bits + (numbers.WEIGHT_BITS + tree_depth(lanes)) * (lanes > 1)
    return each.times(c.rows * c.channels).plus(
        Logic(adds=absorbed, masks=c.core_bits, registers=absorbed).times(-in_dsp * c.channels),
        _drain(c, c.tokens, c.core_bits),
    )


def _nibble_array(c: Config, family: str, in_dsp: int) -> Logic:
    bits, columns = c.core_bits - numbers.NIBBLE_BITS, 2 * c.channels + 1
    each = _unsigned_accumulator(c.dense_lanes, numbers.NIBBLE_BITS, bits, family)
    joiner = Logic(adds=bits + c.core_bits, masks=bits + c.core_bits, registers=3 * c.core_bits)
    return each.times(c.rows * columns).plus(
        Logic(adds=13, registers=50).times(-in_dsp * columns),
        _drain(c, c.tokens, bits).times(2),
        joiner.times(c.neuron_lanes),
    )


def _sparse(c: Config) -> Logic:
    lanes, count = c.sparse_lanes, (c.pass_features // c.sparse_lanes).bit_length()
    buckets = Logic(
        adds=2 * count,
        muxes=(2 * c.rows - 1) * count,
        gates=3 * c.rows + 10,
        registers=(2 * c.rows + 2) * count,
    )
    lane = buckets.plus(_picker(c, c.channels // lanes * c.rows, 1))
    return lane.times(lanes).plus(
        _accumulator(lanes, numbers.WEIGHT_BITS, c.core_bits).times(c.channels),
        Logic(muxes=(c.spike_word_bits - c.neuron_lanes) * c.core_bits),
        Logic(registers=c.neuron_lanes * c.core_bits + lanes * numbers.WEIGHT_BITS * c.channels),
    )


def _attention(c: Config, family: str) -> Logic:
    keys, total = c.attention_keys, c.attention_bits - 1
    score = Logic(
        adds=c.score_bits,
        masks=c.score_bits,
        gates=2 * c.channels,
        registers=3 * c.score_bits + 2 * c.channels,
    )
    addresses = tree_depth(c.attention_words) + tree_depth(c.max_keys)
    return _drain(c, 1, total).plus(
        _unsigned_accumulator(keys, c.score_bits, total, family).times(c.spike_word_bits),
        score.times(keys * c.steps),
        Logic(
            adds=6 * addresses, muxes=4 * addresses, gates=2 * c.spike_word_bits + 3 * c.channels
        ),
    )


def _generator(c: Config) -> Logic:
    lane = Logic(
        adds=3 * c.sum_bits + 110,
        muxes=4 * c.sum_bits + 60,
        gates=c.sum_bits + 50,
        registers=8 * c.sum_bits + 190 + 24 * c.steps,
    )
    if c.pool_words:
        lane = lane.plus(Logic(adds=32, muxes=64, gates=4, registers=140))
    return lane.times(c.neuron_lanes)
