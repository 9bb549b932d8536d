"""The token selector."""

from typing import Any

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa, numbers
from bishop_hw.config import Config
from bishop_hw.gateware.lib.logic import masked, registered, wire
from bishop_hw.gateware.lib.loops import LoopNest
from bishop_hw.gateware.lib.ram import make_ram, write_ram
from bishop_hw.gateware.lib.streams import beat, fired
from bishop_hw.gateware.selector.scorer import TokenScorer, logit_ports
from bishop_hw.isa import Opcode


class Ranker(wiring.Component):
    """Finds the `keep` best of `tokens` + 1 scores; of equal scores, the earlier token is better.

    After `fill`, it stores `score` in each `valid` cycle. After the last it searches for the cut,
    a bit at a time, and stays `busy` until exactly `keep` lie above it: `tokens` + 6 cycles a bit,
    for 16 bits at most unless the cut falls between equal scores.

    From 4 cycles after `replay`, `o` says for each token whether it is kept, round and round.
    """

    fill: Signal
    replay: Signal
    tokens: Signal
    keep: Signal
    valid: Signal
    score: Signal
    busy: Signal
    o: Any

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

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.submodules.scores = ram = make_ram(numbers.STREAM_BITS, self._config.max_tokens)
        step, again, filling = Signal(), Signal(), Signal()
        start = wire(m, self.fill | self.replay | again, "restart")
        loops = LoopNest(m, [self.tokens], start=start, step=step, name="token")
        token = loops.ramp(0, 0, 1, len(self.tokens), "token")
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
            m.d.sync += [present.eq(Cat(1, present)), last.eq(Cat(loops.last, last))]
        m.d.comb += [
            step.eq(Mux(filling, self.valid, advance)),
            port.addr.eq(token),
            port.en.eq(advance),
            self.o.valid.eq(present[-1]),
            self.o.p.eq(registered(m, key >= cut, "above", enable=advance)),
        ]

        bit, above = Signal.like(cut), Signal.like(self.keep)
        m.d.sync += above.eq(masked(~again, above + (self.o.valid & self.o.p)))
        with m.FSM():
            with m.State("IDLE"):
                with m.If(self.fill):
                    m.d.sync += [each.eq(1 << len(cut) - 1) for each in (bit, cut)]
                    m.d.sync += [self.busy.eq(1), filling.eq(1)]
                    m.next = "FILL"
            with m.State("FILL"):
                with m.If(self.valid & loops.last):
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


class TokenSelector(wiring.Component):
    """Scores tokens, ranks them and drops the worst, on the way from `i` to `o`.

    `start` begins what `opcode` says, on cells of the stream:

    - SCORE takes logits, as `TokenScorer` says. It gives a cell for each token, with the score in
      the first lane of its beats.
    - RANK takes a cell for each of `tokens` + 1 tokens, and notes the `keep` whose first lanes
      are highest. It gives nothing, and has ended when `busy` falls.
    - GATHER takes cells in the order group, token, chunk, and passes on those of the noted
      tokens, or of the `rest`.

    Under any other opcode it is a wire. GATHER has no latency, and takes a beat a cycle.
    """

    opcode: Signal
    start: Signal
    tokens: Signal
    chunks: Signal
    groups: Signal
    last_steps: Signal
    classes: Signal
    keep: Signal
    rest: Signal
    i: Any
    o: Any
    busy: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "opcode": In(isa.OPCODE_BITS),
                "start": In(1),
                "tokens": In(range(config.max_tokens)),
                **logit_ports(config),
                "keep": In(range(config.max_tokens + 1)),
                "rest": In(1),
                "i": In(stream.Signature(beat(config, numbers.STREAM_BITS))),
                "o": Out(stream.Signature(beat(config, numbers.SCORE_BITS))),
                "busy": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, i, o = self._config, self.i, self.o
        m.submodules.scorer = scorer = TokenScorer(config)
        m.submodules.ranker = ranker = Ranker(config)
        for name in ("start", *logit_ports(config)):
            m.d.comb += getattr(scorer, name).eq(getattr(self, name))
        m.d.comb += [
            scorer.i.p.eq(i.p),
            ranker.fill.eq(self.start & (self.opcode == Opcode.RANK)),
            ranker.replay.eq(self.start & (self.opcode == Opcode.GATHER)),
            ranker.tokens.eq(self.tokens),
            ranker.keep.eq(self.keep),
            ranker.score.eq(i.p[0]),
            self.busy.eq(ranker.busy),
        ]

        scoring, ranking, gathering = (
            registered(m, self.opcode == opcode, opcode.name.lower())
            for opcode in isa.SELECTOR_OPCODES
        )
        step = Mux(scoring, fired(o), fired(i))
        limits = [self.chunks, C(config.beats - 1)]
        loops = LoopNest(m, limits, start=self.start, step=wire(m, step, "step"), name="cell")
        for lane, (source, sink) in enumerate(zip(i.p, o.p, strict=True)):
            m.d.comb += sink.eq(Mux(scoring, 0 if lane else scorer.o.p, source))
        with m.If(scoring):
            m.d.comb += [scorer.i.valid.eq(i.valid), i.ready.eq(scorer.i.ready)]
            m.d.comb += [o.valid.eq(scorer.o.valid), scorer.o.ready.eq(o.ready & loops.last[1])]
        with m.Elif(ranking):
            m.d.comb += [i.ready.eq(1), ranker.valid.eq(i.valid & loops.first[1])]
        with m.Elif(gathering):
            wanted = ranker.o.p ^ self.rest
            m.d.comb += [
                o.valid.eq(i.valid & ranker.o.valid & wanted),
                i.ready.eq(ranker.o.valid & (o.ready | ~wanted)),
                ranker.o.ready.eq(fired(i) & loops.ends(0)),
            ]
        with m.Else():
            m.d.comb += [o.valid.eq(i.valid), i.ready.eq(o.ready)]
        return m
