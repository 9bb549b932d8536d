"""Benchmark networks: any architecture and size, untrained, firing at a chosen rate.

They cost the hardware what a trained network of that activity would. Their labels mean nothing.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bishop_hw.errors import InputError
from bishop_hw.files import atomic_file
from bishop_hw.reprs import one_line
from bishop_sw.data import Preprocessing, open_dataset
from bishop_sw.models import Model, build, make_spec
from bishop_sw.models.activity import watch_spikes
from bishop_sw.models.firing import calibrate_firing
from bishop_sw.models.inputs import (
    INPUT_SETTINGS,
    make_preprocessing,
    network_side,
    require_unit_scale,
)

MAX_VALUES = 1 << 25
"""Of all calibration inputs over all time steps, which pass through the network together."""

_USUAL_VALUES = 1 << 19
_EVENTS_PER_CELL = 0.3
_PIXEL_MEAN, _PIXEL_DEVIATION = 120, 60


@dataclass(frozen=True)
class Workload:
    model: Model
    inputs: NDArray[np.uint8]
    """What it was calibrated on: N,C,H,W pixels or N,T,2,H,W event counts."""
    firing_rates: dict[str, float]
    """Of each neuron layer of the finished network, measured on `inputs`."""

    __repr__ = one_line

    def save_inputs(self, path: Path | str) -> None:
        """Write an `.npz` to compile and run with. Its labels are all 0."""
        x = self.inputs.transpose(0, 2, 3, 1) if self.inputs.ndim == 4 else self.inputs
        with atomic_file(Path(path)) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, x=np.ascontiguousarray(x), y=np.zeros(len(x), np.int64))


def workload(
    arch: str,
    *,
    firing_rate: float = 0.2,
    data: Any = None,
    split: str | None = None,
    samples: int | None = None,
    seed: int = 0,
    **settings: Any,
) -> Workload:
    """A seeded `arch`, calibrated on `data` or else on synthetic inputs.

    `settings` are arguments of `make_spec` and `make_preprocessing`. By default there are 2 to 16
    `samples`, fewer for large inputs.
    """
    if not 0 < firing_rate < 1:
        raise InputError(f"The firing rate is {firing_rate}. Give a fraction between 0 and 1.")
    if not 0 <= seed < 1 << 63:
        raise InputError(f"The seed is {seed}. Give a whole number from 0.")
    input_settings = {name: settings.pop(name) for name in INPUT_SETTINGS if name in settings}
    require_unit_scale(input_settings)
    spec = make_spec(arch, side=network_side(input_settings), **settings)
    preprocessing = make_preprocessing(spec, **input_settings)

    if samples is None:
        samples = min(max(_USUAL_VALUES // math.prod(preprocessing.shape), 2), 16)
    values = spec.time_steps * math.prod(preprocessing.shape[-3:])
    if not 1 <= samples * values <= MAX_VALUES:
        raise InputError(
            f"{samples} sample(s) of {values:,} input values over all steps are not within 1 to "
            f"{MAX_VALUES:,}. Change the samples, the image size or the time steps."
        )
    if data is None:
        inputs = synthetic_inputs(preprocessing, samples, seed)
    else:
        dataset = open_dataset(data, preprocessing, split=split, limit=samples)
        inputs, _ = dataset.take(range(len(dataset)))

    network, batch = build(spec, seed), preprocessing.normalise(inputs)
    calibrate_firing(network, batch, firing_rate, seed)
    rates: dict[str, float] = {}
    with (
        torch.no_grad(),
        watch_spikes(network, lambda path, x: rates.update({path: x.mean().item()})),
    ):
        network(batch)
    return Workload(Model(network, spec, preprocessing), inputs, rates)


def synthetic_inputs(preprocessing: Preprocessing, count: int, seed: int = 0) -> NDArray[np.uint8]:
    """Cloud-like pictures, or Poisson event counts whose density is such a picture."""
    random = np.random.default_rng(seed)
    shape = (count, *preprocessing.shape)
    clouds = _clouds(random, math.prod(shape[:-2]), *shape[-2:]).reshape(shape).numpy()
    if preprocessing.kind == "events":
        values = random.poisson(_EVENTS_PER_CELL * np.exp(clouds - 0.5))
    else:
        values = _PIXEL_MEAN + _PIXEL_DEVIATION * clouds
    return np.clip(values, 0, 255).astype(np.uint8)


def _clouds(random: np.random.Generator, planes: int, height: int, width: int) -> Tensor:
    """Noise of unit variance with equal power in each octave, as photographs roughly have."""
    total = torch.zeros(planes, 1, height, width)
    for octave in range(min(height, width).bit_length()):
        coarse = (planes, 1, (height >> octave) + 1, (width >> octave) + 1)
        noise = torch.from_numpy(random.standard_normal(coarse, np.float32))
        total += functional.interpolate(noise, (height, width), mode="bilinear")
    return total / total.square().mean().sqrt()
