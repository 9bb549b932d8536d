"""The fields of each kind of instruction, from views of the tiles that it reads and writes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import prod
from typing import Any, NamedTuple

from bishop_hw import isa, layouts
from bishop_hw.config import Config
from bishop_hw.encoding import limit
from bishop_hw.isa import Buffer, Fold
from bishop_sw.compiler.layers import (
    Attending,
    Convolution,
    Gathering,
    Layer,
    Multiplying,
    Part,
    Pooling,
    Scoring,
    Stepping,
)
from bishop_sw.compiler.tensors import Tile, View, ceil_div, even_pieces, pieces


class Ends(NamedTuple):
    """The spike generator's operands for one tile of a layer."""

    tile: Tile
    scale_group: int
    residual: View | None
    stream: View | None
    spikes: View | None

    def part(self, tile: Tile) -> "Ends":
        return Ends(tile, self.scale_group, *(view and view.part(tile) for view in self[2:]))


def move(config: Config, buffer: Buffer, cell: int, cells: int, address: int) -> isa.Move:
    """Consecutive cells of a buffer, to or from consecutive bytes."""
    words = cells * layouts.cell_words(config, buffer)
    return isa.Move(
        buffer=buffer,
        buffer_address=cell * layouts.cell_words(config, buffer),
        buffer_words=words,
        memory_address=address,
        run_words=words * layouts.word_bytes(config, buffer) // config.bus_bytes,
    )


def move_tile(config: Config, staged: View, tensor_address: int) -> Iterator[isa.Move]:
    """A packed tile, to or from its place in a tensor in memory, in runs as long as can be.

    A `Move` has three axes, so a tile that is cut along more takes several.
    """
    tensor = staged.tensor
    home, size = View.within(tensor, staged.tile, 0), tensor.cell_bytes(config)
    axes = [(1, 1)]
    for count, stride in reversed(home.axes):
        if stride == prod(axes[-1]):
            axes[-1] = axes[-1][0] * count, axes[-1][1]
        elif count > 1:
            axes.append((count, stride))
    if len(axes) < 3 or axes[1][0] > limit(isa.Move, "rows"):
        axes.insert(1, (1, 0))
    (run, _), (rows, row_stride), (planes, plane_stride), *outer = *axes, (1, 0)
    cells = run * rows * planes
    offsets = product(*([n * stride for n in range(count)] for count, stride in reversed(outer)))
    for index, offset in enumerate(offsets):
        address = tensor_address + (home.start + sum(offset)) * size
        yield replace(
            move(config, tensor.buffer, staged.start + index * cells, cells, address),
            run_words=run * size // config.bus_bytes,
            rows=rows,
            row_stride=row_stride * size,
            planes=planes,
            plane_stride=plane_stride * size,
        )


