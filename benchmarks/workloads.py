"""The networks that the benchmarks time: seeded ones, or their namesakes from a folder."""

import io
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

import bishop
from bishop_sw.checkpoints import import_checkpoint
from bishop_sw.workload import synthetic_inputs

Samples = NDArray[np.uint8]

SEED = 1
FIRING_RATE = 0.2
CALIBRATION_IMAGES = 64
SPIKINGFORMER, MAXFORMER = "spikingformer_4_256", "maxformer_4_384"
SIZES: dict[str, dict[str, Any]] = {
    SPIKINGFORMER: {"arch": "spikingformer_cifar", "width": 256, "heads": 8},
    MAXFORMER: {"arch": "maxformer_cifar", "width": 384, "heads": 8},
    "maxformer_10_384": {"arch": "maxformer_imagenet", "width": 384, "image_size": 224},
    "maxformer_dvs": {"arch": "maxformer_dvs", "image_size": 128, "time_steps": 16},
    "spikingformer_2_384": {"arch": "spikingformer_cifar", "width": 384, "depth": 2},
    "spikformer_4_384": {"arch": "spikformer_cifar", "width": 384},
}
LATER_FAMILIES: dict[str, dict[str, Any]] = {
    "cml_8_384": {"arch": "cml_imagenet", "width": 384, "depth": 8},
    "sdt_8_384": {"arch": "sdt_imagenet", "width": 384, "depth": 8},
    "metaspikeformer_8_384": {"arch": "metaspikeformer_imagenet", "width": 480},
    "espikeformer_t": {"arch": "espikeformer_imagenet", "width": 128},
    "spikingresformer_ti": {"arch": "spikingresformer_imagenet", "width": 384},
}
"""The smallest ImageNet model of each, at 224x224."""
SIZES |= LATER_FAMILIES


class Workload(NamedTuple):
    model: bishop.Model
    calibration: Samples
    inputs: Samples
    """To time it on. It was not calibrated on them."""


def seeded(name: str, inputs: int, firing_rate: float = FIRING_RATE) -> Workload:
    made = bishop.workload(**SIZES[name], firing_rate=firing_rate, seed=SEED)
    unseen = synthetic_inputs(made.model.preprocessing, inputs, SEED + 1)
    return Workload(made.model, made.inputs, unseen)


def stored(folder: Path, name: str, inputs: int) -> Workload:
    """`workloads/NAME.safetensors`, with the JPEG copy of CIFAR-10 in `data/cifar10/`."""
    facts = json.loads((folder / f"workloads/{name}.json").read_text())
    settings = {key: facts["effective"][key] for key in ("heads", "time_steps")}
    path = folder / f"workloads/{name}.safetensors"
    model = import_checkpoint(path, facts["variant"], **settings).model
    calibration = _cifar_images(folder, "train", CALIBRATION_IMAGES)
    return Workload(model, calibration, _cifar_images(folder, "test", inputs))


def _cifar_images(folder: Path, split: str, count: int) -> Samples:
    with np.load(folder / "data/cifar10/cifar10_jpeg.npz") as archive:
        files = np.split(archive[f"jpeg_{split}"], archive[f"offsets_{split}"][1 : count + 1])
    images = [np.asarray(Image.open(io.BytesIO(file.tobytes()))) for file in files[:-1]]
    return np.stack(images).transpose(0, 3, 1, 2).copy()
