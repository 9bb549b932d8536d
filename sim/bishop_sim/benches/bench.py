"""What the benches share: clock, reset, and both ends of a stream. Runs inside the simulator."""

import random
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping
from enum import Enum
from itertools import repeat
from pathlib import Path
from typing import Any, Protocol

import cocotb
from amaranth import Value
from amaranth.lib import data, wiring
from cocotb.triggers import Timer

from bishop_hw.config import Config
from bishop_sim.cocotb_runner import bench_parameters
from bishop_sim.waveform import CLOCK_NS

CONFIG = Config(**bench_parameters()["config"])
CASES = Path(bench_parameters()["cases"])
TIMED: bool = bench_parameters().get("timed", True)
"""Whether the unit is the built-in one, whose cycles the benches know."""

LONG_PAUSE = 200
"""Cycles in which any queue fills or runs dry."""
QUIET_CYCLES = 64
"""Longer than any pipeline: what has not come out by then never will."""
START_CYCLES = 2
"""From the cycle in which `Bench.start` pulses to the first of the next `exchange`."""


class Traffic(Enum):
    """The chance, in each cycle, of a gap at the input and of a stall at each output."""

    FREE = (0.0, 0.0)
    STARVED = (0.6, 0.2)
    CHOKED = (0.2, 0.6)


def named(cases: Mapping[str, Any]) -> list[cocotb.Param]:
    """Cases for `cocotb.parametrize`, so that a failure bears the name of its case."""
    return [cocotb.Param(case, name) for name, case in cases.items()]


def pauses(chance: float) -> Iterator[bool]:
    """Single cycles, and now and then a long run. cocotb seeds `random` for each test."""
    while True:
        if random.random() < chance / LONG_PAUSE:
            yield from repeat(True, LONG_PAUSE)
        yield random.random() < chance


def _plain(value: Any) -> Any:
    """An Amaranth constant as lists, dicts and ints."""
    if not isinstance(value, data.Const):
        return value
    members = {key: _plain(value[key]) for key, _ in value.shape()}
    return list(members.values()) if isinstance(value.shape(), data.ArrayLayout) else members


class Neighbour(Protocol):
    """What stands at some of a unit's ports."""

    def drive(self) -> None:
        """As the clock falls."""

    def sample(self) -> None:
        """Just before it rises."""


class _Stream:
    def __init__(self, dut: Any, unit: wiring.Component, name: str) -> None:
        self.name = name
        self.layout = getattr(unit, name).payload.shape()
        self.valid, self.ready, self.payload = (
            dut[f"{name}__{part}"] for part in ("valid", "ready", "payload")
        )
        assert len(self.payload) == self.layout.size, f"{name} is not as wide as its layout"


class Source(_Stream):
    """Offers what is `waiting`. In its gaps the payload is noise."""

    def __init__(self, dut: Any, unit: wiring.Component, name: str, gaps: float) -> None:
        super().__init__(dut, unit, name)
        self.waiting: deque[int] = deque()
        self._gaps = pauses(gaps)
        self._offering = False

    def drive(self) -> None:
        if not self._offering:
            self.valid.value = self._offering = bool(self.waiting) and not next(self._gaps)
            noise = random.getrandbits(self.layout.size)
            self.payload.value = self.waiting[0] if self._offering else noise

    def sample(self) -> None:
        if self._offering and self.ready.value:
            self.waiting.popleft()
            self._offering = False


class Sink(_Stream):
    """Takes payloads, and checks the rules of a stream.

    An offer must stand, unchanged, until it is taken. It must not wait for `ready` either, so a
    sink that stalls at all stalls until it has seen the first one.
    """

    def __init__(self, dut: Any, unit: wiring.Component, name: str, stalls: float) -> None:
        super().__init__(dut, unit, name)
        self.taken: list[int] = []
        self._stalls = pauses(stalls)
        self._awake, self._taking = not stalls, False
        self._refused: int | None = None

    def drive(self) -> None:
        self.ready.value = self._taking = self._awake and not next(self._stalls)

    def sample(self) -> None:
        offer = int(self.payload.value) if self.valid.value else None
        assert self._refused in (None, offer), f"{self.name} withdrew or changed a stalled offer"
        self._refused = None if self._taking else offer
        if offer is not None:
            self._awake = True
            if self._taking:
                self.taken.append(offer)


