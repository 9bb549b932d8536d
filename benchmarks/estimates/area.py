"""Fits the area estimate's costs to synthesis, and measures its errors on other designs."""

import json
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from bishop_fpga.boards import BOARDS
from bishop_fpga.estimate import area
from bishop_fpga.estimate.logic import Logic
from bishop_fpga.flow import Area, build_bitstream, synthesize
from bishop_hw import PRESETS, Config

_ARRAY = "tokens steps channels dense_lanes sparse_lanes neuron_channels attention_keys max_tokens"
_SIZES = "pass_features sum_bits weight_kib spike_kib stream_kib"


def _config(array: tuple[int, ...], sizes: tuple[int, ...], **rest: int) -> Config:
    return Config(**dict(zip(f"{_ARRAY} {_SIZES}".split(), array + sizes, strict=True)), **rest)


# fmt: off
CONFIGS = {
    "a": _config((1, 4, 8, 1, 0, 1, 0, 0), (64, 22, 2, 4, 4),
                 scale_channels=128, partial_words=64, memory_kib=128),
    "b": _config((1, 2, 16, 0, 2, 1, 1, 0), (256, 26, 8, 8, 12),
                 max_keys=64, max_head_width=32, attention_words=256, memory_kib=1024),
    "c": _config((4, 4, 8, 1, 2, 1, 2, 64), (128, 28, 12, 48, 24),
                 max_keys=256, max_head_width=64, attention_words=512, partial_words=256),
    "d": _config((2, 8, 8, 2, 1, 1, 1, 0), (1024, 32, 64, 16, 96), memory_kib=32768),
    "e": _config((1, 1, 32, 8, 4, 2, 4, 256), (2048, 36, 32, 24, 8), scale_channels=2048),
    "f": _config((2, 2, 16, 4, 8, 4, 4, 0), (512, 24, 128, 64, 64), dsp_rows=2, max_keys=128,
                 attention_words=128, scale_channels=256, partial_words=128, memory_kib=8192),
    "g": _config((1, 4, 32, 2, 8, 2, 1, 128), (256, 32, 64, 96, 160),
                 bus_bits=128, max_head_width=32),
    "h": _config((2, 4, 8, 8, 8, 2, 8, 0), (32, 30, 4, 128, 32),
                 max_keys=512, partial_words=2048, memory_kib=512),
    **PRESETS,
}
# fmt: on
FITTED = {"ecp5": "abcdefgh", "xilinx": "abcefg", "gowin": "abe"}
HELD_OUT = {"xilinx": ["fast"]}


def report(out: Path, name: str) -> dict[str, Any]:
    """Of a board, or of FAMILY-CONFIG. One that `out` holds already is not built again."""
    if not (out / name / "report.json").exists():
        family, _, config = name.partition("-")
        if name in BOARDS:
            build_bitstream(BOARDS[name], out / name)
        else:
            synthesize(CONFIGS[config], family, out / name)
    return json.loads((out / name / "report.json").read_text())


def fit(out: Path) -> None:
    """Least squares over every unit of every fitted design, for a rate a kind and a base a unit."""
    costs: dict[str, Any] = {}
    for family, names in FITTED.items():
        units = [
            (unit, counts, report(out, f"{family}-{name}")["units"][unit])
            for name in names
            for unit, counts in area.unit_counts(CONFIGS[name], family).items()
        ]
        costs[family] = {}
        for resource, kinds in ("luts", Logic._fields[:-1]), ("ffs", Logic._fields[-1:]):
            bases = sorted({unit for unit, _, _ in units})
            rows = [
                [*(getattr(counts.logic, kind) for kind in kinds), *(b == unit for b in bases)]
                for unit, counts, _ in units
            ]
            known = [counts.ram_luts * (resource == "luts") for _, counts, _ in units]
            found = np.array([real[resource] for _, _, real in units])
            weights = (found + 200.0) ** -0.5  # errors grow with size
            solved = np.linalg.lstsq(np.array(rows) * weights[:, None], (found - known) * weights)
            costs[family][resource] = dict(zip([*kinds, *bases], solved[0].round(3), strict=True))
    path = Path(str(files("bishop_fpga.estimate") / "costs.json"))
    path.write_text(json.dumps(costs, indent=2) + "\n")
    area._costs.cache_clear()


def errors(out: Path) -> Iterator[str]:
    """A Markdown table of the designs that were not fitted."""
    designs = {
        f"{family}-{name}": area.estimate_area(CONFIGS[name], family)
        for family, names in HELD_OUT.items()
        for name in names
    } | {name: area.board_area(board) for name, board in BOARDS.items() if board.device.routable}
    yield "| Design | LUTs | Error | Flip-flops | Error | Block RAMs | Error | DSPs | Error |"
    yield "|---" * 9 + "|"
    for name, units in designs.items():
        real, estimate = report(out, name), vars(sum(units.values(), Area()))
        cells = (f"{real[key]:,} | {estimate[key] / real[key] - 1:+.1%}" for key in estimate)
        yield f"| `{name}` | {' | '.join(cells)} |"
