"""Walks a plan tile by tile, and writes its instructions and constants."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from bishop_hw import isa, layouts, numbers
from bishop_hw.isa import Buffer, Engine
from bishop_sw.compiler import instructions
from bishop_sw.compiler.instructions import Ends
from bishop_sw.compiler.layers import (
    Attending,
    Convolution,
    Gathering,
    Layer,
    Multiplying,
    Part,
    Scoring,
    Stepping,
)
from bishop_sw.compiler.plan import Plan
from bishop_sw.compiler.queues import Access, Cells, Queues, Ring
from bishop_sw.compiler.tensors import Tensor, Tile, View, pieces
from bishop_sw.compiler.tiling import (
    Home,
    Operand,
    Tiling,
    overwrites_residual,
    rides,
    scores_share_slot,
)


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
        self._slots: dict[Operand, list[tuple[int, tuple[Tensor, Tile] | None]]] = {}
        self._riders: dict[Tensor, View] = {}
        self._samples = range(0)
        """Those of the batch that are going through the network."""
        self._ranked: tuple[Tensor, int, int] | None = None
        """The scores, the sample and the number kept that the token selector last ranked."""
        self._leaked: View | None = None
        """The last tile of a leak, from which the next span of time goes on."""

    def run(self) -> None:
        """Add the instructions of the whole batch."""
        for samples in pieces(range(self._plan.batch), self._plan.context.batch):
            self._samples = samples
            for root, tiling in self._plan.nests.items():
                self._run_nest(root, tiling)

    def _run_nest(self, root: Layer, tiling: Tiling) -> None:
        self._slots = {
            key: [(start, None) for start in starts] for key, starts in tiling.addresses.items()
        }
        whole = root.output.whole()
        slabs, rows, columns, spans = map(pieces, whole[1:5], tiling.extent)
        patches = list(product(self._samples, rows, columns, spans))
        order: Iterable[tuple[range, tuple[int, range, range, range]]] = product(slabs, patches)
        if not tiling.weights_outer:
            order = ((slab, patch) for patch, slab in product(patches, slabs))
        for slab, (sample, down, across, chunks) in order:
            for view in self._compute(root, Tile(sample, slab, down, across, chunks)):
                if self._plan.homes[view.tensor] is Home.MEMORY:
                    self._store(view)

    def _place(self, layer: Layer, operand: int, tensor: Tensor, tile: Tile) -> tuple[View, bool]:
        """Where a tile goes in its buffer, and whether it is there already."""
        if self._plan.homes[tensor] is Home.CHIP:
            start = self._plan.addresses[tensor] - self._earlier_cells(tensor)
            return View.within(tensor, tile, start), True
        copies = self._slots[layer, operand]
        for start, held in copies:
            if held == (tensor, tile):
                return View.packed(tensor, tile, start), True
        start, _ = copies.pop(0)
        copies.append((start, (tensor, tile)))
        return View.packed(tensor, tile, start), False

    def _fetch(self, layer: Layer, operand: int, tile: Tile, slot: int | None = None) -> View:
        tensor = layer.inputs[operand]
        if rides(tensor, self._plan.context, self._plan.homes):
            return self._riders[tensor].part(tile)
        view, present = self._place(layer, operand if slot is None else slot, tensor, tile)
        if present:
            return view
        if self._plan.homes[tensor] is Home.FUSED:
            results = self._compute(self._plan.context.makers[tensor], tile, view)
            self._riders |= {each.tensor: each for each in results if each is not view}
        else:
            stores = int(self._store_numbers(view).max())
            for move in self._moves(view):
                self.queues.add(Engine.LOAD, move, writes=_accesses(view), after_stores=stores)
        return view

    def _earlier_cells(self, tensor: Tensor) -> int:
        """Of the samples that are through. Only inputs and outputs keep a place for them."""
        return 0 if tensor in self._plan.lasting else self._samples.start * tensor.cells

    def _moves(self, view: View) -> Iterator[isa.Move]:
        config, tensor = self._config, view.tensor
        gone = self._earlier_cells(tensor) * tensor.cell_bytes(config)
        return instructions.move_tile(config, view, self._addresses[tensor] - gone)

    def _store(self, view: View) -> None:
        for move in self._moves(view):
            number = self.queues.add(Engine.STORE, move, reads=_accesses(view))
        self._store_numbers(view)[...] = number

    def _store_numbers(self, view: View) -> np.ndarray:
        """For each group and row of the tile, the store that last wrote it to memory."""
        tensor, (sample, groups, rows, *_) = view.tensor, view.tile
        if tensor not in self._stores:
            shape = (self._plan.batch, tensor.groups, tensor.height)
            self._stores[tensor] = np.zeros(shape, int)
        return self._stores[tensor][sample, groups.start : groups.stop, rows.start : rows.stop]

    def _compute(self, layer: Layer, tile: Tile, wanted: View | None = None) -> list[View]:
        """Returns where the tile of each output is. A fused layer is told where one is `wanted`."""
        slicing = self._plan.context.slicings[layer]
        if isinstance(layer, Gathering):
            self._rank(layer, tile)
        sources = []
        if not slicing.piecewise:
            sources = [self._fetch(layer, *each) for each in enumerate(layer.source_tiles(tile))]
        residual = self._fetch(layer, len(layer.sources), tile) if layer.residual else None
        by_tensor = {wanted.tensor: wanted} if wanted else {}
        if residual and overwrites_residual(layer, self._plan.context, self._plan.homes):
            by_tensor[layer.output] = residual._replace(tensor=layer.output)
            copies = self._slots[layer, len(layer.sources)]
            copies[:] = [(start, None) for start, _ in copies]
        for operand, tensor in enumerate(layer.outputs, start=len(layer.inputs)):
            if tensor not in by_tensor:
                by_tensor[tensor] = self._place(layer, operand, tensor, tile)[0]
        views = [residual, *(by_tensor.get(t) if t else None for t in (layer.stream, layer.spikes))]

        for groups in layer.slabs(tile.groups, slicing.groups):
            slab = tile._replace(groups=groups)
            if isinstance(layer, Stepping):
                self._step_through(layer, slab, sources[0], by_tensor[layer.output])
                continue
            scales = self._scales(layer, groups)
            ends = Ends(
                slab, int(scales[0]), *(view.part(slab) if view else None for view in views)
            )
            reads = [(Buffer.SCALES, scales), *_accesses(*sources, ends.residual)]
            if isinstance(layer, Attending | Scoring | Gathering):
                for each in self._unsplit(layer, sources, ends):
                    self._issue(layer, each, reads, ends)
            else:
                self._sweep(layer, sources[0] if sources else None, ends, reads)
        if isinstance(layer, Stepping) and layer.leaks:
            self._leaked = by_tensor[layer.output]
        return [by_tensor[tensor] for tensor in layer.outputs]

    def _step_through(self, layer: Stepping, slab: Tile, source: View, result: View) -> None:
        size = self._config.steps

        def at(step: int) -> Tile:
            return slab._replace(chunks=range(step // size, step // size + 1))

        first = slab.chunks.start * size
        before = (self._leaked if first and self._leaked else result).part(at(max(first - 1, 0)))
        for step in range(first, min(slab.chunks.stop * size, self._steps)):
            given, made = source.part(at(step)), result.part(at(step))
            scaled, base = (before, given) if layer.leaks else (given, None)
            scales = self._scales(layer, slab.groups, 0 if layer.leaks else step)
            ends = Ends(made.tile, int(scales[0]), made if step % size else base, made, None)
            reads = [(Buffer.SCALES, scales), *_accesses(scaled, ends.residual)]
            instruction = instructions.one_step(self._config, layer, scaled, ends, step)
            self._issue(layer, instruction, reads, ends)
            before = made

    def _unsplit(
        self, layer: Attending | Scoring | Gathering, sources: list[View], ends: Ends
    ) -> Iterator[isa.Compute]:
        """The instructions of the layers that have no window to cut into parts."""
        config, steps, slab = self._config, self._steps, ends.tile
        if isinstance(layer, Multiplying):
            yield from instructions.multiply(config, steps, layer, sources, ends)
        elif isinstance(layer, Attending):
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
            view = self._fetch(layer, 1, scores.whole(tile.sample)._replace(chunks=range(1)), slot)
            rank = instructions.rank(view, layer.keep)
            self._issue(layer, rank, _accesses(view), Ends(tile, 0, None, None, None))
            self._ranked = ranking

    def _sweep(self, layer: Layer, source: View | None, ends: Ends, reads: list[Access]) -> None:
        slicing, chunks = self._plan.context.slicings[layer], layer.source_chunks(ends.tile.chunks)
        parts, spans = slicing.parts, pieces(chunks, slicing.span or len(chunks))
        # The total is shifted up between planes, so a window in parts goes one plane at a time.
        planes = range(layer.planes)
        passes = list(product(pieces(planes, 1 if slicing.split else len(planes)), parts, spans))
        for index, (some_planes, part, span) in enumerate(passes):
            if source:
                view = source.part(source.tile._replace(chunks=span))
            else:
                plane = some_planes.start % layer.sources[0].planes
                share = layer.source_tile(ends.tile, part)._replace(chunks=span, plane=plane)
                view = self._fetch(layer, 0, share)
            block = 0
            all_reads = reads + _accesses(view)
            if isinstance(layer, Convolution):
                weights = self._weights(layer, ends.tile.groups, some_planes, part)
                all_reads.append((Buffer.WEIGHTS, weights))
                block = int(weights[0])
            sweep = instructions.sweep(
                self._config, self._steps, layer, view, ends, part, some_planes, block
            )
            drain = replace(
                sweep.drain,
                resume=index > 0,
                new_plane=index > 0 and part is parts[0] and span is spans[0],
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
        unpooled = layer.unpooled(ends.tile) if isinstance(layer, Convolution) else None
        self.origins.append(Origin(layer, (unpooled or ends.spikes) if fires else None))

    def _scales(self, layer: Layer, groups: range, step: int = 0) -> Cells:
        """All of a layer's scales come in one transfer, if they leave room for other layers'.

        Where each step has its own, so do those of as many steps as leave that room.
        """
        size, groups = self._config.channels, layer.constant_groups(groups)
        each = len(layer.constant_groups(range(layer.output.groups)))
        every = range(len(layer.affine.bias) // size // layer.output.groups * each)
        loaded = wanted = every[step * each :][groups.start : groups.stop]
        if together := layouts.capacity(self._config, Buffer.SCALES) // 2 // each:
            loaded = every[(step - step % together) * each :][: together * each]

        def pack() -> bytes:
            channels = slice(loaded.start * size, loaded.stop * size)
            return layouts.pack_scales(*(part[channels] for part in vars(layer.affine).values()))

        span = self._constant(Buffer.SCALES, (layer, loaded), len(loaded), pack)
        return span[wanted.start - loaded.start :]

    def _weights(self, layer: Convolution, groups: range, planes: range, part: Part) -> Cells:
        groups = layer.constant_groups(groups)
        digits = planes if layer.digits > 1 else range(1)
        paired = layer.is_paired(groups)
        bits = layer.weight_bits << paired
        return self._constant(
            Buffer.WEIGHTS,
            (layer, groups, digits, part),
            prod(map(len, (groups, digits, *part))) >> paired,
            lambda: layouts.pack_weights(layer.weights(groups, digits, part), bits),
            nibbles=bits == numbers.NIBBLE_BITS,
        )

    def _constant(
        self,
        buffer: Buffer,
        key: Hashable,
        cells: int,
        pack: Callable[[], bytes],
        nibbles: bool = False,
    ) -> Cells:
        """Where a block of constants is in its buffer, loading it unless it is still there."""
        ring = self._rings[buffer]
        if (span := ring.find(key)) is not None:
            return span
        if key not in self._constant_addresses:
            self._constant_addresses[key] = len(self.constants)
            self.constants += pack()
        span = ring.take(key, cells)
        address = self._constant_addresses[key]
        transfer = instructions.move(self._config, buffer, int(span[0]), cells, address)
        if nibbles:
            transfer = replace(transfer, nibbles=True, run_words=transfer.run_words // 2)
        self.queues.add(Engine.LOAD, transfer, writes=[(buffer, span)])
        return span


def _accesses(*views: View | None) -> list[Access]:
    return [(view.tensor.buffer, view.span) for view in views if view]
