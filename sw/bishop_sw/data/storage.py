"""Files and folders, on disk or inside a zip archive, and arrays that stay on disk."""

import gzip
import math
import os
import shutil
import struct
import tempfile
import weakref
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Protocol, cast

import numpy as np

from bishop_hw.errors import InputError
from bishop_hw.progress import Progress
from bishop_sw.data.preprocessing import MAX_SAMPLE_VALUES

BLOCK_BYTES = 1 << 20
MAX_AXES = 8
_INDEXED_LEVELS = 64  # of an archive's folders; a search is refused long before that depth


quiet_floats = np.errstate(all="ignore")
"""Decorates code that refuses a file's NaNs and infinities itself, after computing with them."""


def cut_short(file: object, detail: str) -> InputError:
    return InputError(f"{file} is cut short: {detail}. Copy or download it again.")


def damaged(file: object, detail: object) -> InputError:
    return InputError(f"{file} is damaged: {detail}. Copy or download it again.")


@contextmanager
def _naming(file: object) -> Iterator[None]:
    """Turn the faults of reading into errors that name `file`."""
    try:
        yield
    except EOFError as error:
        raise cut_short(file, "its compressed data ends early") from error
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, UnicodeDecodeError) as error:
        raise damaged(file, error) from error
    except OSError as error:
        raise InputError(
            f"Cannot read {file}: {error.strerror or error}. Check its permissions, or copy it "
            "again."
        ) from error


@dataclass(frozen=True)
class Blob:
    """Bytes with random access, from `offset` on in a real file."""

    open: Callable[[], AbstractContextManager[IO[bytes]]]
    offset: int
    size: int

    def read(self, start: int, size: int) -> bytes:
        """No further than its end, after which an archive goes on with other members."""
        size = min(size, self.size - start)
        # `pread` keeps no position, so forked data loaders can share the file.
        with self.open() as file:
            return os.pread(file.fileno(), size, self.offset + start) if size > 0 else b""

    def after(self, header_size: int) -> "Blob":
        return Blob(self.open, self.offset + header_size, self.size - header_size)


def spool(blocks: Iterable[bytes], origin: object) -> Blob:
    """Write `blocks` to a nameless temporary file that lives as long as the result."""

    def opener() -> AbstractContextManager[IO[bytes]]:
        return nullcontext(file)

    try:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(opener, file.close)
        file.writelines(blocks)
        file.flush()
    except OSError as error:
        raise InputError(
            f"Cannot unpack {origin} into {tempfile.gettempdir()}: {error.strerror}. "
            "Set TMPDIR to a folder with more room."
        ) from error
    return Blob(opener, 0, file.tell())


class Entry(ABC):
    """A file or a folder. `str()` gives the path for messages."""

    __slots__ = ()

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    @property
    def suffix(self) -> str:
        """In lower case, and of what a `.gz` holds."""
        _, dot, suffix = self.name.lower().removesuffix(".gz").rpartition(".")
        return dot and dot + suffix

    @property
    def stem(self) -> str:
        """In lower case."""
        return self.name.lower().removesuffix(".gz").removesuffix(self.suffix)

    @property
    def gzipped(self) -> bool:
        return self.name.lower().endswith(".gz")

    @property
    @abstractmethod
    def is_folder(self) -> bool: ...

    @abstractmethod
    def _children(self) -> Iterable["Entry"]: ...

    @abstractmethod
    def _open(self) -> IO[bytes]: ...

    @abstractmethod
    def _in_place(self) -> Blob | None: ...

    def children(self) -> list["Entry"]:
        """Sorted by name, without the hidden files that operating systems leave behind."""
        with _naming(self):
            found = [each for each in self._children() if not each.name.startswith((".", "__"))]
        return sorted(found, key=str)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with _naming(self), self._open() as file:
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if self.gzipped else file

    def head(self, size: int) -> bytes:
        with self.open() as file:
            return file.read(size)

    def blocks(self, size: int = BLOCK_BYTES) -> Iterator[bytes]:
        with self.open() as file, progress(f"Reading {self.name}", unit="B") as bar:
            while block := file.read(size):
                bar.update(len(block))
                yield block

    def blob(self) -> Blob:
        """The contents. Compressed ones are unpacked to a temporary file first."""
        with _naming(self):
            in_place = None if self.gzipped else self._in_place()
        return in_place or spool(self.blocks(), self)


def progress(title: str, items: Iterable | None = None, unit: str = "sample") -> Progress:
    """A bar that shows only if the work proves long."""
    return Progress(items, title, unit=unit, unit_scale=True, delay=1)


class DiskEntry(Entry):
    __slots__ = ("path",)

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)

    def __str__(self) -> str:
        return self.path

    @property
    def is_folder(self) -> bool:
        return Path(self.path).is_dir()

    def _children(self) -> Iterable[Entry]:
        with os.scandir(self.path) as found:
            return [DiskEntry(each.path) for each in found if each.is_file() or each.is_dir()]

    def _open(self) -> IO[bytes]:
        return Path(self.path).open("rb")

    def _in_place(self) -> Blob:
        return Blob(self.open, 0, Path(self.path).stat().st_size)


class _Archive:
    def __init__(self, file: Entry) -> None:
        self.file = file
        self.blob = file.blob()
        self.zip = self._directory()
        self.folders: dict[str, set[str]] = defaultdict(set, {"": set()})
        for name in self.zip.namelist():
            member = "/".join(name.split("/")[:_INDEXED_LEVELS])
            while member.strip("/"):
                parent = member.rstrip("/").rpartition("/")[0]
                self.folders[parent].add(member.rstrip("/"))
                member = parent

    def _directory(self) -> zipfile.ZipFile:
        try:
            return zipfile.ZipFile(BlobReader(self.blob))
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise InputError(
                f"{self.file} is cut short or is no zip archive ({error}). "
                "Copy or download it again."
            ) from error