def sweep(
    config: Config,
    steps: int,
    layer: Layer,
    source: View,
    ends: Ends,
    part: Part,
    planes: range,
    weight_block: int = 0,
) -> isa.Draining:
    """A convolution or pooling of `ends.tile`, over one part of the window and some bit planes."""
    tile, window, tokens = layer.swept(ends.tile), layer.window, layer.tokens(config)
    convolving = isinstance(layer, Convolution)
    fold = layer.fold if isinstance(layer, Convolution) else Fold.NONE
    paired = isinstance(layer, Convolution) and layer.is_paired(tile.groups)
    pool = layer.pool if isinstance(layer, Convolution) else None
    by_digits = layer.planes > source.tensor.planes
    plane_stride = 0 if by_digits else source.plane_stride
    folded_chunks = len(source.tile.chunks) if fold == Fold.SUM else 1
    first_row = window.reach(0, tile.rows, part.rows).start - source.tile.rows.start
    first_column = window.reach(1, tile.columns, part.columns).start - source.tile.columns.start
    first_group = layer.source_groups(tile.groups).start + part.words.start
    start = (
        source.start
        + (first_group - source.tile.groups.start) * source.group_stride
        + planes.start * plane_stride
        + first_row * source.row_stride
        + first_column
    )
    column_stride = window.stride[1] * tokens
    loops = {
        "groups": (len(tile.groups) >> paired, source.group_stride * layer.group_words),
        "rows": (len(tile.rows), source.row_stride * window.stride[0]),
        "columns": (ceil_div(len(tile.columns), tokens), column_stride),
        "chunks": (len(tile.chunks), source.chunk_stride * (fold == Fold.NONE)),
        "planes": (
            len(planes) * folded_chunks,
            source.chunk_stride if folded_chunks > 1 else plane_stride,
        ),
        "words": (len(part.words), source.group_stride),
        "kernel_rows": (len(part.rows), source.row_stride),
        "kernel_columns": (len(part.columns), 1),
    }
    # Weights and scales advance with the loop of groups, so groups that share them go as rows.
    uniform = isinstance(layer, Convolution) and layer.uniform
    if uniform:
        loops["groups"], loops["rows"] = loops["rows"], loops["groups"]
    taps = range(prod(map(len, part)))
    passes = even_pieces(taps, config.pass_words if convolving else 1)
    scan = replace(
        _scan(start, **loops),
        pass_words=len(passes[0]),
        first_row=first_row,
        first_column=first_column,
        row_stride=window.stride[0] * (len(tile.rows) > 1),
        column_stride=column_stride * (len(tile.columns) > 1),
        height=len(source.tile.rows),
        width=len(source.tile.columns),
        weight_block=weight_block,
        one_token=tokens == 1,
        weights_by_plane=by_digits,
    )

    counts = (scan.groups, scan.rows, scan.columns, scan.chunks)

    def strides(view: View) -> tuple[int, ...]:
        row_stride = view.group_stride if uniform else view.row_stride
        return view.group_stride, row_stride, 0 if pool else tokens, view.chunk_stride

    # The cores give every token of a bundle, wanted or not.
    drain = replace(
        _drain(config, steps, layer, counts, ends, strides),
        paired=paired,
        planes=len(planes),
        byte_planes=by_digits,
        parts=folded_chunks * len(passes),
        tokens=config.tokens if convolving else 1,
        last_tokens=(len(tile.columns) - 1) % tokens + 1,
        one_token=tokens == 1,
        fold=fold,
        maximum=isinstance(layer, Pooling) and layer.maximum,
        signed=source.tensor.signed and planes.start == 0,
    )
    if pool:
        leads = pool.leads(ends.tile.rows), pool.leads(ends.tile.columns)
        drain = replace(drain, pool=isa.MaxPool(True, bool(pool.spikes), pool.kernel == 3, *leads))
    if isinstance(layer, Convolution):
        if seen := layer.unpooled(ends.tile):
            apart = seen.group_stride, seen.row_stride, tokens, seen.chunk_stride
            drain = replace(drain, stream=replace(isa.TilePath.of(0, counts, apart), enable=False))
        return isa.Convolve(scan=scan, drain=drain, dense_above=layer.threshold)
    return isa.Pool(scan=scan, drain=drain)


def one_step(config: Config, layer: Stepping, source: View, ends: Ends, step: int) -> isa.Draining:
    """Of one chunk. A leak's `source` is the chunk of its own output that has the step before."""
    whole = Part(range(1), range(1), range(1))
    instruction = sweep(config, step + 1, layer, source, ends, whole, range(1))
    fold = Fold.SUM if layer.leaks else Fold.NONE
    drain = replace(instruction.drain, one_step=True, last_steps=step % config.steps + 1, fold=fold)
    # Before the first step, a leak finds only padding.
    scan = replace(instruction.scan, height=0) if layer.leaks and not step else instruction.scan
    return replace(instruction, scan=scan, drain=drain)


def bit_planes(instruction: isa.Draining, planes: View) -> Iterator[isa.Draining]:
    """The same instruction once for each plane of its output, with neurons that copy one bit."""
    tensor, drain = planes.tensor, instruction.drain
    for plane in range(tensor.planes):
        bit = tensor.lowest_bit + tensor.planes - 1 - plane
        spikes = replace(drain.spikes, start=planes.start + plane * planes.plane_stride)
        neurons = isa.Neurons(threshold=1, memoryless=True, one_bit=True, bit=bit)
        yield replace(instruction, drain=replace(drain, spikes=spikes, neurons=neurons))


