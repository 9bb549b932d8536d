"""A folder whose files get their labels from a table, such as `labels.csv`."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bishop_hw.errors import InputError
from bishop_sw.data import folders
from bishop_sw.data.classes import NUMBER, by_name, by_place, by_text, listing, match_names
from bishop_sw.data.delimited import TEXT_SUFFIXES, number_in, read_table, tidy
from bishop_sw.data.events.text import holds_events
from bishop_sw.data.files import read_sample
from bishop_sw.data.name_lists import by_label, is_name_file, names_beside
from bishop_sw.data.preprocessing import Preprocessing
from bishop_sw.data.samples import UNLABELLED, FileSamples, Labelling, Samples, as_labels
from bishop_sw.data.splits import SPLITS, SplitChoice
from bishop_sw.data.storage import DiskEntry, Entry

log = logging.getLogger(__name__)

_SPLIT = "|".join(SPLITS)
_TABLE_NAME = re.compile(
    rf"_?(?:(?P<before>{_SPLIT})[-_ ]?)?"
    rf"(?:labels?|metadata|annotations?|classes|ground_?truth|set)?(?:[-_ ](?P<after>{_SPLIT}))?"
)
_SPLIT_FOLDER = re.compile(rf"(?<![a-z])({_SPLIT})(?![a-z])")
_LABEL_HEADINGS = (
    r"(label|class|category|target)_?(name|str)",
    r"(label|class|category|target|y)s?|classes",
    r"(label|class|category|target)_?(id|idx|index|num|number)",
)
_CLASS_HEADING = re.compile("label|class|categor|target|name")
_FILE_HEADING = re.compile(r"(image|img|file)?_?(name|path|file|filename|id)?")
_FILE_NAME = re.compile(r"\w\.[a-z]\w{2,5}$", re.IGNORECASE)
_HEAD_ROWS, _PROBED_ROWS = 20, 10_000


class _Row(NamedTuple):
    file: Entry
    label: str
    split: str
    number: int | None
    """Of its class, if the table has that beside the name."""


class _Files:
    """Finds a file by as much of its path as a table gives, with or without its suffix."""

    def __init__(self, files: Sequence[Entry]) -> None:
        self._by_name: dict[str, list[Entry]] = defaultdict(list)
        for file in files:
            for name in {file.name.lower(), file.stem}:
                self._by_name[tidy(name)].append(file)

    def named(self, cell: str, split: str = "") -> list[Entry]:
        parts = cell.replace("\\", "/").split("/")
        found = self._by_name.get(parts[-1].lower(), [])

        def likeness(file: Entry) -> tuple[int, bool, int]:
            path = tidy(str(file)).split("/")
            shared = sum(a == b for a, b in zip(parts[::-1], path[::-1], strict=False))
            return shared, split in (SPLITS.get(part.lower()) for part in path[-3:]), -len(path)

        best = max(map(likeness, found), default=None) if found[1:] else None
        return [file for file in found if best is None or likeness(file) == best]


def open_listed(
    folder: Entry, loose: Sequence[Entry], rule: Preprocessing | None, choice: SplitChoice
) -> Samples | None:
    """None if no table among `loose` says more than the folders do."""
    tables = [f for f in loose if f.suffix in TEXT_SUFFIXES and _TABLE_NAME.fullmatch(f.stem)]
    tables = [table for table in tables if not (is_name_file(table) or holds_events(table))]
    return _open(folder, tables, rule, choice, named=False) if tables else None


def open_table(table: DiskEntry, rule: Preprocessing | None, choice: SplitChoice) -> Samples | None:
    """The files that a table of any name lists, from its own folder on. None if it lists none."""
    if table.is_folder or table.suffix not in TEXT_SUFFIXES or holds_events(table):
        return None
    # A table of events with a fault must be refused as that, and with no walk of its folder.
    cells = [cell for _, row in islice(read_table(table, 2), _HEAD_ROWS) for cell in row]
    if not (_TABLE_NAME.fullmatch(table.stem) or any(map(_FILE_NAME.search, cells))):
        return None
    return _open(DiskEntry(Path(table.path).parent), [table], rule, choice, named=True)


def _open(
    folder: Entry, tables: list[Entry], rule: Preprocessing | None, choice: SplitChoice, named: bool
) -> Samples | None:
    """A table that the user `named` also tells which files are the samples."""
    below = [f for f in folders.walk(folder) if f.suffix in folders.SAMPLE_SUFFIXES]
    paths = set(map(str, tables))
    below = [file for file in below if str(file) not in paths and not is_name_file(file)]
    files = _Files(below)
    homes = set() if named else _possible_classes(folder, below)
    if homes and rule and len(match_names(homes, rule.class_names)) == len(homes):
        return None
    rows = [row for t in tables for row in _read_rows(t, files, not homes or "label" in t.stem)]
    if not rows or (not named and _repeat_the_folders(rows)):
        return None
    if homes:
        log.warning("Took the labels from %s, and not from the folders beside it.", tables[0])
    splits: dict[str, list[_Row]] = defaultdict(list)
    for row in rows:
        splits[row.split].append(row)
    if "" in splits:
        choice.expect_none(folder)
    labels: dict[Entry, str] = {}
    for row in rows if "" in splits else choice.pick(folder, splits):
        if labels.setdefault(row.file, row.label) != row.label:
            raise InputError(
                f"{folder} lists {row.file.name} as {labels[row.file]!r} and as {row.label!r}. "
                "Give each file one label."
            )
    if "" in splits and not named:  # what the table leaves out is still a sample
        chosen = folders.choose_samples(folder, below, rule)
        labels = {file: labels.get(file, "") for file in below if file in chosen or file in labels}
    labelling = _labelling(folder, list(labels.values()), rows, rule)
    return FileSamples(list(labels), partial(read_sample, rule=rule)).labelled_as(labelling)


def _labelling(
    folder: Entry, labels: list[str], rows: list[_Row], rule: Preprocessing | None
) -> Labelling:
    """The model's names come first, and then the data's own numbers."""
    numbers = {row.label: row.number for row in rows if row.number is not None}
    order = by_label(numbers) or names_beside(folder.children())
    if order and all(NUMBER.fullmatch(label) for label in labels if label):
        values = np.array([float(label or UNLABELLED) for label in labels])
        return by_place(as_labels(values, folder), order)
    labelling = by_name(folder, labels, rule, (row.label for row in rows))
    return by_text(folder, labels, order, rule) if order and labelling.order_guessed else labelling


def _home(file: Entry) -> str:
    return str(file).split("/")[-2:][0]


def _possible_classes(folder: Entry, files: Sequence[Entry]) -> set[str]:
    """The names of the folders that hold `files`, if there are several besides the splits."""
    homes = {home for home in map(_home, files) if not _SPLIT_FOLDER.search(home.lower())}
    homes.discard(folder.name)
    return homes if len(homes) > 1 else set()


def _repeat_the_folders(rows: list[_Row]) -> bool:
    pairs = {(_home(row.file), row.label) for row in rows}
    return all(1 < len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))


def _read_rows(table: Entry, files: _Files, of_labels: bool) -> list[_Row]:
    """Empty if the table lists no files. If it is known to be `of_labels`, any heading will do."""
    lines = read_table(table, 2)
    head = list(islice(lines, _PROBED_ROWS))
    probed = [cells for _, cells in head]
    hits = [[c for c, cell in enumerate(cells) if files.named(cell)] for cells in probed]
    start = next((index for index, found in enumerate(hits) if found), None)
    if start is None:
        return []
    width = max(map(len, probed[start:]))
    # Above the first file that is there may be titles, the heading, and files that are not.
    top = next((index for index, cells in enumerate(probed) if len(cells) >= width), start)
    titles = probed[top] if top < start and not _is_row(probed[top]) else []
    heading, start = (
        [re.sub(r"\W+", "_", c.lower()) for c in titles],
        min(top + bool(titles), start),
    )

    def merit(column: int) -> tuple[bool, bool, int]:
        """Labels and row numbers may be the stems of files too."""
        cells = {
            cells[column] for cells, found in zip(probed, hits, strict=True) if column in found
        }
        titled = bool(heading and heading[column] and _FILE_HEADING.fullmatch(heading[column]))
        return any("." in cell for cell in cells), titled, len(cells)

    of_file = max(sorted({column for found in hits for column in found}), key=merit)
    of_split = next(
        (c for c, name in enumerate(heading) if name in ("split", "set", "subset")), None
    )
    others = [c for c in range(len(heading) or width) if c not in (of_file, of_split)]
    of_label = _label_columns(table, heading, others, probed[start:], of_labels)
    of_number = None
    if heading and len(of_label) == 1:
        of_label[0], of_number = _name_and_number(of_label[0], heading, others, probed[start:])
    name = _TABLE_NAME.fullmatch(table.stem)
    own_split = (name["before"] or name["after"] or "") if name else ""
    rows, absent = [], []
    for number, cells in chain(head[start:], lines) if of_label else ():
        cells += [""] * (max(len(heading), width) - len(cells))
        split = cells[of_split].lower() if of_split is not None else own_split
        split = SPLITS.get(split, split)
        found = files.named(cells[of_file], split)
        if not found:
            if cells != titles:  # joined tables repeat their heading
                absent.append(cells[of_file])
            continue
        if found[1:]:
            raise InputError(
                f"{table}, line {number}, lists {cells[of_file]!r}, which could be {found[0]} or "
                f"{found[1]}. Give its path from the table's folder."
            )
        if len(of_label) == 1:
            label = cells[of_label[0]]
        elif len(marked := [heading[c] for c in of_label if cells[c] == "1"]) == 1:
            label = marked[0]
        else:
            raise InputError(f"{table}, line {number}, marks {len(marked)} classes. Mark one.")
        numbered = of_number is not None and NUMBER.fullmatch(cells[of_number])
        place = int(float(numbered[0])) if numbered else None
        rows.append(_Row(found[0], _as_name(label), split, place))
    if absent:
        log.warning(
            "%s lists %d file(s) that are not there: %s", table, len(absent), listing(absent)
        )
    return rows


def _as_name(cell: str) -> str:
    """Empty for a missing value or a spreadsheet's error."""
    if (value := number_in(cell)) is not None and value == int(value) and "e" in cell.lower():
        return str(int(value))  # as np.savetxt writes it
    return "" if re.fullmatch(r"nan|#?n/a|#[a-z/0]+[!?]", cell.lower()) else cell


