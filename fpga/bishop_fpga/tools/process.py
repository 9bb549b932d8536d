"""Runs a tool with a log and a time limit, and leaves none of its processes behind."""

import os
import re
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from bishop_fpga.tools.folders import keep_log, scratch_folder
from bishop_hw.errors import NO_MEMORY, ToolError, memory_remedy

POLL_SECONDS = 0.5
_ERROR_LINE = re.compile(r"%Error|\bERROR\b|\b[Ee]rror:|undefined reference|cannot find")


class TimeLimitError(ToolError):
    """A tool was stopped because its time was up."""


@dataclass(frozen=True)
class Tool:
    """A program that can be run. `origin` is "system", "conda-forge", "YoWASP" or "built"."""

    name: str
    version: str
    origin: str
    command: tuple[str, ...]
    environment: Mapping[str, str] = field(default_factory=dict)
    location: str | None = None
    """Its program, or the folder of its Python package."""

    def run(
        self,
        arguments: Sequence[str],
        *,
        cwd: Path,
        log: Path,
        time_limit: float | None = None,
        check: bool = True,
        on_poll: Callable[[], object] | None = None,
    ) -> int:
        """Run to the end, appending all output to `log`, and return the exit status.

        `time_limit` is in seconds. `on_poll` is called twice a second, for progress bars. With
        `check`, a failure raises a ToolError that quotes the log.
        """
        deadline = None if time_limit is None else time.monotonic() + time_limit
        with log.open("ab") as output, scratch_folder() as temporary, _process_group() as group:
            try:
                process = subprocess.Popen(
                    [*self.command, *arguments],
                    cwd=cwd,
                    env={**os.environ, **self.environment, "TMPDIR": str(temporary)},
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    process_group=group,
                )
            except OSError as error:
                raise ToolError(
                    f"Cannot start {self.name}: {error.strerror}. Run `bishop doctor --install`."
                ) from error
            try:
                status = _wait(process, deadline, on_poll)
            finally:
                process.kill()
                process.wait()
        if status is None:
            raise TimeLimitError(
                f"{self.name} was stopped at its time limit. Raise the limit. "
                f"Its log is {keep_log(log)}."
            )
        if check and status:
            raise self.failure(status, log)
        return status

    def failure(self, status: int, log: Path) -> ToolError:
        """The error for a run that ended with `status`."""
        lines = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()
        telling = [line for line in lines if _ERROR_LINE.search(line)][:5] or lines[-5:]
        ending = f"failed with status {status}"
        if status < 0:
            hint = ", perhaps for lack of memory" if -status == signal.SIGKILL else ""
            ending = f"died ({signal.strsignal(-status)}){hint}"
        if any(map(NO_MEMORY.search, lines[-50:])):
            ending = f"ran out of memory. {memory_remedy().removesuffix('.')}"
        quote = "".join(f"  {line[:300]}\n" for line in telling)
        return ToolError(f"{self.name} {ending}.\n{quote}Its log is {keep_log(log)}.")


def _wait(
    process: subprocess.Popen[bytes], deadline: float | None, on_poll: Callable[[], object] | None
) -> int | None:
    """The exit status, or None once the deadline has passed."""
    while deadline is None or time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            return process.wait(POLL_SECONDS)
        if on_poll:
            on_poll()
    return None


@contextmanager
def _process_group() -> Iterator[int]:
    """A process group that is killed when the block ends, or when this process does.

    Its leader is a shell that waits on a pipe from us. The pipe closes however we die, even by
    SIGKILL, and the shell then kills its own group.
    """
    with subprocess.Popen(
        ["/bin/sh", "-c", "read -r _; kill -s KILL 0"], stdin=subprocess.PIPE, process_group=0
    ) as leader:
        try:
            yield leader.pid
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(leader.pid, signal.SIGKILL)
