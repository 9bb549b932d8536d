"""PAFS's three stages, on features that are cached. Test samples serve for `Scores` alone."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from bishop_sw.methods.pafs.bases import Basis, residual_basis
from bishop_sw.methods.pafs.corruptions import CORRUPTIONS, DOMAINS
from bishop_sw.methods.pafs.descent import ByDomain, Examples, Scores, descend, mean_accuracy, score
from bishop_sw.methods.pafs.features import Domains, Features
from bishop_sw.methods.pafs.splits import TEST, TRAINING, VALIDATION
from bishop_sw.models.pafs_head import Head, Scaffold, zero_linear

SCAFFOLD_SAMPLES = 384
SCALES = (0, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2)
_VARIANCE_FLOOR = 1e-4  # a channel that was silent in calibration may fire later
_CHUNK = 256

Cache = Mapping[str, Domains]
"""By split."""


@dataclass(frozen=True)
class Epochs:
    adapter: int = 160
    correction: int = 80


def fit_anchor(head: Head, classifier: nn.Module, cache: Cache, epochs: int) -> Scores:
    """Stage 1: the adapter, before the backbone's own `classifier`."""
    head.anchor.classifier.load_state_dict(classifier.state_dict())
    sets = examples(cache, pooled_alone)
    descend(head.anchor, sets[TRAINING], sets[VALIDATION], epochs)
    head.anchor.requires_grad_(False)
    return score(head.anchor, sets[TEST])


def fit_scaffolds(head: Head, train: Domains, basis: Basis = residual_basis) -> None:
    """Stage 2, without gradients."""
    chosen = torch.randperm(len(train["clean"].labels))[:SCAFFOLD_SAMPLES]
    rates = {domain: train[domain].rates(chosen) for domain in DOMAINS}
    residuals = []
    for features in (train[domain] for domain in CORRUPTIONS):
        probabilities = head.anchor(features.pooled[chosen]).softmax(1)
        residuals.append(one_hot(features.labels[chosen], probabilities.shape[1]) - probabilities)
    for layer, scaffold in enumerate(head.scaffolds):
        assert isinstance(scaffold, Scaffold)
        variance, mean = torch.var_mean(torch.cat([each[layer] for each in rates.values()]), 0)
        scaffold.mean, scaffold.deviation = mean, (variance + _VARIANCE_FLOOR).sqrt()
        corrupted = [scaffold.standardised(rates[domain][layer]) for domain in CORRUPTIONS]
        scaffold.basis = basis(corrupted, residuals)


def fit_correction(head: Head, cache: Cache, epochs: int) -> tuple[float, Scores]:
    """Stage 3: the linear correction, and the scale at which it is deployed."""

    def evidence(features: Features) -> tuple[Tensor, Tensor]:
        logits = head.anchor(features.pooled)
        chunks = torch.arange(len(logits)).split(_CHUNK)
        return torch.cat([head.evidence(logits[c], features.rates(c)) for c in chunks]), logits

    head.correction = zero_linear(head.correction.in_features, head.correction.out_features)
    scale, scores = fit_scaled(head.correction, examples(cache, evidence), epochs)
    head.scale.fill_(scale)
    return scale, scores


def fit_scaled(
    network: nn.Module, sets: Mapping[str, ByDomain], epochs: int
) -> tuple[float, Scores]:
    """Trains at a scale of 1, and deploys at the least one that is best in validation."""
    descend(network, sets[TRAINING], sets[VALIDATION], epochs)
    scale = max(SCALES, key=lambda each: mean_accuracy(network, sets[VALIDATION], each))
    return scale, score(network, sets[TEST], scale)


def pooled_alone(features: Features) -> tuple[Tensor, Tensor]:
    """For a network that gives the whole logits."""
    return features.pooled, torch.zeros(len(features.labels), 1)


@torch.no_grad()
def examples(
    cache: Cache, inputs_and_base: Callable[[Features], tuple[Tensor, Tensor]]
) -> dict[str, ByDomain]:
    return {
        split: {name: Examples(*inputs_and_base(f), f.labels) for name, f in domains.items()}
        for split, domains in cache.items()
    }
