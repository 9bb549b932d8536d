"""Names for the cells on a timing path, as the designer knows them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from bishop_fpga.flow.area import CONTAINERS
from bishop_fpga.flow.netlist import Cell
from bishop_fpga.flow.report import Step
from bishop_fpga.flow.yosys import Synthesis


class Name(NamedTuple):
    signal: str
    source: str | None = None


class Namer:
    """Names a cell by the signal that it drives, as the unit that owns the cell calls it."""

    def __init__(self, synthesis: Synthesis) -> None:
        self._owners, self._lines = synthesis.owners, synthesis.lines
        self._aliases = synthesis.netlist.aliases()

    def __call__(self, cell: Cell) -> Name | None:
        unit = self._owners[cell]
        if not cell.name.startswith("$"):
            name = re.sub(r"(\.\d+)+(\..*)?$", "", cell.name)
        elif names := [name for net in cell.nets("output") for name in self._aliases[net]]:
            name = min(names, key=lambda name: (unit not in name.split("."), len(name), name))
        else:
            return None if cell.type.startswith("LUT") else Name(f"{unit}: a {cell.type}")
        shown = re.sub(rf"^(({'|'.join(CONTAINERS)})\.)+|\$\d+$", "", name)
        return Name(shown, self._line_of(name))

    def _line_of(self, name: str) -> str | None:
        """A bit or a field has the line of its signal."""
        while name and name not in self._lines:
            name = re.sub(r"(^|[.\[])[^.\[]*$", "", name)
        return self._lines.get(name)


def named_steps(arrivals: Iterable[tuple[Name | None, float]]) -> tuple[Step, ...]:
    """The cells on a path that have names. A ripple along one signal is shown by its last bit."""
    steps: list[Step] = []
    for name, arrival in arrivals:
        if name:
            if len(steps) > 1 and _signal(steps[-1].signal) == _signal(name.signal):
                steps.pop()
            steps.append(Step(name.signal, round(arrival, 2), name.source))
    return tuple(steps)


def _signal(bit_name: str) -> str:
    return bit_name.partition("[")[0]
