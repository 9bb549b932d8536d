"""What a sweep gives: points, and the Pareto front of each model."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal

import msgspec

from bishop_fpga.records import Amount, Count, restore
from bishop_hw.errors import CheckError
from bishop_hw.reprs import one_line

FORMAT_VERSION = 1

ESTIMATE, SIMULATION, SYNTHESIS, ROUTING = "estimate", "RTL simulation", "synthesis", "routing"
GOLDEN_MODEL, FLOAT_MODEL = "golden model", "float model"
Origin = Literal[
    "config", "estimate", "RTL simulation", "synthesis", "routing", "golden model", "float model"
]

AREA = ("luts", "ffs", "brams", "dsps")
ACTIVITY = (
    *("core_cycles", "dense_cycles", "sparse_cycles", "attention_cycles"),
    *("dense_adds", "sparse_adds", "bytes_moved"),
)
ENERGY = ("energy_uj", "energy_delay_uj_ms")
OBJECTIVES = {
    **dict.fromkeys((*AREA, "cycles", *ACTIVITY, *ENERGY), "min"),
    **dict.fromkeys(("adds_per_cycle", "samples_per_second", "fmax_mhz", "accuracy"), "max"),
}

Figures = dict[str, Any]
"""Fields of a `Point`, with their `sources`."""


def sourced(source: str, **figures: Any) -> Figures:
    return {**figures, "sources": dict.fromkeys(figures, source)}


def merged(first: Figures, second: Figures) -> Figures:
    return first | second | {"sources": first.get("sources", {}) | second.get("sources", {})}


@dataclass(frozen=True, kw_only=True)
class Point:
    """One design with one model. A figure that it lacks is None. Counts are for one sample."""

    index: int
    model: str | None
    target: str
    axes: dict[str, Any]
    label: str
    status: Literal["ok", "failed", "pending"]
    error: str | None = None
    refused: bool = False
    """It failed only in that its config is impossible, or cannot take its model."""
    pareto: bool = False
    board: str | None = None
    family: str | None = None
    area_of: str | None = None
    """Either board, for its whole design, or accelerator."""
    config: dict[str, int] | None = None
    options: dict[str, Any] = field(default_factory=dict)
    adds_per_cycle: Count | None = None
    luts: Count | None = None
    ffs: Count | None = None
    brams: Amount | None = None
    dsps: Count | None = None
    units: dict[str, dict[str, float]] | None = None
    fits: bool | None = None
    fmax_mhz: Amount | None = None
    timing_met: bool | None = None
    cycles: Count | None = None
    layers: dict[str, int] | None = None
    """The cycles of each."""
    samples_per_second: Amount | None = None
    core_cycles: Count | None = None
    dense_cycles: Count | None = None
    sparse_cycles: Count | None = None
    attention_cycles: Count | None = None
    dense_adds: Count | None = None
    sparse_adds: Count | None = None
    bytes_moved: Count | None = None
    energy_uj: Amount | None = None
    energy_delay_uj_ms: Amount | None = None
    accuracy: Amount | None = None
    interval: list[Amount] | None = None
    """The two ends of its 95% interval."""
    float_accuracy: Amount | None = None
    float_interval: list[Amount] | None = None
    """Of the model as its file has it."""
    sources: dict[str, Origin] = field(default_factory=dict)
    """Where each figure came from."""

    __repr__ = one_line

    def __post_init__(self) -> None:
        if any(
            ends is not None and len(ends) != 2 for ends in (self.interval, self.float_interval)
        ):
            raise ValueError("an interval does not have two ends")

    @property
    def usable(self) -> bool:
        return self.status == "ok" and False not in (self.fits, self.timing_met)

    def has(self, figures: Iterable[str]) -> bool:
        known = (
            n in OBJECTIVES and n in self.sources and getattr(self, n) is not None for n in figures
        )
        return self.status == "ok" and all(known)


@dataclass(frozen=True)
class Front:
    model: str | None
    points: list[Count]
    """Their indices, the best by the first objective first."""


@dataclass(frozen=True, kw_only=True)
class Sweep:
    name: str
    depth: str
    objectives: Annotated[dict[str, str], msgspec.Meta(min_length=1)]
    """Each with "min" or "max"."""
    models: list[str]
    targets: list[str]
    axes: list[str]
    complete: bool
    fronts: list[Front]
    points: list[Point]
    cached: int
    """Points that took no work, since an earlier run had done it."""

    __repr__ = one_line

    def to_dict(self) -> dict[str, Any]:
        """The contents of sweep.json, which do not depend on what was cached."""
        facts = asdict(self)
        del facts["cached"]
        return {"kind": "sweep", "format_version": FORMAT_VERSION, **facts}

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Sweep":
        sweep = restore(Sweep, stored | {"cached": 0}, FORMAT_VERSION)
        for index in (index for front in sweep.fronts for index in front.points):
            if index >= len(sweep.points) or not sweep.points[index].has(sweep.objectives):
                raise ValueError(f"it is damaged: point {index} is on a front, and has no figures")
        return sweep

    def check(self) -> None:
        """Raise a CheckError if a point failed that was not just refused, or if all failed."""
        failed = [point for point in self.points if point.status == "failed"]
        faults = failed if len(failed) == len(self.points) else [p for p in failed if not p.refused]
        if faults:
            raise CheckError(
                f"{len(failed)} of {len(self.points)} points failed, and the same sweep will try "
                f"them again. Point {faults[0].index}: {faults[0].error}"
            )


def pareto_front(points: Sequence[Point], objectives: Sequence[str]) -> list[int]:
    """The indices of the usable points that no other beats. Points that tie are all on it."""

    def costs(point: Point) -> list[float]:
        return [getattr(point, n) * (1 if OBJECTIVES[n] == "min" else -1) for n in objectives]

    def beats(one: list[float], other: list[float]) -> bool:
        return one != other and all(a <= b for a, b in zip(one, other, strict=True))

    usable = (point for point in points if point.usable)
    front: dict[int, list[float]] = {}
    for cost, index in sorted((costs(point), point.index) for point in usable):
        if not any(beats(earlier, cost) for earlier in reversed(front.values())):
            front[index] = cost
    return list(front)
