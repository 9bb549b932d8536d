"""The load and store engines."""

from typing import Any

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa
from bishop_hw.bus import BURST, MAX_BURST
from bishop_hw.config import Config
from bishop_hw.encoding import layout
from bishop_hw.gateware.lib.logic import (
    delayed_strobe,
    masked,
    registered,
    select,
    tree_depth,
    wire,
)
from bishop_hw.gateware.lib.loops import LoopNest
from bishop_hw.gateware.lib.streams import Queue, credit, fired
from bishop_hw.gateware.memory.buffers import READ_LATENCY, ReadPort
from bishop_hw.isa import Buffer
from bishop_hw.layouts import word_bytes

WORDS_IN_FLIGHT = 8


def offset_bits(config: Config) -> int:
    """Width of a byte offset into the program's memory."""
    return tree_depth(config.memory_kib * 1024 + 1)


def _pieces(config: Config) -> dict[Buffer, int]:
    """Words of the memory port in one word of each buffer."""
    return {buffer: word_bytes(config, buffer) // config.bus_bytes for buffer in Buffer}


def _last_piece(m: Module, config: Config, buffer: Any) -> Any:
    choices = [C(pieces - 1) for pieces in _pieces(config).values()]
    return registered(m, select(buffer, choices), "last_piece")


def _buffer_depths(config: Config) -> list[int]:
    weight_rows = config.weight_blocks * config.channels
    return [config.spike_words, config.stream_words, weight_rows, config.scale_words]


class BurstSplitter(wiring.Component):
    """Cuts the runs of `transfer` into `bursts`, from `start` until `busy` falls.

    A burst every other cycle, the first 2 cycles after `start`.
    """

    transfer: Any
    start: Signal
    bursts: Any
    busy: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "transfer": In(layout(isa.Move)),
                "start": In(1),
                "bursts": Out(stream.Signature(BURST)),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, transfer, bursts = self._config, self.transfer, self.bursts
        ends_run = Signal()
        step = fired(bursts) & ends_run
        loops = LoopNest(
            m, [transfer.planes, transfer.rows], start=self.start, step=step, name="run"
        )
        aligned = tree_depth(config.bus_bytes)
        bits = offset_bits(config) - aligned
        origin, plane_stride, row_stride = (
            field[aligned:]
            for field in (transfer.memory_address, transfer.plane_stride, transfer.row_stride)
        )
        plane = loops.ramp(0, origin, plane_stride, bits, "plane")
        row = loops.ramp(1, 0, row_stride, bits, "row")

        split = tree_depth(MAX_BURST)
        whole, tail = transfer.run_words[split:], transfer.run_words[:split]
        sent = Signal.like(whole)
        address = wire(m, plane + row + sent.shift_left(split), "address")
        with m.If(~bursts.valid):
            m.d.sync += [
                bursts.valid.eq(loops.running),
                bursts.p.address.eq(address[:bits] << aligned),
                bursts.p.words.eq(Mux(sent == whole, tail + 1, MAX_BURST)),
                ends_run.eq(sent == whole),
            ]
        with m.Elif(bursts.ready):
            m.d.sync += [bursts.valid.eq(0), sent.eq(masked(~ends_run, sent + 1))]
        m.d.comb += self.busy.eq(loops.running)
        return m


class LoadEngine(wiring.Component):
    """Carries out a `Move` from memory to a buffer, from `start` until `done` pulses.

    It asks on `bursts` and gathers the `words` that come back into one buffer word, `data`, for
    `address`. Bit `b` of `enable` offers that to `Buffer` b, which takes it if `granted`.

    A word of the memory port a cycle; `done` follows the last by 2 cycles.
    """

    transfer: Any
    start: Signal
    done: Signal
    bursts: Any
    words: Any
    enable: Signal
    granted: Signal
    address: Signal
    data: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "transfer": In(layout(isa.Move)),
                "start": In(1),
                "done": Out(1),
                "bursts": Out(stream.Signature(BURST)),
                "words": In(stream.Signature(config.bus_bits)),
                "enable": Out(len(Buffer)),
                "granted": In(len(Buffer)),
                "address": Out(range(max(_buffer_depths(config)))),
                "data": Out(max(_pieces(config).values()) * config.bus_bits),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, transfer, words = self._config, self.transfer, self.words
        m.submodules.splitter = splitter = BurstSplitter(config)
        m.d.comb += [splitter.transfer.eq(transfer), splitter.start.eq(self.start)]
        wiring.connect(m, splitter.bursts, wiring.flipped(self.bursts))

        written = wire(m, (self.enable & self.granted).any(), "written")
        limit = transfer.buffer_words[: len(self.address)]
        loops = LoopNest(m, [limit], start=self.start, step=written, name="word")
        address = loops.ramp(0, transfer.buffer_address, 1, len(self.address), "address")
        m.d.comb += [self.address.eq(address), words.ready.eq(written | ~self.enable.any())]
        m.d.sync += self.done.eq(written & loops.ends(0))

        # Nibbles fill two pieces at once, so they load in half the time.
        nibbles = [words.p.word_select(index, 4) for index in range(config.bus_bits // 4)]
        widened = wire(
            m, Cat(Cat(nibble, nibble[-1].replicate(4)) for nibble in nibbles), "widened"
        )
        halves = [
            wire(m, Mux(transfer.nibbles, half, words.p), f"half_{index}")
            for index, half in enumerate((widened[: config.bus_bits], widened[config.bus_bits :]))
        ]
        pieces = len(self.data) // config.bus_bits
        piece = Signal(range(pieces))
        upper = wire(m, piece | transfer.nibbles, "upper_piece")
        gathered = [
            registered(
                m,
                halves[index % 2],
                f"piece_{index}",
                enable=fired(words) & ((upper if index % 2 else piece) == index),
            )
            for index in range(pieces)
        ]
        m.d.comb += self.data.eq(Cat(gathered))

        whole = upper == _last_piece(m, config, transfer.buffer)
        with m.If(words.ready):
            m.d.sync += self.enable.eq(masked(words.valid & whole, 1 << transfer.buffer))
        with m.If(fired(words)):
            m.d.sync += piece.eq(masked(~whole, upper + 1))
        return m


class StoreEngine(wiring.Component):
    """Carries out a `Move` from the `spikes` or `stream` buffer to memory.

    It runs from `start`, reads whenever its port is granted, and pulses `done` once all its
    `bursts` and their `words` are out and the memory port has `settled`.

    A word of the memory port a cycle, the first 5 cycles after `start`.
    """

    transfer: Any
    start: Signal
    done: Signal
    spikes: Any
    stream: Any
    bursts: Any
    words: Any
    settled: Signal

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

    def elaborate(self, platform: Any) -> Module:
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
        loops = LoopNest(m, [limit], start=self.start, step=read, name="word")
        address = loops.ramp(0, transfer.buffer_address, 1, address_bits, "address")
        room = credit(m, WORDS_IN_FLIGHT, spend=read, refund=fired(queue.o), name="room")
        for port, chosen in (self.spikes, ~from_stream), (self.stream, from_stream):
            m.d.comb += [port.enable.eq(loops.running & room & chosen), port.address.eq(address)]
            with m.If(chosen):
                m.d.comb += [read.eq(port.enable & port.granted), queue.i.p.eq(port.data[0])]
        m.d.comb += queue.i.valid.eq(delayed_strobe(m, read, READ_LATENCY, "due"))

        pieces = [queue.o.p.word_select(n, config.bus_bits) for n in range(bits // config.bus_bits)]
        piece = Signal(range(len(pieces)))
        whole = piece == _last_piece(m, config, transfer.buffer)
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
