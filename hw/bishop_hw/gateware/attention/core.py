"""The attention core."""

from typing import Any

from amaranth import Cat, Module, Signal, unsigned
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa, numbers
from bishop_hw.config import Config
from bishop_hw.gateware.attention.head_store import HeadStore
from bishop_hw.gateware.attention.pruner import RowPruner, head_ports
from bishop_hw.gateware.lib.logic import (
    count_ones,
    delayed,
    delayed_strobe,
    masked,
    registered,
    strobes,
    tree_depth,
    wire,
)
from bishop_hw.gateware.lib.loops import LoopNest
from bishop_hw.gateware.lib.ram import RAM_LATENCY, make_ram, write_ram
from bishop_hw.gateware.lib.streams import Queue, credit, fired, pending, spike_word
from bishop_hw.gateware.lib.tile import MaskedRow, TileDrain
from bishop_hw.isa import Opcode

QUERIES_AHEAD = 4
VERDICTS_AHEAD = 16
CELLS_DRAINING = 4


class AttentionCore(wiring.Component):
    """`Q K^T V` for one head, with the scores staying inside, and without the rows that ECP drops.

    `start` begins what `opcode` says, on the words of `i`. For MARK, `RowPruner` gives the order,
    `busy`, and the ports that describe the head. The others take token, chunk, slice:

    - KEYS, and then VALUES, store the tokens that the marks keep, in groups of `attention_keys`.
    - ATTEND takes queries. For each token, slice and chunk, `o` then gives a cell of sums.

    Scoring (AND and count) overlaps mixing (select and add), and each takes one word of a key
    group a cycle, while `working`. A dropped query costs only its cells of zeros. A query's first
    beat follows its last word by its scoring, a cycle for each key group,
    `latencies.ATTENTION_CORE` and log2(`attention_keys`).
    """

    opcode: Signal
    start: Signal
    slices: Signal
    chunks: Signal
    threshold: Signal
    bundle_tokens: Signal
    bundle_steps: Signal
    i: stream.Interface
    o: stream.Interface
    busy: Signal
    working: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        self._total = unsigned(config.attention_bits - 1)
        self._address_bits = tree_depth(config.attention_words // config.attention_keys)
        self._index_bits = tree_depth(config.max_keys // config.attention_keys)
        self._query_bits = min(tree_depth(numbers.MAX_QUERY_WORDS), self._address_bits)
        super().__init__(
            {
                "opcode": In(isa.OPCODE_BITS),
                "start": In(1),
                **head_ports(config),
                "i": In(stream.Signature(spike_word(config))),
                "o": Out(stream.Signature(data.ArrayLayout(self._total, config.neuron_lanes))),
                "busy": Out(1),
                "working": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.pruner = pruner = RowPruner(config)
        m.submodules.verdicts = verdicts = Queue(1, VERDICTS_AHEAD, buffered=True)
        for name in ("start", *head_ports(config)):
            m.d.comb += getattr(pruner, name).eq(getattr(self, name))

        # A slot holds a kept query and its scores, from its first word until it is mixed.
        mixed, row = Signal(), pruner.o.p
        taken = wire(m, fired(self.i) & (self.opcode != Opcode.MARK), "taken")
        ends_query = wire(m, taken & row.last & (self.opcode == Opcode.ATTEND), "ends_query")
        room = credit(m, QUERIES_AHEAD, spend=ends_query & row.kept, refund=mixed, name="slots")
        m.d.comb += [
            self.i.ready.eq(pruner.o.valid & room & verdicts.i.ready),
            self.busy.eq(pruner.busy),
            pruner.word.eq(self.i.p),
            pruner.valid.eq(fired(self.i) & ~taken),
            pruner.o.ready.eq(taken),
            verdicts.i.valid.eq(ends_query),
            verdicts.i.p.eq(row.kept),
        ]
        word = self.i.p
        stores = HeadStore(m, config, self._query_bits, self.start, self.opcode, word, taken, row)

        scores = data.ArrayLayout(
            data.ArrayLayout(config.score_bits, config.steps), config.attention_keys
        )
        slot_words = 1 << self._index_bits  # a slot is mixed only when all of it is scored
        m.submodules.scores = ram = make_ram(scores, QUERIES_AHEAD * slot_words, apart=slot_words)
        scoring, scored = self._score(m, stores, ram)
        ready = pending(m, QUERIES_AHEAD, add=scored, remove=mixed, name="scored")
        mixing = self._mix(m, stores, ram, verdicts.o, ready, mixed)
        m.d.sync += self.working.eq(fired(self.i) | scoring | mixing)
        return m

    def _score(self, m: Module, stores: HeadStore, ram: Any) -> tuple[Any, Any]:
        """Write each query's scores to its slot of `ram`. Returns when it steps, and has ended."""
        config, ends_query = self._config, Signal()
        step = pending(m, QUERIES_AHEAD, add=stores.query_stored, remove=ends_query, name="queries")
        limits = {"groups": stores.key_groups, "chunks": self.chunks, "slices": self.slices}
        loops = LoopNest(m, limits, start=self.start, step=step, name="score")
        m.d.comb += ends_query.eq(step & loops.ends("groups"))

        source = Signal(range(QUERIES_AHEAD))
        m.d.sync += source.eq(source + ends_query)
        query_word = loops.sweep(loops.ends("chunks"), 0, 0, self._query_bits, "query_word")
        query = stores.query(source, query_word, step)
        key_address = loops.sweep(loops.ends("groups"), 0, 0, self._address_bits, "key_address")
        keys = stores.group(Opcode.KEYS, key_address, step)
        absent = delayed(m, masked(loops.last["groups"], ~stores.last_keys), RAM_LATENCY, "absent")
        counted = RAM_LATENCY + 1
        adding = delayed_strobe(m, step, counted, "adding")
        restart = delayed(m, loops.first["slices"], counted, "restart")
        totals = []
        for number, key in enumerate(keys):
            for time in range(config.steps):
                name = f"score_{number}_{time}"
                both = wire(
                    m, Cat(q[time] & k[time] for q, k in zip(query, key, strict=True)), name
                )
                matches = masked(~absent[number], count_ones(m, both, name))
                matches = registered(m, matches, f"{name}_part")
                total = Signal(config.score_bits, name=f"{name}_total", reset_less=True)
                with m.If(adding):
                    m.d.sync += total.eq(masked(~restart, total) + matches)
                totals.append(total)

        write = delayed_strobe(m, step & loops.ends("slices"), counted + 1, "write_score")
        finished = delayed_strobe(m, ends_query, counted + 1, "query_scored")
        index, slot = Signal(self._index_bits), Signal(range(QUERIES_AHEAD))
        m.d.sync += [index.eq(masked(~finished, index + write)), slot.eq(slot + finished)]
        write_ram(m, ram, enable=write, address=Cat(index, slot), data=Cat(totals))
        return step, finished

    def _mix(
        self, m: Module, stores: HeadStore, ram: Any, verdicts: Any, scored: Signal, mixed: Signal
    ) -> Any:
        """Sum the values by the scores, query after query. Returns when it steps."""
        config, kept = self._config, verdicts.p
        rows = [
            MaskedRow(
                lanes=config.attention_keys,
                outputs=config.channels,
                operand=unsigned(config.score_bits),
                total=self._total,
            )
            for _ in range(config.steps)
        ]
        fetching = 1 + RAM_LATENCY
        m.submodules.drain = drain = TileDrain(
            config,
            tokens=1,
            shape=self._total,
            latency=fetching + rows[0].latency,
            tiles=CELLS_DRAINING,
        )
        wiring.connect(m, drain.o, wiring.flipped(self.o))

        step, slot = Signal(), Signal(range(QUERIES_AHEAD))
        limits = {"slices": self.slices, "chunks": self.chunks, "groups": stores.key_groups}
        loops = LoopNest(m, limits, start=self.start, step=step, name="mix", cut=~kept)
        m.d.comb += [
            step.eq(verdicts.valid & (scored | ~kept) & (drain.ready | ~loops.ends("groups"))),
            drain.close.eq(step & loops.ends("groups")),
            verdicts.ready.eq(step & loops.ends("slices")),
            mixed.eq(verdicts.ready & kept),
        ]
        m.d.sync += slot.eq(slot + mixed)

        def address(bits: int, name: str, **strides: Any) -> Any:
            parts = [loops.ramp(n, 0, by, bits, f"{name}_{n}") for n, by in strides.items()]
            return registered(m, sum(parts[1:], parts[0])[:bits], name)

        chunks, slices = (registered(m, last + 1, "size") for last in (self.chunks, self.slices))
        index = address(self._index_bits, "score_index", chunks=1, groups=chunks)
        place = address(
            self._address_bits, "value_address", slices=1, chunks=slices, groups=stores.width
        )
        _, reading, mixing = strobes(m, step & kept, fetching - 1, "mixing")
        values = stores.group(Opcode.VALUES, place, reading)
        port = ram.read_port()
        slot_read = registered(m, slot, "score_slot")
        m.d.comb += [port.addr.eq(Cat(index, slot_read)), port.en.eq(reading)]
        scores = Signal(port.data.shape())
        m.d.sync += scores.eq(masked(mixing, port.data.as_value()))

        *_, closing, close = strobes(m, drain.close, fetching, "close")
        for time, row in enumerate(rows):
            m.submodules[f"row_{time}"] = row
            m.d.comb += [row.close.eq(close), row.wake.eq(mixing | closing)]
            m.d.comb += drain.rows[time].eq(row.sums)
            for number, value in enumerate(values):
                m.d.comb += [
                    row.operands[number].eq(scores[number][time].replicate(config.channels)),
                    row.mask[number].eq(Cat(channel[time] for channel in value)),
                ]
        return step
