"""From whatever the user names to a data set."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from bishop_hw.errors import InputError
from bishop_sw.data import classes, folders, gestures
from bishop_sw.data.arrays import is_idx, named_inputs, open_named
from bishop_sw.data.cifar import batch_split, open_cifar_folder
from bishop_sw.data.dataset import Dataset
from bishop_sw.data.files import open_collection, read_sample
from bishop_sw.data.hdf5 import HDF5_SUFFIXES
from bishop_sw.data.in_memory import open_object
from bishop_sw.data.label_tables import open_listed, open_table
from bishop_sw.data.preprocessing import Kind, Preprocessing
from bishop_sw.data.samples import FileSamples, Samples, join
from bishop_sw.data.splits import SplitChoice
from bishop_sw.data.storage import DiskEntry, Entry, open_zip
from bishop_sw.data.tensors import ShapeError

log = logging.getLogger(__name__)


def open_dataset(
    source: Any,
    preprocessing: Preprocessing | None = None,
    *,
    split: str | None = None,
    default_split: str = "test",
    limit: int | None = None,
    learning: bool = False,
) -> Dataset:
    """Open a path, a list of paths, an array, a pair of arrays `(x, y)`, a Dataset or a loader.

    Samples are fitted to `preprocessing`; without one, they keep the data's own shape. `split` must
    exist, while `default_split` applies only to data that has splits. `limit` keeps the first
    samples, or from class folders the first of each class. A model that is `learning` takes
    the data's classes if they are not its own.
    """
    if limit is not None and limit < 1:
        raise InputError(f"The limit is {limit}. Give 1 or more.")
    if isinstance(source, Dataset) and source.preprocessing == preprocessing:
        return source.limited(limit)
    choice = SplitChoice(split, default_split)
    paths = source if isinstance(source, list | tuple) else [source]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        origin = str(paths[0]) if len(paths) == 1 else f"The list from {paths[0]} on"
        entries = [_existing(path) for path in paths]
        listed = open_table(entries[0], preprocessing, choice) if len(entries) == 1 else None
        samples = _Finder(preprocessing, choice).open_all(entries) if listed is None else listed
    else:
        origin = f"The {type(source).__name__}"
        choice.expect_none(origin)
        samples = open_object(source, preprocessing, limit)
    if not len(samples):
        raise InputError(f"{origin} holds no samples. Give data with at least one.")
    classes.align(origin, samples, preprocessing.class_names if preprocessing else (), learning)
    return Dataset(origin, samples, preprocessing, limit)


def shape_of_features(source: Any, kind: Kind, **choice: Any) -> Preprocessing:
    """For the shape that the samples of labelled data have."""
    rule = Preprocessing.for_shape(kind, (1, 1) if kind == "sequence" else (1,))
    try:
        open_dataset(source, rule, **choice)
    except ShapeError as error:
        return Preprocessing.for_shape(kind, error.shape)
    return rule


def _existing(path: str | os.PathLike[str]) -> DiskEntry:
    path = os.path.expanduser(path)  # noqa: PTH111 (this one never raises)
    entry = DiskEntry(Path(path))
    if not (os.path.isfile(path) or os.path.isdir(path)):  # noqa: PTH112, PTH113 (these never raise)
        raise InputError(f"There is no file or folder {entry}. Check the path.")
    return entry


@dataclass(frozen=True)
class _Finder:
    """Works out what files and folders hold, on the way down to their samples."""

    rule: Preprocessing | None
    choice: SplitChoice
    class_folders: frozenset[str] = frozenset()
    """Of all the splits, once one of them is chosen."""
    depth: int = 0

    def open_all(self, entries: Sequence[Entry]) -> Samples:
        opened = [(entry, self._open(entry)) for entry in entries]
        parts: list[Samples] = []
        for single, run in groupby(opened, key=lambda pair: pair[1] is None):
            files, collections = zip(*run, strict=True)
            reader = partial(read_sample, rule=self.rule)
            parts += [FileSamples(files, reader)] if single else collections
        return join(parts)

    def _open(self, entry: Entry) -> Samples | None:
        if entry.is_folder:
            return self._open_folder(entry)
        if entry.suffix == ".zip":
            return self._open_folder(open_zip(entry))
        if is_idx(entry) and isinstance(entry, DiskEntry) and named_inputs([entry]):
            siblings = DiskEntry(Path(entry.path).parent).children()
            return open_named(entry, [entry], siblings, self.rule, self.choice)
        if entry.suffix == ".aedat" and isinstance(entry, DiskEntry):
            table = DiskEntry(f"{entry.path.rpartition('.')[0]}_labels.csv")
            if Path(table.path).is_file():
                return gestures.open_gestures(entry, {entry: table}, [], self.rule, self.choice)
        samples = open_collection(entry, self.rule, self.choice)
        if samples is not None and len(samples) == 1 and entry.suffix in {".npz", *HDF5_SUFFIXES}:
            # Thousands of such files must not each hold an unpacked copy open.
            reader = partial(read_sample, rule=self.rule, choice=self.choice)
            return FileSamples([entry], reader).labelled_as(samples.labelling())
        return samples

    def _open_folder(self, folder: Entry) -> Samples:
        folders.expect_shallow(folder, self.depth)
        children = folder.children()
        subfolders = [child for child in children if child.is_folder]
        files = [child for child in children if not child.is_folder]
        if any(map(batch_split, files)):
            return open_cifar_folder(folder, files, self.choice)
        if inputs := named_inputs(files):
            return open_named(folder, inputs, files, self.rule, self.choice)
        if recordings := gestures.labelled_recordings(files):
            return gestures.open_gestures(folder, recordings, files, self.rule, self.choice)
        if form := folders.spikingjelly_form(folder, subfolders, self.rule):
            return replace(self, depth=self.depth + 1)._open_folder(form)
        if (listed := open_listed(folder, files, self.rule, self.choice)) is not None:
            return listed
        if splits := folders.find_splits(files, subfolders):
            return self._open_split(folder, splits)
        if len(subfolders) == 1 and not self._is_class(subfolders[0]) and folders.only_notes(files):
            return replace(self, depth=self.depth + 1)._open_folder(subfolders[0])
        return self._open_files(folder, files, subfolders)

    def _is_class(self, folder: Entry) -> bool:
        """Otherwise a lone folder is only a wrapper, as archives have."""
        return folder.name in self.class_folders or folders.names_a_class(folder.name, self.rule)

    def _open_split(self, folder: Entry, splits: dict[str, Entry]) -> Samples:
        chosen = self.choice.pick(folder, splits)
        parents = (split for split in splits.values() if split.is_folder)
        subfolders = [[c.name for c in each.children() if c.is_folder] for each in parents]
        names = frozenset(name for group in subfolders if len(group) > 1 for name in group)
        return _Finder(self.rule, SplitChoice(), names, self.depth + 1).open_all([chosen])

    def _open_files(self, folder: Entry, loose: list[Entry], subfolders: list[Entry]) -> Samples:
        below = {subfolder.name: list(folders.walk(subfolder)) for subfolder in subfolders}
        everything = loose + [file for files in below.values() for file in files]
        chosen = folders.choose_samples(folder, everything, self.rule)
        if not chosen:
            raise InputError(
                f"{folder} holds no pictures, arrays or event recordings. "
                "Give the folder that has them, or has one folder of them for each class."
            )
        loose = [file for file in loose if file in chosen]
        by_class = {
            name: [file for file in files if file in chosen] for name, files in below.items()
        }
        if len(loose) == len(chosen):
            self.choice.expect_none(folder)
            return self.open_all(loose)
        if len(loose) > len(chosen) / 2:
            raise InputError(
                f"{folder} is ambiguous: it has samples both in folders and, as {loose[0].name}, "
                "outside them. Move each into a class folder, or name the files themselves."
            )
        if loose:
            log.warning("%s: skipped %d file(s) outside the class folders.", folder, len(loose))
        by_class = {name: files for name, files in by_class.items() if files}
        return folders.open_classes(
            folder, by_class, set(self.class_folders), self.rule, self.choice
        )
