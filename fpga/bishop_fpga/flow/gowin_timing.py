"""Bounds the paths that nextpnr leaves untimed on a Gowin part.

It has no delays for multipliers, for port B of a dual-port RAM, for the data of a LUT RAM, for a
pad's register or for the cells that it adds itself, and it drops every path that meets one. So the
routed design is timed again, from nextpnr's own delays of the wires and the other cells, with an
allowance for each that is missing.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from graphlib import TopologicalSorter
from typing import NamedTuple

from bishop_fpga.flow.names import Name, named_steps
from bishop_fpga.flow.report import Clock
from bishop_hw.errors import ToolError

Pin = tuple[str, str]
"""A cell's name, and its port."""


class Allowance(NamedTuple):
    """In ns. A cell has either registers at its pins, or a delay `through` it."""

    what: str
    clock_to_out: float = 0
    setup: float = 0
    through: float = 0


ALLOWANCES = {
    # Apicula has 2.83 ns and 0.04 ns for the ports that are timed, on the slower grade.
    r"S?DPX?9?B?|SPX?9?": Allowance("block RAM", clock_to_out=3, setup=0.5),
    r"LUT\d|ALU": Allowance("the LUTs that it adds", through=1),  # the slowest arc is 0.97
    r"RAM16SDP\d": Allowance("LUT RAM", clock_to_out=1, setup=0.5),
    r"IOLOGIC[IO]_EMPTY": Allowance("pad registers", clock_to_out=1, setup=1),
    # No open tool has these. They are assumed, at over twice what an ECP5's multiplier takes.
    r"MULT(9X9|18X18)": Allowance("multipliers", through=9),
    r"MULT36X36": Allowance("multipliers", through=13),
}
_OUTSIDE_THE_LOGIC = re.compile(r"[IOT]BUF|IOBUF|ODDR|rPLL|BUFG|GSR|GOWIN_(GND|VCC)|DUMMY_CELL")
_SLOWEST = r"\([\d.-]+:[\d.-]+:([\d.-]+)\)"
_ENTRY = re.compile(
    r'\(CELLTYPE "(\w+)"\)\s+\(INSTANCE (.*)\)'
    rf"|\((INTERCONNECT|IOPATH) (\S+) (\S+) {_SLOWEST} {_SLOWEST}"
    rf"|\(SETUPHOLD \(\w+ (\S+)\) \(\w+ (\S+)\) {_SLOWEST}"
)


class _Path(NamedTuple):
    arrival: float
    routing: float
    pin: Pin
    before: "_Path | None"


