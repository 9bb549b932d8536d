"""The LUTs of a netlist, as functions.

Truth tables here are integers: bit `i` is the output when the inputs, read as a number, are `i`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from bishop_fpga.flow.netlist import Bit, Cell, Netlist

_ROWS = 64
_ALWAYS = (1 << _ROWS) - 1
_VARIABLES = [sum(1 << row for row in range(_ROWS) if row >> place & 1) for place in range(6)]


@dataclass(frozen=True)
class Lut:
    inputs: Sequence[Bit]
    table: int

    def over(self, leaves: Sequence[Bit], inner: Mapping[Bit, "Lut"]) -> int:
        """Its truth table over `leaves`, with the LUTs that drive the nets in `inner` inlined."""
        columns = [
            inner[bit].over(leaves, {}) if bit in inner else column(bit, leaves)
            for bit in self.inputs
        ]
        return _compose(self.table, tuple(columns))

    def leaves(self, inner: Mapping[Bit, "Lut"]) -> list[Bit]:
        bits = [
            leaf for bit in self.inputs for leaf in (inner[bit].inputs if bit in inner else [bit])
        ]
        return [bit for bit in dict.fromkeys(bits) if isinstance(bit, int)]


def share(cell: Cell, inputs: Sequence[Bit], o6: tuple[Bit, int], o5: tuple[Bit, int]) -> None:
    """Make `cell` a Xilinx LUT6_2. Each output is a net, and its table over up to five `inputs`."""
    pins = [*inputs, *"0" * (5 - len(inputs)), "1"]
    rewire(cell, "LUT6_2", pins, o6[1] << 32 | o5[1] & 0xFFFF_FFFF, {"O6": o6[0], "O5": o5[0]})


def rewire(
    cell: Cell, kind: str, inputs: Sequence[Bit], table: int, outputs: Mapping[str, Bit]
) -> None:
    rows = 1 << len(inputs)
    pins = {f"I{place}": bit for place, bit in enumerate(inputs)}
    cell.data.update(
        type=kind,
        parameters={"INIT": f"{table % (1 << rows):0{rows}b}"},
        port_directions=dict.fromkeys(pins, "input") | dict.fromkeys(outputs, "output"),
        connections={pin: [bit] for pin, bit in {**pins, **outputs}.items()},
    )


def plain_luts(netlist: Netlist) -> dict[Bit, Lut]:
    """The plain LUTs, by the net that each drives."""
    luts: dict[Bit, Lut] = {}
    for cell in filter(_is_lut, netlist.cells.values()):
        directions = cell.data["port_directions"]
        inputs = [cell.pins[pin][0] for pin in sorted(cell.pins) if directions[pin] == "input"]
        table = "01" if cell.type == "INV" else cell.parameters["INIT"].replace("x", "0")
        luts[next(cell.nets("output"))] = Lut(inputs, int(table, 2))
    return luts


def _is_lut(cell: Cell) -> bool:
    return cell.type in ("INV", "LUT1", "LUT2", "LUT3", "LUT4", "LUT5", "LUT6")


def drop_unused_luts(netlist: Netlist) -> None:
    used = netlist.port_nets | netlist.sinks().keys()
    for cell in list(netlist.cells.values()):
        if _is_lut(cell) and used.isdisjoint(cell.nets("output")):
            del netlist.cells[cell.name]


def column(bit: Bit, leaves: Sequence[Bit]) -> int:
    if isinstance(bit, int):
        return _VARIABLES[leaves.index(bit)]
    return _ALWAYS if bit == "1" else 0


@cache
def _compose(table: int, columns: tuple[int, ...]) -> int:
    """The truth table of a LUT whose inputs have the truth tables `columns`."""
    addresses = (
        sum((each >> row & 1) << place for place, each in enumerate(columns))
        for row in range(_ROWS)
    )
    return sum((table >> address & 1) << row for row, address in enumerate(addresses))
