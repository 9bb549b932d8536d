"""The host's end of the serial link: memory and registers, with retries."""

import logging
import math
import struct
import time
from collections.abc import Callable
from typing import Protocol

from bishop_fpga.link.protocol import (
    END,
    WORD_BYTES,
    WRITES,
    Operation,
    decode_reply,
    encode_request,
    may_be_reply,
)
from bishop_hw.errors import ToolError
from bishop_hw.progress import Progress

logger = logging.getLogger(__name__)

ATTEMPTS = 10
MIN_PACKET_WORDS = 8
MAX_PACKET_WORDS = 1 << 14
"""A USB adapter may sit on a reply for 16 ms; beside a packet this long, that is 7%."""
WRITE_BYTES = 1024  # the port's time limit applies to each piece of this size
REGISTERS = 32


class Port(Protocol):
    """What the link needs of a `serial.Serial`. `read` returns nothing after a timeout."""

    @property
    def in_waiting(self) -> int: ...
    def read(self, size: int, /) -> bytes: ...
    def write(self, data: bytes, /) -> int | None: ...
    def close(self) -> None: ...


class Link:
    """Addresses are in bytes and word-aligned. `retries` counts the requests that went unanswered.

    Packets shrink after a failure and grow after a success, so a noisy line still gets through.
    An attempt fails when the port times out, or brings only other bytes for `patience_s`.
    """

    def __init__(self, port: Port, patience_s: float = math.inf) -> None:
        self.port = port
        self.patience_s = patience_s
        self.retries = 0
        self._sequence = 0
        self._packet_words = MAX_PACKET_WORDS

    def reset(self) -> None:
        self._request(Operation.RESET)

    def memory_bytes(self) -> int:
        return int.from_bytes(self._request(Operation.READ_MEMORY_SIZE, 1), "little")

    def read_registers(self) -> tuple[int, ...]:
        """All registers, read in rising order."""
        return struct.unpack(f"<{REGISTERS}I", self._request(Operation.READ_REGISTERS, REGISTERS))

    def write_register(self, index: int, value: int) -> None:
        """Takes effect once, however often it is sent: its retries keep their sequence number."""
        self._request(Operation.WRITE_REGISTER, index, value)

    def read_memory(self, address: int, size: int) -> bytes:
        return self._transfer(Operation.READ_MEMORY, address, size)[:size]

    def write_memory(self, address: int, data: bytes) -> None:
        """Zeros fill the last word."""
        padded = data + bytes(-len(data) % WORD_BYTES)
        self._transfer(Operation.WRITE_MEMORY, address, len(padded), padded)

    def _transfer(self, operation: Operation, address: int, size: int, data: bytes = b"") -> bytes:
        if address % WORD_BYTES:
            raise ValueError(f"address {address:#x} is not word-aligned")
        done, replies = 0, []

        def send_packet() -> bytes | None:
            nonlocal done
            # Even a retry is a new request: an earlier attempt's reply must not vouch for it.
            self._sequence = (self._sequence + 1) % 256
            count = min(self._packet_words, -(-(size - done) // WORD_BYTES))
            words = data[done : done + count * WORD_BYTES]
            reply = self._exchange(operation, count, (address + done) // WORD_BYTES, words)
            if reply is None:
                self._packet_words = max(count // 4, MIN_PACKET_WORDS)
            else:
                self._packet_words = min(self._packet_words * 2, MAX_PACKET_WORDS)
                done += count * WORD_BYTES
            return reply

        action = "Uploading" if data else "Downloading"
        with Progress(desc=action, total=size, unit="B", unit_scale=True, delay=1) as bar:
            while done < size:
                replies.append(self._insist(send_packet))
                bar.update(min(done, size) - bar.n)
        return b"".join(replies)

    def _request(self, operation: Operation, count: int = 0, operand: int = 0) -> bytes:
        self._sequence = (self._sequence + 1) % 256
        return self._insist(lambda: self._exchange(operation, count, operand))

    def _insist(self, attempt: Callable[[], bytes | None]) -> bytes:
        for _ in range(ATTEMPTS):
            try:
                reply = attempt()
            except OSError as error:
                raise ToolError(
                    f"The serial port failed: {error}. Check the board's cable and power."
                ) from error
            if reply is not None:
                return reply
            self.retries += 1
            logger.debug("No intact reply from the board")
        raise ToolError(
            f"The board gave no intact reply in {ATTEMPTS} attempts. Check that it holds a "
            "Bishop bitstream, and that the port and the baud rate are right."
        )

    def _exchange(
        self, operation: Operation, count: int, operand: int, words: bytes = b""
    ) -> bytes | None:
        """Send one request; return its reply's words, or None if none comes."""
        request = encode_request(operation, self._sequence, count, operand, words)
        for start in range(0, len(request), WRITE_BYTES):
            self.port.write(request[start : start + WRITE_BYTES])

        expected = 0 if operation & WRITES else count * WORD_BYTES
        deadline = time.monotonic() + self.patience_s
        unfinished, overdue = b"", False
        while arrived := self.port.read(max(1, self.port.in_waiting)):
            *frames, unfinished = (unfinished + arrived).split(bytes([END]))
            for frame in frames:
                reply = decode_reply(frame, self._sequence)
                if reply is not None and len(reply) == expected:
                    return reply
            if time.monotonic() > deadline:
                # One frame may still be finished, and no more: the next could begin as well.
                if (overdue and frames) or not may_be_reply(unfinished, self._sequence, expected):
                    break
                overdue = True
        return None
