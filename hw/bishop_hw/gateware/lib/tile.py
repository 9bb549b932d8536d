"""Output-stationary accumulators, and the shadow registers through which they drain."""

from collections.abc import Sequence
from typing import Any

from amaranth import C, Cat, Module, Shape, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw.config import Config
from bishop_hw.gateware.lib.logic import (
    delayed_strobe,
    masked,
    pipelined_sum,
    registered,
    select,
    strobes,
    tree_depth,
)
from bishop_hw.gateware.lib.streams import Lanes, Queue, credit, fired
from bishop_hw.gateware.lib.vendor import VendorCells


def accumulate(m: Module, total: Signal, term: Any, restart: Any, *, enable: Any) -> Signal:
    """Add `term` to `total`. In a `restart` cycle that is whole, and `term` begins the next."""
    with m.If(enable):
        m.d.sync += total.eq(masked(~restart, total) + term)
    return total


def beat_choices(config: Config, rows: Sequence[Sequence[Any]]) -> list[Any]:
    """A tile's beats, token by token, from its `rows` of `channels` sums."""
    return [
        Cat(
            rows[first_row + step][first + channel]
            for channel in range(config.neuron_channels)
            for step in range(config.steps)
        )
        for first_row in range(0, len(rows), config.steps)
        for first in range(0, config.channels, config.neuron_channels)
    ]


class TileQueue(wiring.Component):
    """Reads each tile of an array's shadow registers, beat by beat, into a queue of `tiles` tiles.

    An array may end a tile in a cycle when `ready` is high, and says so on `close`. From `latency`
    cycles later, `index` counts to `last` while `reading`, and `i` must have each beat `fetch`
    cycles after its index. `last` is a power of two less one. The array then never has to stall.

    The first beat is on `o` `latency` + `fetch` + 2 cycles after `close`; a beat a cycle.
    """

    close: Signal
    ready: Signal
    last: Signal
    index: Signal
    reading: Signal
    i: Lanes
    o: stream.Interface

    def __init__(self, beat: Any, *, beats: int, latency: int, fetch: int, tiles: int) -> None:
        self._latency, self._fetch, self._tiles = latency, fetch, tiles
        counts = {"last": In(range(beats)), "index": Out(range(beats)), "reading": Out(1)}
        ends = {"i": In(beat), "o": Out(stream.Signature(beat))}
        super().__init__({"close": In(1), "ready": Out(1), **counts, **ends})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        depth = self._tiles << len(self.index)
        m.submodules.queue = queue = Queue(self.i.shape(), depth, buffered=True)
        wiring.connect(m, queue.o, wiring.flipped(self.o))

        def count_beats(step: Any, name: str) -> tuple[Signal, Any]:
            number = Signal.like(self.index, name=name)
            with m.If(step):
                m.d.sync += number.eq((number + 1) & self.last)
            return number, (number | ~self.last).all()

        _, all_left = count_beats(fired(self.o), "leaving")
        tile_left = delayed_strobe(m, fired(self.o) & all_left, 1, "tile_left")
        room = credit(m, self._tiles, spend=self.close, refund=tile_left, name="tiles")

        # Tiles close at least their beats apart, so one is read before the next lands.
        resting = Signal()
        _, rested = count_beats(self.close | resting, "rested")
        m.d.sync += resting.eq((self.close | resting) & ~rested)
        m.d.comb += self.ready.eq(room & ~resting)

        reading = delayed_strobe(m, self.close | resting, self._latency, "reading")
        m.d.comb += [
            self.reading.eq(reading),
            self.index.eq(count_beats(reading, "read_beats")[0]),
            queue.i.p.eq(self.i),
            queue.i.valid.eq(delayed_strobe(m, reading, self._fetch, "read")),
        ]
        return m


