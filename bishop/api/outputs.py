"""The one guard of all commands and functions: it refuses a bad output before the work starts."""

import inspect
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from bishop_hw import files
from bishop_hw.errors import InputError
from bishop_hw.file_kinds import Kind

AnyPath = str | os.PathLike[str]
Written = Kind | Mapping[str, Kind]
"""A file, or a folder with some of its files. Its other files are checked as they are written."""
FOLDER: Written = {}

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def as_path(path: AnyPath) -> Path:
    """With `~` for the home folder, as a shell would take it."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (this one never raises)


@contextmanager
def guard(arguments: Mapping[str, object], outputs: Mapping[str, Written]) -> Iterator[None]:
    """Each path in `arguments` that `outputs` does not name is an input, and safe in the block."""
    paths = {name: list(_paths(value)) for name, value in arguments.items()}
    with files.sparing(path for name in paths.keys() - outputs for path in paths[name]):
        expect(*((path, what) for name, what in outputs.items() for path in paths.get(name, ())))
        yield


def guarded(
    **outputs: Written,
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Put a function's arguments under the `guard`, but for those that are plain text."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        signature = inspect.signature(function)
        words = {n for n, p in signature.parameters.items() if p.annotation in (str, str | None)}

        @wraps(function)
        def call(*args: Arguments.args, **keywords: Arguments.kwargs) -> Result:
            given = signature.bind(*args, **keywords).arguments | keywords
            with guard({name: given[name] for name in given.keys() - words}, outputs):
                return function(*args, **keywords)

        return call

    return decorate


def expect(*outputs: tuple[Path, Written]) -> None:
    """Each can be written, and replaces no input, no other output and no other kind of file."""
    taken = set()
    for path, what in outputs:
        if isinstance(what, Mapping):
            _expect_room(path, path)
            expect(*((path / name, kind) for name, kind in what.items()))
            continue
        _expect_room(path, path.parent)
        if os.path.realpath(path) in taken:
            raise InputError(f"{path} is given twice, and would be overwritten. Use another name.")
        taken.add(os.path.realpath(path))
        files.expect_replaceable(path, what)


def expect_ours(folder: Path, sign: str, names: Iterable[str]) -> None:
    """Files of plain text are taken for ours only beside `sign`, which the same command writes."""
    for name in () if (folder / sign).exists() else names:
        if (folder / name).exists():
            raise InputError(
                f"{folder / name} is not from this command, and would be replaced. Move it, or "
                "choose another folder."
            )


def _paths(value: object) -> Iterator[Path]:
    for each in value if isinstance(value, list | tuple) else [value]:
        if isinstance(each, str | os.PathLike):
            yield as_path(each)


def _expect_room(path: Path, folder: Path) -> None:
    try:
        path.exists()  # raises if the name is too long
        nearest = next(each for each in (folder, *folder.parents) if each.exists())
        if not nearest.is_dir():
            raise InputError(f"Cannot write {path}: {nearest} is a file. Choose another place.")
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}. Choose another place.") from error
