"""The loss."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional

from bishop_hw.errors import InputError
from bishop_sw.models.activity import watch_spikes
from bishop_sw.models.outputs import logits_from
from bishop_sw.training.bsa import BundleMeter
from bishop_sw.training.recipe import Recipe


class Objective(nn.Module):
    """Cross-entropy plus the costs of spikes. Call it within `watching`, in training mode."""

    def __init__(self, network: nn.Module, sample: Tensor, recipe: Recipe) -> None:
        super().__init__()
        self.network, self._recipe = network, recipe
        self._meter = BundleMeter(network, sample, recipe.bsa_bundle)
        self._rates: dict[str, list[Tensor]] = {}  # a single-step neuron runs once for each step
        if recipe.bsa and not self._meter.finds_spikes:
            raise InputError("bsa finds no layer that reads spikes in this network. Leave it out.")

    @contextmanager
    def watching(self) -> Iterator[None]:
        with watch_spikes(self.network, self._note_rate), self._meter.watching():
            yield

    def forward(self, x: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the first four figures of an `Epoch`. `targets` are probabilities."""
        recipe, logits = self._recipe, self._logits(x)
        loss = functional.cross_entropy(logits, targets, label_smoothing=recipe.label_smoothing)
        layers = [torch.stack(steps).mean() for steps in self._rates.values()]
        self._rates.clear()
        firing = torch.stack(layers) if layers else logits.new_zeros(1)
        loss = loss + recipe.firing_cost * firing.mean()
        if layers and recipe.firing_floor:
            loss = loss + functional.relu(1 - firing / recipe.firing_floor).square().sum()
        with torch.set_grad_enabled(recipe.bsa > 0):
            active = self._meter.active_share(logits)
        loss = loss + recipe.bsa * active
        accuracy = (logits.argmax(1) == targets.argmax(1)).float().mean()
        return loss, torch.stack([loss, accuracy, firing.mean(), active]).detach()

    def _note_rate(self, path: str, spikes: Tensor) -> None:
        if torch.is_grad_enabled():  # not in validation, nor in ranking tokens
            # Unlike that of a mean, the gradient of a sum takes no pass over the tensor.
            self._rates.setdefault(path, []).append(spikes.sum() / spikes.numel())

    def _logits(self, x: Tensor) -> Tensor:
        try:
            return logits_from(self.network, x)
        except ValueError as error:
            if "more than 1 value per channel" not in str(error):
                raise
            raise InputError(
                "A batch gives a BatchNorm one value for each channel, too few to train on. Use "
                "more samples, or a larger batch size."
            ) from error
