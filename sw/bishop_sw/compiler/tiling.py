"""The cost model, and the search for the tile size and loop order of one nest of layers.

A nest is a root layer and the layers fused into it. Those make, tile by tile, just what their
reader needs next, so their results never leave the chip.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from itertools import product
from math import prod
from typing import NamedTuple

from bishop_hw import isa, latencies, layouts
from bishop_hw.config import Config
from bishop_hw.encoding import limit
from bishop_hw.isa import Buffer, Engine
from bishop_sw.compiler.layers import (
    Attending,
    Convolution,
    Gathering,
    Layer,
    Multiplying,
    Stepping,
)
from bishop_sw.compiler.queues import wraps
from bishop_sw.compiler.slicing import Slicing
from bishop_sw.compiler.tensors import Tensor, ceil_div

COMPUTE_OVERHEAD = 70
"""What the search charges for an instruction, in cycles. Like the next three, it is fitted."""
TRANSFER_OVERHEAD = 15
BUS_EFFICIENCY = 0.8
CONTENTION = 0.25
"""The share of the shorter of compute and transfer that fails to hide behind the longer."""


class Home(Enum):
    MEMORY = "memory"
    CHIP = "chip"
    FUSED = "fused"


class Extent(NamedTuple):
    groups: int
    rows: int
    columns: int
    chunks: int


Operand = tuple[Layer, int]
"""An index into a layer's inputs followed by its outputs."""


class Slot(NamedTuple):
    """Buffer room for tiles of a tensor that a layer reads or writes, used in turn."""

    buffer: Buffer
    cells: int
    copies: int


@dataclass(frozen=True)
class Tiling:
    extent: Extent
    weights_outer: bool
    """Each slab of groups goes over all pixels, rather than each pixel tile over all groups."""
    addresses: dict[Operand, list[int]]
    """Of each copy of each slot."""
    cycles: float
    idle: float
    """Cycles in which the port has nothing of this nest to move."""
    starved: float
    """Cycles in which the nest waits for weights, unless they were loaded ahead."""


@dataclass(frozen=True)
class Context:
    """What the search needs to know of the rest of the program."""

    config: Config
    batch: int
    """The samples that go through each nest together."""
    slicings: Mapping[Layer, Slicing]
    makers: Mapping[Tensor, Layer]
    cuts_time: bool
    """Whether a tile may have only some of the chunks."""


Gaps = Mapping[Buffer, tuple[range, ...]]


def scores_share_slot(layer: Gathering, homes: Mapping[Tensor, Home]) -> bool:
    """Scores are done with before the tokens come, so from memory they go where those will."""
    tokens, scores = layer.sources
    return homes[scores] is Home.MEMORY and homes[tokens] is not Home.CHIP


def rides(tensor: Tensor, context: Context, homes: Mapping[Tensor, Home]) -> bool:
    """Whether it is a fused stream, made with its layer's spikes and kept for a shortcut."""
    if homes[tensor] is not Home.FUSED:
        return False
    maker = context.makers[tensor]
    return tensor is maker.stream and maker.spikes is not None


def overwrites_residual(layer: Layer, context: Context, homes: Mapping[Tensor, Home]) -> bool:
    """Whether each tile of its stream takes the slot of the residual that it is made from."""
    old, new = layer.residual, layer.stream
    if not (old and new) or homes[old] is Home.CHIP or rides(old, context, homes):
        return False
    return homes[new] is Home.MEMORY or rides(new, context, homes)


def best_tiling(
    context: Context, root: Layer, homes: Mapping[Tensor, Home], gaps: Gaps
) -> Tiling | None:
    """The quickest tiling whose slots fit in `gaps`, if there is one."""
    best = None
    for extent, weights_outer in _candidates(context, root):
        cost = _Cost(context, root, homes, extent, weights_outer)
        if not cost.possible:
            continue
        for overlapped in True, False:
            cycles = cost.cycles(overlapped)
            if best and cycles >= best.cycles:
                break
            if (addresses := _allocate(cost.slots, gaps, overlapped)) is not None:
                best = Tiling(extent, weights_outer, addresses, cycles, *cost.slack())
                break
    return best


def _sizes(total: int, unit: int = 1) -> list[int]:
    """Sizes that cut `total` evenly, into a number of pieces that grows by about half each time."""
    units, counts = ceil_div(total, unit), [1]
    while counts[-1] < units:
        counts.append(2 * counts[-2] if len(counts) > 2 else counts[-1] + 1)
    return sorted({min(ceil_div(units, count) * unit, total) for count in counts}, reverse=True)


