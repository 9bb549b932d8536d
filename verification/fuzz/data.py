"""Small sound data sets, and what the product does with one."""

import gzip
import io
import math
import pickle
import struct
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from bishop_hw.errors import BishopError
from bishop_sw.data import Preprocessing, open_dataset
from verification.fuzz import recordings
from verification.fuzz.mutations import zipped
from verification.fuzz.oracle import check_refusal
from verification.fuzz.recordings import EVENTS

IMAGES = Preprocessing(kind="image", channels=3, height=5, width=6)
FRAMES = Preprocessing(kind="events", channels=2, height=5, width=6, time_steps=2, binning="time")
SEQUENCES = Preprocessing.for_shape("sequence", (4, 3))

_PIXELS = np.arange(180, dtype=np.uint8).reshape(2, 5, 6, 3)
_LABELS = np.array([1, 0], np.uint8)
_BATCH = np.arange(3072).astype(np.uint8)[None]
_MOST_VALUES = 1 << 16  # a sound file may state a sensor whose frames take gigabytes


def reader(*rules: Preprocessing) -> Callable[[Path], None]:
    """Reads in the data's own shape, as training does, and then by each rule."""

    def read(path: Path) -> None:
        refusals, samples = [], 0
        for rule in (None, *rules):
            try:
                samples += _read(path, rule)
            except BishopError as error:
                check_refusal(error)
                refusals.append(error)
        if not samples:
            raise refusals[0]

    return read


def _read(path: Path, rule: Preprocessing | None) -> int:
    data = open_dataset(path, rule, limit=4)
    assert data.class_count >= len(data.given_class_names)
    count = len(data) if math.prod(data.shape) <= _MOST_VALUES else 0
    for index in range(count):
        sample, label = data[index]
        assert (sample.shape, sample.dtype) == (data.shape, np.uint8)
        assert -1 <= label < data.class_count
    return count


def npy(array: ArrayLike) -> bytes:
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(**arrays: ArrayLike) -> bytes:
    return zipped({f"{name}.npy": npy(each) for name, each in arrays.items()}, zipfile.ZIP_DEFLATED)


