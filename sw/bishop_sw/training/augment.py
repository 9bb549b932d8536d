"""Random changes to training batches, on the device that holds them."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bishop_sw.data import Preprocessing
from bishop_sw.training.recipe import Recipe
from bishop_sw.training.team import Team


class Inputs:
    """Makes the network's inputs and targets out of raw samples and labels."""

    def __init__(self, rule: Preprocessing, classes: int, recipe: Recipe, team: Team) -> None:
        self._rule, self._recipe, self._team = rule, recipe, team
        usual_shift = 0 if rule.real else min(rule.shape[-2:]) // 16
        self._shift = usual_shift if recipe.shift is None else recipe.shift
        self._flip = rule.kind == "image" if recipe.flip is None else recipe.flip
        self._classes = torch.arange(classes, device=team.device)
        moments = torch.tensor(rule.as_pixels(), dtype=torch.float32, device=team.device)
        self._mean, self._std = moments[..., None, None]
        self._generator = torch.Generator(team.device)
        self._random = np.random.default_rng(recipe.seed)

    def seed(self, epoch: int) -> None:
        """Also seeds torch's own generator, which a network's dropout draws from."""
        self._random = np.random.default_rng([self._recipe.seed, epoch, self._team.rank + 1])
        ours, torchs = self._random.integers(1 << 63, size=2).tolist()
        self._generator.manual_seed(ours)
        torch.default_generator.manual_seed(torchs)
        if (device := self._team.device).type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(torchs)

    def blank(self) -> Tensor:
        """A batch of one."""
        return torch.zeros(1, *self._rule.network_shape, device=self._team.device)

    def normalised(self, samples: Tensor) -> Tensor:
        """As `Preprocessing.normalise`, which would send its constants to the device each time."""
        return self._shaped(self._scaled(samples))

    def _scaled(self, samples: Tensor) -> Tensor:
        x = samples.float()
        return x if self._rule.kind == "events" else (x / 255 - self._mean) / self._std

    def _shaped(self, x: Tensor) -> Tensor:
        return x.reshape(len(x), *self._rule.network_shape)

    def augmented(self, samples: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Inputs, and each one's probability of each class."""
        x = self._scaled(shift_and_flip(samples, self._shift, self._flip, self._generator))
        targets = (labels[:, None] == self._classes).float()
        x, targets = mix(x, targets, self._recipe.mixup, self._recipe.cutmix, self._random)
        return self._shaped(x), targets


def mix(
    x: Tensor, targets: Tensor, mixup: float, cutmix: float, random: np.random.Generator
) -> tuple[Tensor, Tensor]:
    """Blend each sample with its neighbour, or paste a box from it, and mix the targets alike.

    The neighbour's share is drawn for the batch from Beta(a, a), where a is `mixup` or `cutmix`.
    With both, a coin chooses.
    """
    if not (mixup or cutmix):
        return x, targets
    others = x.roll(1, 0)
    if mixup and (not cutmix or random.random() < 0.5):
        share = random.beta(mixup, mixup)
        mixed = x.lerp(others, share)
    else:
        side, (height, width) = math.sqrt(random.beta(cutmix, cutmix)), x.shape[-2:]
        rows, columns = round(side * height), round(side * width)
        top, left = random.integers([height - rows + 1, width - columns + 1]).tolist()
        box = (..., slice(top, top + rows), slice(left, left + columns))
        mixed, share = x.clone(), rows * columns / (height * width)
        mixed[box] = others[box]
    return mixed, targets.lerp(targets.roll(1, 0), share)


def shift_and_flip(batch: Tensor, shift: int, flip: bool, generator: torch.Generator) -> Tensor:
    """Move each sample by up to `shift` pixels each way, filling with zeros; mirror half of them.

    The last two axes are height and width, so all frames of a recording move together.
    """
    count, (height, width) = len(batch), batch.shape[-2:]
    device = batch.device
    top, left = torch.randint(2 * shift + 1, (2, count, 1), generator=generator, device=device)
    rows = top + torch.arange(height, device=device)
    columns = left + torch.arange(width, device=device)
    if flip:
        mirrored = torch.rand(count, 1, generator=generator, device=device) < 0.5
        columns = torch.where(mirrored, columns.flip(1), columns)
    padded = functional.pad(batch.reshape(count, -1, height, width), [shift] * 4)
    samples = torch.arange(count, device=device)[:, None, None]
    moved = padded.movedim(1, 3)[samples, rows[:, :, None], columns[:, None, :]]
    return moved.movedim(3, 1).reshape(batch.shape).contiguous()
