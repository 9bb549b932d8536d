"""Making an event model robust to faults of timing, with PAFS."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bishop.api.models import AnyModel, as_model
from bishop.calibration import precision_of, usual_count
from bishop_hw.errors import InputError
from bishop_hw.reprs import one_line
from bishop_sw.methods.pafs import features
from bishop_sw.methods.pafs.corruptions import DOMAINS
from bishop_sw.methods.pafs.methods import Method, Study
from bishop_sw.methods.pafs.splits import TRAINING, open_splits
from bishop_sw.methods.pafs.stages import Epochs
from bishop_sw.models import Model
from bishop_sw.models.pafs import Calibration

MAX_EPOCHS = 10_000


@dataclass(frozen=True, kw_only=True)
class Robustified:
    """Each method has the test accuracies `clean`, `mean` and `worst`, by the golden model."""

    model: Model
    backbone: Method
    adapter: Method
    pafs: Method
    controls: dict[str, Method]
    samples: dict[str, int]
    """For training, validation and test."""

    __repr__ = one_line


def robustify(
    model: AnyModel,
    *,
    data: Any,
    val_data: Any = None,
    test_data: Any = None,
    validation: float | None = None,
    limit: int | None = None,
    layers: Sequence[str] | None = None,
    weight_bits: int | None = None,
    epochs: int = Epochs.adapter,
    controls: bool = False,
    seed: int = 0,
) -> Robustified:
    """A copy of `model` with a PAFS head, fitted to its integer graph. The backbone is frozen.

    Validation and test samples come from `val_data` and `test_data`, or from the splits of `data`,
    or else are held out: a fifth each, unless `validation` gives a share or a count. `layers` are
    the neurons whose firing the head reads. The adapter trains for `epochs`, and the correction
    for half as many.
    """
    if not (isinstance(epochs, int) and 1 <= epochs <= MAX_EPOCHS):
        raise InputError(f"epochs is {epochs}. Give a whole number from 1 to {MAX_EPOCHS:,}.")
    if not (isinstance(seed, int) and 0 <= seed < 1 << 32):
        raise InputError(f"seed is {seed}. Give a whole number from 0, below 2^32.")
    model = as_model(model)
    network, precision = features.event_backbone(model), precision_of(model, weight_bits)
    layers = features.choose_layers(network, [layers] if isinstance(layers, str) else layers)
    splits = open_splits(
        data,
        model.preprocessing,
        network.spec.classes,
        val_data=val_data,
        test_data=test_data,
        validation=validation,
        limit=limit,
        seed=seed,
    )
    samples = {name: len(split) for name, split in splits.items()}
    typical = splits[TRAINING].draw(usual_count(model.preprocessing))
    graph = features.integer_backbone(model, typical, precision, layers)
    features.require_room(graph, sum(samples.values()))

    random = np.random.RandomState(seed)
    cache = {
        name: {domain: features.extract(graph, split, domain, random) for domain in DOMAINS}
        for name, split in splits.items()
    }
    study = Study(cache, Epochs(epochs, max(epochs // 2, 1)), seed)
    head, results = study.pafs(graph, layers, network.get_submodule(network.head_name))
    return Robustified(
        model=replace(model, pafs=Calibration(head, graph, model.fingerprint())),
        **results,
        controls=study.controls(head) if controls else {},
        samples=samples,
    )
