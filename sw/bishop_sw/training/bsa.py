"""Bundle-sparsity-aware training: the share of the accelerator's work that cannot be skipped."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn

from bishop_sw.analysis.bundles import Bundle, bundle_sums
from bishop_sw.models import SelfAttention
from bishop_sw.models.activity import evaluating, hooked, is_neuron, run_afresh

_READERS = nn.Conv1d | nn.Conv2d | nn.Linear | SelfAttention


def occupied(sums: Tensor) -> Tensor:
    """1 for each bundle that holds a spike, else 0.

    The spikes of a bundle share its cost, so the gradient is `1 / spikes`, and 1 if it is empty.
    """
    return sums / sums.detach().clamp(min=1)


@dataclass
class _Tap:
    """Where a tensor of spikes is read."""

    layer: nn.Module
    argument: int
    axes: int
    """The last axes, which are not steps or samples."""
    fan_out: float
    """The sums that one spike joins, in all the layers that read it."""

    def arrange(self, calls: list[Tensor], samples: int) -> Tensor:
        """Steps x samples x channels x rows x tokens. A single-step layer has a call a step."""
        x = calls[0] if len(calls) == 1 else torch.cat(calls)
        x = x.reshape(-1, samples, *x.shape[-self.axes :])
        if isinstance(self.layer, nn.Linear):
            x = x.movedim(-1, 2)
        one_row = self.axes < 3 or isinstance(self.layer, SelfAttention)  # as ECP sees them
        return x.reshape(*x.shape[:3], 1 if one_row else -1, -1 if one_row else x.shape[-1])


class BundleMeter:
    """Watches every convolution and linear layer that reads spikes or their sums, and Q and K."""

    def __init__(self, network: nn.Module, sample: Tensor, bundle: Bundle) -> None:
        """`sample` is a normalised batch of one, on which the layers are found."""
        self._bundle = bundle
        self._taps = _find_taps(network, sample)
        self._calls: list[list[Tensor]] = [[] for _ in self._taps]

    @property
    def finds_spikes(self) -> bool:
        return bool(self._taps)

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Within the block, follow each pass in training mode with `active_share`."""
        with ExitStack() as hooks:
            for index, tap in enumerate(self._taps):
                keep = partial(self._keep, index)
                hooks.enter_context(tap.layer.register_forward_pre_hook(keep))
            yield

    def active_share(self, logits: Tensor) -> Tensor:
        """Of the pass that gave `logits`: active bundles over all, each times its fan-out."""
        active, whole = logits.new_zeros(()), 0.0
        for tap, calls in zip(self._taps, self._calls, strict=True):
            if calls:
                sums = bundle_sums(tap.arrange(calls, len(logits)), self._bundle)
                active = active + occupied(sums).sum() * tap.fan_out
                whole += sums.numel() * tap.fan_out
                calls.clear()
        return active / (whole or 1)

    def _keep(self, index: int, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if layer.training:
            self._calls[index].append(inputs[self._taps[index].argument])


def _find_taps(network: nn.Module, sample: Tensor) -> list[_Tap]:
    taps: dict[int, _Tap] = {}  # by tensor: Q, K and V's projections read the same one
    for (layer, argument), calls in _readings(network, sample).items():
        x = calls[0]
        if all(each.shape == x.shape and each.equal(each.round().abs()) for each in calls):
            tap = taps.setdefault(id(x), _Tap(layer, argument, _axes(layer, x), 0))
            tap.fan_out += _fan_out(layer, x)
    return list(taps.values())


def _readings(network: nn.Module, sample: Tensor) -> dict[tuple[nn.Module, int], list[Tensor]]:
    """The inputs of layers that follow a neuron, while all neurons fire at random.

    Then only spikes and their sums are whole numbers, even if the network itself is silent.
    """
    readings: dict[tuple[nn.Module, int], list[Tensor]] = {}
    generator = torch.Generator(sample.device).manual_seed(0)
    leading: set[nn.Module] = set()
    fired = False

    def fire(_neuron: nn.Module, _inputs: object, result: Tensor | tuple) -> Tensor | tuple:
        nonlocal fired
        fired = True
        like = result[0] if isinstance(result, tuple) else result
        spikes = torch.empty_like(like).bernoulli_(0.3, generator=generator)
        return (spikes, *result[1:]) if isinstance(result, tuple) else spikes

    def read(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if not fired:
            leading.add(layer)
        if layer not in leading:
            for argument, x in enumerate(inputs[:2]):
                readings.setdefault((layer, argument), []).append(x)

    neurons = dict.fromkeys(filter(is_neuron, network.modules()), fire)
    readers = {module: read for module in network.modules() if isinstance(module, _READERS)}
    with evaluating(network), hooked(neurons), hooked(readers, before=True):
        run_afresh(network, sample)
    return readings


def _axes(layer: nn.Module, x: Tensor) -> int:
    if isinstance(layer, nn.Conv1d | nn.Conv2d):
        return len(layer.kernel_size) + 1
    steps_then_sample = isinstance(layer, nn.Linear) and x.ndim > 2 and x.shape[1] == 1
    return x.ndim - (2 if steps_then_sample else 1)


def _fan_out(layer: nn.Module, x: Tensor) -> float:
    if isinstance(layer, nn.Conv1d | nn.Conv2d):
        windows = math.prod(layer.kernel_size) / math.prod(layer.stride)
        return windows * layer.out_channels / layer.groups
    return layer.out_features if isinstance(layer, nn.Linear) else math.prod(x.shape[2:])
