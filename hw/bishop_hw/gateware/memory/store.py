"""The store engine."""

from amaranth import Module, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa, latencies
from bishop_hw.bus import BURST
from bishop_hw.config import Config
from bishop_hw.encoding import layout
from bishop_hw.gateware.lib.logic import (
    delayed_strobe,
    masked,
    select,
)
from bishop_hw.gateware.lib.loops import LoopNest
from bishop_hw.gateware.lib.streams import Queue, credit, fired
from bishop_hw.gateware.memory.buffers import BufferReads, ReadPort
from bishop_hw.gateware.memory.transfer import BurstSplitter, last_piece

WORDS_IN_FLIGHT = 8


class StoreEngine(wiring.Component):
    """Carries out a `Move` from the `spikes` or `stream` buffer to memory.

    It runs from `start`, reads whenever its port is granted, and pulses `done` once all its
    `bursts` and their `words` are out and the memory port has `settled`.

    A word of the memory port a cycle, the first 5 cycles after `start`.
    """

    transfer: data.View
    start: Signal
    done: Signal
    spikes: BufferReads
    bursts: stream.Interface
    words: stream.Interface
    settled: Signal
    stream: BufferReads

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "transfer": In(layout(isa.Move)),
                "start": In(1),
                "done": Out(1),
                "spikes": Out(ReadPort(config.spike_word_bits, config.spike_words, config.tokens)),
                "stream": Out(ReadPort(config.stream_word_bits, config.stream_words)),
                "bursts": Out(stream.Signature(BURST)),
                "words": Out(stream.Signature(config.bus_bits)),
                "settled": In(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, transfer = self._config, self.transfer
        m.submodules.splitter = splitter = BurstSplitter(config)
        m.d.comb += [splitter.transfer.eq(transfer), splitter.start.eq(self.start)]
        wiring.connect(m, splitter.bursts, wiring.flipped(self.bursts))

        bits = max(config.spike_word_bits, config.stream_word_bits)
        m.submodules.queue = queue = Queue(bits, WORDS_IN_FLIGHT)
        from_stream = transfer.buffer[0]
        read = Signal()
        address_bits = max(len(self.spikes.address), len(self.stream.address))
        limit = transfer.buffer_words[:address_bits]
        loops = LoopNest(m, {"words": limit}, start=self.start, step=read, name="word")
        address = loops.ramp("words", transfer.buffer_address, 1, address_bits, "address")
        room = credit(m, WORDS_IN_FLIGHT, spend=read, refund=fired(queue.o), name="room")
        for port, chosen in (self.spikes, ~from_stream), (self.stream, from_stream):
            m.d.comb += [port.enable.eq(loops.running & room & chosen), port.address.eq(address)]
            with m.If(chosen):
                m.d.comb += [read.eq(port.enable & port.granted), queue.i.p.eq(port.data[0])]
        m.d.comb += queue.i.valid.eq(delayed_strobe(m, read, latencies.BUFFER_READ, "due"))

        pieces = [queue.o.p.word_select(n, config.bus_bits) for n in range(bits // config.bus_bits)]
        piece = Signal(range(len(pieces)))
        whole = piece == last_piece(m, config, transfer.buffer)
        m.d.comb += [
            self.words.valid.eq(queue.o.valid),
            self.words.p.eq(select(piece, pieces)),
            queue.o.ready.eq(self.words.ready & whole),
        ]
        with m.If(fired(self.words)):
            m.d.sync += piece.eq(masked(~whole, piece + 1))

        active = Signal()
        m.d.comb += self.done.eq(active & ~splitter.busy & self.settled)
        m.d.sync += active.eq(self.start | active & ~self.done)
        return m
