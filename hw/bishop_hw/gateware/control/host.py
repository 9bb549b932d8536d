"""The registers and counters that a host sees."""

from collections.abc import Sequence
from typing import Any

from amaranth import C, Cat, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw.bus import RegisterBus, RegisterInterface
from bishop_hw.config import Config
from bishop_hw.gateware.lib.logic import registered, select
from bishop_hw.gateware.lib.streams import Lanes
from bishop_hw.gateware.memory.transfer import offset_bits
from bishop_hw.isa import Engine
from bishop_hw.registers import IDENTITY, Counter, Register

RESET_CYCLES = 16
"""Longer than any pipeline without a reset, so that nothing stale is left in one."""


def events(config: Config) -> data.StructLayout:
    """What each counter adds in a cycle, under its name in lower case."""
    spikes = range(config.tile_groups * config.channels * config.rows + 1)
    return data.StructLayout(
        {counter.name.lower(): spikes if "SPIKES" in counter.name else 1 for counter in Counter}
    )


class Control(wiring.Component):
    """The register map of `bishop_hw.registers` on `registers`, and the life of a run.

    The engines are held in reset unless `running`. A run ends when they have all `ended`, or after
    one of `faults` (illegal instruction, address out of range) has raised `stop` and the memory
    port is `quiet`. `counters` add up `events`, 2 cycles late.
    """

    registers: RegisterInterface
    running: Signal
    stop: Signal
    base: Signal
    size: Signal
    entries: Sequence[Signal]
    ended: Signal
    faults: Signal
    quiet: Signal
    events: data.View
    counters: Lanes

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "registers": In(RegisterBus()),
                "running": Out(1),
                "stop": Out(1),
                "base": Out(32),
                "size": Out(32),
                "entries": Out(32).array(len(Engine)),
                "ended": In(1),
                "faults": In(2),
                "quiet": In(1),
                "events": In(events(config)),
                "counters": Out(data.ArrayLayout(32, len(Counter))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus = self.registers
        busy, done, faults = Signal(), Signal(), Signal.like(self.faults)
        readable: dict[int, Any] = {
            Register.IDENTITY: C(IDENTITY, 32),
            Register.FINGERPRINT: C(self._config.fingerprint, 32),
            Register.STATUS: Cat(busy, done, faults),
        }

        bits = offset_bits(self._config)
        entries = (Register.LOAD_ENTRY, Register.COMPUTE_ENTRY, Register.STORE_ENTRY)
        offsets = {Register.SIZE: self.size, **dict(zip(entries, self.entries, strict=True))}
        writable = {Register.BASE: self.base} | {key: port[:bits] for key, port in offsets.items()}
        for register, value in writable.items():
            readable[register] = value
            with m.If(bus.write & (bus.address == register) & ~busy):
                m.d.sync += value.eq(bus.write_data)

        rested = Signal(range(RESET_CYCLES + 1))
        with m.If(self.running):
            m.d.sync += [rested.eq(0), faults.eq(self.faults), self.stop.eq(self.faults.any())]
            with m.If(self.quiet & (self.stop | self.ended & ~self.faults.any())):
                m.d.sync += [self.running.eq(0), busy.eq(0), done.eq(1)]
        with m.Elif(rested != RESET_CYCLES):
            m.d.sync += rested.eq(rested + 1)
        with m.Else():
            m.d.sync += [self.running.eq(busy), self.stop.eq(0)]
        starts = Signal()
        with m.If(bus.write & (bus.address == Register.START) & ~busy):
            m.d.comb += starts.eq(1)
            m.d.sync += [busy.eq(1), done.eq(0), faults.eq(0)]

        clear = registered(m, starts, "clear")
        happened: Any = Signal(self.events.shape())
        m.d.sync += happened.eq(self.events)
        for counter, total in zip(Counter, self.counters, strict=True):
            readable[counter] = total
            event = happened[counter.name.lower()]
            with m.If(event):
                m.d.sync += total.eq(total + (event if len(event) > 1 else 1))
            with m.If(clear):
                m.d.sync += total.eq(0)

        choices = [readable.get(address, C(0)) for address in range(1 << len(bus.address))]
        m.d.sync += bus.read_data.eq(select(bus.address, choices))
        return m
