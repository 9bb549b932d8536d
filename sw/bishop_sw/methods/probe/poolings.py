"""SSMProbe and its controls. Each pools samples x tokens x channels to samples x channels."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from bishop_sw.methods.probe.decoder import DiagonalS4
from bishop_sw.methods.probe.routing import soft_order


class Routed(nn.Module):
    """SSMProbe: the decoder reads the tokens in the order of a learned score."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scorer = nn.Linear(channels, 1, bias=False)
        self.decoder = DiagonalS4(channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.decoder(soft_order(self.scorer(x)[..., 0]).mT @ x)


class Average(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(1)


class Attending(nn.Module):
    """The `best` tokens by a learned score, weighted by its softmax."""

    def __init__(self, channels: int, best: int) -> None:
        super().__init__()
        self.scorer, self.best = nn.Linear(channels, 1, bias=False), best

    def forward(self, x: Tensor) -> Tensor:
        scores = self.scorer(x)[..., 0]
        top = scores.topk(self.best)
        weights = torch.zeros_like(scores).scatter(1, top.indices, top.values.softmax(1))
        return (weights[:, None] @ x)[:, 0]


class FixedOrder(nn.Module):
    """The decoder reads every sample in one order, which `positions` draws for the tokens."""

    def __init__(self, channels: int, tokens: int, positions: Callable[[int], Tensor]) -> None:
        super().__init__()
        self.decoder, self.positions = DiagonalS4(channels), positions(tokens)

    def forward(self, x: Tensor) -> Tensor:
        return (x * self.decoder.kernel(x.shape[1])[self.positions]).sum(1)


class FreshOrder(nn.Module):
    """The decoder reads each sample in a new random order, in testing too."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.decoder = DiagonalS4(channels)

    def forward(self, x: Tensor) -> Tensor:
        order = torch.rand(x.shape[:2]).argsort(1)
        return self.decoder(x[torch.arange(len(x))[:, None], order])


def controls(tokens: int, channels: int, route: int) -> dict[str, Callable[[], nn.Module]]:
    return {
        "average": Average,
        "attention": partial(Attending, channels, tokens),
        "top_k": partial(Attending, channels, route),
        "raster": partial(FixedOrder, channels, tokens, torch.arange),
        "fixed_random": partial(FixedOrder, channels, tokens, torch.randperm),
        "fresh_random": partial(FreshOrder, channels),
    }
