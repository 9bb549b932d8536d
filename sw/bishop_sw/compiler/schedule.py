"""Walks a plan tile by tile, and writes its instructions and constants."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from bishop_hw import isa, layouts
from bishop_hw.isa import Buffer, Engine
from bishop_sw.compiler import instructions
from bishop_sw.compiler.instructions import Ends
from bishop_sw.compiler.layers import Attending, Convolution, Gathering, Layer, Part, Scoring
from bishop_sw.compiler.plan import Plan
from bishop_sw.compiler.queues import Access, Queues, Ring
from bishop_sw.compiler.tensors import Tensor, Tile, View, even_pieces, pieces
from bishop_sw.compiler.tiling import Home, Tiling, scores_share_slot


class Origin(NamedTuple):
    """What a compute instruction belongs to, and where its neurons' spikes go."""

    layer: Layer
    spikes: View | None


class Scheduler:
    """`addresses` says where in memory each tensor is. The `constants` go at address 0."""

    def __init__(self, plan: Plan, steps: int, addresses: Mapping[Tensor, int]) -> None:
        self._plan, self._steps, self._addresses = plan, steps, addresses
        self._config = config = plan.context.config
        self.queues = Queues({buffer: layouts.capacity(config, buffer) for buffer in Buffer})
        self.origins: list[Origin] = []
        self.constants = bytearray()
        self._constant_addresses: dict[Hashable, int] = {}
        self._rings = {
            b: Ring(layouts.capacity(config, b)) for b in (Buffer.WEIGHTS, Buffer.SCALES)
        }
        self._stores: dict[Tensor, np.ndarray] = {}
        self._slots: dict[tuple[Layer, int], list[tuple[int, tuple[Tensor, Tile] | None]]] = {}
        self._ranked: tuple[Tensor, int, int] | None = None
        """The scores, the sample and the number kept that the token selector last ranked."""

    def run(self, root: Layer, tiling: Tiling) -> None:
        """Add the instructions of one nest."""
        self._slots = {
            key: [(start, None) for start in starts] for key, starts in tiling.addresses.items()
        }
        whole = root.output.whole()
        slabs, rows, columns = (
            pieces(axis, size) for axis, size in zip(whole[1:], tiling.extent, strict=True)
        )
        patches = list(product(range(self._plan.context.batch), rows, columns))
        order: Iterable[tuple[range, tuple[int, range, range]]] = product(slabs, patches)
        if not tiling.weights_outer:
            order = ((slab, patch) for patch, slab in product(patches, slabs))
        for slab, (sample, *area) in order:
            tile = Tile(sample, slab, *area)
            operands = enumerate(root.outputs, start=len(root.inputs))
            results = [self._place(root, operand, tensor, tile)[0] for operand, tensor in operands]
            self._compute(root, tile, results)
            for view in results:
                if self._plan.homes[view.tensor] is Home.MEMORY:
                    self._store(view)

    def _place(self, layer: Layer, operand: int, tensor: Tensor, tile: Tile) -> tuple[View, bool]:
        """Where a tile goes in its buffer, and whether it is there already."""
        if self._plan.homes[tensor] is Home.CHIP:
            return View.within(tensor, tile, self._plan.addresses[tensor]), True
        copies = self._slots[layer, operand]
        for start, held in copies:
            if held == (tensor, tile):
                return View.packed(tensor, tile, start), True
        start, _ = copies.pop(0)
        copies.append((start, (tensor, tile)))
        return View.packed(tensor, tile, start), False

    def _fetch(self, layer: Layer, operand: int, tile: Tile, slot: int | None = None) -> View:
        tensor = layer.inputs[operand]
        view, present = self._place(layer, operand if slot is None else slot, tensor, tile)
        if present:
            return view
        if self._plan.homes[tensor] is Home.FUSED:
            self._compute(self._plan.context.makers[tensor], tile, [view])
        else:
            self.queues.add(
                Engine.LOAD,
                instructions.move_tile(self._config, view, self._addresses[tensor]),
                writes=_accesses(view),
                after_stores=int(self._store_numbers(view).max()),
            )
        return view

    def _store(self, view: View) -> None:
        transfer = instructions.move_tile(self._config, view, self._addresses[view.tensor])
        number = self.queues.add(Engine.STORE, transfer, reads=_accesses(view))
        self._store_numbers(view)[...] = number

    def _store_numbers(self, view: View) -> np.ndarray:
        """For each group and row of the tile, the store that last wrote it to memory."""
        tensor, (sample, groups, rows, _) = view.tensor, view.tile
        if tensor not in self._stores:
            shape = (self._plan.context.batch, tensor.groups, tensor.height)
            self._stores[tensor] = np.zeros(shape, int)
        return self._stores[tensor][sample, groups.start : groups.stop, rows.start : rows.stop]

    def _compute(self, layer: Layer, tile: Tile, results: Sequence[View]) -> None:
        slicing = self._plan.context.slicings[layer]
        if isinstance(layer, Gathering):
            self._rank(layer, tile)
        sources = []
        if not slicing.piecewise:
            sources = [self._fetch(layer, *each) for each in enumerate(layer.source_tiles(tile))]
        residual = self._fetch(layer, len(layer.sources), tile) if layer.residual else None
        by_tensor = {view.tensor: view for view in results}
        views = [residual, *(by_tensor.get(t) if t else None for t in (layer.stream, layer.spikes))]

        for groups in even_pieces(tile.groups, slicing.groups):
            slab = tile._replace(groups=groups)
            scales = self._scales(layer, groups)
            ends = Ends(slab, scales.start, *(view.part(slab) if view else None for view in views))
            reads = [(Buffer.SCALES, scales), *_accesses(*sources, ends.residual)]
            if isinstance(layer, Attending | Scoring | Gathering):
                for each in self._unsplit(layer, sources, ends):
                    self._issue(layer, each, reads, ends)
            else:
                self._sweep(layer, sources[0] if sources else None, ends, reads)

    def _unsplit(
        self, layer: Attending | Scoring | Gathering, sources: list[View], ends: Ends
    ) -> Iterator[isa.Compute]:
        """The instructions of the layers that have no window to cut into parts."""
        config, steps, slab = self._config, self._steps, ends.tile
        if isinstance(layer, Attending):
            heads = [view.part(slab) for view in sources]
            yield from instructions.attend(config, steps, layer, heads, ends)
        elif isinstance(layer, Scoring):
            yield instructions.score(config, steps, layer, sources[0], ends)
        else:
            tokens = sources[0].part(*layer.source_tiles(slab))
            yield instructions.gather(config, steps, layer, tokens, ends)

    def _rank(self, layer: Gathering, tile: Tile) -> None:
        scores = layer.sources[1]
        if self._ranked != (ranking := (scores, tile.sample, layer.keep)):
            slot = 0 if scores_share_slot(layer, self._plan.homes) else 1
            view = self._fetch(layer, 1, scores.whole(tile.sample), slot)
            rank = instructions.rank(view, layer.keep)
            self._issue(layer, rank, _accesses(view), Ends(tile, 0, None, None, None))
            self._ranked = ranking

    def _sweep(self, layer: Layer, source: View | None, ends: Ends, reads: list[Access]) -> None:
        parts = self._plan.context.slicings[layer].parts
        # The total is shifted up between planes, so a window in parts goes one plane at a time.
        planes = range(layer.sources[0].planes)
        passes = list(product(pieces(planes, len(planes) if len(parts) == 1 else 1), parts))
        for index, (some_planes, part) in enumerate(passes):
            view = source or self._fetch(layer, 0, layer.source_tile(ends.tile, part))
            weights = slice(0, 0)
            all_reads = reads + _accesses(view)
            if isinstance(layer, Convolution):
                weights = self._weights(layer, ends.tile.groups, part)
                all_reads.append((Buffer.WEIGHTS, weights))
            sweep = instructions.sweep(
                self._config, self._steps, layer, view, ends, part, some_planes, weights.start
            )
            drain = replace(
                sweep.drain,
                resume=index > 0,
                new_plane=index > 0 and part is parts[0],
                suspend=index < len(passes) - 1,
            )
            sweep = replace(sweep, drain=drain)
            if ends.spikes and not layer.neurons:
                for each in instructions.bit_planes(sweep, ends.spikes):
                    self._issue(layer, each, all_reads, ends)
            else:
                self._issue(layer, sweep, all_reads, ends)

    def _issue(
        self, layer: Layer, instruction: isa.Compute, reads: list[Access], ends: Ends
    ) -> None:
        writes = _accesses(ends.stream, ends.spikes)
        self.queues.add(Engine.COMPUTE, instruction, reads=reads, writes=writes)
        drain = instruction.drain if isinstance(instruction, isa.Draining) else isa.Drain()
        fires = layer.neurons and drain.spikes.enable and not drain.suspend
        self.origins.append(Origin(layer, ends.spikes if fires else None))

    def _scales(self, layer: Layer, groups: range) -> slice:
        """All of a layer's scales come in one transfer, if they leave room for other layers'."""
        size, groups = self._config.channels, layer.constant_groups(groups)
        every = layer.constant_groups(range(layer.output.groups))
        few = len(every) <= layouts.capacity(self._config, Buffer.SCALES) // 2
        loaded = every if few else groups

        def pack() -> bytes:
            channels = slice(loaded.start * size, loaded.stop * size)
            return layouts.pack_scales(*(part[channels] for part in vars(layer.affine).values()))

        span = self._constant(Buffer.SCALES, (layer, loaded), len(loaded), pack)
        return slice(span.start + groups.start - loaded.start, span.stop)

    def _weights(self, layer: Convolution, groups: range, part: Part) -> slice:
        groups = layer.constant_groups(groups)
        blocks = layer.blocks[tuple(slice(axis.start, axis.stop) for axis in (groups, *part))]
        return self._constant(
            Buffer.WEIGHTS,
            (layer, groups, part),
            blocks.size // self._config.channels**2,
            lambda: layouts.pack_weights(blocks, layer.weight_bits),
            nibbles=layer.weight_bits == 4,
        )

    def _constant(
        self,
        buffer: Buffer,
        key: Hashable,
        cells: int,
        pack: Callable[[], bytes],
        nibbles: bool = False,
    ) -> slice:
        """Where a block of constants is in its buffer, loading it unless it is still there."""
        ring = self._rings[buffer]
        if span := ring.find(key):
            return span
        if key not in self._constant_addresses:
            self._constant_addresses[key] = len(self.constants)
            self.constants += pack()
        span = ring.take(key, cells)
        address = self._constant_addresses[key]
        transfer = instructions.move(self._config, buffer, span.start, cells, address)
        if nibbles:
            transfer = replace(transfer, nibbles=True, run_words=transfer.run_words // 2)
        self.queues.add(Engine.LOAD, transfer, writes=[(buffer, span)])
        return span


def _accesses(*views: View | None) -> list[Access]:
    return [(view.tensor.buffer, view.span) for view in views if view]
