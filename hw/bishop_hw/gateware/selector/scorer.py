"""Uncert's score of a token, from its logits."""

from math import exp, log1p
from typing import Any

from amaranth import C, Cat, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa, numbers
from bishop_hw.config import Config
from bishop_hw.encoding import shape
from bishop_hw.gateware.lib.logic import (
    delayed,
    delayed_strobe,
    masked,
    registered,
    select,
    strobes,
    tree_depth,
    wire,
)
from bishop_hw.gateware.lib.loops import LoopNest
from bishop_hw.gateware.lib.streams import beat, credit

ONE = 1 << numbers.LOGIT_FRACTION_BITS
TAIL_STEP_BITS = 4
TAIL = [round(ONE * log1p(exp(-((2 * n + 1) << TAIL_STEP_BITS) / (2 * ONE)))) for n in range(128)]
"""`softplus(z) - max(z, 0)` in the middle of each step of `|z|`. Beyond these it rounds to 0."""
DEVIATION_WEIGHT = 230  # 0.9, in 256ths
STRENGTH_BITS = (numbers.MAX_SCORED_CLASSES * (ONE + (1 << numbers.STREAM_BITS - 1))).bit_length()
TOTAL_BITS = numbers.UNCERTAINTY_BITS + tree_depth(numbers.MAX_SCORED_STEPS)
ROOT_BITS = TOTAL_BITS - 1  # a deviation is at most half of the range


