"""The sparse core."""

from typing import Any

from amaranth import Cat, Module, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw.config import Config
from bishop_hw.gateware.cores.lanes import ProductCore, bank_depth, deal, read_weights
from bishop_hw.gateware.lib.logic import (
    count_ones,
    delayed,
    delayed_strobe,
    masked,
    pipelined_sum,
    registered,
    select,
    strobes,
    tree_depth,
    wire,
)
from bishop_hw.gateware.lib.ram import RAM_LATENCY, make_ram, read_ram, write_ram
from bishop_hw.gateware.lib.streams import credit, fired, pending
from bishop_hw.gateware.lib.tile import accumulate

TOKENS_AHEAD = 8


class Buckets(wiring.Component):
    """Sorts one lane's spikes by row: a pass fills one half while the one before is read.

    `add` puts `weight_address` in the bucket of `row`. `swap` hands the filled half over. `open`
    begins to read the bucket of `open_row`: from the next cycle `active` is high once for each
    entry, `final` says that none follows, and `entry` is the one at `position`, 2 cycles later.
    """

    add: Signal
    row: Signal
    weight_address: Signal
    swap: Signal
    fill_half: Signal
    open: Signal
    open_row: Signal
    position: data.View
    active: Signal
    final: Signal
    entry: Signal

    def __init__(self, config: Config) -> None:
        self._rows = config.rows
        self._size = config.pass_features // config.sparse_lanes
        address = range(bank_depth(config, config.sparse_lanes))
        self.place = data.StructLayout(
            {"index": range(self._size), "row": range(config.rows), "half": 1}
        )
        super().__init__(
            {
                "add": In(1),
                "row": In(range(config.rows)),
                "weight_address": In(address),
                "swap": In(1),
                "fill_half": In(1),
                "open": In(1),
                "open_row": In(range(config.rows)),
                "position": In(self.place),
                "active": Out(1),
                "final": Out(1),
                "entry": Out(address),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.ram = ram = make_ram(self.entry.shape(), 1 << self.place.size)
        counts = [Signal(range(self._size + 1), name=f"count_{row}") for row in range(self._rows)]
        filled = wire(m, select(self.row, counts), "filled")
        grown = wire(m, filled + 1, "grown")
        for row, count in enumerate(counts):
            with m.If(self.swap):
                m.d.sync += count.eq(0)
            with m.Elif(self.add & (self.row == row)):
                m.d.sync += count.eq(grown)
        place = Cat(filled[:-1], self.row, self.fill_half)
        write_ram(m, ram, enable=self.add, address=place, data=self.weight_address)

        sizes = [registered(m, count, f"size_{count.name}", enable=self.swap) for count in counts]
        size = wire(m, select(self.open_row, sizes), "size")
        left = Signal.like(size, reset_less=True)
        with m.If(self.open):
            m.d.sync += [left.eq(size), self.active.eq(size.any())]
        with m.Else():
            m.d.sync += [left.eq(left - 1), self.active.eq(~self.final)]
        m.d.comb += [
            self.final.eq(~self.active | ~left[1:].any()),
            self.entry.eq(read_ram(m, ram, self.position, "stored", enable=self.active)),
        ]
        return m


class SparseCore(ProductCore):
    """Spends cycles on spikes alone: one adder tree, without masks by row, serves each row in turn.

    Each of `sparse_lanes` lanes owns a weight bank, and sorts its spikes of a pass by row. Then,
    row by row, every lane reads the weights of one spike a cycle into the tree. Sorting the whole
    pass first evens out the lanes, with no crossbar. Ports and results are the dense core's.

    A row takes as many cycles as its busiest lane has spikes, and one at least. Sorting takes a
    cycle for each spike of a lane, and overlaps the pass before.
    """

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        buckets = [Buckets(config) for _ in range(config.sparse_lanes)]
        for lane, bucket in enumerate(buckets):
            m.submodules[f"buckets_{lane}"] = bucket
        sorted_pass, fill_half = Signal(), Signal()
        self._sort(m, buckets, sorted_pass, fill_half)
        token_read = Signal()
        issuing, final = self._issue(m, buckets, sorted_pass, fill_half, token_read)
        sums, done = self._add(m, buckets, issuing, final)
        self._transpose(m, sums, done, token_read)
        return m

    def _sort(self, m: Module, buckets: list[Buckets], sorted_pass: Signal, half: Signal) -> None:
        config = self._config
        lanes = deal(m, config, self.i, config.sparse_lanes, item_bits=1)
        row_bits = tree_depth(config.rows)
        waiting = Signal(len(lanes))
        swap = wire(m, waiting.all() & ~sorted_pass, "swap")
        m.d.sync += waiting.eq(waiting | Cat(lane.valid & lane.p.last for lane in lanes))
        with m.If(swap):
            m.d.sync += [waiting.eq(0), half.eq(~half), sorted_pass.eq(1)]
        for lane, bucket, wait in zip(lanes, buckets, waiting, strict=True):
            m.d.comb += [
                lane.ready.eq(~wait),
                bucket.add.eq(fired(lane) & lane.p.value),
                bucket.row.eq(lane.p.index[:row_bits]),
                bucket.weight_address.eq(Cat(lane.p.index[row_bits:], lane.p.block)),
                bucket.swap.eq(swap),
                bucket.fill_half.eq(half),
            ]

    def _issue(
        self, m: Module, buckets: list[Buckets], sorted_pass: Signal, half: Signal, refund: Signal
    ) -> tuple[Any, Any]:
        """Open one row after another. Returns whether one is open, and if so in its last cycle."""
        config = self._config
        row = Signal(range(config.rows))
        position: Any = Signal(buckets[0].place, reset_less=True)
        issuing, opens = Signal(), Signal()
        final = wire(m, Cat(bucket.final for bucket in buckets).all(), "final")
        starts_token = ~row[: tree_depth(config.steps)].any()
        room = credit(m, TOKENS_AHEAD, spend=opens & starts_token, refund=refund, name="tokens")
        m.d.comb += opens.eq(final & sorted_pass & (room | ~starts_token))
        m.d.sync += [
            self.blocked.eq(final & sorted_pass & ~opens),
            issuing.eq(opens | ~final),
            position.index.eq(position.index + 1),
        ]
        with m.If(opens):
            m.d.sync += [row.eq(row + 1), position.eq(Cat(masked(0, position.index), row, ~half))]
            # The last row is read faster than a new pass can overwrite it, so the half is free.
            with m.If(row.all()):
                m.d.sync += sorted_pass.eq(0)
        for bucket in buckets:
            m.d.comb += [
                bucket.open.eq(opens),
                bucket.open_row.eq(row),
                bucket.position.eq(position),
            ]
        return issuing, final

    def _add(self, m: Module, buckets: list[Buckets], issuing: Any, final: Any) -> tuple[Any, Any]:
        """Returns the row's totals, and the strobe in which they are whole."""
        config = self._config
        entries = [bucket.entry for bucket in buckets]
        wanted = delayed(m, Cat(bucket.active for bucket in buckets), RAM_LATENCY, "wanted")
        rows = read_weights(m, config, self.weights, entries, wanted=list(wanted))
        active = delayed(m, wanted, RAM_LATENCY, "active")
        m.d.sync += self.spikes.eq(count_ones(m, active, "spikes"))

        latency = 2 * RAM_LATENCY + tree_depth(len(buckets))
        restart = delayed_strobe(m, issuing & final, latency + 1, "restart")
        # The cycle after a row counts too, since its term begins the next totals.
        working = issuing | delayed_strobe(m, issuing, 1, "issued")
        awake = strobes(m, working, latency, "awake")[2 * RAM_LATENCY :]
        totals = []
        for output in range(config.channels):
            terms = [masked(keep, row[output]) for keep, row in zip(active, rows, strict=True)]
            term = pipelined_sum(m, terms, f"sum_{output}", awake)
            total = Signal(signed(config.core_bits), name=f"total_{output}")
            totals.append(accumulate(m, total, term, restart, enable=awake[-1]))
        return Cat(totals), restart

    def _transpose(self, m: Module, sums: Any, done: Any, token_read: Signal) -> None:
        """Rows go in, one step of all channels; beats come out, all steps of a few channels."""
        config = self._config
        step_bits = tree_depth(config.steps)
        written = Signal(range(TOKENS_AHEAD * config.steps))
        read = Signal(range(TOKENS_AHEAD * config.beats))
        beat, token = read[: tree_depth(config.beats)], read[tree_depth(config.beats) :]
        token_written = done & written[:step_bits].all()
        stored = pending(m, TOKENS_AHEAD, add=token_written, remove=token_read, name="stored")
        advance = wire(m, self.o.ready | ~self.o.valid, "advance")
        m.d.comb += token_read.eq(advance & stored & beat.all())
        with m.If(done):
            m.d.sync += written.eq(written + 1)
        with m.If(advance):
            m.d.sync += [self.o.valid.eq(stored), read.eq(read + stored)]

        part = data.ArrayLayout(config.core_bits, config.neuron_channels)
        for step in range(config.steps):
            ram = make_ram(data.ArrayLayout(part, config.beats), TOKENS_AHEAD)
            m.submodules[f"results_{step}"] = ram
            enable = done & (written[:step_bits] == step)
            write_ram(m, ram, enable=enable, address=written[step_bits:], data=sums)
            port = ram.read_port(domain="comb")
            chosen = select(beat, [piece.as_value() for piece in port.data])
            m.d.comb += [
                port.addr.eq(token),
                Cat(list(self.o.p)[step :: config.steps]).eq(
                    registered(m, chosen, f"step_{step}", enable=advance & stored)
                ),
            ]
