"""Max pooling of values or spikes on their way through the spike generator."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import latencies
from bishop_hw.config import Config
from bishop_hw.gateware.lib.logic import delayed, delayed_strobe, masked, registered, wire
from bishop_hw.gateware.lib.ram import make_ram, read_ram, write_ram
from bishop_hw.gateware.lib.streams import Lanes

EDGES = data.StructLayout({"opens": 1, "closes": 1})
"""Where a value stands in its window, along one axis. One that opens it has nothing before it."""


def window_edges(m: Module, pool: Any, *, odd: Any, first: Any, last: Any, name: str) -> Any:
    """The `EDGES` of a value under an `isa.MaxPool`, whose windows end at `odd` positions."""
    edges: Any = Signal(EDGES, name=name)
    m.d.comb += [
        edges.opens.eq(~pool.enable | first | ~(pool.overlap | odd)),
        edges.closes.eq(~pool.enable | last | odd & ~first),
    ]
    return edges


class RunningMaximum(wiring.Component):
    """The greatest value so far of each of `depth` windows.

    A `valid` beat joins the window at `address`, as its `edges` say. One that closes a window also
    begins the next at that address, unless the beat after it opens it anew.

    `i` comes `latencies.RAM` cycles after the other ports, and `o` follows it by
    `latencies.MAXIMUM`. A beat a cycle. The same address may come again after 4 cycles.
    """

    valid: Signal
    address: Signal
    edges: data.View
    i: Lanes
    o: Lanes

    def __init__(self, values: data.ArrayLayout, depth: int) -> None:
        self._depth = depth
        ports = {"valid": In(1), "address": In(range(depth)), "edges": In(EDGES)}
        super().__init__({**ports, "i": In(values), "o": Out(values)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.windows = ram = make_ram(self.o.shape(), self._depth)
        stored = read_ram(m, ram, self.address, "stored", enable=self.valid)
        edges = delayed(m, self.edges, latencies.RAM, "edges")
        old, new = registered(m, stored, "old"), registered(m, self.i, "new")
        beaten = Cat(value > best for value, best in zip(self.i, stored, strict=True))
        wins = registered(m, Mux(edges.opens, -1, beaten)[: len(beaten)], "wins")
        closes = registered(m, edges.closes, "closes")

        def chosen(also: Any) -> Value:
            return Cat(Mux(win | also, *pair) for win, *pair in zip(wins, new, old, strict=True))

        write_ram(
            m,
            ram,
            enable=delayed_strobe(m, self.valid, latencies.RAM + 1, "write"),
            address=delayed(m, self.address, latencies.RAM + 1, "write_address"),
            data=chosen(closes),
        )
        m.d.comb += self.o.eq(registered(m, chosen(0), "greatest"))
        return m


class Pooler(wiring.Component):
    """Max pooling of `values` with a stride of 2: a running maximum across, and then one down.

    Beats of a row that differ only in their column share a `slot`. `across` and `down` are the
    edges of a `valid` beat, and `ends_row` comes with a row's last beat, valid or not. A beat that
    closes both ways has its window's maximum on `o`. One that also opens both ways is unchanged.

    `i` comes `latencies.RAM` cycles after the other ports, and `o` follows it by
    `latencies.pooler`. A beat a cycle.
    """

    valid: Signal
    ends_row: Signal
    slot: Signal
    across: data.View
    down: data.View
    i: Lanes
    o: Lanes

    def __init__(self, config: Config, values: data.ArrayLayout) -> None:
        self._config = config
        ports = {"valid": In(1), "ends_row": In(1), "slot": In(range(config.pool_slots))}
        edges = {"across": In(EDGES), "down": In(EDGES)}
        super().__init__({**ports, **edges, "i": In(values), "o": Out(values)})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, later = self._config, latencies.MAXIMUM
        m.submodules.horizontal = horizontal = RunningMaximum(self.i.shape(), config.pool_slots)
        m.submodules.vertical = vertical = RunningMaximum(self.i.shape(), config.pool_words)
        closed = wire(m, self.valid & self.across.closes, "closed")
        m.d.comb += [
            horizontal.valid.eq(self.valid),
            horizontal.address.eq(self.slot),
            horizontal.edges.eq(self.across),
            horizontal.i.eq(self.i),
            vertical.valid.eq(delayed_strobe(m, closed, later, "closed")),
            vertical.edges.eq(delayed(m, self.down, later, "down")),
            vertical.i.eq(horizontal.o),
            self.o.eq(vertical.o),
        ]
        # Every row closes its windows in the same order, so counting them gives each a word.
        ends_row = delayed_strobe(m, self.ends_row, later, "ends_row")
        m.d.sync += vertical.address.eq(masked(~ends_row, vertical.address + vertical.valid))
        return m
