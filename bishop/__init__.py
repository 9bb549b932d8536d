"""From a trained spiking transformer to verified Verilog and an FPGA bitstream.

Names are imported on first use, so that work on the hardware alone does not wait for torch.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any

_HOMES = {
    name.name: line.module
    for line in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(line, ast.ImportFrom)
    for name in line.names
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if home := _HOMES.get(name):
        return getattr(import_module(home), name)
    raise AttributeError(f"module 'bishop' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
