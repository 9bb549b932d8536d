"""Reads a sweep file, and lists the designs that it describes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Literal

from bishop.sweeping import entries
from bishop.sweeping.axes import AUTO, OPTIONS, Axis, Values, expect_no_overlap, read_axes
from bishop.sweeping.entries import EnergyEntry, ModelEntry, TargetEntry
from bishop.sweeping.results import ACTIVITY, AREA, ENERGY, OBJECTIVES
from bishop_fpga.boards import Target
from bishop_fpga.estimate.area import FAMILIES as ESTIMATED_FAMILIES
from bishop_fpga.flow import FAMILIES
from bishop_hw.errors import InputError
from bishop_hw.toml_files import (
    Line,
    between,
    checked,
    listed,
    naming,
    read_toml,
    suggestion,
    table_of,
)

DEPTHS = ("estimate", "rtl", "synthesis", "routed")
MAX_POINTS = 10_000
MAX_SAMPLES = 256
USUAL_SCORED, MAX_SCORED = 1000, 100_000
_LABELLED = "models that each have a file and labelled data"
_SETTINGS = ("depth", "family", "samples", "accuracy_samples", "objectives")
_FILE = table_of(
    name=Line,
    depth=Literal[DEPTHS],
    family=Literal[tuple(FAMILIES)],
    samples=between(int, 1, MAX_SAMPLES),
    accuracy_samples=between(int, 1, MAX_SCORED),
    objectives=str | list[str],
    **dict.fromkeys(("models", "targets"), dict | list[dict]),
    **dict.fromkeys(("axes", "energy"), dict),
)


@dataclass(frozen=True, kw_only=True)
class Design:
    """A point, before it has figures."""

    model: ModelEntry | None
    entry: TargetEntry
    axes: Values
    options: Values
    """The compiler's, less those that are left to it."""
    target: Target | InputError
    """Or why its settings do not go together."""


@dataclass(frozen=True, kw_only=True)
class Spec:
    name: str
    depth: str
    family: str | None
    samples: int
    accuracy_samples: int = 0
    """None are scored unless the file asks."""
    objectives: list[str]
    models: list[ModelEntry]
    targets: list[TargetEntry]
    energy: EnergyEntry | None
    designs: list[Design]


def read_spec(path: Path) -> Spec:
    """Paths in the file start from its folder. Models and data are not opened yet."""
    values, folder = read_toml(path), path.parent
    with naming(path):
        checked(values, _FILE)
        _expect_none_misplaced(values)
        depth, family = values.get("depth", DEPTHS[0]), values.get("family")
        if depth in ("estimate", "rtl") and family not in (None, *ESTIMATED_FAMILIES):
            raise InputError(f"'family' is {family}, which has no estimates. Use depth synthesis.")
        targets = [entries.read_target(*each, folder) for each in entries.tables(values, "targets")]
        if not targets:
            raise InputError("'targets' is missing. Add [[targets]], with a board or a config.")
        models = [entries.read_model(*each, folder) for each in entries.tables(values, "models")]
        _expect_own_labels(targets)
        _expect_own_labels(models)
        if depth == "routed":
            _expect_boards(targets, family)
        if not models and (depth == "rtl" or "energy" in values):
            needy = "'energy'" if "energy" in values else "The 'depth' rtl"
            raise InputError(f"{needy} needs a model to run. Add [[models]].")
        energy = entries.read_energy(values["energy"], folder) if "energy" in values else None
        spec = Spec(
            name=values.get("name", path.stem),
            depth=depth,
            family=family,
            samples=values.get("samples", 1),
            objectives=["cycles", "luts"] if models else ["adds_per_cycle", "luts"],
            models=models,
            targets=targets,
            energy=energy,
            designs=_designs(models, targets, read_axes(values.get("axes", {}), "axes")),
        )
        objectives = _objectives(values, spec)
        scored = values.get("accuracy_samples", USUAL_SCORED * ("accuracy" in objectives))
        if scored and not _has_labels(spec):
            raise InputError(f"'accuracy_samples' needs {_LABELLED}. Remove it.")
        return replace(spec, objectives=objectives, accuracy_samples=scored)


def _has_labels(spec: Spec) -> bool:
    """A workload's weights are random, so its accuracy would mean nothing."""
    return bool(spec.models) and all(model.file for model in spec.models)


