"""Reads what monitor.sv logged: the spikes and the counters of each compute instruction."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from importlib.resources import files
from typing import NamedTuple, TextIO

import numpy as np
from numpy.typing import NDArray

from bishop_hw import layouts
from bishop_hw.errors import CheckError
from bishop_hw.registers import Counter
from bishop_sw.compiler import Program
from bishop_sw.compiler.program import ORIGIN_FIELDS


def monitor_source() -> dict[str, str]:
    return {"monitor.sv": (files("bishop_sim") / "monitor.sv").read_text("utf-8")}


@dataclass
class Retired:
    """One compute instruction: the cells that it wrote, and the counters as it ended."""

    cells: dict[int, int] = field(default_factory=dict)
    counters: dict[Counter, int] = field(default_factory=dict)
    written_at: dict[int, int] = field(default_factory=dict)
    ended_at: int = 0
    """Like the cells' `written_at`, in cycles from the start of the simulation."""


class SpikeTile(NamedTuple):
    """Spikes that left the spike generator: `steps` x `channels` x `rows` x `columns` of `node`."""

    node: str
    sample: int
    steps: slice
    channels: NDArray[np.integer]
    rows: slice
    columns: slice
    spikes: NDArray[np.integer]
    cycle_of: Callable[[int, int, int, int], int]
    """When the spike at an index of `spikes` was written."""


def read_run(log: TextIO) -> list[Retired]:
    """The instructions of the next run in the log."""
    run, current = [], Retired()
    while line := log.readline():
        match line.split():
            case ["spikes", address, word, cycle]:
                current.cells[int(address, 16)] = int(word, 16)
                current.written_at[int(address, 16)] = int(cycle)
            case ["retire", packed, cycle]:
                totals = int(packed, 16).to_bytes(4 * len(Counter), "little")
                counts = np.frombuffer(totals, "<u4").tolist()
                current.counters = dict(zip(Counter, counts, strict=True))
                current.ended_at = int(cycle)
                run.append(current)
                current = Retired()
            case ["end"]:
                break
    return run


def spike_tiles(program: Program, run: list[Retired]) -> Iterator[SpikeTile]:
    """Every tile of every neuron layer, in the order in which the RTL made them."""
    if len(run) != len(program.origins):
        raise CheckError(f"The RTL ran {len(run)} of {len(program.origins)} compute instructions.")
    config, steps = program.config, program.graph.steps
    for retired, row in zip(run, program.origins.tolist(), strict=True):
        origin = dict(zip(ORIGIN_FIELDS, row, strict=True))
        node = program.layers[origin["layer"]].spikes
        if node is None or not origin["groups"]:
            continue
        shape = (origin["groups"], origin["chunks"], origin["rows"], origin["columns"])
        strides = (origin["group_stride"], origin["chunk_stride"], origin["row_stride"], 1)
        grid = origin["start"] + np.tensordot(strides, np.indices(shape), 1)
        addresses = grid.ravel().tolist()
        if retired.cells.keys() != set(addresses):
            raise CheckError(f"The RTL wrote the spikes of layer {node!r} to the wrong cells.")

        size = config.spike_word_bits // 8
        words = b"".join(retired.cells[address].to_bytes(size, "little") for address in addresses)
        cells = layouts.unpack_spikes(config, words).reshape(*shape, config.channels, config.steps)
        places = program.places[node] - origin["first_group"] * config.channels
        (channels,) = np.nonzero((places >= 0) & (places < origin["groups"] * config.channels))
        first_step = origin["first_chunk"] * config.steps
        spikes = layouts.from_cells(cells)[: steps - first_step, places[channels]]
        yield SpikeTile(
            node,
            origin["sample"],
            slice(first_step, first_step + len(spikes)),
            channels,
            slice(origin["first_row"], origin["first_row"] + origin["rows"]),
            slice(origin["first_column"], origin["first_column"] + origin["columns"]),
            spikes,
            partial(_cycle_of, retired, grid, places[channels] // config.channels, config.steps),
        )


def _cycle_of(
    retired: Retired,
    addresses: NDArray[np.integer],
    groups: NDArray[np.integer],
    steps: int,
    *at: int,
) -> int:
    step, channel, row, column = at
    return retired.written_at[addresses[groups[channel], step // steps, row, column]]


def collect_spikes(program: Program, run: list[Retired]) -> dict[str, NDArray[np.uint8]]:
    """By layer: batch x steps x channels x height x width. Zero where nothing needed a spike."""
    graph = program.graph
    tensors = {
        name: np.zeros((program.batch, graph.steps, *graph.by_name[name].shape), np.uint8)
        for name in program.places
    }
    for tile in spike_tiles(program, run):
        whole = tensors[tile.node][tile.sample]
        whole[tile.steps, tile.channels, tile.rows, tile.columns] = tile.spikes
    return tensors
