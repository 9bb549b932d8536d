"""A neuron with no membrane and no time axis, which answers with one of a few levels."""

from torch import Tensor, nn


class Levels(nn.Module):
    """`round(clamp(x, 0, top)) / top`, ties to even. Training ignores the rounding."""

    time_steps = 1

    def __init__(self, top: int = 4) -> None:
        super().__init__()
        self.top = top

    def forward(self, x: Tensor) -> Tensor:
        x = x.clamp(0, self.top)
        if x.requires_grad and self.training:
            return (x.detach().round() + (x - x.detach())) / self.top
        return x.round() / self.top

    def extra_repr(self) -> str:
        return str(self.top)
