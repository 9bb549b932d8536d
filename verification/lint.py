"""Lints Verilog with Verilator."""

import re
from collections.abc import Mapping

from bishop_fpga import tools
from bishop_hw.verilog import WAIVERS
from bishop_sim.verilator import write_sources


def lint(sources: Mapping[str, str], top: str) -> list[str]:
    """Verilator's warnings and errors under `-Wall`, less the WAIVERS. A clean design has none."""
    verilator = tools.find("verilator")
    flags = ["--lint-only", "-Wall", *(f"-Wno-{rule}" for rule in WAIVERS), "--top-module", top]
    with tools.scratch_folder() as folder:
        log = folder / "lint.log"
        names = write_sources(sources, folder)
        status = verilator.run([*flags, *names], cwd=folder, log=log, check=False)
        text = log.read_text(encoding="utf-8", errors="replace")
        messages = re.findall(r"^%(?!Error: Exiting due to).*", text, re.MULTILINE)
        if status and not messages:
            raise verilator.failure(status, log)
    return messages
