"""Models with their inputs, as bytes: first in floats, then quantized."""

import json
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from bishop import baselines, calibration
from bishop.sweeping.axes import QUANTIZER_OPTIONS, Values
from bishop.sweeping.entries import ModelEntry
from bishop.sweeping.steps import Blob, Makers, Step
from bishop_hw.errors import InputError
from bishop_hw.toml_files import naming
from bishop_sw.checkpoints import import_checkpoint
from bishop_sw.compiler import channels
from bishop_sw.data import open_dataset
from bishop_sw.graph import golden, storage
from bishop_sw.methods.pruning.choice import choose
from bishop_sw.models import Model
from bishop_sw.models.pafs_head import Head
from bishop_sw.quantize import quantize
from bishop_sw.workload import synthetic_inputs, workload

Samples = NDArray[np.uint8]

_MAKERS = Makers(
    (__name__, "bishop.baselines", "bishop.calibration", "bishop_sw", "bishop_hw"),
    ("numpy", "torch"),
)


def float_network(entry: ModelEntry, samples: int) -> Step | Blob:
    """Files are read here and now, and only the samples that are used travel."""
    if entry.file is None:
        return Step(_make_workload, _MAKERS, recipe=entry.workload, count=samples)
    with naming(repr(f"{entry.key}.file")):
        model = import_checkpoint(entry.file).model
    with naming(repr(f"{entry.key}.calibrate")):
        model, _ = calibration.ranged(model, entry.calibrate)
    with naming(repr(f"{entry.key}.data")):
        dataset = open_dataset(entry.data, model.preprocessing, limit=samples)
        if len(dataset) < samples:
            raise InputError(f"It has {len(dataset)} sample(s). Lower 'samples' from {samples}.")
        inputs = dataset.take(range(samples))[0]
    with naming(repr(f"{entry.key}.{'data' if entry.calibrate == entry.data else 'calibrate'}")):
        return Blob.of(_packed(model, entry.calibrate, inputs))


def model_of(network: bytes) -> Model:
    return baselines.unpacked(safetensors.numpy.load(network)["model"].tobytes())


def quantizing_step(network: Step | Blob, options: Values) -> Step:
    chosen = {name: options.get(name) for name in QUANTIZER_OPTIONS}
    return Step(_quantize, _MAKERS, network, **chosen)


class Quantized:
    """The result of a `quantizing_step`."""

    def __init__(self, data: bytes) -> None:
        arrays = safetensors.numpy.load(data)
        self.inputs: Samples = arrays.pop("sweep.inputs")
        self._typical = arrays.pop("sweep.typical")
        header = json.loads(arrays.pop("sweep.graph").tobytes())
        self.graph = storage.from_arrays(header, arrays)
        self.pafs = (
            Head.from_arrays(header["pafs"], arrays, self.graph) if "pafs" in header else None
        )

    @cached_property
    def activity(self) -> channels.Values:
        """What the compiler tunes for. It is far larger than the graph, so it does not travel."""
        return golden.evaluate(self.graph, self._typical, keep=True).tensors


def _make_workload(recipe: Values, count: int) -> bytes:
    made = workload(**recipe)
    inputs = made.inputs[:count]
    if lacking := count - len(inputs):
        more = synthetic_inputs(made.model.preprocessing, lacking, recipe.get("seed", 0) + 1)
        inputs = np.concatenate([inputs, more])
    return _packed(made.model, made.inputs, inputs)


def _packed(model: Model, calibrate: Any, inputs: Samples) -> bytes:
    file = np.frombuffer(baselines.packed(model), np.uint8)
    samples = calibration.samples(calibrate, model.preprocessing)
    return _saved({"model": file, "calibration": samples, "inputs": inputs})


def _quantize(
    network: bytes, *, weight_bits: int | None, ecp: Any, ecp_bundle: Any, keep: float | None
) -> bytes:
    """The half of `bishop.compile` that does not depend on the target."""
    given = safetensors.numpy.load(network)
    model = baselines.unpacked(given["model"].tobytes())
    model = replace(model, pruning=choose(model, ecp=ecp, keep=keep, bundle=ecp_bundle))
    graph = quantize(model, given["calibration"], calibration.precision_of(model, weight_bits))
    header, arrays = storage.to_arrays(graph)
    if model.pafs:
        header["pafs"], weights = model.pafs.head.to_arrays()
        arrays |= weights
    ours = {
        "sweep.graph": np.frombuffer(json.dumps(header).encode(), np.uint8),
        "sweep.inputs": given["inputs"],
        "sweep.typical": calibration.typical(given["calibration"], model.preprocessing),
    }
    return _saved(arrays | ours)


def _saved(arrays: dict[str, NDArray[Any]]) -> bytes:
    return safetensors.numpy.save({name: np.asarray(x, order="C") for name, x in arrays.items()})
