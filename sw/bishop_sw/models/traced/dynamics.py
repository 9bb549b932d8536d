"""The neuron of a float graph. Tensors are steps x samples x channels x height x width."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

TIE = 1e-6
"""A membrane this close to its threshold, relatively, is on it: the rest is float rounding."""


@dataclass(frozen=True, kw_only=True)
class Dynamics:
    """The fields of the integer graph's `Neuron`, in real numbers."""

    decay: float
    threshold: float
    strict: bool = False
    """Fires on `>`, not on `>=`."""
    reset: float = 0.0
    subtractive: bool = False


def column(kinds: Sequence[Dynamics], name: str, like: Tensor) -> Tensor:
    """One field of `kinds`, which has one entry for all channels or one for each."""
    values = like.new_tensor([getattr(kind, name) for kind in kinds])
    return values.view(-1, 1, 1) if len(kinds) > 1 else values[0]


def reaches(x: Tensor, level: Tensor | float, strict: bool, out: Tensor) -> Tensor:
    margin = TIE * torch.as_tensor(level, dtype=x.dtype).abs()
    return torch.gt(x, level + margin, out=out) if strict else torch.ge(x, level - margin, out=out)


def fire(kinds: Sequence[Dynamics], x: Tensor) -> Tensor:
    decay, threshold, reset = (column(kinds, name, x) for name in ("decay", "threshold", "reset"))
    spikes = torch.empty_like(x)
    u = torch.zeros_like(x[0])
    for step, fired in zip(x, spikes, strict=True):
        u += step
        reaches(u, threshold, kinds[0].strict, out=fired)
        u *= decay
        if not kinds[0].subtractive:
            u.addcmul_(u, fired, value=-1)
        if reset.any():
            u.addcmul_(fired, reset)
    return spikes


def margins(kinds: Sequence[Dynamics], x: Tensor, spikes: Tensor) -> Tensor:
    """How far each membrane is above its threshold, if it is reset wherever `spikes` say."""
    decay, threshold, reset = (column(kinds, name, x) for name in ("decay", "threshold", "reset"))
    carry, history = torch.zeros_like(x[0]), []
    for step, fired in zip(x, spikes, strict=True):
        u = carry + step
        carry = u * decay * (1 if kinds[0].subtractive else 1 - fired) + reset * fired
        history.append(u - threshold)
    return torch.stack(history)


def leak(decay: Tensor, x: Tensor) -> Tensor:
    factor, history = decay.to(x).view(-1, 1, 1), [x[0]]
    for step in x[1:]:
        history.append(factor * history[-1] + step)
    return torch.stack(history)
