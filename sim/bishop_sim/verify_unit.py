"""Checks one unit alone under cocotb, on the operands that a program's layers give it."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bishop_hw.errors import InputError
from bishop_hw.reprs import one_line
from bishop_hw.toml_files import suggestion
from bishop_sim.benches.cases import Case, Product
from bishop_sim.benches.layers import Layers
from bishop_sim.benches.run import check_unit, run_unit
from bishop_sim.waveform import Waveform
from bishop_sw.compiler import Program

USUAL_LAYERS = 6


@dataclass(frozen=True, kw_only=True)
class UnitVerdict:
    """Each of the `layers` makes several `tests` for each sample, with and without stalls."""

    unit: str
    layers: tuple[str, ...]
    samples: int
    tests: int
    failures: tuple[str, ...]

    __repr__ = one_line

    @property
    def mismatches(self) -> int:
        return len(self.failures)


def verify_unit(
    program: Program,
    unit: str,
    samples: NDArray[np.uint8],
    *,
    layer: str | None = None,
    junit: Path | None = None,
    waveform: Waveform | None = None,
    flip_weight: bool = False,
) -> UnitVerdict:
    """On `layer`, or else on USUAL_LAYERS of those that use the unit, from first to last."""
    check_unit(program.config, unit)
    cases: dict[str, Case] = {}
    for number, sample in enumerate(samples):
        offered = Layers(program.graph, program.config, sample).cases(unit)
        layers = _chosen(list(offered), layer, unit)
        cases |= {f"sample {number}, {name}": offered[name]() for name in layers}
    if flip_weight:
        cases = {name: _with_a_flipped_weight(case, unit) for name, case in cases.items()}
    result = run_unit(program.config, unit, cases, results=junit, waveform=waveform)
    return UnitVerdict(
        unit=unit, layers=layers, samples=len(samples), tests=result.tests, failures=result.failures
    )


def _chosen(names: list[str], layer: str | None, unit: str) -> tuple[str, ...]:
    if not names:
        raise InputError(f"No layer of the program uses the {unit} unit. Choose another --top.")
    if layer is None:
        places = np.linspace(0, len(names) - 1, min(len(names), USUAL_LAYERS)).round()
        return tuple(names[int(place)] for place in places)
    if layer not in names:
        raise InputError(
            f"The {unit} unit's bench has no layer {layer!r}. It takes those that use the unit "
            f"and read spikes. {suggestion(layer, names)}"
        )
    return (layer,)


def _with_a_flipped_weight(case: Case, unit: str) -> Case:
    """The first weight of the busiest feature. The expected sums keep the true one."""
    if not isinstance(case, Product) or unit == "stratifier":
        raise InputError(f"The {unit} unit has no weights. Leave out --flip-weight.")
    weights = case.weights.copy()
    weights[case.spikes.sum((0, 1)).argmax(), 0] ^= 1
    return replace(case, weights=weights)
