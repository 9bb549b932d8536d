"""Units that fill a queue without looking at `ready` never overflow it."""

from amaranth import unsigned

from bishop_hw.gateware.lib.tile import TileDrain
from bishop_hw.gateware.memory.scanner import READS_IN_FLIGHT, Scanner
from bishop_hw.gateware.memory.store import StoreEngine
from verification.formal.bench import Bench
from verification.formal.configs import TINY
from verification.formal.monitors import check_room, check_wait, ordinal, taken, tally


def tile_drain(bench: Bench, *, tokens: int, latency: int, tiles: int) -> None:
    unit = TileDrain(TINY, tokens=tokens, shape=unsigned(1), latency=latency, tiles=tiles)
    bench.add(unit)
    bench.assume("a tile closes only when the drain is ready", unit.ready, when=unit.close)
    entry = bench.part("tiles", "queue").i
    bench.check("queue never overflows", entry.ready, when=entry.valid)

    beats = tokens * TINY.beats
    ends_tile = taken(unit.o) & ordinal(bench, step=taken(unit.o), last=0, most=beats).all()
    inside = tally(bench, "tiles inside", add=unit.close, remove=ends_tile, most=tiles)
    bench.check("no beat is made up", inside != 0, when=unit.o.valid)
    check_wait(bench, "no beat is lost", (inside != 0) & ~unit.o.valid, latency + 2)
    bench.cover("the last credit is spent", inside == tiles)
    bench.cover("a tile leaves", ends_tile)


def scanner(bench: Bench) -> None:
    unit = bench.add(Scanner(TINY))
    bench.hold("pooling is steady while busy", unit.pooling, when=unit.busy)
    check_room(bench, "bundles")
    check_room(bench, "values")

    read = unit.spikes.enable | unit.stream.enable & unit.stream.granted
    given = taken(unit.bundles) | taken(unit.values)
    inside = tally(bench, "reads inside", add=read, remove=given, most=READS_IN_FLIGHT)
    bench.check("it is busy until every read has left", unit.busy, when=inside != 0)


def store_engine(bench: Bench) -> None:
    bench.add(StoreEngine(TINY))
    check_room(bench, "queue")
