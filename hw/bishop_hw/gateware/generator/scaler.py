"""BatchNorm."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa, latencies, numbers
from bishop_hw.config import Config
from bishop_hw.encoding import layout
from bishop_hw.gateware.lib.logic import (
    delayed,
    fits,
    masked,
    narrowed,
    registered,
    saturated,
    select,
    strobes,
    wire,
)
from bishop_hw.gateware.lib.streams import Lanes, beat

MULTIPLIER_PORT_BITS = 17
"""The widest unsigned operand of the 18-bit signed multipliers that most FPGAs have."""


class Scaler(wiring.Component):
    """`o = sat((i * multiplier >> shift) + bias)`, which is BatchNorm.

    `scales` come with a `valid` beat `i`, one for each channel. The steps that are `muted` give
    zero. The latency is `latencies.SCALER`; a beat a cycle.
    """

    valid: Signal
    i: Lanes
    scales: Lanes
    muted: Signal
    o: Lanes

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "valid": In(1),
                "i": In(beat(config, config.sum_bits)),
                "scales": In(data.ArrayLayout(layout(isa.Scale), config.neuron_channels)),
                "muted": In(config.steps),
                "o": Out(beat(config, numbers.STREAM_BITS)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        steps = self._config.steps
        valid = strobes(m, self.valid, latencies.SCALER - 1, "valid")
        for channel, scale in enumerate(self.scales):
            shift = delayed(m, scale.shift, 2, f"shift_{channel}")
            bias = delayed(m, scale.bias, 3, f"bias_{channel}")
            for lane in range(channel * steps, (channel + 1) * steps):
                value = self.i[lane]
                product = self._multiply(m, value, scale.multiplier, valid[:2], f"product_{lane}")
                scaled = self._shift_and_bias(m, product, shift, bias, valid[2:], f"scaled_{lane}")
                kept = masked(~self.muted[lane % steps], scaled)
                m.d.comb += self.o[lane].eq(registered(m, kept, f"scaled_{lane}", enable=valid[4]))
        return m

    @staticmethod
    def _multiply(m: Module, value: Any, multiplier: Any, valid: list[Any], name: str) -> Any:
        """Two cycles: a product for each half of the value, then their sum."""
        split = MULTIPLIER_PORT_BITS
        low = registered(m, value[:split] * multiplier, f"{name}_low", enable=valid[0])
        high = registered(
            m, value[split:].as_signed() * multiplier, f"{name}_high", enable=valid[0]
        )
        whole = Cat(low[:split], high + low[split:]).as_signed()
        return registered(m, narrowed(whole, len(value) + len(multiplier)), name, enable=valid[1])

    @staticmethod
    def _shift_and_bias(
        m: Module, product: Any, shift: Any, bias: Any, valid: list[Any], name: str
    ) -> Any:
        """Two cycles. A shifted product wider than this saturates, whatever the bias is."""
        width = numbers.BIAS_BITS + 1
        wide = Signal(signed(max(len(product), numbers.SHIFTS[-1] + width)), name=f"{name}_wide")
        m.d.comb += wide.eq(product)
        windows = [wide[amount : amount + width].as_signed() for amount in numbers.SHIFTS]
        too_wide = [~fits(wide, amount + width) for amount in numbers.SHIFTS]
        shifted = registered(m, select(shift, windows), f"{name}_shifted", enable=valid[0])
        huge, sign = delayed(m, Cat(select(shift, too_wide), wide[-1]), 2, f"{name}_huge")
        biased = registered(m, shifted + bias, f"{name}_biased", enable=valid[1])
        return saturated(
            biased,
            numbers.STREAM_BITS,
            overflow=huge | ~fits(biased, numbers.STREAM_BITS),
            negative=wire(m, Mux(huge, sign, biased[-1]), f"{name}_negative"),
        )
