"""The command line. A command imports what it needs when it runs, so that `--help` is quick."""

import argparse
import contextlib
import io
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib import metadata
from typing import Any, NoReturn

from bishop.cli import (
    chips,
    compare,
    console,
    demo,
    estimate,
    hardware,
    models,
    options,
    probe,
    programs,
    pruning,
    report,
    robustify,
    running,
    sweep,
    verifying,
)
from bishop.cli.output import Output
from bishop_hw.errors import BishopError, CheckError, InputError, out_of_memory

INTERRUPTED = 128 + signal.SIGINT


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.")

    def _print_message(self, message: str, file: Any = None) -> None:
        """argparse's own passes over a stdout that is full."""
        with console.writing_stdout():
            sys.stdout.write(message)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="bishop",
        description="From a trained spiking transformer to verified Verilog and an FPGA bitstream.",
        epilog="Start with `bishop demo`. Exits 0 on success, 1 if a check fails, 2 on bad input.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=metadata.version("bishop-rtl"))
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    software = (demo, models, pruning, robustify, probe, programs, running, verifying)
    for group in (*software, estimate, hardware, chips, compare, sweep, report):
        group.register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    argv = sys.argv[1:] if argv is None else argv
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for file names
    with console.notices():
        try:
            with _termination_as_interrupt(), Output("--json" in argv) as out:
                return _execute(argv, out)
        except KeyboardInterrupt:
            console.tell("bishop: interrupted.")
            return INTERRUPTED
        except console.StdoutError as error:
            console.tell(f"bishop: {error}")
            return error.exit_code


def _execute(argv: Sequence[str], out: Output) -> int:
    if sys.stdout is None:
        raise console.StdoutError("it is closed")
    try:
        args = build_parser().parse_args(argv)
        with options.guarding(args):
            args.command(args, out)
    except SystemExit:  # after --help or --version, and in a trainer that does not lead
        return 0
    except console.StdoutError:
        raise
    except Exception as error:
        if shortage := out_of_memory(error):
            return _fail(shortage, out)
        if isinstance(error, OSError):
            return _fail(
                BishopError(f"{error}. Check the path, its permissions and free space."), out
            )
        if isinstance(error, BishopError):
            return _fail(error, out)
        raise
    out.finish()
    return 0


def _fail(error: BishopError, out: Output) -> int:
    console.tell(f"bishop: {error}")
    if not isinstance(error, CheckError):
        out.discard()
    out.record(error=str(error))
    out.finish()
    return error.exit_code


@contextlib.contextmanager
def _termination_as_interrupt() -> Iterator[None]:
    """So that `kill` and `timeout` clear up as Ctrl-C does."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, previous)
        yield
