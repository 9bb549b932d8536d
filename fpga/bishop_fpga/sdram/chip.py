"""SDRAM chips as data."""

from dataclasses import dataclass, replace

WORD_BITS = 32
DATA_WIDTHS = (16, 32)
CAS_LATENCY = 3
_LONGEST_REFRESH_INTERVAL = 64e6 / 4096


@dataclass(frozen=True, kw_only=True)
class Chip:
    """Geometry and timings of an SDR SDRAM. Times are minima, in nanoseconds."""

    data_bits: int = 16
    banks: int = 4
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
        return self.banks * self.data_bits // 8 << self.row_bits + self.column_bits

    @property
    def burst_bits(self) -> int:
        """The low bits of a column, which count the parts of a 32-bit word."""
        return (WORD_BITS // self.data_bits).bit_length() - 1

    @property
    def t_refi(self) -> float:
        """The longest mean time between refresh commands."""
        return self.t_ref / (1 << self.row_bits)


# The chip on a ULX3S varies with the batch. These suit the slow grades.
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


def usual_chip(data_pins: int, bank_pins: int, address_pins: int) -> Chip:
    """The chip that boards have on such pins, with slow timings."""
    row_bits = min(address_pins, SDRAM_256_MBIT.row_bits)
    return replace(
        SDRAM_256_MBIT,
        data_bits=data_pins,
        banks=1 << bank_pins,
        row_bits=row_bits,
        column_bits=SDRAM_256_MBIT.column_bits if data_pins == 16 else 8,
        t_ref=min(SDRAM_256_MBIT.t_ref, _LONGEST_REFRESH_INTERVAL * (1 << row_bits)),
    )
