"""Quantization-aware training: the forward pass sees the weights that the hardware will hold."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from bishop_hw.errors import InputError


class RoundedWeight(nn.Module):
    """Symmetric rounding per output channel, through which the gradient passes unchanged."""

    def __init__(self, bits: int) -> None:
        super().__init__()
        self.top = (1 << bits - 1) - 1

    def forward(self, weight: Tensor) -> Tensor:
        fixed = weight.detach()
        peak = fixed.abs().amax(tuple(range(1, weight.ndim)), keepdim=True)
        scale = torch.where(peak > 0, peak / self.top, 1.0)
        return (fixed / scale).round() * scale + (weight - fixed)


@contextmanager
def rounded_weights(network: nn.Module, bits: int | None) -> Iterator[None]:
    """Round every convolution's and linear layer's weights in the block, and for good after it."""
    if bits is None:
        yield
        return
    layers = [m for m in network.modules() if isinstance(m, nn.Conv1d | nn.Conv2d | nn.Linear)]
    names = [_stored_weight(layer) for layer in layers]
    for layer, name in zip(layers, names, strict=True):
        parametrize.register_parametrization(layer, name, RoundedWeight(bits))
    try:
        yield
    finally:
        for layer, name in zip(layers, names, strict=True):
            parametrize.remove_parametrizations(layer, name)


def _stored_weight(layer: nn.Module) -> str:
    if hasattr(layer, "weight_mask"):  # torch's pruning, whose zeros rounding keeps
        return "weight_orig"
    if "weight" in vars(layer):
        raise InputError(
            f"A hook computes the weight of a {type(layer).__name__}, so it cannot be rounded in "
            "training. Use torch.nn.utils.parametrizations, or leave out weight_bits."
        )
    return "weight"
