"""An estimate of an inference's energy, from RTL simulation and a standard-cell library."""

from bishop_fpga.asic.energy import Energy
from bishop_sim.energy.meter import DRAM_PJ_PER_BYTE, Meter

__all__ = ["DRAM_PJ_PER_BYTE", "Energy", "Meter"]
