"""What runs a program: the golden model, RTL simulation, a simulated SoC and a board."""

import logging
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from math import prod
from pathlib import Path
from typing import ClassVar, Protocol, TextIO

import numpy as np
from numpy.typing import NDArray

from bishop_fpga import tools
from bishop_fpga.boards import Board
from bishop_fpga.driver import Driver, Upload
from bishop_hw.errors import CheckError, InputError
from bishop_hw.executable import Outcome
from bishop_hw.registers import Counter
from bishop_sim.board import run_on_board, simulated_board
from bishop_sim.compare import Comparison, compare_run
from bishop_sim.monitor import Retired, collect_spikes, read_run
from bishop_sim.profile import LayerProfile, profile, summarise
from bishop_sim.program import board_of, is_duplex
from bishop_sim.soc import run_in_soc
from bishop_sim.system.design import MemorySettings
from bishop_sim.system.fast import simulate
from bishop_sw.compiler import Program
from bishop_sw.graph import golden

logger = logging.getLogger(__name__)

SIMULATED_PORT = "sim"
_SIMULATED_TIMEOUT_S = 30
_RUNS_PER_BOARD_SIMULATION = 16

Samples = NDArray[np.uint8]


@dataclass(frozen=True, kw_only=True)
class Run:
    """What one batch gave. The arrays may have rows beyond its samples."""

    logits: NDArray[np.int64]
    """The accelerator's, before any PAFS head."""
    readouts: tuple[NDArray[np.int64], ...]
    spikes: dict[str, NDArray[np.uint8]] | None = None
    total: LayerProfile | None = None
    layers: list[LayerProfile] | None = None
    upload: Upload | None = None


@dataclass(frozen=True, kw_only=True)
class HardwareRun(Run):
    total: LayerProfile
    output: bytes
    counters: dict[Counter, int]
    retired: list[Retired] | None = None
    """The monitor's log of each compute instruction."""
    compared: int = 0
    """The values that `Rtl.checked` found to be the golden model's."""

    @staticmethod
    def of(program: Program, outcome: Outcome) -> "HardwareRun":
        return HardwareRun(
            logits=program.unpack(outcome.output),
            readouts=program.unpack_readouts(outcome.output),
            total=summarise("total", program, outcome.counters, duplex=is_duplex(program)),
            **vars(outcome),
        )


class Backend(Protocol):
    spikes_source: ClassVar[str] = "golden"

    def batch(self, program: Program) -> int:
        """The most samples in one run."""
        return program.batch

    def runs(self, program: Program, batches: Iterator[Samples]) -> Generator[Run, None, None]:
        """A run for each batch, as soon as it is ready. It may read ahead."""


