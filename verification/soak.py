"""Random networks on random configs, against the golden model. A failure is shrunk and shown."""

import argparse
from collections import Counter as Tally
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from bishop_hw.registers import Counter
from bishop_sim.backends import HardwareRun
from bishop_sw.compiler import Program
from verification.cases import Case
from verification.configs import random_config
from verification.paths import PATHS, paths_of
from verification.regression import REFUSED, TOO_LONG, search


def soak(seed: int, count: int) -> Tally[str]:
    config, tally = random_config(seed), Tally[str]()

    def passed(case: Case, program: Program, runs: list[HardwareRun]) -> None:
        tally.update(["cases", case.regime, *case.blocks, f"T={case.steps:02}"])
        tally.update(f"path {name}" for name in paths_of(program))
        tally["values compared"] += sum(run.compared for run in runs)
        tally["cycles"] += sum(run.counters[Counter.CYCLES] for run in runs)

    try:
        tally.update(search(config, count, seed, passed))
    except Exception as error:
        error.add_note(f"Rerun with --seed {seed} --configs 1. The config is {config}")
        raise
    figures = (f"{tally[name]:,} {name}" for name in ("cases", "cycles", REFUSED, TOO_LONG))
    print(f"Config {seed}: {', '.join(figures)}", flush=True)
    return tally


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--configs", type=int, default=20)
    parser.add_argument("--cases", type=int, default=60, help="on each config")
    parser.add_argument("--seed", type=int, default=0, help="of the first config")
    parser.add_argument("--every", type=int, default=1, help="seeds apart; 3 keeps to paired tiles")
    parser.add_argument("--jobs", type=int)
    args = parser.parse_args()
    seeds = range(args.seed, args.seed + args.configs * args.every, args.every)
    total = Tally({f"path {name}": 0 for name in PATHS})  # so that one that no case took shows
    with ProcessPoolExecutor(args.jobs) as pool:
        for tally in pool.map(partial(soak, count=args.cases), seeds):
            total.update(tally)
    print(
        "No mismatch.", *(f"{name}: {count:,}" for name, count in sorted(total.items())), sep="\n"
    )


if __name__ == "__main__":
    main()
