"""What a comparison gives."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bishop.intervals import Interval
from bishop_hw.reprs import one_line

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Row:
    """One program. Accuracies run from 0 to 1, with 95% intervals. Counts are for one sample."""

    name: str
    program: str
    target: str
    weight_bits: int
    accuracy: float
    """The golden model's, which the RTL equals."""
    interval: Interval
    difference: float | None
    """Its accuracy less the first row's."""
    paired_interval: Interval | None
    float_accuracy: float | None
    float_interval: Interval | None
    cycles: int
    """From RTL simulation of `simulated` samples."""
    simulated: int
    clock_mhz: float
    clock_is_assumed: bool
    images_per_second: float
    family: str
    area_of: str
    """Either board, for its whole design, or accelerator."""
    area_source: str
    luts: int
    ffs: int
    brams: float
    dsps: int
    energy_uj: float | None

    __repr__ = one_line


@dataclass(frozen=True, kw_only=True)
class Comparison:
    data: str
    samples: int
    library: str | None
    """The standard cells that the energy is estimated for."""
    rows: list[Row]
    files: tuple[Path, ...] = ()

    __repr__ = one_line

    def to_dict(self) -> dict[str, Any]:
        """The contents of compare.json."""
        facts = asdict(self)
        del facts["files"]
        return {"kind": "comparison", "format_version": FORMAT_VERSION, **facts}
