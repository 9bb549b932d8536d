"""Runs one model on fixed samples under one pruning after another, and counts its work."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from bishop_hw.errors import InputError
from bishop_sw.models import Model, SelfAttention
from bishop_sw.models.activity import run_afresh
from bishop_sw.models.attention import by_head
from bishop_sw.models.classifier import Classifier
from bishop_sw.models.copies import copy_of
from bishop_sw.models.ecp import ECP
from bishop_sw.models.outputs import logits_from
from bishop_sw.models.pruned import attention_layers, attention_sizes, install, last_blocks
from bishop_sw.models.pruning import Pruning
from bishop_sw.models.uncert import Tokens, TokenSelector
from bishop_sw.training.team import choose_device

_CPU_BATCH_VALUES = 1 << 15  # of the input; small batches stay in a CPU's cache
_GPU_BATCH_VALUES = 1 << 27  # of the largest tensor
_MOST_VALUES_HELD = 1 << 28
# As measured on the `small` preset: useful adds, and the selector's time for a step of a token.
_ADDS_PER_CYCLE, _SELECTOR_CYCLES, _PROBE_CYCLES, _GATHERED_PER_CYCLE = 60, 20, 10, 8

Observer = Callable[[Any, tuple[Any, ...], Any], None]
"""A forward hook."""


class Trial(NamedTuple):
    logits: Tensor
    work: float
    """Estimated additions for one sample: see `Trials.run`."""


class Trials:
    """Works on a copy. What comes before the last stage is computed once, if nothing prunes it."""

    def __init__(self, model: Model, x: NDArray[np.uint8], device: str | None = None) -> None:
        if x.dtype != np.uint8 or x.shape[1:] != model.preprocessing.shape or not len(x):
            raise InputError(
                f"The samples are {x.dtype} of shape {x.shape}. "
                f"Give one or more uint8 samples of shape {model.preprocessing.shape}."
            )
        self.network = copy_of(model.network).eval().to(choose_device(device) if device else None)
        self._like = next(self.network.parameters(), torch.zeros(()))
        self._normalise, self._samples = model.preprocessing.normalise, len(x)
        self._work = self._like.new_zeros((), dtype=torch.float64)

        install(self.network, Pruning(), {})
        peaks = [prod(x.shape[1:])]
        layers = dict.fromkeys(_weighted(self.network), lambda _, __, y: peaks.append(y.numel()))
        with _observing(layers):
            self.attention = attention_sizes(self.network, model.preprocessing)
        batch = _GPU_BATCH_VALUES // max(peaks) if self._like.is_cuda else 0
        batch = batch or max(_CPU_BATCH_VALUES // peaks[0], 1)
        self._batches = torch.tensor(x, device=self._like.device).split(batch)
        self._finish: Callable[[Tensor], Tensor] = self._whole
        self._early_work = 0.0
        if isinstance(self.network, Classifier):
            self._hold_early_stages(self.network)

    def run(self, pruning: Pruning, observers: dict[nn.Module, Observer] | None = None) -> Trial:
        """The work is an addition for each weight that a nonzero input meets, and two for each
        channel of each score that the attention core computes."""
        install(self.network, pruning, self.attention)
        with self._counting(), _observing(observers or {}):
            logits = torch.cat([self._finish(batch) for batch in self._batches])
        return Trial(logits.float(), self._early_work + float(self._work) / self._samples)

    def row_histograms(self, pruning: Pruning, path: str) -> NDArray[np.int64]:
        """For a layer's Q and K, how many ECP rows have each number of active channels."""
        steps, width, _ = self.attention[path]
        rows = ECP(1, 1, pruning.bundle, steps)
        counts = torch.zeros(2, width + 1, dtype=torch.int64, device=self._like.device)

        def observe(layer: SelfAttention, inputs: tuple[Tensor, ...], _result: Tensor) -> None:
            for histogram, spikes in zip(counts, inputs, strict=False):
                active = rows.active_channels(by_head(spikes, layer.heads).flatten(3))
                histogram += active.flatten().bincount(minlength=width + 1)

        self.run(pruning, {self.network.get_submodule(path): observe})
        return counts.cpu().numpy()

    def _whole(self, samples: Tensor) -> Tensor:
        return logits_from(partial(run_afresh, self.network), self._normalise(samples))

    def _hold_early_stages(self, network: Classifier) -> None:
        blocks = last_blocks(network).values()
        late = sum(len(attention_layers(block)) for block in blocks)
        if not blocks or late < len(self.attention):
            return
        held = []
        with self._counting():
            for samples in self._batches:
                held.append(network.to_last_stage(self._normalise(samples).to(self._like)))
                if held[0].numel() * self._samples > _MOST_VALUES_HELD * len(self._batches[0]):
                    return
        self._batches, self._finish = tuple(held), network.from_last_stage
        self._early_work = float(self._work) / self._samples

    @contextmanager
    def _counting(self) -> Iterator[None]:
        def count(measure: Callable[..., Tensor], layer: nn.Module, inputs: Any, y: Any) -> None:
            self._work += measure(layer, inputs, y)

        measures: dict[nn.Module, Callable[..., Tensor]] = {}
        measures |= dict.fromkeys(_weighted(self.network), _synaptic_work)
        measures |= dict.fromkeys(attention_layers(self.network).values(), _attention_work)
        selectors = (m for m in self.network.modules() if isinstance(m, TokenSelector))
        measures |= dict.fromkeys(selectors, _scoring_work)
        self._work.zero_()
        with torch.no_grad(), _observing({m: partial(count, f) for m, f in measures.items()}):
            yield


