"""Writers of the cameras' formats, from their specifications. An event is (t, x, y, p)."""

import struct
from collections.abc import Iterable, Sequence

Events = Sequence[tuple[int, int, int, int]]

EVENTS = [(5, 37, 1, 1), (70, 0, 100, 0), (4100, 127, 3, 1), (8_000_000, 9, 127, 0)]


def pack(code: str, rows: Iterable[Sequence[int]]) -> bytes:
    return b"".join(struct.pack(code, *row) for row in rows)


def nmnist(events: Events) -> bytes:
    return b"".join(bytes([x, y]) + (p << 23 | t).to_bytes(3) for t, x, y, p in events)


def dvs128(events: Events) -> bytes:
    rows = [(y << 8 | x << 1 | p, t % 2**32) for t, x, y, p in events]
    return b"#!AER-DAT2.0\r\n# A note\r\n" + pack(">II", [(1 << 15, 0), *rows])


def davis(events: Events) -> bytes:
    rows = [(y << 22 | x << 12 | p << 11, t % 2**32) for t, x, y, p in events]
    header = b"#!AER-DAT2.0\r\n# AEChip: eu.seebetter.ini.chips.davis.Davis346B\r\n"
    return header + pack(">II", [(1 << 31, 0), (1 << 10, 0), *rows])


def v2e(events: Events) -> bytes:
    """As that simulator writes a DAVIS346: with no chip, and both axes mirrored."""
    rows = [((259 - y) << 22 | (345 - x) << 12 | p << 11, t) for t, x, y, p in events]
    return b"#!AER-DAT2.0\r\n# Made in v2e (a simulator)\r\n" + pack(">II", rows)


def aedat3(events: Events) -> bytes:
    content = b"#!AER-DAT3.1\r\n#Format: RAW\r\n#Source 1: DVS128\r\n#!END-HEADER\r\n"
    content += struct.pack("<hhiiiiii", 3, 1, 36, 4, 0, 1, 1, 1) + bytes(36)
    for t, x, y, p in events:
        content += struct.pack("<hhiiiiii", 1, 1, 8, 4, t >> 31, 2, 2, 1)
        content += pack("<II", [(x << 17 | y << 2 | p << 1 | valid, t % 2**31) for valid in (0, 1)])
    return content


def aedat4(events: Events) -> bytes:
    """Uncompressed. The header and the packet are FlatBuffers: a root, a vtable and a table."""
    streams = (
        b'<dv><node name="outInfo"><node name="0"><attr key="typeIdentifier">EVTS</attr>'
        b'<node name="info"><attr key="sizeX">128</attr><attr key="sizeY">128</attr></node>'
        b"</node></node></dv>"
    )
    header = struct.pack("<I4s5H2x", 20, b"IOHE", 10, 20, 4, 12, 8)
    header += struct.pack("<iiIqI", 12, 0, 12, -1, len(streams)) + streams + b"\0"
    packet = struct.pack("<I4s3H2xiII", 16, b"EVTS", 6, 8, 4, 8, 4, len(events))
    packet += pack("<qhh?3x", events)
    parts = (
        struct.pack("<I", len(header)),
        header,
        pack("<iII", [(0, len(packet) + 4, len(packet))]),
    )
    return b"#!AER-DAT4.0\r\n" + b"".join(parts) + packet


def dat(events: Events) -> bytes:
    rows = [(t % 2**32, p << 28 | y << 14 | x) for t, x, y, p in events]
    return b"% Version 2\n% Height 240\n% Width 304\n\x0c\x08" + pack("<II", rows)


def evt2(events: Events) -> bytes:
    rows = [
        (8 << 28 | t % 2**34 >> 6, 10 << 28, p << 28 | t % 64 << 22 | x << 11 | y)
        for t, x, y, p in events
    ]
    return b"% evt 2.0\n% geometry 640x480\n" + pack("<3I", rows)


def evt21(events: Events, order: str = "little") -> bytes:
    words = [(8 << 28 | t % 2**34 >> 6, 0) for t, *_ in events]
    for place, (t, x, y, p) in enumerate(events):
        words.insert(2 * place + 1, (p << 28 | t % 64 << 22 | (x & ~31) << 11 | y, 1 << x % 32))
    header = f"% format EVT21;endianness={order};height=320;width=320\n% end\n".encode()
    return header + pack("<II", (word if order == "legacy" else word[::-1] for word in words))


def evt3(events: Events) -> bytes:
    rows = [
        (0x8000 | t % 2**24 >> 12, 0x6000 | t % 4096, y, 0x2000 | p << 11 | x)
        for t, x, y, p in events
    ]
    return b"% format EVT3;height=720;width=1280\n% end\n" + pack("<4H", rows)


def csv(events: Events) -> bytes:
    return b"t,x,y,p\n" + b"".join(b"%d,%d,%d,%d\n" % event for event in events)
