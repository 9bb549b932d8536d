"""The loop that fits the small networks of PAFS and the probe, on tensors held in memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Leaves the global generator as it was."""
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        torch.default_generator.manual_seed(seed)
        yield


def run_epoch(
    optimiser: torch.optim.Optimizer, loss: Callable[[Tensor], Tensor], samples: int, batch: int
) -> None:
    """`loss` takes the indices of a batch, drawn from the global generator."""
    for chosen in torch.randperm(samples).split(batch):
        loss(chosen).backward()
        optimiser.step()
        optimiser.zero_grad()