class TileDrain(wiring.Component):
    """A `TileQueue` that reads the shadow registers `rows`, token by token.

    `rows` must hold the sums `latency` cycles after `close`. The first beat is on `o` 3 cycles
    after that; a beat a cycle.
    """

    rows: Sequence[Lanes]
    close: Signal
    ready: Signal
    o: stream.Interface

    def __init__(
        self, config: Config, *, tokens: int, shape: Shape, latency: int, tiles: int
    ) -> None:
        self._config, self._latency, self._tiles = config, latency, tiles
        row = data.ArrayLayout(shape, config.channels)
        super().__init__(
            {
                "rows": In(row).array(tokens * config.steps),
                "close": In(1),
                "ready": Out(1),
                "o": Out(stream.Signature(data.ArrayLayout(shape, config.neuron_lanes))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        beats = beat_choices(self._config, [list(row) for row in self.rows])
        m.submodules.tiles = tiles = TileQueue(
            self.o.p.shape(), beats=len(beats), latency=self._latency, fetch=1, tiles=self._tiles
        )
        wiring.connect(m, tiles.o, wiring.flipped(self.o))
        m.d.comb += [
            tiles.close.eq(self.close),
            tiles.last.eq(len(beats) - 1),
            tiles.i.eq(registered(m, select(tiles.index, beats), "beat", enable=tiles.reading)),
            self.ready.eq(tiles.ready),
        ]
        return m


class MaskedRow(wiring.Component):
    """One row of an output-stationary array: no multipliers, only operands that count or do not.

    Output `c` adds up `operands[lane][c]` over the lanes whose `mask[lane][c]` is set. `close`
    comes with a tile's last operands; `sums` has the tile `latency` cycles later, until the next.
    The row holds still unless `wake` was high, which it must be a cycle before each `close` and
    each operand that counts. Left open, it is high.

    With signed operands, `in_dsp` multiplies each sum by one. Synthesis then finds a
    multiply-accumulate, and moves the last adder and the accumulator into a DSP block.

    With unsigned operands the row has a twin in VendorCells. There, `in_dsp` lets DSP blocks add
    up to `dsp_lanes` lanes, and at most half of them. A DSP masks many outputs at once, so in such
    a row, portable or not, `mask[lane][0]` stands for all the outputs.
    """

    operands: Sequence[Lanes]
    mask: Sequence[Signal]
    close: Signal
    wake: Signal
    sums: Lanes

    def __init__(
        self,
        *,
        lanes: int,
        outputs: int,
        operand: Shape,
        total: Shape,
        in_dsp: bool = False,
        dsp_lanes: int = 8,
    ) -> None:
        self._signed, self._in_dsp = operand.signed, in_dsp
        self.dsp_lanes = dsp_lanes if in_dsp else 0
        self.latency = tree_depth(lanes) + 2
        super().__init__(
            {
                "operands": In(data.ArrayLayout(operand, outputs)).array(lanes),
                "mask": In(outputs).array(lanes),
                "close": In(1),
                "wake": In(1, init=1),
                "sums": Out(data.ArrayLayout(total, outputs)),
            }
        )

    def restart(self, m: Module) -> Any:
        """`close` at the totals. It clears them in reset too, which spares the largest net."""
        return strobes(m, self.close, self.latency - 1, "restart", init=1)[-1]

    def masks(self) -> Sequence[Any]:
        """For each lane, the bit that decides for each output."""
        if self._in_dsp and not self._signed:
            return [[mask[0]] * len(mask) for mask in self.mask]
        return self.mask

    def elaborate(self, platform: object) -> Module:
        if isinstance(platform, VendorCells) and not self._signed and len(self.operands) > 1:
            return platform.masked_row(self)
        m, masks = Module(), self.masks()
        restart = self.restart(m)
        # The cycle after `close` counts too, since its term begins the next totals.
        awake = strobes(m, self.wake | self.close, self.latency - 1, "awake", init=1)[1:]
        # Zero in reset, so that it is not a constant to be optimised away.
        one = Cat(delayed_strobe(m, C(1), 1, "one"), 0).as_signed()
        shadows = []
        for output, port in enumerate(self.sums):
            # The masks fit in the LUTs of the first adders.
            terms = [
                masked(mask[output], row[output])
                for mask, row in zip(masks, self.operands, strict=True)
            ]
            term = pipelined_sum(m, terms, f"sum_{output}", awake)
            if self._in_dsp and self._signed:
                term *= one
            total = Signal(port.shape(), name=f"total_{output}", reset_less=True)
            accumulate(m, total, term, restart, enable=awake[-1])
            shadows.append(registered(m, total, f"shadow_{output}", enable=restart))
        m.d.comb += self.sums.eq(Cat(shadows))
        return m
