"""Finds the results in a folder and its subfolders, and names each file that it cannot use."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bishop.reporting import measurement
from bishop.sweeping.files import JSON_FILE as SWEEP_FILE
from bishop.sweeping.results import Sweep
from bishop_fpga.asic import AsicReport
from bishop_fpga.asic.energy import Energy
from bishop_fpga.flow import SynthesisReport
from bishop_fpga.flow.workspace import REPORT as BUILD_FILE
from bishop_hw.errors import InputError
from bishop_hw.file_kinds import Kind, kind_of
from bishop_hw.files import digest
from bishop_sim import junit
from bishop_sw import container

MAX_FILES = 100_000
MAX_MIB = 64
"""Of a JSON or XML file."""
_CONTAINERS = ("program", "model")


@dataclass
class Files:
    """Paths from the folder, by what their names or first bytes say that they are."""

    folder: Path
    programs: list[Path] = field(default_factory=list)
    models: list[Path] = field(default_factory=list)
    results: list[Path] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)

    def model_of(self, program: Path) -> Path | None:
        """The one of the same stem, or the only one beside an only program."""
        models, programs = (
            [path for path in paths if path.parent == program.parent]
            for paths in (self.models, self.programs)
        )
        named = [model for model in models if model.stem == program.stem]
        if not named and len(models) == len(programs) == 1:
            return models[0]
        return named[0] if len(named) == 1 else None


@dataclass
class Holdings:
    """By path from the folder. A measurement goes by its program's."""

    programs: dict[str, measurement.Compiled] = field(default_factory=dict)
    measurements: dict[str, measurement.Measurement] = field(default_factory=dict)
    verifications: dict[str, junit.Regression] = field(default_factory=dict)
    verified: dict[str, str] = field(default_factory=dict)
    """The program of each of the `verifications` that is known to be of one here."""
    builds: dict[str, SynthesisReport | AsicReport] = field(default_factory=dict)
    energies: dict[str, Energy] = field(default_factory=dict)
    sweeps: dict[str, Sweep] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    """With the reason."""

    @property
    def empty(self) -> bool:
        return not any((self.programs, self.verifications, self.builds, self.energies, self.sweeps))


def find_files(folder: Path) -> Files:
    if not folder.is_dir():
        state = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {state}. Give a folder of results, such as the demo's.")
    found = Files(folder)
    for path in _walk(folder, found.skipped):
        name = path.relative_to(folder)
        if path.name in (BUILD_FILE, SWEEP_FILE) or path.name.endswith(measurement.SUFFIX):
            found.results.append(name)
        elif path.suffix == ".xml":
            with _skipping(name, found.skipped):
                if _is_junit(path):
                    found.results.append(name)
        elif (kind := container.kind_of(path) or path.suffix[1:]) in _CONTAINERS:
            (found.programs if kind == "program" else found.models).append(name)
        else:
            with suppress(OSError):  # not known to be a result
                if kind_of(path) == Kind.ENERGY:
                    found.results.append(name)
    return found


def read_files(files: Files) -> Holdings:
    held = Holdings(skipped=dict(files.skipped))
    for name in files.results:
        with _skipping(name, held.skipped):
            _read_result(files.folder, name, held)
    for name in files.programs:
        if str(name) not in held.programs:
            with _skipping(name, held.skipped):
                held.programs[str(name)] = _describe(files.folder / name)
    _pair_verifications(files, held)
    return held


def _pair_verifications(files: Files, held: Holdings) -> None:
    """A JUnit file must not vouch for a program that it never ran."""
    if not (held.verifications and held.programs):
        return
    by_digest = {each.program_sha256: name for name, each in held.measurements.items()}
    for program in filter(lambda path: str(path) in held.programs, files.programs):
        by_digest[digest(files.folder / program)] = str(program)
    for name, regression in list(held.verifications.items()):
        if regression.program_sha256 in by_digest:
            held.verified[name] = by_digest[regression.program_sha256]
        elif regression.program_sha256 or _is_older_than_its_program(files.folder / name):
            del held.verifications[name]
            held.skipped[name] = (
                "It is of an older or another program than any here. Run `bishop verify` again."
            )


def _is_older_than_its_program(file: Path) -> bool:
    program = Path(str(file).removesuffix(junit.USUAL_SUFFIX))
    return program.is_file() and program.stat().st_mtime > file.stat().st_mtime


def _walk(folder: Path, skipped: dict[str, str]) -> Iterator[Path]:
    """Ordinary files in the order of their names. Hidden ones and linked folders are passed by."""

    def skip(error: OSError) -> None:
        skipped[os.path.relpath(error.filename, folder)] = f"{error.strerror}."

    paths: list[Path] = []
    for parent, folders, names in os.walk(folder, onerror=skip):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        paths += (Path(parent, name) for name in sorted(names) if not name.startswith("."))
        if len(paths) > MAX_FILES:
            raise InputError(
                f"{folder} holds over {MAX_FILES:,} files. Give a folder of the results alone."
            )
    return filter(os.path.isfile, paths)


def _is_junit(path: Path) -> bool:
    if path.name.endswith(junit.USUAL_SUFFIX):
        return True
    with path.open("rb") as file:
        return junit.BENCH.encode() in file.read(4096)


@contextmanager
def _skipping(name: Path, skipped: dict[str, str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        skipped[str(name)] = f"{error.strerror}."
    except InputError as error:
        skipped[str(name)] = str(error)
    except ValueError as error:
        clause = str(error)
        skipped[str(name)] = f"{clause[:1].upper()}{clause[1:]}."


def _read_result(folder: Path, name: Path, held: Holdings) -> None:
    path = folder / name
    if path.stat().st_size > MAX_MIB << 20:
        raise ValueError(f"it is over the limit of {MAX_MIB} MiB")
    contents = path.read_bytes()
    if kind_of(path) == Kind.ENERGY:
        held.energies[str(name)] = Energy.from_dict(_json_object(contents))
    elif name.suffix == ".xml":
        held.verifications[str(name)] = junit.read_regression(contents)
    elif name.name == BUILD_FILE:
        stored = _json_object(contents)
        kind = AsicReport if "library" in stored else SynthesisReport
        held.builds[str(name)] = kind.from_dict(stored)
    elif name.name == SWEEP_FILE:
        held.sweeps[str(name)] = Sweep.from_dict(_json_object(contents))
    else:
        measured = measurement.read_measurement(_json_object(contents))
        program = str(name).removesuffix(measurement.SUFFIX)
        beside = folder / program
        if beside.is_file() and digest(beside) != measured.program_sha256:
            raise ValueError("its program has changed. Measure it again with --data")
        held.measurements[program], held.programs[program] = measured, measured.program


def _json_object(contents: bytes) -> dict[str, Any]:
    try:
        stored = json.loads(contents)
    except (ValueError, RecursionError):
        stored = None
    if not isinstance(stored, dict):
        raise ValueError("it is cut short, or not a JSON object")
    return stored


def _describe(path: Path) -> measurement.Compiled:
    from bishop.reporting.measuring import describe  # both import torch
    from bishop_sim.program import Program

    return describe(Program.load(path))
