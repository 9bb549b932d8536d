"""The spike generator's first half: from the passes of a tile to scaled values."""

from typing import Any

from amaranth import C, Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa, numbers
from bishop_hw.config import Config
from bishop_hw.encoding import layout, shape
from bishop_hw.gateware.lib.logic import (
    delayed,
    delayed_strobe,
    fits,
    masked,
    narrowed,
    registered,
    saturated,
    select,
    tree_depth,
    wire,
)
from bishop_hw.gateware.lib.ram import RAM_LATENCY, make_ram, read_ram, write_ram
from bishop_hw.gateware.lib.streams import beat

MULTIPLIER_PORT_BITS = 17
"""The widest unsigned operand of the 18-bit signed multipliers that most FPGAs have."""


def pass_bits(config: Config) -> int:
    """Width of one pass, from whichever unit it comes."""
    values = numbers.SCORE_BITS if config.max_tokens else numbers.STREAM_BITS
    return max(config.core_bits, config.attention_bits, values)


class Merger(wiring.Component):
    """Joins the passes of a tile into whole sums, in a RAM of partial sums.

    In a `valid` cycle, beat `i` is folded over time as `fold` says, negated if `negate`, and joined
    to the partial sums at `address`: not at all if `first`, else shifted up if `new_plane`, or by
    taking the greater if `maximum`. The result is stored, and is on `o` after `latency` cycles.

    A beat a cycle. The same address may come again after 4 cycles.
    """

    fold: Signal
    maximum: Signal
    valid: Signal
    first: Signal
    new_plane: Signal
    negate: Signal
    address: Signal
    i: Any
    o: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        self._folded = max(tree_depth(config.steps), RAM_LATENCY)
        self.latency = self._folded + 2
        flags = {name: In(1) for name in ("maximum", "valid", "first", "new_plane", "negate")}
        super().__init__(
            {
                "fold": In(shape(isa.Drain, "fold")),
                **flags,
                "address": In(range(config.partial_words)),
                "i": In(beat(config, pass_bits(config))),
                "o": Out(beat(config, config.sum_bits)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, folded = self._config, self._folded
        m.submodules.partials = ram = make_ram(self.o.shape(), config.partial_words)
        address = delayed(m, self.address, folded - RAM_LATENCY, "read_address")
        partials = read_ram(m, ram, address, "partials")
        flags = delayed(m, Cat(self.first, self.new_plane, self.negate), folded, "flags")
        first, new_plane, negate = flags
        carry = registered(m, negate, "carry")
        by_bits = registered(m, self.fold == isa.Fold.BITS, "by_bits")
        folding = registered(m, self.fold != isa.Fold.NONE, "folding")

        totals = Signal(self.o.shape())
        for channel in range(config.neuron_channels):
            lanes = range(channel * config.steps, (channel + 1) * config.steps)
            whole = self._fold(m, [self.i[lane] for lane in lanes], by_bits, f"fold_{channel}")
            for lane in lanes:
                own = delayed(m, self.i[lane], folded, f"own_{lane}")
                value = wire(m, narrowed(Mux(folding, whole, own), config.sum_bits), f"new_{lane}")
                partial = partials[lane]
                old, new = (narrowed(v, numbers.STREAM_BITS) for v in (partial, own))
                stays = wire(m, self.maximum & ~first & (old > new), f"stays_{lane}")
                raised = Mux(by_bits, partial.shift_left(config.steps), partial.shift_left(1))
                base = narrowed(Mux(new_plane, raised, partial), config.sum_bits)
                base = registered(m, masked(stays | ~(first | self.maximum), base), f"base_{lane}")
                term = registered(m, masked(~stays, Mux(negate, ~value, value)), f"term_{lane}")
                # The carry rides in a bit below the sum, so that this is one adder.
                total = Cat(C(1), base).as_signed() + Cat(carry, term).as_signed()
                m.d.comb += totals[lane].eq(total[1:])

        write_ram(
            m,
            ram,
            enable=delayed_strobe(m, self.valid, folded + 1, "write"),
            address=delayed(m, address, RAM_LATENCY + 1, "write_address"),
            data=totals,
        )
        m.d.comb += self.o.eq(registered(m, totals, "result"))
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


class Scaler(wiring.Component):
    """`o = sat(sat((i * multiplier >> shift) + bias) + residual)`: BatchNorm and the shortcut.

    `scales` come with the beat `i`, one for each channel, and `residual` comes `RESIDUAL_CYCLE`
    cycles after it. Latency `LATENCY`; a beat a cycle.
    """

    RESIDUAL_CYCLE = 5
    LATENCY = 6

    i: Any
    scales: Any
    residual: Any
    o: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "i": In(beat(config, config.sum_bits)),
                "scales": In(data.ArrayLayout(layout(isa.Scale), config.neuron_channels)),
                "residual": In(beat(config, numbers.STREAM_BITS)),
                "o": Out(beat(config, numbers.STREAM_BITS)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        steps = self._config.steps
        for channel, scale in enumerate(self.scales):
            shift = delayed(m, scale.shift, 2, f"shift_{channel}")
            bias = delayed(m, scale.bias, 3, f"bias_{channel}")
            for lane in range(channel * steps, (channel + 1) * steps):
                product = self._multiply(m, self.i[lane], scale.multiplier, f"product_{lane}")
                scaled = self._shift_and_bias(m, product, shift, bias, f"scaled_{lane}")
                total = wire(m, scaled + self.residual[lane], f"total_{lane}")
                result = registered(m, saturated(total, numbers.STREAM_BITS), f"result_{lane}")
                m.d.comb += self.o[lane].eq(result)
        return m

    @staticmethod
    def _multiply(m: Module, value: Any, multiplier: Any, name: str) -> Any:
        """Two cycles: a product for each half of the value, then their sum."""
        split = MULTIPLIER_PORT_BITS
        low = registered(m, value[:split] * multiplier, f"{name}_low")
        high = registered(m, value[split:].as_signed() * multiplier, f"{name}_high")
        whole = Cat(low[:split], high + low[split:]).as_signed()
        return registered(m, narrowed(whole, len(value) + len(multiplier)), name)

    @staticmethod
    def _shift_and_bias(m: Module, product: Any, shift: Any, bias: Any, name: str) -> Any:
        """Three cycles. A shifted product wider than this saturates, whatever the bias is."""
        width = numbers.BIAS_BITS + 1
        wide = Signal(signed(max(len(product), numbers.SHIFTS[-1] + width)), name=f"{name}_wide")
        m.d.comb += wide.eq(product)
        windows = [wide[amount : amount + width].as_signed() for amount in numbers.SHIFTS]
        too_wide = [~fits(wide, amount + width) for amount in numbers.SHIFTS]
        shifted = registered(m, select(shift, windows), f"{name}_shifted")
        huge, sign = delayed(m, Cat(select(shift, too_wide), wide[-1]), 2, f"{name}_huge")
        biased = registered(m, shifted + bias, f"{name}_biased")
        result = saturated(
            biased,
            numbers.STREAM_BITS,
            overflow=huge | ~fits(biased, numbers.STREAM_BITS),
            negative=wire(m, Mux(huge, sign, biased[-1]), f"{name}_negative"),
        )
        return registered(m, result, name)
