"""A UART (8 data bits, no parity, 1 stop bit) that carries framed bytes."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.wiring import In, Out

from bishop_fpga.link.protocol import END, ESCAPE, ESCAPED_END, ESCAPED_ESCAPE

SYMBOL = data.StructLayout({"byte": 8, "boundary": 1})
"""A byte of a frame, or the boundary between two frames."""

RATE_BITS = 8  # the bit rate is right to 0.2%


def _bit_clock(m: Module, cycles_per_bit: float, running: Value, first_bit: float) -> Value:
    """Pulses once a bit, at first `first_bit` bits after `running` rises.

    It accumulates phase, so the clock need not be a multiple of the bit rate.
    """
    width = RATE_BITS + int(cycles_per_bit).bit_length()
    step = round((1 << width) / cycles_per_bit)
    start = min(round((1 - first_bit) * (1 << width)) + step, (1 << width) - 1)
    phase = Signal(width + 1)
    m.d.sync += phase.eq(Mux(running, phase[:-1] + step, start))
    return phase[-1]


class Receiver(wiring.Component):
    """Turns `line` into `symbols`. One that is not taken within a byte's time is lost."""

    line: Signal
    symbols: stream.Interface

    def __init__(self, cycles_per_bit: float) -> None:
        self.cycles_per_bit = cycles_per_bit
        super().__init__({"line": In(1, init=1), "symbols": Out(stream.Signature(SYMBOL))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        level, running, arrived, escaped = Signal(), Signal(), Signal(), Signal()
        m.submodules.synchronizer = FFSynchronizer(self.line, level, init=1)
        # Seeing the start bit takes a cycle, which the first sample makes up for.
        sample = _bit_clock(m, self.cycles_per_bit, running, 0.5 - 1 / self.cycles_per_bit)

        bits = Signal(9)  # ones, until the start bit has shifted to the bottom
        byte = Signal(8)
        m.d.sync += arrived.eq(0)
        with m.If(~running):
            m.d.sync += [running.eq(~level), bits.eq(-1)]
        with m.Elif(sample):
            m.d.sync += [bits.eq(Cat(bits[1:], level)), byte.eq(bits[1:])]
            with m.If(~bits[0]):
                m.d.sync += [running.eq(0), arrived.eq(level)]
            with m.Elif(bits.all() & level):  # a glitch, not a start bit
                m.d.sync += running.eq(0)

        symbol = self.symbols.payload
        with m.If(self.symbols.ready):
            m.d.sync += self.symbols.valid.eq(0)
        with m.If(arrived):
            m.d.sync += [
                escaped.eq(byte == ESCAPE),
                self.symbols.valid.eq(byte != ESCAPE),
                symbol.boundary.eq(byte == END),
                symbol.byte.eq(Mux(escaped, Mux(byte == ESCAPED_END, END, ESCAPE), byte)),
            ]
        return m


class Transmitter(wiring.Component):
    """Sends `symbols` on `line`."""

    line: Signal
    symbols: stream.Interface

    def __init__(self, cycles_per_bit: float) -> None:
        self.cycles_per_bit = cycles_per_bit
        super().__init__({"line": Out(1, init=1), "symbols": In(stream.Signature(SYMBOL))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        symbol: Any = Signal(SYMBOL)
        waiting, running, escaped = Signal(), Signal(), Signal()
        m.d.comb += self.symbols.ready.eq(~waiting)
        with m.If(~waiting):
            m.d.sync += [waiting.eq(self.symbols.valid), symbol.eq(self.symbols.payload)]

        bits = Signal(9)  # the byte and the stop bit, with zeros following them in
        bit_ends = _bit_clock(m, self.cycles_per_bit, running, 1)
        with m.If(~running & waiting):
            special = ~symbol.boundary & symbol.byte.matches(END, ESCAPE)
            substitute = Mux(symbol.byte == END, ESCAPED_END, ESCAPED_ESCAPE)
            byte = Mux(special, Mux(escaped, substitute, ESCAPE), symbol.byte)
            m.d.sync += [
                self.line.eq(0),
                bits.eq(Cat(Mux(symbol.boundary, END, byte), 1)),
                running.eq(1),
                escaped.eq(special & ~escaped),
                waiting.eq(special & ~escaped),
            ]
        with m.Elif(running & bit_ends):
            m.d.sync += [
                self.line.eq(bits[0] | (bits == 0)),
                bits.eq(bits >> 1),
                running.eq(bits != 0),
            ]
        return m
