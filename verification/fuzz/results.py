"""Stored results and tokens, and what the report and the probe do with each."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from bishop.reporting.folder import Files, read_files
from bishop.reporting.sections import sections_of
from bishop.reporting.summary import checks_of, headlines_of
from bishop_hw.errors import InputError
from bishop_sw.compiler import Program
from bishop_sw.methods.probe.arrays import array_splits
from verification.fuzz.data import npz

_FIXTURES = Path(__file__).parents[2] / "tests" / "formats"


def stored(name: str) -> Callable[[], list[bytes]]:
    return lambda: [(_FIXTURES / name).read_bytes()]


def read_result(path: Path) -> object:
    """All of a report but the drawing of its charts, which takes seconds."""
    held = read_files(Files(path.parent, results=[Path(path.name)]))
    if held.skipped:
        raise InputError(f"{held.skipped[path.name]} The report skips it.")
    return checks_of(held), headlines_of(held), sections_of(held)


def read_head(path: Path) -> None:
    program = Program.load(path)
    readouts = program.unpack_readouts(bytes(program.executable.output_bytes))
    if program.pafs:
        assert len(program.pafs.answer(program.graph, readouts)) == program.batch


def tokens() -> list[bytes]:
    values, y = np.random.RandomState(0).rand(50, 4, 2).astype(np.float16), np.arange(50) % 2
    grid = values.reshape(50, 2, 2, 2)
    return [npz(tokens=values, y=y), npz(tokens=grid, y=y, cls=values[:, 0], images=values)]


def read_tokens(path: Path) -> None:
    train, test = array_splits(path, None, None)
    assert train.values.shape[1:] == test.values.shape[1:]