def _is_row(cells: list[str]) -> bool:
    """It has a file's name, or only numbers."""
    return any(map(_FILE_NAME.search, cells)) or all(map(str.isdecimal, cells))


def _name_and_number(
    column: int, heading: list[str], others: list[int], rows: list[list[str]]
) -> tuple[int, int | None]:
    """The columns of the two, if another gives the same classes as `column` in the other form."""
    for other in (each for each in others if _CLASS_HEADING.search(heading[each])):
        pairs = {(row[column], row[other]) for row in rows if len(row) > max(column, other)}
        sides = [set(side) for side in zip(*pairs, strict=True)]
        numeric = [all(map(NUMBER.fullmatch, side)) for side in sides]
        if sum(numeric) == 1 and all(len(side) == len(pairs) for side in sides):
            return (other, column) if numeric[0] else (column, other)
    return column, None


def _label_columns(
    table: Entry, heading: list[str], others: list[int], rows: list[list[str]], of_labels: bool
) -> list[int]:
    """The one that has the labels, or one for each class."""
    others = [column for column in others if not heading or heading[column]]
    for pattern in _LABEL_HEADINGS if heading else ():
        if named := [column for column in others if re.fullmatch(pattern, heading[column])]:
            return named[:1]
    if not of_labels:
        return []
    marks = {cells[column] for cells in rows for column in others if column < len(cells)}
    if len(others) <= 1 or (heading and marks == {"0", "1"}):
        return others
    log.warning("%s is not used: several columns could be its labels. Head one `label`.", table)
    return []
