"""A standard-cell library, and the SRAM macros that go with it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bishop_fpga.asic.cells import Cell, Library, read_library
from bishop_fpga.asic.sram import (
    IHP_PINS,
    PINS_FILE,
    Macro,
    Roles,
    read_roles,
    read_single_port_roles,
)
from bishop_fpga.flow.netlist import Bit
from bishop_hw.errors import InputError
from bishop_hw.toml_files import suggestion

_CELLS_PER_STORED_BIT = 1.8
"""A bit of a RAM made of gates: its flip-flop, and its share of the multiplexers, in flip-flops."""


@dataclass(frozen=True)
class Technology:
    library: Library
    macros: tuple[Macro, ...] = ()
    macro_libraries: tuple[Library, ...] = ()
    gates_clocks: bool = True

    @staticmethod
    def load(liberty: Path, sram: Path | None) -> "Technology":
        """`sram` is a folder of the macros' Liberty files. Without it, RAMs become flip-flops."""
        technology = Technology(read_library(liberty))
        for kind, found in ("flip-flop", technology.flip_flops), ("buffer", technology.buffers):
            if not found:
                raise InputError(f"{liberty} has no {kind}. Give a library of standard cells.")
        if sram is None:
            return technology
        if not sram.is_dir():
            raise InputError(f"{sram} is not a folder. Give one with the macros' Liberty files.")
        roles, paths = read_roles(sram), sorted([*sram.glob("*.lib"), *sram.glob("*.lib.gz")])
        single = read_single_port_roles(sram)
        macros: dict[str, Macro] = {}
        libraries = []
        for library in map(read_library, paths):
            usable = [Macro.of(c, roles) or Macro.of(c, single) for c in library.cells.values()]
            for macro in filter(None, usable):
                if macros.setdefault(macro.cell.name, macro) is not macro:
                    raise InputError(
                        f"{sram} describes {macro.cell.name} twice. Keep one corner's files there."
                    )
            libraries += [library] if any(usable) else []
        if all(macro.single_port for macro in macros.values()):
            pins = ", ".join(
                pin for role, names in roles.items() if role != "high" for pin in names
            )
            raise InputError(
                f"No .lib file in {sram} has a two-port macro with the pins {pins}. Add one, or "
                f"name your macros' pins in {PINS_FILE} there."
            )
        if roles is not IHP_PINS:
            _check_pins(sram / PINS_FILE, roles, single, list(macros.values()))
        return Technology(technology.library, tuple(macros.values()), tuple(libraries))

    @cached_property
    def cells(self) -> dict[str, Cell]:
        return {**self.library.cells, **{macro.cell.name: macro.cell for macro in self.macros}}

    @property
    def flip_flops(self) -> list[Cell]:
        return _by_area([cell for cell in self.library.cells.values() if cell.next_state])

    @property
    def buffers(self) -> list[Cell]:
        return _by_area([cell for cell in self.library.cells.values() if cell.is_buffer])

    @property
    def clock_gate(self) -> Cell | None:
        """Even one marked `dont_use`, as IHP's are, if the library has no other."""
        gates = [cell for cell in self.library.cells.values() if cell.gate and self.gates_clocks]
        return min(gates, key=lambda cell: (not cell.usable, cell.area), default=None)

    @property
    def ties(self) -> dict[Bit, Cell]:
        """The smallest cell that gives "0", and "1", where the library has them."""
        sources = [c for c in self.library.cells.values() if all(p.output for p in c.pins.values())]
        return {
            pin.function: cell
            for cell in reversed(_by_area(sources))
            for pin in cell.pins.values()
            if pin.function in ("0", "1")
        }

    @property
    def bit_area(self) -> float:
        return _CELLS_PER_STORED_BIT * self.flip_flops[0].area


def _check_pins(path: Path, roles: Roles, single: Roles, macros: list[Macro]) -> None:
    """A misspelt name would leave a pin tied low, or the single-port macros unused."""
    known = {pin for macro in macros for pin in macro.cell.pins}
    if single and not any(macro.roles is single for macro in macros):
        raise InputError(f"{path}: no macro has all the pins of [single_port]. Check their names.")
    if absent := {*roles["high"], *single.get("high", ())} - known:
        raise InputError(
            f"{path}: 'high' has {min(absent)!r}, a pin that no macro has. "
            f"{suggestion(min(absent), sorted(known))}"
        )


def _by_area(cells: list[Cell]) -> list[Cell]:
    return sorted((cell for cell in cells if cell.usable), key=lambda cell: cell.area)
