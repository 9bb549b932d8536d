"""Runs a cocotb bench under Verilator.

cocotb's own runner makes every signal public, which stops Verilator from optimising, and builds
anew each time. Here only the top module is visible to the bench, and builds are cached.
"""

import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from cocotb_tools import config as cocotb_config

from bishop_fpga import tools
from bishop_hw.errors import CheckError, InputError
from bishop_hw.files import atomic_file
from bishop_sim import verilator
from bishop_sim.junit import add_properties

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
    waveform: Path | None = None,
    seed: int = 0,
    time_limit: float | None = None,
    on_poll: Callable[[], object] | None = None,
) -> BenchResult:
    """Run the cocotb tests of the importable module `test_module` on the module `top`.

    The bench sees the ports and signals of `top`, but nothing below it. It runs in a scratch
    folder, so paths in `parameters` and `plusargs` must be absolute. `results` gets JUnit XML,
    with `properties`, and `waveform` a VCD file, whether or not the tests pass. A bench that
    crashes or runs no test raises an error.
    """
    if waveform and waveform.suffix.lower() != ".vcd":
        raise InputError(f"Waveforms are written as VCD. Name it {waveform.stem}.vcd.")
    executable = _build(sources, top, traced=waveform is not None)
    with tools.scratch_folder() as folder:
        log, junit, dump = folder / "cocotb.log", folder / "results.xml", folder / "dump.vcd"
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
        arguments = [*(["--trace", "--trace-file", dump.name] if waveform else []), *plusargs]
        status = simulator.run(
            arguments, cwd=folder, log=log, time_limit=time_limit, check=False, on_poll=on_poll
        )

        if properties and junit.exists():
            add_properties(junit, properties)
        for written, wanted in ((junit, results), (dump, waveform)):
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


def _build(sources: Mapping[str, str], top: str, *, traced: bool) -> Path:
    main = cocotb_config.share_dir / "lib" / "verilator" / "verilator.cpp"
    glue = {
        "cocotb_public.vlt": f'`verilator_config\npublic_flat_rw -module "{top}" -var "*"\n',
        "cocotb_main.cpp": main.read_text(encoding="utf-8"),
    }
    libraries = shlex.quote(str(cocotb_config.libs_dir)).replace("$", "$$").replace("#", r"\#")
    flags = ["--vpi", "--timing", "--timescale", "1ns/1ps", "--prefix", "Vtop"]
    flags += ["-LDFLAGS", f"-Xlinker -rpath -Xlinker {libraries} -L{libraries}"]
    flags += ["-LDFLAGS", "-lcocotbvpi_verilator"]
    return verilator.build({**sources, **glue}, top, [*flags, *(["--trace"] if traced else [])])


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
