"""Chooses where each tensor lives: in memory, on the chip, or nowhere, fused into its reader.

Everything starts in memory. Each tensor in turn then moves to whichever home makes the cost model's
total least, with every nest that the move touches tiled anew.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from bishop_hw import layouts
from bishop_hw.config import Config
from bishop_hw.isa import Buffer
from bishop_sw.compiler.layers import Attending, Gathering, Layer
from bishop_sw.compiler.limits import Limit, LimitError
from bishop_sw.compiler.lower import Network
from bishop_sw.compiler.slicing import slice_layer
from bishop_sw.compiler.tensors import Tensor
from bishop_sw.compiler.tiling import Context, Home, Tiling, best_tiling

TENSOR_BUFFERS = (Buffer.SPIKES, Buffer.STREAM)


@dataclass(frozen=True)
class Plan:
    context: Context
    homes: Mapping[Tensor, Home]
    nests: dict[Layer, Tiling]
    """By root, in the order in which they run."""
    addresses: dict[Tensor, int]
    """In cells for the tensors on the chip, and in bytes of working space for those in memory."""
    working_bytes: int

    @property
    def cycles(self) -> float:
        return sum(tiling.cycles for tiling in self.nests.values())


def make_plan(network: Network, config: Config, batch: int) -> Plan:
    planner = _Planner(network, config, batch)
    tensors = [tensor for tensor in planner.context.makers if tensor not in network.outputs]
    best = planner.plan(dict.fromkeys([*network.inputs, *planner.context.makers], Home.MEMORY))
    if isinstance(best, Layer):
        text = f"Not even the smallest tile of layer {best.name!r} fits the buffers."
        raise LimitError.of(planner.context.config, [Limit(text)])

    # Fused streams save the most and hold no room for long, so they go first.
    fusable = [tensor for tensor in tensors if planner.can_fuse(tensor)]
    moves = [(tensor, Home.FUSED) for tensor in fusable if tensor.buffer == Buffer.STREAM]
    moves += [(tensor, Home.CHIP) for tensor in sorted(tensors, key=lambda tensor: tensor.cells)]
    moves += [(tensor, Home.FUSED) for tensor in fusable if tensor.buffer == Buffer.SPIKES]
    for tensor, home in moves:
        trial = planner.plan({**best.homes, tensor: home})
        if isinstance(trial, Plan) and trial.cycles < best.cycles:
            best = trial
    return best


class _Planner:
    def __init__(self, network: Network, config: Config, batch: int) -> None:
        self.network = network
        layers = network.layers
        self.context = Context(
            config,
            batch,
            slicings={layer: slice_layer(layer, config) for layer in layers},
            makers={tensor: layer for layer in layers for tensor in layer.outputs},
        )
        self.reads = Counter(tensor for layer in layers for tensor in layer.inputs)
        self.reader = {tensor: layer for layer in layers for tensor in layer.inputs}
        self.tilings: dict[Hashable, Tiling | None] = {}

    def can_fuse(self, tensor: Tensor) -> bool:
        maker, reader = self.context.makers[tensor], self.reader[tensor]
        # A source fetched between the parts of a window would disturb the partial sums.
        between_parts = tensor in reader.sources and self.context.slicings[reader].piecewise
        alone = self.reads[tensor] == 1 and len(maker.outputs) == 1
        return alone and not between_parts and not isinstance(maker, Attending | Gathering)

    def plan(self, homes: Mapping[Tensor, Home]) -> Plan | Layer:
        """The plan for these homes, or the layer at which it fails."""
        config, batch = self.context.config, self.context.batch
        roots = [layer for layer in self.network.layers if homes[layer.output] is not Home.FUSED]
        touched = [(*self.nest_inputs(root, homes), *root.outputs) for root in roots]
        last_use = {tensor: index for index, nest in enumerate(touched) for tensor in nest}
        last_use |= dict.fromkeys(self.network.outputs, len(roots))

        chip = {buffer: _Arena(layouts.capacity(config, buffer)) for buffer in TENSOR_BUFFERS}
        memory = _Arena(1 << 62)
        if self.network.readouts:  # side by side with the logits, so the host reads one block
            for tensor in self.network.outputs:
                memory.take(tensor, batch * tensor.cells * tensor.cell_bytes(config))
        addresses: dict[Tensor, int] = {}
        nests = {}
        for index, (root, tensors) in enumerate(zip(roots, touched, strict=True)):
            for tensor in root.outputs:
                on_chip = homes[tensor] is Home.CHIP
                arena = chip[tensor.buffer] if on_chip else memory
                size = batch * tensor.cells * (1 if on_chip else tensor.cell_bytes(config))
                # The stream can be updated in place: each cell is read just before it is written.
                old = root.residual if tensor is root.stream else None
                if old in arena.spans and last_use[old] == index and tensors.count(old) == 1:
                    arena.spans[tensor] = arena.spans.pop(old)
                elif tensor not in arena.spans and not arena.take(tensor, size):
                    return root
                addresses[tensor] = arena.spans[tensor].start

            gaps = {buffer: tuple(arena.gaps()) for buffer, arena in chip.items()}
            key = (root, tuple(homes[tensor] for tensor in tensors), *gaps.values())
            if key not in self.tilings:
                self.tilings[key] = best_tiling(self.context, root, homes, gaps)
            if (tiling := self.tilings[key]) is None:
                return root
            nests[root] = tiling
            for arena in (memory, *chip.values()):
                arena.release(tensor for tensor in tensors if last_use[tensor] == index)
        return Plan(self.context, homes, nests, addresses, memory.peak)

    def nest_inputs(self, layer: Layer, homes: Mapping[Tensor, Home]) -> Iterator[Tensor]:
        for tensor in layer.inputs:
            yield tensor
            if homes[tensor] is Home.FUSED:
                yield from self.nest_inputs(self.context.makers[tensor], homes)


class _Arena:
    """First-fit allocation of a range of addresses."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.spans: dict[Tensor, range] = {}
        self.peak = 0

    def gaps(self) -> Iterator[range]:
        start = 0
        for span in sorted(self.spans.values(), key=lambda span: span.start):
            if span.start > start:
                yield range(start, span.start)
            start = span.stop
        yield range(start, self.size)

    def take(self, tensor: Tensor, size: int) -> bool:
        gap = next((gap for gap in self.gaps() if len(gap) >= size), None)
        if gap is not None:
            self.spans[tensor] = gap[:size]
            self.peak = max(self.peak, gap.start + size)
        return gap is not None

    def release(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            self.spans.pop(tensor, None)
