"""Finds the best tokens."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import numbers
from bishop_hw.config import Config
from bishop_hw.gateware.lib.logic import masked, registered, state_machine, wire
from bishop_hw.gateware.lib.loops import LoopNest
from bishop_hw.gateware.lib.ram import make_ram, write_ram


class Ranker(wiring.Component):
    """Finds the `keep` best of `tokens` + 1 scores; of equal scores, the earlier token is better.

    After `fill`, it stores `score` in each `valid` cycle. After the last it searches for the cut,
    a bit at a time, and stays `busy` until exactly `keep` lie above it. A bit takes a cycle for
    each token and `latencies.RANK_BIT`; 16 bits do, unless the cut falls between equal scores.

    From 4 cycles after `replay`, `o` says for each token whether it is kept, round and round.
    """

    fill: Signal
    replay: Signal
    tokens: Signal
    keep: Signal
    valid: Signal
    score: Signal
    busy: Signal
    o: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                **{name: In(1) for name in ("fill", "replay", "valid")},
                "tokens": In(range(config.max_tokens)),
                "keep": In(range(config.max_tokens + 1)),
                "score": In(numbers.STREAM_BITS),
                "busy": Out(1),
                "o": Out(stream.Signature(1)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.scores = ram = make_ram(numbers.STREAM_BITS, self._config.max_tokens)
        step, again, filling = Signal(), Signal(), Signal()
        start = wire(m, self.fill | self.replay | again, "restart")
        loops = LoopNest(m, {"tokens": self.tokens}, start=start, step=step, name="token")
        token = loops.ramp("tokens", 0, 1, len(self.tokens), "token")
        write_ram(m, ram, enable=self.valid, address=token, data=self.score)

        advance = wire(m, self.busy | self.o.ready | ~self.o.valid, "advance")
        port, cut = ram.read_port(), Signal(len(token) + numbers.STREAM_BITS)
        number = registered(m, token, "number", enable=advance)
        # With its inverted number below it, no score equals another.
        key = registered(m, Cat(~number, port.data[:-1], ~port.data[-1]), "key", enable=advance)
        present, last = Signal(3), Signal(3)
        with m.If(start):
            m.d.sync += [present.eq(0), last.eq(0)]
        with m.Elif(advance):
            m.d.sync += [present.eq(Cat(1, present)), last.eq(Cat(loops.last["tokens"], last))]
        m.d.comb += [
            step.eq(Mux(filling, self.valid, advance)),
            port.addr.eq(token),
            port.en.eq(advance),
            self.o.valid.eq(present[-1]),
            self.o.p.eq(registered(m, key >= cut, "above", enable=advance)),
        ]

        bit, above = Signal.like(cut), Signal.like(self.keep)
        m.d.sync += above.eq(masked(~again, above + (self.o.valid & self.o.p)))
        with state_machine(m):
            with m.State("IDLE"):
                with m.If(self.fill):
                    m.d.sync += [each.eq(1 << len(cut) - 1) for each in (bit, cut)]
                    m.d.sync += [self.busy.eq(1), filling.eq(1)]
                    m.next = "FILL"
            with m.State("FILL"):
                with m.If(self.valid & loops.last["tokens"]):
                    m.d.sync += filling.eq(0)
                    m.next = "BEGIN"
            with m.State("BEGIN"):
                m.d.comb += again.eq(1)
                m.next = "COUNT"
            with m.State("COUNT"):
                with m.If(last[-1]):
                    m.next = "JUDGE"
            with m.State("JUDGE"):
                lowered = cut & ~masked(above < self.keep, bit)
                with m.If((above == self.keep) | bit[0]):
                    m.d.sync += [cut.eq(lowered), self.busy.eq(0)]
                    m.next = "IDLE"
                with m.Else():
                    m.d.sync += [cut.eq(lowered | bit >> 1), bit.eq(bit >> 1)]
                    m.next = "BEGIN"
        return m
