"""IDX, .npy and .npz files, and which of several named arrays are inputs and labels."""

import io
import logging
import math
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from bishop_hw.errors import InputError
from bishop_sw.data import name_lists
from bishop_sw.data.classes import by_place, by_text
from bishop_sw.data.events.tables import (
    FIELDS,
    field_of,
    holds_events,
    recording_of_columns,
    recording_of_rows,
)
from bishop_sw.data.pickles import as_scalar, load_pickle
from bishop_sw.data.preprocessing import Preprocessing
from bishop_sw.data.samples import MAX_CLASSES, FileSamples, Labelling, Samples, as_labels
from bishop_sw.data.splits import SPLITS, SplitChoice
from bishop_sw.data.storage import (
    ArrayEntry,
    Entry,
    Rows,
    StoredArray,
    cut_short,
    damaged,
    open_zip,
    spool,
)
from bishop_sw.data.tensors import ArraySamples, miscounted

log = logging.getLogger(__name__)

_IDX_NAME = re.compile(r"idx\d?(\W?\w+)?$|ubyte$")
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
LABEL_NAMES = ("y", "labels", "label", "targets", "target")
_INPUT_NAMES = ("x", "images", "image", "data", "frames", "events", "features")
_ROLES = dict.fromkeys(_INPUT_NAMES, "inputs") | dict.fromkeys(LABEL_NAMES, "labels")
_MAX_HEADER_BYTES = 1 << 14
_TRANSPOSE_BYTES = 1 << 24
_MAX_NAMES_BYTES = 1 << 26


def is_idx(file: Entry) -> bool:
    return _IDX_NAME.search(file.name.lower().removesuffix(".gz")) is not None and (
        file.suffix in ("", ".ubyte") or file.suffix.startswith(".idx")
    )


def read_array(file: Entry) -> Rows:
    if isinstance(file, ArrayEntry):
        return file.array
    return _read_npy(file) if file.suffix == ".npy" else _read_idx(file)


def _read_idx(file: Entry) -> StoredArray:
    head = file.head(4 + 4 * 255)
    if len(head) < 4 or head[:2] != b"\0\0" or head[2] not in _IDX_TYPES or not head[3]:
        raise damaged(file, "it does not start as an IDX file does")
    header_size = 4 + 4 * head[3]
    if len(head) < header_size:
        raise cut_short(file, "it ends inside its header")
    shape = tuple(np.frombuffer(head, ">u4", head[3], 4).tolist())
    array = StoredArray(file, file.blob().after(header_size), np.dtype(_IDX_TYPES[head[2]]), shape)
    if array.blob.size > math.prod(shape) * array.dtype.itemsize:
        raise damaged(file, f"it is longer than its shape {shape} allows")
    return array


def _read_npy(file: Entry) -> Rows:
    head = io.BytesIO(file.head(_MAX_HEADER_BYTES))
    try:
        if np.lib.format.read_magic(head) == (1, 0):
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(head)
        else:
            shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(head)
    except Exception as error:  # the header is Python text, and its parser raises nearly anything
        raise damaged(file, "its .npy header is cut short or unreadable") from error
    if dtype.hasobject:
        return _unpickled_text(file, head.tell())
    if dtype.shape or any(type(size) is not int or size < 0 for size in shape):
        raise damaged(file, f"its shape is {shape} of {dtype}")
    array = StoredArray(file, file.blob().after(head.tell()), dtype, shape or (1,))
    if fortran_order and math.prod(shape) > 1:
        return StoredArray(file, spool(_in_c_order(array), file), dtype, shape)
    return array


def _unpickled_text(file: Entry, offset: int) -> np.ndarray:
    """NumPy pickles the strings that come from pandas, and a dictionary of classes."""
    blob = file.blob().after(offset)
    with suppress(Exception):  # the pickle chose all that is in it
        if blob.size <= _MAX_NAMES_BYTES:
            values = load_pickle(blob.read(0, blob.size)).state[4]
            if len(values) == 1 and isinstance(values[0], dict):
                values = {as_scalar(key): as_scalar(each) for key, each in values[0].items()}
            else:
                values = list(map(as_scalar, values))
            if values and name_lists.is_text(values):
                return np.array(name_lists.by_label(values), object)
    raise InputError(
        f"{file} holds pickled Python objects, which could run code. Save a plain array."
    )


