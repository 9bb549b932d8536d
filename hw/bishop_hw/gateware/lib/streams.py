"""Queues, credits and the payloads that the units exchange."""

from collections.abc import Iterable, Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed, unsigned
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw.config import Config
from bishop_hw.gateware.lib.logic import named_signal, registered
from bishop_hw.gateware.lib.ram import make_ram


class Lanes(Iterable[Any], data.View):
    """The type of a view of an array, which the stubs do not know to be iterable."""


def spike_word(config: Config) -> data.ArrayLayout:
    """One cell of spikes: for each channel, a bit for each step."""
    return data.ArrayLayout(unsigned(config.steps), config.channels)


def bundle_word(config: Config) -> data.StructLayout:
    """A bundle for each of `channels` features; row `token * steps + step` is a bundle's bit.

    `block` is where their weights are, and `last` ends a pass.
    """
    bundles = data.ArrayLayout(unsigned(config.rows), config.channels)
    return data.StructLayout({"bundles": bundles, "block": range(config.weight_blocks), "last": 1})


def beat(config: Config, bits: int) -> data.ArrayLayout:
    """Signed values of one token: number `channel * steps + step`, of `neuron_channels`."""
    return data.ArrayLayout(signed(bits), config.neuron_lanes)


def fired(port: Any) -> Any:
    """Whether a stream transfers in this cycle."""
    return port.valid & port.ready


def fork(m: Module, valid: Any, outputs: Sequence[Any]) -> Any:
    """Offer one item to several streams. Returns whether the last of them takes it now."""
    sent = Signal(len(outputs))
    taken = Signal.like(sent)
    for index, output in enumerate(outputs):
        m.d.comb += output.valid.eq(valid & ~sent[index])
    m.d.comb += taken.eq(sent | Cat(output.ready for output in outputs))
    with m.If(valid):
        m.d.sync += sent.eq(taken & (~taken.all()).replicate(len(outputs)))
    return valid & taken.all()


def skid_buffer(m: Module, sink: Any, name: str) -> Any:
    """A stream that feeds `sink` at once, and can hold an item so that `ready` is a register."""
    source: Any = stream.Signature(sink.p.shape()).create(path=(name,))
    spare = registered(m, source.p, f"{name}_spare", enable=fired(source))
    full = named_signal(1, f"{name}_full")
    m.d.sync += full.eq(sink.valid & ~sink.ready)
    m.d.comb += [
        source.ready.eq(~full),
        sink.valid.eq(source.valid | full),
        sink.p.eq(Mux(full, spare, source.p)),
    ]
    return source


def credit(m: Module, limit: int, *, spend: Any, refund: Any, name: str) -> Signal:
    """Keep count of `limit` credits. Returns a register that says whether one is left."""
    left = named_signal(range(limit + 1), f"{name}_left", init=limit)
    available = named_signal(1, f"{name}_available", init=1)
    with m.If(spend & ~refund):
        m.d.sync += [left.eq(left - 1), available.eq(left != 1)]
    with m.If(refund & ~spend):
        m.d.sync += [left.eq(left + 1), available.eq(1)]
    return available


def pending(m: Module, limit: int, *, add: Any, remove: Any, name: str) -> Signal:
    """Keep count of up to `limit` items. Returns a register that says whether there is one."""
    number = named_signal(range(limit + 1), f"{name}_number")
    present = named_signal(1, f"{name}_present")
    with m.If(add & ~remove):
        m.d.sync += [number.eq(number + 1), present.eq(1)]
    with m.If(remove & ~add):
        m.d.sync += [number.eq(number - 1), present.eq(number != 1)]
    return present


class Queue(wiring.Component):
    """First in, first out, from `i` to `o`, with no combinational path between them.

    Latency 1, or 2 if `buffered`, which registers the output and suits block RAM. An item a cycle.
    """

    i: stream.Interface
    o: stream.Interface

    def __init__(self, shape: Any, depth: int, *, buffered: bool = False) -> None:
        self._depth = depth
        self._buffered = buffered
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        shape = self.i.payload.shape()
        m.submodules.ram = ram = make_ram(shape, self._depth)
        write = ram.write_port()
        read = ram.read_port(domain="sync" if self._buffered else "comb")

        pop = Signal()
        push = fired(self.i)
        room = credit(m, self._depth, spend=push, refund=pop, name="room")
        stored = pending(m, self._depth, add=push, remove=pop, name="stored")
        m.d.comb += [
            self.i.ready.eq(room),
            write.en.eq(push),
            write.data.eq(self.i.payload),
            self.o.payload.eq(read.data),
        ]
        for port, advance in (write, push), (read, pop):
            pointer = Signal(range(self._depth))
            m.d.comb += port.addr.eq(pointer)
            with m.If(advance):
                m.d.sync += pointer.eq(pointer + 1)

        if self._buffered:
            with m.If(self.o.ready | ~self.o.valid):
                m.d.sync += self.o.valid.eq(stored)
                m.d.comb += pop.eq(stored)
            m.d.comb += read.en.eq(pop)
        else:
            m.d.comb += [self.o.valid.eq(stored), pop.eq(fired(self.o))]
        return m
