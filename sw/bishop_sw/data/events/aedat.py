"""iniVation's AEDAT 2.0, 3.1 and 4.0, after "AEDAT File Formats" at docs.inivation.com."""

import struct
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bishop_hw.errors import InputError
from bishop_sw.data.events.recording import (
    CHUNK_EVENTS,
    Column,
    Events,
    Recording,
    Sensor,
    Unwrapper,
    read_header,
    records,
)
from bishop_sw.data.storage import BLOCK_BYTES, Blob, DiskEntry, Entry, cut_short, damaged

SIGNATURE = b"#!AER-DAT"
_DVS128 = Sensor(128, 128)
_CHIPS = {
    "dvs128": _DVS128,
    "tmpdiff128": _DVS128,
    "davis128": Sensor(128, 128),
    "davis208": Sensor(192, 208),
    "davis240": Sensor(180, 240),
    "davis346": Sensor(260, 346),
    "davis640": Sensor(480, 640),
}


def open_aedat(file: Entry) -> Recording:
    head = file.head(len(SIGNATURE) + 3)
    version = head.removeprefix(SIGNATURE).decode("latin-1") if head.startswith(SIGNATURE) else ""
    readers = {"2.0": _open_v2, "3.1": _open_v3, "4.0": _open_v4}
    if version not in readers:
        found = f"is AEDAT {version}" if len(version) == 3 else "has no AEDAT version line"
        raise InputError(f"{file} {found}. Give a whole file of AEDAT 2.0, 3.1 or 4.0.")
    return readers[version](file)


def _chip(header: list[str], prefix: str) -> str:
    return next((line.lower() for line in header if line.startswith(prefix)), "")


def _sensor_of(chip: str) -> Sensor | None:
    return next((sensor for name, sensor in _CHIPS.items() if name in chip), None)


