"""SDRAM chips as data."""

from dataclasses import dataclass

DATA_BITS = 16
BANKS = 4
CAS_LATENCY = 3


@dataclass(frozen=True, kw_only=True)
class Chip:
    """Geometry and timings of a 16-bit, four-bank SDR SDRAM. Times are minima, in nanoseconds."""

    row_bits: int
    column_bits: int
    t_ck: float  # clock period at a CAS latency of 3
    t_rcd: float  # activate to read or write
    t_rp: float  # precharge to activate or refresh
    t_ras: float  # activate to precharge
    t_rc: float  # activate to activate, in one bank
    t_rrd: float  # activate to activate, in two banks
    t_wr: float  # last written word to precharge
    t_rfc: float  # refresh to any command
    t_mrd: float  # mode register to any command
    t_ras_max: float = 100e3  # the longest that a row may stay open
    t_ref: float = 64e6  # the longest that a row may go without refresh
    t_power_up: float = 200e3  # running clock to the first command
    power_up_refreshes: int = 8

    @property
    def size_bytes(self) -> int:
        return BANKS * DATA_BITS // 8 << self.row_bits + self.column_bits

    @property
    def t_refi(self) -> float:
        """The longest mean time between refresh commands."""
        return self.t_ref / (1 << self.row_bits)


# The chip on a ULX3S varies with the batch. These suit the slow grades; see docs/guide/boards.md.
SDRAM_256_MBIT = Chip(
    row_bits=13,
    column_bits=9,
    t_ck=7.5,
    t_rcd=21,
    t_rp=21,
    t_ras=45,
    t_rc=68,
    t_rrd=15,
    t_wr=20,
    t_rfc=70,
    t_mrd=15,
)
