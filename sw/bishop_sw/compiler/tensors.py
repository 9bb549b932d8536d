"""Tensors as the hardware holds them, and rectangular pieces of them."""

from dataclasses import dataclass
from typing import NamedTuple

from bishop_hw import layouts
from bishop_hw.config import Config
from bishop_hw.isa import Buffer
from bishop_sw.graph.nodes import Integers


class Tile(NamedTuple):
    """Some channel groups of a rectangle of one sample, over some chunks of time."""

    sample: int
    groups: range
    rows: range
    columns: range
    chunks: range
    plane: int | None = None
    """That one alone, rather than all."""

    @property
    def positions(self) -> int:
        return len(self.groups) * len(self.rows) * len(self.columns)


@dataclass(frozen=True, eq=False, kw_only=True)
class Tensor:
    """An array of cells, laid out as `bishop_hw.layouts` says, for each sample of a batch."""

    name: str
    """The graph node whose values it holds."""
    buffer: Buffer
    groups: int
    chunks: int
    height: int
    width: int
    places: Integers
    """Where each channel of the node lies among the groups. The other places are padding."""
    planes: int = 1
    lowest_bit: int = 0
    signed: bool = False

    @property
    def depth(self) -> int:
        """Cells for each group of a token."""
        return self.planes * self.chunks

    @property
    def cells(self) -> int:
        return self.groups * self.depth * self.height * self.width

    def cell_bytes(self, config: Config) -> int:
        return layouts.word_bytes(config, self.buffer) * layouts.cell_words(config, self.buffer)

    def whole(self, sample: int = 0) -> Tile:
        area = range(self.height), range(self.width)
        return Tile(sample, range(self.groups), *area, range(self.chunks))

    def planes_in(self, tile: Tile) -> int:
        return self.planes if tile.plane is None else 1


class View(NamedTuple):
    """Where the cells of a tile are: the first one's address, and the strides from there."""

    tensor: Tensor
    tile: Tile
    start: int
    group_stride: int
    chunk_stride: int
    row_stride: int

    @staticmethod
    def packed(tensor: Tensor, tile: Tile, start: int) -> "View":
        """A tile with no gaps."""
        area = len(tile.rows) * len(tile.columns)
        depth = tensor.planes_in(tile) * len(tile.chunks)
        return View(tensor, tile, start, area * depth, area, len(tile.columns))

    @staticmethod
    def within(tensor: Tensor, tile: Tile, start: int) -> "View":
        """A tile of a whole batch that begins at `start`."""
        sample = View.packed(tensor, tensor.whole(tile.sample), start + tile.sample * tensor.cells)
        return sample.part(tile)

    @property
    def plane_stride(self) -> int:
        return self.group_stride // self.tensor.planes if self.tile.plane is None else 0

    @property
    def axes(self) -> list[tuple[int, int]]:
        """The count and the stride of each, outermost first."""
        tile = self.tile
        return [
            (len(tile.groups), self.group_stride),
            (self.tensor.planes_in(tile), self.plane_stride),
            (len(tile.chunks), self.chunk_stride),
            (len(tile.rows), self.row_stride),
            (len(tile.columns), 1),
        ]

    @property
    def span(self) -> slice:
        """From the first cell to the last."""
        last = self.start + sum((count - 1) * stride for count, stride in self.axes)
        return slice(self.start, last + 1)

    def part(self, tile: Tile) -> "View":
        start = (
            self.start
            + (tile.groups.start - self.tile.groups.start) * self.group_stride
            + (tile.plane or 0) * self.plane_stride
            + (tile.chunks.start - self.tile.chunks.start) * self.chunk_stride
            + (tile.rows.start - self.tile.rows.start) * self.row_stride
            + (tile.columns.start - self.tile.columns.start)
        )
        return self._replace(tile=tile, start=start)


def ceil_div(total: int, size: int) -> int:
    return -(-total // size)


def pieces(whole: range, size: int) -> list[range]:
    return [whole[first : first + size] for first in range(0, len(whole), size)]


def even_pieces(whole: range, most: int) -> list[range]:
    """As few pieces of at most `most` as can be, of nearly one size."""
    return pieces(whole, ceil_div(len(whole), ceil_div(len(whole), most)))
