"""Runs exported vectors on what the flows build: the Verilog, the ECP5 netlist and the gates.

Each is the IP core under the bench of `bishop export`, in Icarus Verilog.
"""

import argparse
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from bishop_fpga import tools
from bishop_fpga.asic import Technology, build_asic
from bishop_fpga.asic.mapping import CELLS
from bishop_fpga.flow import synthesize
from bishop_fpga.flow.yosys import NETLIST, run_script
from bishop_hw.config import Config
from bishop_hw.errors import CheckError, ToolError
from bishop_hw.verilog import IP_CORE, top_name, with_start_events
from bishop_sim.system.design import cached_sources
from bishop_sw.compiler import Program
from bishop_sw.export import export_files
from verification import primitives, tiny_library
from verification.cases import Case
from verification.configs import TINY
from verification.networks import Samples

TOP = top_name(IP_CORE)
EVERY_UNIT = Case(seed=0, blocks=("pruned_attention", "token_pruning"), shape=(1, 2, 3), steps=5)
"""With signed weights, sums and membranes in the multipliers. Each layer shows in its logits."""


def emitted_verilog(config: Config) -> dict[str, str]:
    """As `generate` writes it."""
    return {name: with_start_events(text) for name, text in cached_sources(config, IP_CORE).items()}


def ecp5_netlist(config: Config) -> dict[str, str]:
    """After Yosys and our folding of carry logic, with Yosys's models of LUTs and flip-flops."""
    with tools.scratch_folder() as folder:
        synthesize(config, "ecp5", folder, top=IP_CORE)
        script = [
            f"read_json {NETLIST}",
            "delete =LUT4 =CCU2C =TRELLIS_*",
            "read_verilog -defer -nooverwrite +/lattice/cells_sim_ecp5.v",
            f"hierarchy -top {TOP}",
            f"proc; opt_clean -purge; setundef -zero -undriven {TOP}; splitnets {TOP}",
            "write_verilog -noattr gates.v",
        ]
        run_script(script, folder)
        gates = (folder / "gates.v").read_text()
    return {"gates.v": gates, "primitives.v": primitives.DP16KD + primitives.MULT18X18D}


def asic_netlist(config: Config, technology: Technology) -> dict[str, str]:
    """The file that `bishop asic` writes, with cells made from their Liberty functions."""
    with tools.scratch_folder() as folder:
        report = build_asic(config, technology, folder, top=IP_CORE)
        (folder / CELLS).write_text(technology.library.text, "utf-8")
        gates = [(cell, cell.gate) for cell in technology.library.cells.values() if cell.gate]
        script = [
            f"read_liberty -ignore_miss_func {CELLS}",
            *(f"delete ={c.name}" for c, _ in gates),
        ]
        script.append("write_verilog -noattr cells.v")
        run_script(script, folder)
        # Unknowns do not resolve through gates as they do in RTL, so flip-flops start at zero.
        cells = re.sub(r"^(  reg \S+);", r"\1 = 0;", (folder / "cells.v").read_text(), flags=re.M)
        return {
            "gates.v": report.netlist.read_text(),
            "cells.v": cells + "".join(primitives.clock_gate_model(*each) for each in gates),
            "macros.v": "".join(map(primitives.sram_model, technology.macros)),
        }


def run_in_icarus(design: Mapping[str, str], program: Program, samples: Samples) -> str:
    """The bench's last words. Raises CheckError unless they are a pass."""
    if not shutil.which("iverilog"):
        raise ToolError("iverilog is not installed. Install Icarus Verilog (on Debian, iverilog).")
    with tools.scratch_folder() as folder:
        files = export_files(program, samples, TOP)
        for name, contents in (files | {n: text.encode() for n, text in design.items()}).items():
            (folder / name).write_bytes(contents)
        for command in (
            ["iverilog", "-s", "bench", "bench.v", *design],
            ["vvp", "a.out", "+stalls=9"],
        ):
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            if done.returncode:
                raise CheckError(f"{command[0]} failed:\n{(done.stdout + done.stderr)[-2000:]}")
    if not re.search(r"^PASS", done.stdout, re.M):
        raise CheckError(f"The bench did not pass:\n{done.stdout[-2000:]}")
    return done.stdout.strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=["verilog", "ecp5", "asic"])
    parser.add_argument("--liberty", type=Path, help="(default: a made-up library)")
    parser.add_argument("--sram", type=Path)
    args = parser.parse_args()
    program, samples = EVERY_UNIT.compiled(TINY)
    with tools.scratch_folder() as folder:
        files = (args.liberty, args.sram) if args.liberty else tiny_library.write(folder)
        technology = Technology.load(*files)
    designs = {
        "verilog": lambda: emitted_verilog(TINY),
        "ecp5": lambda: ecp5_netlist(TINY),
        "asic": lambda: asic_netlist(TINY, technology),
    }
    for name in args.designs:
        print(f"{name}: {run_in_icarus(designs[name](), program, samples[:1])}", flush=True)


if __name__ == "__main__":
    main()
