"""Measures PAFS for docs/results/accuracy.md. A second run goes on where the first stopped."""

import argparse
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import accuracy
import cycles
from backbones import DEPTHS, backbone_file, data_file
from tasks import TASKS

import bishop

MEASURES = ("clean", "mean", "worst")
BySeed = list[dict[str, Any]]


def table(heading: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    for cells in (heading, ["---"] * len(heading), *rows):
        print("|", " | ".join(map(str, cells)), "|")
    print(flush=True)


def spread(shares: Sequence[float], sign: str = "") -> str:
    return f"{100 * fmean(shares):{sign}.1f} ± {100 * stdev(shares):.1f}"


def method_cells(seeds: BySeed, method: str) -> list[str]:
    return [spread([seed[method][measure] for seed in seeds]) for measure in MEASURES]


def gain_cells(seeds: BySeed, backbone: Path) -> list[str]:
    gains = ([seed["pafs"][m] - seed["adapter"][m] for seed in seeds] for m in MEASURES)
    added = seeds[0]["pafs"]["parameters"]
    return [
        *(spread(each, "+") for each in gains),
        ", ".join(f"{seed['pafs']['scale']:g}" for seed in seeds),
        f"{added:,} ({added / bishop.load_model(backbone).parameters:.1%})",
    ]


def cycle_cells(plain: float, with_readouts: float) -> list[str]:
    return [f"{plain:,.0f}", f"{with_readouts:,.0f}", f"{with_readouts / plain - 1:+.2%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the N-MNIST recordings")
    parser.add_argument("-o", "--out", type=Path, default=Path("out/pafs"))
    parser.add_argument("--seeds", type=int, default=3, choices=range(2, 100), metavar="N")
    parser.add_argument("--estimates", action="store_true", help="also the authors' sizes")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)

    gains, costs = [], []
    for task in TASKS:
        data = data_file(arguments.data, arguments.out, task)
        backbones = {family: backbone_file(data, family) for family in DEPTHS}
        found = {f: accuracy.results(data, file, arguments.seeds) for f, file in backbones.items()}
        methods = next(iter(found.values()))[0]
        rows = [[f, name, *method_cells(found[f], name)] for f in found for name in methods]
        table([task, "method", *MEASURES], rows)
        for family, file in backbones.items():
            gains.append([task, family, *gain_cells(found[family], file)])
            if task == "digits":
                measured = cycles.simulated(accuracy.robust_file(file), data)
                costs.append([family, "RTL, small", *cycle_cells(*measured)])
    table(["task", "backbone", *MEASURES, "scales", "parameters"], gains)
    for family in DEPTHS if arguments.estimates else ():
        for config, pair in cycles.estimated(family, ["small", "large"]).items():
            costs.append([f"{family}, authors' size", f"estimate, {config}", *cycle_cells(*pair)])
    table(["backbone", "source", "cycles", "with readouts", "cost"], costs)


if __name__ == "__main__":
    main()
