"""A board is a platform's pins, plus the design that goes on it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from amaranth.build import Platform

from bishop_fpga.devices import Device
from bishop_fpga.sdram.chip import Chip
from bishop_hw.config import Config
from bishop_hw.errors import InputError

BUS_BITS = 32
MIN_CYCLES_PER_BIT = 4
MAX_CLOCK_MHZ = 400


@dataclass(frozen=True, kw_only=True)
class Sdram:
    """A board's SDRAM and how it is clocked."""

    chip: Chip
    clock_mhz: float = 100
    lead_ns: float = 5
    """How early the chip's clock edges come, to make up for the delay to the chip and back."""

    def __post_init__(self) -> None:
        fastest = 1e3 / self.chip.t_ck
        if not 25 <= self.clock_mhz <= fastest:
            raise InputError(
                f"The SDRAM cannot run at {self.clock_mhz:g} MHz. Use 25 to {fastest:.0f} MHz."
            )
        if not 0 <= self.lead_ns <= 1e3 / self.clock_mhz:
            raise InputError(f"lead_ns is {self.lead_ns:g}. Give 0 to one period of the clock.")

    @property
    def phase_degrees(self) -> float:
        """How far the chip's clock lags the controller's."""
        return 360 * (1 - self.lead_ns * self.clock_mhz / 1e3)


@dataclass(frozen=True, kw_only=True)
class Board:
    """Without `sdram`, the memory is `config.memory_kib` of block RAM."""

    name: str
    device: Device
    platform: Callable[[], Platform] | None
    """Makes a new one. A board that was read from a program has none."""
    config: Config
    clock_mhz: float
    sdram: Sdram | None = None
    baud: int = 3_000_000
    placement_density: float | None = None
    """The share of a region that the placer may fill. Less than its own 0.9 eases routing."""
    programmer: tuple[str, ...] = ()
    """The arguments by which openFPGALoader reaches the board."""
    ddr3: str | None = None
    """LiteDRAM's name for the board's DDR3 chip, which only a SoC uses."""

    def __post_init__(self) -> None:
        if self.config.bus_bits != BUS_BITS:
            raise InputError(
                f"{self.name} has a {BUS_BITS}-bit memory port, but bus_bits is "
                f"{self.config.bus_bits}. Set it to {BUS_BITS}."
            )
        if self.sdram and self.memory_bytes > self.sdram.chip.size_bytes:
            raise InputError(
                f"memory_kib is {self.config.memory_kib}, more than the SDRAM of {self.name} "
                f"holds. Set it to {self.sdram.chip.size_bytes // 1024} or less."
            )
        if self.placement_density is not None and not 0.1 <= self.placement_density <= 1:
            raise InputError(f"placement_density is {self.placement_density:g}. Give 0.1 to 1.")
        if not 1 <= self.clock_mhz <= MAX_CLOCK_MHZ:
            raise InputError(f"clock_mhz is {self.clock_mhz:g}. Give 1 to {MAX_CLOCK_MHZ} MHz.")
        if not 0 < self.baud * MIN_CYCLES_PER_BIT <= self.clock_mhz * 1e6:
            raise InputError(
                f"{self.name} cannot run {self.baud} baud from {self.clock_mhz:g} MHz. "
                f"Leave {MIN_CYCLES_PER_BIT} or more cycles for each bit."
            )

    @property
    def memory_bytes(self) -> int:
        return self.config.memory_kib * 1024

    @property
    def clocks(self) -> dict[str, float]:
        """In MHz."""
        return {"core": self.clock_mhz} | ({"sdram": self.sdram.clock_mhz} if self.sdram else {})

    def new_platform(self) -> Any:
        if self.platform is None:
            raise InputError(f"The pins of {self.name} are not known. Give the board's own file.")
        return self.platform()

    def to_dict(self) -> dict[str, Any]:
        """What a program keeps: enough to simulate the board and to talk to it, but no pins."""
        return {
            "name": self.name,
            "device": self.device.name,
            "clock_mhz": self.clock_mhz,
            "baud": self.baud,
            "sdram": self.sdram and asdict(self.sdram),
        }


class Target(NamedTuple):
    """A config alone, or on a board."""

    config: Config
    board: Board | None
