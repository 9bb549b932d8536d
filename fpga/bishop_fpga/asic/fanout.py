"""What layout needs and ABC leaves out: buffers for the nets that it does not see, and ties."""

from collections import defaultdict
from collections.abc import Collection

from bishop_fpga.asic.cells import Cell as LibraryCell
from bishop_fpga.asic.technology import Technology
from bishop_fpga.flow.area import OTHER
from bishop_fpga.flow.netlist import Bit, Cell, Netlist

MAX_FANOUT = 12

Load = tuple[Cell, str, int]


def clock_nets(netlist: Netlist, technology: Technology, clock: str) -> set[Bit]:
    """The port `clock`, and what the clock gates make of it."""
    gates = (cell for cell in netlist.cells.values() if technology.cells[cell.type].gate)
    return {*netlist.ports[clock]["bits"], *(net for cell in gates for net in cell.nets("output"))}


def buffer_outputs(netlist: Netlist, owners: dict[Cell, str], buffer: LibraryCell) -> None:
    """Give a net of its own to each output that is a constant, or a copy of another port."""
    source, sink = buffer.buffer_pins
    taken: set[Bit] = {"0", "1", "x"}
    for port in sorted(netlist.ports.values(), key=lambda port: port["direction"]):
        for index, bit in enumerate(port["bits"]):
            if bit in taken:
                port["bits"][index] = net = netlist.new_net()
                owners[netlist.add(buffer.name, {source: [bit]}, {sink: [net]})] = OTHER
            taken.add(bit)


def spread_loads(
    netlist: Netlist,
    owners: dict[Cell, str],
    buffer: LibraryCell,
    ties: dict[Bit, LibraryCell],
    clocks: Collection[Bit],
) -> None:
    """A unit's loads share buffers and ties, which count as its own. Clocks are left to layout."""
    source, sink = buffer.buffer_pins
    loads = defaultdict[Bit, list[Load]](list)
    for cell in sorted(owners, key=owners.__getitem__):
        for pin, bits in cell.pins.items():
            if cell.data["port_directions"][pin] == "input":
                for index, bit in enumerate(bits):
                    loads["0" if bit == "x" else bit].append((cell, pin, index))

    def driver(group: list[Load], kind: str, inputs: dict[str, list[Bit]], output: str) -> Cell:
        branch = netlist.new_net()
        for cell, pin, index in group:
            cell.pins[pin][index] = branch
        added = netlist.add(kind, inputs, {output: [branch]})
        owners[added] = owners[group[0][0]]
        return added

    for net, level in loads.items():
        if tie := ties.get(net):
            output = next(name for name, pin in tie.pins.items() if pin.function == net)
            for group in _groups(level):
                driver(group, tie.name, {}, output)
        while isinstance(net, int) and net not in clocks and len(level) > MAX_FANOUT:
            added = [driver(group, buffer.name, {source: [net]}, sink) for group in _groups(level)]
            level = [(cell, source, 0) for cell in added]


def _groups(loads: list[Load]) -> list[list[Load]]:
    """As few as MAX_FANOUT allows, and about equal."""
    size = -(-len(loads) // -(-len(loads) // MAX_FANOUT))
    return [loads[first : first + size] for first in range(0, len(loads), size)]