def attend(
    config: Config, steps: int, layer: Attending, sources: Sequence[View], ends: Ends
) -> Iterator[isa.Compute]:
    """One head: store its keys, store its values, then run its queries."""
    queries, keys, values = sources
    tensor, chunks = queries.tensor, len(ends.tile.chunks)
    tokens = tensor.height * tensor.width
    sizes = tokens, _steps_in(config, steps, layer, ends.tile)
    sides = [min(side, size) for side, size in zip(layer.bundle, sizes, strict=True)]
    bundle_tokens, bundle_steps = ((side - 1).bit_length() for side in sides)

    def read(kind: type[isa.OnHead], view: View, threshold: int, **rest: Any) -> isa.OnHead:
        """Tokens are the scan's rows and chunks its columns, so that MARK's window is a bundle."""
        rows, columns, parts = 1, 1, 1
        if kind is isa.Mark:
            rows, columns = 1 << bundle_tokens, ceil_div(1 << bundle_steps, config.steps)
            parts = ceil_div(config.steps, 1 << bundle_steps)
        scan = _scan(
            view.start,
            rows=(ceil_div(tokens, rows), rows),
            columns=(ceil_div(chunks, columns), columns * view.chunk_stride),
            planes=(parts, 0),
            words=(layer.slices, view.group_stride),
            kernel_rows=(rows, 1),
            kernel_columns=(columns, view.chunk_stride),
        )
        scan = replace(scan, row_stride=rows, column_stride=columns, one_token=True)
        scan = replace(scan, height=tokens, width=chunks)
        rest |= {"bundle_tokens": bundle_tokens, "bundle_steps": bundle_steps}
        return kind(scan=scan, slices=layer.slices, ecp_threshold=threshold, **rest)

    if layer.key_threshold:
        yield read(isa.Mark, keys, layer.key_threshold)
    yield read(isa.Keys, keys, layer.key_threshold, token_chunks=chunks)
    yield read(isa.Values, values, layer.key_threshold, token_chunks=chunks)
    if layer.query_threshold:
        yield read(isa.Mark, queries, layer.query_threshold)

    drains = [_head_drain(config, steps, layer, ends)]
    if layer.sum_steps:  # the same sum for each chunk
        each = (ends.part(ends.tile._replace(chunks=one)) for one in pieces(ends.tile.chunks, 1))
        drains = [
            replace(_head_drain(config, steps, layer, one), fold=Fold.SUM, parts=chunks)
            for one in each
        ]
    for drain in drains:
        yield read(isa.Attend, queries, layer.query_threshold, token_chunks=chunks, drain=drain)