def _candidates(context: Context, root: Layer) -> Iterator[tuple[Extent, bool]]:
    output = root.output
    whole = [output.chunks] if output.chunks < root.spans.stop else []
    cuts = [n for n in _sizes(output.chunks, root.spans.step)[1:] if n in root.spans]
    cuts *= context.cuts_time
    if isinstance(root, Multiplying):
        # The queries of a tile are consecutive cells, and their sums wait between the passes.
        shapes = [(rows, output.width) for rows in _sizes(output.height)]
        shapes += [(1, columns) for columns in _sizes(output.width)[1:]]
        extents = (Extent(root.slices, *shape, n) for shape, n in product(shapes, whole + cuts))
        room = context.config.partial_words // context.config.beats
        yield from ((extent, True) for extent in extents if prod(extent) <= room)
    elif isinstance(root, Attending):
        yield from (
            (Extent(root.slices, output.height, output.width, n), True) for n in whole + cuts
        )
    elif isinstance(root, Gathering):
        for groups, chunks in product(_sizes(output.groups), whole + cuts):
            yield Extent(groups, 1, output.width, chunks), False
    elif root.remembers and root.neurons:
        yield from _windowed(context, root, whole)
        # The neurons hold the membranes of one tile of the cores, so that goes through all time.
        groups, tokens = min(root.twins, output.groups), root.tokens(context.config)
        yield from ((Extent(groups, 1, min(tokens, output.width), n), True) for n in cuts)
    else:
        yield from _windowed(context, root, whole + cuts[:-1:4] + cuts[-1:])


def _windowed(context: Context, root: Layer, spans: list[int]) -> Iterator[tuple[Extent, bool]]:
    output = root.output
    heights, widths = _sizes(output.height), _sizes(output.width, root.tokens(context.config))
    # Narrow tiles shorten bursts, so they are worth a look only if they are not tall.
    shapes = [(h, w) for h, w in product(heights, widths) if w == output.width or h <= w <= 4 * h]
    shapes += [(1, width) for width in widths[1:] if width > 4]
    for chunks, groups, shape in product(spans, _sizes(output.groups, root.group_unit), shapes):
        extent = Extent(groups, *shape, chunks)
        yield extent, True
        one_tile = context.batch == 1 and extent[1:] == (output.height, output.width, output.chunks)
        if groups < output.groups and not one_tile:
            yield extent, False


def _allocate(
    slots: Mapping[Operand, Slot], gaps: Gaps, overlapped: bool
) -> dict[Operand, list[int]] | None:
    free = {buffer: list(spans) for buffer, spans in gaps.items()}
    addresses: dict[Operand, list[int]] = {}
    for operand, slot in sorted(slots.items(), key=lambda item: -item[1].cells):
        spans = free[slot.buffer]
        for _ in range(slot.copies if overlapped else 1):
            index = next((i for i, span in enumerate(spans) if len(span) >= slot.cells), None)
            if index is None:
                return None
            addresses.setdefault(operand, []).append(spans[index].start)
            spans[index] = spans[index][slot.cells :]
    return addresses


