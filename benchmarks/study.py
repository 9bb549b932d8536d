"""Runs the sweeps of docs/results/study.md, and prints their encoders' cycles, in thousands."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import bishop
from bishop.sweeping.results import Point, Sweep

SWEEPS = Path(__file__).resolve().parents[1] / "examples" / "sweeps"
ENCODER, ATTENTION = "stage3.", ".attn.core"


def linear_and_attention(point: Point) -> str:
    layers = {name: n for name, n in (point.layers or {}).items() if name.startswith(ENCODER)}
    attention = sum(n for name, n in layers.items() if name.endswith(ATTENTION))
    return f"{(sum(layers.values()) - attention) / 1e3:,.0f} + {attention / 1e3:,.0f}"


def table(sweep: Sweep) -> Iterator[list[str]]:
    heading = ["Design", "LUTs", "RAMs", *sweep.models]
    yield from (heading, ["---"] * len(heading))
    for label in dict.fromkeys(point.label for point in sweep.points):
        points = [point for point in sweep.points if point.label == label]
        area = f"{points[0].luts:,}", f"{points[0].brams:g}"
        yield [label, *area, *map(linear_and_attention, points)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--out", type=Path, default=Path("out/study"))
    out = parser.parse_args().out
    for name in ("cores", "threshold", "bundles", "scale", "time-only"):
        sweep = bishop.sweep(SWEEPS / f"study-{name}.toml", out / name)
        sweep.check()
        print(f"\n{sweep.name}: linear layers + attention\n")
        for cells in table(sweep):
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
