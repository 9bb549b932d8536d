"""The small blocks that pass streams on keep the stream rules, whatever their inputs do."""

from typing import Any

from amaranth import Cat, EnableInserter, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_fpga.queues import CrossingQueue
from bishop_hw.gateware.cores import lanes
from bishop_hw.gateware.lib.streams import fork
from verification.formal.bench import Bench
from verification.formal.monitors import (
    Backlog,
    check_fork,
    check_order,
    check_stream,
    check_wait,
    taken,
)


def buffer(bench: Bench, unit: Any, *, capacity: int, latency: int) -> None:
    """Anything that passes `i` on to `o` unchanged."""
    bench.add(unit)
    items = check_order(
        bench, "o", unit.i.p, push=taken(unit.i), o=unit.o, most=capacity, latency=latency
    )
    check_wait(bench, "i is ready while there is room", ~items.full & ~unit.i.ready, latency - 1)
    bench.cover("it is full", items.full)


class _Fork(wiring.Component):
    """`fork` is a function, so this gives it ports."""

    valid: Signal
    ready: Signal
    outputs: Any

    def __init__(self, outputs: int) -> None:
        streams = Out(stream.Signature(0)).array(outputs)
        super().__init__({"valid": In(1), "ready": Out(1), "outputs": streams})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.d.comb += self.ready.eq(fork(m, self.valid, self.outputs))
        return m


def forked(bench: Bench, outputs: int) -> None:
    unit = bench.add(_Fork(outputs))
    bench.assume(
        "an item holds until it is taken", unit.valid, when=bench.past(unit.valid & ~unit.ready)
    )
    ports = {f"output {number}": port for number, port in enumerate(unit.outputs)}
    everywhere = check_fork(bench, unit.valid, ports)
    bench.check("an item is taken as its last copy is", unit.ready == everywhere)
    for name, port in ports.items():
        check_stream(bench, name, port)


def picker(bench: Bench, *, item_bits: int, count: int) -> None:
    bench.shrink(lanes, LANE_DEPTH=2)
    unit = bench.add(lanes.Picker(item_bits=item_bits, count=count, blocks=2))
    check_stream(bench, "o", unit.o)

    item, finished = unit.o.p, Signal()
    matters = unit.i.p["items"].as_value().any() | unit.i.p.last
    entries = Backlog(
        bench, "entries inside", unit.i.p, push=taken(unit.i) & matters, pop=finished, most=4
    )
    entry, given = entries.oldest, Signal(count)
    left, this = Signal(count), Signal(count)
    final = (left & ~this) == 0
    bench.m.d.comb += [
        left.eq(Cat(value.any() for value in entry["items"]) & ~given),
        this.eq(1 << item.index),
        finished.eq(taken(unit.o) & final),
    ]
    with bench.m.If(taken(unit.o)):
        bench.m.d.sync += given.eq(Mux(final, 0, given | this))

    offered = unit.o.valid
    bench.check("no item is made up", entries.any, when=offered)
    check_wait(bench, "no entry is lost", entries.any & ~offered, 2)
    bench.check("items come lowest first", this == left & -left, when=offered & left.any())
    same = (item.value == entry["items"][item.index]) & (item.block == entry.block)
    bench.check("an item has its value and block", same, when=offered)
    bench.check("only the final item is last", item.last == entry.last & final, when=offered)
    bench.cover("an empty entry ends a pass", finished & ~left.any())
    bench.cover("an entry gives every item", finished & (given | this).all())
    bench.cover("it is full", entries.full)


def crossing_queue(bench: Bench, depth: int) -> None:
    """Each clock ticks or not in any step, which gives every ratio and drift, but no glitch."""
    ticks = {}
    for domain in "writer", "reader":
        bench.add_domain(domain)
        ticks[domain] = bench.free(1, f"{domain}_tick") | bench.domain.rst
    queue = CrossingQueue(1, depth, i_domain="writer", o_domain="reader")
    unit = bench.add(EnableInserter(ticks)(queue))
    o = stream.Signature(1).create()
    push = taken(unit.i) & ticks["writer"]
    bench.m.d.comb += [
        o.valid.eq(unit.o.valid),
        o.payload.eq(unit.o.payload),
        o.ready.eq(unit.o.ready & ticks["reader"]),
    ]
    items = Backlog(bench, "items inside", unit.i.p, push=push, pop=taken(o), most=depth)
    bench.check("o gives each item once, in order", items.any & (o.p == items.oldest), when=o.valid)
    check_wait(bench, "no item is lost", items.any & ~o.valid & ticks["reader"], 4)
    check_stream(bench, "o", o)
    bench.cover("it is full", items.full)
