"""Where the cycles of a run went, layer by layer, from the accelerator's own counters."""

from collections import Counter as Tally
from collections.abc import Mapping
from dataclasses import dataclass

from bishop_hw.registers import Counter
from bishop_sim.monitor import Retired
from bishop_sw.compiler import Program

_UNITS = {
    "dense": Counter.DENSE_CYCLES,
    "sparse": Counter.SPARSE_CYCLES,
    "either_core": Counter.CORE_CYCLES,
    "attention": Counter.ATTENTION_CYCLES,
    "generator": Counter.GENERATOR_CYCLES,
    "scanner": Counter.SCAN_CYCLES,
}
_STALLS = {
    "fetch": Counter.FETCH_STALLS,
    "load": Counter.LOAD_STALLS,
    "store": Counter.STORE_STALLS,
    "drain": Counter.DRAIN_STALLS,
}


@dataclass(frozen=True, kw_only=True)
class LayerProfile:
    """All that happened while the layer was the compute engine's, loads for later ones included."""

    name: str
    cycles: int
    busy: dict[str, int]
    """Cycles of work, by unit."""
    stalls: dict[str, int]
    """Cycles of waiting, by cause."""
    dense_adds: int
    sparse_adds: int
    bytes_read: int
    bytes_written: int
    roofline_cycles: int
    """What it would take if its busiest resource, `bound_by`, never idled."""
    bound_by: str


def profile(
    program: Program, run: list[Retired], totals: Mapping[Counter, int], *, duplex: bool = False
) -> list[LayerProfile]:
    """`totals` are the counters after the run. Storing the logits counts towards the last layer."""
    tallies: list[Tally[Counter]] = [Tally() for _ in program.layers]
    snapshots = [*(retired.counters for retired in run[:-1]), totals]
    before: Mapping[Counter, int] = Tally()
    for layer, after in zip(program.origins[:, 0], snapshots, strict=True):
        tallies[layer].update({key: (after[key] - before[key]) % (1 << 32) for key in Counter})
        before = after
    return [
        summarise(layer.name, program, tally, duplex=duplex)
        for layer, tally in zip(program.layers, tallies, strict=True)
    ]


def summarise(
    name: str, program: Program, counts: Mapping[Counter, int], *, duplex: bool = False
) -> LayerProfile:
    """A `duplex` memory reads and writes in the same cycle."""
    config = program.config
    dense, sparse = counts[Counter.DENSE_SPIKES], counts[Counter.SPARSE_SPIKES]
    read, written = counts[Counter.WORDS_READ], counts[Counter.WORDS_WRITTEN]
    roofs = {
        "adds": (dense + sparse) * config.channels // program.adds_per_cycle,
        "memory": max(read, written) if duplex else read + written,
        **{unit: counts[_UNITS[unit]] for unit in ("scanner", "attention", "generator")},
    }
    bound_by = max(roofs, key=roofs.__getitem__)
    return LayerProfile(
        name=name,
        cycles=counts[Counter.CYCLES],
        busy={unit: counts[counter] for unit, counter in _UNITS.items()},
        stalls={cause: counts[counter] for cause, counter in _STALLS.items()},
        dense_adds=dense * config.channels,
        sparse_adds=sparse * config.channels,
        bytes_read=read * config.bus_bytes,
        bytes_written=written * config.bus_bytes,
        roofline_cycles=roofs[bound_by],
        bound_by=bound_by,
    )
