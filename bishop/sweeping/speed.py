"""The steps that compile a quantized network for a target, and count its cycles or its energy."""

import json
from collections import Counter
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bishop.sweeping.axes import Values
from bishop.sweeping.entries import EnergyEntry
from bishop.sweeping.networks import Quantized
from bishop.sweeping.results import ENERGY, ESTIMATE, SIMULATION, sourced
from bishop.sweeping.steps import Blob, Makers, Step
from bishop_fpga import tools
from bishop_fpga.asic import Technology
from bishop_fpga.asic.sram import PINS_FILE
from bishop_fpga.boards import Target
from bishop_hw.config import Config
from bishop_hw.toml_files import naming
from bishop_sim.backends import Rtl
from bishop_sim.energy import Meter
from bishop_sim.program import for_board, timeline_of
from bishop_sw.compiler import Program, compile_graph

_ESTIMATOR = Makers(
    (
        *(__name__, "bishop.sweeping.networks"),
        *("bishop_hw", "bishop_sw", "bishop_sim", "bishop_fpga"),
    ),
    ("amaranth",),
)
_SIMULATOR = replace(_ESTIMATOR, programs=("verilator",))

# Steps come in the order of their networks, so a worker's last one is mostly its next.
_opened = lru_cache(maxsize=1)(Quantized)


class Cells(NamedTuple):
    """An [energy] table, with the contents of its files, each under its name."""

    liberty: tuple[str, Blob]
    sram: tuple[tuple[str, Blob], ...]
    clock_mhz: float | None
    dram_pj_per_byte: float

    @staticmethod
    def read(entry: EnergyEntry) -> "Cells":
        def contents(path: Path) -> tuple[str, Blob]:
            return path.name, Blob.of(path.read_bytes())

        with naming("'energy.liberty' and 'energy.sram'" if entry.sram else "'energy.liberty'"):
            Technology.load(entry.liberty, entry.sram)
        patterns = ("*.lib", "*.lib.gz", PINS_FILE)
        macros = [path for each in patterns for path in entry.sram.glob(each)] if entry.sram else []
        sram = tuple(map(contents, sorted(macros)))
        return Cells(contents(entry.liberty), sram, entry.clock_mhz, entry.dram_pj_per_byte)


def cycles_step(network: Step, target: Target, options: Values, *, simulated: bool) -> Step:
    function, makers = (_simulate, _SIMULATOR) if simulated else (_estimate, _ESTIMATOR)
    portable = Target(target.config, target.board and replace(target.board, platform=None))
    return Step(function, makers, network, target=portable, **_compiling(options))


def energy_step(network: Step, config: Config, options: Values, cells: Cells) -> Step:
    makers = replace(_SIMULATOR, programs=("verilator", "yosys", "sta"))
    return Step(_energy, makers, network, config=config, cells=cells, **_compiling(options))


def _compiling(options: Values) -> Values:
    return {"batch": options.get("batch", 1), "threshold": options.get("threshold")}


def _compiled(network: Quantized, target: Target, **options: Any) -> Program:
    program = compile_graph(network.graph, target.config, network.activity, **options)
    return for_board(program, target.board)


def _inputs(network: Quantized, batch: int) -> NDArray[np.uint8]:
    """A short batch costs a whole one, so the first inputs fill it."""
    count = len(network.inputs)
    return network.inputs[np.resize(np.arange(count), -(-count // batch) * batch)]


def _estimate(data: bytes, *, target: Target, **options: Any) -> bytes:
    program = _compiled(_opened(data), target, **options)
    layers = timeline_of(program).per_sample(program)
    return _speed(ESTIMATE, target, cycles=sum(layers.values()), layers=layers)


def _simulate(data: bytes, *, target: Target, **options: Any) -> bytes:
    network = _opened(data)
    program = _compiled(network, target, **options)
    inputs, sums, layers = _inputs(network, program.batch), Counter[str](), Counter[str]()
    for result, comparison in Rtl(layers=True).compared(program, inputs):
        comparison.check()
        total = result.total
        for layer in result.layers or []:
            layers[layer.name] += layer.cycles
        sums.update(
            cycles=total.cycles,
            core_cycles=total.busy["either_core"],
            **{f"{unit}_cycles": total.busy[unit] for unit in ("dense", "sparse", "attention")},
            dense_adds=total.dense_adds,
            sparse_adds=total.sparse_adds,
            bytes_moved=total.bytes_read + total.bytes_written,
        )

    def means(counts: Counter[str]) -> dict[str, int]:
        return {name: round(count / len(inputs)) for name, count in counts.items()}

    return _speed(SIMULATION, target, **means(sums), layers=means(layers))


def _speed(source: str, target: Target, **figures: Any) -> bytes:
    if target.board:
        figures["samples_per_second"] = target.board.clock_mhz * 1e6 / figures["cycles"]
    return json.dumps(sourced(source, **figures)).encode()


def _energy(data: bytes, *, config: Config, cells: Cells, **options: Any) -> bytes:
    network = _opened(data)
    program = _compiled(network, Target(config, None), **options)
    inputs = _inputs(network, program.batch)
    energy = _meter(config, cells).measure(program, inputs, cells.dram_pj_per_byte)
    figures = {name: getattr(energy, name) for name in ENERGY}
    return json.dumps(sourced(ESTIMATE, **figures)).encode()


@lru_cache(maxsize=1)
def _meter(config: Config, cells: Cells) -> Meter:
    with tools.scratch_folder() as home, tools.scratch_folder() as sram:
        liberty = home / cells.liberty[0]
        liberty.write_bytes(cells.liberty[1].data)
        for name, file in cells.sram:
            (sram / name).write_bytes(file.data)
        return Meter(
            config, Technology.load(liberty, sram if cells.sram else None), cells.clock_mhz
        )
