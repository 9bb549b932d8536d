"""Leaky integrate-and-fire neurons, unrolled over the steps of a bundle."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa, latencies, numbers
from bishop_hw.config import Config
from bishop_hw.encoding import layout
from bishop_hw.gateware.lib.logic import (
    carried,
    delayed,
    masked,
    narrowed,
    registered,
    saturated,
    select,
    stretched,
    strobes,
    wire,
)
from bishop_hw.gateware.lib.ram import make_ram, write_ram
from bishop_hw.gateware.lib.streams import Lanes, beat


class NeuronArray(wiring.Component):
    """Runs `neuron_channels` neurons through the steps of beat `i`, as `settings` describe them.

    Each step has its own pipeline stages, so no loop limits the clock. A neuron starts from rest
    if `fresh`, else from what the last `valid` beat in the same `slot` left; that beat must have
    come more than `latencies.neurons` cycles before.

    `spikes` follows a `valid` beat by `latencies.neurons` cycles; a beat a cycle.
    """

    settings: data.View
    valid: Signal
    fresh: Signal
    slot: Signal
    i: Lanes
    spikes: Lanes

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "settings": In(layout(isa.Neurons)),
                "valid": In(1),
                "fresh": In(1),
                "slot": In(range(config.tile_groups * config.tokens * config.beats)),
                "i": In(beat(config, numbers.STREAM_BITS)),
                "spikes": Out(data.ArrayLayout(config.steps, config.neuron_channels)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, settings = self._config, self.settings
        carries = data.ArrayLayout(signed(numbers.MEMBRANE_BITS + 1), config.neuron_channels)
        m.submodules.carries = ram = make_ram(carries, 1 << len(self.slot))
        stored = ram.read_port(domain="comb")
        m.d.comb += stored.addr.eq(self.slot)

        valid = strobes(m, self.valid, latencies.neurons(config), "valid")
        waits = [latencies.NEURON_STEP * step for step in range(config.steps)]
        waiting = [[stretched(m, self.valid, n, "waiting")] * n if n else [] for n in waits]

        final_carries = []
        for channel in range(config.neuron_channels):
            carry = masked(~self.fresh, stored.data[channel])
            carry = registered(m, carry, f"carry_{channel}", enable=self.valid)
            for step in range(config.steps):
                name = f"neuron_{channel}_{step}"
                value = self.i[channel * config.steps + step]
                seen = Cat(
                    Mux(settings.one_bit, select(settings.bit, list(value)), value[0]),
                    masked(~settings.one_bit, value[1:]),
                ).as_signed()
                seen = carried(m, seen, [self.valid, *waiting[step]], f"{name}_input")
                spike, carry = self._step(m, carry, seen, valid[1 + waits[step] :], name)
                wait = latencies.NEURON_STEP * (config.steps - step) - 2
                m.d.comb += self.spikes[channel][step].eq(delayed(m, spike, wait, f"{name}_spike"))
            final_carries.append(carry)

        write_ram(
            m,
            ram,
            enable=valid[-1],
            address=delayed(m, self.slot, latencies.neurons(config), "write_slot"),
            data=Cat(final_carries),
        )
        return m

    def _step(
        self, m: Module, carry: Any, value: Any, valid: list[Any], name: str
    ) -> tuple[Any, Any]:
        """Returns the spike after 2 cycles, and the next carry after 3. `valid` is by cycle."""
        settings, bits = self.settings, numbers.MEMBRANE_BITS
        charged = wire(m, carry + value, f"{name}_charged")
        membrane = registered(m, saturated(charged, bits), f"{name}_membrane", enable=valid[0])
        spike = registered(m, membrane >= settings.threshold, f"{name}_fired")
        product = registered(m, membrane * settings.decay, f"{name}_product", enable=valid[1])
        leak = narrowed(product.shift_right(numbers.DECAY_BITS), bits)
        kept = masked(settings.subtractive | ~spike, leak)
        carry = kept + masked(spike, settings.reset)
        return spike, registered(m, carry, f"{name}_carry", enable=valid[2])
