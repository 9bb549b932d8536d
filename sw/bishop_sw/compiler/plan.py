"""Chooses where each tensor lives: in memory, on the chip, or nowhere, fused into its reader.

Everything starts in memory. Each tensor in turn then moves to whichever home makes the cost model's
total least, with every nest that the move touches tiled anew.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from bishop_hw import layouts
from bishop_hw.config import Config
from bishop_hw.isa import Buffer
from bishop_sw.compiler.layers import Attending, Convolution, Gathering, Layer
from bishop_sw.compiler.limits import Limit, LimitError
from bishop_sw.compiler.lower import Network
from bishop_sw.compiler.slicing import slice_layer
from bishop_sw.compiler.tensors import Tensor
from bishop_sw.compiler.tiling import Context, Home, Tiling, best_tiling, rides

TENSOR_BUFFERS = (Buffer.SPIKES, Buffer.STREAM)
Homes = Mapping[Tensor, Home]
SWEEPS = 2
FEW_CHUNKS = 8
"""So short a time is cut only if it must be, which spares the search."""
CLEARLY_QUICKER = 0.95
"""The cost model is too rough to tell smaller gains from losses."""


@dataclass(frozen=True)
class Plan:
    context: Context
    homes: Mapping[Tensor, Home]
    nests: dict[Layer, Tiling]
    """By root, in the order in which they run."""
    addresses: dict[Tensor, int]
    """In cells for the tensors on the chip, and in bytes of working space for those in memory."""
    working_bytes: int
    batch: int
    """All the samples of a run. The nests run once for each `context.batch` of them."""
    lasting: frozenset[Tensor]
    """The inputs and outputs, which have room for the whole batch, and the constants."""

    @cached_property
    def cycles(self) -> float:
        """While the port is idle it loads weights ahead, as far as their buffer has room."""
        config, total, ahead = self.context.config, 0.0, 0.0
        room = config.weight_kib * 1024 * 3 / 4 / config.bus_bytes
        for tiling in self.nests.values():
            spared = min(ahead, tiling.starved)
            total += tiling.cycles - spared
            ahead = min(ahead - spared + tiling.idle, room)
        return total * self.batch / self.context.batch


def make_plan(network: Network, config: Config, batch: int) -> Plan:
    """Samples go together, and share a read of the weights, only where that clearly pays."""
    cuts_time = max(layer.output.chunks for layer in network.layers) > FEW_CHUNKS
    planner = _Planner(network, config, batch, 1, cuts_time)
    if not cuts_time and isinstance(planner.in_memory(), Layer):
        planner = _Planner(network, config, batch, 1, cuts_time := True)
    best = _best_plan(planner)
    for together in sorted({2, batch} if batch % 2 == 0 else {batch} - {1}):
        trial = _best_plan(_Planner(network, config, batch, together, cuts_time))
        if trial.cycles < CLEARLY_QUICKER * best.cycles:
            best = trial
    return best


def check_buffers(network: Network, config: Config) -> None:
    """Much quicker than a whole plan."""
    _plain_plan(_Planner(network, config, batch=1, together=1, cuts_time=True))


def _plain_plan(planner: "_Planner") -> Plan:
    """With every tensor in memory, which leaves the most room for tiles."""
    plan = planner.in_memory()
    if isinstance(plan, Layer):
        text = f"Not even the smallest tile of layer {plan.name!r} fits the buffers."
        raise LimitError.of(planner.context.config, [Limit(text)])
    return plan


def _best_plan(planner: "_Planner") -> Plan:
    tensors = [tensor for tensor in planner.context.makers if tensor not in planner.network.outputs]
    best = _plain_plan(planner)

    # Fused streams save the most and hold no room for long, so they go first.
    fusions = {t: dict.fromkeys(group, Home.FUSED) for t, group in planner.fusions.items()}
    moves = [move for tensor, move in fusions.items() if tensor.buffer == Buffer.STREAM]
    moves += [dict.fromkeys(chain, Home.CHIP) for chain in planner.residual_chains()]
    moves += [{tensor: Home.CHIP} for tensor in sorted(tensors, key=lambda tensor: tensor.cells)]
    moves += [move for tensor, move in fusions.items() if tensor.buffer == Buffer.SPIKES]
    for _ in range(SWEEPS):
        for move in moves:
            homes = planner.moved(best.homes, move)
            trial = best if homes == best.homes else planner.plan(homes)
            if isinstance(trial, Plan) and trial.cycles < best.cycles:
                best = trial
    return best


class _Planner:
    def __init__(
        self, network: Network, config: Config, batch: int, together: int, cuts_time: bool
    ) -> None:
        self.network, self.batch = network, batch
        layers = network.layers
        self.context = Context(
            config,
            together,
            slicings={layer: slice_layer(layer, config) for layer in layers},
            makers={tensor: layer for layer in layers for tensor in layer.outputs},
            cuts_time=cuts_time,
        )
        self.reads = Counter(tensor for layer in layers for tensor in layer.inputs)
        self.reader = {tensor: layer for layer in layers for tensor in layer.inputs}
        self.tilings: dict[Hashable, Tiling | None] = {}
        read = (tensor for tensor in self.context.makers if tensor in self.reader)
        self.fusions = {tensor: group for tensor in read if (group := self.fusion(tensor))}

    def fusion(self, tensor: Tensor) -> tuple[Tensor, ...]:
        """The tensors that are fused if this one is, itself included. None if it cannot be.

        A stream that is made beside spikes must be the shortcut around the layers that read those.
        """
        maker, reader = self.context.makers[tensor], self.reader[tensor]
        if not all(map(self.is_passed_on, maker.outputs)):
            return ()
        if len(maker.outputs) == 1:
            return (tensor,)
        if tensor is not maker.stream or tensor is not reader.residual:
            return ()
        group = list(maker.outputs)
        while group[-1] in (layer := self.reader[group[-1]]).sources and layer.keeps_places:
            if layer is reader:
                return tuple(group)
            if len(layer.outputs) > 1 or not self.is_passed_on(layer.output):
                break
            group.append(layer.output)
        return ()

    def is_passed_on(self, tensor: Tensor) -> bool:
        """Whether one layer reads it, and could have it made tile by tile."""
        if self.reads[tensor] != 1 or tensor in self.network.outputs:
            return False
        maker, reader = self.context.makers[tensor], self.reader[tensor]
        # A source fetched between the parts of a window would disturb the partial sums.
        between_parts = tensor in reader.sources and self.context.slicings[reader].piecewise
        # These cannot begin a tile at just any group.
        grouped = isinstance(maker, Convolution) and maker.sharing > 1
        return not (between_parts or grouped or isinstance(maker, Attending | Gathering))

    def residual_chains(self) -> list[list[Tensor]]:
        """Streams that each add to the one before, and so can all be in one place."""
        chains: dict[Tensor, list[Tensor]] = {}
        for layer in self.network.layers:
            if layer.residual and layer.stream:
                chains[layer.stream] = [*chains.pop(layer.residual, [layer.residual]), layer.stream]
        return list(chains.values())

    def moved(self, homes: Homes, move: Homes) -> Homes:
        """A fusion that loses one of its tensors is undone."""
        homes = {**homes, **move}
        for tensor, group in self.fusions.items():
            if any(homes[each] is not Home.FUSED for each in group):
                made = self.context.makers[tensor].outputs
                homes |= {each: Home.MEMORY for each in made if homes[each] is Home.FUSED}
        return homes

    def in_memory(self) -> Plan | Layer:
        tensors = [*self.network.inputs, *self.network.constants, *self.context.makers]
        return self.plan(dict.fromkeys(tensors, Home.MEMORY))

    def plan(self, homes: Mapping[Tensor, Home]) -> Plan | Layer:
        """The plan for these homes, or the layer at which it fails."""
        config, batch = self.context.config, self.context.batch
        roots = [layer for layer in self.network.layers if homes[layer.output] is not Home.FUSED]
        touched = [(*self.nest_inputs(root, homes), *root.outputs) for root in roots]
        last_use = {tensor: index for index, nest in enumerate(touched) for tensor in nest}
        last_use |= dict.fromkeys(self.network.outputs, len(roots))

        chip = {buffer: _Arena(layouts.capacity(config, buffer)) for buffer in TENSOR_BUFFERS}
        memory = _Arena(1 << 62)
        # Readouts lie beside the logits, so the host reads one block; later samples spare them.
        if self.network.readouts or batch < self.batch:
            for tensor in self.network.outputs:
                memory.take(tensor, self.batch * tensor.cells * tensor.cell_bytes(config))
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
        lasting = frozenset([*self.network.inputs, *self.network.constants, *self.network.outputs])
        return Plan(self.context, homes, nests, addresses, memory.peak, self.batch, lasting)

    def nest_inputs(self, layer: Layer, homes: Mapping[Tensor, Home]) -> Iterator[Tensor]:
        for tensor in layer.inputs:
            yield tensor
            if homes[tensor] is Home.FUSED and not rides(tensor, self.context, homes):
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
