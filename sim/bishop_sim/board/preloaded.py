"""The fast way to run on a simulated board: the memory is filled and read directly."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from amaranth.lib import wiring

from bishop_fpga.boards import Board
from bishop_fpga.driver import Driver
from bishop_fpga.link.host import Link
from bishop_hw.executable import Executable, Outcome
from bishop_hw.progress import Progress
from bishop_sim.board.simulator import Simulator


class _PreloadingLink(Link):
    """Registers go through the simulated UART; memory, which would take hours, goes around it."""

    port: Simulator

    def write_memory(self, address: int, data: bytes) -> None:
        self.port.poke(address, data)

    def read_memory(self, address: int, size: int) -> bytes:
        # Like a read through the link, wait for the writes that the controller has queued.
        super().read_memory(address, 1)
        return self.port.peek(address, size)


def run_on_board(
    board: Board,
    executable: Executable,
    inputs: Sequence[bytes],
    monitor: Path | None = None,
    *,
    accelerator: wiring.Component | None = None,
) -> list[Outcome]:
    """Run each input on the RTL of `board`, with its memory controller and chip model.

    `monitor` is a file for the log of the accelerator's probe. `accelerator` replaces the board's.
    """
    with closing(Simulator(board, accelerator, monitor)) as simulator:
        driver = Driver(_PreloadingLink(simulator))
        driver.load(executable)
        return [driver.run(data) for data in Progress(inputs, desc="Simulating")]
