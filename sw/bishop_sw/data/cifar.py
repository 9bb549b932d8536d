"""CIFAR-10 and CIFAR-100 batches, in their binary and their Python versions."""

import pickle
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import webencodings

from bishop_hw.errors import InputError
from bishop_sw.data.pickles import as_array, as_text, load_pickle
from bishop_sw.data.samples import Labels, Sample, Samples, as_labels, join
from bishop_sw.data.splits import SplitChoice
from bishop_sw.data.storage import Entry, StoredArray, cut_short, damaged, spool

_SHAPE = (3, 32, 32)
_PIXELS = 3 * 32 * 32
_BATCH_NAME = re.compile(r"(data_batch_\d+|train|test_batch|test)(\.bin)?")
_MAX_PICKLE_BYTES = 1 << 30


def batch_split(file: Entry) -> str | None:
    """The split of a file that is named as CIFAR names its batches."""
    if not _BATCH_NAME.fullmatch(file.name.lower()) or file.is_folder:
        return None
    # Anyone may name a file as CIFAR-100 does, so there the content decides.
    if "batch" not in file.stem and not (holds_batch(file) if file.suffix else is_pickle(file)):
        return None
    return "test" if file.stem.startswith("test") else "train"


def is_pickle(file: Entry) -> bool:
    return file.head(1) == pickle.PROTO


def holds_batch(file: Entry) -> bool:
    """Whether a .bin file has the size of a batch, and labels where a batch has them."""
    label_bytes = _label_bytes(file)
    records = file.head(64 * (_PIXELS + label_bytes))
    return bool(label_bytes) and max(records[:: _PIXELS + label_bytes]) < 10 * label_bytes


def _label_bytes(file: Entry) -> int:
    """CIFAR-10 has one; CIFAR-100 has a coarse label and a fine one. 0 if neither fits."""
    size = file.blob().size
    return next((count for count in (1, 2) if size and size % (_PIXELS + count) == 0), 0)


def open_cifar_folder(folder: Entry, files: Sequence[Entry], choice: SplitChoice) -> Samples:
    splits: dict[str, dict[str, Entry]] = {}
    for file in files:
        if split := batch_split(file):
            splits.setdefault(split, {})[file.stem] = file
    samples = join([CifarBatch(file) for file in choice.pick(folder, splits).values()])
    samples.class_names = _class_names(files)
    return samples


def _class_names(files: Sequence[Entry]) -> tuple[str, ...]:
    for file in files:
        if file.name in ("batches.meta.txt", "fine_label_names.txt"):
            return tuple(webencodings.decode(file.head(1 << 16), "utf-8")[0].split())
        if file.name in ("batches.meta", "meta"):
            meta = _unpickle(file)
            names = meta.get("label_names") or meta.get("fine_label_names")
            return tuple(map(as_text, names)) if isinstance(names, list | tuple) else ()
    return ()


class CifarBatch(Samples):
    def __init__(self, file: Entry) -> None:
        self._file = file
        self._records, self.labels = (_read_binary if file.suffix == ".bin" else _read_python)(file)

    def read(self, index: int) -> Sample:
        return self._records[index][-_PIXELS:].reshape(_SHAPE)

    def name(self, index: int) -> str:
        return f"{self._file}[{index}]"


def _read_binary(file: Entry) -> tuple[StoredArray, Labels]:
    blob, label_bytes = file.blob(), _label_bytes(file)
    if not label_bytes:
        raise cut_short(file, f"{blob.size:,} bytes are no whole number of CIFAR images")
    size = _PIXELS + label_bytes
    records = StoredArray(file, blob, np.dtype(np.uint8), (blob.size // size, size))
    blocks = (records[start : start + 1024] for start in range(0, len(records), 1024))
    labels = np.concatenate([block[:, label_bytes - 1].astype(np.int64) for block in blocks])
    if labels.max() >= 10**label_bytes:
        raise damaged(file, f"CIFAR-{10**label_bytes} has no label {labels.max()}")
    return records, labels


def _read_python(file: Entry) -> tuple[StoredArray, Labels]:
    batch = _unpickle(file)
    try:
        pixels = as_array(batch["data"])
        labels = as_labels(as_array(batch["labels" if "labels" in batch else "fine_labels"]), file)
        if pixels.dtype != np.uint8 or pixels.shape != (len(labels), _PIXELS):
            raise ValueError(f"{len(labels)} labels, and {pixels.dtype} data of {pixels.shape}")
    except Exception as error:  # the pickle chose every argument that NumPy is given
        raise InputError(
            f"{file} is not a CIFAR batch ({error}). Give one with `data` and `labels`."
        ) from error
    return StoredArray(file, spool([pixels.tobytes()], file), pixels.dtype, pixels.shape), labels


def _unpickle(file: Entry) -> dict[str, Any]:
    blob = file.blob()
    if blob.size > _MAX_PICKLE_BYTES:
        raise InputError(f"{file} is beyond the limit of 1 GiB for a pickle. Save it as .npz.")
    try:
        content = load_pickle(blob.read(0, blob.size))
        return {as_text(key): value for key, value in content.items()}
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{file} is cut short or is not a plain CIFAR batch: {error}. "
            "Download it again, or save the data as .npz."
        ) from error
