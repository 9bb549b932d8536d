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
    tree_depth,
)
from bishop_hw.gateware.lib.streams import Lanes, Queue, credit, fired
from bishop_hw.gateware.lib.vendor import VendorCells


def accumulate(m: Module, term: Any, restart: Any, shape: Shape, name: str) -> Signal:
    """A running total of `term`. In a `restart` cycle it is whole, and `term` begins the next."""
    total = Signal(shape, name=name)
    m.d.sync += total.eq(masked(~restart, total) + term)
    return total


class TileDrain(wiring.Component):
    """Empties the shadow registers `rows` into a queue of `tiles` tiles, token by token.

    An array may end a tile in a cycle when `ready` is high, and says so on `close`; `rows` must
    hold the sums `latency` cycles later. The array then never has to stall.

    The first beat is on `o` `latency` + 3 cycles after `close`; a beat a cycle.
    """

    rows: Sequence[Lanes]
    close: Signal
    ready: Signal
    o: stream.Interface

    def __init__(
        self, config: Config, *, tokens: int, shape: Shape, latency: int, tiles: int
    ) -> None:
        self._config, self._tokens, self._latency, self._tiles = config, tokens, latency, tiles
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
        config = self._config
        beats = self._tokens * config.beats
        m.submodules.queue = queue = Queue(self.o.p.shape(), self._tiles * beats, buffered=True)
        wiring.connect(m, queue.o, wiring.flipped(self.o))

        leaving = Signal(range(beats))
        with m.If(fired(self.o)):
            m.d.sync += leaving.eq(leaving + 1)
        tile_left = delayed_strobe(m, fired(self.o) & leaving.all(), 1, "tile_left")
        room = credit(m, self._tiles, spend=self.close, refund=tile_left, name="tiles")

        # Tiles close at least `beats` cycles apart, so one is read before the next lands.
        resting = Signal()
        rested = Signal(range(beats))
        with m.If(resting | self.close):
            m.d.sync += [rested.eq(rested + 1), resting.eq(~rested.all())]
        m.d.comb += self.ready.eq(room & ~resting)

        reading = delayed_strobe(m, self.close | resting, self._latency, "reading")
        index = Signal(range(beats))
        with m.If(reading):
            m.d.sync += index.eq(index + 1)
        choices = [
            Cat(
                self.rows[token * config.steps + step][first + channel]
                for channel in range(config.neuron_channels)
                for step in range(config.steps)
            )
            for token in range(self._tokens)
            for first in range(0, config.channels, config.neuron_channels)
        ]
        m.d.comb += [
            queue.i.p.eq(registered(m, select(index, choices), "beat")),
            queue.i.valid.eq(delayed_strobe(m, reading, 1, "read")),
        ]
        return m


class MaskedRow(wiring.Component):
    """One row of an output-stationary array: no multipliers, only operands that count or do not.

    Output `c` adds up `operands[lane][c]` over the lanes whose `mask[lane][c]` is set. `close`
    comes with a tile's last operands; `sums` has the tile `latency` cycles later, until the next.

    With signed operands, `in_dsp` multiplies each sum by one. Synthesis then finds a
    multiply-accumulate, and moves the last adder and the accumulator into a DSP block.

    With unsigned operands the row has a twin in VendorCells. There, `in_dsp` lets DSP blocks add
    up to `dsp_lanes` lanes, and at most half of them. A DSP masks many outputs at once, so in such
    a row, portable or not, `mask[lane][0]` stands for all the outputs.
    """

    operands: Sequence[Lanes]
    mask: Sequence[Signal]
    close: Signal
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
                "sums": Out(data.ArrayLayout(total, outputs)),
            }
        )

    def masks(self) -> Sequence[Any]:
        """For each lane, the bit that decides for each output."""
        if self._in_dsp and not self._signed:
            return [[mask[0]] * len(mask) for mask in self.mask]
        return self.mask

    def elaborate(self, platform: object) -> Module:
        if isinstance(platform, VendorCells) and not self._signed and len(self.operands) > 1:
            return platform.masked_row(self)
        m, masks = Module(), self.masks()
        restart = delayed_strobe(m, self.close, self.latency - 1, "restart")
        # Zero in reset, so that it is not a constant to be optimised away.
        one = Cat(delayed_strobe(m, C(1), 1, "one"), 0).as_signed()
        shadows = []
        for output, port in enumerate(self.sums):
            # The masks fit in the LUTs of the first adders.
            terms = [
                masked(mask[output], row[output])
                for mask, row in zip(masks, self.operands, strict=True)
            ]
            term = pipelined_sum(m, terms, f"sum_{output}")
            if self._in_dsp and self._signed:
                term *= one
            total = accumulate(m, term, restart, port.shape(), f"total_{output}")
            shadows.append(registered(m, total, f"shadow_{output}", enable=restart))
        m.d.comb += self.sums.eq(Cat(shadows))
        return m
