"""Counts a flat netlist, and shares it out among the units that it was flattened from.

Before flattening, every cell is tagged with its unit. Registers, carry cells and DSPs keep the
tag through synthesis, and memories keep their hierarchical name. LUTs are made afresh, across
unit borders, so each goes to the unit whose cells it feeds.
"""

import re
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence

from bishop_fpga.flow.families import Family
from bishop_fpga.flow.netlist import Bit, Cell, Netlist
from bishop_fpga.flow.report import Area
from bishop_hw.errors import ToolError

OTHER = "other"
TAG = "unit:"
CONTAINERS = ("system", "accelerator", "engines", "compute")


def unit_of(instances: Sequence[str]) -> str:
    """The unit at a path of instance names: the first that is not one of the CONTAINERS."""
    name = next((name for name in instances if name not in CONTAINERS), OTHER)
    return name if name.isidentifier() else OTHER


def owners(netlist: Netlist, units: Iterable[str]) -> dict[Cell, str]:
    """The unit of every cell."""
    known = set(units)
    owner = {cell: unit for cell in netlist.cells.values() if (unit := _stated(cell)) in known}
    drivers, sinks = netlist.drivers(), netlist.sinks()

    # Walk back from the cells of known units. The nearest one claims a LUT that feeds several.
    frontier = deque(owner)
    while frontier:
        cell = frontier.popleft()
        for net in cell.nets("input"):
            if (driver := drivers.get(net)) and driver not in owner:
                owner[driver] = owner[cell]
                frontier.append(driver)

    # What is left feeds only output ports, and goes to the unit that feeds it.
    frontier = deque(owner)
    while frontier:
        cell = frontier.popleft()
        for sink in (sink for net in cell.nets("output") for sink in sinks[net]):
            if sink not in owner:
                owner[sink] = owner[cell]
                frontier.append(sink)
    return {cell: owner.get(cell, OTHER) for cell in netlist.cells.values()}


def _stated(cell: Cell) -> str | None:
    if tag := re.search(rf"{TAG}(\w+)", cell.data["attributes"].get("src", "")):
        return tag[1]
    if memory := re.fullmatch(r"([^$].*)\.[\w$]+\.(\d+\.\d+|sram)(\..*)?", cell.name):
        return unit_of(memory[1].split("."))
    return None


def area_by_unit(netlist: Netlist, family: Family, owner: Mapping[Cell, str]) -> dict[str, Area]:
    """The area of each unit, the one with the most LUTs first."""
    counts = Counter((unit, cell.type) for cell, unit in owner.items())
    if unknown := {kind for _, kind in counts} - family.costs.keys():
        raise ToolError(
            f"Yosys made cells whose area is not known: {', '.join(sorted(unknown))}. "
            "Take the native Yosys off PATH to use the tested one."
        )
    areas = dict.fromkeys(owner.values(), Area())
    for unit, kind in counts.elements():
        areas[unit] += family.costs[kind]
    for cell in _open_chain_ends(netlist):
        areas[owner[cell]] += family.costs[cell.type]
    return dict(sorted(areas.items(), key=lambda item: (-item[1].luts, item[0])))


def carry_only_luts(netlist: Netlist) -> int:
    """Xilinx LUT sites that only pass a signal or a constant to a CARRY4.

    A chain's `S` comes from the LUT beside it and from nowhere else. So each place up to the last
    in use takes that LUT, and one LUT of logic can sit at only one place.
    """
    used = netlist.port_nets | netlist.sinks().keys()
    cells = netlist.cells.values()
    logic = {
        bit
        for cell in cells
        if cell.type == "INV" or cell.type.startswith("LUT")
        for bit in cell.pins.get("O6", cell.pins.get("O", []))
    }
    selects: list[Bit] = []
    for pins in (cell.pins for cell in cells if cell.type == "CARRY4"):
        read = [
            at for pin in ("O", "CO") for at, bit in enumerate(pins.get(pin, [])) if bit in used
        ]
        selects += pins["S"][: max(read, default=-1) + 1]
    return len(selects) - len(logic.intersection(selects))


def _open_chain_ends(netlist: Netlist) -> list[Cell]:
    """ECP5 and Gowin carry cells at the ends of a chain. nextpnr adds a cell for each."""
    cells = [cell for cell in netlist.cells.values() if cell.type in ("CCU2C", "ALU")]
    ins, outs = (
        [(cell.pins[pin][0], cell) for cell in cells if pin in cell.pins] for pin in ("CIN", "COUT")
    )
    chained = {net for net, _ in ins} & {net for net, _ in outs}
    return [cell for net, cell in ins + outs if net not in chained]
