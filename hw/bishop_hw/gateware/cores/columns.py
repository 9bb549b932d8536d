"""Columns of 4 bits, two for each byte of weights.

A byte is one 8-bit weight, or a 4-bit weight for each group of a paired tile. Either way its high
half is signed, and its low half is not. The columns add unsigned numbers, which take fewer LUTs
and pack into DSP blocks, so the high half is stored with `layouts.NIBBLE_BIAS` added. One more
column adds up that bias alone.
"""

from collections.abc import Sequence
from typing import Any

from amaranth import C, Cat, Module, Mux, Signal, signed, unsigned
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import latencies, layouts, numbers
from bishop_hw.config import Config
from bishop_hw.gateware.lib.logic import masked, narrowed, registered, select, strobes
from bishop_hw.gateware.lib.streams import Lanes, beat
from bishop_hw.gateware.lib.tile import beat_choices

COLUMN = unsigned(numbers.NIBBLE_BITS)


def column_sums(config: Config) -> data.ArrayLayout:
    """One row of the array: the low and the high column of each channel, and then the bias."""
    return data.ArrayLayout(unsigned(config.core_bits - COLUMN.width), 2 * config.channels + 1)


def biased(weights: Any) -> Any:
    """A row of weights as it is stored."""
    sign = C(layouts.NIBBLE_BIAS << COLUMN.width, numbers.WEIGHT_BITS)
    return Cat(weight.as_unsigned() ^ sign for weight in weights)


def column_operands(stored: Any) -> Any:
    """What the columns of `column_sums` add for a stored row."""
    return Cat(stored, C(layouts.NIBBLE_BIAS, COLUMN))


class ColumnJoiner(wiring.Component):
    """Makes beat `index` of a tile from the `rows` of its columns' sums, when `valid`.

    If `paired`, the low columns give the first group's beats, and the high ones the second's.
    Otherwise each channel's two columns are joined. Latency `latencies.JOINER`; a beat a cycle.
    """

    rows: Sequence[Lanes]
    paired: Signal
    valid: Signal
    index: Signal
    o: Lanes

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "rows": In(column_sums(config)).array(config.rows),
                "paired": In(1),
                "valid": In(1, init=1),
                "index": In(range(2 * config.tokens * config.beats)),
                "o": Out(beat(config, config.core_bits)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, index = self._config, self.index
        rows, bits = [list(row) for row in self.rows], column_sums(config).elem_shape.width
        picking, halving, joining = strobes(m, self.valid, latencies.JOINER - 1, "valid")

        def pick(columns: list[list[Any]], name: str) -> Any:
            word = registered(m, select(index, beat_choices(config, columns)), name, enable=picking)
            return data.View(data.ArrayLayout(bits, config.neuron_lanes), word)

        lows = pick([row[0:-1:2] for row in rows], "lows")
        highs = pick([row[1::2] for row in rows], "highs")
        token = index[(config.beats - 1).bit_length() :]
        biases = [
            registered(m, select(token, [row[-1] for row in rows[step :: config.steps]]), "bias")
            for step in range(config.steps)
        ]
        paired = registered(m, self.paired, "is_paired")
        first_group = registered(m, self.paired & ~index[-1], "first_group")

        for lane, (low, high) in enumerate(zip(lows, highs, strict=True)):
            half = Mux(first_group, low, high) - biases[lane % config.steps]
            half = registered(m, narrowed(half, bits), f"half_{lane}", enable=halving)
            rest = registered(m, masked(~paired, low), f"rest_{lane}", enable=halving)
            total = Signal(signed(config.core_bits), name=f"total_{lane}", reset_less=True)
            with m.If(joining):
                m.d.sync += total.eq(Mux(paired, half, half.shift_left(COLUMN.width)) + rest)
            m.d.comb += self.o[lane].eq(total)
        return m
