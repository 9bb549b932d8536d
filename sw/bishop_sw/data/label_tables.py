"""A folder whose files get their labels from a table, such as `labels.csv`."""

import logging
import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from bishop_hw.errors import InputError
from bishop_sw.data import folders
from bishop_sw.data.classes import by_name, listing
from bishop_sw.data.delimited import TEXT_SUFFIXES, number_in, read_table, tidy
from bishop_sw.data.events.text import holds_events
from bishop_sw.data.files import read_sample
from bishop_sw.data.preprocessing import Preprocessing
from bishop_sw.data.samples import FileSamples, Samples
from bishop_sw.data.splits import SPLITS, SplitChoice
from bishop_sw.data.storage import Entry

log = logging.getLogger(__name__)

_TABLE_NAME = re.compile(
    rf"_?(?:(?P<before>{'|'.join(SPLITS)})[-_ ]?)?"
    rf"(?:labels?|metadata|annotations|classes)?(?:[-_ ](?P<after>{'|'.join(SPLITS)}))?"
)
_LABEL_HEADINGS = (
    r"(label|class|category|target)_?(name|str)",
    r"(label|class|category|target|y)s?|classes",
    r"(label|class|category|target)_?(id|idx|index|num|number)",
)
_FILE_HEADING = re.compile(r"(image|img|file)?_?(name|path|file|filename|id)?")
_FILE_NAME = re.compile(r"\w\.[a-z]\w{2,5}$", re.IGNORECASE)
_PROBED_ROWS = 10_000


class _Row(NamedTuple):
    file: Entry
    label: str
    split: str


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
    if not (tables := [table for table in tables if not holds_events(table)]):
        return None
    below = [f for f in folders.walk(folder) if f.suffix in folders.SAMPLE_SUFFIXES]
    paths = set(map(str, tables))
    below = [file for file in below if str(file) not in paths]
    files = _Files(below)
    rows = [row for table in tables for row in _read_rows(table, files)]
    if not rows or _repeat_the_folders(rows):
        return None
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
    if "" in splits:  # what the table leaves out is still a sample
        chosen = folders.choose_samples(folder, below, rule)
        labels = {file: labels.get(file, "") for file in below if file in chosen or file in labels}
    labelling = by_name(folder, list(labels.values()), rule, (row.label for row in rows))
    return FileSamples(list(labels), partial(read_sample, rule=rule)).labelled_as(labelling)


def _repeat_the_folders(rows: list[_Row]) -> bool:
    pairs = {(str(row.file).split("/")[-2:][0], row.label) for row in rows}
    return all(1 < len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))


def _read_rows(table: Entry, files: _Files) -> list[_Row]:
    """Empty if the table lists no files."""
    lines = list(read_table(table, 2))
    probed = [cells for _, cells in lines[:_PROBED_ROWS]]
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
    of_label = _label_columns(table, heading, others, probed[start:])
    name = _TABLE_NAME.fullmatch(table.stem)
    assert name
    rows, absent = [], []
    for number, cells in lines[start:] if of_label else ():
        cells += [""] * (max(len(heading), width) - len(cells))
        split = cells[of_split].lower() if of_split is not None else name["before"] or name["after"]
        split = SPLITS.get(split, split or "")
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
        rows.append(_Row(found[0], _as_name(label), split))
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


def _label_columns(
    table: Entry, heading: list[str], others: list[int], rows: list[list[str]]
) -> list[int]:
    """The one that has the labels, or one for each class."""
    others = [column for column in others if not heading or heading[column]]
    for pattern in _LABEL_HEADINGS if heading else ():
        if named := [column for column in others if re.fullmatch(pattern, heading[column])]:
            return named[:1]
    marks = {cells[column] for cells in rows for column in others if column < len(cells)}
    if len(others) <= 1 or (heading and marks == {"0", "1"}):
        return others
    log.warning("%s is not used: several columns could be its labels. Head one `label`.", table)
    return []
