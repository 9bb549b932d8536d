"""Finds the RTL's registers in a mapped netlist, and names its cells after them."""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from bishop_fpga.asic.technology import Technology
from bishop_fpga.flow.area import CONTAINERS
from bishop_fpga.flow.netlist import Bit, Cell, Netlist

MODULE = re.compile(r"^module \\?([^\s(]+).*?^endmodule", re.M | re.S)
_REGISTER = re.compile(r"^  reg (?:signed )?(?:\[(\d+):0\] )?(\\\S+ |\w+)(?: +\[(\d+):0\])?;", re.M)


class Register(NamedTuple):
    """A `reg` or a word of RAM, as the Verilog spells it in the instance at `path`."""

    path: list[str]
    name: str
    nets: list[Bit]
    """For each bit; "x" if synthesis removed it."""


def registers(verilog: str, netlist: Netlist) -> Iterator[Register]:
    for module in MODULE.finditer(verilog):
        path = re.split(r"\.|__", module[1])[1:]
        for last_bit, name, last_word in _REGISTER.findall(module[0]):
            flat = ".".join([*path, name.strip("\\ ")])
            for index in [f"[{word}]" for word in range(int(last_word) + 1)] if last_word else [""]:
                nets = netlist.wire(flat + index)
                trimmed: list[Bit] = ["x"] * (int(last_bit or 0) + 1 - len(nets))
                yield Register(path, name + index, nets + trimmed)


def rtl_names(verilog: str, netlist: Netlist, technology: Technology) -> dict[Cell, str]:
    """For each flip-flop its bit of a register, and for each macro its RAM, with their paths."""
    bits: dict[Bit, str] = {}
    for path, name, nets in registers(verilog, netlist):
        signal = ".".join([*path, name.replace(" ", "").strip("\\")])
        own = {net: f"{signal}[{n}]" if nets[1:] else signal for n, net in enumerate(nets)}
        if name.startswith("\\$"):  # the designer gave it no name
            bits |= {net: bit for net, bit in own.items() if net not in bits}
        else:
            bits |= own
    macros, names = {macro.cell.name for macro in technology.macros}, {}
    for cell in netlist.cells.values():
        if cell.type in macros:
            names[cell] = cell.name.rpartition(".sram.")[0].rpartition(".")[0]
        elif technology.cells[cell.type].next_state:
            names[cell] = next((bits[net] for net in cell.nets("output") if net in bits), "")
    return {
        cell: ".".join(step for step in name.split(".") if step not in CONTAINERS)
        for cell, name in names.items()
        if name
    }


def instance_names(
    netlist: Netlist, owners: Mapping[Cell, str], stored: Mapping[Cell, str]
) -> dict[Cell, str]:
    """Plain and unique. A gate is called `to_` the nearest of the `stored` that it feeds."""
    feeds, drivers, frontier = dict(stored), netlist.drivers(), deque(stored)
    while frontier:
        cell = frontier.popleft()
        for net in cell.nets("input"):
            if (driver := drivers.get(net)) and driver not in feeds:
                feeds[driver] = feeds[cell]
                frontier.append(driver)
    names = {}
    for number, (cell, unit) in enumerate(owners.items()):
        words = re.findall(r"\w+", feeds.get(cell, "port").removeprefix(f"{unit}."))
        names[cell] = f"{unit}__" + "_".join(["to"] * (cell not in stored) + [*words, str(number)])
    return names