def multiply(
    config: Config, steps: int, layer: Multiplying, sources: Sequence[View], ends: Ends
) -> Iterator[isa.Compute]:
    """Some queries of one head. The spike generator joins the bit planes, and adds the blocks."""
    (spikes, numbers, identity), tile, slices = sources, ends.tile, layer.slices
    chunks, queries, held = len(tile.chunks), len(tile.rows) * len(tile.columns), 0
    identity = identity._replace(chunk_stride=0)

    def read(
        kind: type[isa.ByToken], view: View, cell: int, count: int, **rest: Any
    ) -> isa.Compute:
        loops = {"columns": (chunks, view.chunk_stride), "words": (slices, view.group_stride)}
        scan = _scan(view.start + cell, rows=(count, 1), **loops)
        scan = replace(
            scan, row_stride=1, column_stride=1, one_token=True, height=count, width=chunks
        )
        return kind(scan=scan, slices=slices, token_chunks=chunks, **rest)

    blocks, mixes = layer.blocks, layer.over_tokens
    of_numbers, of_identity = (isa.Values, isa.Keys) if mixes else (isa.Keys, isa.Values)
    if not mixes:
        blocks = [blocks[tile.groups.start // slices % len(blocks)]]
    drain = _head_drain(config, steps, layer, ends)
    passes = product(range(numbers.tensor.planes), enumerate(blocks))
    for index, (plane, (number, block)) in enumerate(passes):
        if held != len(block):
            yield read(of_identity, identity, 0, held := len(block))
        yield read(of_numbers, numbers, plane * numbers.plane_stride + block.start, held)
        joining = replace(
            drain,
            signed=numbers.tensor.signed and plane == 0,
            resume=index > 0,
            new_plane=index > 0 and number == 0,
            suspend=index < layer.passes - 1,
        )
        yield read(
            isa.Attend, spikes, number * slices * spikes.group_stride, queries, drain=joining
        )


def _head_drain(config: Config, steps: int, layer: Attending, ends: Ends) -> isa.Drain:
    def strides(view: View) -> tuple[int, ...]:
        return view.row_stride, 1, view.group_stride, view.chunk_stride

    tile = ends.tile
    counts = (len(tile.rows), len(tile.columns), layer.slices, len(tile.chunks))
    return replace(_drain(config, steps, layer, counts, ends, strides), shared_scale=True)


def score(config: Config, steps: int, layer: Scoring, logits: View, ends: Ends) -> isa.Score:
    rows, columns = len(ends.tile.rows), len(ends.tile.columns)
    scan = _scan(
        logits.start,
        rows=(rows, logits.row_stride),
        columns=(columns, 1),
        chunks=(logits.tensor.chunks, logits.chunk_stride),
        words=(logits.tensor.groups, logits.group_stride),
    )
    drain = _drain(config, steps, layer, (1, rows, columns, 1), ends, _by_token)
    return isa.Score(
        scan=scan,
        drain=drain,
        chunks=scan.chunks,
        class_groups=scan.words,
        logit_steps=drain.last_steps,
        classes=layer.classes,
    )


def rank(scores: View, keep: int) -> isa.Rank:
    tokens = scores.tile.positions
    return isa.Rank(scan=_scan(scores.start, rows=(tokens, 1)), tokens=tokens, keep=keep)


def gather(config: Config, steps: int, layer: Gathering, source: View, ends: Ends) -> isa.Gather:
    tensor, groups = source.tensor, len(ends.tile.groups)
    scan = _scan(
        source.start,
        groups=(groups, source.group_stride),
        rows=(tensor.height * tensor.width, 1),
        chunks=(len(ends.tile.chunks), source.chunk_stride),
    )
    counts = (groups, 1, layer.output.width, scan.chunks)
    drain = _drain(config, steps, layer, counts, ends, _by_token)
    return isa.Gather(scan=scan, drain=drain, tokens=scan.rows, chunks=scan.chunks, rest=layer.rest)


def _steps_in(config: Config, steps: int, layer: Layer, tile: Tile) -> int:
    """Of all `steps`, those that a tile of the layer's output spans."""
    if tile.chunks.stop < layer.output.chunks:
        return len(tile.chunks) * config.steps
    return steps - tile.chunks.start * config.steps


def _by_token(view: View) -> tuple[int, ...]:
    return view.group_stride, view.row_stride, 1, view.chunk_stride


def _scan(start: int, **loops: tuple[int, int]) -> isa.Scan:
    """From the count and the stride of each loop that runs more than once. None is padded."""
    counts, strides = zip(*(loops.get(name, (1, 0)) for name in isa.SCAN_LOOPS), strict=True)
    named: dict[str, Any] = dict(zip(isa.SCAN_LOOPS, counts, strict=True))
    return isa.Scan(path=isa.ScanPath.of(start, counts, strides), height=1, width=1, **named)


def _drain(
    config: Config,
    steps: int,
    layer: Layer,
    counts: Sequence[int],
    ends: Ends,
    strides: Callable[[View], Sequence[int]],
) -> isa.Drain:
    groups, rows, columns, chunks = counts
    residual, stream, spikes = (
        isa.TilePath.of(view.start, counts, strides(view)) if view else isa.TilePath()
        for view in (ends.residual, ends.stream, ends.spikes)
    )
    neurons = layer.neurons_of(ends.tile.groups.start)
    return isa.Drain(
        groups=groups,
        rows=rows,
        columns=columns,
        chunks=chunks,
        last_steps=(_steps_in(config, steps, layer, ends.tile) - 1) % config.steps + 1,
        scale_group=ends.scale_group,
        residual=residual,
        stream=stream,
        spikes=spikes,
        neurons=replace(neurons, continued=layer.remembers and ends.tile.chunks.start > 0),
    )
