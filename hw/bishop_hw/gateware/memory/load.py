"""The load engine."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa
from bishop_hw.bus import BURST
from bishop_hw.config import Config
from bishop_hw.encoding import layout
from bishop_hw.gateware.lib.logic import (
    masked,
    registered,
    wire,
)
from bishop_hw.gateware.lib.loops import LoopNest
from bishop_hw.gateware.lib.streams import fired
from bishop_hw.gateware.memory.transfer import BurstSplitter, bus_words, last_piece
from bishop_hw.isa import Buffer


def _buffer_depths(config: Config) -> list[int]:
    weight_rows = config.weight_blocks * config.channels
    return [config.spike_words, config.stream_words, weight_rows, config.scale_words]


class LoadEngine(wiring.Component):
    """Carries out a `Move` from memory to a buffer, from `start` until `done` pulses.

    It asks on `bursts` and gathers the `words` that come back into one buffer word, `data`, for
    `address`. Bit `b` of `enable` offers that to `Buffer` b, which takes it if `granted`.

    A word of the memory port a cycle; `done` follows the last by 2 cycles.
    """

    transfer: data.View
    start: Signal
    done: Signal
    bursts: stream.Interface
    words: stream.Interface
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
                "data": Out(max(bus_words(config).values()) * config.bus_bits),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, transfer, words = self._config, self.transfer, self.words
        m.submodules.splitter = splitter = BurstSplitter(config)
        m.d.comb += [splitter.transfer.eq(transfer), splitter.start.eq(self.start)]
        wiring.connect(m, splitter.bursts, wiring.flipped(self.bursts))

        written = wire(m, (self.enable & self.granted).any(), "written")
        limit = transfer.buffer_words[: len(self.address)]
        loops = LoopNest(m, {"words": limit}, start=self.start, step=written, name="word")
        address = loops.ramp("words", transfer.buffer_address, 1, len(self.address), "address")
        m.d.comb += [self.address.eq(address), words.ready.eq(written | ~self.enable.any())]
        m.d.sync += self.done.eq(written & loops.ends("words"))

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

        whole = upper == last_piece(m, config, transfer.buffer)
        with m.If(words.ready):
            m.d.sync += self.enable.eq(masked(words.valid & whole, 1 << transfer.buffer))
        with m.If(fired(words)):
            m.d.sync += piece.eq(masked(~whole, upper + 1))
        return m
