"""From one file to the reader that understands it."""

from bishop_hw.errors import InputError
from bishop_sw.data.arrays import is_idx, open_array, open_npz
from bishop_sw.data.cifar import CifarBatch, batch_split, holds_batch, is_pickle
from bishop_sw.data.events import nmnist
from bishop_sw.data.events.formats import EVENT_SUFFIXES, open_recording
from bishop_sw.data.hdf5 import HDF5_SUFFIXES, open_hdf5
from bishop_sw.data.images import IMAGE_SUFFIXES, read_image
from bishop_sw.data.preprocessing import Preprocessing
from bishop_sw.data.samples import Sample, Samples
from bishop_sw.data.splits import SplitChoice
from bishop_sw.data.storage import Entry

ARRAY_SUFFIXES = HDF5_SUFFIXES | {".npy", ".npz"}
_PICKLE_SUFFIXES = ("", ".pkl", ".pickle", ".p")


def open_collection(file: Entry, rule: Preprocessing | None, choice: SplitChoice) -> Samples | None:
    """A file that can hold many samples; None for a picture or a recording."""
    if file.suffix == ".npz":
        return open_npz(file, rule, choice)
    if file.suffix in HDF5_SUFFIXES:
        return open_hdf5(file, rule, choice)
    choice.expect_none(file)
    if file.suffix == ".npy" or is_idx(file):
        return open_array(file, [], rule)
    if _is_cifar_batch(file, rule):
        return CifarBatch(file)
    if file.suffix in IMAGE_SUFFIXES | EVENT_SUFFIXES:
        return None
    if file.suffix in (".tar", ".tgz", ".7z", ".rar"):
        raise InputError(f"{file} is an archive, but no .zip. Unpack it, and give the folder.")
    raise InputError(
        f"{file} is of no known format. Give pictures, .npy, .npz, HDF5, IDX or CIFAR files, "
        "events as .bin, .aedat, .aedat4, .dat, .raw or .csv, or a folder or .zip of them."
    )


def _is_cifar_batch(file: Entry, rule: Preprocessing | None) -> bool:
    if batch_split(file):
        return True
    if file.suffix in _PICKLE_SUFFIXES:
        return is_pickle(file)
    if file.suffix != ".bin":
        return False
    return (rule.kind == "image" if rule else not nmnist.holds_events(file)) and holds_batch(file)


def read_sample(
    file: Entry, rule: Preprocessing | None, choice: SplitChoice | None = None
) -> Sample:
    """The one sample in `file`."""
    if file.suffix in IMAGE_SUFFIXES:
        return read_image(file)
    if file.suffix in EVENT_SUFFIXES:
        return open_recording(file)
    samples = open_collection(file, rule, choice or SplitChoice())
    assert samples is not None
    if len(samples) != 1:
        raise InputError(f"{file} holds {len(samples):,} samples. A class folder takes one a file.")
    return samples.read(0)
