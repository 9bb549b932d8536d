"""From the accelerator's memory port to AXI4."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw.bus import BURST, MAX_BURST, MemoryBus, MemoryInterface
from bishop_hw.gateware.lib.logic import masked, registered, tree_depth, wire
from bishop_hw.gateware.lib.streams import Queue, credit, fired, pending
from bishop_hw.ip import axi

IN_FLIGHT = 8
"""AXI bursts in each direction: two for each of the accelerator's."""

PIECE = data.StructLayout({"address": 32, "last_word": range(MAX_BURST), "ends_burst": 1})


class PageSplitter(wiring.Component):
    """Cuts a burst of `i` in two where it crosses a 4 KB boundary.

    Latency 1; a burst every other cycle.
    """

    i: stream.Interface
    o: stream.Interface

    def __init__(self, word_bytes: int) -> None:
        self._aligned = tree_depth(word_bytes)
        super().__init__({"i": In(stream.Signature(BURST)), "o": Out(stream.Signature(PIECE))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        address = Signal(32, reset_less=True)
        last_word = Signal(range(MAX_BURST), reset_less=True)
        page = address[axi.BOUNDARY_BITS :]
        last_in_page = wire(m, ~address[self._aligned : axi.BOUNDARY_BITS], "last_in_page")
        crosses = wire(m, last_word > last_in_page, "crosses")
        m.d.comb += [
            self.i.ready.eq(~self.o.valid),
            self.o.p.address.eq(address),
            self.o.p.last_word.eq(Mux(crosses, last_in_page, last_word)),
            self.o.p.ends_burst.eq(~crosses),
        ]
        with m.If(~self.o.valid):
            m.d.sync += [
                self.o.valid.eq(self.i.valid),
                address.eq(self.i.p.address),
                last_word.eq(self.i.p.words - 1),
            ]
        with m.Elif(self.o.ready):
            m.d.sync += [
                self.o.valid.eq(crosses),
                address.eq((page + 1) << axi.BOUNDARY_BITS),
                last_word.eq(last_word - last_in_page - 1),
            ]
        return m


class AxiMaster(wiring.Component):
    """Serves `memory` from `axi`, in INCR bursts of whole words.

    `error` pulses after a response of SLVERR or DECERR. While `flush` is high it takes nothing new,
    drops the words that it reads, and ends the writes that have begun with no byte enabled. It is
    `idle` when no transaction is open.

    Adds 2 cycles to a request, 1 to a written word and none to a read word; a word a cycle.
    """

    memory: MemoryInterface
    axi: Any
    flush: Signal
    error: Signal
    idle: Signal

    def __init__(self, bits: int) -> None:
        self._word_bytes = bits // 8
        ports = {"memory": In(MemoryBus(bits)), "axi": Out(axi.Axi(bits))}
        super().__init__(ports | {"flush": In(1), "error": Out(1), "idle": Out(1)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus = self.axi
        reading, writing = self._read(m), self._write(m)
        m.d.comb += self.idle.eq(~reading & ~writing)
        m.d.sync += self.error.eq(
            bus.rvalid & bus.rready & bus.rresp[1] | bus.bvalid & bus.bresp[1]
        )
        return m

    def _request(self, m: Module, channel: str, bursts: Any, room: Any) -> Any:
        """Put `bursts` on an address channel while there is `room`. Returns their pieces."""
        m.submodules[f"{channel}_splitter"] = splitter = PageSplitter(self._word_bytes)
        pieces = splitter.o

        def port(name: str) -> Signal:
            return getattr(self.axi, channel + name)

        piece = registered(m, pieces.p, f"{channel}_piece", enable=~port("valid"))
        m.d.sync += port("valid").eq(fired(pieces) | port("valid") & ~port("ready"))
        m.d.comb += [
            splitter.i.p.eq(bursts.p),
            splitter.i.valid.eq(bursts.valid & ~self.flush),
            bursts.ready.eq(splitter.i.ready),
            pieces.ready.eq(room & ~port("valid")),
            port("addr").eq(piece.address),
            port("len").eq(piece.last_word),
            port("size").eq(tree_depth(self._word_bytes)),
            port("burst").eq(axi.INCR),
            port("cache").eq(axi.NORMAL_UNBUFFERED),
            port("prot").eq(axi.NON_SECURE_DATA),
        ]
        return pieces

    def _read(self, m: Module) -> Any:
        """Returns whether a read is open."""
        bus, words, asked = self.axi, self.memory.read_data, Signal()
        answered = wire(m, bus.rvalid & bus.rready & bus.rlast, "answered")
        room = credit(m, IN_FLIGHT, spend=asked, refund=answered, name="reads")
        pieces = self._request(m, "ar", self.memory.read, room)
        m.d.comb += [
            asked.eq(fired(pieces)),
            words.valid.eq(bus.rvalid & ~self.flush),
            words.p.eq(bus.rdata),
            bus.rready.eq(words.ready | self.flush),
        ]
        return pieces.valid | pending(m, IN_FLIGHT, add=asked, remove=answered, name="unanswered")

    def _write(self, m: Module) -> Any:
        """Returns whether a write is open. AXI forbids the data to wait for AWREADY."""
        bus, words = self.axi, self.memory.write_data
        m.submodules.unsent = unsent = Queue(PIECE["last_word"].shape, IN_FLIGHT)
        m.submodules.unconfirmed = unconfirmed = Queue(1, IN_FLIGHT)
        pieces = self._request(m, "aw", self.memory.write, unconfirmed.i.ready)
        m.d.comb += [
            unsent.i.valid.eq(fired(pieces)),
            unsent.i.p.eq(pieces.p.last_word),
            unconfirmed.i.valid.eq(fired(pieces)),
            unconfirmed.i.p.eq(pieces.p.ends_burst),
            unconfirmed.o.ready.eq(bus.bvalid),
            bus.bready.eq(1),
        ]
        m.d.sync += self.memory.written.eq(masked(bus.bvalid, unconfirmed.o.p))

        index = Signal(range(MAX_BURST))
        free = wire(m, bus.wready | ~bus.wvalid, "free")
        sends = wire(m, free & unsent.o.valid & (words.valid | self.flush), "sends")
        beat = Cat(words.p, ~self.flush, index == unsent.o.p)
        beat = registered(m, beat, "beat", enable=free)
        m.d.comb += [
            words.ready.eq(free & unsent.o.valid),
            unsent.o.ready.eq(sends & (index == unsent.o.p)),
            bus.wdata.eq(beat),
            bus.wstrb.eq(beat[-2].replicate(self._word_bytes)),
            bus.wlast.eq(beat[-1]),
        ]
        m.d.sync += bus.wvalid.eq(sends | ~free)
        with m.If(sends):
            m.d.sync += index.eq(masked(~unsent.o.ready, index + 1))
        return pieces.valid | unconfirmed.o.valid
