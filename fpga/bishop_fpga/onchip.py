"""Block RAM behind a `MemoryBus`."""

from typing import Any

from amaranth import Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In

from bishop_fpga.boards import BUS_BITS
from bishop_hw.bus import MAX_BURST, MemoryBus, MemoryInterface
from bishop_hw.gateware.lib.ram import make_ram


class OnChipMemory(wiring.Component):
    """Reads a word and writes a word in every cycle, with no gap between bursts.

    A read's first word comes two cycles after its request.
    """

    bus: MemoryInterface

    def __init__(self, size_bytes: int) -> None:
        self.depth = size_bytes * 8 // BUS_BITS
        super().__init__({"bus": In(MemoryBus(BUS_BITS))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus = self.bus
        m.submodules.storage = storage = make_ram(BUS_BITS, self.depth)
        read, write = storage.read_port(), storage.write_port()

        advance = bus.read_data.ready | ~bus.read_data.valid
        reading, _ = _walk(m, "read", bus.read, read.addr, advance)
        m.d.comb += [read.en.eq(advance), bus.read_data.payload.eq(read.data)]
        with m.If(advance):
            m.d.sync += bus.read_data.valid.eq(reading)

        writing, last = _walk(m, "write", bus.write, write.addr, bus.write_data.valid)
        m.d.comb += [
            bus.write_data.ready.eq(writing),
            write.en.eq(writing & bus.write_data.valid),
            write.data.eq(bus.write_data.payload),
        ]
        m.d.sync += bus.written.eq(write.en & last)
        return m


def _walk(m: Module, name: str, bursts: Any, address: Signal, step: Value) -> tuple[Signal, Signal]:
    """Take `address` through each burst. Returns whether it is in one, and at its last word."""
    active, last = Signal(name=f"{name}_active"), Signal(name=f"{name}_last")
    left = Signal(range(MAX_BURST + 1), name=f"{name}_left")
    m.d.comb += bursts.ready.eq(~active | last & step)
    with m.If(bursts.ready):
        m.d.sync += [
            active.eq(bursts.valid),
            address.eq(bursts.payload.address[2:]),
            left.eq(bursts.payload.words),
            last.eq(bursts.payload.words == 1),
        ]
    with m.Elif(step):
        m.d.sync += [address.eq(address + 1), left.eq(left - 1), last.eq(left == 2)]
    return active, last
