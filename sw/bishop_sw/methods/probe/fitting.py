"""Trains a pooling and a linear classifier after it, on tokens held in memory."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, inf
from numbers import Integral

import torch
from torch import Tensor, nn
from torch.nn import functional

from bishop_hw.errors import InputError
from bishop_sw.data.storage import progress
from bishop_sw.methods.descent import run_epoch, seeded

BATCH = 256
_USUAL_EPOCHS, _FEWEST_STEPS = 25, 500

Labelled = tuple[Tensor, Tensor]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    epochs: int | None = None
    """By default 25, or on few samples as many as make 500 steps."""
    learning_rate: float = 0.01
    seed: int = 0

    def __post_init__(self) -> None:
        if self.epochs is not None and not (isinstance(self.epochs, Integral) and self.epochs > 0):
            raise InputError(f"epochs is {self.epochs}. Give a whole number from 1.")
        if not 0 < self.learning_rate < inf:
            raise InputError(f"The learning rate is {self.learning_rate}. Give a number above 0.")
        if not (isinstance(self.seed, Integral) and 0 <= self.seed < 1 << 32):
            raise InputError(f"seed is {self.seed}. Give a whole number from 0 to {2**32 - 1}.")

    def epochs_on(self, samples: int) -> int:
        return self.epochs or max(_USUAL_EPOCHS, ceil(_FEWEST_STEPS / ceil(samples / BATCH)))


def fit(
    name: str, make: Callable[[], nn.Module], train: Labelled, test: Labelled, recipe: Recipe
) -> tuple[nn.Sequential, float]:
    """The pooling that `make` gives, with its classifier, and their accuracy on `test`."""
    x, y = train
    standard = _standardiser(x)

    def loss(batch: Tensor) -> Tensor:
        value = functional.cross_entropy(network(standard(x[batch])), y[batch])
        if not value.isfinite():
            raise InputError(f"Training {name} diverges. Lower the learning rate.")
        return value

    with seeded(recipe.seed):
        network = nn.Sequential(make(), nn.Linear(x.shape[2], int(y.max()) + 1))
        optimiser = torch.optim.Adam(network.parameters(), recipe.learning_rate, fused=True)
        for _ in progress(f"Training {name}", range(recipe.epochs_on(len(x))), "epoch"):
            run_epoch(optimiser, loss, len(x), BATCH)
        return network, _accuracy(lambda x: network(standard(x.clone())), *test)


def _standardiser(x: Tensor) -> Callable[[Tensor], Tensor]:
    """Works in place. It lets one learning rate suit any backbone, and changes no ranking."""
    some = x[:: ceil(len(x) / BATCH)].double()
    mean = some.mean((0, 1))
    deviation = float((some - mean).std()) or 1.0
    centre = mean.to(x)
    return lambda batch: batch.sub_(centre).div_(deviation)


@torch.no_grad()
def _accuracy(classify: Callable[[Tensor], Tensor], x: Tensor, y: Tensor) -> float:
    answers = torch.cat([classify(batch).argmax(1) for batch in x.split(BATCH)])
    return int((answers == y).sum()) / len(y)