def idx(array: NDArray[np.uint8]) -> bytes:
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def picture(kind: str, mode: str = "RGB", **options: Any) -> bytes:
    Image.fromarray(_PIXELS[0]).convert(mode).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def deep_colour(values: NDArray[np.integer]) -> bytes:
    """H,W,C as a PNG of 16 bits, which Pillow does not write."""
    height, width, channels = values.shape
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)
    chunks = (
        b"IHDR" + struct.pack(">IIB4B", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    )
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def texts() -> list[bytes]:
    spreadsheet = 'Run 1\r\n"Time [s]";X;Y;Polarity;note\r\n0,5;1;2;on;a\r\n1.000,25;3;4;off;b\r\n'
    return [
        recordings.csv(EVENTS),
        spreadsheet.encode(),
        spreadsheet.encode("utf-16"),
        b"# x y p t\n1 2 1 0.5\n3 4 -1 0.25\n",
        b"# Format is time (float s), x, y, polarity, signal/noise\n0.5 7 9 1 1\n",
        b"0.001\t20\t30\t1\n0.002\t7\t9\t0\n",
    ]


def arrays() -> list[bytes]:
    rows = [np.array(EVENTS, [("t", t), ("x", "u2"), ("y", "i4"), ("p", "?")]) for t in "qd"]
    counts = np.ones((2, *FRAMES.shape), np.int16)
    return [
        npy(_PIXELS),
        npy(np.asfortranarray(_PIXELS / 255)),
        npy(counts),
        *map(npy, rows),
        npy(EVENTS),
    ]


def named_arrays() -> list[bytes]:
    t, x, y, p = np.transpose(EVENTS)
    return [
        npz(x=_PIXELS, y=_LABELS, classes=["cat", "dog"]),
        npz(x_train=_PIXELS, x_test=_PIXELS / 255, y_test=np.eye(2), classes=[b"cat", b"dog"]),
        npz(x=_PIXELS, y=["dog", "cat"]),
        npz(x=_PIXELS, y=np.array([np.str_("dog"), "cat"], object)),
        npz(x=_PIXELS, y=_LABELS, class_to_idx=np.array({"cat": 0, "dog": np.int64(1)})),
        npz(t=t[::-1] / 8, x=x, y=y, p=p),
    ]


def sequences() -> list[bytes]:
    values = np.linspace(-3, 20, 24).reshape(2, 4, 3)
    return [npz(x=values, y=_LABELS), npz(x=values.astype(np.int16))]


def hdf5(arrays: dict[str, Any], **options: Any) -> bytes:
    """A list of arrays becomes rows of their own lengths."""
    import h5py

    with h5py.File(content := io.BytesIO(), "w", libver="latest") as file:
        for name, values in arrays.items():
            if isinstance(values, list):
                ragged = file.create_dataset(name, len(values), h5py.vlen_dtype(values[0].dtype))
                for index, row in enumerate(values):
                    ragged[index] = row
            else:
                file.create_dataset(name, data=values, **options)
    return content.getvalue()


def hdf5_files() -> list[bytes]:
    t, x, y, p = np.transpose(EVENTS)
    spikes = {"spikes/times": [t / 1e7, t[:2] / 1e7], "spikes/units": [x, y[:2]]}
    return [
        hdf5({"events": np.array(EVENTS, np.uint32)}, compression="gzip"),
        hdf5({"events/t": t, "events/x": x, "events/y": y, "events/p": p}),
        hdf5({"x": _PIXELS, "y": _LABELS, "classes": np.array([b"cat", b"dog"])}),
        hdf5(spikes | {"labels": _LABELS}),
    ]


def label_tables() -> list[bytes]:
    pictures = dict.fromkeys(("images/a.png", "images/b.png"), picture("PNG"))
    tables = [
        b"file,label\na.png,cat\nimages/b.png,dog\n",
        b"id;split;cat;dog\r\na;test;0;1\r\nb;train;1;0\r\n",
        b"a.png 1\nb.png 0\n",
        b"file,class_id,name\na.png,1,cat\nb.png,0,dog\n",
    ]
    pictures["classes.txt"] = b"0 cat\n1 dog\n"
    return [zipped(pictures | {"labels.csv": table}) for table in tables]


def gestures() -> list[bytes]:
    files = {
        "user01_led.aedat": recordings.aedat3(EVENTS),
        "user01_led_labels.csv": b"class,startTime_usec,endTime_usec\r\n1,0,100\r\n11,100,5000\r\n",
    }
    tonic = {"ibmGestureTest/user24_led/3.npy": npy(np.roll(EVENTS, -1, axis=1))}
    return [*map(zipped, (files, files | {"trials_to_test.txt": b"user01_led.aedat\n"}, tonic))]


def idx_files() -> list[bytes]:
    return [gzip.compress(idx(pixels), mtime=0) for pixels in (_PIXELS, _PIXELS[..., 0])]


def cifar_records() -> list[bytes]:
    return [labels + _BATCH.tobytes() for labels in (b"\x07", b"\x07\x63")]


def cifar_pickles() -> list[bytes]:
    batches = {2: [3], 4: [np.int64(3)], 5: np.array([3])}
    return [pickle.dumps({b"labels": y, b"data": _BATCH}, number) for number, y in batches.items()]


def pictures() -> list[bytes]:
    turned = Image.Exif()
    turned[0x0112] = 6
    return [
        *(picture(kind, exif=turned) for kind in ("JPEG", "PNG", "WEBP", "TIFF")),
        *(picture(kind, "P") for kind in ("PNG", "GIF", "BMP")),
        *(picture(kind, "I") for kind in ("PPM", "TIFF")),
        *(deep_colour((16.0 * _PIXELS[0, ..., :count]).astype(np.uint16)) for count in (2, 3)),
        b"P6 6 5 65535\n" + _PIXELS[0].astype(">u2").tobytes(),
    ]


def folders() -> list[bytes]:
    png, events = picture("PNG"), recordings.nmnist(EVENTS)
    layouts = [
        {"set/train/cat/a.png": png, "set/test/cat/a.png": png, "set/test/dog/b.npy": npy(_PIXELS)},
        {"0/a.bin": events, "10/b.csv": recordings.csv(EVENTS), "notes.txt": b"1 2"},
        {"t10k-images-idx3-ubyte": idx(_PIXELS[..., 0]), "t10k-labels-idx1-ubyte": idx(_LABELS)},
        {"test_batch": cifar_pickles()[1], "meta": pickle.dumps({"label_names": ["a", b"b"]})},
        {"test.zip": zipped({"a.npz": npz(x=_PIXELS[:1]), "b.npy": npy(_PIXELS)})},
    ]
    return [*map(zipped, layouts)]
