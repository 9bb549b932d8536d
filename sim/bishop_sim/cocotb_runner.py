"""Runs a cocotb bench under Verilator.

cocotb's own runner makes every signal public, which stops Verilator from optimising, and builds
anew each time. Here only the top module is visible to the bench, and builds are cached.
"""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from cocotb_tools import config as cocotb_config

from bishop_fpga import tools
from bishop_hw.errors import CheckError, ToolError
from bishop_hw.files import atomic_file
from bishop_sim import verilator
from bishop_sim.junit import add_properties
from bishop_sim.waveform import Waveform

_PARAMETERS_VARIABLE = "BISHOP_BENCH_PARAMETERS"


@dataclass(frozen=True)
class BenchResult:
    """`tests` counts those that ran. `failures` has a message for each that failed."""

    tests: int
    failures: tuple[str, ...]
    log: Path


def bench_parameters() -> dict[str, Any]:
    """Inside a bench: the `parameters` that `run_bench` was given."""
    return json.loads(Path(os.environ[_PARAMETERS_VARIABLE]).read_text(encoding="utf-8"))


def run_bench(
    sources: Mapping[str, str],
    top: str,
    test_module: str,
    *,
    parameters: Mapping[str, Any] | None = None,
    plusargs: Sequence[str] = (),
    results: Path | None = None,
    properties: Mapping[str, str] | None = None,
    waveform: Waveform | Path | None = None,
    design: str | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    on_poll: Callable[[], object] | None = None,
) -> BenchResult:
    """Run the cocotb tests of the importable module `test_module` on the module `top`.

    The bench sees the ports and signals of `top`, but nothing below it. It runs in a scratch
    folder, so paths in `parameters` and `plusargs` must be absolute. `results` gets JUnit XML,
    with `properties`, and `waveform` is written whether or not the tests pass. Its scope lies in
    `design`, by default the top. A bench that crashes or runs no test raises an error.
    """
    waveform = Waveform(waveform) if isinstance(waveform, Path) else waveform
    tracing = waveform.arguments(sources, design or top) if waveform else []
    executable = _build(sources, top, waveform)
    with tools.scratch_folder() as folder:
        log, junit, dump = folder / "cocotb.log", folder / "results.xml", folder / "dump"
        (folder / "parameters.json").write_text(json.dumps(dict(parameters or {})), "utf-8")
        environment = {
            **_embedding(),
            _PARAMETERS_VARIABLE: str(folder / "parameters.json"),
            "COCOTB_TOPLEVEL": top,
            "COCOTB_TEST_MODULES": test_module,
            "COCOTB_RESULTS_FILE": str(junit),
            "COCOTB_RANDOM_SEED": str(seed),
        }
        simulator = tools.Tool(f"The bench of {top}", "", "built", (str(executable),), environment)
        arguments = [
            *(["--trace", "--trace-file", dump.name, *tracing] if waveform else []),
            *plusargs,
        ]
        status = simulator.run(
            arguments, cwd=folder, log=log, time_limit=time_limit, check=False, on_poll=on_poll
        )

        if properties and junit.exists():
            add_properties(junit, properties)
        for written, wanted in ((junit, results), (dump, waveform and waveform.path)):
            if wanted and written.exists():
                with atomic_file(wanted) as scratch:
                    shutil.copyfile(written, scratch)
        try:
            tests, failures = _read_results(junit)
        except (OSError, ElementTree.ParseError):
            raise simulator.failure(status, log) from None
        if status and not failures:
            raise simulator.failure(status, log)
        kept = tools.keep_log(log)
    if not tests:
        raise CheckError(f"{test_module} ran no test, so nothing was checked. See {kept}.")
    return BenchResult(tests, failures, kept)


def _build(sources: Mapping[str, str], top: str, waveform: Waveform | None) -> Path:
    main = cocotb_config.share_dir / "lib" / "verilator" / "verilator.cpp"
    glue = {
        "cocotb_public.vlt": f'`verilator_config\npublic_flat_rw -module "{top}" -var "*"\n',
        f"cocotb_main.{'inc' if waveform else 'cpp'}": main.read_text(encoding="utf-8"),
    }
    if waveform:
        glue["waveform.cpp"] = (files("bishop_sim") / "waveform.cpp").read_text("utf-8")
    libraries = shlex.quote(str(cocotb_config.libs_dir)).replace("$", "$$").replace("#", r"\#")
    flags = ["--vpi", "--timing", "--timescale", "1ns/1ps", "--prefix", "Vtop"]
    flags += ["-LDFLAGS", f"-Xlinker -rpath -Xlinker {libraries} -L{libraries}"]
    flags += ["-LDFLAGS", "-lcocotbvpi_verilator"]
    try:
        return verilator.build(
            {**sources, **glue}, top, flags + ([waveform.flag] if waveform else [])
        )
    except ToolError as error:
        if not re.search(r"(zlib|lz4)\.h", str(error)):
            raise
        raise ToolError(
            "FST needs the headers of zlib and LZ4. Run `bishop doctor --install`, or with a "
            "system Verilator install them (on Debian, zlib1g-dev and liblz4-dev). "
            "A .vcd needs neither."
        ) from error


def _embedding() -> dict[str, str]:
    """The environment in which the simulator starts this same Python, with the same packages."""
    return {
        "GPI_USERS": f"{tools.libpython()};{cocotb_config.pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        "TOPLEVEL_LANG": "verilog",
        "COCOTB_TRUST_INERTIAL_WRITES": "1",
        "COCOTB_ANSI_OUTPUT": "0",
    }


def _read_results(junit: Path) -> tuple[int, tuple[str, ...]]:
    cases = ElementTree.parse(junit).iter("testcase")
    ran = [case for case in cases if case.find("skipped") is None]
    failures = [
        f"{case.get('name')}: {fault.get('message') or fault.get('type') or 'failed'}"
        for case in ran
        for fault in (*case.findall("failure"), *case.findall("error"))
    ]
    return len(ran), tuple(failures)
