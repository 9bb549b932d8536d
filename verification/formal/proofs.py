"""Every proof, by name."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from bishop_fpga.queues import Holder, SkidBuffer
from bishop_hw.gateware.attention.core import CELLS_DRAINING
from bishop_hw.gateware.lib.streams import Queue
from bishop_hw.latencies import BURSTS_IN_FLIGHT
from verification.formal import axi_master, axi_slave, credits, port, sdram, stratifier, streams
from verification.formal.bench import Bench
from verification.formal.configs import TINY
from verification.formal.sby import Verdict, decide


@dataclass(frozen=True)
class Proof:
    """`build` fills a bench. A `quick` proof is also a test."""

    name: str
    build: Callable[[Bench], None]
    quick: bool = True
    reset_cycles: int = 1

    def run(self, time_limit: float) -> Verdict:
        with Bench(self.reset_cycles) as bench:
            self.build(bench)
            return decide(bench, self.name, time_limit)


def _buffer(make: Callable[[], object], *, capacity: int, latency: int) -> Callable[[Bench], None]:
    return lambda bench: streams.buffer(bench, make(), capacity=capacity, latency=latency)


def _sdram(mhz: int, *, quick: bool, **chip: Any) -> Proof:
    # The pins' registers have no reset, and take their values from ones that do.
    name = f"sdram-{mhz}mhz" + "-32-bit" * bool(chip)
    return Proof(name, partial(sdram.commands, clock_mhz=mhz, **chip), quick, reset_cycles=2)


def _port_writes(name: str, in_flight: int, *, quick: bool) -> Proof:
    # `granted` has no reset either.
    return Proof(name, partial(port.writes, in_flight=in_flight), quick, reset_cycles=2)


def _drain(*, tokens: int, latency: int, tiles: int) -> Callable[[Bench], None]:
    return partial(credits.tile_drain, tokens=tokens, latency=latency, tiles=tiles)


_ALL = [
    Proof("queue", _buffer(lambda: Queue(2, 4), capacity=4, latency=1)),
    Proof("queue-buffered", _buffer(lambda: Queue(2, 4, buffered=True), capacity=5, latency=2)),
    Proof("holder", _buffer(lambda: Holder(8), capacity=1, latency=1)),
    Proof("skid-buffer", _buffer(lambda: SkidBuffer(8), capacity=2, latency=1)),
    Proof("crossing-queue", partial(streams.crossing_queue, depth=4), quick=False, reset_cycles=3),
    Proof("fork", partial(streams.forked, outputs=3)),
    Proof("picker", partial(streams.picker, item_bits=2, count=2)),
    Proof("picker-bits", partial(streams.picker, item_bits=1, count=4), quick=False),
    Proof("stratifier", partial(stratifier.stratifier, config=TINY)),
    Proof("drain", _drain(tokens=1, latency=3, tiles=2)),
    Proof("drain-attention", _drain(tokens=1, latency=6, tiles=CELLS_DRAINING), quick=False),
    Proof("drain-dense", _drain(tokens=2, latency=6, tiles=2), quick=False),
    Proof("scanner", credits.scanner),
    Proof("store-engine", credits.store_engine),
    Proof("guard", port.guard),
    Proof("burst-splitter", port.burst_splitter, quick=False),
    Proof("port-reads", partial(port.reads, in_flight=2)),
    Proof("port-reads-full", partial(port.reads, in_flight=BURSTS_IN_FLIGHT), quick=False),
    _port_writes("port-writes", 2, quick=True),
    _port_writes("port-writes-full", BURSTS_IN_FLIGHT, quick=False),
    _sdram(25, quick=False),
    _sdram(100, quick=True),
    _sdram(100, quick=False, data_bits=32, banks=2),
    Proof("sdram-planner", partial(sdram.data_queues, queue_words=8, max_burst=2), quick=False),
    Proof("axi-ar", partial(axi_master.requests, name="ar", bits=32)),
    Proof("axi-aw", partial(axi_master.requests, name="aw", bits=32), quick=False),
    Proof("axi-aw-256", partial(axi_master.requests, name="aw", bits=256), quick=False),
    Proof("axi-reads", axi_master.responses),
    Proof("axi-writes", partial(axi_master.writes, in_flight=2, max_burst=4)),
    Proof("axi-writes-long", partial(axi_master.writes, in_flight=2, max_burst=32), quick=False),
    Proof("axi-unsent", partial(axi_master.write_credits, in_flight=4), quick=False),
    Proof("axi-lite", axi_slave.slave),
]
PROOFS = {proof.name: proof for proof in _ALL}
