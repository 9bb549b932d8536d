"""Checks that every tool is there and starts, and installs those that it can."""

import logging
import platform
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import find_libpython

from bishop_fpga.tools import conda
from bishop_fpga.tools.folders import scratch_folder
from bishop_fpga.tools.locate import REQUIREMENTS, find
from bishop_fpga.tools.process import Tool
from bishop_hw.errors import ToolError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Finding:
    """One tool's version, origin and path, or else its problem with the remedy."""

    name: str
    version: str | None = None
    origin: str | None = None
    problem: str | None = None
    path: str | None = None

    @property
    def optional(self) -> bool:
        """Only Gowin boards, a SoC, `asic` or `flash` need it."""
        return self.name in REQUIREMENTS and REQUIREMENTS[self.name].remedy is not None


@dataclass(frozen=True)
class Diagnosis:
    tools: tuple[Finding, ...]

    @property
    def ok(self) -> bool:
        return not any(finding.problem and not finding.optional for finding in self.tools)

    def to_dict(self) -> dict[str, Any]:
        tools = [asdict(finding) | {"optional": finding.optional} for finding in self.tools]
        return {"ok": self.ok, "tools": tools}


def doctor(install: bool = False) -> Diagnosis:
    """Look for every tool. With `install`, also get Verilator and prepare the YoWASP tools."""
    findings = [_examine(name, install) for name in REQUIREMENTS]
    return Diagnosis((*findings, _examine_libpython()))


def libpython() -> str:
    """The path of the shared Python library, which cocotb loads into the simulator."""
    path = find_libpython.find_libpython()
    if path is None:
        raise ToolError(
            "This Python has no shared library, and cocotb needs one. Install your system's "
            "libpython3 package (python3-dev on Debian), or build Python with --enable-shared."
        )
    return str(path)


def _examine(name: str, install: bool) -> Finding:
    try:
        tool = _provide(name) if install else find(name)
    except ToolError as error:
        return Finding(name, problem=str(error))
    return Finding(name, tool.version, tool.origin, path=tool.location)


def _examine_libpython() -> Finding:
    try:
        path = libpython()
    except ToolError as error:
        return Finding("libpython", problem=str(error))
    return Finding("libpython", platform.python_version(), "system", path=path)


def _provide(name: str) -> Tool:
    if name == "verilator":
        with conda.installation_lock():
            with suppress(ToolError):
                tool = find(name)
                if not (tool.origin == "conda-forge" and conda.lacks_fst()):
                    return tool
            conda.install_verilator()
    tool = find(name)
    if tool.origin == "YoWASP" and not REQUIREMENTS[name].remedy:
        logger.info("Starting %s; its first start compiles it, which can take a minute", name)
        with scratch_folder() as folder:
            tool.run([REQUIREMENTS[name].version_flag], cwd=folder, log=folder / f"{name}.log")
    return tool
