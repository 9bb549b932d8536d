"""The accelerator's two ports: memory and registers."""

from typing import Protocol

from amaranth import Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

MAX_BURST = 32
"""Most words in one burst."""

BURST = data.StructLayout({"address": 32, "words": range(MAX_BURST + 1)})


class MemoryBus(wiring.Signature):
    """A burst memory port, seen from the initiator.

    1. A burst is 1 to `MAX_BURST` whole words from a word-aligned byte address, little-endian.
       It may cross any boundary.
    2. `read` bursts may be issued ahead, in any number. Their words come back in order on
       `read_data`, where the initiator may stall them.
    3. The words of each `write` burst follow it in order on `write_data`, perhaps with gaps.
    4. `written` pulses once per write burst, when any later read is sure to see its words.
    5. Reads and writes are not otherwise ordered, and neither waits for the other's data.
    """

    def __init__(self, bits: int) -> None:
        self.bits = bits
        super().__init__(
            {
                "read": Out(stream.Signature(BURST)),
                "read_data": In(stream.Signature(bits)),
                "write": Out(stream.Signature(BURST)),
                "write_data": Out(stream.Signature(bits)),
                "written": In(1),
            }
        )


class MemoryInterface(Protocol):
    signature: MemoryBus
    read: stream.Interface
    read_data: stream.Interface
    write: stream.Interface
    write_data: stream.Interface
    written: Signal


class RegisterBus(wiring.Signature):
    """The register port, seen from the host.

    `address` counts 32-bit registers. A write takes the cycle in which `write` is high.
    `read_data` is the register that was addressed one cycle before; reading has no effect.
    """

    def __init__(self) -> None:
        super().__init__(
            {"address": Out(5), "write": Out(1), "write_data": Out(32), "read_data": In(32)}
        )


class RegisterInterface(Protocol):
    signature: RegisterBus
    address: Signal
    write: Signal
    write_data: Signal
    read_data: Signal
