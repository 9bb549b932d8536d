"""Searches for the config on which a graph runs fastest, among those that fit a board.

A closed formula ranks every shape of array. The best few that fit get the block RAM that is left
as buffers, and are compiled and timed. The winner then trades RAM between its buffers.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import permutations, product
from math import comb, prod

from bishop_fpga.boards import Board
from bishop_fpga.estimate import board_area, shortages
from bishop_fpga.flow import Area
from bishop_hw.config import Config
from bishop_hw.errors import CheckError, InputError
from bishop_hw.progress import Progress
from bishop_sim.estimate.memory import Memory
from bishop_sim.estimate.timeline import estimate_cycles
from bishop_sw.compiler import compile_graph
from bishop_sw.compiler.activity import ASSUMED_DENSITY
from bishop_sw.compiler.channels import Values
from bishop_sw.compiler.limits import within_limits
from bishop_sw.compiler.tensors import ceil_div
from bishop_sw.graph import nodes
from bishop_sw.graph.check import number_bounds
from bishop_sw.graph.nodes import Graph

ROUTABLE = 0.75
"""The share of the LUTs and flip-flops that a proposal may fill. The 25F routes at that."""
_FINALISTS_PER_WIDTH = 2
_BUFFERS = ("weight_kib", "spike_kib", "stream_kib")
_SIZES_KIB = sorted({n << shift for n in (2, 3) for shift in range(10)})
_LEAST_BUFFERS = dict.fromkeys(_BUFFERS, 4)


def propose(graph: Graph, board: Board, inputs: Values | float, batch: int) -> tuple[Config, int]:
    """The fastest config found, the board's own included, and its cycles for a run."""
    timed: dict[Config, int] = {}
    with Progress(desc="Trying configs", unit="config") as bar:

        def fastest(configs: list[Config]) -> Config | None:
            for config in configs:
                if config not in timed and _fits(board, config):
                    with suppress(InputError):
                        program = compile_graph(graph, config, inputs, batch=batch)
                        timed[config] = estimate_cycles(program, Memory.of(config, board)).cycles
                    bar.update()
            return min(timed, key=timed.__getitem__, default=None)

        density = inputs if isinstance(inputs, float) else ASSUMED_DENSITY
        finalists = [_filled(board, each) for each in _finalists(graph, board, density)]
        if best := fastest([board.config, *finalists]):
            best = fastest([*_trades(board, best)])
    if best is None:
        raise CheckError(
            f"No config was found that fits {board.name} and runs the model. Use 4-bit weights, a "
            "smaller model, or a board with more memory."
        )
    return best, timed[best]


def _fits(board: Board, config: Config) -> bool:
    trial = replace(board, config=config)
    area, device = sum(board_area(trial).values(), Area()), board.device
    roomy = area.luts <= ROUTABLE * device.luts and area.ffs <= ROUTABLE * device.ffs
    return (roomy or config == board.config) and not shortages(trial)


def _finalists(graph: Graph, board: Board, density: float) -> Iterator[Config]:
    found = Counter[int]()
    for shape in sorted(_shapes(graph, board), key=lambda s: _rough_cycles(graph, s, density)):
        if found[shape.channels] < _FINALISTS_PER_WIDTH and _fits(board, shape):
            found[shape.channels] += 1
            yield shape


