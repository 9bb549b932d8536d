"""Nested loops in hardware."""

import operator
from functools import reduce
from typing import Any

from amaranth import C, Cat, Module, Mux, Signal, Value

from bishop_hw.gateware.lib.logic import wire


class LoopNest:
    """Counters for nested loops, outermost first, that take one iteration on each `step`.

    `limits` gives each loop's name and last index. `start` goes to the first iteration and sets
    `running`, which falls after the last; further steps begin again. `first[name]` and `last[name]`
    are registers. While `cut` is high, the innermost loop ends with the present iteration.
    """

    def __init__(
        self, m: Module, limits: dict, *, start: Any, step: Any, name: str, cut: Any = None
    ) -> None:
        self._m, self._start, self._step = m, start, step
        self.running = Signal(name=f"{name}_running")
        self._names = list(limits)
        self._first = Signal(len(limits), name=f"{name}_first", reset_less=True)
        at_limit = Signal(len(limits), name=f"{name}_last", reset_less=True)
        self._last = at_limit
        if cut is not None:
            self._last = wire(m, at_limit | Cat(C(0, len(limits) - 1), cut), f"{name}_cut")
        self.first = dict(zip(limits, self._first, strict=True))
        self.last = dict(zip(limits, self._last, strict=True))

        for (loop, limit), first, last in zip(limits.items(), self._first, at_limit, strict=True):
            # The index plus one, which is what the next `last` compares.
            ordinal = Signal(max(len(limit), 1), name=f"{name}_{loop}", reset_less=True)
            with m.If(start | step & self.ends(loop)):
                m.d.sync += [ordinal.eq(1), first.eq(1), last.eq(limit == 0)]
            with m.Elif(step & self._ends_inside(loop)):
                m.d.sync += [ordinal.eq(ordinal + 1), first.eq(0), last.eq(ordinal == limit)]

        with m.If(start):
            m.d.sync += self.running.eq(1)
        with m.Elif(step & self._last.all()):
            m.d.sync += self.running.eq(0)

    def begins(self, loop: str) -> Value:
        """Whether this is the first iteration of `loop` and of all those inside it."""
        return self._first[self._names.index(loop) :].all()

    def ends(self, loop: str) -> Value:
        """Whether this is the last iteration of `loop` and of all those inside it."""
        return self._last[self._names.index(loop) :].all()

    def advances(self, loop: str) -> Value:
        """Whether `loop` is the one that the next step counts up."""
        return self._ends_inside(loop) & ~self.last[loop]

    def _ends_inside(self, loop: str) -> Value:
        inside = self._last[self._names.index(loop) + 1 :]
        return inside.all() if len(inside) else C(1)

    def follow(self, path: Any, bits: int, name: str) -> Signal:
        """An address that begins at `path.start` and moves by the increment of each loop."""
        m = self._m
        advancing = wire(m, Cat(map(self.advances, self._names)), f"{name}_loop")
        terms = (Mux(on, by[:bits], 0) for on, by in zip(advancing, path.increments, strict=True))
        address = Signal(bits, name=name, reset_less=True)
        with m.If(self._start):
            m.d.sync += address.eq(path.start)
        with m.Elif(self._step):
            m.d.sync += address.eq(address + reduce(operator.or_, terms))
        return address

    def ramp(self, loop: str, origin: Any, stride: Any, shape: Any, name: str) -> Signal:
        """`origin + index * stride` of one loop."""
        m = self._m
        value = Signal(shape, name=name, reset_less=True)
        with m.If(self._start | self._step & self.ends(loop)):
            m.d.sync += value.eq(origin)
        with m.Elif(self._step & self._ends_inside(loop)):
            m.d.sync += value.eq(value + stride)
        return value

    def sweep(self, back: Any, origin: Any, keep: Any, bits: int, name: str) -> Signal:
        """An address that counts every step, and goes back after a step with `back`.

        It goes back to `origin` at first; where `keep` is high it goes on instead, from then on.
        """
        m = self._m
        address = Signal(bits, name=name, reset_less=True)
        mark = Signal.like(address, name=f"{name}_mark")
        with m.If(self._start):
            m.d.sync += [address.eq(origin), mark.eq(origin)]
        with m.Elif(self._step):
            m.d.sync += address.eq(Mux(back & (keep == 0), mark, address + 1))
            with m.If(keep):
                m.d.sync += mark.eq(address + 1)
        return address
