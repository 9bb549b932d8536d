"""What a flow reports."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, TypedDict

import msgspec

from bishop_fpga.records import Amount, Count, Number, Positive, Size, restore
from bishop_hw.errors import CheckError
from bishop_hw.reprs import one_line

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Area:
    """`luts` includes LUT RAM, shift registers and carry cells. `brams` are full-size blocks."""

    luts: Count = 0
    ffs: Count = 0
    brams: Amount = 0
    dsps: Count = 0

    def __add__(self, other: "Area") -> "Area":
        brams = self.brams + other.brams
        whole = int(brams) if brams == int(brams) else brams
        return Area(self.luts + other.luts, self.ffs + other.ffs, whole, self.dsps + other.dsps)


@dataclass(frozen=True)
class Step:
    """A register or named signal on a path, and the time at which the path reaches it."""

    signal: str
    arrival_ns: Number
    source: str | None = None
    """The line of Python that made the signal."""

    def __str__(self) -> str:
        return f"{self.arrival_ns:7.2f} ns  {self.signal}" + f"  ({self.source})" * bool(
            self.source
        )


def _listed(heading: str, path: Iterable[Step]) -> str:
    return "\n".join([heading, *map(str, path)])


@dataclass(frozen=True)
class LongestPath:
    """By the delays of cells alone. Routing adds to it, so it gives no clock rate."""

    delay_ns: float
    path: tuple[Step, ...]

    def describe(self) -> str:
        heading = f"The longest path takes {self.delay_ns:.2f} ns in cells, without any routing:"
        return _listed(heading, self.path)


@dataclass(frozen=True)
class Clock:
    """One clock domain after routing, with its slowest path from register to register."""

    name: str
    clock_mhz: Positive
    fmax_mhz: Positive
    logic_ns: Amount
    routing_ns: Amount
    path: tuple[Step, ...]
    bounded: tuple[str, ...] = ()
    """What nextpnr does not time. Paths that meet these count with an allowance."""

    @property
    def timing_met(self) -> bool:
        return self.fmax_mhz >= self.clock_mhz

    @property
    def caveat(self) -> str:
        """Empty if nextpnr timed every path."""
        return bool(self.bounded) * (
            f"nextpnr has no delays for some pins of {', '.join(self.bounded)}. Paths through "
            "them are not timed but bounded, with assumed delays."
        )

    def describe(self) -> str:
        heading = (
            f"Clock {self.name} reaches {self.fmax_mhz:.2f} MHz and needs {self.clock_mhz:.2f}. "
            f"Its slowest path has {self.logic_ns:.1f} ns of logic "
            f"and {self.routing_ns:.1f} ns of routing:"
        )
        return f"{_listed(heading, self.path)}\n{self.caveat}".rstrip()


def margin(clocks: Iterable[Clock]) -> float:
    """How many times faster than they must be all the clocks could run."""
    return min(clock.fmax_mhz / clock.clock_mhz for clock in clocks)


@dataclass(frozen=True, kw_only=True)
class Attempt:
    """What one seed reached on the core clock, or else why it gave no result."""

    seed: int
    fmax_mhz: float | None = None
    timing_met: bool = False
    error: str | None = None

    @staticmethod
    def of(seed: int, clocks: Sequence[Clock]) -> "Attempt":
        return Attempt(seed=seed, fmax_mhz=clocks[0].fmax_mhz, timing_met=margin(clocks) >= 1)


@dataclass(frozen=True, kw_only=True)
class SynthesisReport:
    """`units` add up to `area`. `cells` counts each primitive; `tools` has their versions.

    For Xilinx, `paired_luts` of the LUTs in `area` each hold two of Yosys's, and `carry_only_luts`
    are the LUT sites beyond `area` that carry chains occupy.
    """

    top: str
    family: str
    config: Mapping[str, Count]
    area: Area
    units: Mapping[str, Area]
    cells: Mapping[str, int]
    tools: Mapping[str, str]
    paired_luts: int | None = None
    carry_only_luts: int | None = None
    longest_path: LongestPath | None = None

    __repr__ = one_line

    def to_dict(self) -> dict[str, Any]:
        """The contents of report.json."""
        fields = asdict(self)
        return {"format_version": FORMAT_VERSION, **fields.pop("area"), **fields}

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "SynthesisReport":
        kind = BitstreamReport if "clocks" in stored else SynthesisReport
        return restore(
            kind, stored | {"area": {k: stored.get(k) for k in vars(Area())}}, FORMAT_VERSION
        )


class Use(TypedDict):
    used: Count
    available: Size


@dataclass(frozen=True, kw_only=True)
class BitstreamReport(SynthesisReport):
    """`clocks` starts with the core's. There is a `bitstream` only if all of them are met.

    `utilization` has nextpnr's `used` and `available` for each resource that the design uses.
    """

    board: str
    seed: int
    """The best of `seeds`."""
    seeds: tuple[Attempt, ...]
    clocks: Annotated[tuple[Clock, ...], msgspec.Meta(min_length=1)]
    utilization: Mapping[str, Use]
    bitstream: Path | None
    programmer: tuple[str, ...] = ()
    """The board's, for `bishop flash`."""

    __repr__ = one_line

    @property
    def clock_mhz(self) -> float:
        return self.clocks[0].clock_mhz

    @property
    def fmax_mhz(self) -> float:
        return self.clocks[0].fmax_mhz

    @property
    def timing_met(self) -> bool:
        return all(clock.timing_met for clock in self.clocks)

    @property
    def critical_path(self) -> str:
        """The slowest path of the clock that has the least margin, as text."""
        return min(self.clocks, key=lambda clock: clock.fmax_mhz / clock.clock_mhz).describe()

    def check(self) -> None:
        """Raise a CheckError that shows the path of each clock that was missed."""
        if missed := [clock.describe() for clock in self.clocks if not clock.timing_met]:
            verdict = f"Timing is not met on {self.board}, so no bitstream was written."
            remedy = "Try more seeds, a smaller config or a slower clock."
            raise CheckError("\n".join([verdict, *missed, remedy]))

    def to_dict(self) -> dict[str, Any]:
        return {
            **super().to_dict(),
            "clock_mhz": self.clock_mhz,
            "fmax_mhz": self.fmax_mhz,
            "timing_met": self.timing_met,
            "critical_path": self.critical_path,
            "bitstream": str(self.bitstream) if self.bitstream else None,
        }
