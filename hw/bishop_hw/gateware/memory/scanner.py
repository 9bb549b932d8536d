"""Window addressing: turns a `Scan` into reads of the spike buffer or the stream buffer."""

from typing import Any

from amaranth import C, Cat, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa, latencies, numbers
from bishop_hw.config import Config
from bishop_hw.encoding import layout
from bishop_hw.gateware.lib.logic import delayed, delayed_strobe, registered, tree_depth, wire
from bishop_hw.gateware.lib.loops import LoopNest
from bishop_hw.gateware.lib.streams import Queue, beat, bundle_word, credit, fired, pending
from bishop_hw.gateware.memory.buffers import BufferReads, ReadPort

READS_IN_FLIGHT = 8


def _tap(config: Config) -> data.StructLayout:
    """One read of a window. `inside` has a bit for each token that is not padding."""
    return data.StructLayout(
        {
            "cell": tree_depth(max(config.spike_words, config.stream_words // config.beats)),
            "inside": config.tokens,
            "block": range(config.weight_blocks),
            "last": 1,
        }
    )


class WindowWalker(wiring.Component):
    """Runs the loops of `scan` from `start`, and ends a pass with each window or sooner.

    `taps` gives one read a cycle, the first 3 cycles after `start`.
    """

    scan: data.View
    start: Signal
    taps: stream.Interface
    busy: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "scan": In(layout(isa.Scan)),
                "start": In(1),
                "taps": Out(stream.Signature(_tap(config))),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, scan, taps = self._config, self.scan, self.taps
        advance = wire(m, taps.ready | ~taps.valid, "advance")
        step = Signal()
        limits = {name: scan[name] for name in isa.SCAN_LOOPS}
        loops = LoopNest(m, limits, start=self.start, step=step, name="loop")
        m.d.comb += step.eq(loops.running & advance)

        position = Signal(range(config.pass_words))
        ends_pass = wire(
            m, loops.ends("words") | (position == scan.pass_words[: len(position)]), "ends_pass"
        )
        with m.If(step):
            m.d.sync += position.eq(Mux(ends_pass, 0, position + 1))

        coordinate = signed(len(scan.height) + 2)
        top = loops.ramp("rows", scan.first_row, scan.row_stride, coordinate, "top")
        left = loops.ramp("columns", scan.first_column, scan.column_stride, coordinate, "left")
        down = loops.ramp("kernel_rows", 0, 1, len(scan.kernel_rows), "down")
        across = loops.ramp("kernel_columns", 0, 1, len(scan.kernel_columns), "across")
        cell = loops.follow(scan.path, len(taps.p.cell), "cell")
        again = loops.ends("words") & (loops.last["planes"] | ~scan.weights_by_plane)
        block = loops.sweep(
            again, scan.weight_block, loops.ends("rows"), len(taps.p.block), "block"
        )

        located = Signal()
        row = registered(m, top + down, "row", enable=advance)
        column = registered(m, left + across, "column", enable=advance)
        rest = registered(m, Cat(cell, block, ends_pass), "rest", enable=advance)
        row_inside = wire(m, (row >= 0) & (row < scan.height), "row_inside")
        with m.If(advance):
            m.d.sync += [located.eq(loops.running), taps.valid.eq(located)]
            m.d.sync += Cat(taps.p.cell, taps.p.block, taps.p.last).eq(rest)
            for token in range(config.tokens):
                end = registered(m, scan.width - token, f"end_{token}") if token else scan.width
                wanted = ~scan.one_token if token else C(1)
                inside = wanted & row_inside & (column >= -token) & (column < end)
                m.d.sync += taps.p.inside[token].eq(inside)
        m.d.comb += self.busy.eq(loops.running | located | taps.valid)
        return m


class Scanner(wiring.Component):
    """Reads the windows of `scan`, from `start` until `busy` falls, and fills in the padding.

    Spikes come from the `spikes` port and leave as `bundles`, one word a cycle. If `pooling`,
    values come from the `stream` port and leave as `values`, one beat a cycle; their padding is
    zero, or the least value if `maximum`. The first word takes `latencies.SCANNER`.
    """

    scan: data.View
    start: Signal
    pooling: Signal
    maximum: Signal
    busy: Signal
    spikes: BufferReads
    bundles: stream.Interface
    values: stream.Interface
    stream: BufferReads

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "scan": In(layout(isa.Scan)),
                "start": In(1),
                "pooling": In(1),
                "maximum": In(1),
                "busy": Out(1),
                "spikes": Out(ReadPort(config.spike_word_bits, config.spike_words, config.tokens)),
                "stream": Out(ReadPort(config.stream_word_bits, config.stream_words)),
                "bundles": Out(stream.Signature(bundle_word(config))),
                "values": Out(stream.Signature(beat(config, numbers.STREAM_BITS))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.walker = walker = WindowWalker(self._config)
        m.d.comb += [walker.scan.eq(self.scan), walker.start.eq(self.start)]
        taps = walker.taps
        arrived = delayed(m, taps.p, latencies.BUFFER_READ, "tap")
        spikes_taken = self._read_spikes(m, taps, arrived)
        values_taken = self._read_values(m, taps, arrived)
        unread = pending(
            m,
            READS_IN_FLIGHT,
            add=self.spikes.enable | self.stream.enable & self.stream.granted,
            remove=fired(self.bundles) | fired(self.values),
            name="unread",
        )
        m.d.comb += [
            taps.ready.eq(Mux(self.pooling, values_taken, spikes_taken)),
            self.busy.eq(walker.busy | unread),
        ]
        return m

    def _read_spikes(self, m: Module, taps: Any, arrived: Any) -> Any:
        config, port = self._config, self.spikes
        m.submodules.bundles = queue = Queue(bundle_word(config), READS_IN_FLIGHT)
        wiring.connect(m, queue.o, wiring.flipped(self.bundles))
        room = credit(m, READS_IN_FLIGHT, spend=port.enable, refund=fired(queue.o), name="bundles")
        m.d.comb += [
            port.enable.eq(taps.valid & room & ~self.pooling),  # first in line, so always granted
            port.address.eq(taps.p.cell),
            queue.i.valid.eq(delayed_strobe(m, port.enable, latencies.BUFFER_READ, "spikes_due")),
            queue.i.p.block.eq(arrived.block),
            queue.i.p.last.eq(arrived.last),
        ]
        cells = [
            wire(m, Mux(arrived.inside[token], port.data[token], 0), f"cell_{token}")
            for token in range(config.tokens)
        ]
        bundles = (
            cell.word_select(feature, config.steps)
            for feature in range(config.channels)
            for cell in cells
        )
        m.d.comb += queue.i.p.bundles.eq(Cat(bundles))
        return room

    def _read_values(self, m: Module, taps: Any, arrived: Any) -> Any:
        config, port = self._config, self.stream
        m.submodules.values = queue = Queue(self.values.p.shape(), READS_IN_FLIGHT)
        wiring.connect(m, queue.o, wiring.flipped(self.values))
        read = wire(m, port.enable & port.granted, "value_read")
        room = credit(m, READS_IN_FLIGHT, spend=read, refund=fired(queue.o), name="values")
        index = Signal(range(config.beats))
        with m.If(read):
            m.d.sync += index.eq(index + 1)
        padding = Cat(C(0, numbers.STREAM_BITS - 1), self.maximum).replicate(len(queue.i.p))
        m.d.comb += [
            port.enable.eq(taps.valid & room & self.pooling),
            port.address.eq(Cat(index, taps.p.cell)),
            queue.i.valid.eq(delayed_strobe(m, read, latencies.BUFFER_READ, "values_due")),
            queue.i.p.eq(Mux(arrived.inside[0], port.data[0], padding)),
        ]
        return room & port.granted & index.all()
