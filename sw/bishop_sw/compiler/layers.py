"""Layers: one sweep of the compute engine over a tensor, with all that the spike generator adds."""

from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bishop_hw import isa, layouts
from bishop_hw.config import Config
from bishop_hw.encoding import limit
from bishop_sw.compiler.tensors import Tensor, Tile, View, even_pieces, pieces
from bishop_sw.graph.nodes import Affine, Pair

MAX_CHUNKS = limit(isa.Drain, "chunks")


class Part(NamedTuple):
    """One instruction's share of a window: source groups, kernel rows and kernel columns."""

    words: range
    rows: range
    columns: range


class Window(NamedTuple):
    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)

    def reach(self, axis: int, outputs: range, taps: range) -> range:
        """The inputs, padding included, that `taps` of the kernel read for `outputs`."""
        stride, offset = self.stride[axis], -self.padding[axis]
        first, last = outputs[0] * stride + taps[0], outputs[-1] * stride + taps[-1]
        return range(first + offset, last + offset + 1)


class Pooled(NamedTuple):
    """A square max pool with a stride of 2, over a `grid` of a layer's results as they are made."""

    grid: Pair
    kernel: int
    padding: int
    spikes: Tensor | None = None
    """If it pools spikes, what they are before that. They are stored nowhere."""

    def reach(self, outputs: range) -> range:
        """The rows or columns, padding included, that `outputs` are the maxima of."""
        return range(2 * outputs[0] - self.padding, 2 * outputs[-1] - self.padding + self.kernel)

    def leads(self, outputs: range) -> bool:
        """Whether the first window begins a place before its last two, as `isa.MaxPool` asks."""
        return self.kernel == 3 and self.reach(outputs).start >= 0


