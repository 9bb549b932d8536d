"""Models and samples from the reference files, for any test."""

import io
import json

import numpy as np
from PIL import Image

from bishop_sw.checkpoints import import_checkpoint
from bishop_sw.data import Preprocessing
from bishop_sw.models import Model, make_spec
from bishop_sw.workload import workload

VECTORS = (
    *(
        f"{family}_{variant}"
        for family in ("maxformer", "qkformer", "spikformer", "spikingformer")
        for variant in ("cifar", "dvs", "imagenet")
    ),
    *("msqkformer_cifar", "msqkformer_imagenet", "maxresnet_cifar", "msresnet_cifar"),
)
MORE_VECTORS = (
    *(
        f"{family}_{variant}"
        for family in ("cml", "sdt")
        for variant in ("cifar", "dvs", "imagenet")
    ),
    *("metaspikeformer_imagenet", "espikeformer_imagenet"),
    *("spikingresformer_cifar", "spikingresformer_imagenet"),
)
CIFAR10 = {"mean": (0.4914, 0.4822, 0.4465), "std": (0.247, 0.2435, 0.2616)}


def cifar10(shared, split, count):
    """The first images of the JPEG copy, as uint8 N x H x W x C, and their labels."""
    with np.load(shared / "data/cifar10/cifar10_jpeg.npz") as archive:
        jpegs, offsets, labels = (archive[f"{key}_{split}"] for key in ("jpeg", "offsets", "y"))
    files = np.split(jpegs, offsets[1 : count + 1])[:-1]
    images = [np.asarray(Image.open(io.BytesIO(file)).convert("RGB")) for file in files]
    return np.stack(images), labels[:count]


def vector_path(shared, name):
    return shared / "reference" / ("vectors" if name in VECTORS else "more_vectors") / name


def vector_model(shared, name):
    """A vector's model and its two inputs as uint8: N x C x H x W, or N x T x C x H x W of events.

    The images' normalised floats are rounded and clipped to pixels, normalised as CIFAR-10's are.
    """
    path = vector_path(shared, name)
    model = _reference_model(path, **CIFAR10)
    x = np.load(path.with_suffix(".io.npz"))["input"]
    if model.preprocessing.kind == "image":
        mean, std = (np.reshape(CIFAR10[key], (3, 1, 1)) for key in ("mean", "std"))
        x = (x * std + mean) * 255
    return model, x.round().clip(0, 255).astype(np.uint8)


def tiny_workload(arch, side=32, **settings):
    """With one block in each stage."""
    sizes = {"width": 16, "heads": 2, "depths": [1] * len(make_spec(arch).depths), "samples": 2}
    return workload(arch, image_size=side, classes=5, **sizes | settings)


def workload_model(shared, name):
    """`maxformer_4_384` or `spikingformer_4_256`, which take CIFAR-10 images."""
    return _reference_model(shared / "workloads" / name, **CIFAR10)


def _reference_model(path, **normalisation):
    facts = json.loads(path.with_suffix(".json").read_text())
    sizes = facts["effective"]
    settings = {key: sizes.get(key) for key in ("heads", "time_steps", "image_size")}
    model = import_checkpoint(path.with_suffix(".safetensors"), facts["variant"], **settings).model
    network, spec = model.network, model.spec
    size = sizes["image_size"]
    frame = {"channels": spec.in_channels, "height": size, "width": size}
    if spec.dataset == "dvs":
        return Model(
            network, spec, Preprocessing(kind="events", time_steps=spec.time_steps, **frame)
        )
    return Model(network, spec, Preprocessing(kind="image", **frame, **normalisation))
