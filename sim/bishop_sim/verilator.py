"""Builds designs with Verilator. Builds are cached by content and tool version."""

import logging
import os
import re
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from bishop_fpga import tools
from bishop_hw.files import atomic_file

logger = logging.getLogger(__name__)

BUILDS_KEPT = 200

# Lint is a check of its own, so a warning does not stop a build.
_VERILATE = ("--cc", "--exe", "-O3", "--x-assign", "fast", "-Wno-fatal", "-Wno-lint", "-Wno-style")
_OPTIMISE = ("OPT_FAST=-O1", "OPT_GLOBAL=-O1", "OPT_SLOW=-O0")
# While the C++'s size times the cores is below this, one compiler run is the quickest: split
# up, it spends longer on Verilator's headers than on the design.
_ONE_UNIT_BYTES = 8 << 20


def build(sources: Mapping[str, str], top: str, flags: Sequence[str] = ()) -> Path:
    """The executable for `sources`, a mapping of file names to their text.

    Verilog (.v, .sv), control (.vlt) and C++ (.cpp) files are compiled; any other file is there
    to be included. The model's class is `V<top>`. `flags` go to Verilator after our own.
    """
    verilator = tools.find("verilator")
    identity = [verilator.version, verilator.command, _VERILATE, _OPTIMISE, list(flags)]
    key = tools.content_key(identity, top, list(sources.items()))
    builds = tools.cache_folder("simulators")
    executable = builds / f"{top}-{key}"
    # A few locks serve all keys, so that lock files do not pile up.
    with FileLock(tools.cache_folder("locks") / f"simulator-{key[:2]}"):
        with suppress(FileNotFoundError):
            os.utime(executable)  # the newest are kept
        if not executable.exists():
            logger.info("Building a simulator of %s with Verilator", top)
            with tools.scratch_folder() as folder:
                arguments = [
                    *_VERILATE,
                    *flags,
                    "--top-module",
                    top,
                    *write_sources(sources, folder),
                ]
                _publish(_compile(verilator, arguments, flags, folder), executable)
            tools.prune(builds, keep=BUILDS_KEPT)
    return executable


def write_sources(sources: Mapping[str, str], folder: Path) -> list[str]:
    """Write the sources, and return the names to compile. Control files act on what follows."""
    for name, text in sources.items():
        (folder / name).write_text(text, encoding="utf-8")
    controls = [name for name in sources if name.endswith(".vlt")]
    return controls + [name for name in sources if name.endswith((".v", ".sv", ".cpp"))]


def _compile(
    verilator: tools.Tool, arguments: Sequence[str], flags: Sequence[str], folder: Path
) -> Path:
    log, objects, jobs = folder / "verilator.log", folder / "objects", os.cpu_count() or 1
    output = ["-Mdir", objects.name, "-o", "simulator", "--output-groups", str(jobs)]
    verilator.run([*output, *arguments], cwd=folder, log=log)

    (classes,) = objects.glob("*_classes.mk")
    makefile = objects / classes.name.replace("_classes", "")
    # Make cannot follow a path with spaces, and Verilator's own may have them.
    verilator.run(["--getenv", "VERILATOR_ROOT"], cwd=folder, log=folder / "root.txt")
    (folder / "root").symlink_to(os.fsdecode((folder / "root.txt").read_bytes().splitlines()[-1]))

    # Verilator's run-time library is most of a small build, and depends only on the switches.
    switches = re.findall(r"^VM_(?!PARALLEL)\w+ = \d", classes.read_text("utf-8"), re.MULTILINE)
    key = tools.content_key(verilator.version, verilator.command, _OPTIMISE, switches, list(flags))
    library = tools.cache_folder("verilator-runtime", key)
    for compiled in library.glob("*.o"):
        shutil.copyfile(compiled, objects / compiled.name)

    make = replace(verilator, name="The C++ build", command=("make",))
    settings = [*_OPTIMISE, "VERILATOR_ROOT=../root"]
    if jobs * sum(file.stat().st_size for file in objects.glob("*.cpp")) <= _ONE_UNIT_BYTES:
        settings.append("VM_PARALLEL_BUILDS=0")
    make.run([f"-j{jobs}", "-f", makefile.name, *settings], cwd=objects, log=log)

    for compiled in objects.glob("verilated*.o"):
        ours = (folder / "root" / "include" / f"{compiled.stem}.cpp").exists()
        if ours and not (library / compiled.name).exists():
            _publish(compiled, library / compiled.name)
    return objects / "simulator"


def _publish(built: Path, cached: Path) -> None:
    with atomic_file(cached, in_cache=True) as scratch:
        shutil.copy(built, scratch)
