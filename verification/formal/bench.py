"""A unit under proof, with what is assumed, checked and covered about it."""

from contextlib import ExitStack
from types import ModuleType
from typing import Any
from unittest import mock

from amaranth import C, ClockDomain, Fragment, Instance, Module, Mux, Signal, Value
from amaranth.back import rtlil  # type: ignore[attr-defined]
from amaranth.lib import wiring

from bishop_fpga.flow.rtlil import allow_collisions


class Bench(ExitStack):
    """Holds a unit whose inputs take any value in any cycle, unless the bench says otherwise.

    Every register and RAM starts with any value, and then comes a reset of `reset_cycles`. So a
    proof holds on a chip that has no initial values, and after a reset in mid-run. A word that is
    read from a RAM as it is written has any value too.
    """

    def __init__(self, reset_cycles: int = 1) -> None:
        super().__init__()
        self.m = Module()
        domain: Any = ClockDomain("sync")
        self.m.domains += domain
        self.domain = domain
        self.assumptions = [f"reset lasts {reset_cycles} or more cycles"]
        self.checks: dict[str, Value] = {}
        self.covers: dict[str, Value] = {}
        self._ports: list[Any] = [domain.clk]

        first = Signal()
        later = Signal(reset_cycles - 1, reset_less=True)
        self._cell("$initstate", o_Y=first)
        self.m.d.sync += later.eq(Mux(first, -1, later >> 1))
        self.m.d.comb += domain.rst.eq(first | later.any())

    def shrink(self, module: ModuleType, **sizes: int) -> None:
        """Give other values to the constants that size a unit, until the bench is closed."""
        self.enter_context(mock.patch.multiple(module, **sizes))  # type: ignore[call-overload]
        self.assumptions += [f"{name} is {size}" for name, size in sizes.items()]

    def add(self, unit: Any) -> Any:
        """Make `unit` the one under proof, and return it."""
        self.unit = unit
        self.m.submodules.unit = self._fragment = Fragment.get(unit, None)
        members = unit.signature.flatten(unit)
        self._ports += [Value.cast(port) for _, member, port in members if member.flow == wiring.In]
        return unit

    def add_domain(self, name: str) -> None:
        """Another name for the bench's clock and reset."""
        domain: Any = ClockDomain(name)
        self.m.domains += domain
        self.m.d.comb += [domain.clk.eq(self.domain.clk), domain.rst.eq(self.domain.rst)]

    def part(self, *path: str) -> Any:
        """A submodule of the unit, or of one of those, so that its ports can be watched."""
        fragment: Any = self._fragment
        for name in path:
            fragment = fragment.find_subfragment(name)
        return fragment.origins[0]

    def free(self, shape: Any, name: str) -> Any:
        """A signal that takes any value in any cycle."""
        signal = Signal(shape, name=name)
        self._ports.append(Value.cast(signal))
        return signal

    def past(self, value: Any) -> Signal:
        """The bits of `value` a cycle ago; zero after reset."""
        earlier = Signal(len(Value.cast(value)), name="past")
        self.m.d.sync += earlier.eq(value)
        return earlier

    def hold(self, name: str, port: Any, *, when: Any = 1) -> None:
        """Assume that an input keeps its last value `when` that is true."""
        port = Value.cast(port)
        kept = Signal.like(port, name="kept", reset_less=True)
        self.m.d.sync += kept.eq(port)
        self.m.d.comb += port.eq(Mux(when, kept, self.free(len(port), "fresh")))
        self.assumptions.append(name)

    def assume(self, name: str, holds: Any, *, when: Any = 1) -> None:
        self._cell("$assume", i_A=self._after_reset(holds, when), i_EN=C(1))
        self.assumptions.append(name)

    def check(self, name: str, holds: Any, *, when: Any = 1) -> None:
        """Prove that `holds` is true in every cycle in which `when` is."""
        self._name(self.checks, name, self._after_reset(holds, when))

    def cover(self, name: str, happens: Any) -> None:
        """Show that `happens` can be true, by refuting the claim that it never is."""
        self._name(self.covers, name, self._after_reset(~Value.cast(happens).bool(), 1))

    def to_rtlil(self) -> str:
        """The design. Cell `claim_N` asserts number N of the checks followed by the covers."""
        for number, claim in enumerate([*self.checks.values(), *self.covers.values()]):
            self.m.submodules[f"claim_{number}"] = Instance("$assert", i_A=claim, i_EN=C(1))
        design = rtlil.convert(self.m, ports=self._ports, emit_src=False)
        # Amaranth's own assertions have no names, and it takes Yosys's cell types for modules.
        return allow_collisions(design.replace("cell \\$", "cell $"))

    def _after_reset(self, holds: Any, when: Any) -> Value:
        return self.domain.rst | ~Value.cast(when).bool() | Value.cast(holds).bool()

    def _name(self, claims: dict[str, Value], name: str, claim: Value) -> None:
        if name in self.checks or name in self.covers:
            raise ValueError(f"Two claims are called {name!r}. Rename one.")
        claims[name] = claim

    def _cell(self, kind: str, **ports: Any) -> None:
        self.m.submodules += Instance(kind, **ports)
