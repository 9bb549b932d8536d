"""Joins the passes of a tile."""

from typing import Any

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa, latencies, numbers
from bishop_hw.config import Config
from bishop_hw.encoding import shape
from bishop_hw.gateware.lib.logic import (
    carried,
    delayed,
    delayed_strobe,
    masked,
    narrowed,
    registered,
    select,
    strobes,
    tree_depth,
    wire,
)
from bishop_hw.gateware.lib.ram import RAM_LATENCY, make_ram, read_ram, write_ram
from bishop_hw.gateware.lib.streams import Lanes, beat


def pass_bits(config: Config) -> int:
    """Width of one pass, from whichever unit it comes."""
    values = numbers.SCORE_BITS if config.max_tokens else numbers.STREAM_BITS
    return max(config.core_bits, config.attention_bits, values)


class Merger(wiring.Component):
    """Joins the passes of a tile into whole sums, in a RAM of partial sums.

    In a `valid` cycle, beat `i` is folded over time as `fold` says, negated if `negate`, and joined
    to the partial sums at `address`: not at all if `first`, else shifted up if `new_plane`, or by
    taking the greater if `maximum`. The shift is by a bit, by `steps` bits for `Fold.BITS`, or by 8
    if `byte_planes`. The result is stored, or if `last` is on `o` after `latencies.merger`.

    A beat a cycle. The same address may come again after 4 cycles.
    """

    fold: Signal
    maximum: Signal
    byte_planes: Signal
    valid: Signal
    first: Signal
    last: Signal
    new_plane: Signal
    negate: Signal
    address: Signal
    i: Lanes
    o: Lanes

    def __init__(self, config: Config) -> None:
        self._config = config
        self._folded = latencies.merger(config) - 2
        flags = ("maximum", "byte_planes", "valid", "first", "last", "new_plane", "negate")
        super().__init__(
            {
                "fold": In(shape(isa.Drain, "fold")),
                **dict.fromkeys(flags, In(1)),
                "address": In(range(config.partial_words)),
                "i": In(beat(config, pass_bits(config))),
                "o": Out(beat(config, config.sum_bits)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, folded = self._config, self._folded
        m.submodules.partials = ram = make_ram(self.o.shape(), config.partial_words)
        address = delayed(m, self.address, folded - RAM_LATENCY, "read_address")
        *moving, joining = strobes(m, self.valid, folded, "valid")
        joins = delayed_strobe(m, self.valid & ~self.first, folded - RAM_LATENCY, "joins")
        partials = read_ram(m, ram, address, "partials", enable=joins)
        by_bits = registered(m, self.fold == isa.Fold.BITS, "by_bits")
        shifts = (0, 1, config.steps, numbers.WEIGHT_BITS)
        which = masked(self.new_plane, Cat(~by_bits, by_bits | self.byte_planes))
        flags = delayed(m, Cat(self.first, self.negate, which), folded, "flags")
        first, negate, *shift = flags
        carry = registered(m, negate, "carry")
        folding = registered(m, self.fold != isa.Fold.NONE, "folding")

        totals = Signal(self.o.shape())
        for channel in range(config.neuron_channels):
            lanes = range(channel * config.steps, (channel + 1) * config.steps)
            whole = self._fold(m, [self.i[lane] for lane in lanes], by_bits, f"fold_{channel}")
            for lane in lanes:
                own = carried(m, self.i[lane], moving, f"own_{lane}")
                value = wire(m, narrowed(Mux(folding, whole, own), config.sum_bits), f"new_{lane}")
                partial = partials[lane]
                old, new = (narrowed(v, numbers.STREAM_BITS) for v in (partial, own))
                stays = wire(m, self.maximum & ~first & (old > new), f"stays_{lane}")
                base = select(Cat(shift), [partial.shift_left(n)[: len(partial)] for n in shifts])
                base = masked(stays | ~(first | self.maximum), base.as_signed())
                base = registered(m, base, f"base_{lane}", enable=joining)
                term = masked(~stays, Mux(negate, ~value, value))
                term = registered(m, term, f"term_{lane}", enable=joining)
                # The carry rides in a bit below the sum, so that this is one adder.
                total = Cat(C(1), base).as_signed() + Cat(carry, term).as_signed()
                m.d.comb += totals[lane].eq(total[1:])

        write_ram(
            m,
            ram,
            enable=delayed_strobe(m, self.valid & ~self.last, folded + 1, "write"),
            address=delayed(m, address, RAM_LATENCY + 1, "write_address"),
            data=totals,
        )
        whole = delayed_strobe(m, self.valid & self.last, folded + 1, "whole")
        m.d.comb += self.o.eq(registered(m, totals, "result", enable=whole))
        return m

    def _fold(self, m: Module, terms: list[Any], by_bits: Any, name: str) -> Any:
        levels = tree_depth(len(terms))
        for level in range(levels):
            pairs = zip(terms[0::2], terms[1::2], strict=True)
            terms = [
                registered(m, low + Mux(by_bits, high.shift_left(1 << level), high), name)
                for low, high in pairs
            ]
        return delayed(m, terms[0], self._folded - levels, name)
