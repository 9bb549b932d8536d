"""Nested loops in hardware."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from amaranth import C, Cat, Module, Mux, Signal

from bishop_hw.gateware.lib.logic import wire


class LoopNest:
    """Counters for nested loops, outermost first, that take one iteration on each `step`.

    `limits` are the last indices. `start` goes to the first iteration and sets `running`, which
    falls after the last; further steps begin again. Every flag is a register. While its bit in
    `cut` is high, a loop ends with the present iteration.
    """

    def __init__(
        self, m: Module, limits: Sequence[Any], *, start: Any, step: Any, name: str, cut: Any = None
    ) -> None:
        self._m, self._start, self._step = m, start, step
        self.running = Signal(name=f"{name}_running")
        self.first = Signal(len(limits), name=f"{name}_first", reset_less=True)
        at_limit = Signal(len(limits), name=f"{name}_last", reset_less=True)
        self.last = at_limit if cut is None else wire(m, at_limit | cut, f"{name}_cut")
        self.ordinals: list[Signal] = []
        """Each index plus one, which is what the next `last` compares."""

        for level, limit in enumerate(limits):
            ordinal = Signal(max(len(limit), 1), name=f"{name}_{level}", reset_less=True)
            self.ordinals.append(ordinal)
            first, last = self.first[level], at_limit[level]
            with m.If(start | step & self.ends(level)):
                m.d.sync += [ordinal.eq(1), first.eq(1), last.eq(limit == 0)]
            with m.Elif(step & self.ends(level + 1)):
                m.d.sync += [ordinal.eq(ordinal + 1), first.eq(0), last.eq(ordinal == limit)]

        with m.If(start):
            m.d.sync += self.running.eq(1)
        with m.Elif(step & self.ends(0)):
            m.d.sync += self.running.eq(0)

    def ends(self, level: int) -> Any:
        """Whether this is the last iteration of loop `level` and of all those inside it."""
        return self.last[level:].all() if level < len(self.last) else C(1)

    def advances(self, level: int) -> Any:
        """Whether loop `level` is the one that the next step counts up."""
        return self.ends(level + 1) & ~self.last[level]

    def follow(self, path: Any, bits: int, name: str) -> Signal:
        """An address that begins at `path.start` and moves by the increment of each loop."""
        m = self._m
        advancing = wire(m, Cat(map(self.advances, range(len(path.increments)))), f"{name}_loop")
        terms = (Mux(on, by[:bits], 0) for on, by in zip(advancing, path.increments, strict=True))
        address = Signal(bits, name=name, reset_less=True)
        with m.If(self._start):
            m.d.sync += address.eq(path.start)
        with m.Elif(self._step):
            m.d.sync += address.eq(address + reduce(operator.or_, terms))
        return address

    def ramp(self, level: int, origin: Any, stride: Any, shape: Any, name: str) -> Signal:
        """`origin + index * stride` of one loop."""
        m = self._m
        value = Signal(shape, name=name, reset_less=True)
        with m.If(self._start | self._step & self.ends(level)):
            m.d.sync += value.eq(origin)
        with m.Elif(self._step & self.ends(level + 1)):
            m.d.sync += value.eq(value + stride)
        return value

    def sweep(self, level: int, origin: Any, keep: Any, bits: int, name: str) -> Signal:
        """An address that counts every step, and goes back whenever loop `level` ends.

        It goes back to `origin` at first; where `keep` is high it goes on instead, from then on.
        """
        m = self._m
        address = Signal(bits, name=name, reset_less=True)
        mark = Signal.like(address, name=f"{name}_mark")
        with m.If(self._start):
            m.d.sync += [address.eq(origin), mark.eq(origin)]
        with m.Elif(self._step):
            m.d.sync += address.eq(Mux(self.ends(level) & (keep == 0), mark, address + 1))
            with m.If(keep):
                m.d.sync += mark.eq(address + 1)
        return address
