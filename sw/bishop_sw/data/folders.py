"""Which files of a folder are samples, and which classes they belong to."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from bishop_hw.errors import InputError
from bishop_sw.data.classes import NUMBER, by_name, match_names
from bishop_sw.data.delimited import TEXT_SUFFIXES
from bishop_sw.data.events import text
from bishop_sw.data.events.formats import EVENT_SUFFIXES
from bishop_sw.data.files import ARRAY_SUFFIXES, read_sample
from bishop_sw.data.hdf5 import HDF5_SUFFIXES
from bishop_sw.data.images import IMAGE_SUFFIXES
from bishop_sw.data.preprocessing import Preprocessing
from bishop_sw.data.samples import FileSamples, Samples
from bishop_sw.data.splits import SPLITS, SplitChoice
from bishop_sw.data.storage import Entry

log = logging.getLogger(__name__)

MAX_DEPTH = 16
SAMPLE_SUFFIXES = IMAGE_SUFFIXES | EVENT_SUFFIXES | ARRAY_SUFFIXES
_CIFAR10_DVS_NAME = re.compile(r"cifar10_[a-z]+_\d+")
_TRIAL = re.compile(r"user\d\d_[a-z_]+")
_BINNED_FORM = re.compile(r"frames_number_\d+_split_by_\w+|duration_\d+")
_NAMED_SPLIT = re.compile(r"^(ibmgesture|shd_|ssc_)|\.h5$")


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
    # The unpacked one wins, where a download lies beside it.
    containers.sort(key=lambda file: file.suffix in HDF5_SUFFIXES and not file.gzipped)
    stems = ((_NAMED_SPLIT.sub("", each.stem), each) for each in (*containers, *subfolders))
    splits = {SPLITS[stem]: each for stem, each in stems if stem in SPLITS}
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
    if rule and rule.kind != "events" and (pictures or arrays):
        events = set()
    events = {file for file in events if file.suffix not in doubtful or text.holds_events(file)}
    if rule and rule.kind != "image" and (events or arrays):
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
    names = [name for name, files in classes.items() for _ in files]
    files = [file for files in classes.values() for file in files]
    if all(map(_TRIAL.fullmatch, classes)) and all(NUMBER.fullmatch(f.stem) for f in files):
        names, all_names = [file.stem for file in files], set()  # tonic's DVS128 Gesture
    labelling = by_name(folder, names, rule, all_names)
    return FileSamples(files, partial(read_sample, rule=rule)).labelled_as(labelling)


def names_a_class(name: str, rule: Preprocessing | None) -> bool:
    known = rule.class_names if rule else ()
    return bool(NUMBER.fullmatch(name) or _TRIAL.fullmatch(name) or match_names([name], known))


def spikingjelly_form(
    folder: Entry, subfolders: Sequence[Entry], rule: Preprocessing | None
) -> Entry | None:
    """SpikingJelly's root holds one data set in several forms. This is the one to read."""
    forms = {each.name: each for each in subfolders}
    binned = [name for name in forms if _BINNED_FORM.fullmatch(name)]
    wanted = binned if len(binned) == 1 else []
    if rule:
        by = "number" if rule.binning == "count" else "time"
        wanted = [f"frames_number_{rule.time_steps}_split_by_{by}"]
    unpacked = ["extract"] if binned or "download" in forms else []
    for name in filter(forms.__contains__, ("events_np", "events_h5", *wanted, *unpacked)):
        log.info("%s is a data root of SpikingJelly; reading its %s.", folder, name)
        return forms[name]
    if binned:
        raise InputError(
            f"{folder} is a data root of SpikingJelly with no events_np, and its frames may not "
            f"be binned as the model's are. Give one of its folders: {', '.join(binned)}."
        )
    return None


def _cifar10_dvs_splits(classes: dict[str, list[Entry]]) -> dict[str, dict[str, list[Entry]]]:
    """The set comes unsplit. By convention, the first nine tenths of each class train."""
    cuts = {name: -(-9 * len(files) // 10) for name, files in classes.items()}
    return {
        "train": {name: files[: cuts[name]] for name, files in classes.items()},
        "test": {name: files[cuts[name] :] for name, files in classes.items()},
    }
