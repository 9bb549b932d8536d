"""The sections of the page, in their order. Each module makes the exhibit of one file."""

from collections.abc import Callable, Mapping
from itertools import islice
from typing import TypeVar

from bishop.reporting.folder import Holdings
from bishop.reporting.measurement import Compiled
from bishop.reporting.parts import Exhibit, Section
from bishop.reporting.sections import (
    accuracy,
    activity,
    area,
    cycles,
    energy,
    roofline,
    sweep,
    timeline,
    timing,
    tokens,
)

MOST_FILES = 6
"""In one section."""

_ROUTE = "bishop synth --board BOARD -o DIR/bitstream"
_COMPILE = "bishop compile MODEL TARGET --calibrate DATA {}-o DIR/net.program"
_SWEEP = "bishop sweep SPEC.toml -o DIR/sweep"
_ENERGY = "bishop energy PROGRAM --data DATA --liberty FILE --sram MACROS -o DIR/energy.json"
_MEASURE = "bishop report DIR --data DATA"

Held = TypeVar("Held")


def sections_of(held: Holdings) -> list[Section]:
    measured = held.measurements
    measure = _MEASURE if held.programs else f"{_COMPILE.format('')}\n{_MEASURE}"
    labelled = measure.replace("--data DATA", "--data LABELLED_DATA")
    prune = f"{_COMPILE.format('--keep RATIO ')}\n{_MEASURE}"

    def of_activity(file: str, program: Compiled) -> Exhibit | None:
        return activity.exhibit(file, program, measured.get(file))

    return [
        _section("Area", "Area per unit", _ROUTE, held.builds, area.exhibit),
        _section("Timing", "The critical path", _ROUTE, held.builds, timing.exhibit),
        _section("Energy", "Energy per unit", _ENERGY, held.energies, energy.exhibit),
        _section("Cycles", "Cycles and stalls", measure, measured, cycles.exhibit),
        _section("Timeline", "Timeline of the units", measure, measured, timeline.exhibit),
        _section("Roofline", "Roofline", measure, measured, roofline.exhibit),
        _section("Activity", "Bundle activity and the split", measure, held.programs, of_activity),
        _section("Accuracy", "Float and integer accuracy", labelled, measured, accuracy.exhibit),
        _section("Tokens", "Tokens that pruning kept", prune, measured, tokens.exhibit),
        _section("Sweep", "Pareto front of a sweep", _SWEEP, held.sweeps, sweep.exhibit),
    ]


def _section(
    name: str,
    title: str,
    command: str,
    files: Mapping[str, Held],
    exhibit: Callable[[str, Held], Exhibit | None],
) -> Section:
    found = filter(None, (exhibit(file, contents) for file, contents in files.items()))
    shown = list(islice(found, MOST_FILES))
    return Section(name, title, command, shown, crowded_out=[each.file for each in found])
