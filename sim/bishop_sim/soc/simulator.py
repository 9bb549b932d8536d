"""Builds the simulated SoC, loads the firmware into its DDR3, and reads its UART."""

import re
from dataclasses import dataclass
from importlib.resources import files

import numpy as np
from numpy.typing import NDArray

from bishop_fpga import tools
from bishop_fpga.flow.toolchains import NAME
from bishop_fpga.soc.firmware import build_firmware
from bishop_fpga.soc.generator import SIMULATED_CHIP, Generated, generate_soc
from bishop_hw.errors import CheckError
from bishop_hw.executable import Outcome
from bishop_hw.ip.collateral import driver_results
from bishop_hw.registers import Counter
from bishop_hw.verilog import IP_CORE
from bishop_sim import verilator
from bishop_sim.system.design import cached_sources
from bishop_sw.compiler import Program
from bishop_sw.export import firmware_files

_RUN = re.compile(r"^run \d+ packing (\d+) counters ([\d ]+) output (\w+)", re.M)
_CYCLES_TO_PACK_A_BYTE = 1000  # far more than it takes


@dataclass(frozen=True)
class SocOutcome:
    outcome: Outcome
    packing_cycles: int
    """That the CPU took to lay the run's samples out in memory."""


def run_in_soc(
    program: Program, samples: NDArray[np.uint8], chip: str = SIMULATED_CHIP
) -> list[SocOutcome]:
    """One for each batch of `samples`. `chip` is LiteDRAM's name for the memory."""
    program.pack(samples[:1])  # it refuses samples of another shape
    soc, executable = generate_soc(chip), program.executable
    firmware = build_firmware(soc, executable, firmware_files(program, samples))
    harness = {"harness.cpp": (files("bishop_sim.soc") / "harness.cpp").read_text("utf-8")}
    sources = soc.sources | cached_sources(program.config, IP_CORE, soc.axi_bits) | harness
    simulator = tools.Tool("The SoC", "", "built", (str(verilator.build(sources, NAME)),))
    patience = executable.cycle_limit + _CYCLES_TO_PACK_A_BYTE * (executable.input_bytes + 1000)
    with tools.scratch_folder() as folder:
        memories = {name: text for name, text in soc.sources.items() if name.endswith(".init")}
        verilator.write_sources(memories | _bank_files(soc, firmware), folder)
        simulator.run([str(patience)], cwd=folder, log=folder / "uart.log")
        said = (folder / "uart.log").read_text("utf-8", "replace")
    if not said.endswith("end\n"):
        code = re.search(r"^error (\d+)", said, re.M)
        cause = f"the driver gave {driver_results()[int(code[1])]}" if code else "it fell silent"
        raise CheckError(f"The firmware did not end: {cause}. Check the program with `verify`.")
    return [
        SocOutcome(
            Outcome(
                bytes.fromhex(output), dict(zip(Counter, map(int, counts.split()), strict=True))
            ),
            int(packing),
        )
        for packing, counts, output in _RUN.findall(said)
    ]


def _bank_files(soc: Generated, contents: bytes) -> dict[str, str]:
    """The model's memories, for `$readmemh`."""
    turn = soc.row_bytes * len(soc.banks)
    padded = np.frombuffer(contents + bytes(-len(contents) % turn), np.uint8)
    words = padded.reshape(-1, len(soc.banks), soc.row_bytes // soc.word_bytes, soc.word_bytes)
    return {
        name: words[:, bank, :, ::-1].tobytes().hex("\n", soc.word_bytes) + "\n"
        for bank, name in enumerate(soc.banks)
    }
