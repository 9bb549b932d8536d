"""HDF5 files: the Heidelberg spike sets, one recording of events, or arrays as in an `.npz`."""

import math
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bishop_hw.errors import InputError
from bishop_sw.data import arrays, name_lists
from bishop_sw.data.events import tables
from bishop_sw.data.events.recording import Recording, Sensor
from bishop_sw.data.preprocessing import MAX_SAMPLE_VALUES, Preprocessing
from bishop_sw.data.samples import FileSamples, Labelling, Sample, Samples, as_labels
from bishop_sw.data.splits import SplitChoice
from bishop_sw.data.storage import MAX_AXES, ArrayEntry, BlobReader, Entry
from bishop_sw.data.tensors import miscounted

HDF5_SUFFIXES = frozenset((".h5", ".hdf5", ".hdf"))
MAX_ARRAYS = 1 << 16
MAX_CHUNK_BYTES = 1 << 30
_TRUSTED_BYTES = 1 << 24
_MAX_PACKING = 1 << 12
_HEAP_ENTRY = struct.Struct("<H6xQ")
_COCHLEA = Sensor(1, 700)
_ECF = 0x8ECF  # the filter of Prophesee's own codec


@contextmanager
def _reading(origin: object) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # h5py turns the library's errors into many of Python's
        raise InputError(
            f"{origin} is cut short, damaged or not HDF5 ({error}). Copy or download it again."
        ) from error


