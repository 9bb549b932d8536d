"""Makes the tables and figures of docs/results/frequency.md. A second run reuses its models."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from statistics import fmean, stdev

import figures
import mixing
import numpy as np
import response
from spectra import neuron_spectra

import bishop
from bishop_sw import embedded
from bishop_sw.data import open_dataset

TAU = 2.0
FREQUENCIES = np.arange(0, 33, 2) / 64
THRESHOLDS = (2048, 512, 128)
"""In units of the stream: the demo's greatest and least, and the least that the quantizer takes."""
MEAN_INPUTS = (0.5, 1.0, 1.5)
DRAWN_LAYERS = ("patch_embed1.embed1.embed_lif", "stage2.0.mlp.fc1_lif", "stage3.1.mlp.fc1_lif")
STUDENTS_T = {4: 3.182}
"""For 95%, by the number of seeds."""


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def neuron(out: Path) -> None:
    kinds = {"Float": response.float_neurons(TAU)}
    kinds |= {f"Hardware, threshold {n}": response.hardware_neurons(TAU, n) for n in THRESHOLDS}
    membranes = [response.membrane_response(each, TAU, FREQUENCIES) for each in kinds.values()]
    heading("Neuron", "Greatest distance from H(z)")
    for name, found in zip(kinds, membranes, strict=True):
        row(name, f"{abs(found - response.low_pass(TAU, FREQUENCIES)).max():.1g}")

    real, integer, *_ = kinds.values()
    firing = {}
    heading("Mean input", "Firing rate", "Float", "Hardware")
    for mean in MEAN_INPUTS:
        rate = response.firing_rate(real, mean=mean)
        firing[rate] = gains = (
            response.firing_response(real, FREQUENCIES, mean=mean),
            response.firing_response(integer, FREQUENCIES, mean=mean),
        )
        row(mean, f"{rate:.0%}", *(f"{each[-1] / each[0]:.2f}" for each in gains))
    drawn = (abs(membranes[0]), abs(membranes[1]))
    figures.response(out / "neuron-response.svg", TAU, FREQUENCIES, drawn, firing)


def feature_maps(out: Path) -> None:
    model = bishop.load_model(embedded.MODEL)
    images = open_dataset(embedded.TEST_IMAGES, model.preprocessing)
    layers = neuron_spectra(model, images.take(range(len(images)))[0])
    heading(
        "Stage", "Neuron layers", "Input", "A ReLU", "Spikes", "Spikes have more than the input"
    )
    for stage in "123":
        own = [each for name, each in layers.items() if name.split(".")[0].endswith(stage)]
        parts = ("inputs", "rectified", "spikes")
        shares = (fmean(getattr(each, part).high_share for each in own) for part in parts)
        more = sum(each.spikes.high_share > each.inputs.high_share for each in own)
        row(stage, len(own), *(f"{share:.0%}" for share in shares), more)
    figures.spectra(out / "feature-spectra.svg", {name: layers[name] for name in DRAWN_LAYERS})


def mixers(data: Path, out: Path) -> None:
    accuracies = []
    heading("Mixer", "Accuracy by seed", "Mean", "Cycles an image", "Of them in the mixers")
    for mixer in mixing.MIXERS:
        models = [mixing.trained(data, out, mixer, seed) for seed in mixing.SEEDS]
        accuracies.append([100 * mixing.accuracy(data, model) for model in models])
        runs = [mixing.cycles(data, model) for model in models]
        row(
            mixer,
            ", ".join(f"{each:.2f}" for each in accuracies[-1]),
            f"{fmean(accuracies[-1]):.2f}%",
            spread(sum(run.values()) for run in runs),
            spread(sum(n for name, n in run.items() if ".mixer." in name) for run in runs),
        )
    gaps = np.subtract(*accuracies).tolist()
    error = stdev(gaps) / len(gaps) ** 0.5
    print(
        f"\n{' less '.join(mixing.MIXERS)}: {fmean(gaps):+.2f} points, with a standard error of "
        f"{error:.2f} and a 95% interval of +-{STUDENTS_T[len(gaps)] * error:.2f}"
    )


def spread(values: Iterable[float]) -> str:
    values = list(values)
    return f"{fmean(values):,.0f} ({min(values):,.0f} to {max(values):,.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="Fashion-MNIST's IDX files, to compare mixers")
    parser.add_argument("-o", "--out", type=Path, default=Path("out/frequency"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    neuron(arguments.out)
    feature_maps(arguments.out)
    if arguments.data:
        mixers(arguments.data, arguments.out)


if __name__ == "__main__":
    main()
