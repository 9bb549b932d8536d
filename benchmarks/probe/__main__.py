"""Makes the figures on SSMProbe in docs/results. A second run goes on where the first stopped."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import selection
from PIL import Image

import bishop
from bishop_sw import embedded
from bishop_sw.methods.probe import folder


def remembered(path: Path, make: Callable[[], Any]) -> Any:
    if not path.exists():
        path.write_text(json.dumps(make()))
    return json.loads(path.read_text())


def probes(data: Path, out: Path, seeds: range) -> list[Path]:
    """Of the embedded model. They share a folder, so that its tokens are computed once."""

    def train(seed: int) -> dict[str, Any]:
        found = bishop.probe(embedded.MODEL, data=data, out=out, block=selection.BLOCK, seed=seed)
        (out / folder.SCORER).replace(out / f"seed{seed}.scorer")
        if seed == 0:
            Image.open(out / folder.PICTURE).convert("RGB").quantize().save(
                out / "probe-routes.png"
            )
        return folder.figures(found)

    runs = [remembered(out / f"seed{seed}.json", lambda s=seed: train(s)) for seed in seeds]
    columns = [{"probe": run["accuracy"]} | run["controls"] for run in runs]
    print("| Pooling | Accuracy, by seed |\n|---|---|")
    for name in columns[0]:
        print(f"| {name} | {', '.join(f'{column[name]:.2%}' for column in columns)} |")
    return [out / f"seed{seed}.scorer" for seed in seeds]


def training_seconds(channels: int) -> dict[str, float]:
    """On 10,000 samples of 64 made-up tokens, in one of which the class shows."""
    random = np.random.default_rng(0)
    tokens = random.standard_normal((11_000, 64, channels), np.float32)
    y = random.integers(10, size=len(tokens))
    marks = 1 + random.standard_normal((10, channels), np.float32)
    tokens[np.arange(len(y)), random.integers(64, size=len(y))] += marks[y]
    train, test = ((tokens[part], y[part]) for part in (slice(10_000), slice(10_000, None)))
    start = time.process_time()
    found = bishop.probe(data=train, test=test, controls=False)
    return {"cpu_seconds": round(time.process_time() - start), "accuracy": found.accuracy}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="Fashion-MNIST's IDX files")
    parser.add_argument("-o", "--out", type=Path, default=Path("out/probe"))
    parser.add_argument("--channels", type=int, default=64, help="of the tokens that are timed")
    parser.add_argument("--seeds", type=int, default=1, help="probes to train")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    scorers = probes(args.data, args.out, range(args.seeds))
    rows = remembered(
        args.out / f"selection{args.seeds}.json", lambda: selection.compare(args.data, scorers)
    )
    print(f"\n{selection.table(rows)}\n", flush=True)
    timed = remembered(args.out / f"{args.channels}.json", lambda: training_seconds(args.channels))
    print(f"Training on 10,000 samples of 64 tokens by {args.channels} channels: {timed}")


if __name__ == "__main__":
    main()