def _shapes(graph: Graph, board: Board) -> Iterator[Config]:
    kinds = {type(node) for node in graph.nodes}
    units = {"max_tokens": 16 * (nodes.Gather in kinds), "dsp_rows": 0}
    units |= {
        "column_bits": graph.precision.weight_bits,
        "pool_words": 128 * (nodes.MaxPool in kinds),
    }
    limits = {"max_keys": 16, "attention_words": 16, "max_head_width": 32, "sum_bits": 22}
    attends = kinds & {nodes.Attention, nodes.Product}
    lanes, keys = (0, 1, 2, 4, 8, 16), (1, 2, 4) if attends else (0,)
    for steps, channels, attention_keys in product((2, 4, 8), (8, 16, 32), keys):
        sizes = {"steps": steps, "channels": channels, "attention_keys": attention_keys}
        least = {"tokens": 1, "dense_lanes": 1, "sparse_lanes": 0, "neuron_channels": 1}
        try:
            base = replace(board.config, **sizes | least | units | limits | _LEAST_BUFFERS)
            base = within_limits(graph, base)
        except InputError:
            continue
        for values in product((1, 2, 4), lanes, lanes, (1, 2, 4)):
            with suppress(InputError):
                yield replace(base, **dict(zip(least, values, strict=True)))


def _rough_cycles(graph: Graph, c: Config, density: float) -> float:
    """As if memory took no time."""
    word_cycles = _word_cycles(c.rows, c.channels, c.dense_lanes, c.sparse_lanes, density)
    total = 0.0
    for node in graph.nodes[1:]:
        channels, height, width = node.shape
        groups = ceil_div(channels, c.channels)
        if isinstance(node, nodes.Conv):
            tokens = c.tokens if node.stride[1] == 1 else 1
            words = ceil_div(node.weight.shape[1], c.channels) * prod(node.weight.shape[2:])
            tile = max(words * word_cycles / min(c.tile_groups, groups), c.tokens * c.beats)
            total += groups * height * ceil_div(width, tokens) * tile
        elif isinstance(node, nodes.Attention):
            groups = node.heads * ceil_div(channels // node.heads, c.channels)
            total += groups * height * width * max(height * width / c.attention_keys, c.beats)
        elif isinstance(node, nodes.Product):
            words = ceil_div(graph.by_name[node.sources[1]].shape.channels, c.channels)
            keys = prod(graph.by_name[node.sources[1]].shape[1:])
            planes = max(map(abs, number_bounds(graph, node))).bit_length()
            total += planes * words * height * width * max(keys / c.attention_keys, c.beats)
        elif isinstance(node, nodes.MaxPool | nodes.SumPool) and not (
            isinstance(node, nodes.MaxPool) and node.stride == (2, 2)  # the pooler's
        ):
            total += groups * height * width * prod(node.kernel) * c.beats
    return total * ceil_div(graph.steps, c.steps)


@cache
def _word_cycles(rows: int, channels: int, dense: int, sparse: int, density: float) -> float:
    """With independent spikes, lanes that are a fifth idle, and the best whole threshold."""
    chances = [comb(rows, k) * density**k * (1 - density) ** (rows - k) for k in range(rows + 1)]
    thresholds = range(rows + 1) if dense and sparse else [0 if dense else rows]
    busiest = min(
        max(
            sum(chances[threshold + 1 :]) / (dense or 1),
            sum(k * chances[k] for k in range(threshold + 1)) / (sparse or 1),
        )
        for threshold in thresholds
    )
    return max(1.25 * channels * busiest, 1)


def _filled(board: Board, config: Config, growing: tuple[str, ...] = _BUFFERS) -> Config:
    """With the buffers `growing` made larger in turn, for as long as the design fits."""
    while growing:
        name = min(growing, key=lambda name: getattr(config, name))
        larger = _resized(config, name, 1)
        if larger and _fits(board, larger):
            config = larger
        else:
            growing = tuple(each for each in growing if each != name)
    return config


def _trades(board: Board, config: Config) -> Iterator[Config]:
    for giver, taker in permutations(_BUFFERS, 2):
        if smaller := _resized(config, giver, -2):
            yield _filled(board, smaller, (taker,))


def _resized(config: Config, name: str, steps: int) -> Config | None:
    place = sum(size < getattr(config, name) for size in _SIZES_KIB) + steps
    with suppress(InputError):
        if 0 <= place < len(_SIZES_KIB):
            return replace(config, **{name: _SIZES_KIB[place]})
    return None
