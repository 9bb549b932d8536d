"""Makes the table of docs/results/sparsity.md in which all four blocks prune tokens."""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean

import bishop
from bishop_fpga.asic import Technology
from bishop_hw import PRESETS
from bishop_sim.backends import Rtl
from bishop_sim.energy import Meter
from bishop_sw.data import open_dataset

BSA, DROPPED_ROWS, KEEP = 0.2, 0.6, 0.7
TIMED_IMAGES, CALIBRATION_IMAGES = 4, 64
RECIPE = {"epochs": 1, "batch_size": 32, "firing_cost": 0, "firing_floor": 0.01}


def variants(args: argparse.Namespace) -> Iterator[tuple[str, bishop.Model]]:
    def kept(name: str, make: Callable[[], bishop.Model]) -> bishop.Model:
        if not (path := args.out / f"{name}.model").exists():
            bishop.save_model(make(), path)
        return bishop.load_model(path)

    def tuned(model: bishop.Model, bsa: float = 0) -> bishop.Model:
        tuning = {"limit": args.images // 4, "learning_rate": 0.001, "bsa": bsa}
        return bishop.train(model, data=args.data, **tuning, **RECIPE).model

    def pruned(model: bishop.Model, **settings: dict[str, float]) -> bishop.Model:
        samples = {"data": args.data, "split": "train", "limit": CALIBRATION_IMAGES}
        return bishop.prune(model, drop_rows=DROPPED_ROWS, **samples, **settings).model

    sizes = {"arch": "spikformer_cifar", "depth": 4, "width": args.width, "heads": args.width // 32}
    training = {"data": args.data, "limit": args.images, "learning_rate": 0.008}
    base = kept("base", lambda: bishop.train(**training, **sizes, **RECIPE).model)
    every_block = {f"block.{number}": KEEP for number in range(4)}
    yield "Plain", kept("plain", lambda: tuned(base))
    yield "BSA", kept("bsa", lambda: tuned(base, BSA))
    yield "BSA and ECP", kept("ecp", lambda: tuned(pruned(base), BSA))
    yield "ECP and Uncert", kept("uncert", lambda: tuned(pruned(base, keep=every_block)))
    yield "All three", kept("all", lambda: tuned(pruned(base, keep=every_block), BSA))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="images with a test split")
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--images", type=int, default=16_000, help="to train the base model on")
    parser.add_argument("-o", "--out", type=Path, default=Path("out/four-blocks"))
    parser.add_argument("--pdk", type=Path, help="IHP SG13G2's Liberty files, for the energy")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)

    measured = []
    for name, model in variants(args):
        calibration = {"calibrate": args.data, "split": "train", "limit": CALIBRATION_IMAGES}
        program = bishop.compile(model, config="small", **calibration)
        tests = open_dataset(args.data, model.preprocessing, split="test", limit=TIMED_IMAGES)
        images = tests.take(range(len(tests)))[0]
        runs = Rtl(layers=True).checked(program, images)
        choosing = sum(layer.cycles for layer in runs[0].layers or () if ".selector." in layer.name)
        cycles = mean(run.total.cycles for run in runs)
        accuracy = bishop.evaluate(program, args.data, split="test").accuracy
        print(f"{name}: {accuracy:.2%}, {cycles:,.0f} cycles, {choosing:,} choosing", flush=True)
        measured.append((name, program, images[:1]))

    if args.pdk:
        cells = Technology.load(args.pdk / "sg13g2_stdcell_typ_1p20V_25C.lib", args.pdk / "sram")
        meter = Meter(PRESETS["small"], cells)
        for name, program, image in measured:
            print(f"{name}: {meter.measure(program, image).energy_uj:.0f} µJ", flush=True)


if __name__ == "__main__":
    main()
