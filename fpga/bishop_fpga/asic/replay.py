"""Replays sampled cycles of RTL simulation on the gates, 64 samples to a machine word.

A sample is the value of every register in two successive cycles. The gates are evaluated for both,
with no delays, and a net toggles where the two differ. This is the idea of Strober (Kim et al.,
ISCA 2016), at the length of one cycle.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bishop_fpga.asic import liberty
from bishop_fpga.asic.power import Circuit, Floats, Instances, Nets
from bishop_fpga.asic.sram import Macro
from bishop_hw.errors import CheckError

Words = NDArray[np.uint64]
LEAST_AGREEMENT = 0.99


@dataclass(frozen=True)
class Activity:
    """`agreement` is the share of the registers' changes that the gates' next state predicts."""

    joules: dict[str, Floats]
    agreement: float


class Replay:
    """`known` are the nets that a sample gives: the registers, the ports, and the words read."""

    def __init__(self, circuit: Circuit, known: Nets) -> None:
        self._circuit, self._known = circuit, known
        self._schedule = list(self._in_order())

    def activity(self, before: NDArray[np.uint8], after: NDArray[np.uint8]) -> Activity:
        """Each is samples x `known`, of bits, for a multiple of 64 samples."""
        first, second = self._settled(before), self._settled(after)

        def chance(macro: Macro, pins: Mapping[str, Nets], condition: str) -> Floats:
            holds = liberty.function(condition)(_levels(first, pins, slice(None)))
            return _ones(holds) / len(before)

        agreement = self._agreement(first, second)
        if agreement < LEAST_AGREEMENT:
            raise CheckError(
                f"The gates predict only {agreement:.1%} of what the RTL's registers did next, so "
                "the netlist is not the RTL. Check the functions in the library."
            )
        toggles = _ones(first ^ second) / len(before)
        opened = _ones(first[self._circuit.enables]) / len(before)
        return Activity(self._circuit.cycle_joules(toggles, opened, chance), agreement)

    def _settled(self, samples: NDArray[np.uint8]) -> Words:
        values = np.zeros((self._circuit.nets, len(samples) // 64), np.uint64)
        values[1] = ~values[0]
        values[self._known] = np.packbits(samples, 0).T.copy().view(np.uint64)
        for group, output, rows in self._schedule:
            evaluate = liberty.function(str(group.cell.pins[output].function))
            values[group.pins[output][rows, 0]] = evaluate(_levels(values, group.pins, rows))
        return values

    def _in_order(self) -> Iterator[tuple[Instances, str, Nets]]:
        """The outputs of the gates, each after those that it depends on."""
        settled, waiting = np.ones(self._circuit.nets, bool), []
        given = np.isin(np.arange(len(settled)), [0, *self._known])
        for group in self._circuit.groups:
            inputs = [group.pins[name] for name, pin in group.cell.pins.items() if not pin.output]
            for name, pin in group.cell.pins.items():
                if pin.output and pin.function and not (group.cell.state or group.cell.gate):
                    (rows,) = np.nonzero(~given[group.pins[name][:, 0]])
                    settled[group.pins[name][rows]] = False
                    waiting.append((group, name, rows, np.hstack([group.pins[name] * 0, *inputs])))
        while waiting:
            progress = []
            for group, name, rows, sources in waiting:
                ready = settled[sources[rows]].all(1)
                settled[group.pins[name][rows[ready]]] = True
                if ready.any():
                    yield group, name, rows[ready]
                progress.append((group, name, rows[~ready], sources))
            waiting = [each for each in progress if len(each[2])]

    def _agreement(self, first: Words, second: Words) -> float:
        """A flip-flop behind a closed clock gate keeps its value."""
        changes = wrong = 0
        stopped = np.zeros_like(first)
        stopped[self._circuit.gated] = ~first[self._circuit.enables]
        for group in self._circuit.groups:
            if not group.cell.next_state:
                continue
            state = liberty.function(group.cell.next_state)(_levels(first, group.pins, slice(None)))
            states = dict(zip(group.cell.state, (state, ~state), strict=False))
            held = np.bitwise_or.reduce([stopped[nets[:, 0]] for nets in group.pins.values()])
            for name, pin in group.cell.pins.items():
                if pin.output and pin.function:
                    nets = group.pins[name][:, 0]
                    sampled = np.isin(nets, self._known)
                    loaded = liberty.function(pin.function)(states)
                    predicted = (loaded & ~held | first[nets] & held)[sampled]
                    wrong += _ones(predicted ^ second[nets[sampled]]).sum()
                    changes += _ones(first[nets[sampled]] ^ second[nets[sampled]]).sum()
        return float(1 - wrong / max(changes, 1))


def _levels(values: Words, pins: Mapping[str, Nets], rows: Nets | slice) -> Mapping[str, Words]:
    """The first bit of each pin. Any other name reads as zero."""
    levels = {name: values[nets[rows, 0]] for name, nets in pins.items()}
    zeros = np.zeros_like(next(iter(levels.values())))
    return defaultdict(lambda: zeros, levels | {"1": ~zeros})


def _ones(words: Words) -> NDArray[np.int64]:
    return np.bitwise_count(words).sum(1, dtype=np.int64)
