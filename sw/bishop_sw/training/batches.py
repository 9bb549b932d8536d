"""One process's part of each batch, on the device that trains."""

import hashlib
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from bishop_hw.errors import InputError
from bishop_hw.progress import Progress
from bishop_sw.data import Dataset
from bishop_sw.data.samples import spread
from bishop_sw.training.recipe import Recipe
from bishop_sw.training.team import Team
from bishop_sw.training.validation import Indices, hold_out

_VALUES_PER_BATCH = 1 << 21
_MOST_BYTES_HELD = 1 << 28
_SAMPLES_DIGESTED = 1024


class Batches:
    """Data up to 256 MiB is decoded once and held; more is read as it is needed."""

    def __init__(self, dataset: Dataset, recipe: Recipe, team: Team) -> None:
        self._dataset, self._team, self._seed = dataset, team, recipe.seed
        self.kept, self.held_out = hold_out(len(dataset), recipe.validation, recipe.seed)
        values = math.prod(dataset.shape)
        usual = min(max(len(self.kept) // 32, 16), 256, max(_VALUES_PER_BATCH // values, 4))
        self._size = min(recipe.batch_size or usual, len(self.kept))
        self._part = self._size // team.size
        if not self._part:
            raise InputError(
                f"{team.size} processes cannot share a batch of {self._size}. Give a larger batch "
                "size, or start fewer."
            )
        self._held = None
        if len(dataset) * values <= _MOST_BYTES_HELD:
            quiet = not team.leads
            x, y = dataset.take(
                Progress(range(len(dataset)), "Reading", unit="sample", disable=quiet)
            )
            self._held = torch.from_numpy(x).to(team.device), torch.from_numpy(y).to(team.device)

    def __len__(self) -> int:
        return len(self.kept) // self._size

    def shuffled(self, epoch: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Without the short last batch, which would upset BatchNorm."""
        order = np.random.default_rng([self._seed, epoch]).permutation(self.kept)
        order = order[: len(self) * self._size].reshape(len(self), self._size)
        return self._read(order[:, self._team.rank :: self._team.size][:, : self._part].flatten())

    def validation(self) -> Iterator[tuple[Tensor, Tensor]]:
        return self._read(self.held_out[self._team.rank :: self._team.size].copy())

    def digest(self) -> str:
        """Of every sample if they are held, and else of their number and a spread of them."""
        count = len(self._dataset)
        digest = hashlib.sha256(str(count).encode())
        if self._held is None:
            for index in spread(count, _SAMPLES_DIGESTED):
                for array in self._dataset.take([index]):
                    digest.update(array.data)
        for tensor in self._held or ():
            digest.update(tensor.cpu().numpy().data)
        return digest.hexdigest()

    def _read(self, indices: Indices) -> Iterator[tuple[Tensor, Tensor]]:
        on_device = self._send(indices)
        for start in range(0, len(indices), self._part):
            part = slice(start, start + self._part)
            if self._held is None:
                x, y = self._dataset.take(indices[part])
                yield self._send(x), self._send(y)
            else:
                yield self._held[0][on_device[part]], self._held[1][on_device[part]]

    def _send(self, array: np.ndarray) -> Tensor:
        tensor, device = torch.from_numpy(array), self._team.device
        if device.type == "cuda":  # from ordinary memory, the host would wait for the GPU
            return tensor.pin_memory().to(device, non_blocking=True)
        return tensor.to(device)