def _in_c_order(array: StoredArray) -> Iterator[bytes]:
    rows = max(1, _TRANSPOSE_BYTES * len(array) // array.blob.size)
    for start in range(0, len(array), rows):
        with array.blob.open() as file:
            mapped = np.memmap(file, array.dtype, "r", array.blob.offset, array.shape, "F")
        yield mapped[start : start + rows].tobytes("C")


class _Key(NamedTuple):
    """What a name such as `x_train` or `emnist-digits-test-labels-idx1-ubyte` says."""

    role: str | None
    split: str | None
    rest: tuple[str, ...]


def _key(file: Entry) -> _Key:
    words = [w for w in re.split(r"[-_. ]+", file.stem) if not re.fullmatch(r"idx\d?|ubyte", w)]
    if any(word in SPLITS for word in words):
        words = [word for word in words if word != "set"]  # as in test_set_x
    roles = {_ROLES[word] for word in words if word in _ROLES}
    return _Key(
        role=max(roles, default=None),  # "image_labels" are labels
        split=next((SPLITS[word] for word in words if word in SPLITS), None),
        rest=tuple(word for word in words if word not in _ROLES and word not in SPLITS),
    )


def named_inputs(files: Sequence[Entry]) -> list[Entry]:
    """The arrays of a folder whose names mark them as a data set's inputs."""
    keys = {file: _key(file) for file in files if file.suffix == ".npy" or is_idx(file)}
    return [f for f, key in keys.items() if key.role == "inputs" and (is_idx(f) or not key.rest)]


def open_array(file: Entry, siblings: Sequence[Entry], rule: Preprocessing | None) -> Samples:
    """One array, with the labels among `siblings` that are named to match it."""
    return _samples(file, file, siblings, rule, usual=("NHW", "NHWC") if is_idx(file) else ())


def open_named(
    origin: object,
    inputs: Sequence[Entry],
    files: Sequence[Entry],
    rule: Preprocessing | None,
    choice: SplitChoice,
) -> Samples:
    """The one of `inputs` that is in the chosen split, with its labels from `files`."""
    splits: dict[str, list[Entry]] = {}
    for file in inputs:
        splits.setdefault(_key(file).split or "", []).append(file)
    if "" in splits:
        choice.expect_none(origin)
    candidates = splits.get("") or choice.pick(origin, splits)
    # Data sets are often left beside their own .gz.
    unique = {_key(file) if is_idx(file) else file: file for file in reversed(candidates)}
    if len(unique) > 1:
        raise InputError(
            f"{origin} is ambiguous: {' and '.join(file.name for file in candidates[:4])} "
            "could each be the inputs. Give one of them alone."
        )
    (file,) = unique.values()
    name = origin if "" in splits and str(origin).lower().endswith(".npz") else file
    return _samples(name, file, files, rule, usual=("NHW", "NHWC", "NTCHW"))


def open_npz(file: Entry, rule: Preprocessing | None, choice: SplitChoice) -> Samples:
    members = [each for each in open_zip(file).children() if each.suffix == ".npy"]
    return open_members(file, members, rule, choice)


def open_members(
    file: Entry, members: Sequence[Entry], rule: Preprocessing | None, choice: SplitChoice
) -> Samples:
    """Of a file that holds arrays by name."""
    columns = {field_of(member.stem): member for member in members}
    if columns.keys() >= set(FIELDS):
        choice.expect_none(file)
        recording = recording_of_columns(file, [read_array(columns[field]) for field in FIELDS])
        return FileSamples([file], lambda _: recording)
    if not named_inputs(members) and len(members) > 1:
        members = [_usually_named(file, member) for member in members]
    inputs = named_inputs(members) or (members if len(members) == 1 else [])
    if not inputs:
        found = ", ".join(member.stem for member in members[:12]) or "none"
        raise InputError(
            f"{file} has no array `x` (it has {found}). "
            "Save the inputs as `x` and the labels as `y`."
        )
    exact = [each for each in inputs if each.stem == "x"]
    return open_named(file, exact or inputs, members, rule, choice)


def _usually_named(file: Entry, member: Entry) -> Entry:
    """`np.savez(path, x, y)` numbers its arrays."""
    name = {"arr_0": "x", "arr_1": "y", "input": "x", "inputs": "x"}.get(member.stem)
    return ArrayEntry(file, name, read_array(member)) if name else member


def _samples(
    origin: object,
    file: Entry,
    siblings: Sequence[Entry],
    rule: Preprocessing | None,
    usual: Sequence[str],
) -> Samples:
    array = read_array(file)
    arrays = [each for each in siblings if each.suffix == ".npy" or is_idx(each)]
    key = _key(file)._replace(role="labels")
    files = sorted((each for each in arrays if _key(each) == key), key=lambda f: f.stem != "y")
    names = _read_names([each for each in arrays if each not in (file, *files[:1])], len(array))
    names = names or name_lists.names_beside(siblings)
    labels = _read_labels(files[0], names, origin, len(array), rule) if files else None
    if holds_events(array, rule):
        recording = recording_of_rows(origin, array)
        samples = FileSamples([file], lambda _: recording)
        return samples.labelled_as(labels) if labels and len(labels.labels) == 1 else samples
    return ArraySamples(origin, array, labels, rule, usual=usual)


def _read_labels(
    file: Entry, names: tuple[str, ...], origin: object, most: int, rule: Preprocessing | None
) -> Labelling:
    """A small archive can hold gigabytes of labels, so they are counted first and read in parts."""
    array = read_array(file)
    count = len(array) if len(array.shape) == 2 else math.prod(array.shape)
    if count > most:
        raise miscounted(origin, most, count)
    if array.dtype.kind in "SUO":
        return by_text(file, read_text(file), names, rule)
    row = math.prod(array.shape[1:])
    if row * array.dtype.itemsize > 8 * MAX_CLASSES:
        raise InputError(f"{file} has {row:,} values for a sample. Give one class number.")
    rows = max(MAX_CLASSES // row, 1)
    starts = range(0, max(len(array), 1), rows)
    parts = [as_labels(array[at : at + rows], file) for at in starts]
    return by_place(np.concatenate(parts), names)


def _read_names(arrays: Sequence[Entry], samples: int) -> tuple[str, ...]:
    for file in (each for each in arrays if each.stem in name_lists.SURE_KEYS):
        try:
            return read_text(file)
        except InputError:
            if isinstance(file, ArrayEntry) or b"|O" not in file.head(64):
                raise
            log.warning("%s holds pickled names, which are not read. Save plain strings.", file)
    for file in (each for each in arrays if each.stem in name_lists.LIKELY_KEYS):
        with suppress(InputError):
            names = read_text(file) if read_array(file).dtype.kind in "SUO" else ()
            if name_lists.could_name_classes(names, samples):
                return names
    return ()


def read_text(file: Entry) -> tuple[str, ...]:
    array = read_array(file)
    count = math.prod(array.shape)
    if count > MAX_CLASSES or count * array.dtype.itemsize > _MAX_NAMES_BYTES:
        raise InputError(
            f"{file} is beyond the limit of {MAX_CLASSES:,} names in 64 MiB. Give numbers instead."
        )
    return _as_text(file, array[:].reshape(-1))


def _as_text(file: Entry, names: np.ndarray) -> tuple[str, ...]:
    if names.dtype.kind in "biuf":
        return tuple(map(str, names))
    if names.dtype.kind in "SO" and name_lists.is_text(names):
        return name_lists.by_label(names.tolist())
    if names.dtype.kind != "U":
        raise InputError(f"{file} holds values of type {names.dtype}. Give the classes' names.")
    # NumPy trusts each character's number.
    if names.view(f"{names.dtype.byteorder}u4").max(initial=0) > sys.maxunicode:
        raise damaged(file, "its names are not text")
    return tuple(names.tolist())
