"""What travels on the serial line. docs/reference/board-system.md describes it in full.

request:  END  operation  sequence  count  operand  CRC  [words  CRC]
reply:    END  sequence  [words]  CRC  END
"""

import zlib
from enum import IntEnum

from amaranth.lib import data

# The framing bytes of SLIP (RFC 1055).
END = 0xC0
ESCAPE = 0xDB
ESCAPED_END = 0xDC
ESCAPED_ESCAPE = 0xDD

WORD_BYTES = 4
HEADER = data.StructLayout({"operation": 8, "sequence": 8, "count": 16, "operand": 32})
HEADER_BYTES = HEADER.size // 8


class Operation(IntEnum):
    """Addresses count words. A reply holds `count` words for the first three, else none."""

    READ_MEMORY = 0  # from address `operand`
    READ_REGISTERS = 1  # from register `operand`
    READ_MEMORY_SIZE = 2  # in bytes
    WRITE_MEMORY = 4  # `count` words follow the header, for address `operand`
    WRITE_REGISTER = 5  # `operand` to register `count`, unless the request is a repeat
    RESET = 6  # of everything but the link and the memory's contents


WRITES = 0b100
"""The bit of an operation that is set if its reply holds no words."""


def encode_request(
    operation: Operation, sequence: int, count: int, operand: int, words: bytes = b""
) -> bytes:
    header = HEADER.const(
        {"operation": operation, "sequence": sequence, "count": count, "operand": operand}
    )
    body = _with_checksum(header.as_bits().to_bytes(HEADER_BYTES, "little"))
    if operation is Operation.WRITE_MEMORY:
        body += _with_checksum(words)
    body = body.replace(bytes([ESCAPE]), bytes([ESCAPE, ESCAPED_ESCAPE]))
    return bytes([END]) + body.replace(bytes([END]), bytes([ESCAPE, ESCAPED_END]))


def decode_reply(frame: bytes, sequence: int) -> bytes | None:
    """The words in `frame`, the bytes between two ENDs; None if it is damaged or stale."""
    body = frame.replace(bytes([ESCAPE, ESCAPED_END]), bytes([END]))
    body = body.replace(bytes([ESCAPE, ESCAPED_ESCAPE]), bytes([ESCAPE]))
    content = body[:-WORD_BYTES]
    if content and content[0] == sequence and body == _with_checksum(content):
        return content[1:]
    return None


def may_be_reply(start: bytes, sequence: int, size: int) -> bool:
    """Whether a frame that begins with `start` may yet be a reply with `size` bytes of words."""
    return 0 < len(start) <= 2 * (1 + size + WORD_BYTES) and start[0] in (sequence, ESCAPE)


def _with_checksum(content: bytes) -> bytes:
    return content + zlib.crc32(content).to_bytes(WORD_BYTES, "little")