class Delays:
    """The timing graph in nextpnr's SDF file. `bounded` says what the allowances stand for."""

    def __init__(self, sdf: str) -> None:
        self.bounded: set[str] = set()
        self._kinds: dict[str, str] = {}
        self._wires: dict[Pin, tuple[Pin, float]] = {}
        self._arcs = defaultdict[Pin, list[tuple[Pin, float]]](list)
        self._launches: dict[Pin, tuple[str, float]] = {}
        self._setups: dict[Pin, tuple[str, float]] = {}
        self._read(sdf.replace("\\", ""))
        self._fill_gaps()

    def _read(self, sdf: str) -> None:
        cell = ""
        for kind, name, entry, start, end, rise, fall, port, clock, setup in _ENTRY.findall(sdf):
            delay = max(float(rise or setup or 0), float(fall or 0)) / 1000
            if kind:
                self._kinds[cell := name] = kind
            elif entry == "INTERCONNECT":
                self._wires[_pin(end)] = (_pin(start), delay)
            elif port:
                self._setups[cell, port] = (clock, delay)
            elif start.startswith("CLK"):
                self._launches[cell, end] = (start, delay)
            elif start not in ("PRESET", "CLEAR"):  # an asynchronous reset is no path
                self._arcs[cell, end].append(((cell, start), delay))

    def _fill_gaps(self) -> None:
        timed = {*self._launches, *self._setups, *self._arcs}
        timed |= {start for arcs in self._arcs.values() for start, _ in arcs}
        timed_cells = {cell for cell, _ in timed}
        inputs, outputs = defaultdict(list), defaultdict(set)
        for end, (start, _) in self._wires.items():
            constant = self._kinds[start[0]] in ("GOWIN_GND", "GOWIN_VCC")
            if end not in timed and not constant and not end[1].startswith("CLK"):
                inputs[end[0]].append(end)
            if start not in timed:
                outputs[start[0]].add(start)

        for cell in inputs.keys() | outputs.keys():
            kind = self._kinds[cell]
            allowance = next((a for k, a in ALLOWANCES.items() if re.fullmatch(k, kind)), None)
            if allowance is None:
                fed = cell not in timed_cells and inputs[cell] and outputs[cell]
                if fed and not _OUTSIDE_THE_LOGIC.fullmatch(kind):
                    raise ToolError(
                        f"nextpnr does not time {kind} cells, so no clock can be said to be met. "
                        "Take the native Yosys and nextpnr off PATH to use the tested ones."
                    )
                continue
            if outputs[cell] or not allowance.through:
                self.bounded.add(allowance.what)
            for pin in outputs[cell]:
                if allowance.through:
                    self._arcs[pin] = [(each, allowance.through) for each in inputs[cell]]
                else:
                    self._launches[pin] = (self._clock_port(pin), allowance.clock_to_out)
            for pin in () if allowance.through else inputs[cell]:
                self._setups[pin] = (self._clock_port(pin), allowance.setup)

    def _clock_port(self, pin: Pin) -> str:
        cell, port = pin
        own = f"CLK{port.rstrip('0123456789')[-1]}"
        return next((each for each in (own, "CLK") if (cell, each) in self._wires), "CLKA")

    def _domain(self, cell: str, clock: str) -> str:
        driver = self._wires[cell, clock][0] if (cell, clock) in self._wires else ("", "")
        if self._kinds.get(driver[0]) == "BUFG":
            return self._domain(driver[0], "I")
        return "sdram" if "sdram" in driver[0] else "core"

    def longest(self, domain: str) -> _Path | None:
        """From a register to another of `domain`. Its `arrival` includes the setup time."""
        sources = {pin: [wire] for pin, wire in self._wires.items()} | self._arcs
        latest = {
            pin: _Path(delay, 0, pin, None)
            for pin, (clock, delay) in self._launches.items()
            if self._domain(pin[0], clock) == domain
        }
        graph = {pin: [start for start, _ in arcs] for pin, arcs in sources.items()}
        for pin in TopologicalSorter(graph).static_order():
            for start, delay in sources.get(pin, ()):
                path = latest.get(start)
                if path and (pin not in latest or path.arrival + delay > latest[pin].arrival):
                    routing = path.routing + delay * (pin in self._wires)
                    latest[pin] = _Path(path.arrival + delay, routing, pin, path)
        ends = (
            latest[pin]._replace(arrival=latest[pin].arrival + setup)
            for pin, (clock, setup) in self._setups.items()
            if pin in latest and self._domain(pin[0], clock) == domain
        )
        return max(ends, key=lambda path: path.arrival, default=None)


def bounded(clock: Clock, delays: Delays, name_of: Callable[[str], Name | None]) -> Clock:
    """`clock` as nextpnr timed it, or with a longer path that it did not see."""
    clock = replace(clock, bounded=tuple(sorted(delays.bounded)))
    path = delays.longest(clock.name)
    if path is None or 1e3 / path.arrival >= clock.fmax_mhz:
        return clock
    arrivals, step = {path.pin[0]: path.arrival}, path.before
    while step:
        arrivals.setdefault(step.pin[0], step.arrival)
        step = step.before
    return replace(
        clock,
        fmax_mhz=round(1e3 / path.arrival, 2),
        logic_ns=round(path.arrival - path.routing, 2),
        routing_ns=round(path.routing, 2),
        path=named_steps((name_of(cell), time) for cell, time in reversed(arrivals.items())),
    )


def _pin(text: str) -> Pin:
    cell, _, port = text.rpartition("/")
    return cell, port
