"""Stream buffers whose `valid` and `ready` come straight from registers."""

from typing import Any

from amaranth import Module, Mux, Signal, Value
from amaranth.hdl import ShapeLike
from amaranth.lib import stream, wiring
from amaranth.lib.cdc import FFSynchronizer
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out
from amaranth.utils import exact_log2


class _Buffer(wiring.Component):
    i: stream.Interface
    o: stream.Interface

    def __init__(self, shape: ShapeLike) -> None:
        self.shape = shape
        super().__init__({"i": In(stream.Signature(shape)), "o": Out(stream.Signature(shape))})


class Holder(_Buffer):
    """Holds one item. Latency 1; an item every other cycle."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        held = Signal(self.shape, reset_less=True)
        m.d.comb += [self.i.ready.eq(~self.o.valid), self.o.payload.eq(held)]
        with m.If(self.i.ready):
            m.d.sync += [self.o.valid.eq(self.i.valid), held.eq(self.i.payload)]
        with m.Elif(self.o.ready):
            m.d.sync += self.o.valid.eq(0)
        return m


class SkidBuffer(_Buffer):
    """Holds two items. Latency 1; an item every cycle."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        front = Signal(self.shape, reset_less=True)
        spare = Signal(self.shape, reset_less=True)
        full = Signal()
        m.d.comb += [self.i.ready.eq(~full), self.o.payload.eq(front)]
        with m.If(~full):
            m.d.sync += [spare.eq(self.i.payload), full.eq(self.i.valid)]
        with m.If(self.o.ready | ~self.o.valid):
            m.d.sync += [
                front.eq(Mux(full, spare, self.i.payload)),
                self.o.valid.eq(full | self.i.valid),
                full.eq(0),
            ]
        return m


class CrossingQueue(_Buffer):
    """Carries up to `depth` items (a power of two) between clock domains, one every cycle.

    Latency is four cycles of `o_domain`. Reset both domains together. Amaranth's `AsyncFIFO`
    compares, counts and addresses its RAM in one cycle; here the flags are worked out a cycle
    ahead, which an SDRAM clock needs.
    """

    def __init__(self, shape: ShapeLike, depth: int, *, i_domain: str, o_domain: str) -> None:
        self.depth = depth
        self.i_domain = i_domain
        self.o_domain = o_domain
        super().__init__(shape)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # Not `make_ram`: Yosys cannot apply its `no_rw_check` to ports with different clocks.
        storage: Any = Memory(shape=self.shape, depth=self.depth, init=[])
        m.submodules.storage = storage
        write = storage.write_port(domain=self.i_domain)
        read = storage.read_port(domain=self.o_domain)

        stored, push, fetch = Signal(), Signal(), Signal()
        m.d.comb += [
            push.eq(self.i.valid & self.i.ready),
            fetch.eq(stored & (self.o.ready | ~self.o.valid)),
        ]
        tail = self._pointer(m, "tail", self.i_domain, push, ahead=2)
        head = self._pointer(m, "head", self.o_domain, fetch, ahead=1)
        seen_tail, seen_head = Signal.like(tail[0]), Signal.like(head[0])
        m.submodules.tail_crossing = FFSynchronizer(tail[0], seen_tail, o_domain=self.o_domain)
        m.submodules.head_crossing = FFSynchronizer(head[0], seen_head, o_domain=self.i_domain)

        m.d[self.i_domain] += self.i.ready.eq(Mux(push, tail[2] != seen_head, tail[1] != seen_head))
        m.d[self.o_domain] += [
            stored.eq(Mux(fetch, head[1] != seen_tail, head[0] != seen_tail)),
            self.o.valid.eq(stored | self.o.valid & ~self.o.ready),
        ]
        m.d.comb += [
            write.addr.eq(tail[0]),
            write.data.eq(self.i.payload),
            write.en.eq(push),
            read.addr.eq(head[0]),
            read.en.eq(fetch),
            self.o.payload.eq(read.data),
        ]
        return m

    def _pointer(self, m: Module, name: str, domain: str, step: Value, ahead: int) -> list[Signal]:
        """A position in Gray code, followed by the next `ahead` positions."""
        bits = exact_log2(self.depth)
        count = Signal(bits, init=ahead + 1, name=f"{name}_count")
        codes = [Signal(bits, init=n ^ n >> 1, name=f"{name}_{n}") for n in range(ahead + 1)]
        with m.If(step):
            m.d[domain] += count.eq(count + 1)
            for code, following in zip(codes, [*codes[1:], count ^ count >> 1], strict=True):
                m.d[domain] += code.eq(following)
        return codes
