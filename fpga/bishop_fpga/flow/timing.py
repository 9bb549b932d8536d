"""The longest path of a Xilinx netlist, by the cell delays in Yosys's library and its `sta`.

`sta` ends a path without a word at any pin whose delay the library lacks. So it is given a copy
of the netlist in which timed cells stand in for the others.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from bishop_fpga import tools
from bishop_fpga.flow import yosys
from bishop_fpga.flow.names import Namer, named_steps
from bishop_fpga.flow.netlist import Bit, Cell
from bishop_fpga.flow.report import LongestPath
from bishop_hw.errors import ToolError

_SCRIPT = ["read_verilog -lib -specify +/xilinx/cells_sim.v", "read_json timed.json", "sta timed"]
_STEP = re.compile(r"^ +(\d+) c(\d+)_\d+ \(", re.MULTILINE)
_UNTIMED = re.compile(r"'(\S+)' (?:has no timing arcs|not recognised)")


class _Timed(NamedTuple):
    """A cell as `sta` sees it. It has only the parameters that decide its delays."""

    type: str
    connections: Mapping[str, Sequence[Bit]]
    parameters: Mapping[str, str] = {}


def longest_path(synthesis: yosys.Synthesis, folder: Path, **limits: Any) -> LongestPath:
    """Works in `folder`, which it makes, under the `limits` of `Tool.run`."""
    netlist, log = synthesis.netlist, folder / "yosys.log"
    cells, sinks = list(netlist.cells.values()), netlist.sinks()
    used = netlist.port_nets | sinks.keys()
    timed = {
        f"c{index}_{part}": each._asdict()
        for index, cell in enumerate(cells)
        for part, each in enumerate(_stand_ins(_without_open_outputs(cell, used)))
    }
    text = json.dumps({"modules": {"timed": {"ports": netlist.ports, "cells": timed}}})
    folder.mkdir()
    (folder / "timed.json").write_text(text, "utf-8")
    key = tools.content_key(tools.find("yosys").version, text, _SCRIPT)
    tools.run_once(key, folder, [log.name], lambda: yosys.run_script(_SCRIPT, folder, **limits))
    report = log.read_text("utf-8", "replace")
    if untimed := set(_UNTIMED.findall(report)):
        raise ToolError(
            f"Yosys made cells whose delays are not known: {', '.join(sorted(untimed))}. "
            "Take the native Yosys off PATH to use the tested one."
        )
    name = Namer(synthesis)
    found = [(cells[int(index)], int(ps) / 1000) for ps, index in reversed(_STEP.findall(report))]
    steps = named_steps((name(cell), arrival) for cell, arrival in found)
    return LongestPath(delay_ns=round(found[-1][1], 2) if found else 0, path=steps)


def _without_open_outputs(cell: Cell, used: set[Bit]) -> _Timed:
    """A path must not end at an output that nothing reads."""
    pins = {
        pin: [bit if bit in used else "x" for bit in bits] if direction == "output" else bits
        for pin, bits in cell.pins.items()
        for direction in [cell.data["port_directions"][pin]]
    }
    return _Timed(cell.type, pins, cell.parameters)


def _stand_ins(cell: _Timed) -> Iterator[_Timed]:
    kind, pins, parameters = cell
    if kind == "LUT6_2":
        yield from _halves(cell)
    elif kind == "DSP48E1":
        yield cell._replace(
            parameters={k: v for k, v in parameters.items() if re.search("REG$|^USE_", k)}
        )
        # OPMODE enters the adder where C does.
        mode = {"CLK": pins["CLK"], "C": pins.get("OPMODE", [])}
        yield _Timed(kind, mode, {"CREG": parameters.get("OPMODEREG", "1")})
    elif re.fullmatch(r"RAM\d+X1S", kind):
        address = [bit for pin in sorted(pins) if pin.startswith("A") for bit in pins[pin]]
        shared = {pin: pins[pin] for pin in ("D", "WE", "WCLK")}
        for part in address[:7], address[-7:]:
            yield _Timed("RAM128X1D", shared | {"A": part, "SPO": pins["O"]})
    else:
        yield _Timed(kind, pins)


def _halves(cell: _Timed) -> Iterator[_Timed]:
    """A LUT6_2 as two LUTs, each of the inputs that matter to it. I5 keeps the fastest pin."""
    table, pins = cell.parameters["INIT"][::-1], cell.connections
    wired = [place for place in range(5) if isinstance(pins[f"I{place}"][0], int)]
    for output, rows in ("O6", table[32:]), ("O5", table[:32]):
        inputs = {
            f"I{pin}": pins[f"I{place}"]
            for pin, place in enumerate(wired)
            if any(rows[row] != rows[row ^ 1 << place] for row in range(32))
        }
        yield _Timed(f"LUT{len(wired) + 1}", inputs | {"O": pins.get(output, ["x"])})
