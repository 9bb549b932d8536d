"""What the dense and sparse cores share: lanes that skip, and a weight bank for each."""

from collections.abc import Sequence
from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import numbers
from bishop_hw.config import Config
from bishop_hw.gateware.lib.logic import registered, select, tree_depth, wire
from bishop_hw.gateware.lib.ram import RamWrites, WritePort, make_ram, read_ram, write_ram
from bishop_hw.gateware.lib.streams import Queue, beat, bundle_word, fired

LANE_DEPTH = 16


def weight_row(config: Config) -> data.ArrayLayout:
    """The weights from one feature to a group of outputs."""
    return data.ArrayLayout(signed(numbers.WEIGHT_BITS), config.channels)


class ProductCore(wiring.Component):
    """The ports of the dense and sparse cores: bundles come on `i`, and sums leave on `o`.

    `weights` fills the core's buffer; feature `f` of block `b` is row `b * channels + f`. `spikes`
    counts the spikes that were added, and `blocked` says that a pass waits for `o`. Only where
    `Config.tile_groups` is 2 is there a port `paired`, which holds for a whole instruction.
    """

    weights: RamWrites
    i: stream.Interface
    o: stream.Interface
    spikes: Signal
    blocked: Signal
    paired: Signal

    def __init__(self, config: Config) -> None:
        self._config = config
        ports = {
            "weights": In(WritePort(weight_row(config), config.weight_blocks * config.channels)),
            "i": In(stream.Signature(bundle_word(config))),
            "o": Out(stream.Signature(beat(config, config.core_bits))),
            "spikes": Out(range(config.channels * config.rows + 1)),
            "blocked": Out(1),
        }
        super().__init__(ports | ({"paired": In(1)} if config.tile_groups > 1 else {}))


class Picker(wiring.Component):
    """Queues entries of `count` items, and gives out their non-zero items, lowest first.

    An item on `o` has its `index` in the entry, and the entry's `block`. The final item of a `last`
    entry is marked; if that entry is empty, it gives one item that is not `real`, of `value` zero.

    Latency 3; an item a cycle, with no gap between entries. Empty entries cost nothing.
    """

    i: stream.Interface
    o: stream.Interface

    def __init__(self, *, item_bits: int, count: int, blocks: int) -> None:
        tags = {"block": range(blocks), "last": 1}
        entry = data.StructLayout({"items": data.ArrayLayout(item_bits, count), **tags})
        item = data.StructLayout({"value": item_bits, "index": range(count), **tags, "real": 1})
        super().__init__({"i": In(stream.Signature(entry)), "o": Out(stream.Signature(item))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.queue = queue = Queue(self.i.p.shape(), LANE_DEPTH)
        m.d.comb += [
            queue.i.p.eq(self.i.p),
            queue.i.valid.eq(self.i.valid & (self.i.p["items"].as_value().any() | self.i.p.last)),
            self.i.ready.eq(queue.i.ready),
        ]

        items = list(queue.o.p["items"])
        holding = Signal()
        left = Signal(len(items), reset_less=True)
        below = wire(m, Cat(left[:index].any() for index in range(len(items))), "below")
        rest = wire(m, left & below, "rest")
        lowest = wire(m, left & ~below, "lowest")
        final = wire(m, ~rest.any(), "final")
        advance = wire(m, self.o.ready | ~self.o.valid, "advance")

        m.d.comb += queue.o.ready.eq(~holding | advance & final)
        entry = registered(m, queue.o.p, "entry", enable=fired(queue.o))
        with m.If(queue.o.ready):
            m.d.sync += [holding.eq(queue.o.valid), left.eq(Cat(item.any() for item in items))]
        with m.Elif(advance):
            m.d.sync += left.eq(rest)

        index = Signal.like(self.o.p.index)
        for bit in range(len(index)):
            with_bit = (lowest[position] for position in range(len(items)) if position >> bit & 1)
            m.d.comb += index[bit].eq(Cat(with_bit).any())
        value = left.any() if len(items[0]) == 1 else select(index, list(entry["items"]))
        item = Cat(value, index, entry.block, entry.last & final, left.any())
        m.d.comb += self.o.p.eq(registered(m, item, "item", enable=advance & holding))
        with m.If(advance):
            m.d.sync += self.o.valid.eq(holding)
        return m


def deal(m: Module, config: Config, words: Any, lanes: int, *, item_bits: int) -> list[Any]:
    """Deal feature `f` of each bundle word to lane `f % lanes`. Returns the lanes' items."""
    count = config.channels // lanes * config.rows // item_bits
    pickers = [
        Picker(item_bits=item_bits, count=count, blocks=config.weight_blocks) for _ in range(lanes)
    ]
    m.d.comb += words.ready.eq(Cat(picker.i.ready for picker in pickers).all())
    for lane, picker in enumerate(pickers):
        m.submodules[f"picker_{lane}"] = picker
        bundles = list(words.p.bundles)[lane::lanes]
        m.d.comb += [
            picker.i.valid.eq(fired(words)),
            picker.i.p.eq(Cat(*bundles, words.p.block, words.p.last)),
        ]
    return [picker.o for picker in pickers]


def bank_depth(config: Config, lanes: int) -> int:
    return config.weight_blocks * config.channels // lanes


def read_weights(
    m: Module,
    config: Config,
    write: Any,
    addresses: Sequence[Any],
    stored: Any = None,
    *,
    wanted: Sequence[Any] = (),
) -> list[Any]:
    """Keep weight row `r` in bank `r % lanes`. Returns each bank's row, as `read_ram` does.

    `stored` is what to keep of the row that is written, if not the row itself. `wanted` says for
    each bank whether to read it; without it, all are read in every cycle.
    """
    lane_bits = tree_depth(len(addresses))
    enable = Signal(len(addresses))
    m.d.sync += enable.eq(Mux(write.enable, 1 << write.address[:lane_bits], 0))
    row = registered(m, write.address[lane_bits:], "write_row", enable=write.enable)
    stored = write.data if stored is None else stored
    word = registered(m, stored, "write_word", enable=write.enable)
    rows = []
    for lane, address in enumerate(addresses):
        ram = make_ram(weight_row(config), bank_depth(config, len(addresses)))
        m.submodules[f"weights_{lane}"] = ram
        write_ram(m, ram, enable=enable[lane], address=row, data=word)
        rows.append(
            read_ram(m, ram, address, f"weight_row_{lane}", enable=wanted[lane] if wanted else 1)
        )
    return rows
