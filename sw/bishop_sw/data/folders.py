"""Which files of a folder are samples, and which classes they belong to."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from bishop_hw.errors import InputError
from bishop_sw.data.delimited import TEXT_SUFFIXES
from bishop_sw.data.events import text
from bishop_sw.data.events.formats import EVENT_SUFFIXES
from bishop_sw.data.files import ARRAY_SUFFIXES, read_sample
from bishop_sw.data.images import IMAGE_SUFFIXES
from bishop_sw.data.preprocessing import Preprocessing
from bishop_sw.data.samples import FileSamples, Samples
from bishop_sw.data.splits import SPLITS, SplitChoice
from bishop_sw.data.storage import Entry

log = logging.getLogger(__name__)

MAX_DEPTH = 16
SAMPLE_SUFFIXES = IMAGE_SUFFIXES | EVENT_SUFFIXES | ARRAY_SUFFIXES
_CIFAR10_DVS_NAME = re.compile(r"cifar10_[a-z]+_\d+")
_NUMBER = re.compile(r"[0-9]{1,5}")


def walk(folder: Entry, depth: int = 0) -> Iterator[Entry]:
    """Every file under `folder`, in the order of their paths."""
    expect_shallow(folder, depth)
    for child in folder.children():
        yield from walk(child, depth + 1) if child.is_folder else (child,)


def expect_shallow(folder: Entry, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise InputError(
            f"{folder} is beyond the limit of {MAX_DEPTH} nested folders. "
            "Remove any link that leads in a circle."
        )


def find_splits(files: Sequence[Entry], subfolders: Sequence[Entry]) -> dict[str, Entry]:
    containers = [file for file in files if file.suffix in {".zip", *ARRAY_SUFFIXES}]
    splits = {SPLITS[each.stem]: each for each in (*containers, *subfolders) if each.stem in SPLITS}
    if len(splits) == 1 and len(subfolders) > 1:
        # Among other folders, a lone `train` of plain files is a class, as in CIFAR-100.
        (lone,) = splits.values()
        if lone.is_folder and not any(child.is_folder for child in lone.children()):
            return {}
    return splits


def choose_samples(
    origin: object, files: Sequence[Entry], rule: Preprocessing | None
) -> set[Entry]:
    """The samples among `files`: pictures, or events and arrays, whichever there are more of."""
    events = {file for file in files if file.suffix in EVENT_SUFFIXES}
    suffixes = Counter(file.suffix for file in files if file.suffix in SAMPLE_SUFFIXES)
    # Notes and lists of labels share their suffixes with events. Among many such files, though,
    # one that cannot be read is an error and no stray.
    usual = [s for s, count in suffixes.items() if count > suffixes.total() / 2 and s != ".txt"]
    doubtful = TEXT_SUFFIXES.difference(usual)
    arrays = {file for file in files if file.suffix in ARRAY_SUFFIXES}
    pictures = {file for file in files if file.suffix in IMAGE_SUFFIXES}
    if rule and rule.kind == "image" and (pictures or arrays):
        events = set()
    events = {file for file in events if file.suffix not in doubtful or text.holds_events(file)}
    if rule and rule.kind == "events" and (events or arrays):
        pictures = set()
    chosen = max(pictures, events | arrays, key=len)
    strays = [file for file in files if file not in chosen]
    if chosen and strays:
        names = ", ".join(file.name for file in strays[:3]) + (", ..." if strays[3:] else "")
        log.warning("%s: skipped %d file(s) that are not samples: %s", origin, len(strays), names)
    return chosen


def only_notes(files: Sequence[Entry]) -> bool:
    return not any(
        text.holds_events(file) if file.suffix in TEXT_SUFFIXES else file.suffix in SAMPLE_SUFFIXES
        for file in files
    )


def open_classes(
    folder: Entry,
    classes: dict[str, list[Entry]],
    all_names: set[str],
    rule: Preprocessing | None,
    choice: SplitChoice,
) -> Samples:
    """`all_names` has the class folders of every split, so that the splits agree on the labels."""
    if all(_CIFAR10_DVS_NAME.fullmatch(f.stem) for files in classes.values() for f in files):
        classes = choice.pick(folder, _cifar10_dvs_splits(classes)) if not all_names else classes
    else:
        choice.expect_none(folder)
    names = _class_names(folder, all_names | classes.keys(), rule)
    numbers = {name: label for label, name in enumerate(names)}
    labels = [numbers[name] if names else int(name) for name in classes for _ in classes[name]]
    files = [file for files in classes.values() for file in files]
    return FileSamples(files, partial(read_sample, rule=rule), labels, names)


def names_a_class(name: str, rule: Preprocessing | None) -> bool:
    return bool(_NUMBER.fullmatch(name)) or (rule is not None and name in rule.class_names)


def _class_names(folder: Entry, found: set[str], rule: Preprocessing | None) -> tuple[str, ...]:
    """In the order of their labels; empty if the folders' names are the labels."""
    if rule and found <= set(rule.class_names):
        return rule.class_names
    if all(map(_NUMBER.fullmatch, found)):
        if sorted(found) != sorted(found, key=int):
            log.warning(
                "%s: each folder's number is its label. Loaders that sort folders as text put 10 "
                "before 2; for a model trained so, renumber the folders to match.",
                folder,
            )
        return ()
    if rule and rule.class_names:
        unknown = min(found.difference(rule.class_names))
        log.warning("%s: the model has no class %r, so labels follow the folders.", folder, unknown)
    return tuple(sorted(found))


def _cifar10_dvs_splits(classes: dict[str, list[Entry]]) -> dict[str, dict[str, list[Entry]]]:
    """The set comes unsplit. By convention, the first nine tenths of each class train."""
    cuts = {name: -(-9 * len(files) // 10) for name, files in classes.items()}
    return {
        "train": {name: files[: cuts[name]] for name, files in classes.items()},
        "test": {name: files[cuts[name] :] for name, files in classes.items()},
    }
