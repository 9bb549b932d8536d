"""The three things that run a program. Each maps batches of samples to their runs, lazily."""

from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from math import prod
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from bishop_fpga import tools
from bishop_fpga.boards import Board
from bishop_fpga.driver import Driver, Upload
from bishop_hw.errors import InputError
from bishop_hw.executable import Outcome
from bishop_sim.board import run_on_board, simulated_board
from bishop_sim.monitor import Retired, collect_spikes, read_run
from bishop_sim.profile import LayerProfile, profile, summarise
from bishop_sim.program import board_of, is_duplex
from bishop_sim.system.fast import simulate
from bishop_sw.compiler import Program
from bishop_sw.graph import golden

SIMULATED_PORT = "sim"
_SIMULATED_TIMEOUT_S = 30
_RUNS_PER_BOARD_SIMULATION = 16

Samples = NDArray[np.uint8]
Spikes = dict[str, NDArray[np.uint8]]
Runs = Generator["Run", None, None]


@dataclass(frozen=True)
class Run:
    """What one batch gave. The arrays may have rows beyond its samples."""

    logits: NDArray[np.int64]
    """The accelerator's, before any PAFS head."""
    readouts: tuple[NDArray[np.int64], ...]
    spikes: Spikes | None = None
    total: LayerProfile | None = None
    layers: list[LayerProfile] | None = None
    upload: Upload | None = None
    retired: list[Retired] | None = None
    """The monitor's log of each compute instruction, if `spikes` or `layers` needed it."""


def golden_batch(program: Program) -> int:
    """Enough samples to repay setting up the golden model, and few enough to keep all tensors."""
    values = program.graph.steps * sum(prod(node.shape) for node in program.graph.nodes)
    return min(max((1 << 26) // values, 1), 256)


def on_golden(program: Program, batches: Iterator[Samples], spikes: bool) -> Runs:
    for samples in batches:
        evaluation = golden.evaluate(program.graph, samples, keep=spikes)
        kept = {
            name: evaluation.tensors[name].astype(np.uint8) for name in program.places if spikes
        }
        yield Run(evaluation.logits, evaluation.readouts, kept or None)


def on_rtl(program: Program, batches: Iterator[Samples], spikes: bool, layers: bool) -> Runs:
    """On the program's board, with its memory controller, or else on the config's plain memory."""

    def read(outcome: Outcome, log: TextIO | None) -> Run:
        retired = read_run(log) if log else []
        return replace(
            _run_of(program, outcome),
            spikes=collect_spikes(program, retired) if spikes else None,
            layers=profile(program, retired, outcome.counters, duplex=duplex) if layers else None,
            retired=retired or None,
        )

    inputs, duplex = map(program.pack, batches), is_duplex(program)
    with tools.scratch_folder() as folder, ExitStack() as stack:
        monitor = folder / "monitor" if spikes or layers else None
        if board := board_of(program):
            while some := list(islice(inputs, _RUNS_PER_BOARD_SIMULATION)):
                outcomes = run_on_board(board, program.executable, some, monitor)
                log = stack.enter_context(monitor.open()) if monitor else None
                yield from (read(outcome, log) for outcome in outcomes)
                stack.close()
        else:
            simulation = stack.enter_context(simulate(program.executable, monitor=monitor))
            log = stack.enter_context(monitor.open()) if monitor else None
            yield from (read(simulation.run(data), log) for data in inputs)


def on_board(program: Program, batches: Iterator[Samples], spikes: bool, port: str) -> Runs:
    """A board does not send its spikes, so those are the golden model's."""
    with connect(program, port) as driver:
        upload = driver.load(program.executable)
        for samples in batches:
            run = _run_of(program, driver.run(program.pack(samples)))
            kept = next(on_golden(program, iter([samples]), True)).spikes if spikes else None
            yield replace(run, spikes=kept, upload=upload)


@contextmanager
def connect(program: Program, port: str) -> Iterator[Driver]:
    """The driver of the board on a serial port, or of the program's board in simulation."""
    board = board_of(program)
    if port != SIMULATED_PORT:
        with Driver.open(port, board.baud if board else Board.baud) as driver:
            yield driver
    elif board:
        with simulated_board(board) as terminal:
            with Driver.open(terminal, board.baud, _SIMULATED_TIMEOUT_S) as driver:
                yield driver
    else:
        raise InputError("The program names no board to simulate. Compile it with --board.")


def _run_of(program: Program, outcome: Outcome) -> Run:
    total = summarise("total", program.config, outcome.counters, duplex=is_duplex(program))
    return Run(program.unpack(outcome.output), program.unpack_readouts(outcome.output), total=total)
