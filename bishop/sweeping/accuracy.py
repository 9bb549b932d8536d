"""The steps that score a model on labelled samples: in floats, and as the sweep quantized it."""

import json

import numpy as np
import safetensors.numpy

from bishop import baselines
from bishop.intervals import wilson
from bishop.sweeping import networks
from bishop.sweeping.entries import ModelEntry
from bishop.sweeping.results import FLOAT_MODEL, GOLDEN_MODEL, sourced
from bishop.sweeping.steps import Blob, Makers, Step
from bishop_hw.errors import InputError
from bishop_hw.toml_files import naming
from bishop_sw.data import open_dataset
from bishop_sw.data.score import Score, require_labels
from bishop_sw.graph import golden

_MAKERS = Makers(
    (__name__, networks.__name__, "bishop.baselines", "bishop.intervals", "bishop_sw"),
    ("numpy", "torch"),
)
_MOST_BYTES = 1 << 30
_CHECKED_ORDER = 256


def labelled_samples(entry: ModelEntry, network: Blob, limit: int) -> Blob:
    """The first `limit`. Labels that look out of order get their warning here, in this process."""
    model = networks.model_of(network.data)
    with naming(repr(f"{entry.key}.data")):
        dataset = open_dataset(entry.data, model.preprocessing, limit=limit)
        require_labels(dataset)
        if len(dataset) * np.prod(dataset.shape) > _MOST_BYTES:
            raise InputError(f"{len(dataset):,} samples take over 1 GiB. Lower 'accuracy_samples'.")
        x, y = dataset.take(range(len(dataset)))
        score, some = Score(dataset), np.random.default_rng(0).permutation(len(y))[:_CHECKED_ORDER]
        score.add(y[some], baselines.float_logits(model, dataset.preprocessing, x[some]))
        score.check_order()
    return Blob.of(safetensors.numpy.save({"x": np.ascontiguousarray(x), "y": y.astype(np.int64)}))


def accuracy_steps(network: Blob, quantized: Step, samples: Blob) -> list[Step]:
    return [
        Step(_float_accuracy, _MAKERS, network, samples=samples),
        Step(_integer_accuracy, _MAKERS, quantized, samples=samples),
    ]


def _float_accuracy(network: bytes, *, samples: Blob) -> bytes:
    given, model = safetensors.numpy.load(samples.data), networks.model_of(network)
    logits = baselines.float_logits(model, model.preprocessing, given["x"])
    accuracy, interval = _scored(logits.argmax(1) == given["y"])
    return json.dumps(
        sourced(FLOAT_MODEL, float_accuracy=accuracy, float_interval=interval)
    ).encode()


def _integer_accuracy(data: bytes, *, samples: Blob) -> bytes:
    given, network = safetensors.numpy.load(samples.data), networks.Quantized(data)
    found = golden.evaluate(network.graph, given["x"])
    logits = network.pafs.answer(network.graph, found.readouts) if network.pafs else found.logits
    accuracy, interval = _scored(logits.argmax(1) == given["y"])
    return json.dumps(sourced(GOLDEN_MODEL, accuracy=accuracy, interval=interval)).encode()


def _scored(hits: np.ndarray) -> tuple[float, tuple[float, float]]:
    return float(hits.mean()), wilson(int(hits.sum()), len(hits))
