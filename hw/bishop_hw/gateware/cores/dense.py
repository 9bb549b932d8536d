"""The dense core."""

from typing import Any

from amaranth import C, Cat, Module, Shape, Signal, signed
from amaranth.lib import wiring

from bishop_hw import latencies, numbers
from bishop_hw.gateware.cores import columns
from bishop_hw.gateware.cores.lanes import ProductCore, deal, read_weights
from bishop_hw.gateware.lib.logic import count_ones, masked, registered, strobes
from bishop_hw.gateware.lib.streams import fired
from bishop_hw.gateware.lib.tile import MaskedRow, TileDrain, TileQueue

TILES_AHEAD = 8
"""The sparse core finishes a pass later than this one, which must not have to wait for it."""
COUNTED_AT_ONCE = 32
"""Spikes. To count more in one cycle would be the design's longest path."""


class DenseCore(ProductCore):
    """An output-stationary array of `rows` x `channels` accumulators.

    Each of `dense_lanes` lanes takes one active bundle of `i` a cycle, reads its row of weights
    once, and adds it to every row of the tile in which the bundle has a spike. Empty bundles cost
    nothing. After a `last` word the pass's sums leave on `o`, token by token, while the next runs.

    With 4-bit `columns`, a `paired` tile has two groups of outputs, which leave in turn.

    A pass takes as many cycles as its busiest lane has bundles, and its beats at least. Its first
    beat follows its last word by `latencies.dense_core`, and by the bundles that its busiest lane
    has queued before the last.
    """

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        lanes = deal(m, config, self.i, config.dense_lanes, item_bits=config.rows)
        addresses = [Cat(lane.p.index, lane.p.block) for lane in lanes]
        wanted = [fired(lane) & lane.p.real for lane in lanes]
        if config.tile_groups == 1:
            rows, drain = self._byte_array(m)
            operands = read_weights(m, config, self.weights, addresses, wanted=wanted)
        else:
            rows, drain = self._nibble_array(m)
            biased = columns.biased(self.weights.data)
            stored = read_weights(m, config, self.weights, addresses, biased, wanted=wanted)
            operands = [columns.column_operands(row) for row in stored]
        m.submodules.drain = drain
        wiring.connect(m, drain.o, wiring.flipped(self.o))

        # A lane that has finished the pass waits for the others.
        waiting, finished = Signal(len(lanes)), Signal(len(lanes))
        m.d.comb += [
            Cat(lane.ready for lane in lanes).eq(~waiting),
            finished.eq(waiting | Cat(lane.valid & lane.p.last for lane in lanes)),
            drain.close.eq(finished.all() & drain.ready),
        ]
        m.d.sync += [
            waiting.eq(masked(~drain.close, finished)),
            self.blocked.eq(finished.all() & ~drain.ready),
        ]

        issued, bundles = (Signal(len(lanes) * config.rows, name=n) for n in ("issued", "bundles"))
        m.d.sync += [
            issued.eq(Cat(masked(fired(lane), lane.p.value) for lane in lanes)),
            bundles.eq(issued),
        ]
        counts = [
            registered(m, count_ones(m, issued[n : n + COUNTED_AT_ONCE], "part"), f"count_{n}")
            for n in range(0, len(issued), COUNTED_AT_ONCE)
        ]
        m.d.sync += self.spikes.eq(sum(counts[1:], counts[0]))

        *_, closing, close = strobes(m, drain.close, latencies.RAM, "close")
        for index, row in enumerate(rows):
            m.submodules[f"row_{index}"] = row
            spiking = issued[index :: config.rows].any()
            m.d.comb += [row.close.eq(close), row.wake.eq(spiking | closing)]
            for lane, (port, mask) in enumerate(zip(row.operands, row.mask, strict=True)):
                spike = bundles[lane * config.rows + index]
                m.d.comb += [port.eq(operands[lane]), mask.eq(spike.replicate(len(mask)))]
        return m

    def _rows(self, outputs: int, operand: Shape, total: Any) -> list[MaskedRow]:
        config = self._config
        sizes: Any = {"lanes": config.dense_lanes, "outputs": outputs, "operand": operand}
        return [
            MaskedRow(**sizes, total=total, in_dsp=index < config.dsp_rows)
            for index in range(config.rows)
        ]

    def _byte_array(self, m: Module) -> tuple[list[MaskedRow], TileDrain | TileQueue]:
        config, total = self._config, signed(self._config.core_bits)
        rows = self._rows(config.channels, signed(numbers.WEIGHT_BITS), total)
        latency = latencies.RAM + rows[0].latency
        drain = TileDrain(
            config, tokens=config.tokens, shape=total, latency=latency, tiles=TILES_AHEAD
        )
        m.d.comb += [port.eq(row.sums) for port, row in zip(drain.rows, rows, strict=True)]
        return rows, drain

    def _nibble_array(self, m: Module) -> tuple[list[MaskedRow], TileDrain | TileQueue]:
        config, sums = self._config, columns.column_sums(self._config)
        rows = self._rows(sums.length, columns.COLUMN, sums.elem_shape)
        beats = config.tokens * config.beats
        m.submodules.joiner = joiner = columns.ColumnJoiner(config)
        drain = TileQueue(
            self.o.p.shape(),
            beats=2 * beats,
            latency=latencies.RAM + rows[0].latency,
            fetch=latencies.JOINER,
            tiles=TILES_AHEAD,
        )
        m.d.comb += [port.eq(row.sums) for port, row in zip(joiner.rows, rows, strict=True)]
        m.d.comb += [
            joiner.paired.eq(self.paired),
            joiner.valid.eq(drain.reading),
            joiner.index.eq(drain.index),
            drain.last.eq(Cat(C(beats - 1), self.paired)),
            drain.i.eq(joiner.o),
        ]
        return rows, drain
