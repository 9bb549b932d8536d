"""Synthesis: from Verilog to a flat netlist of a library's cells."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bishop_fpga import tools
from bishop_fpga.asic.fanout import buffer_outputs, clock_nets, spread_loads
from bishop_fpga.asic.registers import MODULE
from bishop_fpga.asic.sram import techmap_rule
from bishop_fpga.asic.technology import Technology
from bishop_fpga.flow import area, yosys
from bishop_fpga.flow.netlist import Cell, Netlist
from bishop_hw.gateware.lib.ram import SINGLE_PORT_WORDS

CELLS = "cells.lib"
LEAST_GATED = 4
"""Flip-flops on one clock gate. Fewer would not pay for the gate's own energy."""

# -p buffers the outputs of flip-flops too, and -c sizes with the library's wire load.
_ABC = "strash; &get -n; &st; &nf; &put; topo; buffer -p -N 8; upsize -c; dnsize -c"


def map_to_cells(
    sources: Mapping[str, str],
    top: str,
    clock: str,
    technology: Technology,
    folder: Path,
    **limits: Any,
) -> tuple[Netlist, dict[Cell, str]]:
    """The netlist, and each cell's unit. Every register keeps its name and its encoding."""
    modules, macros = yosys.modules_by_unit(sources), technology.macros
    files = {
        **sources,
        CELLS: technology.library.text,
        "abc.script": _ABC.replace("; ", "\n") + "\n",
    }
    tiling = []
    if macros:
        files["macros.v"] = "".join(f"{macro.black_box()} endmodule\n" for macro in macros)
        files["sram.v"] = techmap_rule(macros, technology.bit_area, technology.buffers[0])
        tiling = list(_tiling(sources))
    script = [
        f"read_liberty -lib {CELLS}",
        *(f"read_verilog {name}" for name in sources),
        f"hierarchy -check -top {top}",
        *(f"setattr -set clocked 1 {ram}" for text in sources.values() for ram in _clocked(text)),
        *yosys.tag_and_flatten(top, modules),
        "opt_expr; opt_clean; opt -fast; wreduce t:$mem* %n; peepopt; opt_clean",
        "memory_dff a:clocked; opt_clean; memory_collect",
        *tiling,
        "memory_map; booth; alumacc; opt -fast",
        "techmap -map +/choices/sklansky.v -map +/techmap.v; opt -fast",
        *_gating(technology),
        f"dfflibmap -liberty {CELLS}",
        f"abc -liberty {CELLS} -script abc.script",
        "setundef -zero; opt_clean; check -assert -mapped",
        "hierarchy -purge_lib",
        f"write_json {yosys.NETLIST}",
    ]
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    key = tools.content_key(tools.find("yosys").version, files, script)
    outputs = [yosys.NETLIST, "yosys.log"]
    tools.run_once(key, folder, outputs, lambda: yosys.run_script(script, folder, **limits))
    netlist = Netlist(folder / yosys.NETLIST, top)
    owners, buffer = area.owners(netlist, modules), technology.buffers[:2][-1]
    buffer_outputs(netlist, owners, buffer)
    spread_loads(netlist, owners, buffer, technology.ties, clock_nets(netlist, technology, clock))
    return netlist, owners


def _tiling(sources: Mapping[str, str]) -> Iterator[str]:
    """First the RAMs that the gateware promises not to read and write in one block at once."""
    yield "read_verilog -lib macros.v"
    promises = re.findall(rf"\(\* {SINGLE_PORT_WORDS} = (\d+) ", "".join(sources.values()))
    for words in sorted(set(promises)):
        chosen = f"t:$mem_v2 a:{SINGLE_PORT_WORDS}={words} %i"
        yield f"techmap -autoproc -D APART={words} -map sram.v {chosen}"
    yield "techmap -autoproc -D APART=0 -map sram.v t:$mem_v2"


def _gating(technology: Technology) -> Iterator[str]:
    """One clock gate for each enable. A reset that overrides an enable must open the gate too."""
    if (cell := technology.clock_gate) and cell.gate:
        others = [name for name, pin in cell.pins.items() if not (pin.output or name in cell.gate)]
        tied = "".join(f" -tie_lo {name}" for name in others)
        yield "dfflegalize -cell $_SDFFCE_????_ 01 t:$_SDFFE_*"
        yield "opt_merge; opt_clean"  # clockgate tells enables apart by their wires
        yield f"clockgate -pos {cell.name} {':'.join(cell.gate)}{tied} -min_net_size {LEAST_GATED}"


def _clocked(verilog: str) -> Iterator[str]:
    """The RAMs with a clocked read. Yosys would move registers into the others, and rename them."""
    for module in MODULE.finditer(verilog):
        for ram in re.findall(r" <= \\?([\w$]+) ?\[[^\d]", module[0]):
            yield f"{module[1]}/m:{ram}"


def structural_verilog(netlist: Netlist, top: str, names: Mapping[Cell, str]) -> str:
    """Cells and plain names only, which every timing and layout tool reads."""
    nets: dict[int | str, str] = {"0": "1'b0", "1": "1'b1", "x": "1'b0"}
    declarations = []
    for name, port in netlist.ports.items():
        bits = port["bits"]
        size = f"[{len(bits) - 1}:0] " if len(bits) > 1 else ""
        declarations.append(f"  {port['direction']} {size}{name};")
        nets |= {bit: f"{name}[{index}]" if size else name for index, bit in enumerate(bits)}

    def wired(bits: list[int | str]) -> str:
        for bit in bits:
            if bit not in nets:
                nets[bit] = f"n{bit}"
                declarations.append(f"  wire n{bit};")
        listed = ", ".join(nets[bit] for bit in reversed(bits))
        return f"{{{listed}}}" if len(bits) > 1 else listed

    instances = [
        f"  {cell.type} {name} ({', '.join(f'.{p}({wired(b)})' for p, b in cell.pins.items())});"
        for cell, name in names.items()
    ]
    header = f"module {top} ({', '.join(netlist.ports)});"
    return "\n".join([header, *declarations, *instances, "endmodule\n"])
