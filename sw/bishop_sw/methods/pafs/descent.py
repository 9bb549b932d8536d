"""How the head and its controls are trained and scored."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from bishop_sw.data.storage import progress
from bishop_sw.methods.descent import run_epoch
from bishop_sw.methods.pafs.corruptions import CORRUPTIONS, DOMAINS

LEARNING_RATE = 5e-4
BATCH_SIZE = 64
FEWEST_BATCHES = 8
"""In an epoch. Little data gets smaller batches, or it would get too few steps."""


class Examples(NamedTuple):
    """Of one split in one domain. A network's output is added to `base`."""

    inputs: Tensor
    base: Tensor
    labels: Tensor

    def logits(self, network: Callable[[Tensor], Tensor], scale: float = 1) -> Tensor:
        return self.base + scale * network(self.inputs)


ByDomain = Mapping[str, Examples]


@dataclass(frozen=True)
class Scores:
    """Accuracies from 0 to 1. `mean` and `worst` are over the corruptions."""

    clean: float
    mean: float
    worst: float
    corruptions: dict[str, float]


def descend(network: nn.Module, train: ByDomain, validation: ByDomain, epochs: int) -> None:
    """AdamW, each batch from one domain. Keeps the epoch with the best validation accuracy."""
    learnt = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(learnt, LEARNING_RATE, fused=True)
    domains, best, kept = [train[name] for name in DOMAINS], -1.0, network.state_dict()
    samples = len(domains[0].labels)
    batch_size = min(BATCH_SIZE, max(samples // FEWEST_BATCHES, 1))

    def loss(chosen: Tensor) -> Tensor:
        batch = Examples(*(part[chosen] for part in domains[int(torch.randint(len(domains), ()))]))
        return cross_entropy(batch.logits(network), batch.labels)

    for _ in progress("Fitting", range(epochs), "epoch"):
        run_epoch(optimiser, loss, samples, batch_size)
        if (accuracy := mean_accuracy(network, validation)) > best:
            best, kept = accuracy, copy.deepcopy(network.state_dict())
    network.load_state_dict(kept)


def mean_accuracy(network: nn.Module, examples: ByDomain, scale: float = 1) -> float:
    """Over all domains, the clean one included."""
    hits = sum(_hits(network, each, scale) for each in examples.values())
    return hits / sum(len(each.labels) for each in examples.values())


def score(network: Callable[[Tensor], Tensor], examples: ByDomain, scale: float = 1) -> Scores:
    shares = {name: _hits(network, e, scale) / len(e.labels) for name, e in examples.items()}
    corrupted = {name: shares[name] for name in CORRUPTIONS}
    return Scores(shares["clean"], fmean(corrupted.values()), min(corrupted.values()), corrupted)


@torch.no_grad()
def _hits(network: Callable[[Tensor], Tensor], examples: Examples, scale: float) -> int:
    return int((examples.logits(network, scale).argmax(1) == examples.labels).sum())
