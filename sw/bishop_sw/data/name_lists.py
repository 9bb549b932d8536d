"""The many ways in which data lists the names of its classes."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from numbers import Integral
from typing import Any

import webencodings

from bishop_hw.errors import InputError
from bishop_sw.data.delimited import read_lines, tidy
from bishop_sw.data.samples import MAX_CLASSES
from bishop_sw.data.storage import Entry

SURE_KEYS = ("class_to_idx", "classes", "class_names", "classnames", "label_names", "target_names")
LIKELY_KEYS = (
    *("idx_to_class", "id2label", "label2id", "label_to_idx", "label_map", "class_indices"),
    *("classes_", "list_classes", "class_list", "class_labels", "categories", "category_names"),
    *("names", "labels"),
)
"""These may as well hold something of each sample, so `could_name_classes` must agree."""

_NUMBERED_LINE = re.compile(r"([0-9]{1,6})[\s,:]+(\S.*)")


def as_name(value: Any) -> str:
    return webencodings.decode(value, "utf-8")[0] if isinstance(value, bytes) else str(value)


def by_label(names: Iterable[Any]) -> tuple[str, ...]:
    """From a list, or a dictionary from names to labels or back. A gap is named by its number."""
    if not isinstance(names, Mapping):
        return tuple(map(as_name, names))
    if all(isinstance(each, Integral) for each in names.values()):
        names = {label: name for name, label in names.items()}
    if not all(re.fullmatch("-?[0-9]{1,9}", str(label)) for label in names):
        return tuple(map(as_name, names.values()))
    named = {int(label): name for label, name in names.items()}
    count = min(max(named, default=-1) + 1, MAX_CLASSES)
    return tuple(as_name(named.get(label, label)) for label in range(count))


def is_text(names: Iterable[Any]) -> bool:
    """Whether it is a list of strings, or a dictionary that gives each string its own number."""
    if not isinstance(names, Mapping):
        return all(isinstance(each, str | bytes) for each in names)
    if all(isinstance(each, Integral) for each in names.values()):
        return is_text(names.keys()) and len(set(names.values())) == len(names)
    return is_text(names.values()) and all(isinstance(each, str | Integral) for each in names)


def could_name_classes(names: Sequence[str], samples: int | None) -> bool:
    return 1 < len(set(names)) == len(names) != samples


def is_name_file(file: Entry) -> bool:
    return file.suffix in (".txt", ".names") and file.stem in SURE_KEYS


def names_beside(files: Iterable[Entry]) -> tuple[str, ...]:
    """From a `classes.txt` among `files`: a name on each line, perhaps after its label."""
    for file in filter(is_name_file, files):
        lines = (line.replace("\t", " ") for line in read_lines(file))
        names = list(islice(filter(None, map(tidy, lines)), MAX_CLASSES + 1))
        if len(names) > MAX_CLASSES:
            raise InputError(f"{file} is beyond the limit of {MAX_CLASSES:,} names. Remove it.")
        numbered = [found for name in names if (found := _NUMBERED_LINE.fullmatch(name))]
        whole = len(numbered) == len(names)
        return by_label({found[1]: found[2] for found in numbered} if whole else names)
    return ()
