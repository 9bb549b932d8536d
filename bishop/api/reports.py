"""A folder of results as one page. Only a program that has no measurement makes it import torch."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bishop.api.outputs import FOLDER, AnyPath, expect, guarded
from bishop.reporting import page
from bishop.reporting.folder import Files, Holdings, find_files, read_files
from bishop.reporting.summary import checks_of
from bishop_hw.errors import InputError
from bishop_hw.file_kinds import Kind
from bishop_hw.files import atomic_file, atomic_folder
from bishop_hw.reprs import one_line

logger = logging.getLogger(__name__)

USUAL_SAMPLES = 1000
_PDF_FOLDER = "figures"


@dataclass(frozen=True, kw_only=True)
class Report:
    html: Path
    pdfs: list[Path]
    measured: list[Path]
    """The measurements that this call stored."""
    mismatches: int
    """Between the RTL and the golden model, in those."""
    failures: list[str]
    """Each check on the page that failed, after the name of its file."""
    skipped: dict[str, str]
    """Each file that could not be used, and why."""

    __repr__ = one_line


@guarded()
def report(
    folder: AnyPath,
    *,
    data: Any = None,
    split: str | None = None,
    limit: int | None = None,
    pdf: bool = False,
) -> Report:
    """Write `folder`/report.html, of the results in it and its subfolders.

    With `data`, each program is first measured on `limit` samples, 1,000 by default, and the
    measurement is stored beside it. `pdf` also saves each chart, in `folder`/figures.
    """
    if data is None and (split, limit) != (None, None):
        raise InputError("A split or a limit chooses among samples. Give data.")
    files = find_files(Path(folder).expanduser())
    html, figures = files.folder / page.PAGE_FILE, files.folder / _PDF_FOLDER
    expect((html, Kind.PAGE), *[(figures, FOLDER)] * pdf)
    measured: dict[Path, int] = {}
    if data is not None:
        measured, skipped = _measure(files, data, split, USUAL_SAMPLES if limit is None else limit)
        files = find_files(files.folder)
        files.skipped |= skipped

    held = read_files(files)
    if held.empty:
        raise _nothing_to_show(files.folder, held)
    for file, reason in held.skipped.items():
        logger.warning("Skipped %s. %s", file, reason)
    with atomic_file(html) as scratch:
        scratch.write_text(page.html_of(files.folder.resolve().name, held), encoding="utf-8")
    return Report(
        html=html,
        pdfs=_write_pdfs(held, figures) if pdf else [],
        measured=list(measured),
        mismatches=sum(measured.values()),
        failures=[f"{each.file}: {each.text}" for each in checks_of(held) if not each.passed],
        skipped=held.skipped,
    )


def _measure(
    files: Files, data: Any, split: str | None, limit: int
) -> tuple[dict[Path, int], dict[str, str]]:
    """The mismatches of each stored measurement, and the files that did not serve."""
    from bishop import baselines
    from bishop.reporting.measurement import path_beside
    from bishop.reporting.measuring import measure
    from bishop_sw.compiler import Program

    if not files.programs:
        raise InputError(f"{files.folder} holds no program to measure. Compile one into it.")
    expect(*((path_beside(files.folder / name), Kind.MEASUREMENT) for name in files.programs))
    mismatches, skipped, refusals = {}, {}, []
    for name in files.programs:
        try:
            program = Program.load(files.folder / name)
        except InputError:
            continue  # `read_files` names it
        model = None
        if twin := files.model_of(name):
            try:
                model = (twin.name, baselines.model_beside(program, files.folder / twin))
            except InputError as error:
                skipped[str(twin)] = str(error)
        logger.info("Measuring %s%s.", name, f" and {twin}" if model else "")
        try:
            found = measure(program, data, model=model, split=split, limit=limit)
        except InputError as error:  # the data may still suit the other programs
            refusals.append(error)
            skipped[str(name)] = f"It was not measured. {error}"
        else:
            mismatches[found.save_beside(files.folder / name)] = found.simulation.mismatches
    if refusals and not mismatches:
        raise refusals[0]
    return mismatches, skipped


def _nothing_to_show(folder: Path, held: Holdings) -> InputError:
    cause = (
        f"{folder} holds nothing to report. Put a program in it, or the results of `bishop synth`, "
        "`asic`, `energy`, `verify` or `sweep`."
    )
    return InputError("\n".join([cause, *(f"Skipped {k}. {v}" for k, v in held.skipped.items())]))


def _write_pdfs(held: Holdings, folder: Path) -> list[Path]:
    pdfs = dict(page.pdfs_of(held))
    with atomic_folder(folder) as scratch:
        for name, contents in pdfs.items():
            (scratch / name).write_bytes(contents)
    if older := sorted({path.name for path in folder.glob("*.pdf")} - pdfs.keys()):
        logger.warning(
            "%s also holds PDFs that are not of this report: %s", folder, ", ".join(older)
        )
    return [folder / name for name in pdfs]
