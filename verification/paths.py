"""Ways through the compiler and the gateware that only some programs take."""

from collections.abc import Callable, Iterator
from itertools import pairwise

from bishop_hw import isa, layouts
from bishop_hw.gateware.lib.ram import SLICE_WORDS, slice_depths
from bishop_hw.isa import Buffer, Engine
from bishop_sw.compiler import Program
from bishop_sw.compiler.program import LayerInfo

_DRAINS: dict[str, Callable[[isa.Drain, LayerInfo], bool]] = {
    "paired": lambda drain, _: drain.paired,
    "paired_in_parts": lambda drain, _: drain.paired and drain.suspend,
    "pooled_values": lambda drain, _: drain.pool.enable and not drain.pool.of_spikes,
    "pooled_spikes": lambda drain, _: drain.pool.of_spikes,
    "pooled_pairs": lambda drain, _: drain.pool.enable and drain.paired,
    "pool_of_two": lambda drain, _: drain.pool.enable and not drain.pool.overlap,
    "pool_with_lead": lambda drain, _: drain.pool.lead_row or drain.pool.lead_column,
    "weight_digits": lambda drain, _: drain.byte_planes,
    "memoryless": lambda drain, _: drain.neurons.memoryless and drain.chunks > 1,
    "time_in_pieces": lambda drain, _: drain.neurons.continued,
    "stream_rides": lambda _, layer: layer.homes == {"stream": "fused", "spikes": "fused"},
    "slot_overwritten": lambda drain, layer: (
        drain.residual.enable
        and drain.residual == drain.stream
        and layer.homes.get("stream") != "chip"
    ),
}
_RINGS = {Buffer.WEIGHTS: "weights_wrap", Buffer.SCALES: "scales_wrap"}
PATHS = (*_DRAINS, *_RINGS.values(), "later_slice", "batch_in_rounds", "batch_together")


def paths_of(program: Program) -> set[str]:
    """Those of `PATHS` that it takes."""
    return {*_in_computes(program), *_in_loads(program), *_in_batch(program)}


def _in_computes(program: Program) -> Iterator[str]:
    config = program.config
    stream_sliced = len(slice_depths(config.stream_words)) > 1
    spikes_sliced = len(slice_depths(config.spike_words // config.tokens)) > 1
    computes = program.instructions(Engine.COMPUTE)
    for each, number in zip(computes, program.origins[:, 0], strict=True):
        if not isinstance(each, isa.Draining):
            continue
        drain, layer = each.drain, program.layers[number]
        yield from (name for name, test in _DRAINS.items() if test(drain, layer))
        if stream_sliced and drain.stream.start * config.beats >= SLICE_WORDS:
            yield "later_slice"
        if spikes_sliced and drain.spikes.start // config.tokens >= SLICE_WORDS:
            yield "later_slice"


def _in_loads(program: Program) -> Iterator[str]:
    config = program.config
    for each in program.instructions(Engine.LOAD):
        if isinstance(each, isa.Move) and each.buffer in _RINGS:
            words = layouts.capacity(config, each.buffer) * layouts.cell_words(config, each.buffer)
            if each.buffer_address + each.buffer_words > words:
                yield _RINGS[each.buffer]


def _in_batch(program: Program) -> Iterator[str]:
    """In rounds, the program comes back to a nest that it has left."""
    roots = [number for number in program.origins[:, 0] if program.layers[number].tile]
    if program.batch > 1 and len(set(roots)) > 1:
        yield "batch_in_rounds" if any(a > b for a, b in pairwise(roots)) else "batch_together"
