"""On-chip memories: one write port, one read port, and nothing else asked of the technology."""

import operator
from functools import reduce
from typing import Any, Protocol

from amaranth import Module, Signal
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw.gateware.lib.logic import masked, registered, tree_depth
from bishop_hw.latencies import RAM

RAM_LATENCY = RAM
SLICE_WORDS = 2048
"""The deepest shape in which a block RAM of 18 kbit still gives all its bits."""
SINGLE_PORT_WORDS = "single_port_words"
"""The attribute by which the Verilog tells a chip's flow of `make_ram`'s `apart`."""
WHOLE = 1 << 30
"""A block that holds any RAM."""


def make_ram(shape: Any, depth: int, *, apart: int = 0) -> memory.Memory:
    """`apart` promises that no cycle both reads and writes an aligned block of so many words."""
    # No result depends on a word read as it is written. Saying so saves a bypass around each RAM.
    attributes: dict[str, Any] = {"no_rw_check": 1} | ({SINGLE_PORT_WORDS: apart} if apart else {})
    return memory.Memory(shape=shape, depth=max(depth, 2), init=[], attrs=attributes)


class WritePort(wiring.Signature):
    """Writes `data` to `address` in each cycle that `enable` is high."""

    def __init__(self, shape: Any, depth: int) -> None:
        super().__init__({"enable": Out(1), "address": Out(range(depth)), "data": Out(shape)})


class RamWrites(Protocol):
    signature: WritePort
    enable: Signal
    address: Signal
    data: Any


def write_ram(m: Module, ram: memory.Memory, *, enable: Any, address: Any, data: Any) -> None:
    port = ram.write_port()
    m.d.comb += [port.en.eq(enable), port.addr.eq(address), port.data.eq(data)]


def read_ram(m: Module, ram: memory.Memory, address: Any, name: str, *, enable: Any = 1) -> Any:
    """The word at `address`, `RAM_LATENCY` cycles after `enable`, and until the next."""
    port = ram.read_port()
    m.d.comb += [port.addr.eq(address), port.en.eq(enable)]
    return registered(m, port.data, name, enable=registered(m, port.en, f"{name}_read"))


def slice_depths(depth: int) -> list[int]:
    """The slices of a `SlicedRam`."""
    if depth <= 2 * SLICE_WORDS:
        return [depth]
    return [min(SLICE_WORDS, depth - first) for first in range(0, depth, SLICE_WORDS)]


class SlicedRam(wiring.Component):
    """A RAM that stays quick however deep it is: it chooses among its slices after their registers.

    `data` is the word at `address`, `RAM_LATENCY` cycles after `read`. A read and a write a cycle.
    """

    write: RamWrites
    read: Signal
    address: Signal
    data: Signal

    def __init__(self, bits: int, depth: int) -> None:
        self._depths = slice_depths(depth)
        ports = {"read": In(1, init=1), "address": In(range(depth)), "data": Out(bits)}
        super().__init__({"write": In(WritePort(bits, depth)), **ports})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        write, low, words = self.write, tree_depth(self._depths[0]), []
        last_read = registered(m, self.address[low:], "last_read")
        arriving = registered(m, self.read, "arriving")
        for number, depth in enumerate(self._depths):
            m.submodules[f"slice_{number}"] = ram = make_ram(len(self.data), depth)
            enable = write.enable & (write.address[low:] == number)
            write_ram(m, ram, enable=enable, address=write.address, data=write.data)
            port = ram.read_port()
            chosen = self.read & (self.address[low:] == number)
            m.d.comb += [port.addr.eq(self.address), port.en.eq(chosen)]
            word = masked(last_read == number, port.data)
            words.append(registered(m, word, f"word_{number}", enable=arriving))
        m.d.comb += self.data.eq(reduce(operator.or_, words))
        return m