class _Addresses(NamedTuple):
    """The masks of the fields in an address of AEDAT 2.0."""

    x: int
    y: int
    p: int
    others: int
    """Marks frames, IMU samples and external inputs."""

    def fit(self, addresses: Column) -> bool:
        events = addresses[addresses & self.others == 0]
        return not (events & ~(self.x | self.y | self.p)).any()

    def decode(self, t: Column, addresses: Column) -> Events:
        x, y, p = ((addresses & mask) // (mask & -mask) for mask in self[:3])
        return Events(t, x, y, p).select(addresses & self.others == 0)


_OF_DVS128 = _Addresses(0x7F << 1, 0x7F << 8, 1, 0x1FFFF << 15)
_OF_DAVIS = _Addresses(0x3FF << 12, 0x1FF << 22, 1 << 11, 1 << 31 | 1 << 10)
_OF_DVS640 = _Addresses(0x3FF << 1, 0x3FF << 11, 1, 1 << 31)


def _open_v2(file: Entry) -> Recording:
    header, offset = read_header(file, b"#", ("End Of ASCII Header",))
    stream = records(file, offset, np.dtype((">u4", 2)))
    chip, simulated = _chip(header, "AEChip"), any(" in v2e " in line for line in header)
    first = next(stream(), np.empty((0, 2)))[:, 0].astype(np.int64)
    if "davis" in chip or (not chip and (simulated or _is_wide(first)) and _OF_DAVIS.fit(first)):
        layout, sensor = _OF_DAVIS, _sensor_of(chip)
    elif "dvs640" in chip or (simulated and not chip):
        layout, sensor = _OF_DVS640, Sensor(480, 640)
    elif not chip or _sensor_of(chip):
        layout, sensor = _OF_DVS128, _DVS128
    else:
        raise InputError(
            f"{file} is from a chip whose addresses are unknown ({chip}). "
            "Give a DVS128, DVS640 or DAVIS recording, or convert it to AEDAT 4."
        )
    narrow = layout == _OF_DVS128

    def chunks() -> Iterator[Events]:
        unwrap = Unwrapper(32)
        for chunk in stream():
            addresses, ticks = chunk.T.astype(np.int64)
            if not chip and (_is_wide(addresses) if narrow else not layout.fit(addresses)):
                raise InputError(
                    f"{file} is ambiguous: it names no chip, and its addresses are neither a "
                    "DVS128's nor a DAVIS's. Add a header line such as '# AEChip: Davis346'."
                )
            yield layout.decode(unwrap(ticks), addresses)

    # v2e mirrors the columns as it writes them.
    return Recording(str(file), chunks, sensor, narrow, from_bottom=True, from_right=simulated)


def _is_wide(addresses: Column) -> bool:
    return bool((addresses >> 16 & 0x7FFF).any())


_PACKET = struct.Struct("<hhiiiiii")
_POLARITY_PACKET = 1


def _open_v3(file: Entry) -> Recording:
    header, offset = read_header(file, b"#", ("!END-HEADER",))
    if header[-1:] != ["!END-HEADER"]:
        raise cut_short(file, "its header has no end")
    blob = file.blob().after(offset)

    def read(part: Blob) -> Iterator[tuple[int, Events]]:
        """Each packet's events, after the place in `part` where the packet ends."""
        for start, count, overflows, end in _polarity_packets(file, part):
            for first in range(0, count, CHUNK_EVENTS):
                raw = part.read(start + 8 * first, 8 * min(CHUNK_EVENTS, count - first))
                data, ticks = np.frombuffer(raw, ("<u4", 2)).T.astype(np.int64)
                events = Events(
                    overflows << 31 | ticks, data >> 17, data >> 2 & 0x7FFF, data >> 1 & 1
                )
                yield end, events.select(data & 1 == 1)  # bit 0 marks an event as valid

    @cache
    def stretches() -> list[tuple[Blob, int, int]]:
        """Whole packets, about a block of them each, with their earliest and latest time."""
        found: list[tuple[Blob, int, int]] = []
        start = 0
        for _, packets in groupby(read(blob), lambda packet: packet[0] // BLOCK_BYTES):
            spans = [(end, e.t.min(), e.t.max()) for end, e in packets if len(e.t)]
            if spans:
                ends, earliest, latest = zip(*spans, strict=True)
                part = replace(blob, size=ends[-1]).after(start)
                found.append((part, min(earliest), max(latest)))
                start = ends[-1]
        return found

    def near(start: int, end: int) -> Iterator[Events]:
        parts = (part for part, first, last in stretches() if first < end and last >= start)
        return (events for part in parts for _, events in read(part))

    sensor = _sensor_of(_chip(header, "Source"))
    return Recording(str(file), lambda: (events for _, events in read(blob)), sensor, near=near)


def _polarity_packets(file: Entry, blob: Blob) -> Iterator[tuple[int, int, int, int]]:
    """For each: where its events start, their number, their clock's overflows, and its end."""
    position, cameras = 0, set()
    while position < blob.size:
        if position + _PACKET.size > blob.size:
            raise cut_short(file, "it ends inside a packet")
        fields = _PACKET.unpack(blob.read(position, _PACKET.size))
        kind, camera, size, _, overflows, capacity, count, _ = fields
        if kind < 0:
            raise InputError(f"{file} has compressed packets. Save it in the RAW format.")
        if size <= 0 or not 0 <= count <= capacity or (kind == _POLARITY_PACKET and size != 8):
            raise damaged(file, f"the packet at byte {blob.offset + position:,} makes no sense")
        start = position + _PACKET.size
        position = start + capacity * size
        if position > blob.size:
            raise cut_short(file, "it ends inside a packet")
        if kind == _POLARITY_PACKET:
            cameras.add(camera)
            _expect_one_camera(file, len(cameras))
            yield start, count, overflows, position


def _expect_one_camera(file: Entry, cameras: int) -> None:
    if cameras != 1:
        raise InputError(f"{file} has events of {cameras} cameras. Give a file with those of one.")


def _open_v4(file: Entry) -> Recording:
    _expect_whole_v4(file)
    with _decoder(file) as decoder:
        streams = [each for each in decoder.id_to_stream().values() if each["type"] == "events"]
    _expect_one_camera(file, len(streams))

    def chunks() -> Iterator[Events]:
        with _decoder(file) as decoder:
            for packet in decoder:
                if "events" in packet:
                    yield Events(*(packet["events"][f].astype(np.int64) for f in Events._fields))

    return Recording(str(file), chunks, Sensor(streams[0]["height"], streams[0]["width"]))


def _expect_whole_v4(file: Entry) -> None:
    """The decoder trusts the header, takes the memory that a packet claims, and takes a cut
    between packets for the end.
    """
    blob = file.blob()

    def number(code: str, position: int) -> int:
        size = struct.calcsize(code)
        if not 0 <= position <= blob.size - size:
            raise cut_short(file, "it ends inside a header")
        return struct.unpack(code, blob.read(position, size))[0]

    # A size-prefixed FlatBuffer of the compression, the end of the packets and an XML text.
    start = len(b"#!AER-DAT4.0\r\n") + 4
    packets = start + number("<I", start - 4)
    number("<B", packets - 1)

    def inside(position: int, size: int) -> int:
        if not start <= position <= packets - size:
            raise damaged(file, "its header points outside itself")
        return position

    table = inside(start + number("<I", inside(start, 4)), 4)
    vtable = inside(table - number("<i", table), 4)

    def field(index: int, size: int) -> int:
        """Its position, or 0 if it is left out."""
        slot = 4 + 2 * index
        offset = number("<H", inside(vtable + slot, 2)) if slot < number("<H", vtable) else 0
        return offset and inside(table + offset, size)

    _, end_field, text_field = field(0, 4), field(1, 8), field(2, 4)
    if text_field:
        text = inside(text_field + number("<I", text_field), 4)
        size = number("<I", text)
        try:
            blob.read(inside(text + 4, size), size).decode()
        except UnicodeDecodeError as error:
            raise damaged(file, "its header is not UTF-8") from error
    end = number("<q", end_field) if end_field else -1
    if end > blob.size:
        raise cut_short(file, f"its packets end at byte {end:,}, and it has {blob.size:,}")

    position, end = packets, blob.size if end < 0 else end
    while position < end:
        position += 8 + number("<I", position + 4)  # after the stream's number, the size
    if position > end:
        raise cut_short(file, "it ends inside a packet")


@contextmanager
def _decoder(file: Entry) -> Iterator[Any]:
    try:
        import aedat
    except ImportError as error:
        raise InputError(
            f"{file} is AEDAT 4, which needs the extra `aedat`. Run `pip install aedat`, which on "
            "some platforms needs Rust, or save the events in another format."
        ) from error

    with tempfile.TemporaryDirectory() as folder:
        path = Path(str(file))
        if file.gzipped or not isinstance(file, DiskEntry):  # the decoder takes only a path
            path = Path(folder, "events.aedat4")
            with path.open("wb") as copy:
                copy.writelines(file.blocks())
        try:
            yield aedat.Decoder(path)
        except BaseException as error:  # a panic in the decoder is no Exception
            if not isinstance(error, RuntimeError) and type(error).__name__ != "PanicException":
                raise
            raise InputError(
                f"{file} is cut short or damaged ({error}). Copy or download it again."
            ) from error
