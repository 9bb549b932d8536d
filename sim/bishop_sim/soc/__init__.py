"""The LiteX SoC under Verilator: its CPU runs the C driver, on LiteDRAM's model of DDR3."""

from bishop_sim.soc.simulator import SocOutcome, run_in_soc

__all__ = ["SocOutcome", "run_in_soc"]
