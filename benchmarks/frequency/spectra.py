"""Spatial spectra of the feature maps that enter and leave a float model's neurons."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bishop_sw.models import LIF, Model
from bishop_sw.models.steps import split_steps
from bishop_sw.training.evaluation import logits_of

HIGH_FREQUENCY = 0.25
"""In cycles a token: half of the highest that a row can hold."""


@dataclass(frozen=True)
class Spectrum:
    frequencies: NDArray[np.float64]
    """Of each ring, in cycles a token. The constant part is left out."""
    power: NDArray[np.float64]
    """The mean in each ring, scaled so that white noise gives 1."""
    high_share: float
    """Of the power, above `HIGH_FREQUENCY`. Maps with nothing but a constant give NaN."""


@dataclass(frozen=True)
class NeuronSpectra:
    """Each is of the mean over the steps."""

    inputs: Spectrum
    rectified: Spectrum
    """What a ReLU would make of the inputs."""
    spikes: Spectrum


def spectrum(maps: Tensor) -> Spectrum:
    """Of maps in the last two axes, with the power summed over all the others."""
    height, width = maps.shape[-2:]
    power = torch.fft.fft2(maps.double()).abs().square().reshape(-1, height * width).sum(0)[1:]
    radii = torch.hypot(torch.fft.fftfreq(height)[:, None], torch.fft.fftfreq(width)).flatten()[1:]
    side = min(height, width)
    rings = (radii * side).round()
    numbers = range(1, side // 2 + 1)
    return Spectrum(
        frequencies=np.array(numbers) / side,
        power=np.array([float(power[rings == n].mean() / power.mean()) for n in numbers]),
        high_share=float(power[radii > HIGH_FREQUENCY].sum() / power.sum()),
    )


def neuron_spectra(model: Model, samples: NDArray[np.uint8]) -> dict[str, NeuronSpectra]:
    """By path, in execution order, for each `LIF` on a grid. `samples` make one batch."""
    found: dict[str, NeuronSpectra] = {}

    def observe(path: str, neuron: LIF, inputs: tuple[Tensor], spikes: Tensor) -> None:
        if spikes.ndim == 4 and min(spikes.shape[2:]) > 1:
            maps = (inputs[0], inputs[0].relu(), spikes)
            means = (split_steps(each, neuron.time_steps).mean(0) for each in maps)
            found[path] = NeuronSpectra(*map(spectrum, means))

    with ExitStack() as hooks, torch.no_grad():
        for path, module in model.network.named_modules():
            if isinstance(module, LIF):
                hooks.enter_context(module.register_forward_hook(partial(observe, path)))
        logits_of(model, samples)
    return found
