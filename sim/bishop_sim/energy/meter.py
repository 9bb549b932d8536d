"""Runs a program, samples its cycles, and prices them."""

import numpy as np
from numpy.typing import NDArray

from bishop_fpga import tools
from bishop_fpga.asic import Technology, mapped_chip
from bishop_fpga.asic.energy import Energy
from bishop_fpga.asic.flow import check_clock
from bishop_fpga.asic.power import Circuit
from bishop_fpga.asic.replay import Replay
from bishop_hw.config import Config
from bishop_hw.errors import CheckError, InputError
from bishop_sim.backends import Rtl
from bishop_sim.energy.sampler import Sampler
from bishop_sim.program import timed
from bishop_sim.system.design import MemorySettings
from bishop_sim.system.fast import build_simulator
from bishop_sw.compiler import Program
from bishop_sw.compiler.tensors import ceil_div

DRAM_PJ_PER_BYTE = 160.0
"""An assumption: 20 pJ a bit, for the chip and its interface together."""
SAMPLED_CYCLES = 2048
_WORD = 64


class Meter:
    """For the programs of one config. The clock is by default the fastest that timing allows."""

    def __init__(
        self, config: Config, technology: Technology, clock_mhz: float | None = None
    ) -> None:
        check_clock(clock_mhz)
        chip = mapped_chip(config, technology)
        if clock_mhz and clock_mhz > chip.timing.fmax_mhz:
            raise CheckError(
                f"The netlist reaches {chip.timing.fmax_mhz:g} MHz and needs {clock_mhz:g}. Give a "
                "slower clock, or a faster library."
            )
        self._config, self._library = config, technology.library.name
        self._clock_mhz = float(clock_mhz or chip.timing.clock_mhz)
        self._circuit = Circuit(chip.netlist, chip.owners, technology, "clk")
        self._sampler = Sampler(chip)
        self._replay = Replay(self._circuit, self._sampler.nets)
        self._simulator = build_simulator(config, self._sampler.sources())

    def measure(
        self,
        program: Program,
        samples: NDArray[np.uint8],
        dram_pj_per_byte: float = DRAM_PJ_PER_BYTE,
    ) -> Energy:
        """The mean over `samples`, whose logits must be the golden model's."""
        check_dram_cost(dram_pj_per_byte)
        if program.config != self._config:
            raise InputError("The program is for another config. Compile it for this one.")
        estimate = timed(program).estimated_cycles * ceil_div(len(samples), program.batch)
        period = max(estimate // SAMPLED_CYCLES, 1)
        with tools.scratch_folder() as folder:
            # From zeros: noise in words that nothing has written would count as toggles.
            extra = (
                "+verilator+rand+reset+0",
                f"+samples={folder / 'samples'}",
                f"+period={period}",
            )
            rtl = Rtl(memory=MemorySettings(extra=extra), simulator=self._simulator)
            totals = [run.total for run in rtl.checked(program, samples)]
            before, after = self._sampler.read(folder / "samples")

        chosen = np.random.default_rng(0).permutation(len(after))
        chosen = np.resize(chosen, max(len(chosen) // _WORD, 1) * _WORD)
        activity = self._replay.activity(before[chosen], after[chosen])
        dram_bytes = round(
            sum(each.bytes_read + each.bytes_written for each in totals) / len(samples)
        )
        cycles = round(sum(each.cycles for each in totals) / len(samples))
        seconds = cycles / self._clock_mhz / 1e6
        joules = {kind: each * cycles for kind, each in activity.joules.items()}
        joules["leakage"] = self._circuit.leakage_watts() * seconds
        dram = {"dram": dram_bytes * dram_pj_per_byte / 1e6}
        on_chip = np.sum(list(joules.values()), 0) * 1e6
        units = dict(zip(self._circuit.units, on_chip.tolist(), strict=True)) | dram
        total, delay_ms = sum(units.values()), 1e3 * seconds
        return Energy(
            energy_uj=total,
            delay_ms=delay_ms,
            energy_delay_uj_ms=total * delay_ms,
            power_mw=total / delay_ms,
            units={
                unit: {"energy_uj": energy, "energy_delay_uj_ms": energy * delay_ms}
                for unit, energy in sorted(units.items(), key=lambda item: -item[1])
            },
            parts={kind: 1e6 * float(each.sum()) for kind, each in joules.items()} | dram,
            cycles=cycles,
            dram_bytes=dram_bytes,
            dram_pj_per_byte=dram_pj_per_byte,
            clock_mhz=self._clock_mhz,
            library=self._library,
            sampled_cycles=min(len(chosen), len(after)),
            agreement=activity.agreement,
        )


def check_dram_cost(pj_per_byte: float) -> None:
    if not 0 <= pj_per_byte <= 1e6:
        raise InputError(f"DRAM costs {pj_per_byte:g} pJ a byte. Give 0 to 1,000,000.")