class _Cost:
    """Adds up the work, the traffic and the slots of a nest under one tiling."""

    def __init__(
        self,
        context: Context,
        root: Layer,
        homes: Mapping[Tensor, Home],
        extent: Extent,
        weights_outer: bool,
    ) -> None:
        self.context, self.config, self.homes = context, context.config, homes
        output = root.output
        self.weights_outer = weights_outer
        self.slabs = ceil_div(output.groups, extent.groups)
        rows, columns = ceil_div(output.height, extent.rows), ceil_div(output.width, extent.columns)
        spans = ceil_div(output.chunks, extent.chunks)
        self.tiles = context.batch * rows * columns * spans
        self.root, self.carries = root, root.remembers and spans > 1
        self.possible = weights_outer or not self.carries
        self.slots: dict[Operand, Slot] = {}
        self.compute = self.traffic = self.exposed = 0.0
        self.weights: list[tuple[Convolution, int, int, bool]] = []

        # The last tile along an axis may be short.
        self.fullness = output.cells / output.planes / (self.slabs * rows * columns * spans)
        self.fullness /= prod(extent)
        runs = self.slabs * self.tiles
        self.add_layer(root, extent, runs, slides=True)
        for operand, tensor in enumerate(root.outputs, start=len(root.inputs)):
            if homes[tensor] is Home.MEMORY:
                self.add_transfer(tensor, extent, tensor.planes, runs)
                self.add_result(root, operand, extent, min(runs, 2))
        self.weight_traffic = self.weigh()
        self.traffic += self.weight_traffic

    def slack(self) -> tuple[float, float]:
        """`Tiling.idle` and `Tiling.starved`."""
        idle = self.compute - self.traffic
        return max(idle, 0), min(max(-idle, 0), self.weight_traffic)

    def cycles(self, overlapped: bool) -> float:
        longer, shorter = max(self.compute, self.traffic), min(self.compute, self.traffic)
        clash = min(shorter, self.traffic - self.weight_traffic)
        return (
            longer
            + shorter * CONTENTION
            + clash * (not overlapped) * (1 - CONTENTION)
            + self.exposed
        )

    def add_layer(self, layer: Layer, extent: Extent, runs: int, slides: bool) -> None:
        """`slides` says whether the layer's tile changes with the root's slab."""
        config, slicing = self.config, self.context.slicings[layer]
        swept = Extent(extent.groups, *layer.swept_size(extent.rows, extent.columns), extent.chunks)
        tiles = swept.rows * ceil_div(swept.columns, layer.tokens(config)) * extent.chunks
        is_cut, chunks = (
            extent.chunks < layer.output.chunks,
            layer.source_chunks(range(extent.chunks)),
        )
        # A fused layer would lose its own membranes between spans of time, or spoil the root's.
        if layer is not self.root:
            self.possible &= not (is_cut and layer.remembers)
            self.possible &= not (self.carries and self.root.neurons)
        self.possible &= extent.chunks < layer.spans.stop
        parts = len(slicing.parts) * ceil_div(len(chunks), slicing.span or len(chunks))
        beats = layer.twins * config.beats
        if slicing.split and tiles * config.tokens * beats > config.partial_words:
            self.possible = False
        if isinstance(layer, Convolution) and layer.pool:
            self.possible &= not (is_cut and layer.remembers)
            self.possible &= extent.columns * extent.chunks * beats <= config.pool_words
            self.possible &= _cells(layer.output, swept) <= 1 << isa.ADDRESS_BITS
        instructions = runs * ceil_div(extent.groups, slicing.groups) * parts * layer.output.planes
        if isinstance(layer, Stepping):
            instructions *= extent.chunks * config.steps
        tiles *= ceil_div(extent.groups, layer.twins)
        self.compute += runs * self.fullness * tiles * layer.cycles_per_tile
        self.compute += instructions * COMPUTE_OVERHEAD
        self.traffic += instructions * self.bus_cycles(isa.INSTRUCTION_BYTES[Engine.COMPUTE])
        if isinstance(layer, Convolution):
            groups = len(layer.constant_groups(range(extent.groups)))
            self.weights.append((layer, groups, runs, slides and not layer.uniform))

        if layer.residual:
            self.add_input(layer, len(layer.sources), layer.residual, extent, runs, slides)
        if isinstance(layer, Multiplying):
            self.add_factors(layer, extent, runs)
            return
        if isinstance(layer, Gathering):
            tokens, scores = layer.sources
            grid = (tokens.height, tokens.width)
            self.add_input(
                layer, 0, tokens, Extent(extent.groups, *grid, extent.chunks), runs, slides
            )
            self.add_input(layer, 1, scores, Extent(1, *grid, 1), self.tiles, slides=False)
            if scores_share_slot(layer, self.homes):
                del self.slots[layer, 1]
            return

        source, window = layer.sources[0], layer.window
        words, (rows, columns) = len(layer.source_groups(range(extent.groups))), window.kernel
        if slicing.piecewise:
            words, rows, columns = map(len, slicing.parts[0])
        reach = Extent(
            words,
            min((swept.rows - 1) * window.stride[0] + rows, source.height),
            min((swept.columns - 1) * window.stride[1] + columns, source.width),
            min(len(chunks), slicing.span) if slicing.piecewise and slicing.span else len(chunks),
        )
        if max(swept.rows, swept.columns, reach.rows, reach.columns) > limit(isa.Scan, "rows"):
            self.possible = False
        reused = not layer.slides and (self.tiles == 1 or not self.weights_outer)
        source_runs = self.tiles if reused else runs
        if slicing.piecewise:
            source_runs = instructions * layer.planes
        for operand, tensor in enumerate(layer.sources):
            self.add_input(layer, operand, tensor, reach, source_runs, slides and layer.slides)

    def add_factors(self, layer: Multiplying, extent: Extent, runs: int) -> None:
        spikes, numbers, identity = layer.sources
        stored = identity.cells * extent.chunks
        self.compute += runs * layer.passes * (stored + 2 * COMPUTE_OVERHEAD)
        self.possible &= extent.rows * extent.columns <= limit(isa.Scan, "rows")
        words = extent.groups * (len(layer.blocks) if layer.over_tokens else 1)
        self.add_input(layer, 0, spikes, extent._replace(groups=words), runs, slides=True)
        # A head's numbers are many, and stay for all its queries: one copy will do.
        head = extent._replace(rows=numbers.height, columns=numbers.width)
        loads = runs if extent.chunks < numbers.chunks else self.slabs * self.context.batch
        self.add_input(layer, 1, numbers, head, loads, slides=True)
        if slot := self.slots.get((layer, 1)):
            self.slots[layer, 1] = slot._replace(copies=1)
        self.add_input(layer, 2, identity, Extent(extent.groups, 1, identity.width, 1), 1, False)

    def add_input(
        self, layer: Layer, operand: int, tensor: Tensor, extent: Extent, runs: int, slides: bool
    ) -> None:
        if self.homes[tensor] is Home.MEMORY:
            by_plane = self.context.slicings[layer].piecewise and operand == 0
            planes = 1 if by_plane else tensor.planes
            self.slots[layer, operand] = Slot(tensor.buffer, prod(extent) * planes, min(runs, 2))
            self.add_transfer(tensor, extent, planes, runs)
        elif self.homes[tensor] is Home.FUSED and not rides(tensor, self.context, self.homes):
            maker = self.context.makers[tensor]
            self.add_slot(layer, operand, extent, 1)
            self.add_layer(maker, extent, runs, slides)
            if len(maker.outputs) > 1:
                self.add_result(maker, len(maker.inputs), extent, 1)

    def add_result(self, layer: Layer, operand: int, extent: Extent, copies: int) -> None:
        if operand == len(layer.inputs) and overwrites_residual(layer, self.context, self.homes):
            operand -= 1
            copies = max(copies, self.slots[layer, operand].copies)
        self.add_slot(layer, operand, extent, copies)

    def add_slot(self, layer: Layer, operand: int, extent: Extent, copies: int) -> None:
        tensor = (*layer.inputs, *layer.outputs)[operand]
        self.slots[layer, operand] = Slot(tensor.buffer, _cells(tensor, extent), copies)

    def add_transfer(self, tensor: Tensor, extent: Extent, planes: int, runs: int) -> None:
        cells = prod(extent) * planes
        bursts = extent.groups * planes * extent.chunks
        if extent.columns < tensor.width:
            bursts *= extent.rows
        cycles = (
            self.transfer_cycles(cells * tensor.cell_bytes(self.config)) + bursts * latencies.GUARD
        )
        self.traffic += runs * cycles
        self.exposed += cycles

    def weigh(self) -> float:
        """Weights are read once if all that are used between two uses fit the buffer together."""
        config, cycles = self.config, 0.0
        between_uses = sum(
            layer.blocks_per_group
            * ceil_div(groups if self.weights_outer else len(layer.blocks), layer.twins)
            for layer, groups, _, _ in self.weights
        )
        stay = between_uses <= config.weight_blocks * (1 if wraps(config.weight_blocks) else 3 / 4)
        for layer, groups, runs, slides in self.weights:
            slicing = self.context.slicings[layer]
            loads = (self.slabs if slides else 1) if stay else runs
            if slicing.split and not stay:
                loads *= layer.sources[0].planes
            block_bytes = config.channels * layouts.word_bytes(config, Buffer.WEIGHTS)
            size = groups * layer.blocks_per_group * block_bytes * layer.weight_bits // 8
            transfers = ceil_div(groups, slicing.groups) * len(slicing.parts)
            cycles += loads * transfers * self.transfer_cycles(size // transfers)
        # Weights that stay leave the next slab's no room to be loaded ahead.
        if stay and self.weights_outer and self.tiles > 1:
            self.exposed += cycles * max(2 - config.weight_blocks / max(between_uses, 1), 0)
        return cycles

    def bus_cycles(self, size: int) -> float:
        return size / self.config.bus_bytes / BUS_EFFICIENCY

    def transfer_cycles(self, size: int) -> float:
        size += isa.INSTRUCTION_BYTES[Engine.LOAD]
        return self.bus_cycles(size) + self.config.memory_latency + TRANSFER_OVERHEAD


def _cells(tensor: Tensor, extent: Extent) -> int:
    return prod(extent) * tensor.planes