class BlobReader:
    """As much of a file as `zipfile` and h5py need. No other process shares its position."""

    def __init__(self, blob: Blob) -> None:
        self._blob, self._position = blob, 0

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._blob.size)[whence]
        if position < 0:
            raise OSError("it points before its own start")
        self._position = position
        return position

    def read(self, size: int = -1) -> bytes:
        data = self._blob.read(self._position, self._blob.size if size < 0 else size)
        self._position += len(data)
        return data


class ZipEntry(Entry):
    __slots__ = ("_archive", "_member")

    def __init__(self, archive: _Archive, member: str) -> None:
        self._archive, self._member = archive, member

    def __str__(self) -> str:
        return f"{self._archive.file}/{self._member}".rstrip("/")

    @property
    def is_folder(self) -> bool:
        return self._member in self._archive.folders or self._info is None

    @property
    def _info(self) -> zipfile.ZipInfo | None:
        return self._archive.zip.NameToInfo.get(self._member)

    def _file_info(self) -> zipfile.ZipInfo:
        if self._info is None:
            raise damaged(self, "it is a folder, where a file should be")
        return self._info

    def _children(self) -> Iterable[Entry]:
        members = self._archive.folders.get(self._member, ())
        return (ZipEntry(self._archive, member) for member in members)

    def _open(self) -> IO[bytes]:
        try:
            if not unpacks_in_pieces(self._file_info()):
                raise NotImplementedError("it is compressed, and not by the usual Deflate")
            return self._archive.zip.open(self._member)
        except RuntimeError as error:  # a password, or another method
            raise InputError(f"Cannot unpack {self}: {error}. Unpack it yourself.") from error

    def _in_place(self) -> Blob | None:
        info = self._file_info()
        if info.compress_type != zipfile.ZIP_STORED:
            room = shutil.disk_usage(tempfile.gettempdir()).free
            if info.file_size > room:
                raise InputError(
                    f"{self} unpacks to {info.file_size:,} bytes, and {tempfile.gettempdir()} "
                    f"has room for {room:,}. Set TMPDIR to a folder with more room."
                )
            return None
        size = sum(map(len, self.blocks()))  # reading to the end checks the CRC
        if size != info.file_size:
            raise damaged(self, f"it claims {info.file_size:,} bytes, and has {size:,}")
        whole = self._archive.blob
        local_header = struct.Struct("<26xHH")
        name_and_extra = local_header.unpack(whole.read(info.header_offset, local_header.size))
        start = info.header_offset + local_header.size + sum(name_and_extra)
        return Blob(whole.open, whole.offset + start, info.file_size)


def unpacks_in_pieces(member: zipfile.ZipInfo) -> bool:
    """Of bzip2 and LZMA, `zipfile` unpacks all that it reads, and a kilobyte can hold gigabytes."""
    return member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


def open_zip(file: Entry) -> Entry:
    """The top folder of a zip archive."""
    return ZipEntry(_Archive(file), "")


@dataclass(frozen=True)
class StoredArray:
    """A C-ordered array that is read a few rows at a time."""

    origin: object
    blob: Blob
    dtype: np.dtype
    shape: tuple[int, ...]

    def __post_init__(self) -> None:
        # Empty rows take no room in the file, so it could claim any number of them.
        if len(self.shape) > MAX_AXES or 0 in (self.dtype.itemsize, *self.shape[1:]):
            raise InputError(
                f"{self.origin} has the shape {self.shape} of {self.dtype}, which cannot be used. "
                f"Give samples that are not empty, in up to {MAX_AXES} axes."
            )
        needed = math.prod(self.shape) * self.dtype.itemsize
        if self.blob.size < needed:
            detail = f"shape {self.shape} needs {needed:,} bytes, and it has {self.blob.size:,}"
            raise cut_short(self.origin, detail)
        if math.prod(self.shape[1:]) > MAX_SAMPLE_VALUES:
            raise InputError(
                f"{self.origin} has shape {self.shape}, beyond the limit of "
                f"{MAX_SAMPLE_VALUES:,} values in a sample. Make the samples smaller."
            )

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int | slice) -> np.ndarray:
        if not isinstance(index, slice):
            return self[index : index + 1][0]
        start, stop, _ = index.indices(len(self))
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        data = self.blob.read(start * row_bytes, (stop - start) * row_bytes)
        if len(data) < (stop - start) * row_bytes:
            raise cut_short(self.origin, "it shrank while being read")
        return np.frombuffer(data, self.dtype).reshape(stop - start, *self.shape[1:])

    def reshape(self, *shape: int) -> "StoredArray":
        return StoredArray(self.origin, self.blob, self.dtype, shape)


class Rows(Protocol):
    """An array, in memory or not."""

    @property
    def dtype(self) -> np.dtype: ...

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: Any, /) -> np.ndarray: ...

    @property
    def reshape(self) -> Callable[..., "Rows"]: ...


class ArrayEntry(Entry):
    """An array inside a file of another format, which stands in for a member of an `.npz`."""

    suffix, is_folder = ".npy", False

    def __init__(self, file: Entry, name: str, array: Rows) -> None:
        self._path, self.array = f"{file}/{name}", array

    def __str__(self) -> str:
        return self._path

    def _children(self) -> Iterable[Entry]:
        return ()

    def _open(self) -> IO[bytes]:
        raise OSError("it is an array, and no file")

    def _in_place(self) -> None:
        return None
