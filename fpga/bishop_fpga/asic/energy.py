"""The estimate of a sample's energy, as a result and as a file."""

from dataclasses import asdict, dataclass
from typing import Any

from bishop_fpga.records import Amount, Count, Number, Positive, restore
from bishop_hw.reprs import one_line

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Energy:
    """An estimate for one sample, before layout. `units` and `parts` each add up to the whole."""

    energy_uj: Amount
    delay_ms: Amount
    energy_delay_uj_ms: Amount
    power_mw: Amount
    units: dict[str, dict[str, Number]]
    """`energy_uj` and `energy_delay_uj_ms` of each, and of "dram"."""
    parts: dict[str, Number]
    """Microjoules of logic, clock, clock_gates, sram, leakage and dram."""
    cycles: Count
    dram_bytes: Count
    dram_pj_per_byte: Amount
    clock_mhz: Positive
    library: str
    sampled_cycles: Count
    agreement: float
    """The share of the registers' changes, in those cycles, that the gates predicted."""

    __repr__ = one_line

    def to_dict(self) -> dict[str, Any]:
        return {"format_version": FORMAT_VERSION, **asdict(self), "source": "estimate"}

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "Energy":
        return restore(Energy, stored, FORMAT_VERSION)
