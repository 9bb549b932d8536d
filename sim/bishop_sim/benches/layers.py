"""Cases for the units' benches, from the layers of a program as the golden model runs them.

The benches run at the speed of Python, so a case is a corner of a layer: its real operands for a
few tokens and outputs. torch gives the results.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bishop_hw import isa
from bishop_hw.config import Config
from bishop_sim.benches import firings, unfoldings, workloads
from bishop_sim.benches.cases import Case
from bishop_sw.graph import golden, nodes

_CHUNKS, _GROUPS, _PASSES = 3, 2, 3
_SCORED_TOKENS = 32
_LARGEST_KERNEL, _LARGEST_STRIDE = 7, 4


class Layers:
    """One sample's tensors, each as steps x channels x height x width."""

    def __init__(self, graph: nodes.Graph, config: Config, sample: NDArray[np.uint8]) -> None:
        self._graph, self._config = graph, config
        self._tensors = golden.evaluate(graph, sample[None], keep=True).tensors

    def cases(self, unit: str) -> Mapping[str, Callable[[], Case]]:
        """What makes a case for each layer that uses `unit`, by the layer's name."""
        found = {
            "attention": self._heads,
            "selector": self._selections,
            "scanner": self._unfoldings,
            "generator": self._firings,
        }
        return dict(found.get(unit, partial(self._products, may_pair=unit == "dense"))())

    def _tensor(self, name: str, steps: int | None = None) -> Tensor:
        tensor = torch.from_numpy(self._tensors[name][0].astype(np.int64))
        whole = tensor.expand(self._graph.steps, -1, -1, -1)
        return whole[: steps or _CHUNKS * self._config.steps]

    def _on_spikes(self) -> Iterator[nodes.Conv]:
        for node in self._graph.nodes:
            if isinstance(node, nodes.Conv) and self._graph.bounds[node.sources[0]] == (0, 1):
                yield node

    def _operands(self, node: nodes.Conv) -> tuple[Tensor, Tensor]:
        """Spikes as steps x tokens x features, and weights as features x outputs."""
        config = self._config
        outputs, inputs, height, width = node.weight.shape
        spikes = self._tensor(node.sources[0])[:, :inputs].float()
        windows = functional.unfold(spikes, (height, width), 1, node.padding, node.stride).mT
        features = min(_PASSES * config.pass_features, config.weight_blocks * config.channels)
        weights = torch.from_numpy(node.weight[: outputs // node.groups].astype(np.int64))
        weights = weights[: _GROUPS * config.channels].flatten(1).T
        return workloads.middle_tokens(windows[:, None])[..., :features].long(), weights[:features]

    def _products(self, *, may_pair: bool) -> Iterator[tuple[str, Callable[[], Case]]]:
        def case(node: nodes.Conv) -> Case:
            spikes, weights = self._operands(node)
            narrow = (
                self._graph.precision.weight_bits == 4 and -8 <= weights.min() <= weights.max() < 8
            )
            paired = may_pair and self._config.tile_groups > 1 and bool(narrow)
            return replace(workloads.product(spikes, weights), paired=paired)

        return ((node.name, partial(case, node)) for node in self._on_spikes())

    def _heads(self) -> Iterator[tuple[str, Callable[[], Case]]]:
        def case(node: nodes.Attention) -> Case:
            operands = (self._tensor(name).flatten(2).mT for name in node.sources)
            q, k, v = (x.unflatten(2, (node.heads, -1)) for x in operands)
            busiest = (k.sum(3) * v.sum(3)).sum((0, 1)).argmax()
            q, k, v = (x[:, :, busiest] for x in (q, k, v))
            width = min(q.shape[2], v.shape[2])
            q, k, v = (x[..., :width] for x in (q, k, v))
            thresholds = node.query_threshold, node.key_threshold
            bundle = node.bundle if max(thresholds) > 1 else None
            return workloads.fitted_head(self._config, q, k, v, bundle, thresholds)

        layers = (node for node in self._graph.nodes if isinstance(node, nodes.Attention))
        return ((node.name, partial(case, node)) for node in layers)

    def _selections(self) -> Iterator[tuple[str, Callable[[], Case]]]:
        def case(node: nodes.Uncertainty) -> Case:
            logits = self._tensor(node.sources[0], self._graph.steps).flatten(2).mT
            gathers = (each for each in self._graph.nodes if isinstance(each, nodes.Gather))
            keep = next((each.keep for each in gathers if node.name in each.sources), 1)
            tokens = min(logits.shape[1], _SCORED_TOKENS)
            return workloads.selection(
                logits[:, :tokens], keep=-(-keep * tokens // logits.shape[1])
            )

        layers = (node for node in self._graph.nodes if isinstance(node, nodes.Uncertainty))
        return ((node.name, partial(case, node)) for node in layers)

    def _unfoldings(self) -> Iterator[tuple[str, Callable[[], Case]]]:
        config = self._config

        def case(node: nodes.Conv | nodes.MaxPool | nodes.SumPool, kernel: nodes.Pair) -> Case:
            rows, columns = (
                side + extra * stride
                for side, extra, stride in zip(kernel, (1, config.tokens), node.stride, strict=True)
            )
            corner = self._tensor(node.sources[0], config.steps)[:, : _GROUPS * config.channels]
            source = _in_whole_cells(corner[..., :rows, :columns], config)[None]
            pooling = not isinstance(node, nodes.Conv)
            kinds = {"pooling": pooling, "maximum": isinstance(node, nodes.MaxPool)}
            return unfoldings.unfolded(source, kernel, node.stride, node.padding, **kinds)

        on_spikes = set(self._on_spikes())
        for node in self._graph.nodes:
            if isinstance(node, nodes.MaxPool | nodes.SumPool):
                kernel = node.kernel
            elif isinstance(node, nodes.Conv) and node in on_spikes:
                kernel = node.weight.shape[2], node.weight.shape[3]
            else:
                continue
            if max(kernel) <= _LARGEST_KERNEL and max(node.stride) <= _LARGEST_STRIDE:
                yield node.name, partial(case, node, kernel)

    def _firings(self) -> Iterator[tuple[str, Callable[[], Case]]]:
        config = self._config
        fed = {n.sources[0]: n for n in self._graph.nodes if isinstance(n, nodes.Neuron)}

        def case(node: nodes.Conv) -> Case:
            spikes, weights = self._operands(node)
            parts = zip(
                spikes.split(config.pass_features, 2),
                weights.split(config.pass_features),
                strict=True,
            )
            sums = [_in_whole_cells((s @ w).mT[:, :, None], config) for s, w in parts]
            channels = np.arange(sums[0].shape[1]) % weights.shape[1]
            scales = torch.tensor(np.stack([each[channels] for each in vars(node.affine).values()]))
            on = isa.TilePath(enable=True)
            drain = isa.Drain(tokens=config.tokens, stream=on)
            if neuron := fed.get(node.name):
                decay, threshold, reset = neuron.kinds[0].tolist()
                settings = isa.Neurons(
                    decay=decay, threshold=threshold, reset=reset, subtractive=neuron.subtractive
                )
                drain = replace(drain, spikes=on, neurons=settings)
            return firings.fired(torch.stack(sums)[None], scales, drain, config, torch.Generator())

        return ((node.name, partial(case, node)) for node in self._on_spikes())


def _in_whole_cells(tensor: Tensor, config: Config) -> Tensor:
    steps, channels = tensor.shape[:2]
    sides = (0, 0, 0, 0, 0, -channels % config.channels, 0, -steps % config.steps)
    return functional.pad(tensor, sides)