class Bench:
    """Drives a unit's stream `i`, if it has one, and takes its `outputs`.

    `unit` gives the payloads' layouts. `totals` adds up each of the ports `counters` over all
    cycles. `neighbours` stand at other ports.
    """

    def __init__(
        self,
        dut: Any,
        unit: wiring.Component,
        traffic: Traffic,
        *,
        outputs: Iterable[str] = ("o",),
        counters: Iterable[str] = (),
        neighbours: Iterable[Neighbour] = (),
    ) -> None:
        gaps, stalls = traffic.value
        self.dut, self.unit, self.traffic = dut, unit, traffic
        self.totals: Counter[str] = Counter()
        self.cycles = 0
        """Of the latest `exchange`, from its first word in to its last word out."""
        self._sources = [Source(dut, unit, "i", gaps)] if "i" in unit.signature.members else []
        self._sinks = [Sink(dut, unit, name, stalls) for name in outputs]
        self._neighbours: list[Neighbour] = [*self._sources, *self._sinks, *neighbours]
        self._counters = {name: dut[name] for name in counters}
        self._half_cycle = Timer(CLOCK_NS // 2, "ns")

    async def reset(self) -> None:
        """One cycle of reset, on whatever state the test before left behind."""
        self.dut.clk.value, self.dut.rst.value = 0, 1
        for path, member, value in self.unit.signature.flatten(self.unit):
            if member.flow == wiring.In and len(Value.cast(value)):
                self.dut["__".join(map(str, path))].value = 0
        await self._half_cycle
        self.dut.clk.value = 1
        await self._half_cycle
        self.dut.rst.value = 0

    async def cycle(self, **ports: int) -> None:
        """Set `ports` as the clock falls, and sample the outputs just before it rises."""
        self.dut.clk.value = 0
        for name, value in ports.items():
            self.dut[name].value = int(value)
        for neighbour in self._neighbours:
            neighbour.drive()
        await self._half_cycle
        for neighbour in self._neighbours:
            neighbour.sample()
        for name, port in self._counters.items():
            self.totals[name] += int(port.value)
        self.dut.clk.value = 1
        await self._half_cycle

    async def start(self, **ports: int) -> None:
        """Pulse `start`, and set `ports` with it."""
        await self.cycle(start=1, **ports)
        await self.cycle(start=0)

    async def exchange(self, words: Iterable[Any], *, expect: int) -> Mapping[str, list[Any]]:
        """Send `words`, and return what each output gave: exactly `expect` payloads."""
        for source in self._sources:
            source.waiting.extend(source.layout.const(word).as_bits() for word in words)
        patience = 10 * LONG_PAUSE + 2 * CONFIG.pass_features * CONFIG.rows
        self.cycles = stuck = 0
        while any(left := self._left(expect)):
            await self.cycle()
            self.cycles += 1
            stuck = stuck + 1 if left == self._left(expect) else 0
            assert stuck < patience, f"stuck with {left[0]} words to send, {left[1:]} to receive"

        for _ in range(QUIET_CYCLES):
            await self.cycle()
        received = {}
        for sink in self._sinks:
            assert len(sink.taken) == expect, f"{sink.name} gave {len(sink.taken)}, not {expect}"
            assert not sink.valid.value, f"{sink.name} has more than the {expect} expected"
            received[sink.name] = [_plain(sink.layout.from_bits(bits)) for bits in sink.taken]
            sink.taken.clear()
        return received

    def _left(self, expect: int) -> list[int]:
        missing = (max(expect - len(sink.taken), 0) for sink in self._sinks)
        return [sum(len(source.waiting) for source in self._sources), *missing]

    def assert_cycles(self, least: int, most: int) -> None:
        """Bound the latest `exchange`, if nothing held it up."""
        if TIMED and self.traffic is Traffic.FREE:
            cocotb.log.info("%d cycles; %d to %d allowed", self.cycles, least, most)
            assert least <= self.cycles <= most, f"{self.cycles} cycles, not {least} to {most}"
