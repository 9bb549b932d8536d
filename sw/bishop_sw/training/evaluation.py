"""Accuracy and firing rates of a float model."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from bishop_hw.progress import Progress
from bishop_sw.data import open_dataset
from bishop_sw.data.score import Score, require_labels
from bishop_sw.models import Model
from bishop_sw.models.activity import evaluating, run_afresh, watch_spikes
from bishop_sw.models.outputs import logits_from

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
    model = replace(model, preprocessing=dataset.preprocessing)  # features get their range
    spikes: Counter[str] = Counter()
    chances: Counter[str] = Counter()

    def count(path: str, fired: Tensor) -> None:
        spikes[path] += int(fired.count_nonzero())
        chances[path] += fired.numel()

    score = Score(dataset)
    with (
        evaluating(model.network),
        watch_spikes(model.network, count),
        Progress(total=len(dataset), desc="Evaluating", unit="sample") as progress,
    ):
        for x, y in dataset.batches(batch_size(dataset.shape)):
            score.add(y, logits_of(model, x).float().cpu().numpy())
            progress.update(len(y))
    rates = {path: spikes[path] / chances[path] for path in chances}
    score.check_order()
    return Evaluation(score.right / len(dataset), len(dataset), rates)


def batch_size(shape: tuple[int, ...]) -> int:
    return max(_VALUES_PER_BATCH // math.prod(shape), 1)


def logits_of(model: Model, x: NDArray[np.uint8]) -> Tensor:
    """Batch x classes, from cleared membranes. A network that cannot give that is refused."""
    return logits_from(partial(run_afresh, model.module), model.preprocessing.normalise(x))
