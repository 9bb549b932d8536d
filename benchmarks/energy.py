"""Makes the tables of energy in docs/results/asic.md: by input, and by short fine-tunes."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import bishop
from bishop_fpga.asic import Technology
from bishop_hw import PRESETS
from bishop_sim.energy import Energy, Meter
from bishop_sw import embedded
from bishop_sw.data import open_dataset

TUNING = {"limit": 3000, "epochs": 1, "batch_size": 50, "learning_rate": 0.0005, "firing_cost": 0}
ACCURACY_IMAGES, ENERGY_IMAGES = 2000, 4
BSA, DROPPED_ROWS = 0.5, 0.6
WORKLOAD: dict[str, Any] = {"arch": "spikingformer_cifar", "width": 128, "depth": 1, "samples": 2}
FIRING_RATES = (0.3, 0.05)


def pruned_programs() -> Iterator[tuple[str, bishop.Program]]:
    """The demo's model, with no training after its pruning."""
    samples = embedded.CALIBRATION_IMAGES
    models = {
        f"ECP, {DROPPED_ROWS:.0%} of rows": bishop.prune(
            embedded.MODEL, data=samples, drop_rows=DROPPED_ROWS
        ),
        "Uncert, keep 0.4": bishop.prune(embedded.MODEL, keep=0.4),
    }
    for name, pruned in models.items():
        yield name, bishop.compile(pruned.model, config="small", calibrate=samples)


def by_activity(meter: Meter, images: NDArray[np.uint8]) -> Iterator[tuple[str, Energy]]:
    demo = bishop.compile(embedded.MODEL, config="small", calibrate=embedded.CALIBRATION_IMAGES)
    yield "The demo's model", meter.measure(demo, images)
    yield "The same, on a blank image", meter.measure(demo, np.zeros_like(images[:1]))
    for name, program in pruned_programs():
        yield name, meter.measure(program, images)
    for rate in FIRING_RATES:
        made = bishop.workload(**WORKLOAD, firing_rate=rate)
        program = bishop.compile(made.model, config="small", calibrate=made.inputs)
        yield f"Workload, {rate:.0%} firing", meter.measure(program, made.inputs[:1])


def variants(data: Path) -> Iterator[tuple[str, bishop.Model]]:
    def tuned(bsa: float = 0, **pruning: float) -> bishop.Model:
        samples = embedded.CALIBRATION_IMAGES if "drop_rows" in pruning else None
        start = bishop.prune(embedded.MODEL, data=samples, **pruning).model
        return bishop.train(start, data=data, bsa=bsa, **TUNING).model

    yield "Plain", (plain := tuned())
    yield f"BSA, lambda {BSA}", tuned(bsa=BSA)
    yield f"ECP, {DROPPED_ROWS:.0%} of rows", tuned(drop_rows=DROPPED_ROWS)
    for keep in 0.8, 0.4:
        yield f"Uncert, keep {keep}, no training", bishop.prune(plain, keep=keep).model
    yield "All together", tuned(bsa=BSA, drop_rows=DROPPED_ROWS, keep=0.4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="Fashion-MNIST's IDX files, for the methods")
    parser.add_argument("--pdk", type=Path, required=True, help="IHP SG13G2's Liberty files")
    args = parser.parse_args()
    cells = Technology.load(args.pdk / "sg13g2_stdcell_typ_1p20V_25C.lib", args.pdk / "sram")
    meter, energies = Meter(PRESETS["small"], cells), []
    images = open_dataset(embedded.TEST_IMAGES, None).take(range(ENERGY_IMAGES))[0]

    for name, energy in by_activity(meter, images):
        print(f"{name}: {json.dumps(energy.to_dict())}\n", flush=True)
    if args.data is None:
        return

    print("| Method | Accuracy | Cycles | µJ | µJ x ms |\n" + "|---" * 5 + "|")
    for name, model in variants(args.data):
        program = bishop.compile(model, config="small", calibrate=embedded.CALIBRATION_IMAGES)
        accuracy = bishop.evaluate(program, args.data, limit=ACCURACY_IMAGES).accuracy
        energies.append(energy := meter.measure(program, images))
        figures = [
            [each.cycles, each.energy_uj, each.energy_delay_uj_ms] for each in (energy, energies[0])
        ]
        columns = (f"{own:,.0f} ({plain / own:.2f}x)" for own, plain in zip(*figures, strict=True))
        print(f"| {name} | {accuracy:.2%} | {' | '.join(columns)} |", flush=True)


if __name__ == "__main__":
    main()
