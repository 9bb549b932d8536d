"""ECP: finds the rows of Q or K that hold too little activity to matter."""

from typing import Any

from amaranth import C, Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa
from bishop_hw.config import Config
from bishop_hw.encoding import shape
from bishop_hw.gateware.lib.logic import (
    count_ones,
    delayed,
    delayed_strobe,
    masked,
    registered,
    tree_depth,
    wire,
)
from bishop_hw.gateware.lib.loops import LoopNest
from bishop_hw.gateware.lib.ram import make_ram, write_ram
from bishop_hw.gateware.lib.streams import Lanes, spike_word


def head_ports(config: Config) -> dict[str, Any]:
    """The ports that describe a head and its pruning. Counts are less one."""
    return {
        "slices": In(range(config.max_head_width // config.channels)),
        "chunks": In(shape(isa.Drain, "chunks")),
        "threshold": In(shape(isa.Mark, "ecp_threshold")),
        "bundle_tokens": In(shape(isa.Mark, "bundle_tokens")),
        "bundle_steps": In(shape(isa.Mark, "bundle_steps")),
    }


class RowPruner(wiring.Component):
    """Marks the bundle rows of a head that have `threshold` active bundles, and replays the marks.

    A bundle is `2 ** bundle_tokens` tokens by `2 ** bundle_steps` steps, and a head is `slices`
    words wide. From `start`, it marks the rows whose words come on `word` when `valid`, in the
    order: tokens by bundle, time by bundle, part of a chunk, slice, token, chunk. A bundle shorter
    than a chunk is such a part, so the chunk comes once for each. The last mark is stored when
    `busy` falls, 4 cycles after its word.

    Also from `start`, `o` walks the marks in the order token, chunk (of `chunks`), slice. `steps`
    are those that stay; `last` ends a token, and `kept` says that some step of it has stayed. With
    a `threshold` of 0 all stay. A word a cycle, the first 3 cycles after `start`.
    """

    start: Signal
    slices: Signal
    chunks: Signal
    threshold: Signal
    bundle_tokens: Signal
    bundle_steps: Signal
    valid: Signal
    word: Lanes
    busy: Signal
    o: stream.Interface

    def __init__(self, config: Config) -> None:
        self._config = config
        verdict = data.StructLayout({"steps": config.steps, "last": 1, "kept": 1})
        super().__init__(
            {
                "start": In(1),
                **head_ports(config),
                "valid": In(1),
                "word": In(spike_word(config)),
                "busy": Out(1),
                "o": Out(stream.Signature(verdict)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.marks = marks = make_ram(config.steps, config.max_keys)

        # A side of 2 ** n has a last index of n ones.
        last_token = Cat(self.bundle_tokens > bit for bit in range(3))
        last_step = Cat(self.bundle_steps > bit for bit in range(7))
        in_chunk = tree_depth(config.steps)
        self._mark(m, marks, last_token, last_step[:in_chunk], last_step[in_chunk:])
        self._replay(m, marks, last_token, last_step[in_chunk:])
        return m

    def _mark(
        self, m: Module, marks: Any, last_token: Any, last_step: Any, last_chunk: Any
    ) -> None:
        config = self._config
        part = Signal(range(config.steps))
        limits = {"slices": self.slices, "tokens": last_token, "chunks": last_chunk}
        loops = LoopNest(m, limits, start=self.start, step=self.valid, name="mark")
        with m.If(self.start):
            m.d.sync += part.eq(0)
        with m.Elif(self.valid & loops.ends("slices")):
            m.d.sync += part.eq((part | last_step) + 1)
        steps = Cat((C(step) & ~last_step) == part for step in range(config.steps))
        steps = wire(m, steps, "steps")

        active = Signal(config.channels, reset_less=True)
        fresh = loops.begins("tokens")
        with m.If(self.valid):
            spiking = Cat((channel & steps).any() for channel in self.word)
            m.d.sync += active.eq(masked(~fresh, active) | spiking)

        counting = delayed_strobe(m, self.valid & loops.ends("tokens"), 1, "counting")
        adding = delayed_strobe(m, counting, 1, "adding")
        number = registered(m, count_ones(m, active, "bundles"), "bundles")
        total = Signal(config.score_bits, reset_less=True)
        restart, whole = delayed(m, Cat(loops.first["slices"], loops.last["slices"]), 2, "slice")
        with m.If(adding):
            m.d.sync += total.eq(masked(~restart, total) + number)

        judging = delayed_strobe(m, adding & whole, 1, "judging")
        judged = delayed(m, steps, 3, "judged")
        mark = Signal(config.steps, reset_less=True)
        with m.If(judging):
            m.d.sync += mark.eq(mark & ~judged | masked(total >= self.threshold, judged))
        write = delayed_strobe(m, judging & judged[-1], 1, "write")
        address = Signal(range(config.max_keys))
        m.d.sync += address.eq(masked(~self.start, address + write))
        write_ram(m, marks, enable=write, address=address, data=mark)
        m.d.comb += self.busy.eq(counting | adding | judging | write)

    def _replay(self, m: Module, marks: Any, last_token: Any, last_chunk: Any) -> None:
        o, step = self.o, Signal()
        m.d.comb += step.eq(o.ready | ~o.valid)
        limits = {"chunks": self.chunks, "slices": self.slices}
        loops = LoopNest(m, limits, start=self.start, step=step, name="replay")
        chunk = loops.ramp("chunks", 0, 1, len(last_chunk), "chunk")
        token = Signal(len(last_token), reset_less=True)
        address, row = (Signal(range(self._config.max_keys), name=n) for n in ("address", "row"))
        with m.If(self.start):
            m.d.sync += [token.eq(0), address.eq(0), row.eq(0)]
        with m.Elif(step & loops.ends("chunks")):
            following = Mux((token | ~last_token).all(), address + 1, row)
            m.d.sync += [token.eq(token + 1), address.eq(following), row.eq(following)]
        with m.Elif(step & loops.ends("slices") & (chunk | ~last_chunk).all()):
            m.d.sync += address.eq(address + 1)

        port, read = marks.read_port(), Signal()
        m.d.comb += [port.addr.eq(address), port.en.eq(step)]
        ends = Cat(loops.begins("chunks"), loops.ends("chunks"))
        first, last = registered(m, ends, "ends", enable=step)
        steps = wire(m, Mux(self.threshold == 0, (1 << len(port.data)) - 1, port.data), "staying")
        with m.If(step):
            m.d.sync += [read.eq(1), o.valid.eq(read), o.p.steps.eq(steps), o.p.last.eq(last)]
            m.d.sync += o.p.kept.eq(steps.any() | o.p.kept & ~first)
        with m.If(self.start):
            m.d.sync += [read.eq(0), o.valid.eq(0)]
