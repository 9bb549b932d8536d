"""Prophesee's DAT and EVT 2.0, 2.1 and 3.0, after the format pages at docs.prophesee.ai."""

import re
from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from bishop_hw.errors import InputError
from bishop_sw.data.events.recording import (
    Column,
    Events,
    Recording,
    Sensor,
    Unwrapper,
    read_header,
    records,
)
from bishop_sw.data.storage import Entry, cut_short, damaged

# Older headers name only the camera's plugin.
_PLUGINS = {
    "gen3": Sensor(480, 640),
    "gen4": Sensor(720, 1280),
    "imx636": Sensor(720, 1280),
    "genx320": Sensor(320, 320),
}
_DAT_CONTRAST_TYPES = (0x00, 0x0C)


class _Evt2(IntEnum):
    CD_OFF = 0x0
    CD_ON = 0x1
    TIME_HIGH = 0x8
    EXT_TRIGGER = 0xA
    OTHERS = 0xE
    CONTINUED = 0xF


class _Evt3(IntEnum):
    ADDR_Y = 0x0
    ADDR_X = 0x2
    VECT_BASE_X = 0x3
    VECT_12 = 0x4
    VECT_8 = 0x5
    TIME_LOW = 0x6
    CONTINUED_4 = 0x7
    TIME_HIGH = 0x8
    EXT_TRIGGER = 0xA
    OTHERS = 0xE
    CONTINUED_12 = 0xF


def _read_header(file: Entry) -> tuple[dict[str, str], int]:
    lines, offset = read_header(file, b"% ", ("end",))
    pairs = (line.lower().partition(" ") for line in lines)
    return {key: value.strip() for key, _, value in pairs}, offset


def _sensor(header: dict[str, str]) -> Sensor | None:
    stated = header | dict(re.findall(r"\b(\w+)=(\d+)", header.get("format", "")))
    stated["geometry"] = header.get("geometry") or f"{stated.get('width')}x{stated.get('height')}"
    if size := re.fullmatch(r"([1-9]\d{0,4})x([1-9]\d{0,4})", stated["geometry"]):
        return Sensor(int(size[2]), int(size[1]))
    plugin = header.get("plugin_name", "")
    return next((sensor for name, sensor in _PLUGINS.items() if name in plugin), None)


def open_dat(file: Entry) -> Recording:
    header, offset = _read_header(file)
    if not header:
        raise InputError(f"{file} has no '%' header. Give a Prophesee DAT file of version 2.")
    if header.get("version", "2") != "2":
        raise InputError(f"{file} is DAT version {header['version']}. Convert it to version 2.")
    kind_and_size = file.head(offset + 2)[offset:]
    if len(kind_and_size) < 2:
        raise cut_short(file, "it ends inside its header")
    if kind_and_size[0] not in _DAT_CONTRAST_TYPES or kind_and_size[1] != 8:
        raise InputError(
            f"{file} holds events of type {kind_and_size[0]} and size {kind_and_size[1]}. "
            "Give the file of contrast events, often named *_cd.dat or *_td.dat."
        )
    stream = records(file, offset + 2, np.dtype(("<u4", 2)))

    def chunks() -> Iterator[Events]:
        unwrap = Unwrapper(32)
        for chunk in stream():
            ticks, data = chunk.T.astype(np.int64)
            yield Events(unwrap(ticks), data & 0x3FFF, data >> 14 & 0x3FFF, data >> 28 & 1)

    return Recording(str(file), chunks, _sensor(header))


def open_raw(file: Entry) -> Recording:
    header, offset = _read_header(file)
    encoding = header.get("format", "").partition(";")[0] or f"evt{header.get('evt', '')}"
    if encoding == "evt":
        raise InputError(
            f"{file} is ambiguous: no header line gives its encoding. "
            "Put '% evt 2.0', '% evt 2.1' or '% evt 3.0' on its first line."
        )
    decoders: dict[str, tuple[DTypeLike, Callable]] = {
        "evt2": ("<u4", _decode_evt2),
        "evt21": (("<u4", 2), partial(_decode_evt21, header)),
        "evt3": ("<u2", _decode_evt3),
    }
    if (name := encoding.removesuffix(".0").replace(".", "")) not in decoders:
        raise InputError(
            f"{file} is encoded as {encoding}. Convert it to EVT 2.0, 2.1, 3.0 or DAT."
        )
    word, decode = decoders[name]
    stream = records(file, offset, word)
    return Recording(str(file), lambda: decode(file, stream()), _sensor(header))


class _Register:
    """A value that some words set, and that holds until the next of them."""

    def __init__(self) -> None:
        self._value = 0

    def __call__(self, sets: np.ndarray, values: Column) -> Column:
        """The value at each word, given the `values` of the words that `sets` marks."""
        held = np.concatenate(([self._value], values))
        self._value = held[-1]
        return held[np.cumsum(sets)]


