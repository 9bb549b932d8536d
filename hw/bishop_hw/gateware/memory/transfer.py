"""What the load and store engines share: a `Move` as bursts."""

from typing import Any

from amaranth import C, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa
from bishop_hw.bus import BURST, MAX_BURST
from bishop_hw.config import Config
from bishop_hw.encoding import layout
from bishop_hw.gateware.lib.logic import (
    masked,
    registered,
    select,
    tree_depth,
    wire,
)
from bishop_hw.gateware.lib.loops import LoopNest
from bishop_hw.gateware.lib.streams import fired
from bishop_hw.isa import Buffer
from bishop_hw.layouts import word_bytes


def offset_bits(config: Config) -> int:
    """Width of a byte offset into the program's memory."""
    return tree_depth(config.memory_kib * 1024 + 1)


def bus_words(config: Config) -> dict[Buffer, int]:
    """Words of the memory port in one word of each buffer."""
    return {buffer: word_bytes(config, buffer) // config.bus_bytes for buffer in Buffer}


def last_piece(m: Module, config: Config, buffer: Any) -> Any:
    choices = [C(pieces - 1) for pieces in bus_words(config).values()]
    return registered(m, select(buffer, choices), "last_piece")


class BurstSplitter(wiring.Component):
    """Cuts the runs of `transfer` into `bursts`, from `start` until `busy` falls.

    A burst every other cycle, the first 2 cycles after `start`.
    """

    transfer: data.View
    start: Signal
    bursts: stream.Interface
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

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, transfer, bursts = self._config, self.transfer, self.bursts
        ends_run = Signal()
        step = fired(bursts) & ends_run
        limits = {"planes": transfer.planes, "rows": transfer.rows}
        loops = LoopNest(m, limits, start=self.start, step=step, name="run")
        aligned = tree_depth(config.bus_bytes)
        bits = offset_bits(config) - aligned
        origin, plane_stride, row_stride = (
            field[aligned:]
            for field in (transfer.memory_address, transfer.plane_stride, transfer.row_stride)
        )
        plane = loops.ramp("planes", origin, plane_stride, bits, "plane")
        row = loops.ramp("rows", 0, row_stride, bits, "row")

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
