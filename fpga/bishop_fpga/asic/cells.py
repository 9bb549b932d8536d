"""What a Liberty library says of its cells: pins, functions, area and energy, in SI units."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from math import isfinite
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bishop_fpga.asic import liberty
from bishop_fpga.asic.liberty import Group
from bishop_hw.errors import InputError

_PREFIXES = {"": 1, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_PLAIN_NAME = re.compile(r"[A-Za-z_][\w$]*", re.ASCII)
MAX_BUS_BITS = 4096


@dataclass(frozen=True)
class Power:
    """Joules inside a cell for one toggle of a pin, against its load. A rise and a fall average."""

    when: str | None
    loads: NDArray[np.float64]
    joules: NDArray[np.float64]


@dataclass(frozen=True, kw_only=True)
class Pin:
    bits: int
    output: bool
    farads: float
    function: str | None
    powers: tuple[Power, ...]

    def toggle_joules(self, load: NDArray[np.float64] | float = 0) -> NDArray[np.float64] | float:
        """The mean over the conditions and causes that the library tells apart."""
        energies = [np.interp(load, power.loads, power.joules) for power in self.powers]
        return np.mean(energies, 0) if energies else 0.0


class Gate(NamedTuple):
    """The pins of a clock gate that latches its enable and passes rising edges."""

    enable: str
    clock: str
    out: str


@dataclass(frozen=True, kw_only=True)
class Cell:
    """A flip-flop's functions are of its `state` and that state's inverse."""

    name: str
    area: float
    leakage_watts: float
    pins: Mapping[str, Pin]
    usable: bool
    state: tuple[str, ...] = ()
    next_state: str | None = None
    gate: Gate | None = None

    @property
    def is_buffer(self) -> bool:
        functions = [(pin.function or "").strip("() ") for pin in self.pins.values() if pin.output]
        return len(self.pins) == 2 and len(functions) == 1 and functions[0] in self.pins

    @property
    def buffer_pins(self) -> list[str]:
        """The input, then the output."""
        return sorted(self.pins, key=lambda name: self.pins[name].output)


@dataclass(frozen=True, kw_only=True)
class Library:
    name: str
    file_name: str
    text: str
    volts: float
    time_unit: float
    """In seconds."""
    wire_farads: float
    """For each pin that a net drives, by the library's default wire load."""
    cells: Mapping[str, Cell]


def read_library(path: Path) -> Library:
    text = liberty.read_text(path)
    try:
        with np.errstate(over="raise", invalid="raise"):
            return _Reader(liberty.parse(text)).library(path.name, text)
    except (ValueError, LookupError, ArithmeticError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"Cannot read the library {path}: {cause}. {liberty.REMEDY}") from None


