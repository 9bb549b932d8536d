"""The diagonal S4 decoder, read at its last position."""

from math import log

import torch
from torch import Tensor, nn
from torch.nn import functional

STATES = 128
_STEP_RANGE = (0.001, 0.1)


class DiagonalS4(nn.Module):
    """Per channel: `state = A state + B u`, and `y = Re(C . state) + skip u`.

    The channels share the diagonal A, and B. Complex parameters are pairs of real ones.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        rates = torch.arange(1.0, STATES + 1)
        self.damping = nn.Parameter(rates + torch.log(-torch.expm1(-rates)))  # softplus, inverted
        self.frequency = nn.Parameter(torch.zeros(STATES))
        self.step = nn.Parameter(torch.tensor(log(sum(_STEP_RANGE) / 2)))
        self.b = _complex((2 * rates - 1).sqrt())
        self.c = _complex(torch.randn(channels, STATES) / STATES**0.5)
        self.skip = nn.Parameter(torch.zeros(channels))

    def discretised(self) -> tuple[Tensor, Tensor]:
        """A and B, by the bilinear rule."""
        step = functional.softplus(self.step).clamp(*_STEP_RANGE)
        half = torch.complex(-functional.softplus(self.damping), self.frequency) * step / 2
        return (1 + half) / (1 - half), step * torch.view_as_complex(self.b) / (1 - half)

    def kernel(self, length: int) -> Tensor:
        """Positions x channels: the weight of each input in the last output."""
        a, b = self.discretised()
        lags = torch.arange(length - 1, -1, -1, device=a.device)[:, None]
        response = b * torch.exp(lags * a.log())
        return (response @ torch.view_as_complex(self.c).T).real + (lags == 0) * self.skip

    def forward(self, u: Tensor) -> Tensor:
        """From samples x positions x channels to samples x channels."""
        return (u * self.kernel(u.shape[1])).sum(1)


def _complex(real: Tensor) -> nn.Parameter:
    return nn.Parameter(torch.stack([real, torch.zeros_like(real)], -1))
