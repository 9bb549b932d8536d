"""Timing of a mapped netlist, from OpenSTA."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bishop_fpga import tools
from bishop_fpga.asic.mapping import CELLS
from bishop_fpga.asic.technology import Technology
from bishop_fpga.flow.netlist import Netlist
from bishop_hw.errors import ToolError

LOG = "sta.log"


@dataclass(frozen=True)
class Timing:
    fmax_mhz: float
    clock_mhz: float
    critical_path: str


def constraints(netlist: Netlist, clock: str, period: str) -> str:
    """The ports get the whole period, since their surroundings are unknown."""
    inputs = " ".join(
        name + "[*]" * (len(port["bits"]) > 1)
        for name, port in netlist.ports.items()
        if port["direction"] == "input" and name != clock
    )
    return (
        f"create_clock -name clock -period {period} [get_ports {clock}]\n"
        f"set_input_delay 0 -clock clock [get_ports {{{inputs}}}]\n"
        "set_output_delay 0 -clock clock [all_outputs]\n"
    )


def sdc(netlist: Netlist, clock: str, clock_mhz: float, time_unit: float) -> str:
    """In the library's unit of time, since OpenSTA checks `set_units` and does not convert."""
    picoseconds = round(time_unit / 1e-12, 3)
    unit = {1.0: "ps", 1e3: "ns"}.get(picoseconds, f"{picoseconds:g}ps")
    period = f"{1e6 / clock_mhz / picoseconds:.4f}"
    return f"set_units -time {unit}\n{constraints(netlist, clock, period)}"


def with_rtl_names(timing: Timing, names: Mapping[str, str]) -> Timing:
    """Begins the path with its two ends. `names` has the RTL's name for each instance of one."""
    ends = re.findall(r"^(?:Start|End)point: (\S+)", timing.critical_path, re.M)
    route = " to ".join(names.get(end, end) for end in ends)
    return replace(
        timing, critical_path=f"The slowest path is from {route}\n{timing.critical_path}"
    )


def run_sta(
    netlist: Netlist,
    top: str,
    clock: str,
    clock_mhz: float | None,
    technology: Technology,
    folder: Path,
    **limits: Any,
) -> Timing:
    """On `top`.gates.v in `folder`. With no `clock_mhz`, the clock is the fastest whole MHz."""
    libraries = {f"macros_{n}.lib": each.text for n, each in enumerate(technology.macro_libraries)}
    script = "\n".join(
        [
            *(f"read_liberty {name}" for name in (CELLS, *libraries)),
            f"read_verilog {top}.gates.v",
            f"link_design {top}",
            "set_cmd_units -time ns",
            constraints(netlist, clock, "1000"),
            "set fmax [expr {1000.0 / (1000 - [sta::worst_slack -max])}]",
            f"set mhz {clock_mhz or '[expr {max(floor($fmax), 0.001)}]'}",
            constraints(netlist, clock, "[expr {1000.0 / $mhz}]"),
            'puts "CLOCKS $fmax $mhz"',
            "report_checks -path_delay max\n",
        ]
    )
    for name, text in {**libraries, "sta.tcl": script}.items():
        (folder / name).write_text(text, "utf-8")
    sta, log = tools.find("sta"), folder / LOG

    def run() -> None:
        sta.run(["-no_init", "-no_splash", "-exit", "sta.tcl"], cwd=folder, log=log, **limits)
        _read_log(log)

    inputs = [(folder / name).read_text("latin-1") for name in (CELLS, f"{top}.gates.v")]
    tools.run_once(tools.content_key(sta.version, script, libraries, inputs), folder, [LOG], run)
    return _read_log(log)


def _read_log(log: Path) -> Timing:
    text = log.read_text("latin-1")
    clocks = re.search(r"^CLOCKS ([\d.]+) ([\d.]+)$", text, re.M)
    path = re.search(r"^Startpoint.*?slack \(\w+\)", text, re.M | re.S)
    if not (clocks and path) or "black box" in text:  # OpenSTA exits with 0 regardless
        errors = "".join(f"  {line}\n" for line in re.findall(r"^Error.*", text, re.M)[:5])
        raise ToolError(
            f"OpenSTA could not time the netlist. Check that the library has timing tables.\n"
            f"{errors}Its log is {tools.keep_log(log)}."
        )
    return Timing(round(float(clocks[1]), 2), float(clocks[2]), path[0])
