"""Where tools and their builds are kept, and where they work."""

import hashlib
import json
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import util
from pathlib import Path

import platformdirs

from bishop_hw.errors import ToolError

LOGS_KEPT = 100
_SOURCE_SUFFIXES = (".py", ".json", ".toml", ".v", ".sv", ".vlt", ".cpp", ".h")


def cache_folder(*parts: str) -> Path:
    """A folder in the user's cache, or in `BISHOP_CACHE` if that is set. It is made if absent."""
    root = os.environ.get("BISHOP_CACHE") or platformdirs.user_cache_dir("bishop", appauthor=False)
    folder = Path(root).expanduser().absolute().joinpath(*parts)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ToolError(
            f"Cannot make the cache folder {folder}: {error.strerror}. "
            "Set BISHOP_CACHE to a folder that you can write to."
        ) from error
    return folder


def content_key(*parts: object) -> str:
    """A folder name that changes when any of the JSON-able `parts` does."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:24]


@cache
def source_key(name: str) -> str:
    """Of a module, or of a package with its Verilog, C++ and tables."""
    spec = util.find_spec(name)
    assert spec and spec.origin
    origin = Path(spec.origin)
    paths = sorted(origin.parent.rglob("*")) if spec.submodule_search_locations else [origin]
    sources = (path for path in paths if path.suffix in _SOURCE_SUFFIXES and path.is_file())
    return content_key([hashlib.sha256(path.read_bytes()).hexdigest() for path in sources])


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder whose path is plain enough for make and the shell."""
    home = Path(tempfile.gettempdir()).resolve()
    plain = re.fullmatch(r"[\w/.+-]+", str(home), re.ASCII)
    with tempfile.TemporaryDirectory(
        prefix="bishop-", dir=home if plain else "/tmp", ignore_cleanup_errors=True
    ) as folder:
        yield Path(folder)


def keep_log(log: Path) -> Path:
    """Copy a log to the cache, where it outlives its scratch folder."""
    folder = cache_folder("logs")
    prune(folder, keep=LOGS_KEPT)
    return shutil.copyfile(log, folder / f"{log.stem}-{uuid.uuid4().hex[:8]}.log")


def prune(folder: Path, keep: int) -> None:
    """Delete all but the `keep` files of `folder` that were written or touched last."""
    try:
        for old in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime)[keep:]:
            if old.is_file():
                old.unlink()
    except FileNotFoundError:
        pass  # Another process is pruning too.
