"""Names for the cells on a timing path, as the designer knows them."""

import re
from collections.abc import Iterable

from bishop_fpga.flow.area import CONTAINERS
from bishop_fpga.flow.netlist import Cell
from bishop_fpga.flow.report import Step
from bishop_fpga.flow.yosys import Synthesis


class Namer:
    """Names a cell by the signal that it drives, as the unit that owns the cell calls it."""

    def __init__(self, synthesis: Synthesis) -> None:
        self._owners = synthesis.owners
        self._aliases = synthesis.netlist.aliases()

    def __call__(self, cell: Cell) -> str | None:
        unit = self._owners[cell]
        if not cell.name.startswith("$"):
            name = re.sub(r"(\$\d+)?(\.\d+)+(\..*)?$", "", cell.name)
        elif names := [name for net in cell.nets("output") for name in self._aliases[net]]:
            name = min(names, key=lambda name: (unit not in name.split("."), len(name), name))
        else:
            return None if cell.type.startswith("LUT") else f"{unit}: a {cell.type}"
        return re.sub(rf"^(({'|'.join(CONTAINERS)})\.)+", "", name)


def named_steps(arrivals: Iterable[tuple[str | None, float]]) -> tuple[Step, ...]:
    """The cells on a path that have names. A ripple along one signal is shown by its last bit."""
    steps: list[Step] = []
    for name, arrival in arrivals:
        if name:
            if len(steps) > 1 and _signal(steps[-1].signal) == _signal(name):
                steps.pop()
            steps.append(Step(name, round(arrival, 2)))
    return tuple(steps)


def _signal(bit_name: str) -> str:
    return bit_name.partition("[")[0]
