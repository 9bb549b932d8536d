"""Writes sweep.json and sweep.csv."""

import csv
import json
from pathlib import Path
from typing import Any

from bishop.sweeping.results import FORMAT_VERSION, OBJECTIVES, Point, Sweep
from bishop_hw.files import atomic_folder

JSON_FILE, CSV_FILE = "sweep.json", "sweep.csv"
_FIGURES = (*(name for name in OBJECTIVES if name != "accuracy"), "fits", "timing_met")
_FORMULA_STARTS = ("=", "+", "-", "@")


def write_results(sweep: Sweep, out: Path) -> None:
    rows = [_row(point, sweep.axes) for point in sweep.points]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    with atomic_folder(out) as folder:
        (folder / JSON_FILE).write_text(json.dumps(sweep.to_dict(), indent=1) + "\n", "utf-8")
        # A label may come from a file's name, which may not be UTF-8.
        with (folder / CSV_FILE).open("w", encoding="utf-8", errors="replace", newline="") as file:
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerow(columns)
            writer.writerows(
                [spreadsheet_cell(row.get(column)) for column in columns] for row in rows
            )


def _row(point: Point, axes: list[str]) -> dict[str, Any]:
    def taken(*names: str) -> dict[str, Any]:
        return {name: getattr(point, name) for name in names}

    units = (point.units or {}).items()
    return {
        "format_version": FORMAT_VERSION,
        **taken("index", "model", "target"),
        **{name: point.axes.get(name) for name in axes},
        **taken("status", "pareto", *_FIGURES, "error", "refused", "board", "family", "area_of"),
        **{f"{name}_source": point.sources.get(name) for name in _FIGURES},
        **(point.config or {}),
        **point.options,
        **{f"{unit}.{name}": count for unit, area in units for name, count in area.items()},
        **_scores("", point.accuracy, point.interval),
        **_scores("float_", point.float_accuracy, point.float_interval),
    }


def _scores(prefix: str, accuracy: float | None, interval: list[float] | None) -> dict[str, Any]:
    names = (f"{prefix}{name}" for name in ("accuracy", "interval_low", "interval_high"))
    return dict(zip(names, (accuracy, *interval), strict=True)) if interval else {}


def spreadsheet_cell(value: Any) -> Any:
    """A spreadsheet would run text that looks like a formula, so that gets an apostrophe."""
    if isinstance(value, bool | list):
        return json.dumps(value)
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
