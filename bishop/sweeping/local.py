"""Workers on this machine.

The standard library's pool will not do: one death fails all its tasks, its workers run the user's
main script again, and they outlive a parent that is killed.
"""

import logging
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path

from bishop.sweeping.steps import Failure, Outcome, Step, Workers, perform
from bishop_fpga import tools

# Our path goes as arguments. In PYTHONPATH it would reach the Python that Verilator's build runs.
_START = f"""import sys
sys.path[:] = sys.argv[2:]
from {__name__} import serve
serve(int(sys.argv[1]))"""


@contextmanager
def local_workers(jobs: int) -> Iterator[Workers]:
    """Up to `jobs` processes, started as needed. They end with the block, or with this process."""
    with tools.scratch_folder() as folder:
        pool = _Pool(jobs, folder)
        try:
            yield pool
        finally:
            pool.close()


class _Worker:
    """It leads a process group, which its simulators join and Ctrl-C does not reach."""

    def __init__(self, temporary: Path) -> None:
        self.key: str | None = None
        self.connection, theirs = Pipe()
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, str(theirs.fileno()), *sys.path],
                env={"OMP_NUM_THREADS": "1", **os.environ, "TMPDIR": str(temporary)},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    def end(self) -> int:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.connection.close()
        self.process.communicate()
        return self.process.returncode


class _Pool:
    def __init__(self, jobs: int, temporary: Path) -> None:
        self._jobs, self._temporary = jobs, temporary
        self._workers: list[_Worker] = []

    def has_room(self) -> bool:
        return sum(worker.key is not None for worker in self._workers) < self._jobs

    def start(self, step: Step, packed: bytes) -> None:
        worker = next((each for each in self._workers if each.key is None), None)
        if worker is None:
            self._workers.append(worker := _Worker(self._temporary))
        worker.key = step.key
        with suppress(OSError):  # `finished` will find it dead
            worker.connection.send_bytes(packed)

    def finished(self, timeout: float) -> dict[str, Outcome]:
        ready = wait([worker.connection for worker in self._workers], timeout)
        ended: dict[str, Outcome] = {}
        for worker in [each for each in self._workers if each.connection in ready]:
            try:
                outcome = worker.connection.recv()
            except (EOFError, OSError):
                self._workers.remove(worker)
                outcome = _death(worker.end())
            if worker.key is not None:
                ended[worker.key], worker.key = outcome, None
        return ended

    def close(self) -> None:
        for worker in self._workers:
            worker.end()


def _death(status: int) -> Failure:
    cause = signal.strsignal(-status) if status < 0 else f"status {status}"
    return Failure(f"Its worker died ({cause}). If memory ran out, use fewer jobs.")


def serve(descriptor: int) -> None:
    """What a worker runs. Steps come over the pipe that has this descriptor."""

    def die_with_parent() -> None:
        os.read(0, 1)  # the pipe closes however the parent ends
        os.killpg(0, signal.SIGKILL)

    connection = Connection(descriptor)
    threading.Thread(target=die_with_parent, daemon=True).start()
    logging.basicConfig(format="warning: %(message)s")
    # Warnings still reach the terminal, and progress bars do not.
    with Path(os.devnull).open("w") as sys.stderr, suppress(EOFError, OSError):
        while True:
            connection.send(perform(connection.recv_bytes()))