def _expect_none_misplaced(values: Values) -> None:
    """In TOML, a key that is typed below a table's heading is that table's."""
    for name, held in values.items():
        for inner in listed(held):
            for key in filter(inner.__contains__, _SETTINGS) if isinstance(inner, dict) else ():
                raise InputError(f"{key!r} is inside {name!r}. Move it above the first [table].")


def _expect_own_labels(named: Sequence[ModelEntry | TargetEntry]) -> None:
    owners: dict[str, str] = {}
    for each in named:
        if owners.setdefault(each.label, each.key) != each.key:
            raise InputError(
                f"{owners[each.label]!r} and {each.key!r} are both called {each.label!r}. "
                "Give one another label."
            )


def _expect_boards(targets: Sequence[TargetEntry], family: str | None) -> None:
    if family:
        raise InputError("A routed design has its board's family. Remove 'family'.")
    for target in targets:
        if not target.base.board:
            raise InputError(f"'{target.key}.config' cannot be routed. Give a board instead.")
        if not target.base.board.device.routable:
            raise InputError(f"No open tool routes '{target.key}.board'. Use depth synthesis.")


def _objectives(values: Values, spec: Spec) -> list[str]:
    chosen = list(dict.fromkeys(listed(values.get("objectives", spec.objectives))))
    if not chosen:
        raise InputError("'objectives' is empty. Give at least one figure.")
    ran, boards = bool(spec.models), all(target.base.board for target in spec.targets)
    needs = {
        **dict.fromkeys((*AREA, "adds_per_cycle"), (True, "")),
        **dict.fromkeys(ACTIVITY, (ran and spec.depth != "estimate", "models, run in RTL")),
        **dict.fromkeys(ENERGY, (spec.energy is not None, "an [energy] table")),
        "accuracy": (_has_labels(spec), _LABELLED),
        "cycles": (ran, "models"),
        "samples_per_second": (ran and boards, "models, and boards as targets"),
        "fmax_mhz": (spec.depth == "routed", "the depth routed"),
    }
    for name in chosen:
        if name not in OBJECTIVES:
            raise InputError(f"'objectives' has {name!r:.60}. {suggestion(name, OBJECTIVES)}")
        met, need = needs[name]
        if not met:
            raise InputError(f"'objectives' has {name}, which needs {need}. Choose another.")
    return chosen


def _designs(
    models: Sequence[ModelEntry], targets: Sequence[TargetEntry], shared: list[Axis]
) -> list[Design]:
    each_model = sum(prod(len(a.positions) for a in (*t.axes, *shared)) for t in targets)
    if (count := each_model * max(len(models), 1)) > MAX_POINTS:
        raise InputError(
            f"'models', 'targets' and 'axes' make {count:,} points, and the limit is "
            f"{MAX_POINTS:,}. Shorten the axes, or split the sweep."
        )
    return [
        design
        for model in models or (None,)
        for target in targets
        for design in _grid(model, target, [*target.axes, *shared])
    ]


def _grid(model: ModelEntry | None, entry: TargetEntry, axes: list[Axis]) -> list[Design]:
    fixed = [Axis(f"{each.key}.settings", [each.settings]) for each in (model, entry) if each]
    expect_no_overlap([*fixed, *axes])
    for axis in () if model else (*fixed, *axes):
        for name in filter(OPTIONS.__contains__, axis.names):
            raise InputError(f"{axis.key!r} sets {name}, which needs a model. Add [[models]].")
    for axis in (*fixed, *axes) if entry.base.board else ():
        if "memory_latency" in axis.names:
            raise InputError(
                f"{axis.key!r} sets memory_latency, and the board of {entry.key!r} has its own "
                "memory. Set it only for targets that are configs."
            )
    designs = [_design(model, entry, place) for place in _places(axes)]
    if all(isinstance(design.target, InputError) for design in designs):
        raise InputError(f"No point of {entry.key!r} can be built. {designs[0].target}")
    return designs


def _places(axes: Sequence[Axis]) -> Iterator[Values]:
    for positions in product(*(axis.positions for axis in axes)):
        yield {name: value for position in positions for name, value in position.items()}


def _design(model: ModelEntry | None, entry: TargetEntry, place: Values) -> Design:
    values = (model.settings if model else {}) | entry.settings | place
    options = {name: values[name] for name in OPTIONS if values.get(name, AUTO) != AUTO}
    config, board = entry.base
    target: Target | InputError
    try:
        config = config.with_settings({k: v for k, v in values.items() if k not in OPTIONS})
        target = Target(config, board and replace(board, config=config))
    except InputError as error:
        target = error
    return Design(model=model, entry=entry, axes=place, options=options, target=target)
