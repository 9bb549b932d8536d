"""Where each beat that the spike generator takes belongs."""

import operator
from functools import reduce
from typing import Any, cast

from amaranth import C, Cat, Module, Mux, Signal, signed

from bishop_hw import isa, latencies
from bishop_hw.config import Config
from bishop_hw.encoding import layout
from bishop_hw.gateware.generator.pooler import window_edges
from bishop_hw.gateware.lib.logic import (
    delayed,
    delayed_strobe,
    masked,
    registered,
    tree_depth,
    wire,
)
from bishop_hw.gateware.lib.loops import LoopNest

CELL_LATENCY = 3


class DrainWalk:
    """Runs the loops of `drain` in `m`, a beat on each `step`. Its signals describe the next beat.

    Inside a pass come the `twins`, which are the two groups of a paired tile, then the tokens, and
    then the beats of a token.
    """

    def __init__(self, m: Module, config: Config, drain: Any, *, start: Any, step: Any) -> None:
        self._m, self._config, self._drain = m, config, drain
        self._start, self._step = start, step
        self._paired = drain.paired[: config.tile_groups - 1]
        self._tokens = drain.tokens[: tree_depth(config.tokens)]
        outer = ("groups", "rows", "columns", "chunks", "planes", "parts")
        inner = {"twins": self._paired, "tokens": self._tokens, "beats": C(config.beats - 1)}
        limits = {loop: drain[loop] for loop in outer} | inner
        self.loops = loops = LoopNest(m, limits, start=start, step=step, name="loop")
        self.twin = loops.ramp("twins", 0, 1, len(self._paired), "twin")
        self.token = loops.ramp("tokens", 0, 1, len(self._tokens), "token")
        self.beat = loops.ramp("beats", 0, 1, range(config.beats), "beat")

        self.last_pass = loops.last["planes"] & loops.last["parts"] & ~drain.suspend
        short = loops.last["columns"] | drain.one_token
        self.whole = wire(m, self.last_pass & (~short | (self.token <= drain.last_tokens)), "whole")
        """The beat completes the sums of a token that exists."""
        self.pool = pool = cast(Any, Signal(layout(isa.MaxPool), name="pool"))
        if config.pool_words:
            m.d.comb += pool.eq(drain.pool)
        self.pools_values = registered(m, pool.enable & ~pool.of_spikes, "pools_values")
        self.pools_spikes = registered(m, pool.enable & pool.of_spikes, "pools_spikes")
        self._locate_in_windows()

    def _locate_in_windows(self) -> None:
        m, loops, drain, pool = self._m, self.loops, self._drain, self.pool
        stride = Mux(drain.one_token, 1, self._config.tokens)
        place = signed(len(drain.columns) + len(self.token) + 1)
        left = loops.ramp("columns", -pool.lead_column, stride, place, "left")
        position = wire(m, left + self.token, "position")
        self.across = window_edges(
            m,
            pool,
            odd=position[0],
            first=loops.first["columns"] & loops.first["tokens"],
            last=loops.last["columns"] & (self.token == drain.last_tokens),
            name="across",
        )
        self.down = window_edges(
            m,
            pool,
            odd=loops.ramp("rows", pool.lead_row, 1, 1, "odd_row"),
            first=loops.first["rows"],
            last=loops.last["rows"],
            name="down",
        )
        self._pooled_column = position[1:]
        cells = range(self._config.pool_slots // self._config.beats)
        cell = self.per_group("chunks", 0, C(1), cells, "pool_cell") | self.twin
        self.pool_slot = Cat(self.beat, cell)

    def per_group(self, loop: str, origin: Any, stride: Any, shape: Any, name: str) -> Signal:
        """A ramp over `loop` whose every turn has a step of `stride` for each twin."""
        return self.loops.ramp(loop, origin, Mux(self._paired, stride << 1, stride), shape, name)

    def cell(self, path: Any, pooled: Any, cells: int, name: str) -> Any:
        """The beat's cell on an `isa.TilePath`, `CELL_LATENCY` cycles later."""
        m, loops, bits = self._m, self.loops, tree_depth(cells)
        stride = path.group_stride[:bits]
        group = self.per_group("groups", path.start, stride, bits, f"{name}_group")
        # A row that closes no window gives nothing, so the next begins where it did.
        stays = pooled & ~self.down.closes
        next_row = loops.advances("rows") & ~stays
        next_column = loops.advances("columns") | loops.advances("rows") & stays
        advancing = (next_row, next_column, loops.advances("chunks"))
        terms = (masked(on, by[:bits]) for on, by in zip(advancing, path.increments, strict=True))
        offset = Signal(bits, name=f"{name}_offset", reset_less=True)
        with m.If(self._start | self._step & loops.ends("rows")):
            m.d.sync += offset.eq(0)
        with m.Elif(self._step):
            m.d.sync += offset.eq(offset + reduce(operator.or_, terms))

        tile = registered(m, (group + offset)[:bits], f"{name}_tile")
        twin = registered(m, masked(self.twin, stride), f"{name}_twin")
        first_token = registered(m, (tile + twin)[:bits], f"{name}_first")
        column = delayed(m, Mux(pooled, self._pooled_column, self.token), 2, f"{name}_column")
        return registered(m, (first_token + column)[:bits], f"{name}_cell")

    def awaits_membranes(self) -> Any:
        """Whether the neurons may still be busy with the beat's previous chunk of time.

        They are not if less than a tile's beats have gone in while one passes through them.
        """
        m, drain, loops = self._m, self._drain, self.loops
        latency = latencies.neurons(self._config)
        last_beat = Cat(C(self._config.beats - 1), self._tokens, self._paired)
        slack = Signal(signed(max(len(last_beat), latency.bit_length()) + 1), reset_less=True)
        entering = wire(m, self._step & self.last_pass, "entering")
        leaving = delayed_strobe(m, entering, latency, "leaving")
        carries = drain.spikes.enable & ~drain.neurons.memoryless
        with m.If(self._start):
            m.d.sync += slack.eq(Mux(carries, last_beat, latency))
        with m.Elif(entering != leaving):
            m.d.sync += slack.eq(slack + Mux(leaving, 1, -1))
        fires = loops.last["planes"] & loops.last["parts"] & (self.down.closes | self.pools_spikes)
        return fires & ~loops.first["chunks"] & slack[-1]
