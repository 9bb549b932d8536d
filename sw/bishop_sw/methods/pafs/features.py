"""The integer backbone, and what the accelerator would read out of it for each sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import torch
from torch import Tensor

from bishop_hw.errors import InputError
from bishop_hw.progress import Progress
from bishop_sw.graph import golden
from bishop_sw.graph.nodes import Graph, Precision
from bishop_sw.methods.pafs.corruptions import DOMAINS, Frames
from bishop_sw.methods.pafs.splits import Split
from bishop_sw.models import LIF, Model
from bishop_sw.models.classifier import SELECTOR, Classifier
from bishop_sw.quantize import quantize

MAX_BYTES = 4 << 30
_BATCH_VALUES = 1 << 22
_USUAL_LAYERS = (
    "attn.proj_lif",
    "attn.x_lif",
    "attn.shortcut_lif",
    "ssa.proj_lif",
    "ssa.x_lif",
    "mlp.mlp1_lif",
    "mlp.fc1_lif",
)
"""Of the last block: the neurons of the attention's projection, and the MLP's first."""


@dataclass(frozen=True)
class Features:
    """Of one split in one domain. Counts of spikes take half the memory of their rates."""

    pooled: Tensor
    """Samples x channels, in the float model's units."""
    counts: tuple[Tensor, ...]
    """For each layer: samples x steps x channels."""
    scales: tuple[float, ...]
    labels: Tensor

    def rates(self, chosen: Tensor | slice) -> list[Tensor]:
        return [each[chosen] * scale for each, scale in zip(self.counts, self.scales, strict=True)]


Domains = Mapping[str, Features]


def event_backbone(model: Model) -> Classifier:
    if model.preprocessing.kind != "events":
        raise InputError(
            "The model takes static images, which have no timing for PAFS to make robust. Give a "
            "model of events: a `_dvs` architecture."
        )
    if not isinstance(model.network, Classifier):
        raise InputError(
            "PAFS needs to know a model's pooled features and classifier, and cannot tell them in "
            "a module of your own. Give a built-in `_dvs` architecture."
        )
    if min(model.network.spec.time_steps, model.network.spec.classes) < 2:
        raise InputError("PAFS needs 2 or more time steps, and classes. Train a model with more.")
    return model.network


def choose_layers(network: Classifier, wanted: Sequence[str] | None) -> tuple[str, ...]:
    neurons = [
        path
        for path, module in network.named_modules()
        if isinstance(module, LIF) and path != network.head_neuron_name and SELECTOR not in path
    ]
    if wanted is None:
        usual = (f"{[*network.last_blocks][-1]}.{name}" for name in _USUAL_LAYERS)
        return tuple(path for path in usual if path in neurons)
    if not wanted or not set(wanted) <= set(neurons):
        raise InputError(f"layers is {list(wanted)}. Give one or more of {', '.join(neurons)}.")
    return tuple(dict.fromkeys(wanted))


def integer_backbone(model: Model, x: Frames, precision: Precision, layers: Sequence[str]) -> Graph:
    """Quantized on the samples `x`, which take the domains in turn: jitter raises the peaks."""
    random, mixed = np.random.RandomState(0), x.copy()
    for turn, corrupt in enumerate(DOMAINS.values()):
        mixed[turn :: len(DOMAINS)] = corrupt(x[turn :: len(DOMAINS)], random)
    return quantize(replace(model, pafs=None), mixed, precision, watched=layers)


def require_room(graph: Graph, samples: int) -> None:
    channels = sum(graph.by_name[name].shape.channels for name, _ in graph.readouts)
    each = len(DOMAINS) * graph.steps * channels * torch.int16.itemsize
    if samples * each > MAX_BYTES:
        raise InputError(
            f"The trajectories of {samples:,} samples are beyond the limit of {MAX_BYTES >> 30} "
            f"GiB, which holds {MAX_BYTES // each:,}. Give a limit, or narrower layers."
        )


def extract(graph: Graph, split: Split, domain: str, random: np.random.RandomState) -> Features:
    """One pass of the golden model over the corrupted samples."""
    pooled_readout, *layers = graph.readouts
    size = max(_BATCH_VALUES // prod(split.dataset.shape), 1)
    pooled, counts = [], []
    with Progress(total=len(split), desc=domain, unit="sample") as bar:
        for x in split.batches(size):
            first, *others = golden.evaluate(graph, DOMAINS[domain](x, random)).readouts
            pooled.append(torch.tensor(first.mean(1) * pooled_readout.scale, dtype=torch.float32))
            counts.append([torch.tensor(each, dtype=torch.int16) for each in others])
            bar.update(len(x))
    return Features(
        pooled=torch.cat(pooled),
        counts=tuple(torch.cat(parts) for parts in zip(*counts, strict=True)),
        scales=tuple(layer.scale for layer in layers),
        labels=torch.tensor(split.labels),
    )
