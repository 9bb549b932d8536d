"""Runs benchmarks, and keeps their figures in OUT/bench.json."""

import argparse
import json
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import metadata
from multiprocessing import get_context
from pathlib import Path

from cases import CASES, SEED, Figures, Setting
from filelock import FileLock

from bishop_fpga import tools
from bishop_hw.errors import BishopError
from bishop_hw.files import atomic_file

ROOT = Path(__file__).resolve().parents[1]
NOTE = (
    "The workloads' weights are random: they serve for cycle counts, and their labels mean nothing."
)


def measure(name: str, setting: Setting) -> Figures:
    return CASES[name](setting)


def record(path: Path, name: str, figures: Figures) -> None:
    """Figures of other cases stay, so that cases can be run apart or side by side."""
    versions = {package: metadata.version(package) for package in ("amaranth", "torch")}
    versions["verilator"] = tools.find("verilator").version
    with FileLock(path.with_suffix(".lock")):
        cases = json.loads(path.read_text())["cases"] if path.exists() else {}
        cases[name] = {"seed": SEED, "tools": versions, **figures}
        with atomic_file(path) as scratch:
            scratch.write_text(json.dumps({"note": NOTE, "cases": cases}, indent=1) + "\n")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(CASES)} (default: all)")
    parser.add_argument("-o", "--out", type=Path, default=ROOT / "out" / "bench")
    parser.add_argument(
        "--reference",
        type=Path,
        help="a folder with workloads/ and data/cifar10/, in place of the seeded workloads",
    )
    parser.add_argument("--pdk", type=Path, help="IHP SG13G2's Liberty files, for the asic cases")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"There is no case {min(unknown)!r}. Use: {', '.join(CASES)}.")

    setting, status = Setting(arguments.out, arguments.reference, arguments.pdk), 0
    setting.out.mkdir(parents=True, exist_ok=True)
    usual = [name for name in CASES if arguments.pdk or not name.startswith("asic")]
    for name in arguments.cases or usual:
        # A process each, so that one case's peak memory is not another's.
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            try:
                figures = process.submit(measure, name, setting).result()
            except BishopError as error:
                print(f"{name}: {error}", file=sys.stderr)
                status = 1
                continue
        record(setting.out / "bench.json", name, figures)
        status |= figures.get("timing_met") is False
        brief = {key: value for key, value in figures.items() if isinstance(value, int | float)}
        print(f"{name}: {json.dumps(brief)}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
