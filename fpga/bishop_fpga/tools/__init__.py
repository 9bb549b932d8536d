"""The outside programs that the flows and simulators need: finding, installing and running them."""

from bishop_fpga.tools.folders import (
    cache_folder,
    content_key,
    keep_log,
    prune,
    scratch_folder,
    source_key,
)
from bishop_fpga.tools.health import Diagnosis, Finding, doctor, libpython
from bishop_fpga.tools.locate import RISCV_GCC, find
from bishop_fpga.tools.process import TimeLimitError, Tool
from bishop_fpga.tools.store import Store, run_once

__all__ = [
    "RISCV_GCC",
    "Diagnosis",
    "Finding",
    "Store",
    "TimeLimitError",
    "Tool",
    "cache_folder",
    "content_key",
    "doctor",
    "find",
    "keep_log",
    "libpython",
    "prune",
    "run_once",
    "scratch_folder",
    "source_key",
]
