"""Gradient descent on a model, in place. Within an epoch, the host never waits for the device."""

import importlib.util
import logging
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from bishop_hw.errors import InputError
from bishop_hw.progress import Progress
from bishop_sw.models import Model
from bishop_sw.models.activity import clear_state
from bishop_sw.models.outputs import logits_from
from bishop_sw.training.augment import Inputs
from bishop_sw.training.batches import Batches
from bishop_sw.training.checkpoint import Checkpoint
from bishop_sw.training.objective import Objective
from bishop_sw.training.recipe import Recipe
from bishop_sw.training.rounding import rounded_weights
from bishop_sw.training.team import Team

logger = logging.getLogger(__name__)

_WARM_UP = 0.03  # of all steps
_STEPS_WORTH_COMPILING = 5000  # torch.compile takes a minute or two
_STATISTICS_BATCHES = 64


@dataclass(frozen=True)
class Epoch:
    """The first four are means over the augmented batches, while the weights were changing."""

    loss: float
    accuracy: float
    firing_rate: float
    active_bundles: float
    """Their share among the bundles of shape `bsa_bundle`, weighted by work: what `bsa` weighs."""
    validation_accuracy: float | None = None
    """After the epoch. The last epoch's is that of the finished model."""


def fit(
    model: Model, batches: Batches, inputs: Inputs, recipe: Recipe, team: Team, path: Path | None
) -> list[Epoch]:
    """AdamW with a warm-up and a cosine decay. Leaves the network on the CPU, in eval mode.

    Each epoch ends in a checkpoint at `path`, and a run resumes from the one that it finds there.
    """
    checkpoint = Checkpoint(path, model, batches, recipe, team) if path else None
    network = model.network.to(team.device)
    if model.spec and team.device.type == "cpu":  # a module of one's own may need its layout
        set_layout(network, torch.channels_last)
    gpus = [team.device] if team.device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        with rounded_weights(network, model.weight_bits):
            history = _descend(network, batches, inputs, recipe, team, checkpoint)
        # BatchNorm's running statistics trail the weights and describe augmented data: renew them.
        inputs.seed(0)
        plain = islice(batches.shuffled(0), _STATISTICS_BATCHES)
        update_bn((inputs.normalised(x) for x, _ in plain), network)
        accuracy = _validate(network, batches, inputs, team)
    history[-1] = replace(history[-1], validation_accuracy=accuracy)
    network.zero_grad()
    clear_state(network)
    set_layout(network.cpu().eval(), torch.contiguous_format)
    return history


def set_layout(network: nn.Module, layout: torch.memory_format) -> None:
    """Activations follow the weights. A CPU convolves and pools far faster channels-last."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.clone(memory_format=layout)


def _descend(
    network: nn.Module,
    batches: Batches,
    inputs: Inputs,
    recipe: Recipe,
    team: Team,
    checkpoint: Checkpoint | None,
) -> list[Epoch]:
    assert recipe.learning_rate is not None
    steps = recipe.epochs * len(batches)
    optimiser = _optimiser(network, recipe, team.device)
    done = checkpoint.restore(network, optimiser) if checkpoint else []
    history = [Epoch(**figures) for figures in done]
    objective = Objective(network, inputs.blank(), recipe)
    loss_of: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]] = team.in_step(objective)
    if _worth_compiling(steps, team):
        loss_of = torch.compile(objective.forward, mode="reduce-overhead")

    step, quiet = len(history) * len(batches), not team.leads
    with (
        objective.watching(),
        Progress(
            total=steps, initial=step, desc="Training", unit="batch", disable=quiet
        ) as progress,
    ):
        for epoch in range(len(history) + 1, recipe.epochs + 1):
            inputs.seed(epoch)
            network.train()
            totals = torch.zeros(4, device=team.device)
            for samples, labels in batches.shuffled(epoch):
                for group in optimiser.param_groups:
                    group["lr"] = recipe.learning_rate * _pace(step, steps)
                optimiser.zero_grad()
                loss, figures = loss_of(*inputs.augmented(samples, labels))
                totals += figures
                loss.backward()
                optimiser.step()
                step += 1
                progress.update()
            result = Epoch(*(team.total(totals) / (len(batches) * team.size)).tolist())
            if not (
                math.isfinite(result.loss) and all(p.isfinite().all() for p in network.parameters())
            ):
                raise InputError(f"Training diverged in epoch {epoch}. Lower the learning rate.")
            if epoch < recipe.epochs:
                accuracy = _validate(network, batches, inputs, team)
                result = replace(result, validation_accuracy=accuracy)
            history.append(result)
            if checkpoint:
                checkpoint.save(network, optimiser, [asdict(each) for each in history])
            progress.set_postfix({k: v for k, v in asdict(result).items() if v is not None})
            logger.debug("Epoch %d: %s", epoch, result)
    return history


def _validate(network: nn.Module, batches: Batches, inputs: Inputs, team: Team) -> float | None:
    """Each process has BatchNorm statistics of its own, so first all take the leader's."""
    team.follow(*network.state_dict().values())
    if not len(batches.held_out):
        return None
    network.eval()
    correct = torch.zeros((), dtype=torch.int64, device=team.device)
    with torch.no_grad():
        for x, labels in batches.validation():
            correct += (logits_from(network, inputs.normalised(x)).argmax(1) == labels).sum()
    return int(team.total(correct)) / len(batches.held_out)


def _optimiser(network: nn.Module, recipe: Recipe, device: torch.device) -> torch.optim.Optimizer:
    parameters = list(network.parameters())
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": recipe.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, fused=device.type == "cuda")


def _pace(step: int, steps: int) -> float:
    return min((step + 1) / (_WARM_UP * steps), 1) * (1 + math.cos(math.pi * step / steps)) / 2


def _worth_compiling(steps: int, team: Team) -> bool:
    one_gpu = team.device.type == "cuda" and team.size == 1
    return one_gpu and steps >= _STEPS_WORTH_COMPILING and bool(importlib.util.find_spec("triton"))
