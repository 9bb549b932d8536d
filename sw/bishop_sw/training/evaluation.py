"""Accuracy and firing rates of a float model."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from bishop_hw.errors import InputError
from bishop_hw.progress import Progress
from bishop_sw.data import Dataset, open_dataset
from bishop_sw.models import Model
from bishop_sw.models.activity import evaluating, run_afresh, watch_spikes

_VALUES_PER_BATCH = 1 << 15  # small batches stay in a CPU's cache


@dataclass(frozen=True)
class Evaluation:
    accuracy: float
    """From 0 to 1."""
    samples: int
    firing_rates: dict[str, float]
    """Of each neuron layer, in execution order."""


def evaluate(
    model: Model, data: Any, *, split: str | None = None, limit: int | None = None
) -> Evaluation:
    """Run `model` on labelled data (the test split by default), on the device that holds it."""
    dataset = open_dataset(data, model.preprocessing, split=split, limit=limit)
    require_labels(dataset)
    spikes: Counter[str] = Counter()
    chances: Counter[str] = Counter()

    def count(path: str, fired: Tensor) -> None:
        spikes[path] += int(fired.count_nonzero())
        chances[path] += fired.numel()

    correct = 0
    with (
        evaluating(model.network),
        watch_spikes(model.network, count),
        Progress(total=len(dataset), desc="Evaluating", unit="sample") as progress,
    ):
        for x, y in dataset.batches(max(_VALUES_PER_BATCH // math.prod(dataset.shape), 1)):
            logits = logits_of(model, x)
            require_classes(int(y.max()) + 1, logits.shape[1])
            correct += int((logits.argmax(1).cpu().numpy() == y).sum())
            progress.update(len(y))
    rates = {path: spikes[path] / chances[path] for path in chances}
    return Evaluation(correct / len(dataset), len(dataset), rates)


def logits_of(model: Model, x: NDArray[np.uint8]) -> Tensor:
    """Batch x classes, from cleared membranes. A network that cannot give that is refused."""
    logits = run_afresh(model.module, model.preprocessing.normalise(x))
    if not isinstance(logits, Tensor) or logits.shape[:-1] != (len(x),):
        found = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
        raise InputError(
            f"The network returns {found} for a batch of {len(x)}. Return one tensor of batch x "
            "classes, as a mean or sum over the steps."
        )
    return logits


def require_labels(dataset: Dataset) -> None:
    if not len(dataset) or not dataset.labelled:
        raise InputError("The data has no labels. Give class folders, or an .npz with `x` and `y`.")


def require_classes(in_data: int, in_model: int) -> None:
    if in_data > in_model:
        raise InputError(
            f"The data has labels up to {in_data - 1}, and the model has {in_model} classes. "
            "Give the data that it was made for, or train it with more classes."
        )
