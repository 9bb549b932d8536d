"""The standard streams of a command: notices, signs of life, and streams that cannot be written."""

import io
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from typing import TextIO

from tqdm import tqdm

from bishop_hw.errors import BishopError

logger = logging.getLogger(__name__)

SILENT_SECONDS = 15.0
_LOGGERS = ("bishop", "bishop_hw", "bishop_sw", "bishop_sim", "bishop_fpga")


class StdoutError(BishopError):
    def __init__(self, reason: str | None) -> None:
        super().__init__(f"Cannot write to stdout: {reason}. Send it to another place.")


@contextmanager
def writing_stdout() -> Iterator[None]:
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        _abandon(sys.stdout)
        closed = isinstance(error, BrokenPipeError)
        raise StdoutError("its reader has closed it" if closed else error.strerror) from error


def tell(line: str) -> None:
    """Write to stderr without tearing a progress bar. The work goes on if nobody can hear."""
    try:
        tqdm.write(line, sys.stderr)
        sys.stderr.flush()
    except OSError:
        _abandon(sys.stderr)


@contextmanager
def notices() -> Iterator[None]:
    """Shows what the packages log. In a log file, a long silence gets a line too."""
    handler, ended = _Notices(), threading.Event()
    with ExitStack() as stack:
        stack.enter_context(redirect_stderr(sys.stderr or io.StringIO()))
        for each in map(logging.getLogger, _LOGGERS):
            stack.callback(each.setLevel, each.level)
            stack.callback(each.removeHandler, handler)
            each.setLevel(logging.INFO)
            each.addHandler(handler)
        if not sys.stderr.isatty():
            with suppress(RuntimeError):  # there is no memory for a thread, as the work will find
                threading.Thread(target=handler.break_silences, args=[ended], daemon=True).start()
        stack.callback(ended.set)
        yield


class _Notices(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self._began = self._spoke = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        self._spoke = time.monotonic()
        tell(f"{'warning: ' if record.levelno >= logging.WARNING else ''}{record.getMessage()}")

    def break_silences(self, ended: threading.Event) -> None:
        while not ended.wait(SILENT_SECONDS / 10):
            if (now := time.monotonic()) > self._spoke + SILENT_SECONDS:
                logger.info("Still working [%s]", tqdm.format_interval(now - self._began))


def _abandon(stream: TextIO) -> None:
    """Python flushes it once more as it exits, and would fail again."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), stream.fileno())
