"""Which tokens go on into a block, by Uncert or another ranking. Tensors are `(T*B, C, H, W)`.

The functions under `wrap_torch_function` reach the tracer as single calls.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import wrap_torch_function

from bishop_sw.graph.nodes import Pair
from bishop_sw.models.pruning import Pruning, kept_count
from bishop_sw.models.steps import split_steps

DEVIATION_WEIGHT = 0.9
_TERMS = {"mean": (1.0, 0.0), "deviation": (0.0, 1.0), "uncert": (1.0, DEVIATION_WEIGHT)}
_WORD = (1 << 32) - 1

Layers = Callable[[Tensor], Tensor]


class Tokens(NamedTuple):
    """The tokens on their way through the last stage."""

    values: Tensor
    grid: Pair
    """Before any was pruned."""
    skipped: tuple[Tensor, ...] = ()
    """Each selector's part of the mean over all tokens, `(T*B, C)`."""
    places: Tensor | None = None
    """After a merge, each token's first place on the grid, `(B, K)`."""
    sizes: Tensor | None = None
    """After a merge, how many tokens each stands for, `(B, K)`."""

    @property
    def total(self) -> int:
        return self.grid[0] * self.grid[1]


class TokenSelector(nn.Module):
    """Keeps the best `ratio` of the tokens, as one row. No gradient passes through the ranking."""

    scorer: Tensor

    def __init__(
        self,
        ratio: float,
        pruning: Pruning,
        time_steps: int,
        neuron: nn.Module,
        scorer: Tensor | None = None,
    ) -> None:
        """`neuron` turns tokens into what is ranked: for Uncert, into what the head reads."""
        super().__init__()
        self.ratio, self.time_steps, self.neuron = ratio, time_steps, neuron
        self.fate, self.ranking, self.seed = pruning.fate, pruning.ranking, pruning.seed
        self.register_buffer("scorer", scorer, persistent=False)

    def forward(
        self,
        tokens: Tokens,
        head: nn.Linear | nn.Conv2d,
        features: Layers | None = None,
        readout: Layers | None = None,
    ) -> Tokens:
        """A traced network gives its layers up to the `head`, and up to the mean over tokens."""
        x = tokens.values
        count = x.shape[2] * x.shape[3]
        keep = kept_count(self.ratio, count)
        if keep == count:
            return tokens
        with torch.no_grad():
            scores = self.scores(features(x) if features else x, head)
        if self.fate == "merge":
            return _merged(tokens, chosen_places(scores, keep))
        skipped = tokens.skipped
        if self.fate == "skip":
            rest = other_tokens(x, scores, keep)
            skipped += ((readout(rest) if readout else rest).sum((2, 3)) / tokens.total,)
        return Tokens(kept_tokens(x, scores, keep), tokens.grid, skipped)

    def scores(self, x: Tensor, head: nn.Linear | nn.Conv2d) -> Tensor:
        """`(B, 1, H, W)`; higher is better."""
        if self.ranking == "random":
            return _lots(split_steps(x, self.time_steps), self.seed)
        x = self.neuron(x)
        if self.ranking == "probe":
            return linear_score(x, self.scorer, self.time_steps)
        if self.ranking == "rate":
            return split_steps(x, self.time_steps).float().sum(0).sum(1, keepdim=True)
        logits = token_logits(x, head)
        if self.ranking == "uncert":
            return uncertainty(logits, self.time_steps)
        return uncertainty(logits, self.time_steps, _TERMS[self.ranking])

    def extra_repr(self) -> str:
        return f"{self.ratio}, fate={self.fate!r}, ranking={self.ranking!r}"


def token_logits(x: Tensor, head: nn.Linear | nn.Conv2d) -> Tensor:
    return functional.linear(x.movedim(1, -1), head.weight.flatten(1), head.bias).movedim(-1, 1)


@wrap_torch_function(lambda logits, *_: (logits,))
def uncertainty(
    logits: Tensor, time_steps: int, weights: tuple[float, float] = _TERMS["uncert"]
) -> Tensor:
    """The weighted sum of the mean and the deviation over steps of `C / S`: `(B, 1, H, W)`."""
    logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
    u = split_steps(1 / (functional.softplus(logits).mean(1, keepdim=True) + 1), time_steps)
    mean = u.mean(0)
    return weights[0] * mean + weights[1] * (u - mean).square().mean(0).sqrt()


@wrap_torch_function(lambda x, *_: (x,))
def linear_score(x: Tensor, weights: Tensor, time_steps: int) -> Tensor:
    """The dot product of `weights` and each token's mean over steps: `(B, 1, H, W)`."""
    means = split_steps(x, time_steps).to(torch.promote_types(x.dtype, torch.float32)).mean(0)
    return (means * weights.to(means).view(-1, 1, 1)).sum(1, keepdim=True)


@wrap_torch_function(lambda x, scores, keep: (x, scores))
def kept_tokens(x: Tensor, scores: Tensor, keep: int) -> Tensor:
    return _taken(x, chosen_places(scores, keep))


@wrap_torch_function(lambda x, scores, keep: (x, scores))
def other_tokens(x: Tensor, scores: Tensor, keep: int) -> Tensor:
    return _taken(x, chosen_places(scores, keep, rest=True))


def chosen_places(scores: Tensor, keep: int, rest: bool = False) -> Tensor:
    """Of each sample's `keep` best tokens, or of the rest, in order. The earlier wins a tie."""
    ranked = scores.flatten(1).argsort(dim=1, descending=True, stable=True)
    return (ranked[:, keep:] if rest else ranked[:, :keep]).sort(1).values


def _taken(x: Tensor, places: Tensor) -> Tensor:
    steps = x.flatten(2).unflatten(0, (-1, len(places)))
    index = places[:, None].expand(*steps.shape[:3], -1)
    return steps.gather(3, index).flatten(0, 1).unsqueeze(2)


def _merged(tokens: Tokens, anchors: Tensor) -> Tokens:
    """Each anchor becomes the mean of the tokens nearest to it. The earlier anchor wins a tie."""
    x = tokens.values.flatten(2).unflatten(0, (-1, len(anchors)))
    places, sizes, width = tokens.places, tokens.sizes, tokens.grid[1]
    if places is None or sizes is None:
        places = torch.arange(tokens.total, device=x.device).expand(len(anchors), -1)
        sizes = torch.ones_like(places, dtype=x.dtype)
    kept = places.gather(1, anchors)
    ours, theirs = places[:, :, None], kept[:, None]
    distance = (ours // width - theirs // width) ** 2 + (ours % width - theirs % width) ** 2
    members = distance.argmin(2, keepdim=True) == torch.arange(kept.shape[1], device=x.device)
    weights = members * sizes[:, :, None]
    values = x @ (weights / weights.sum(1, keepdim=True))
    return Tokens(values.flatten(0, 1).unsqueeze(2), tokens.grid, (), kept, weights.sum(1))


def _lots(steps: Tensor, seed: int) -> Tensor:
    """Random scores, hashed from the seed and the sample: no state, and no part for the batch."""
    height, width = steps.shape[3:]
    sample = _scrambled((steps > 0).sum((0, 2, 3, 4)) ^ seed).view(-1, 1, 1, 1)
    places = torch.arange(height * width, device=steps.device).view(height, width)
    return _scrambled((sample + places) & _WORD)


def _scrambled(words: Tensor) -> Tensor:
    for _ in range(3):
        words = (words ^ words >> 16) * 0x45D9F3B & _WORD
    return words ^ words >> 16
