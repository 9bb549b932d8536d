"""Runs executables on a board, real or simulated, through its serial link."""

import contextlib
import random
import time
from dataclasses import dataclass
from typing import Self

import serial

from bishop_fpga.link.host import Link
from bishop_fpga.link.protocol import WORD_BYTES
from bishop_hw.errors import CheckError, InputError, ToolError
from bishop_hw.executable import Executable, Outcome, check_status
from bishop_hw.registers import IDENTITY, Counter, Register, Status

SAMPLE_BYTES = 1 << 14  # of each block in the quick memory test; spans all banks


@dataclass(frozen=True)
class Upload:
    """What it took to load an executable, by the host's clock. No run's cycles include it."""

    size_bytes: int
    seconds: float


class Driver:
    """Resets the board and checks its bitstream. Use it in a `with` block, or `close` it."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._executable: Executable | None = None
        link.reset()
        self.memory_bytes = link.memory_bytes()
        identity = link.read_registers()[Register.IDENTITY]
        product, self.instruction_set = divmod(identity, 1 << 16)
        if product != IDENTITY >> 16:
            raise InputError(
                f"The board's bitstream has identity {identity:#010x}, so it holds no accelerator "
                "of ours. Build the bitstream again and load it."
            )

    @classmethod
    def open(cls, port: str, baud: int = 3_000_000, timeout_s: float = 0.5) -> Self:
        """Connect through a serial port. A request is sent again after `timeout_s` of silence."""
        try:
            line = serial.Serial(
                port, baud, timeout=timeout_s, write_timeout=10 * timeout_s, exclusive=True
            )
        except (OSError, ValueError) as error:
            raise ToolError(
                f"Cannot open the serial port {port}: {error}. Check its name, that the board is "
                "plugged in, that you may use the port, and that no other program has it open."
            ) from error
        # Only Linux with a USB adapter has this; it cuts the wait for a reply from 16 ms to 1.
        with contextlib.suppress(AttributeError, NotImplementedError, OSError, ValueError):
            line.set_low_latency_mode(True)
        try:
            return cls(Link(line, timeout_s))
        except BaseException:
            line.close()
            raise

    def close(self) -> None:
        self.link.port.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def load(self, executable: Executable) -> Upload:
        """Check that `executable` was compiled for this bitstream, and put it in memory."""
        if executable.instruction_set != self.instruction_set:
            raise InputError(
                f"The program has instruction set {executable.instruction_set}, but the board's "
                f"bitstream runs set {self.instruction_set}. Build the bitstream again and load it."
            )
        fingerprint = self.link.read_registers()[Register.FINGERPRINT]
        if fingerprint != executable.config.fingerprint:
            raise InputError(
                f"The program was compiled for config {executable.config.fingerprint:08x}, but the "
                f"board's bitstream has config {fingerprint:08x}. Compile it for this board."
            )
        if executable.memory_bytes > self.memory_bytes:
            raise InputError(
                f"The program needs {executable.memory_bytes:,} bytes of memory, but the board "
                f"has {self.memory_bytes:,}. Compile it for this board."
            )
        executable.check_offsets()
        began = time.monotonic()
        self._unload()
        self.link.write_memory(0, executable.image)
        for register, value in executable.registers().items():
            self.link.write_register(register, value)
        self._executable = executable
        return Upload(len(executable.image), time.monotonic() - began)

    def run(self, data: bytes) -> Outcome:
        """Run the loaded executable on one input. After a failed run, load it again."""
        executable = self._executable
        if executable is None:
            raise InputError("The board holds no program. Load one first.")
        if len(data) != executable.input_bytes:
            raise InputError(
                f"The input has {len(data):,} bytes, but the program takes "
                f"{executable.input_bytes:,}. Prepare it with the same program."
            )
        self._executable = None  # until this run ends, the accelerator may be in any state
        self.link.write_memory(executable.input_offset, data)
        self.link.write_register(Register.START, 1)
        registers = self._wait(executable.cycle_limit)
        check_status(registers[Register.STATUS])
        output = self.link.read_memory(executable.output_offset, executable.output_bytes)
        self._executable = executable
        return Outcome(output, {counter: registers[counter] for counter in Counter})

    def check_memory(self, whole: bool = False) -> int:
        """Raise if the memory is faulty, else return the bytes checked. Unloads the program.

        Covers each data line, each address line, and random words at both ends of the memory,
        or, if `whole`, all through it.
        """
        self._unload()
        size, noise = self.memory_bytes, random.Random(0)
        one_hot = b"".join((1 << bit).to_bytes(WORD_BYTES, "little") for bit in range(32))
        lines = [0, *(1 << bit for bit in range(2, (size - 1).bit_length()))]
        sample = size if whole else min(SAMPLE_BYTES, size // 2)
        rounds = [
            {0: one_hot + bytes(byte ^ 0xFF for byte in one_hot)},
            {address: noise.randbytes(WORD_BYTES) for address in lines},
            {address: noise.randbytes(sample) for address in {0, size - sample}},
        ]
        for blocks in rounds:
            for address, written in blocks.items():
                self.link.write_memory(address, written)
            for address, written in blocks.items():
                found = self.link.read_memory(address, len(written))
                if (at := _first_difference(found, written)) is not None:
                    raise CheckError(
                        f"The board's memory is faulty: byte {address + at:#x} reads "
                        f"{found[at]:#04x}, not {written[at]:#04x}. If it is SDRAM, try a lower "
                        "clock, or another lead_ns."
                    )
        return sum(len(written) for blocks in rounds for written in blocks.values())

    def check_answer(self, executable: Executable, data: bytes, expected: bytes) -> Outcome:
        """Load `executable`, run it on `data`, and raise unless the output is `expected`."""
        if len(expected) != executable.output_bytes:
            raise InputError(
                f"The known answer has {len(expected):,} bytes, but the program gives "
                f"{executable.output_bytes:,}. Make it with the same program."
            )
        self.load(executable)
        # An answer left by an earlier run must not pass for this one's.
        self.link.write_memory(executable.output_offset, bytes(byte ^ 0xFF for byte in expected))
        outcome = self.run(data)
        if (at := _first_difference(outcome.output, expected)) is not None:
            raise CheckError(
                f"The board's answer is wrong from byte {at} on. Check its memory, and that the "
                "bitstream met timing."
            )
        return outcome

    def _unload(self) -> None:
        self._executable = None
        self.link.reset()

    def _wait(self, cycle_limit: int) -> tuple[int, ...]:
        """The registers once the run has ended, or overstayed by the board's own count."""
        elapsed = 0
        while True:
            registers = self.link.read_registers()
            step = (registers[Counter.CYCLES] - elapsed) % (1 << 32)
            elapsed += step
            if not registers[Register.STATUS] & Status.BUSY or step == 0:
                return registers
            # The status was read before the count, so look once more before calling it a hang.
            if elapsed > cycle_limit:
                return self.link.read_registers()


def _first_difference(found: bytes, expected: bytes) -> int | None:
    if found == expected:
        return None
    return next(at for at, (a, b) in enumerate(zip(found, expected, strict=True)) if a != b)
