"""Puts two small LUTs in one Xilinx LUT site.

A site gives two functions if they have five inputs between them, as two bits of a multiplexer do.
Vivado combines LUTs in this way, and Yosys does not.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from itertools import islice

from bishop_fpga.flow.luts import Lut, plain_luts, share
from bishop_fpga.flow.netlist import Bit, Cell, Netlist

SITE_INPUTS = 5
_LOGIC = ("INV", "LUT", "CARRY4", "MUXF")
_SEARCHED = 64
"""Readers of one net that are tried as partners. It keeps the time linear."""


def pair_xilinx(netlist: Netlist, owners: dict[Cell, str]) -> int:
    """Returns how many pairs it made. The second of each leaves `netlist` and `owners`.

    Partners have an input in common and the same unit, so they would be placed near each other
    anyway. They have the same depth of logic before them, so neither feeds the other.
    """
    drivers = netlist.drivers()
    depths, pinned = _depths(netlist, drivers), _pinned_nets(netlist)
    groups = defaultdict[tuple[str, int], dict[Bit, Lut]](dict)
    for net, lut in plain_luts(netlist).items():
        if len(lut.inputs) <= SITE_INPUTS and net not in pinned and drivers[net] in depths:
            groups[owners[drivers[net]], depths[drivers[net]]][net] = lut

    def lateness(net: Bit) -> float:
        driver = drivers.get(net)
        return depths.get(driver, not driver.type.startswith("FD")) if driver else 0

    before = len(netlist.cells)
    for luts in groups.values():
        for first, second in _partners({net: lut.leaves({}) for net, lut in luts.items()}):
            # The higher pins are the faster.
            inputs = sorted(
                Lut([*luts[first].inputs, *luts[second].inputs], 0).leaves({}), key=lateness
            )
            o6, o5 = ((net, luts[net].over(inputs, {})) for net in (first, second))
            share(drivers[first], inputs, o6, o5)
            del netlist.cells[drivers[second].name], owners[drivers[second]]
    return before - len(netlist.cells)


def _partners(inputs: Mapping[Bit, Sequence[Bit]]) -> Iterator[tuple[Bit, Bit]]:
    """The LUTs with most inputs choose first, and take the one with most in common."""
    order = sorted(inputs, key=lambda net: -len(inputs[net]))
    readers = defaultdict[Bit, dict[Bit, None]](dict)
    for net in order:
        for bit in inputs[net]:
            readers[bit][net] = None
    taken = set[Bit]()

    def take(net: Bit) -> None:
        taken.add(net)
        for bit in inputs[net]:
            del readers[bit][net]

    for net in order:
        if net in taken:
            continue
        take(net)
        own = set(inputs[net])
        near = (other for bit in inputs[net] for other in islice(readers[bit], _SEARCHED))
        if fitting := [other for other in near if len(own.union(inputs[other])) <= SITE_INPUTS]:
            partner = max(fitting, key=lambda other: len(own.intersection(inputs[other])))
            take(partner)
            yield net, partner


def _pinned_nets(netlist: Netlist) -> set[Bit]:
    """Those whose LUT must sit beside the carry chain or wide multiplexer that reads it."""
    pins = {"CARRY4": ("S",), "MUXF7": ("I0", "I1")}
    cells = netlist.cells.values()
    return {bit for cell in cells for pin in pins.get(cell.type, ()) for bit in cell.pins[pin]}


def _depths(netlist: Netlist, drivers: Mapping[Bit, Cell]) -> dict[Cell, int]:
    """Cells of logic on the longest way to each, itself included. None at or behind a loop."""
    logic = {cell: None for cell in netlist.cells.values() if cell.type.startswith(_LOGIC)}
    sorter = TopologicalSorter(
        {
            cell: [drivers[n] for n in cell.nets("input") if drivers.get(n) in logic]
            for cell in logic
        }
    )
    with suppress(CycleError):
        sorter.prepare()
    depths, depth = dict[Cell, int](), 0
    while wave := sorter.get_ready():
        depth += 1
        depths.update(dict.fromkeys(wave, depth))
        sorter.done(*wave)
    return depths