@contextmanager
def _observing(observers: dict[nn.Module, Observer]) -> Iterator[None]:
    """An observer gets a module's arguments as one tuple, however they were passed."""

    def hook(observe: Observer, module: nn.Module, args: Any, kwargs: Any, result: Any) -> None:
        named = (kwargs[name] for name in ("input", "q", "k", "v") if name in kwargs)
        observe(module, (*args, *named), result)

    with ExitStack() as hooks:
        for module, observe in observers.items():
            hooks.enter_context(
                module.register_forward_hook(partial(hook, observe), with_kwargs=True)
            )
        yield


def _weighted(network: nn.Module) -> list[nn.Module]:
    return [m for m in network.modules() if isinstance(m, nn.Conv1d | nn.Conv2d | nn.Linear)]


def _synaptic_work(layer: nn.Conv2d, inputs: tuple[Tensor], result: Tensor) -> Tensor:
    (x,) = inputs
    return x.count_nonzero().double() * (result.numel() * layer.weight[0].numel() / x.numel())


def _attention_work(layer: SelfAttention, inputs: tuple[Tensor, ...], _result: Tensor) -> Tensor:
    """The core skips a token's row only if ECP drops it at all steps."""
    q, k = (by_head(spikes, layer.heads).flatten(3) for spikes in inputs[:2])
    if (ecp := layer.ecp) is None:
        return q.new_tensor(2 * q.numel() * k.shape[-1], dtype=torch.float64)
    queries, keys = (
        (~ecp.dropped(spikes, threshold)).unflatten(0, (ecp.time_steps, -1)).any(0).sum(-1)
        for spikes, threshold in ((q, ecp.query_threshold), (k, ecp.key_threshold))
    )
    return (queries * keys).sum() * (2 * ecp.time_steps * q.shape[2])


def _scoring_work(layer: TokenSelector, inputs: tuple[Tokens, nn.Linear], result: Tokens) -> Tensor:
    """The head or scorer, as if every input were nonzero, and the cores' wait for the selector."""
    tokens, head = inputs
    width = tokens.values.shape[1]
    token_steps = tokens.values.numel() // width
    by_probe = layer.ranking == "probe"
    weights, cycles = (layer.scorer, _PROBE_CYCLES) if by_probe else (head.weight, _SELECTOR_CYCLES)
    waiting = _ADDS_PER_CYCLE * (cycles + width / _GATHERED_PER_CYCLE)
    work = 0 if result is tokens else token_steps * (weights.numel() + waiting)
    return tokens.values.new_tensor(work, dtype=torch.float64)
