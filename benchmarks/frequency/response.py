"""A neuron's frequency response, measured from its spikes alone, as the hardware shows no more.

Frequencies are in cycles a step, from 0 to 0.5.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from bishop_sw.graph import golden, nodes
from bishop_sw.models import LIF

Floats = NDArray[np.float64]
Neurons = Callable[[Floats], NDArray[np.bool_]]
"""Spikes of inputs, both steps x neurons. An input that is held at 1 leads to the threshold."""

_AMPLITUDE, _SMALL_AMPLITUDE, _NOISE = 0.5, 0.2, 0.5
_POPULATION = 2048
_SETTLING_STEPS = 64
_BISECTIONS = 24


def low_pass(tau: float, frequencies: ArrayLike) -> NDArray[np.complex128]:
    """`H(z) = (1 - beta) / (1 - beta / z)` on the unit circle, with `beta = 1 - 1 / tau`."""
    beta, z = 1 - 1 / tau, np.exp(2j * np.pi * np.asarray(frequencies))
    return (1 - beta) / (1 - beta / z)


def float_neurons(tau: float) -> Neurons:
    def fire(inputs: Floats) -> NDArray[np.bool_]:
        return LIF(len(inputs), tau=tau)(torch.tensor(inputs, dtype=torch.float32)).numpy() > 0

    return fire


def hardware_neurons(tau: float, threshold: int) -> Neurons:
    """The golden model's, with a `threshold` of so many units of the stream."""
    precision = nodes.Precision()
    decay = math.ceil((1 - 1 / tau) * (1 << precision.decay_bits))
    top = (1 << precision.stream_bits - 1) - 1

    def fire(inputs: Floats) -> NDArray[np.bool_]:
        shape = nodes.Shape(inputs.shape[1], 1, 1)
        source = nodes.Input(name="stream", shape=shape, sources=(), still=True)
        neuron = nodes.Neuron(
            name="spikes", shape=shape, sources=("stream",), decay=decay, threshold=threshold
        )
        graph = nodes.Graph(
            nodes=(source, neuron), steps=len(inputs), precision=precision, logit_scale=1
        )
        stream = np.rint(inputs * threshold / tau).clip(-top - 1, top).astype(np.int16)
        forced = {"stream": stream.reshape(1, len(inputs), *shape)}
        found = golden.evaluate(graph, np.zeros((1, *shape), np.uint8), keep=True, forced=forced)
        return found.tensors["spikes"].reshape(inputs.shape) > 0

    return fire


def membrane_response(
    neurons: Neurons, tau: float, frequencies: ArrayLike
) -> NDArray[np.complex128]:
    """The membrane's gain and phase below the threshold, to set against `low_pass`.

    Waves end at four phases. A bisection finds the extra input that makes the last step fire, which
    tells how far below the threshold each wave has left the membrane.
    """
    steps = np.arange(1 - _SETTLING_STEPS, 1).reshape(-1, 1, 1)
    turns = np.array([[1], [1j], [-1], [-1j]])
    waves = _AMPLITUDE * (np.exp(2j * np.pi * np.asarray(frequencies) * steps) / turns).real
    low, high = np.zeros(waves.shape[1:]), np.full(waves.shape[1:], 2 * tau)
    for _ in range(_BISECTIONS):
        extra = (low + high) / 2
        probed = waves + (steps == 0) * extra
        fired = neurons(probed.reshape(len(steps), -1))[-1].reshape(extra.shape)
        low, high = np.where(fired, low, extra), np.where(fired, extra, high)
    membranes = 1 - high / tau
    return (membranes * turns).sum(0) / (2 * _AMPLITUDE)


def firing_rate(neurons: Neurons, *, mean: float) -> float:
    """Of the population of `firing_response`, with no wave."""
    return float(neurons(_noise(mean))[_SETTLING_STEPS:].mean())


def firing_response(neurons: Neurons, frequencies: ArrayLike, *, mean: float) -> Floats:
    """The gain from a small wave to the firing rate of a population, resets included.

    Each neuron also gets Gaussian noise about `mean`. Frequencies are multiples of 1/64.
    """
    noise, gains = _noise(mean), []
    for frequency in np.asarray(frequencies):
        phasor = np.exp(2j * np.pi * frequency * np.arange(len(noise)))
        wave = _SMALL_AMPLITUDE * phasor.real
        # The same noise with the wave turned over cancels the mean rate, and most of the noise.
        up, down = (neurons(noise + sign * wave[:, None]).mean(1) for sign in (1, -1))
        answer, question = ((x / phasor)[_SETTLING_STEPS:].sum() for x in (up - down, 2 * wave))
        gains.append(abs(answer / question))
    return np.array(gains)


def _noise(mean: float) -> Floats:
    return np.random.default_rng(0).normal(mean, _NOISE, (2 * _SETTLING_STEPS, _POPULATION))
