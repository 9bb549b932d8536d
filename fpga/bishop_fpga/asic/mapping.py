"""Synthesis: from Verilog to a flat netlist of a library's cells."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bishop_fpga import tools
from bishop_fpga.asic.fanout import MAX_FANOUT, buffer_trees
from bishop_fpga.asic.sram import techmap_rule
from bishop_fpga.asic.technology import Technology
from bishop_fpga.flow import area, yosys
from bishop_fpga.flow.netlist import Cell, Netlist

CELLS = "cells.lib"

_ABC = f"strash; &get -n; &st; &nf; &put; topo; buffer -N {MAX_FANOUT}; upsize; dnsize"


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
        tiling = ["read_verilog -lib macros.v", "techmap -autoproc -map sram.v t:$mem_v2"]
    script = [
        f"read_liberty -lib {CELLS}",
        *(f"read_verilog {name}" for name in sources),
        f"hierarchy -check -top {top}",
        *(f"setattr -set clocked 1 {ram}" for text in sources.values() for ram in _clocked(text)),
        *yosys.tag_and_flatten(top, modules),
        "opt_expr; opt_clean; opt -fast; wreduce t:$mem* %n; peepopt; opt_clean",
        "memory_dff a:clocked; opt_clean; memory_collect",
        *tiling,
        "memory_map; alumacc; opt -fast",
        "techmap; opt -fast",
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
    buffer_trees(netlist, owners, buffer, *netlist.ports[clock]["bits"])
    return netlist, owners


def _clocked(verilog: str) -> Iterator[str]:
    """The RAMs with a clocked read. Yosys would move registers into the others, and rename them."""
    for module in re.finditer(r"^module \\?([^\s(]+).*?^endmodule", verilog, re.M | re.S):
        for ram in re.findall(r" <= \\?([\w$]+) ?\[[^\d]", module[0]):
            yield f"{module[1]}/m:{ram}"


def structural_verilog(netlist: Netlist, top: str, names: Mapping[Cell, str]) -> str:
    """Cells and plain names only, which every timing and layout tool reads."""
    nets: dict[int | str, str] = {"0": "1'b0", "1": "1'b1", "x": "1'b0"}
    declarations, copies = [], []
    for name, port in sorted(netlist.ports.items(), key=lambda item: item[1]["direction"]):
        bits = port["bits"]
        size = f"[{len(bits) - 1}:0] " if len(bits) > 1 else ""
        declarations.append(f"  {port['direction']} {size}{name};")
        for index, bit in enumerate(bits):
            if nets.setdefault(bit, pin := f"{name}[{index}]" if size else name) != pin:
                copies.append(f"  assign {pin} = {nets[bit]};")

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
    return "\n".join([header, *declarations, *instances, *copies, "endmodule\n"])


def instance_names(
    netlist: Netlist, owners: Mapping[Cell, str], technology: Technology
) -> dict[Cell, str]:
    """Each begins with its unit. A flip-flop's goes on with its signal, to make paths readable."""
    aliases, names = netlist.aliases(), {}
    for number, (cell, unit) in enumerate(owners.items()):
        signal = ""
        if technology.cells[cell.type].next_state:
            known = [name for net in cell.nets("output") for name in aliases[net]]
            own = [name.partition(f"{unit}.")[2] for name in known if f"{unit}." in name]
            signal = min(own or known, key=len, default="")
        names[cell] = f"{unit}__" + "_".join([*re.findall(r"\w+", signal), str(number)])
    return names