def logit_ports(config: Config) -> dict[str, Any]:
    """The ports that describe a token's logits. All but `classes` are less one."""
    return {
        "chunks": In(shape(isa.Score, "chunks")),
        "groups": In(range(-(-numbers.MAX_SCORED_CLASSES // config.channels))),
        "last_steps": In(range(config.steps)),
        "classes": In(shape(isa.Score, "classes")),
    }


class _Stage:
    """A serial step of arithmetic: on `load` it takes the item of the stage before, is `working`
    for `cycles`, and is then `valid` until its result is `taken`."""

    def __init__(self, m: Module, before: Any, cycles: int, name: str) -> None:
        flags = ("load", "working", "valid", "taken")
        self.load, self.working, self.valid, self.taken = (
            Signal(name=f"{name}_{n}") for n in flags
        )
        m.d.comb += [
            self.load.eq(before.valid & ~self.working & (~self.valid | self.taken)),
            before.taken.eq(self.load),
        ]
        left = Signal(range(cycles), name=f"{name}_left", reset_less=True)
        m.d.sync += [
            left.eq(Mux(self.load, cycles - 1, left - 1)),
            self.working.eq(self.load | self.working & (left != 0)),
            self.valid.eq(self.working & (left == 0) | self.valid & ~self.taken),
        ]


class _Offer:
    """Values that are `valid` until they are `taken`."""

    def __init__(self, name: str) -> None:
        self.valid, self.taken = Signal(name=f"{name}_valid"), Signal(name=f"{name}_taken")


class TokenScorer(wiring.Component):
    """The mean over time of a token's uncertainty `C / S`, plus 0.9 of its deviation.

    From `start`, `i` brings each token's `classes` logits in the order chunk, group, beat; padding
    classes must be far below zero. `o` gives each token's score, in units of 1 / (4096 x steps).

    One class a cycle is summed, for all steps of a chunk. The rest is bit-serial, and so needs no
    multiplier: `latencies.SCORE_STEP`, `SCORE_TOKEN` and `SCORER` give its pace and latency.
    """

    start: Signal
    chunks: Signal
    groups: Signal
    last_steps: Signal
    classes: Signal
    i: stream.Interface
    o: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "start": In(1),
                **logit_ports(config),
                "i": In(stream.Signature(beat(config, numbers.STREAM_BITS))),
                "o": Out(stream.Signature(numbers.SCORE_BITS - 1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        prior = self.classes.shift_left(numbers.LOGIT_FRACTION_BITS)
        strengths, strength, last = self._sum_evidence(m, prior)
        division, uncertainty, square = _divide(m, strengths, prior, strength)
        last = registered(m, last, "last_step", enable=division.load)
        moments, total, squares, steps = _accumulate(m, division, uncertainty, square, last)
        variance, spread, total = _spread(m, moments, total, squares, steps)
        root, weighted = _weighted_root(m, variance, spread)
        m.d.comb += [
            self.o.p.eq(registered(m, total, "mean", enable=root.load) + weighted[8:]),
            self.o.valid.eq(root.valid),
            root.taken.eq(self.o.ready),
        ]
        return m

    def _sum_evidence(self, m: Module, prior: Any) -> tuple[_Offer, Any, Any]:
        """Offers each step's strength `S`, and whether the step is the token's last."""
        config, step, freed = self._config, Signal(), Signal()
        limits: dict[str, Value] = {"chunks": self.chunks, "groups": self.groups}
        limits |= {"beats": C(config.beats - 1), "channels": C(config.neuron_channels - 1)}
        loops = LoopNest(m, limits, start=self.start, step=step, name="class")
        ends_chunk = wire(m, step & loops.ends("groups"), "ends_chunk")
        room = credit(m, 1, spend=ends_chunk, refund=freed, name="strengths") | ~loops.ends(
            "groups"
        )
        m.d.comb += [step.eq(self.i.valid & room), self.i.ready.eq(room & loops.last["channels"])]

        channel = loops.ramp("channels", 0, 1, range(config.neuron_channels), "channel")
        _, *softening, adding = strobes(m, step, 3, "adding")
        restart = delayed(m, loops.begins("groups"), 3, "restart")
        closing = delayed_strobe(m, ends_chunk, 4, "closing")
        strengths = []
        for time in range(config.steps):
            logit = select(channel, list(self.i.p)[time :: config.steps])
            logit = registered(m, logit, f"logit_{time}", enable=self.i.valid)
            evidence = _softplus(m, logit, softening, f"evidence_{time}")
            total = Signal(STRENGTH_BITS, name=f"strength_{time}", reset_less=True)
            with m.If(adding):
                m.d.sync += total.eq(Mux(restart, prior | 1, total) + evidence)
            strengths.append(registered(m, total, f"shadow_{time}", enable=closing))

        offer, index = _Offer("strength"), Signal(range(config.steps))
        final_chunk = registered(m, loops.last["chunks"], "final_chunk", enable=ends_chunk)
        last = wire(m, final_chunk & (index == self.last_steps), "last")
        m.d.comb += freed.eq(offer.taken & (last | index.all()))
        m.d.sync += [
            index.eq(masked(~freed, index + offer.taken)),
            offer.valid.eq(closing | offer.valid & ~freed),
        ]
        return offer, select(index, strengths), last


def _softplus(m: Module, logit: Any, enables: list[Any], name: str) -> Any:
    """Two cycles, with an enable for each."""
    first, second = enables
    distance = wire(m, Mux(logit[-1], ~logit, logit)[TAIL_STEP_BITS:-1], f"{name}_distance")
    bits = tree_depth(len(TAIL))
    entry = select(distance, [C(value, numbers.LOGIT_FRACTION_BITS) for value in TAIL])
    tail = registered(m, masked(distance[bits:] == 0, entry), f"{name}_tail", enable=first)
    rectified = registered(m, masked(~logit[-1], logit[:-1]), f"{name}_rectified", enable=first)
    return registered(m, rectified + tail, name, enable=second)


def _divide(m: Module, before: _Offer, prior: Any, strength: Any) -> tuple[_Stage, Any, Any]:
    """The fraction `prior / strength` and its square, a bit a cycle."""
    stage = _Stage(m, before, numbers.UNCERTAINTY_BITS, "divide")
    divisor = registered(m, strength, "divisor", enable=stage.load)
    remainder = Signal(STRENGTH_BITS, reset_less=True)
    quotient = Signal(numbers.UNCERTAINTY_BITS, reset_less=True)
    square = Signal(2 * numbers.UNCERTAINTY_BITS, reset_less=True)
    trial = wire(m, (remainder << 1) - divisor, "division_trial")
    fits = ~trial[-1]
    with m.If(stage.load):
        m.d.sync += [remainder.eq(prior), quotient.eq(0), square.eq(0)]
    with m.Elif(stage.working):
        m.d.sync += [
            remainder.eq(Mux(fits, trial, remainder << 1)),
            quotient.eq(Cat(fits, quotient)),
            # (2q + 1)^2 = 4 (q^2 + q) + 1
            square.eq(Cat(fits, 0, Mux(fits, square + quotient, square))),
        ]
    return stage, quotient, square


def _accumulate(
    m: Module, before: _Stage, value: Any, square: Any, last: Any
) -> tuple[_Offer, Any, Any, Any]:
    """The sum, the sum of squares and the number of a token's steps."""
    offer = _Offer("moments")
    total, squares = Signal(TOTAL_BITS), Signal(TOTAL_BITS + numbers.UNCERTAINTY_BITS)
    steps = Signal(range(numbers.MAX_SCORED_STEPS + 1))
    m.d.comb += before.taken.eq(~offer.valid)
    with m.If(offer.taken):
        m.d.sync += Cat(total, squares, steps, offer.valid).eq(0)
    with m.Elif(before.valid & before.taken):
        m.d.sync += [total.eq(total + value), squares.eq(squares + square), steps.eq(steps + 1)]
        m.d.sync += offer.valid.eq(last)
    return offer, total, squares, steps


def _spread(
    m: Module, before: _Offer, total: Any, squares: Any, steps: Any
) -> tuple[_Stage, Any, Any]:
    """`steps * squares - total ** 2` by shifting and adding, and `total` again."""
    stage = _Stage(m, before, TOTAL_BITS, "spread")
    held_total = registered(m, total, "held_total", enable=stage.load)
    held_squares = registered(m, squares, "held_squares", enable=stage.load)
    total_bits, steps_bits = (Signal(TOTAL_BITS, reset_less=True) for _ in range(2))
    spread = Signal(2 * ROOT_BITS, reset_less=True)
    term = masked(steps_bits[-1], held_squares) - masked(total_bits[-1], held_total)
    with m.If(stage.load):
        m.d.sync += [total_bits.eq(total), steps_bits.eq(steps), spread.eq(0)]
    with m.Elif(stage.working):
        m.d.sync += [each.eq(each << 1) for each in (total_bits, steps_bits)]
        m.d.sync += spread.eq((spread << 1) + term)
    return stage, spread, held_total


def _weighted_root(m: Module, before: _Stage, spread: Any) -> tuple[_Stage, Any]:
    """`DEVIATION_WEIGHT` times the whole part of the square root, a bit a cycle."""
    stage = _Stage(m, before, ROOT_BITS, "root")
    digits, root = Signal.like(spread), Signal(ROOT_BITS, reset_less=True)
    rest, weighted = Signal(ROOT_BITS + 1, reset_less=True), Signal(ROOT_BITS + 8, reset_less=True)
    raised = Cat(digits[-2:], rest)
    trial = wire(m, raised - Cat(1, 0, root), "root_trial")
    fits = ~trial[-1]
    with m.If(stage.load):
        m.d.sync += [digits.eq(spread), Cat(root, rest, weighted).eq(0)]
    with m.Elif(stage.working):
        m.d.sync += [
            digits.eq(digits << 2),
            root.eq(Cat(fits, root)),
            rest.eq(Mux(fits, trial, raised)),
            weighted.eq(Mux(fits, (weighted << 1) + DEVIATION_WEIGHT, weighted << 1)),
        ]
    return stage, weighted
