"""Setting an untrained network's BatchNorms so that its neurons fire at a chosen rate."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from bishop_sw.models.activity import evaluating, hooked
from bishop_sw.models.attention import SelfAttention
from bishop_sw.models.levels import Levels
from bishop_sw.models.neuron import LIF
from bishop_sw.models.steps import split_steps

CHANNEL_SPREAD = 0.6
"""Coefficient of variation of the channels' rates, as in trained spiking networks."""

_NEURONS_PER_CHANNEL = 512  # that stand for a layer in the search
_HALVINGS = 10
_KEY_VALUE_OFFSETS = (-8.0, 0.75)  # any higher, and K and V of a tiny grid would always fire
_GAIN_OCTAVES = (-4.0, 4.0)

Rising = Callable[[Tensor], Tensor]
Neuron = LIF | Levels


class _Tuned(NamedTuple):
    neuron: Neuron
    x: Tensor
    bias: Tensor


def calibrate_firing(network: nn.Module, batch: Tensor, rate: float, seed: int) -> None:
    """Tune a built-in network in one forward pass, each layer on the tuned layers before it.

    Each BatchNorm takes the statistics of `batch`. The one that last fed a neuron layer then has
    its biases moved until the layer fires at `rate`. Self-attention has no bias, so its K and V
    layers fire at whatever rate brings its output to `rate`.
    """
    tuner = _Tuner(rate, np.random.default_rng(seed))
    hooks: dict[nn.Module, Callable[..., object]] = {}
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            hooks[module] = tuner.before_norm
        elif isinstance(module, Neuron):
            hooks.setdefault(module, tuner.before_neuron)
        elif isinstance(core := getattr(module, "core", None), SelfAttention):
            children = list(module.children())
            hooks[core] = partial(tuner.before_attention, children[children.index(core) + 1])
        for neuron, divisor in getattr(module, "divisors", {}).items():
            hooks[neuron] = partial(tuner.before_divided, divisor)
    with evaluating(network), hooked(hooks, before=True):
        network(batch)


class _Tuner:
    def __init__(self, rate: float, random: np.random.Generator) -> None:
        self._rate, self._random = rate, random
        self._bias: Tensor | None = None  # of the last BatchNorm, until a neuron layer claims it
        self._tuned: list[_Tuned] = []  # the last two neuron layers

    def before_norm(self, norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        variance, norm.running_mean = torch.var_mean(inputs[0], (0, 2, 3), correction=0)
        norm.running_var = torch.where(variance > norm.eps, variance, 1.0)
        self._bias = norm.bias

    def before_neuron(self, neuron: Neuron, inputs: tuple[Tensor]) -> None:
        (x,) = inputs
        if self._bias is None or any(x is tuned.x for tuned in self._tuned):
            return
        offsets = self._offsets(neuron, x)
        # Only sums, max-pools and means lie between the two, and an offset passes through them.
        # In place, because the residual stream goes on from this very tensor.
        x += offsets.view(-1, *[1] * (x.ndim - 2))
        self._bias += offsets
        self._tuned = [*self._tuned[-1:], _Tuned(neuron, x, self._bias)]
        self._bias = None

    def before_attention(
        self, output: nn.Module, core: SelfAttention, inputs: tuple[Tensor, ...]
    ) -> tuple[Tensor, ...]:
        def spikes(offset: Tensor) -> tuple[Tensor, ...]:  # `forward` skips hooks
            return inputs[0], *(each.neuron.forward(each.x + offset) for each in self._tuned)

        def rate(offset: Tensor) -> Tensor:
            return output.forward(core.forward(*spikes(offset))).mean()

        offset = _solve(rate, torch.tensor(self._rate), *torch.tensor(_KEY_VALUE_OFFSETS))
        for each in self._tuned:
            each.bias.add_(offset)
        return spikes(offset)

    def before_divided(self, divisor: Tensor, neuron: LIF, inputs: tuple[Tensor]) -> None:
        """The input is a product that no bias reaches, so its scale is tuned."""
        (x,) = inputs
        gain = _solve(
            lambda power: neuron.forward(x * power.exp2()).mean(),
            torch.tensor(self._rate),
            *torch.tensor(_GAIN_OCTAVES),
        ).exp2()
        x *= gain
        divisor /= gain**2
        self._bias = None

    def _offsets(self, neuron: Neuron, x: Tensor) -> Tensor:
        steps = split_steps(x.reshape(*x.shape[:2], -1), neuron.time_steps)
        _, samples, channels, tokens = steps.shape
        chosen = torch.from_numpy(self._random.permutation(samples * tokens)[:_NEURONS_PER_CHANNEL])
        probe = steps[:, chosen // tokens, :, chosen % tokens].transpose(0, 1)  # T, neurons, C

        def rates(offsets: Tensor) -> Tensor:
            return neuron.forward(probe + offsets).mean((0, 1))

        full = (
            neuron.top if isinstance(neuron, Levels) else 2 * neuron.threshold / neuron.input_gain
        )
        silent, saturated = -probe.amax((0, 1)), full - probe.amin((0, 1))
        offsets = _solve(rates, self._channel_rates(channels), silent, saturated)
        return _centre(rates, offsets, silent, saturated)

    def _channel_rates(self, channels: int) -> Tensor:
        """Uneven, between 0 and 1, and of the wanted mean however few they are."""
        rarer = min(self._rate, 1 - self._rate)
        rates = self._random.gamma(CHANNEL_SPREAD**-2, size=channels)
        rates = np.minimum(rates * rarer / rates.mean(), 1)
        return torch.tensor(rates if rarer == self._rate else 1 - rates, dtype=torch.float32)


def _solve(rate: Rising, wanted: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """For each element, the offset whose rate is nearest. A rate rises in jumps."""
    low, high = _bisect(lambda offset: rate(offset) < wanted, low, high)
    return torch.where(wanted - rate(low) < rate(high) - wanted, low, high)


def _centre(rate: Rising, offset: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """Halfway between the jumps around `offset`, where rounding the weights changes least."""
    reached = rate(offset)
    _, start = _bisect(lambda other: rate(other) < reached, low, offset)
    end, _ = _bisect(lambda other: rate(other) <= reached, offset, high)
    return (start + end) / 2


def _bisect(
    too_low: Callable[[Tensor], Tensor], low: Tensor, high: Tensor
) -> tuple[Tensor, Tensor]:
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        below = too_low(middle)
        low, high = torch.where(below, middle, low), torch.where(below, high, middle)
    return low, high
