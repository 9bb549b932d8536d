"""On-chip memories: one write port, one read port, and nothing else asked of the technology."""

from typing import Any, Protocol

from amaranth import Module, Signal
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import Out

from bishop_hw.gateware.lib.logic import registered
from bishop_hw.latencies import RAM

RAM_LATENCY = RAM


def make_ram(shape: Any, depth: int) -> memory.Memory:
    # No result depends on a word read as it is written. Saying so saves a bypass around each RAM.
    attributes: dict[str, Any] = {"no_rw_check": 1}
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


def read_ram(m: Module, ram: memory.Memory, address: Any, name: str) -> Any:
    """The word at `address`, `RAM_LATENCY` cycles later."""
    port = ram.read_port()
    m.d.comb += port.addr.eq(address)
    return registered(m, port.data, name)