@dataclass(eq=False, kw_only=True)
class Layer:
    """Sums from `sources`, scaled by `affine`, plus `residual`, to `stream` and to `spikes`."""

    name: str
    sources: tuple[Tensor, ...]
    affine: Affine
    """For every place of the output, padding included."""
    window: Window = field(default_factory=Window)
    residual: Tensor | None = None
    stream: Tensor | None = None
    spikes: Tensor | None = None
    neurons: isa.Neurons | None = None
    """If there are none, `spikes` gets bit planes of the values."""
    cycles_per_tile: float = 0
    """The cost model's figure for `twins` groups, a bundle of tokens and a chunk."""
    twins: int = 1
    """The groups that a tile has at once: 2 where 4-bit weights go in pairs."""
    spans: range = range(1, MAX_CHUNKS + 1)
    """The lengths, in chunks, into which its time can be cut."""

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (*self.sources, self.residual) if self.residual else self.sources

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return tuple(filter(None, (self.stream, self.spikes)))

    @property
    def output(self) -> Tensor:
        """Either output, for the shape that they share."""
        return self.stream or self.outputs[0]

    @property
    def fired(self) -> Tensor | None:
        """The spikes of its neurons."""
        return self.spikes if self.neurons else None

    @property
    def remembers(self) -> bool:
        """Whether a chunk of time depends on the one before."""
        return self.neurons is not None and not self.neurons.memoryless

    @property
    def slides(self) -> bool:
        """Whether different output groups read different source groups."""
        return True

    @property
    def planes(self) -> int:
        """How often it goes over its window, each time with less significance."""
        return self.sources[0].planes

    @property
    def keeps_places(self) -> bool:
        """Whether what a tile reads of the source includes the tile's own tokens."""
        return False

    def tokens(self, config: Config) -> int:
        """Tokens in one of its tiles."""
        return 1

    def swept(self, tile: Tile) -> Tile:
        """The sums that `tile` of the output is made from."""
        return tile

    def swept_size(self, rows: int, columns: int) -> Pair:
        """The most rows and columns that `swept` gives for so many of the output."""
        return rows, columns

    def slabs(self, groups: range, most: int) -> list[range]:
        """`groups`, cut for instructions of at most `most`. An odd one out has no twin."""
        sets, odd = divmod(len(groups), self.twins)
        size = len(even_pieces(range(sets), most // self.twins)[0]) * self.twins if sets else 1
        paired, alone = groups[: len(groups) - odd], groups[len(groups) - odd :]
        return pieces(paired, size) + pieces(alone, 1)

    @property
    def group_unit(self) -> int:
        """Tiles begin at multiples of this group."""
        return self.twins

    @property
    def group_words(self) -> int:
        """The source groups by which an instruction moves on for each of its output groups."""
        return int(self.slides)

    def neurons_of(self, group: int) -> isa.Neurons:
        return self.neurons or isa.Neurons()

    def source_groups(self, groups: range) -> range:
        return groups

    def source_chunks(self, chunks: range) -> range:
        """All, where the source is a still image or time is summed."""
        total = self.sources[0].chunks
        return chunks if total == self.output.chunks else range(total)

    def constant_groups(self, groups: range) -> range:
        """The groups whose weights and scales serve for `groups`."""
        return groups

    def source_tiles(self, tile: Tile) -> list[Tile]:
        return [self.source_tile(tile)] * len(self.sources)

    def source_tile(self, tile: Tile, part: Part | None = None) -> Tile:
        """What `tile` of the output reads of each source, for the whole window or a part of it."""
        source, window, tile = self.sources[0], self.window, self.swept(tile)
        groups = self.source_groups(tile.groups)
        if part:
            groups = groups[part.words.start : part.words.stop]
        rows = window.reach(0, tile.rows, part.rows if part else range(window.kernel[0]))
        columns = window.reach(1, tile.columns, part.columns if part else range(window.kernel[1]))
        area = _clip(rows, source.height), _clip(columns, source.width)
        return Tile(tile.sample, groups, *area, self.source_chunks(tile.chunks))


@dataclass(eq=False, kw_only=True)
class Convolution(Layer):
    """Spikes or bit planes through the dense and sparse cores."""

    blocks: NDArray[np.int8]
    """`[output group][digit][word][kernel row][kernel column][feature][output]`. A weight that is
    too wide for the cores has several digits of a byte, highest first."""
    weight_bits: int
    depthwise: bool
    """Each output group reads `words` source groups of its own, and no others."""
    sharing: int = 1
    """If depthwise, how many neighbouring output groups read the same ones: a grouped layer."""
    fold: isa.Fold = isa.Fold.NONE
    threshold: int = 0
    uniform: bool = False
    """One group's weights and scales serve all. Only if depthwise, with one row of outputs."""
    pool: Pooled | None = None

    @property
    def digits(self) -> int:
        return self.blocks.shape[1]

    @property
    def words(self) -> int:
        return self.blocks.shape[2]

    @cached_property
    def taps(self) -> int:
        """Words in a window."""
        return prod(self.blocks.shape[2:5])

    @property
    def blocks_per_group(self) -> int:
        return self.digits * self.taps

    @property
    def planes(self) -> int:
        return self.digits * self.sources[0].planes

    @property
    def fired(self) -> Tensor | None:
        return (self.pool and self.pool.spikes) or super().fired

    def unpooled(self, tile: Tile) -> View | None:
        """If it pools spikes, the cells at which a simulation sees them before that."""
        spikes = self.pool and self.pool.spikes
        return View.packed(spikes, self.swept(tile), 0) if spikes else None

    @property
    def grid(self) -> Pair:
        """The height and width of its sums."""
        return self.pool.grid if self.pool else (self.output.height, self.output.width)

    @property
    def slides(self) -> bool:
        return self.depthwise

    @property
    def keeps_places(self) -> bool:
        kernel, stride, padding = self.window
        centred = all(side == 2 * pad + 1 for side, pad in zip(kernel, padding, strict=True))
        return centred and stride == (1, 1) and not self.pool

    def tokens(self, config: Config) -> int:
        # Only neighbouring cells are sure to be in different banks.
        return config.tokens if self.window.stride[1] == 1 and self.grid[1] > 1 else 1

    def swept(self, tile: Tile) -> Tile:
        if not self.pool:
            return tile
        rows, columns = (
            _clip(self.pool.reach(outputs), self.grid[axis])
            for axis, outputs in enumerate((tile.rows, tile.columns))
        )
        return tile._replace(rows=rows, columns=columns)

    def swept_size(self, rows: int, columns: int) -> Pair:
        if not self.pool:
            return rows, columns
        (height, width), extra = self.pool.grid, self.pool.kernel - 2
        return min(2 * rows + extra, height), min(2 * columns + extra, width)

    def is_paired(self, groups: range) -> bool:
        return self.twins > 1 and len(groups) > 1

    def weights(self, groups: range, digits: range, part: Part) -> NDArray[np.integer]:
        """The blocks of one instruction, as the weight buffer holds them."""
        blocks = self.blocks[
            tuple(slice(axis.start, axis.stop) for axis in (groups, digits, *part))
        ]
        return layouts.pair_weights(blocks) if self.is_paired(groups) else blocks

    def source_groups(self, groups: range) -> range:
        if not self.depthwise:
            return range(self.words)
        first, last = groups[0] // self.sharing, groups[-1] // self.sharing
        return range(first * self.words, (last + 1) * self.words)

    @property
    def group_unit(self) -> int:
        return self.twins * self.sharing

    @property
    def group_words(self) -> int:
        return self.words if self.depthwise and self.sharing == 1 else 0

    def slabs(self, groups: range, most: int) -> list[range]:
        if self.sharing == 1:
            return super().slabs(groups, most)
        return [slab for run in pieces(groups, self.sharing) for slab in even_pieces(run, most)]

    def source_chunks(self, chunks: range) -> range:
        return chunks if self.fold == isa.Fold.NONE else range(self.sources[0].chunks)

    def constant_groups(self, groups: range) -> range:
        return range(1) if self.uniform else groups


@dataclass(eq=False, kw_only=True)
class Pooling(Layer):
    """The stream straight into the spike generator. With a 1x1 window, a copy."""

    maximum: bool = False


@dataclass(eq=False, kw_only=True)
class Firing(Pooling):
    """Neurons that differ from channel to channel. An instruction has only one kind of them.

    So each source group goes through the neurons once for each of its kinds, to as many `copies`.
    """

    copies: int
    kinds: list[isa.Neurons]
    """For each group of the output."""

    @property
    def fired(self) -> None:
        """None: the layer that puts the copies together again shows the spikes."""

    @property
    def remembers(self) -> bool:
        return not all(kind.memoryless for kind in self.kinds)

    @property
    def group_unit(self) -> int:
        return self.copies

    def neurons_of(self, group: int) -> isa.Neurons:
        return self.kinds[group]

    def source_groups(self, groups: range) -> range:
        return range(groups[0] // self.copies, groups[-1] // self.copies + 1)


@dataclass(eq=False, kw_only=True)
class Stepping(Pooling):
    """An instruction for each step of time, which adds its share to the stream in place.

    If it `leaks`, that is the step before, scaled, on top of the source. Else it is the source,
    scaled by the step's own groups of `affine`.
    """

    leaks: bool

    @property
    def remembers(self) -> bool:
        return self.leaks


@dataclass(eq=False, kw_only=True)
class Attending(Layer):
    """Queries, keys and values through the attention core, a head of `slices` groups at a time."""

    slices: int
    query_threshold: int = 0
    key_threshold: int = 0
    bundle: Pair = (1, 1)
    sum_steps: bool = False


@dataclass(eq=False, kw_only=True)
class Multiplying(Attending):
    """Spikes times bit planes of numbers, as attention whose third factor is an identity matrix.

    The sources come in that order. The numbers' tokens go through the core in blocks, so that the
    identity is no wider than a head. In a map, each block has `slices` groups of its own.
    """

    over_tokens: bool
    """The numbers are the values, and the identity is the keys. Otherwise it is the reverse."""

    @cached_property
    def blocks(self) -> list[range]:
        _, numbers, identity = self.sources
        return pieces(range(numbers.height * numbers.width), identity.width)

    @property
    def passes(self) -> int:
        """Through the core, for each cell of the output."""
        return self.sources[1].planes * (len(self.blocks) if self.over_tokens else 1)

    def source_tiles(self, tile: Tile) -> list[Tile]:
        (_, numbers, identity), blocks = self.sources, len(self.blocks)
        head = tile.groups.start // self.slices // (1 if self.over_tokens else blocks)
        own = range(head * self.slices, (head + 1) * self.slices)
        read = range(own.start * blocks, own.stop * blocks) if self.over_tokens else own
        return [
            tile._replace(groups=read),
            numbers.whole(tile.sample)._replace(groups=own, chunks=tile.chunks),
            identity.whole(),
        ]


@dataclass(eq=False, kw_only=True)
class Scoring(Layer):
    """All of each token's logits through the token selector, to one score."""

    classes: int

    @property
    def slides(self) -> bool:
        return False

    def source_groups(self, groups: range) -> range:
        return range(self.sources[0].groups)


@dataclass(eq=False, kw_only=True)
class Gathering(Layer):
    """The tokens of the first source that the second ranks best, or the `rest`, as one row."""

    keep: int
    rest: bool

    def source_tiles(self, tile: Tile) -> list[Tile]:
        """Of the tokens alone: the scores are read once for each sample, before them."""
        return [self.sources[0].whole(tile.sample)._replace(groups=tile.groups, chunks=tile.chunks)]


def _clip(inputs: range, size: int) -> range:
    """Never empty, so that even a window of nothing but padding has an address."""
    first = min(max(inputs.start, 0), size - 1)
    return range(first, max(min(inputs.stop, size), first + 1))
