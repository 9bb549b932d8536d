"""The register map."""

from enum import IntEnum, IntFlag

from bishop_hw import isa

IDENTITY = 0xB150_0000 | isa.VERSION
"""What `Register.IDENTITY` reads; the low half is the version of the instruction set."""


class Register(IntEnum):
    """Indices of the control registers."""

    IDENTITY = 0
    FINGERPRINT = 1
    START = 2
    STATUS = 3
    BASE = 4
    SIZE = 5
    LOAD_ENTRY = 6
    COMPUTE_ENTRY = 7
    STORE_ENTRY = 8


class Status(IntFlag):
    """Bits of `Register.STATUS`. DONE and the faults hold until the next start."""

    BUSY = 1
    DONE = 2
    ILLEGAL_INSTRUCTION = 4
    ADDRESS_OUT_OF_RANGE = 8


class CoreRegister(IntEnum):
    """Indices of the registers that only the IP core has."""

    INTERRUPT_ENABLE = 12
    INTERRUPT = 13
    ABORT = 14


class CoreStatus(IntFlag):
    """Bits of `Register.STATUS` that only the IP core has. Both mean that it reset itself."""

    BUS_ERROR = 16
    ABORTED = 32


class Counter(IntEnum):
    """Indices of the counter registers. A start clears them; they wrap at 32 bits."""

    CYCLES = 16
    CORE_CYCLES = 17
    DENSE_CYCLES = 18
    SPARSE_CYCLES = 19
    ATTENTION_CYCLES = 20
    GENERATOR_CYCLES = 21
    SCAN_CYCLES = 22
    DENSE_SPIKES = 23
    SPARSE_SPIKES = 24
    FETCH_STALLS = 25
    LOAD_STALLS = 26
    STORE_STALLS = 27
    DRAIN_STALLS = 28
    WORDS_READ = 29
    WORDS_WRITTEN = 30


MEANINGS = {
    "IDENTITY": f"Reads 0x{IDENTITY:08X}; the low half is the instruction set's version",
    "FINGERPRINT": "Identifies the config",
    "START": "Any write starts the program, unless one is running",
    "STATUS": "How the run stands",
    "BASE": "The byte address that all of the program's addresses count from",
    "SIZE": "Bytes from BASE that the program may touch",
    "LOAD_ENTRY": "Offset of the load engine's instructions",
    "COMPUTE_ENTRY": "Offset of the compute engine's instructions",
    "STORE_ENTRY": "Offset of the store engine's instructions",
    "INTERRUPT_ENABLE": "IP core: bit 0 lets INTERRUPT raise irq",
    "INTERRUPT": "IP core: bit 0 is set when a run ends; write 1 to clear it",
    "ABORT": "IP core: any write ends the run, and clears BASE to STORE_ENTRY and the counters",
    "CYCLES": "Cycles of the run",
    "CORE_CYCLES": "Cycles in which the dense or the sparse core adds",
    "DENSE_CYCLES": "Cycles in which the dense core adds",
    "SPARSE_CYCLES": "Cycles in which the sparse core adds",
    "ATTENTION_CYCLES": "Cycles in which the attention core works",
    "GENERATOR_CYCLES": "Beats that the spike generator takes",
    "SCAN_CYCLES": "Spike words that the scanner reads",
    "DENSE_SPIKES": "Spikes that the dense core takes, each for a whole group of outputs",
    "SPARSE_SPIKES": "Spikes that the sparse core takes, likewise",
    "FETCH_STALLS": "Cycles in which compute waits for its next instruction",
    "LOAD_STALLS": "Cycles in which compute waits for a load",
    "STORE_STALLS": "Cycles in which compute waits for a store",
    "DRAIN_STALLS": "Cycles in which a core waits for the spike generator",
    "WORDS_READ": "Words read from memory",
    "WORDS_WRITTEN": "Words written to memory",
    "BUSY": "A run is under way, and BASE to STORE_ENTRY ignore writes",
    "DONE": "The run has ended; it succeeded if no other bit is set",
    "ILLEGAL_INSTRUCTION": "An engine met an opcode that it lacks",
    "ADDRESS_OUT_OF_RANGE": "A burst would have ended past SIZE",
    "BUS_ERROR": "IP core: memory answered with an error, which acts as ABORT does",
    "ABORTED": "IP core: ABORT was written",
}
"""Of each register and status bit, for the C header and the docs."""
