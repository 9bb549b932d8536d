"""A config's area on a family: counted RAMs and logic, at the costs in costs.json.

`benchmarks/estimates` makes those costs from synthesis runs, and measures the errors.
"""

import json
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

from bishop_fpga.boards import BUS_BITS, Board
from bishop_fpga.estimate.logic import Logic, rows_use_dsps, unit_logic
from bishop_fpga.estimate.rams import PRIMITIVES, Ram, mapped, rams
from bishop_fpga.flow.report import Area
from bishop_hw.config import Config
from bishop_hw.errors import InputError

FAMILIES = tuple(PRIMITIVES)
MULTIPLIERS_PER_NEURON = 3

# From synthesis of the boards. They are the same for every config.
_LINK_AND_ARBITER = Area(luts=735, ffs=480)
_SDRAM_CONTROLLER = Area(luts=655, ffs=645, brams=2)
_RAM_CONTROLLER = Area(luts=90, ffs=45)


class Counts(NamedTuple):
    """One unit. `ram_luts` hold data; the multiplexers behind its RAMs are in `logic`."""

    logic: Logic
    ram_luts: int = 0
    brams: float = 0

    def with_ram(self, ram: Ram, family: str) -> "Counts":
        luts, brams, muxes = (ram.copies * n for n in mapped(family, *ram[1:3], ram.clocked))
        logic = self.logic.plus(Logic(muxes=muxes))
        return Counts(logic, self.ram_luts + int(luts), self.brams + brams)


def unit_counts(config: Config, family: str) -> dict[str, Counts]:
    units = {unit: Counts(logic) for unit, logic in unit_logic(config, family).items()}
    for ram in rams(config):
        units[ram.unit] = units[ram.unit].with_ram(ram, family)
    return units


def estimate_area(config: Config, family: str) -> dict[str, Area]:
    """The accelerator's, by unit."""
    if family not in FAMILIES:
        raise InputError(f"There are no estimates for {family!r}. Use: {', '.join(FAMILIES)}.")
    dsps = {
        "generator": MULTIPLIERS_PER_NEURON * config.neuron_lanes,
        "dense": config.dsp_rows * config.channels * rows_use_dsps(config, family),
    }
    return {
        unit: _priced(counts, unit, _costs()[family]) + Area(dsps=dsps.get(unit, 0))
        for unit, counts in unit_counts(config, family).items()
    }


def board_area(board: Board) -> dict[str, Area]:
    """With the link and the memory around the accelerator."""
    family, memory = board.device.family, _SDRAM_CONTROLLER
    if not board.sdram:
        ram = Ram("memory", BUS_BITS, board.memory_bytes * 8 // BUS_BITS)
        storage = Counts(Logic()).with_ram(ram, family)
        memory = _RAM_CONTROLLER + _priced(storage, ram.unit, _costs()[family])
    return estimate_area(board.config, family) | {"memory": memory, "link": _LINK_AND_ARBITER}


def _priced(counts: Counts, unit: str, costs: Mapping[str, Any]) -> Area:
    def total(resource: str) -> int:
        rates = costs[resource]
        variable = sum(rates.get(kind, 0) * bits for kind, bits in counts.logic._asdict().items())
        return max(round(variable + rates.get(unit, 0)), 0)

    return Area(luts=total("luts") + counts.ram_luts, ffs=total("ffs"), brams=counts.brams)


@cache
def _costs() -> dict[str, Any]:
    return json.loads((files("bishop_fpga.estimate") / "costs.json").read_text("utf-8"))