class CheckedReader(BlobReader):
    """Rows of their own lengths lie in heaps with no checksum. The library walks a heap by its
    objects' sizes, and never ends if a damaged one leads nowhere.
    """

    def read(self, size: int = -1) -> bytes:
        start, data = self.tell(), super().read(size)
        if data.startswith(b"GCOL\x01") and len(data) >= _HEAP_ENTRY.size:
            heap = self._blob.read(start, min(_HEAP_ENTRY.unpack_from(data)[1], MAX_CHUNK_BYTES))
            place = _HEAP_ENTRY.size
            while place + _HEAP_ENTRY.size <= len(heap):
                number, length = _HEAP_ENTRY.unpack_from(heap, place)
                # Object 0 is the free space, whose length counts its own entry.
                step = _HEAP_ENTRY.size + -(-length // 8) * 8 if number else length
                if not 0 < step <= len(heap) - place:
                    raise OSError(f"the heap at byte {start:,} makes no sense")
                place += step
        return data


@dataclass(frozen=True)
class _Array:
    """A dataset that is read a few rows at a time."""

    origin: str
    dataset: Any
    dtype: np.dtype
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> np.ndarray:
        if not isinstance(index, slice):
            return self[index : index + 1][0]
        with _reading(self.origin):
            self._expect_readable()
            if self.shape[:1] != self.dataset.shape[:1]:  # one sample, or one value
                return np.reshape(self.dataset[()], self.shape)[index]
            rows = self.dataset[index]
            return rows.reshape(len(rows), *self.shape[1:])

    def reshape(self, *shape: int) -> "_Array":
        return replace(self, shape=shape)

    def _expect_readable(self) -> None:
        if self.dataset.id.get_create_plist().get_filter_by_id(_ECF):
            raise InputError(
                f"{self.origin} is packed with Prophesee's ECF codec. Give the .raw file, or "
                "convert it with metavision_file_to_dat."
            )


def _array(origin: str, dataset: Any) -> _Array:
    shape, size = dataset.shape or (1,), dataset.dtype.itemsize
    if dataset.external or dataset.is_virtual:
        raise InputError(f"{origin} is stored in another file. Save it all in one.")
    backed = max(_TRUSTED_BYTES, dataset.id.get_storage_size() * _MAX_PACKING)
    if math.prod(shape) * size > backed or math.prod(dataset.chunks or ()) * size > MAX_CHUNK_BYTES:
        raise InputError(
            f"{origin} claims the shape {shape}, which is mostly unwritten or has chunks over "
            f"{MAX_CHUNK_BYTES >> 30} GiB. Save it again."
        )
    if len(shape) > MAX_AXES or not 0 < math.prod(shape[1:]) <= MAX_SAMPLE_VALUES:
        raise InputError(
            f"{origin} has the shape {shape}. Give samples of 1 to {MAX_SAMPLE_VALUES:,} values."
        )
    return _Array(origin, dataset, dataset.dtype, shape)


def open_hdf5(file: Entry, rule: Preprocessing | None, choice: SplitChoice) -> Samples:
    try:
        import h5py
        import hdf5plugin  # noqa: F401 (it registers Blosc and other filters)
    except ImportError:
        raise InputError(
            f"{file} is HDF5, which needs an extra. Run: pip install 'bishop-rtl[hdf5]'."
        ) from None
    datasets: dict[str, Any] = {}

    def visit(name: str, item: Any) -> None:  # links, also to other files, are not followed
        if isinstance(item, h5py.Dataset) and item.shape is not None:
            datasets[str(name)] = item
        if len(datasets) > MAX_ARRAYS:
            raise InputError(f"{file} is beyond the limit of {MAX_ARRAYS:,} arrays. Stack them.")

    with _reading(file):
        root = h5py.File(CheckedReader(file.blob()), "r")
        root.visititems(visit)
        recordings = _recordings(datasets)
        if {"spikes/times", "spikes/units"} <= datasets.keys():
            choice.expect_none(file)
            used = ("spikes/times", "spikes/units", "labels", "extra/keys")
            return _Spikes(file, *(_member(file, datasets, name) for name in used))
        if not recordings:
            members = [_member(file, datasets, name) for name in datasets]
            members += _lists_of_names(file, [root, *datasets.values()])
            return arrays.open_members(file, list(filter(None, members)), rule, choice)
        choice.expect_none(file)
        if len(recordings) > 1:
            raise InputError(
                f"{file} is ambiguous: it has events in {recordings[0][0]} and in "
                f"{recordings[1][0]}. Give a file with those of one camera."
            )
        parts = [_array(f"{file}/{name}", datasets[name]) for name in recordings[0]]
    if len(parts) == 1:
        recording = tables.recording_of_rows(file, parts[0])
    else:
        recording = tables.recording_of_columns(file, parts)
    return FileSamples([file], lambda _: recording)


def _member(file: Entry, datasets: dict[str, Any], name: str) -> ArrayEntry | None:
    if name not in datasets:
        return None
    return ArrayEntry(file, name.replace("/", "_"), _array(f"{file}/{name}", datasets[name]))


def _lists_of_names(file: Entry, holders: list[Any]) -> list[ArrayEntry]:
    """Those among the attributes."""
    return [
        ArrayEntry(file, key, np.asarray(holder.attrs[key]))
        for holder in holders
        for key in name_lists.SURE_KEYS
        if key in holder.attrs and holder.attrs.get_id(key).shape
    ]


def _recordings(datasets: dict[str, Any]) -> list[list[str]]:
    """The names of each recording's one table, or of its four columns."""
    found, groups = [], defaultdict[str, dict](dict)
    for name, dataset in datasets.items():
        group, _, last = name.rpartition("/")
        groups[group][tables.field_of(last)] = name
        fields = set(map(tables.field_of, dataset.dtype.names or ()))
        if fields >= set(tables.FIELDS) or ("event" in last.lower() and dataset.shape[1:] == (4,)):
            found.append([name])
    whole = (each for each in groups.values() if each.keys() >= set(tables.FIELDS))
    return found + [[columns[field] for field in tables.FIELDS] for columns in whole]


class _Spikes(Samples):
    """SHD and SSC: for each sample, the times of its spikes in seconds, and their units."""

    def __init__(self, file: Entry, *members: ArrayEntry | None) -> None:
        times, units, labels, names = members
        assert times and units
        self._file, self._times, self._units = file, times.array, units.array
        values = labels.array[:] if labels else np.full(len(self._times), -1)
        known = arrays.read_text(names) if names else ()
        self.labelled_as(Labelling(as_labels(values, file), known))
        if not len(self._times) == len(self._units) == len(self):
            raise miscounted(file, min(len(self._times), len(self._units)), len(self))

    def name(self, index: int) -> str:
        return f"{self._file}[{index}]"

    def read(self, index: int) -> Sample:
        t, x = np.asarray(self._times[index]), np.asarray(self._units[index])
        none = np.zeros(x.shape, np.uint8)
        recording: Recording = tables.recording_of_columns(self.name(index), [t, x, none, none])
        heard = x.max(initial=0) < _COCHLEA.width
        return replace(recording, sensor=_COCHLEA if heard else None, polarities=1)
