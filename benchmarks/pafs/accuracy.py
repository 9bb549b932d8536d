"""Every method on one backbone, for each seed. A seed draws corruptions and trains heads."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

import bishop
from bishop_hw.files import atomic_file
from bishop_sw.graph.nodes import Precision
from bishop_sw.methods.pafs import features
from bishop_sw.methods.pafs.methods import Study
from bishop_sw.methods.pafs.splits import TRAINING, open_splits
from bishop_sw.methods.pafs.stages import Epochs
from bishop_sw.models.pafs import Calibration

QUANTIZED_ON = 28
"""As many samples as `bishop robustify` takes at this size."""


def results(data: Path, backbone: Path, seeds: int) -> list[dict[str, Any]]:
    """By seed and method. The first seed's calibrated model is kept, as `robust_file` names it."""
    files = [backbone.with_suffix(f".{seed}.json") for seed in range(seeds)]
    if missing := {seed: file for seed, file in enumerate(files) if not file.exists()}:
        _measure(data, backbone, missing)
    return [json.loads(file.read_text()) for file in files]


def robust_file(backbone: Path) -> Path:
    return backbone.with_suffix(".pafs.model")


def _measure(data: Path, backbone: Path, files: dict[int, Path]) -> None:
    model = bishop.load_model(backbone)
    network = features.event_backbone(model)
    layers = features.choose_layers(network, None)
    splits = open_splits(data, model.preprocessing, network.spec.classes)
    typical = splits[TRAINING].draw(QUANTIZED_ON)
    graph = features.integer_backbone(model, typical, Precision(), layers)

    def extracted(domains: list[str], seed: int) -> dict[str, dict[str, features.Features]]:
        random = np.random.RandomState(seed)
        return {
            name: {domain: features.extract(graph, split, domain, random) for domain in domains}
            for name, split in splits.items()
        }

    fixed = extracted(["clean", "speed"], 0)  # these draw nothing
    for seed, file in files.items():
        drawn = extracted(["drop", "jitter"], seed)
        study = Study({name: fixed[name] | drawn[name] for name in splits}, Epochs(), seed)
        head, methods = study.pafs(graph, layers, network.get_submodule(network.head_name))
        methods |= study.controls(head)
        if seed == 0:
            calibration = Calibration(head, graph, model.fingerprint())
            bishop.save_model(replace(model, pafs=calibration), robust_file(backbone))
        with atomic_file(file) as scratch:
            scratch.write_text(json.dumps({name: asdict(each) for name, each in methods.items()}))
