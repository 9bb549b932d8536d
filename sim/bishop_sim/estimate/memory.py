"""The memory behind the port, as two numbers."""

from dataclasses import dataclass

from bishop_fpga.boards import Board
from bishop_hw.config import Config

_BLOCK_RAM_LATENCY = 4
_SDRAM_EFFICIENCY = 0.95
_SDRAM_CYCLES_PER_WORD = 2
_SDRAM_LATENCY = (7, 17)
"""Cycles of the core's clock, and of the SDRAM's."""


@dataclass(frozen=True)
class Memory:
    latency: float
    words_per_cycle: float
    """Reads and writes together."""

    @staticmethod
    def of(config: Config, board: Board | None) -> "Memory":
        if board is None:
            return Memory(config.memory_latency, 1)
        if board.sdram is None:
            return Memory(_BLOCK_RAM_LATENCY, 2)
        ratio = board.sdram.clock_mhz / board.clock_mhz
        latency = _SDRAM_LATENCY[0] + _SDRAM_LATENCY[1] / ratio
        return Memory(latency, _SDRAM_EFFICIENCY * ratio / _SDRAM_CYCLES_PER_WORD)
