"""Starts the bench of a unit."""

from collections.abc import Mapping
from pathlib import Path

from bishop_fpga import tools
from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_hw.gateware.cores import own_cores
from bishop_hw.verilog import top_name
from bishop_sim.benches.cases import Case, save_cases
from bishop_sim.cocotb_runner import BenchResult, run_bench
from bishop_sim.system.design import cached_sources
from bishop_sim.waveform import Waveform

BENCHES = ("stratifier", "dense", "sparse", "attention", "selector", "scanner", "generator")


def check_unit(config: Config, unit: str) -> None:
    if unit not in BENCHES:
        raise InputError(f"There is no bench of {unit!r}. Choose one of: {', '.join(BENCHES)}.")
    if unit == "stratifier" and not (config.dense_lanes and config.sparse_lanes):
        raise InputError("With one core the stratifier is only a wire. Give a config with both.")


def run_unit(
    config: Config,
    unit: str,
    cases: Mapping[str, Case],
    *,
    seed: int = 0,
    results: Path | None = None,
    waveform: Waveform | Path | None = None,
) -> BenchResult:
    """Run every case under each kind of traffic.

    Attention takes heads, the selector selections, the scanner unfoldings, the generator firings,
    and the others products. A core of one's own is held to the results and the rules of streams,
    and may take any number of cycles.
    """
    check_unit(config, unit)
    with tools.scratch_folder() as folder:
        save_cases(folder, cases)
        return run_bench(
            cached_sources(config, unit),
            top_name(unit),
            f"bishop_sim.benches.{unit}",
            parameters={
                "config": config.to_dict(),
                "cases": str(folder),
                "timed": unit not in own_cores(config),
            },
            seed=seed,
            results=results,
            waveform=waveform,
        )
