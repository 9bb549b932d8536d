"""The tables of a sweep file that name things: its models, its targets and its cell library."""

import os
import re
from dataclasses import dataclass, field
from math import prod
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from bishop.sweeping.axes import OPTIONS, Axis, Values, describe, read_axes, read_values
from bishop_fpga.boards import Target, find_board
from bishop_hw.config import PRESETS, Config
from bishop_hw.errors import InputError
from bishop_hw.toml_files import Line, Number, checked, listed, naming, table_of

_RECIPE_LISTS = {
    **dict.fromkeys(("stem", "widths", "depths", "hidden", "image_size"), int | list[int]),
    **dict.fromkeys(("embeddings", "mixers"), str | list[str]),
}
_RECIPE: dict[str, Any] = {
    **dict.fromkeys(("width", "depth", "heads", "time_steps", "classes", "in_channels"), int),
    **dict.fromkeys(("mlp_ratio", "tau", "scale"), Number),
    "firing_rate": Annotated[float, Meta(gt=0, lt=1, description="a fraction between 0 and 1")],
    "samples": int,
    "seed": Annotated[int, Meta(ge=0, le=2**63 - 1, description="a whole number from 0")],
    **_RECIPE_LISTS,
}
_NOT_SIZES = ("firing_rate", "seed", "samples", "image_size")
_MODEL = table_of(
    label=Line, settings=dict, file=str, data=str, calibrate=str,
    workload=table_of("arch", arch=str, **_RECIPE),
)  # fmt: skip
_TARGET = table_of(label=Line, board=str, config=str, settings=dict, axes=dict)
_ENERGY = table_of("liberty", liberty=str, sram=str, clock_mhz=Number, dram_pj_per_byte=Number)


@dataclass(frozen=True, kw_only=True)
class ModelEntry:
    """Either a `file` with its `data`, or the arguments of `bishop.workload`."""

    key: str
    label: str
    settings: Values
    workload: Values = field(default_factory=dict)
    file: Path | None = None
    data: Path | None = None
    calibrate: Path | None = None


@dataclass(frozen=True, kw_only=True)
class TargetEntry:
    key: str
    label: str
    base: Target
    board_file: Path | None
    settings: Values
    axes: list[Axis]


@dataclass(frozen=True, kw_only=True)
class EnergyEntry:
    liberty: Path
    sram: Path | None
    clock_mhz: float | None
    dram_pj_per_byte: float


def read_model(table: Values, key: str, folder: Path) -> ModelEntry:
    checked(table, _MODEL, key)
    settings = read_values(table.get("settings", {}), f"{key}.settings", OPTIONS)
    if _either(table, key, "file", "workload") == "file":
        file, data = (_path(table, name, key, folder) for name in ("file", "data"))
        calibrate = _path(table, "calibrate", key, folder) if "calibrate" in table else data
        label = table.get("label") or " ".join([file.stem, *describe(settings)])
        return ModelEntry(
            key=key, label=label, settings=settings, file=file, data=data, calibrate=calibrate
        )
    for name in filter(table.__contains__, ("data", "calibrate")):
        raise InputError(f"A workload brings its own inputs. Remove '{key}.{name}'.")
    recipe = _recipe(table["workload"], f"{key}.workload")
    words = [recipe["arch"], *describe(recipe | settings)[1:]]
    label = table.get("label") or " ".join(words)
    return ModelEntry(key=key, label=label, settings=settings, workload=recipe)


def read_target(table: Values, key: str, folder: Path) -> TargetEntry:
    checked(table, _TARGET, key)
    kind = _either(table, key, "board", "config")
    text = table[kind]
    is_name = text in PRESETS if kind == "config" else not re.search(r"[./]", text)
    file = None if is_name else _located(text, folder)
    with naming(repr(f"{key}.{kind}")):
        board = find_board(file or text) if kind == "board" else None
        config = board.config if board else Config.load(file or text)
    settings = read_values(table.get("settings", {}), f"{key}.settings")
    words = [board.name if board else Path(text).stem, *describe(settings)]
    return TargetEntry(
        key=key,
        label=table.get("label") or " ".join(words),
        base=Target(config, board),
        board_file=file if board else None,
        settings=settings,
        axes=read_axes(table.get("axes", {}), f"{key}.axes"),
    )


def read_energy(table: Values, folder: Path) -> EnergyEntry:
    from bishop_fpga.asic.flow import check_clock
    from bishop_sim.energy.meter import DRAM_PJ_PER_BYTE, check_dram_cost

    checked(table, _ENERGY, "energy")
    entry = EnergyEntry(
        liberty=_path(table, "liberty", "energy", folder),
        sram=_path(table, "sram", "energy", folder) if "sram" in table else None,
        clock_mhz=table.get("clock_mhz"),
        dram_pj_per_byte=table.get("dram_pj_per_byte", DRAM_PJ_PER_BYTE),
    )
    with naming("'energy.clock_mhz'"):
        check_clock(entry.clock_mhz)
    with naming("'energy.dram_pj_per_byte'"):
        check_dram_cost(entry.dram_pj_per_byte)
    return entry


def _recipe(given: Values, key: str) -> Values:
    """Checked as `workload` will check it, but with no network built."""
    from bishop_sw.models import make_spec
    from bishop_sw.models.families import variant_of
    from bishop_sw.models.inputs import make_preprocessing
    from bishop_sw.workload import MAX_VALUES

    arch = given["arch"]
    with naming(repr(f"{key}.arch")):
        variant_of(arch)
    recipe: Values = {name: given[name] for name in _RECIPE if name in given}
    recipe |= {name: listed(given[name]) for name in _RECIPE_LISTS if name in given}
    sizes = {name: recipe[name] for name in recipe if name not in _NOT_SIZES}
    with naming(repr(key)):
        spec = make_spec(arch, **sizes)
    with naming(repr(f"{key}.image_size")):
        rule = make_preprocessing(spec, image_size=recipe.get("image_size"))
    most = MAX_VALUES // (spec.time_steps * prod(rule.shape[-3:]))
    if not 1 <= recipe.get("samples", 2) <= most:
        raise InputError(
            f"'{key}.samples' must be from 1 to {most} at this size. Change it, or lower "
            "image_size or time_steps."
        )
    return {"arch": arch, **recipe}


def _either(table: Values, key: str, first: str, second: str) -> str:
    if (first in table) == (second in table):
        raise InputError(f"{key!r} needs either {first!r} or {second!r}. Give one of the two.")
    return first if first in table else second


def _located(text: str, folder: Path) -> Path:
    return folder / (Path.home() / text[2:] if text.startswith("~/") else text)


def _path(table: Values, name: str, key: str, folder: Path) -> Path:
    if (text := table.get(name)) is None:
        raise InputError(f"The key '{key}.{name}' is missing. Add it.")
    if not (text and os.path.exists(path := _located(text, folder))):  # noqa: PTH110 (any name)
        raise InputError(
            f"'{key}.{name}' is {text!r}, which does not exist. Give a path from {folder}."
        )
    return path


def tables(table: Values, name: str) -> list[tuple[Values, str]]:
    """Those of an array of tables, each with its path in the file. A lone one counts too."""
    return [(each, f"{name}[{n}]") for n, each in enumerate(listed(table.get(name, [])))]
