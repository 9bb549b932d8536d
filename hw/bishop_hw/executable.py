"""A compiled program as a backend sees it: bytes, addresses and register values."""

from dataclasses import dataclass

from bishop_hw import isa
from bishop_hw.config import Config
from bishop_hw.encoding import layout
from bishop_hw.errors import CheckError
from bishop_hw.registers import Counter, Register, Status
from bishop_hw.reprs import one_line

_OUTSIDE = "The program reached outside its memory. Compile it again."


@dataclass(frozen=True, kw_only=True)
class Executable:
    """To run it: put `image` at offset 0 and write `registers`, once; then, for each input, put
    its bytes at `input_offset`, write START, wait for DONE and read the output.
    """

    config: Config
    instruction_set: int = isa.VERSION
    image: bytes
    """Instructions, weights and scales. A run leaves them unchanged."""
    memory_bytes: int
    """The image, the input, the output and the working space together."""
    entries: tuple[int, int, int]
    """Offsets of the load, compute and store instructions."""
    input_offset: int
    input_bytes: int
    output_offset: int
    output_bytes: int
    cycle_limit: int
    """No input takes this long; a backend that gets there reports a hang."""

    __repr__ = one_line

    def check_offsets(self) -> None:
        """Raise if a transfer has an offset past the memory. A board would drop its high bits."""
        shape, size = layout(isa.Move), isa.INSTRUCTION_BYTES[isa.Engine.LOAD]
        for engine in isa.Engine.LOAD, isa.Engine.STORE:
            for start in range(self.entries[engine], len(self.image), size):
                word = int.from_bytes(self.image[start : start + size], "little")
                if word % (1 << isa.OPCODE_BITS) != isa.Opcode.MOVE:
                    break
                offsets = (word >> shape[name].offset & 0xFFFF_FFFF for name in isa.OFFSET_FIELDS)
                if max(offsets) > self.memory_bytes:
                    raise CheckError(_OUTSIDE)

    def registers(self, base: int = 0) -> dict[Register, int]:
        load, compute, store = self.entries
        return {
            Register.BASE: base,
            Register.SIZE: self.memory_bytes,
            Register.LOAD_ENTRY: load,
            Register.COMPUTE_ENTRY: compute,
            Register.STORE_ENTRY: store,
        }


@dataclass(frozen=True)
class Outcome:
    """What one start of an executable leaves behind."""

    output: bytes
    counters: dict[Counter, int]


def check_status(status: int) -> None:
    """Raise unless `status`, read when the wait for a run has ended, is a clean finish."""
    flags = Status(status)
    if Status.ILLEGAL_INSTRUCTION in flags:
        raise CheckError("The accelerator met an illegal instruction. Compile the program again.")
    if Status.ADDRESS_OUT_OF_RANGE in flags:
        raise CheckError(_OUTSIDE)
    if Status.DONE not in flags:
        raise CheckError("The accelerator did not finish. Reset it and load the program again.")