class _Reader:
    def __init__(self, group: Group) -> None:
        self._group = group
        number, unit = group.lists.get("capacitive_load_unit", [("1", "pf")])[0]
        self._farads = _unit(f"{number}{unit}", "f")
        self._volts = _unit(group.values.get("voltage_unit", "1V"), "v")
        self._watts = _unit(group.values.get("leakage_power_unit", "1nW"), "w")
        self._templates = {each.name: each for each in group.each("power_lut_template")}
        self._bus_types = {each.name: each for each in group.each("type")}

    def library(self, file_name: str, text: str) -> Library:
        group = self._group
        default = group.values.get("default_wire_load")
        model = next((each for each in group.each("wire_load") if each.name == default), Group(""))
        return Library(
            name=group.name,
            file_name=file_name,
            text=text,
            volts=_number(group, "nom_voltage", 1) * self._volts,
            time_unit=_unit(group.values.get("time_unit", "1ns"), "s"),
            wire_farads=_number(model, "capacitance") * _number(model, "slope") * self._farads,
            cells={each.name: self._cell(each) for each in group.each("cell")},
        )

    def _cell(self, group: Group) -> Cell:
        pins = dict(self._pins(group))
        flop = next(group.each("ff"), None)
        states = [_number(each, "value") for each in group.each("leakage_power")]
        # Names go into scripts and Verilog as they are, so a cell with an odd one is left alone.
        plain = all(map(_PLAIN_NAME.fullmatch, [group.name, *pins]))
        return Cell(
            name=group.name,
            area=_number(group, "area"),
            leakage_watts=_number(group, "cell_leakage_power", fmean(states or [0])) * self._watts,
            pins=pins,
            usable=plain and group.values.get("dont_use") != "true",
            state=flop.arguments if flop else (),
            next_state=_checked(flop.values.get("next_state")) if flop else None,
            gate=_gate(group) if plain else None,
        )

    def _pins(self, cell: Group) -> Iterator[tuple[str, Pin]]:
        bus_types = self._bus_types | {each.name: each for each in cell.each("type")}
        for group in cell.each("pin", "bus"):
            parts, bits = [group, *group.each("pin")], 1
            values = {key: value for part in reversed(parts) for key, value in part.values.items()}
            if group.kind == "bus":
                bits = int(bus_types[values["bus_type"]].values["bit_width"])
            if not 1 <= bits <= MAX_BUS_BITS:
                raise ValueError(f"the bus {group.name} has {bits} bits")
            if values.get("direction") == "internal":
                continue
            pin = Pin(
                bits=bits,
                output=values.get("direction") == "output",
                farads=_finite(values.get("capacitance", 0)) * self._farads,
                function=None if "three_state" in values else _checked(values.get("function")),
                powers=tuple(self._power(p) for part in parts for p in part.each("internal_power")),
            )
            yield from ((name, pin) for name in group.arguments)

    def _power(self, group: Group) -> Power:
        edges = [
            self._against_load(each) for each in group.each("rise_power", "fall_power", "power")
        ]
        loads = max((loads for loads, _ in edges), key=len, default=np.zeros(1))
        joules = sum((np.interp(loads, *edge) for edge in edges), np.zeros(len(loads)))
        share = 1 if any(group.each("power")) else 0.5
        unit = self._farads * self._volts**2
        return Power(group.values.get("when"), loads * self._farads, joules * share * unit)

    def _against_load(self, table: Group) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """A table's values at its second-quickest input edge, which is typical of a sized gate."""
        template = self._templates.get(table.name, Group("scalar"))
        axes = [n for n in "123" if f"variable_{n}" in template.values]
        indices = [_numbers((template.lists | table.lists)[f"index_{n}"]) for n in axes]
        values = _numbers(table.lists["values"]).reshape([len(index) for index in indices])
        loads, picks = np.zeros(1), []
        for axis, index in zip(axes, indices, strict=True):
            is_load = template.values[f"variable_{axis}"] == "total_output_net_capacitance"
            picks.append(slice(None) if is_load else min(1, len(index) - 1))
            loads = index if is_load else loads
        return loads, values[tuple(picks)].reshape(len(loads))


def _gate(cell: Group) -> Gate | None:
    if not cell.values.get("clock_gating_integrated_cell", "").startswith("latch_posedge"):
        return None
    pins = [
        next((p.name for p in cell.each("pin") if f"clock_gate_{role}_pin" in p.values), "")
        for role in Gate._fields
    ]
    return Gate(*pins) if all(pins) else None


def _checked(function: str | None) -> str | None:
    if function:
        liberty.function(function)
    return function


def _finite(text: str | float) -> float:
    if not isfinite(number := float(text)):
        raise ValueError(f"{str(text)[:20]} is not a finite number")
    return number


def _number(group: Group, name: str, default: float = 0) -> float:
    return _finite(group.values.get(name, default))


def _numbers(rows: list[tuple[str, ...]]) -> NDArray[np.float64]:
    return np.array([*map(_finite, re.findall(r"[^\s,\\]+", " ".join(rows[0])))])


def _unit(text: str, symbol: str) -> float:
    if not (match := re.fullmatch(rf"([\d.]+) ?([munpf]?){symbol}", text.lower())):
        raise ValueError(f"{text!r} is not a unit")
    return _finite(match[1]) * _PREFIXES[match[2]]
