"""Installs Verilator from conda-forge, with its own C++ compiler and make, without root."""

import asyncio
import logging
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from filelock import FileLock

from bishop_fpga.tools.folders import cache_folder
from bishop_hw.errors import ToolError

logger = logging.getLogger(__name__)

VERILATOR_SPEC = "verilator >=5.036,<5.053"  # cocotb 2 sets the floor; the ceiling is as tested
_FOR_FST = ("zlib", "lz4-c")


def _marker() -> Path:
    # Conda packages hold their own path and cannot be moved into place, so a mark comes last.
    return cache_folder() / "verilator" / ".complete"


def installed_programs() -> Path | None:
    """The `bin` folder of a finished installation."""
    return _marker().with_name("bin") if _marker().exists() else None


def lacks_fst() -> bool:
    """Whether the installation is one from before waveforms were compressed."""
    return _marker().exists() and not (_marker().with_name("include") / "lz4.h").exists()


def install_verilator() -> None:
    """Install into the cache folder, in place of whatever an earlier attempt left there."""
    prefix = _marker().parent
    logger.info("Installing Verilator and a C++ compiler from conda-forge into %s", prefix)
    shutil.rmtree(prefix, ignore_errors=True)
    try:
        # A thread of its own, because a notebook's thread already runs an event loop.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, _install(prefix)).result()
    except Exception as error:  # Rattler's errors have no common base.
        reason = str(error).strip().partition("\n")[0]
        raise ToolError(
            f"Cannot install Verilator from conda-forge: {reason}. Check the network and try "
            "again, or put Verilator 5.036 or later, make and a C++ compiler on PATH."
        ) from error
    _escape_spaces_for_gcc(prefix)
    _marker().touch()


def _escape_spaces_for_gcc(prefix: Path) -> None:
    """The compiler's link rule names its own folder, and splits that name at any space."""
    path = os.fsencode(prefix)
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        specs.write_bytes(specs.read_bytes().replace(path, path.replace(b" ", rb"\ ")))


def installation_lock() -> FileLock:
    return FileLock(cache_folder() / "verilator.lock")


async def _install(prefix: Path) -> None:
    import rattler  # Slow to import, and needed once.

    downloads = cache_folder("downloads")
    records = await rattler.solve(
        [os.environ.get("BISHOP_CONDA_CHANNEL") or "conda-forge"],
        [VERILATOR_SPEC, *_FOR_FST],
        gateway=rattler.Gateway(cache_dir=downloads),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)
    shutil.rmtree(downloads, ignore_errors=True)
