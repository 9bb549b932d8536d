"""The spike and stream buffers, and who gets their ports."""

from collections.abc import Sequence
from typing import Any, Protocol

from amaranth import C, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import latencies
from bishop_hw.gateware.lib.logic import delayed, registered, select, strobes, tree_depth
from bishop_hw.gateware.lib.ram import RamWrites, SlicedRam, WritePort
from bishop_hw.gateware.lib.streams import Lanes


class ReadPort(wiring.Signature):
    """Reads `words` consecutive words, `latencies.BUFFER_READ` after `enable` meets `granted`."""

    def __init__(self, bits: int, depth: int, words: int = 1) -> None:
        super().__init__(
            {
                "enable": Out(1),
                "address": Out(range(depth)),
                "granted": In(1),
                "data": In(data.ArrayLayout(bits, words)),
            }
        )


class BufferReads(Protocol):
    signature: ReadPort
    enable: Signal
    address: Signal
    granted: Signal
    data: Lanes


class SharedBuffer(wiring.Component):
    """A RAM of `banks` interleaved banks, so that any `banks` consecutive words are one read.

    Of the `readers`, the first that asks is granted. `write` is the spike generator's and always
    taken; `fill` is the load engine's and is taken when `fill_granted`. One read and one write a
    cycle; a write is seen by reads from 2 cycles later.
    """

    readers: Sequence[BufferReads]
    write: RamWrites
    fill: RamWrites
    fill_granted: Signal

    def __init__(self, *, bits: int, depth: int, banks: int, readers: int) -> None:
        self._bits, self._depth, self._banks = bits, depth, banks
        super().__init__(
            {
                "readers": In(ReadPort(bits, depth, banks)).array(readers),
                "write": In(WritePort(bits, depth)),
                "fill": In(WritePort(bits, depth)),
                "fill_granted": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bank_bits = tree_depth(self._banks)

        address = Signal(range(self._depth))
        free: Any = C(1)
        for reader in self.readers:
            m.d.comb += reader.granted.eq(free)
            with m.If(free):
                m.d.comb += address.eq(reader.address)
            free = free & ~reader.enable

        write, fill = self.write, self.fill
        m.d.comb += self.fill_granted.eq(~write.enable)
        offered, writing = strobes(m, write.enable | fill.enable, 1, "writing")
        target = registered(m, Mux(write.enable, write.address, fill.address), "target")
        word = registered(m, Mux(write.enable, write.data, fill.data), "word", enable=offered)
        reading = registered(m, ~free, "reading")

        words = []
        for bank in range(self._banks):
            depth = -(-self._depth // self._banks)
            m.submodules[f"bank_{bank}"] = ram = SlicedRam(self._bits, depth)
            row = registered(m, (address + (self._banks - 1 - bank))[bank_bits:], f"row_{bank}")
            m.d.comb += [
                ram.write.enable.eq(writing & (target[:bank_bits] == bank)),
                ram.write.address.eq(target[bank_bits:]),
                ram.write.data.eq(word),
                ram.read.eq(reading),
                ram.address.eq(row),
            ]
            words.append(ram.data)

        rotation = delayed(m, address[:bank_bits], latencies.BUFFER_READ, "rotation")
        rotated = Signal(data.ArrayLayout(self._bits, self._banks))
        for index in range(self._banks):
            m.d.comb += rotated[index].eq(select(rotation, words[index:] + words[:index]))
        m.d.comb += [reader.data.eq(rotated) for reader in self.readers]
        return m
