"""The one memory port, which instruction fetches, loads and stores share."""

from collections.abc import Sequence
from typing import Any

from amaranth import C, Cat, Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw.bus import BURST, MAX_BURST, MemoryBus, MemoryInterface
from bishop_hw.config import Config
from bishop_hw.gateware.lib.logic import masked, registered, tree_depth, wire
from bishop_hw.gateware.lib.streams import Queue, credit, fired, pending
from bishop_hw.gateware.memory.transfer import offset_bits
from bishop_hw.latencies import BURSTS_IN_FLIGHT


class Guard(wiring.Component):
    """Turns the offsets of `i` into addresses on `o`, by adding `base`.

    A burst that ends past `size` stays here for good, and sets `fault`. Nothing new leaves while
    `stop` is high. `latencies.GUARD` is its latency and its pace.
    """

    base: Signal
    size: Signal
    stop: Signal
    i: stream.Interface
    o: stream.Interface
    fault: Signal
    busy: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        bursts = stream.Signature(BURST)
        flags = {"stop": In(1), "fault": Out(1), "busy": Out(1)}
        super().__init__(
            {"base": In(32), "size": In(32), "i": In(bursts), "o": Out(bursts), **flags}
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bits, aligned = offset_bits(self._config), tree_depth(self._config.bus_bytes)
        holding, measured = Signal(), Signal()
        m.d.comb += [self.i.ready.eq(~holding), self.busy.eq(holding | self.o.valid)]
        burst = registered(m, self.i.p, "burst", enable=~holding)
        offset = burst.address[aligned:bits]
        end = registered(m, offset + burst.words, "end")
        outside = wire(m, end > self.size[aligned:bits], "outside")

        m.d.sync += [holding.eq(holding | self.i.valid), measured.eq(holding)]
        with m.If(self.o.ready):
            m.d.sync += self.o.valid.eq(0)
        with m.If(measured & outside):
            m.d.sync += self.fault.eq(1)
        with m.Elif(measured & ~self.o.valid & ~self.stop):
            m.d.sync += [holding.eq(0), measured.eq(0), self.o.valid.eq(1)]
        leaving = Cat(C(0, aligned), (self.base[aligned:] + offset)[: 32 - aligned], burst.words)
        m.d.comb += self.o.p.eq(registered(m, leaving, "leaving", enable=~self.o.valid))
        return m


class MemoryPort(wiring.Component):
    """Shares `memory` among several readers and one writer, within `base` and `size`.

    Reader `r` asks on `reads[r]`, lower numbers first, and gets its words on `read_words[r]`. The
    writer uses `writes` and `write_words`, and is `settled` when memory has all that it asked for.
    A burst outside the program's memory sets `fault`. After `stop`, bursts that are already out
    are seen through, so that the bus is left clean, and then the port is `quiet`.

    Adds `latencies.GUARD` to a burst and `latencies.QUEUE` to a word; a word a cycle each way.
    """

    base: Signal
    size: Signal
    stop: Signal
    fault: Signal
    quiet: Signal
    reads: Sequence[stream.Interface]
    read_words: Sequence[stream.Interface]
    writes: stream.Interface
    write_words: stream.Interface
    settled: Signal
    memory: MemoryInterface

    def __init__(self, config: Config, readers: int) -> None:
        self._config = config
        bursts, words = stream.Signature(BURST), stream.Signature(config.bus_bits)
        super().__init__(
            {
                "base": In(32),
                "size": In(32),
                "stop": In(1),
                "fault": Out(1),
                "quiet": Out(1),
                "reads": In(bursts).array(readers),
                "read_words": Out(words).array(readers),
                "writes": In(bursts),
                "write_words": In(words),
                "settled": Out(1),
                "memory": Out(MemoryBus(config.bus_bits)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.read_guard = read_guard = Guard(self._config)
        m.submodules.write_guard = write_guard = Guard(self._config)
        for guard, bursts in (read_guard, self.memory.read), (write_guard, self.memory.write):
            wiring.connect(m, guard.o, wiring.flipped(bursts))
            m.d.comb += [
                guard.base.eq(self.base),
                guard.size.eq(self.size),
                guard.stop.eq(self.stop),
            ]
        reading, writing = self._read(m, read_guard), self._write(m, write_guard)
        m.d.comb += [
            self.fault.eq(read_guard.fault | write_guard.fault),
            self.settled.eq(~writing & ~write_guard.busy),
            self.quiet.eq(~(reading | writing | read_guard.o.valid | write_guard.o.valid)),
        ]
        return m

    def _read(self, m: Module, guard: Guard) -> Any:
        """Returns whether memory still owes words."""
        ticket = data.StructLayout({"reader": len(self.reads), "words": range(MAX_BURST + 1)})
        m.submodules.tickets = tickets = Queue(ticket, BURSTS_IN_FLIGHT)
        free: Any = C(1)
        for number, bursts in enumerate(self.reads):
            m.d.comb += [
                bursts.ready.eq(free & guard.i.ready & tickets.i.ready),
                tickets.i.p.reader[number].eq(free & bursts.valid),
            ]
            with m.If(free):
                m.d.comb += guard.i.p.eq(bursts.p)
            free = free & ~bursts.valid
        m.d.comb += [
            guard.i.valid.eq(~free & tickets.i.ready),
            tickets.i.valid.eq(fired(guard.i)),
            tickets.i.p.words.eq(guard.i.p.words),
        ]

        arriving = self.memory.read_data
        labelled = data.StructLayout({"word": len(arriving.p), "reader": len(self.reads)})
        m.submodules.arrivals = arrivals = Queue(labelled, 2)
        ordinal = Signal(range(MAX_BURST + 1), init=1)
        m.d.comb += [
            arriving.ready.eq(arrivals.i.ready),
            arrivals.i.valid.eq(arriving.valid),
            arrivals.i.p.eq(Cat(arriving.p, tickets.o.p.reader)),
            tickets.o.ready.eq(fired(arriving) & (ordinal == tickets.o.p.words)),
        ]
        with m.If(fired(arriving)):
            m.d.sync += ordinal.eq(masked(~tickets.o.ready, ordinal) + 1)
        for words, chosen in zip(self.read_words, arrivals.o.p.reader, strict=True):
            m.d.comb += [words.valid.eq(arrivals.o.valid & chosen), words.p.eq(arrivals.o.p.word)]
        m.d.comb += arrivals.o.ready.eq(Cat(map(fired, self.read_words)).any())
        return pending(
            m, BURSTS_IN_FLIGHT, add=fired(self.memory.read), remove=tickets.o.ready, name="owed"
        )

    def _write(self, m: Module, guard: Guard) -> Any:
        """Returns whether a burst is out and not yet written."""
        memory = self.memory
        room = credit(m, BURSTS_IN_FLIGHT, spend=fired(guard.i), refund=memory.written, name="room")
        m.d.comb += [
            guard.i.p.eq(self.writes.p),
            guard.i.valid.eq(self.writes.valid & room),
            self.writes.ready.eq(guard.i.ready & room),
        ]

        # Words leave only for bursts that have passed the guard.
        m.submodules.departures = departures = Queue(len(memory.write_data.p), 2)
        wiring.connect(m, departures.o, wiring.flipped(memory.write_data))
        allowed = Signal(range(BURSTS_IN_FLIGHT * MAX_BURST + 1))
        granted = registered(m, masked(fired(memory.write), memory.write.p.words), "granted")
        m.d.sync += allowed.eq(allowed + granted - fired(departures.i))
        m.d.comb += [
            departures.i.p.eq(self.write_words.p),
            departures.i.valid.eq(self.write_words.valid & allowed.any()),
            self.write_words.ready.eq(departures.i.ready & allowed.any()),
        ]
        return pending(
            m, BURSTS_IN_FLIGHT, add=fired(memory.write), remove=memory.written, name="unwritten"
        )
