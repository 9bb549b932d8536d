"""Writes that leave either the whole result or nothing, and replace only their own kind of file.

A process that is killed outright leaves its scratch, a hidden `.bishop-*`, which may be deleted.
"""

import fcntl
import hashlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from bishop_hw.errors import InputError
from bishop_hw.file_kinds import Kind, kind_of

_inputs = ContextVar[tuple[Path, ...]]("inputs", default=())


@contextmanager
def sparing(inputs: Iterable[Path]) -> Iterator[None]:
    """No write in the block may replace one of these files, or arrays in one of these folders."""
    token = _inputs.set((*_inputs.get(), *filter(os.path.exists, inputs)))
    try:
        yield
    finally:
        _inputs.reset(token)


def expect_replaceable(path: Path, kind: str | None) -> None:
    """Raise unless a file of `kind` may take the place of whatever is at `path`."""
    if not path.exists():
        return
    if not path.is_file():
        what = "a folder" if path.is_dir() else "not an ordinary file"
        raise InputError(f"{path} is {what}. Remove it, or write to another place.")
    try:
        found = kind_of(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Use another name.") from error
    # Of all that we write, only arrays could pass for a file of a data set.
    places = [path, *(path.resolve().parents if found in (Kind.ARRAYS, Kind.INPUTS) else ())]
    if any(each.exists() and each.samefile(place) for each in _inputs.get() for place in places):
        raise InputError(f"{path} is an input, and would be overwritten. Use another name.")
    if found not in (None, kind or Kind.OTHER):
        output = "" if kind in (None, Kind.OTHER) else f" by {kind}"
        raise InputError(
            f"{path} is {found}, and would be overwritten{output}. Use another name, or remove "
            "it first."
        )


@contextmanager
def atomic_file(path: Path, *, in_cache: bool = False) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` if the block succeeds.

    All that lies in our cache is ours, so there a file replaces whatever it finds.
    """
    with _scratch_beside(path) as scratch:
        yield scratch
        _flush(scratch)
        if not in_cache and path.exists():
            expect_replaceable(path, kind_of(scratch))
        scratch.replace(path)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder whose files move into `path` if the block succeeds.

    Files that `path` already holds under other names stay. So a folder that exists gets its files
    one by one, each whole, and writers that share it take turns.
    """
    with _scratch_beside(path) as scratch:
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file. Give a folder to write to.")
        scratch.mkdir()
        yield scratch
        files = [entry for entry in scratch.rglob("*") if entry.is_file()]
        for file in files:
            _flush(file)
        if not path.exists():
            with suppress(OSError):  # another writer has just made it
                scratch.replace(path)
                return
        _move_in({file: path / file.relative_to(scratch) for file in files}, path)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _move_in(targets: dict[Path, Path], folder: Path) -> None:
    with _opened(folder) as lock:
        with suppress(OSError):  # a network file system may not lock folders
            fcntl.flock(lock, fcntl.LOCK_EX)
        # All that can fail comes before the first file is replaced.
        for source, target in targets.items():
            expect_replaceable(target, kind_of(source))
            target.parent.mkdir(parents=True, exist_ok=True)
        for source, target in targets.items():
            source.replace(target)


def _flush(file: Path) -> None:
    """Else a power cut could keep the new name and lose its bytes, or a full disk go unreported."""
    with _opened(file) as descriptor:
        os.fsync(descriptor)


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def _scratch_beside(path: Path) -> Iterator[Path]:
    # An existing folder may be a mount point, or sit in a parent that is read-only.
    home = path if os.path.isdir(path) else path.parent  # noqa: PTH112 (takes any name)
    scratch = home / f".bishop-{uuid.uuid4().hex[:12]}"
    try:
        home.mkdir(parents=True, exist_ok=True)
        yield scratch
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise InputError(f"Cannot write {path}: {reason}. Choose another place.") from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        with suppress(OSError):
            scratch.unlink()
