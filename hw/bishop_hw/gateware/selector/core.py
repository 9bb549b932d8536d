"""The token selector."""

from amaranth import C, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa, numbers
from bishop_hw.config import Config
from bishop_hw.gateware.lib.logic import registered, wire
from bishop_hw.gateware.lib.loops import LoopNest
from bishop_hw.gateware.lib.streams import beat, fired
from bishop_hw.gateware.selector.ranker import Ranker
from bishop_hw.gateware.selector.scorer import TokenScorer, logit_ports
from bishop_hw.isa import Opcode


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
    i: stream.Interface
    o: stream.Interface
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

    def elaborate(self, platform: object) -> Module:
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
        limits = {"chunks": self.chunks, "beats": C(config.beats - 1)}
        loops = LoopNest(m, limits, start=self.start, step=wire(m, step, "step"), name="cell")
        for lane, (source, sink) in enumerate(zip(i.p, o.p, strict=True)):
            m.d.comb += sink.eq(Mux(scoring, 0 if lane else scorer.o.p, source))
        with m.If(scoring):
            m.d.comb += [scorer.i.valid.eq(i.valid), i.ready.eq(scorer.i.ready)]
            m.d.comb += [
                o.valid.eq(scorer.o.valid),
                scorer.o.ready.eq(o.ready & loops.last["beats"]),
            ]
        with m.Elif(ranking):
            m.d.comb += [i.ready.eq(1), ranker.valid.eq(i.valid & loops.first["beats"])]
        with m.Elif(gathering):
            wanted = ranker.o.p ^ self.rest
            m.d.comb += [
                o.valid.eq(i.valid & ranker.o.valid & wanted),
                i.ready.eq(ranker.o.valid & (o.ready | ~wanted)),
                ranker.o.ready.eq(fired(i) & loops.ends("chunks")),
            ]
        with m.Else():
            m.d.comb += [o.valid.eq(i.valid), i.ready.eq(o.ready)]
        return m