@dataclass(frozen=True)
class Golden(Backend):
    spikes: bool = False

    def batch(self, program: Program) -> int:
        """Enough to repay setting up the golden model, and few enough to keep all tensors."""
        values = program.graph.steps * sum(prod(node.shape) for node in program.graph.nodes)
        return min(max((1 << 26) // values, 1), 256)

    def runs(self, program: Program, batches: Iterator[Samples]) -> Generator[Run, None, None]:
        for samples in batches:
            found = golden.evaluate(program.graph, samples, keep=self.spikes)
            kept = {n: found.tensors[n].astype(np.uint8) for n in program.places if self.spikes}
            yield Run(logits=found.logits, readouts=found.readouts, spikes=kept or None)


@dataclass(frozen=True, kw_only=True)
class Rtl(Backend):
    """On the program's board, with its memory controller, or else on the config's plain memory."""

    spikes_source = "rtl"
    spikes: bool = False
    layers: bool = False
    """Either of these turns the monitor on."""
    memory: MemorySettings | None = None
    """A plain memory, even if the program has a board."""
    simulator: Path | None = None

    def runs(
        self, program: Program, batches: Iterator[Samples]
    ) -> Generator[HardwareRun, None, None]:
        inputs, executable = map(program.pack, batches), program.executable
        with tools.scratch_folder() as folder, ExitStack() as stack:
            monitor = folder / "monitor" if self.spikes or self.layers else None
            if not self.memory and (board := board_of(program)):
                while some := list(islice(inputs, _RUNS_PER_BOARD_SIMULATION)):
                    outcomes = run_on_board(board, executable, some, monitor)
                    log = stack.enter_context(monitor.open()) if monitor else None
                    yield from (self._read(program, outcome, log) for outcome in outcomes)
                    stack.close()
            else:
                rtl = stack.enter_context(
                    simulate(executable, self.memory, monitor, self.simulator)
                )
                log = stack.enter_context(monitor.open()) if monitor else None
                yield from (self._read(program, rtl.run(data), log) for data in inputs)

    def compared(
        self, program: Program, samples: Samples
    ) -> Generator[tuple[HardwareRun, Comparison], None, None]:
        """Each run against the golden model's: its outputs, and with the monitor every spike."""
        starts = range(0, len(samples), program.batch)
        batches = [samples[start : start + program.batch] for start in starts]
        with closing(self.runs(program, iter(batches))) as runs:
            for start, batch, run in zip(starts, batches, runs, strict=True):
                yield run, compare_run(program, batch, start, run.output, run.retired)

    def checked(self, program: Program, samples: Samples) -> list[HardwareRun]:
        """As `compared`, but a mismatch raises a CheckError."""
        runs = []
        with closing(self.compared(program, samples)) as pairs:
            for run, comparison in pairs:
                comparison.check()
                runs.append(replace(run, compared=comparison.compared))
        return runs

    def _read(self, program: Program, outcome: Outcome, log: TextIO | None) -> HardwareRun:
        run = HardwareRun.of(program, outcome)
        if log is None:
            return run
        retired, duplex = read_run(log), is_duplex(program)
        return replace(
            run,
            retired=retired,
            spikes=collect_spikes(program, retired) if self.spikes else None,
            layers=profile(program, retired, run.counters, duplex=duplex) if self.layers else None,
        )


@dataclass(frozen=True)
class InSoc(Backend):
    """The IP core in a simulated LiteX SoC, driven by firmware."""

    def runs(
        self, program: Program, batches: Iterator[Samples]
    ) -> Generator[HardwareRun, None, None]:
        while some := list(islice(batches, _RUNS_PER_BOARD_SIMULATION)):
            for run in run_in_soc(program, np.concatenate(some)):
                yield HardwareRun.of(program, run.outcome)


@dataclass(frozen=True)
class OnBoard(Backend):
    """A board on a serial port, or the program's board in simulation."""

    port: str
    spikes: bool = False
    """A board does not send its spikes, so these are the golden model's."""

    def runs(self, program: Program, batches: Iterator[Samples]) -> Generator[Run, None, None]:
        if self.spikes:
            logger.warning(
                "A board sends only its outputs, so these spikes are the golden model's. The rtl "
                "backend gives the hardware's own."
            )
        with self.connect(program) as driver:
            upload = driver.load(program.executable)
            for samples in batches:
                run = HardwareRun.of(program, driver.run(program.pack(samples)))
                twin = next(Golden(True).runs(program, iter([samples]))) if self.spikes else run
                if (run.logits[: len(samples)] != twin.logits[: len(samples)]).any():
                    raise CheckError(
                        "The board's logits differ from the golden model's, so its spikes do too. "
                        "Run `bishop selftest`."
                    )
                yield replace(run, spikes=twin.spikes, upload=upload)

    @contextmanager
    def connect(self, program: Program) -> Iterator[Driver]:
        board = board_of(program)
        if self.port != SIMULATED_PORT:
            with Driver.open(self.port, board.baud if board else Board.baud) as driver:
                yield driver
        elif board:
            with simulated_board(board) as terminal:
                with Driver.open(terminal, board.baud, _SIMULATED_TIMEOUT_S) as driver:
                    yield driver
        else:
            raise InputError("The program names no board to simulate. Compile it with --board.")
