"""Models and samples from the reference files, for any test."""

import io
import json

import numpy as np
from PIL import Image
from safetensors.torch import load_file

from bishop_sw.data import Preprocessing
from bishop_sw.models import Model, build, make_spec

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


def vector_model(shared, name):
    """One of `VECTORS` and its two inputs as uint8: N x C x H x W, or N x T x C x H x W of events.

    The images' normalised floats are rounded and clipped to pixels, normalised as CIFAR-10's are.
    """
    path = shared / "reference/vectors" / name
    model = _reference_model(path, **CIFAR10)
    x = np.load(path.with_suffix(".io.npz"))["input"]
    if model.preprocessing.kind == "image":
        mean, std = (np.reshape(CIFAR10[key], (3, 1, 1)) for key in ("mean", "std"))
        x = (x * std + mean) * 255
    return model, x.round().clip(0, 255).astype(np.uint8)


def workload_model(shared, name):
    """`maxformer_4_384` or `spikingformer_4_256`, which take CIFAR-10 images."""
    return _reference_model(shared / "workloads" / name, **CIFAR10)


def _reference_model(path, **normalisation):
    facts = json.loads(path.with_suffix(".json").read_text())
    sizes = facts["effective"]
    stem, *widths = sizes.get("widths", [None])
    spec = make_spec(
        facts["variant"],
        width=sizes.get("embed_dim"),
        stem=stem and (stem,),
        widths=widths or None,
        mlp_ratio=sizes.get("mlp_ratio"),
        depths=sizes["stage_depths"],
        heads=sizes.get("heads"),
        time_steps=sizes["time_steps"],
        in_channels=sizes["in_channels"],
        classes=sizes["num_classes"],
    )
    network = build(spec)
    tensors = load_file(path.with_suffix(".safetensors"))
    network.load_state_dict(
        {key: tensors[key].view(like.shape) for key, like in network.state_dict().items()}
    )
    size = sizes["image_size"]
    frame = {"channels": spec.in_channels, "height": size, "width": size}
    if spec.dataset == "dvs":
        return Model(
            network, spec, Preprocessing(kind="events", time_steps=spec.time_steps, **frame)
        )
    return Model(network, spec, Preprocessing(kind="image", **frame, **normalisation))