def _split_words(
    file: Entry, stream: Iterator[np.ndarray], kinds: type[_Evt2] | type[_Evt3]
) -> Iterator[tuple[Column, Column]]:
    """Each word's kind and payload, from the first TIME_HIGH on: earlier words have no time."""
    started = False
    for words in stream:
        payload_bits = 8 * words.itemsize - 4
        kind, payload = np.divmod(words.astype(np.int64), 1 << payload_bits)
        # Vendors add kinds of their own, but never so many.
        if (~np.isin(kind, list(kinds))).sum() > 1 + len(kind) // 8:
            raise damaged(file, "its words are not of the encoding that its header names")
        timed = started | (np.cumsum(kind == kinds.TIME_HIGH) > 0)
        started = bool(timed[-1])
        yield kind[timed], payload[timed]


def _decode_evt2(file: Entry, stream: Iterator[np.ndarray]) -> Iterator[Events]:
    time_high, unwrap = _Register(), Unwrapper(28)
    for kind, payload in _split_words(file, stream, _Evt2):
        sets = kind == _Evt2.TIME_HIGH
        t = time_high(sets, unwrap(payload[sets])) << 6 | payload >> 22
        yield Events(t, payload >> 11 & 0x7FF, payload & 0x7FF, kind).select(kind <= _Evt2.CD_ON)


def _decode_evt21(
    header: dict[str, str], file: Entry, stream: Iterator[np.ndarray]
) -> Iterator[Events]:
    """Half of each word is one of EVT 2.0, and the other half a mask of 32 columns from its x."""
    stated = re.search(r"endianness=(\w+)", header.get("format", ""))
    order = stated[1] if stated else header.get("endianness")
    if order not in (None, "little", "legacy"):
        raise InputError(f"{file} has the endianness {order}. Convert it to EVT 2.0 or 3.0.")
    masks = np.empty(0, "<u4")

    def upper_halves() -> Iterator[np.ndarray]:
        nonlocal order, masks
        for words in stream:
            # The IMX636 sends the upper half first. Only that half is ever a TIME_HIGH alone.
            alone = ((words >> 28 == _Evt2.TIME_HIGH) & (words[:, ::-1] == 0)).sum(axis=0)
            order = order or ("legacy" if alone[0] > alone[1] else "little")
            upper, lower = words.T if order == "legacy" else words.T[::-1]
            masks = lower[upper >> 28 <= _Evt2.CD_ON]
            yield upper

    for events in _decode_evt2(file, upper_halves()):
        word, bit = _set_bits(masks[len(masks) - len(events.t) :])  # less those before any time
        t, x, y, p = events.select(word)
        yield Events(t, x + bit, y, p)


def _set_bits(masks: np.ndarray) -> tuple[Column, Column]:
    """For each bit that is set: the place of its mask, and its place there."""
    bits = np.unpackbits(masks.view(np.uint8), bitorder="little")
    return np.divmod(np.flatnonzero(bits), 8 * masks.itemsize)


def _decode_evt3(file: Entry, stream: Iterator[np.ndarray]) -> Iterator[Events]:
    time_high, time_low, row, base_x, base_polarity = (_Register() for _ in range(5))
    unwrap = Unwrapper(12)
    advanced = 0
    for kind, payload in _split_words(file, stream, _Evt3):
        sets = kind == _Evt3.TIME_HIGH
        high = time_high(sets, unwrap(payload[sets]))
        sets |= kind == _Evt3.TIME_LOW  # a TIME_HIGH clears the low bits
        t = high << 12 | time_low(sets, np.where(kind == _Evt3.TIME_LOW, payload, 0)[sets])
        sets = kind == _Evt3.ADDR_Y
        y = row(sets, payload[sets] & 0x7FF)

        # Each vector starts where the one before it ended, back to the last VECT_BASE_X.
        length = 12 * (kind == _Evt3.VECT_12) + 8 * (kind == _Evt3.VECT_8)
        before = advanced + np.cumsum(length) - length
        advanced += int(length.sum())
        sets = kind == _Evt3.VECT_BASE_X
        vector_x = before + base_x(sets, (payload[sets] & 0x7FF) - before[sets])
        vector_polarity = base_polarity(sets, payload[sets] >> 11)

        single = kind == _Evt3.ADDR_X
        x = np.where(single, payload & 0x7FF, vector_x)
        p = np.where(single, payload >> 11, vector_polarity)
        masks = np.where(single, 1, payload & (1 << length) - 1).astype("<u2")
        word, bit = _set_bits(masks)
        yield Events(t[word], x[word] + bit, y[word], p[word])
