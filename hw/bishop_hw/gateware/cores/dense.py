"""The dense core."""

from amaranth import Cat, Module, Signal, signed
from amaranth.lib import wiring

from bishop_hw import numbers
from bishop_hw.gateware.cores.lanes import ProductCore, deal, read_weights
from bishop_hw.gateware.lib.logic import count_ones, delayed_strobe, masked
from bishop_hw.gateware.lib.streams import fired
from bishop_hw.gateware.lib.tile import MaskedRow, TileDrain

TILES_AHEAD = 8
"""The sparse core finishes a pass later than this one, which must not have to wait for it."""


class DenseCore(ProductCore):
    """An output-stationary array of `rows` x `channels` accumulators.

    Each of `dense_lanes` lanes takes one active bundle of `i` a cycle, reads its row of weights
    once, and adds it to every row of the tile in which the bundle has a spike. Empty bundles cost
    nothing. After a `last` word the pass's sums leave on `o`, token by token, while the next runs.

    A pass takes as many cycles as its busiest lane has bundles, and `tokens * beats` at least.
    Its first beat follows its last word by `latencies.DENSE_CORE` + log2(`dense_lanes`), and by
    the bundles that its busiest lane has queued before the last.
    """

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        lanes = deal(m, config, self.i, config.dense_lanes, item_bits=config.rows)
        total = signed(config.core_bits)
        rows = [
            MaskedRow(
                lanes=len(lanes),
                outputs=config.channels,
                operand=signed(numbers.WEIGHT_BITS),
                total=total,
                in_dsp=index < config.dsp_rows,
            )
            for index in range(config.rows)
        ]
        m.submodules.drain = drain = TileDrain(
            config,
            tokens=config.tokens,
            shape=total,
            latency=2 + rows[0].latency,
            tiles=TILES_AHEAD,
        )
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

        addresses = [Cat(lane.p.index, lane.p.block) for lane in lanes]
        weights = read_weights(m, config, self.weights, addresses)
        issued, bundles = (Signal(len(lanes) * config.rows, name=n) for n in ("issued", "bundles"))
        m.d.sync += [
            issued.eq(Cat(masked(fired(lane), lane.p.value) for lane in lanes)),
            bundles.eq(issued),
            self.spikes.eq(count_ones(m, bundles, "spikes")),
        ]

        close = delayed_strobe(m, drain.close, 2, "close")
        for index, row in enumerate(rows):
            m.submodules[f"row_{index}"] = row
            m.d.comb += [row.close.eq(close), drain.rows[index].eq(row.sums)]
            for lane, operands in enumerate(weights):
                spike = bundles[lane * config.rows + index]
                m.d.comb += [
                    row.operands[lane].eq(operands),
                    row.mask[lane].eq(spike.replicate(config.channels)),
                ]
        return m
