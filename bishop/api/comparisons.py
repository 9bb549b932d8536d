"""One table of several programs."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from bishop import baselines
from bishop.api.chips import technology
from bishop.api.outputs import AnyPath, as_path, expect_ours, guarded
from bishop.api.programs import AnyProgram, as_program
from bishop.comparing.files import CHART_FILE, JSON_FILE, PAGE_FILE, TABLE_FILES, write_comparison
from bishop.comparing.measuring import Entry, Method, measure
from bishop.comparing.rows import Comparison
from bishop_fpga.boards.board import MAX_CLOCK_MHZ
from bishop_hw.errors import InputError
from bishop_hw.file_kinds import Kind
from bishop_hw.toml_files import naming
from bishop_sim.program import Program
from bishop_sw.data import open_dataset
from bishop_sw.data.score import require_labels
from bishop_sw.models import Model

logger = logging.getLogger(__name__)

MAX_PROGRAMS = 200
ASSUMED_MHZ = 100.0


@guarded(out={JSON_FILE: Kind.COMPARISON, PAGE_FILE: Kind.PAGE, CHART_FILE: Kind.PDF})
def compare(
    programs: Sequence[AnyProgram] | Mapping[str, AnyProgram],
    data: Any,
    out: AnyPath | None = None,
    *,
    split: str | None = None,
    limit: int | None = None,
    clock_mhz: float | None = None,
    family: str | None = None,
    synthesize: bool = False,
    liberty: AnyPath | None = None,
    sram: AnyPath | None = None,
) -> Comparison:
    """A row for each program, by its file's name or its key: accuracy, cycles, area and energy.

    Area is an estimate unless `synthesize` is set. A program without a board is taken to run at
    `clock_mhz`, or 100. Energy needs `liberty`. `out` gets the table in every form, and a page.
    """
    named = _named([programs] if isinstance(programs, str | os.PathLike | Program) else programs)
    if not 1 <= len(named) <= MAX_PROGRAMS:
        raise InputError(f"There are {len(named)} programs. Give 1 to {MAX_PROGRAMS}.")
    if clock_mhz is not None and not 0 < clock_mhz <= 10 * MAX_CLOCK_MHZ:
        raise InputError(f"The clock is {clock_mhz:g} MHz. Give up to {10 * MAX_CLOCK_MHZ:,}.")
    if sram is not None and liberty is None:
        raise InputError("SRAM macros go with a library of cells. Give --liberty too.")
    if isinstance(data, Iterator):
        raise InputError("An iterator would give each program other samples. Give a list of them.")
    if out is not None:
        expect_ours(as_path(out), JSON_FILE, TABLE_FILES)
    cells = None if liberty is None else technology(liberty, sram, True)
    method = Method(
        assumed_mhz=clock_mhz or ASSUMED_MHZ, family=family, synthesize=synthesize, technology=cells
    )
    entries = [_entry(name, given, data, split, limit) for name, given in named.items()]
    comparison = Comparison(
        data=Path(data).name if isinstance(data, str | os.PathLike) else "the data",
        samples=len(entries[0].dataset),
        library=cells.library.name if cells else None,
        rows=measure(entries, method),
    )
    files = () if out is None else write_comparison(comparison, as_path(out))
    return replace(comparison, files=files)


def _named(programs: Sequence[AnyProgram] | Mapping[str, AnyProgram]) -> Mapping[str, AnyProgram]:
    """By the files' stems, with their folders where those are alike, and then with numbers."""
    if isinstance(programs, Mapping):
        return {str(name): program for name, program in programs.items()}
    paths = [Path(each) if isinstance(each, str | os.PathLike) else None for each in programs]
    names = [path.name.removesuffix(".program") if path else "program" for path in paths]
    placed = [
        f"{p.absolute().parent.name}/{n}" if p else n for p, n in zip(paths, names, strict=True)
    ]
    names = _apart(names, placed)
    names = _apart(names, [f"{name} ({number})" for number, name in enumerate(names, start=1)])
    return dict(zip(names, programs, strict=True))


def _apart(names: list[str], longer: list[str]) -> list[str]:
    return [
        long if names.count(name) > 1 else name for name, long in zip(names, longer, strict=True)
    ]


def _entry(name: str, given: AnyProgram, data: Any, split: str | None, limit: int | None) -> Entry:
    program = as_program(given)
    file = as_path(given) if isinstance(given, str | os.PathLike) else None
    with naming(name):
        dataset = open_dataset(data, program.preprocessing, split=split, limit=limit)
        require_labels(dataset)
        model = _float_model(program, file)
    if model is None:
        logger.warning(
            "%s carries no float model, so it has no float accuracy. Compile it again, or put its "
            "model beside it with the suffix .model.",
            name,
        )
    return Entry(name=name, file=str(file or name), program=program, model=model, dataset=dataset)


def _float_model(program: Program, file: Path | None) -> Model | None:
    if program.baseline:
        return baselines.unpacked(program.baseline)
    if file and (beside := file.with_suffix(".model")).is_file():
        try:
            return baselines.model_beside(program, beside)
        except InputError as error:
            logger.warning("%s is passed over. %s", beside, error)
    return None
