"""The energy of a cycle of a mapped netlist, from how often each net toggles.

A toggle costs half of C V^2 for each pin and its share of wire, and the library's internal energy
of each pin on the net. An SRAM's access is the energy of its clock pin, under the enables. A gated
clock toggles only in the cycles that its gate is open, and the gate's own pins count as any others.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bishop_fpga.asic import liberty
from bishop_fpga.asic.cells import Cell
from bishop_fpga.asic.sram import Macro
from bishop_fpga.asic.technology import Technology
from bishop_fpga.flow import netlist as flat

Nets = NDArray[np.int64]
Floats = NDArray[np.float64]
Chance = Callable[[Macro, Mapping[str, Nets], str], Floats | float]
"""For each instance of a macro, given its pins' nets, the share of cycles that meet a condition."""

ASSUMED_TOGGLES = 0.1
ASSUMPTION = (
    f"each net toggles {ASSUMED_TOGGLES} times a cycle, each SRAM macro is read in half of the "
    "cycles and written in a tenth, each clock gate is open in half, wires are the library's "
    "default load, and the clock is ideal"
)
_ASSUMED_ACCESSES = {"write_enable": 0.1, "read_enable": 0.5}
_ASSUMED_OPEN = 0.5
KINDS = ("logic", "clock", "clock_gates", "sram")


@dataclass(frozen=True)
class Instances:
    """All cells of one type. `pins` has cells x bits of nets; nets 0 and 1 are the constants."""

    cell: Cell
    pins: dict[str, Nets]
    units: NDArray[np.int64]


class Circuit:
    """A netlist as arrays. `gated` has each clock gate's output, and `enables` its enable."""

    def __init__(
        self,
        netlist: flat.Netlist,
        owners: Mapping[flat.Cell, str],
        technology: Technology,
        clock: str,
    ) -> None:
        self.technology, (self.clock,) = technology, netlist.ports[clock]["bits"]
        self.units = sorted(set(owners.values()))
        numbers, by_type = {unit: n for n, unit in enumerate(self.units)}, defaultdict(list)
        for cell in owners:
            by_type[cell.type].append(cell)
        self.groups = [
            Instances(
                technology.cells[kind],
                {
                    pin: np.array(
                        [[_net(b) for b in c.pins.get(pin, "0" * about.bits)] for c in cells]
                    )
                    for pin, about in technology.cells[kind].pins.items()
                },
                np.array([numbers[owners[cell]] for cell in cells]),
            )
            for kind, cells in by_type.items()
        ]
        self.nets = 1 + max(int(nets.max()) for g in self.groups for nets in g.pins.values())
        self.nets = max(self.nets, 1 + max(map(_net, netlist.port_nets)))
        gates = [(group.pins, gate) for group in self.groups if (gate := group.cell.gate)]
        self.gated = _joined(pins[gate.out] for pins, gate in gates)
        self.enables = _joined(pins[gate.enable] for pins, gate in gates)
        ties = [group for group in self.groups if group.cell in technology.ties.values()]
        self._tied = _joined(nets for group in ties for nets in group.pins.values())

    def leakage_watts(self) -> Floats:
        """By unit."""
        return sum(
            (self._by_unit(g, np.full(len(g.units), g.cell.leakage_watts)) for g in self.groups),
            np.zeros(len(self.units)),
        )

    def cycle_joules(
        self, toggles: Floats, opened: Floats | float, chance: Chance
    ) -> dict[str, Floats]:
        """For each of the KINDS, by unit.

        `toggles` has each net's in a cycle, and `opened` the share of cycles for each of `gated`.
        """
        library, loads = self.technology.library, np.zeros(self.nets)
        macros = {macro.cell.name: macro for macro in self.technology.macros}
        toggles = toggles.copy()
        toggles[[0, 1, self.clock]] = 0, 0, 2
        toggles[self._tied], toggles[self.gated] = 0, 2 * opened
        for group in self.groups:
            for name, pin in group.cell.pins.items():
                if not pin.output:
                    np.add.at(loads, group.pins[name], pin.farads + library.wire_farads)

        joules = {kind: np.zeros(len(self.units)) for kind in KINDS}
        for group in self.groups:
            macro = macros.get(group.cell.name)
            for name, pin in group.cell.pins.items():
                nets = group.pins[name]
                charging = (
                    0 if pin.output else (pin.farads + library.wire_farads) * library.volts**2 / 2
                )
                inside: Any = pin.toggle_joules(loads[nets])
                if macro and name in macro.roles["clock"] and all(p.when for p in pin.powers):
                    each = (
                        p.joules[0] * chance(macro, group.pins, str(p.when)) for p in pin.powers
                    )
                    inside = np.reshape(sum(each), (-1, 1))
                energy = (toggles[nets] * (charging + inside)).sum(1)
                kind = "clock" if np.isin(nets, [self.clock, *self.gated]).all() else "logic"
                kind = "sram" if macro else "clock_gates" if group.cell.gate else kind
                joules[kind] += self._by_unit(group, energy)
        return joules

    def assumed_watts(self, clock_mhz: float) -> dict[str, Floats]:
        """For each of the KINDS and for leakage, by unit, under the ASSUMPTION."""
        toggles = np.full(self.nets, ASSUMED_TOGGLES)
        joules = self.cycle_joules(toggles, _ASSUMED_OPEN, _assumed_chance)
        watts = {kind: each * clock_mhz * 1e6 for kind, each in joules.items()}
        return watts | {"leakage": self.leakage_watts()}

    def _by_unit(self, group: Instances, values: Floats) -> Floats:
        return np.bincount(group.units, values, len(self.units)).astype(np.float64)


def _joined(pins: Iterable[Nets]) -> Nets:
    return np.array([net for nets in pins for net in nets.flat], np.int64)


def _net(bit: flat.Bit) -> int:
    return bit if isinstance(bit, int) else int(bit == "1")


def _assumed_chance(macro: Macro, pins: Mapping[str, Nets], condition: str) -> float:
    """Over 100 made-up cycles, in which reads and writes are independent."""
    cycles = np.arange(100)
    levels = defaultdict(
        lambda: cycles < 0, dict.fromkeys(("1", *macro.roles["high"]), cycles >= 0)
    )
    digits = zip(_ASSUMED_ACCESSES.items(), divmod(cycles, 10), strict=True)
    accesses = {role: digit < 10 * share for (role, share), digit in digits}
    for pin, (low, roles) in macro.drivers(accesses).items():
        levels[pin] = np.any([accesses[role] for role in roles], 0) ^ low
    return float(np.mean(liberty.function(condition)(levels)))
