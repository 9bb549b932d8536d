"""How a layer is cut into instructions whose weights, scales and windows fit the buffers."""

from dataclasses import dataclass, replace
from itertools import product, starmap
from math import prod

from bishop_hw import isa, layouts
from bishop_hw.config import Config
from bishop_hw.encoding import limit
from bishop_hw.isa import Buffer
from bishop_sw.compiler.layers import (
    Attending,
    Convolution,
    Firing,
    Gathering,
    Layer,
    Part,
    Scoring,
)
from bishop_sw.compiler.tensors import ceil_div, even_pieces

LONG_LOAD_WORDS = 2048
"""A longer load of weights saves little more, and leaves less of the buffer to load ahead into."""


@dataclass(frozen=True)
class Slicing:
    groups: int
    """Most output groups in an instruction."""
    parts: list[Part]
    span: int = 0
    """Of a sum over time that one instruction cannot take, the most chunks in each."""
    piecewise: bool = False
    """Even one window is too big for its buffer, so each instruction fetches its own share."""

    @property
    def split(self) -> bool:
        """Whether the spike generator keeps partial sums between instructions."""
        return len(self.parts) > 1 or self.span > 0 or self.piecewise


def slice_layer(layer: Layer, config: Config) -> Slicing:
    whole = [Part(range(1), range(1), range(1))]
    if isinstance(layer, Attending):
        return Slicing(layer.slices, whole)

    # Half of each buffer loads while the other half is in use.
    groups = min(layouts.capacity(config, Buffer.SCALES) // 2, limit(isa.Scan, "groups"))
    if isinstance(layer, Scoring | Gathering):
        return Slicing(groups, whole)
    if isinstance(layer, Firing):
        return Slicing(1, whole)
    words, taps = 1, limit(isa.Drain, "parts")
    if isinstance(layer, Convolution):
        if not layer.uniform:
            tiles = max(_blocks_at_once(layer, config) // layer.blocks_per_group, 1)
            groups = min(groups, tiles * layer.twins)
        if layer.sharing > 1:
            groups = min(groups, layer.sharing)
        words = layer.words
        taps = min(config.weight_blocks // 2 // layer.digits, limit(isa.Scan, "words"))

    source, (rows, columns), tokens = layer.sources[0], layer.window.kernel, layer.tokens(config)
    room = layouts.capacity(config, source.buffer) // 2
    summed = len(layer.source_chunks(range(1)))
    side = limit(isa.Scan, "kernel_rows")
    cells = words * rows * (columns + tokens - 1) * source.planes * summed
    piecewise = cells > room or max(rows, columns) > side
    if piecewise:
        taps = max(min(taps, room // tokens), 1)

    # An outer axis is cut into single steps unless all those inside it are whole.
    shares: list[list[range]] = []
    for size, most in (columns, side), (rows, side), (words, words):
        shares.insert(0, even_pieces(range(size), max(min(taps, most), 1)))
        taps = taps // size if len(shares[0]) == 1 else 1
    parts = list(starmap(Part, product(*shares)))

    taps, windows = prod(map(len, parts[0])), limit(isa.Scan, "planes")
    span = min(windows, limit(isa.Drain, "parts") // ceil_div(taps, config.pass_words))
    if piecewise:
        span = max(min(span, room // (taps * tokens)), 1)
    at_once = summed <= min(span, windows // layer.planes)
    slicing = Slicing(groups, parts, 0 if at_once else span, piecewise)
    return replace(slicing, groups=layer.twins) if slicing.split else slicing


def _blocks_at_once(layer: Convolution, config: Config) -> int:
    """A quarter of the buffer, or less where loading them takes about as long as using them."""
    block_words = config.channels**2 / config.bus_bytes
    tiles = prod(layer.grid) / layer.tokens(config) * layer.output.chunks
    if layer.blocks_per_group * block_words < 0.9 * tiles * layer.cycles_per_tile:
        return config.weight_blocks // 4
    return min(config.weight_blocks // 4, int(LONG_LOAD_WORDS / block_words))


def can_pool(layer: Convolution, kernel: int, config: Config) -> bool:
    """Whether the pooler and the buffers have room for the least tile: one bundle, pooled."""
    source, window, slicing = layer.sources[0], layer.window, slice_layer(layer, config)
    tokens, slots = layer.tokens(config), layer.output.chunks * layer.twins * config.beats
    swept = range(kernel), range(kernel + 2 * (tokens - 1))
    rows, columns = (len(window.reach(n, swept[n], range(window.kernel[n]))) for n in (0, 1))
    cells = layer.words * source.depth * rows * columns
    partials = kernel * kernel * config.tokens * slots
    return (
        slots <= min(config.pool_slots, config.pool_words // tokens)
        and cells <= config.spike_words // 3
        and not slicing.piecewise
        and (not slicing.split or partials <= config.partial_words)
    )
