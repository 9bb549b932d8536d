"""A float graph as a torch module, which evaluates, trains, prunes and traces like any other.

It is made from plain data: a `Layer` for each node, and tensors under the names of its state_dict.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import cached_property, partial
from math import prod
from typing import Any

import msgspec
import torch
from torch import Tensor, nn
from torch.overrides import wrap_torch_function

from bishop_hw.errors import InputError
from bishop_sw import headers
from bishop_sw.data.preprocessing import MAX_SIZE
from bishop_sw.graph.nodes import Shape
from bishop_sw.graph.storage import MAX_STEPS, MAX_VALUES
from bishop_sw.models.attention import SelfAttention
from bishop_sw.models.classifier import MeanTokens
from bishop_sw.models.neuron import SURROGATE_SLOPE
from bishop_sw.models.traced import nodes
from bishop_sw.models.traced.dynamics import Dynamics, column, fire, margins
from bishop_sw.models.traced.graph import FloatGraph, evaluate
from bishop_sw.models.traced.stage import Layer, Stage, last_stage
from bishop_sw.models.uncert import Tokens, TokenSelector

_KINDS: dict[str, tuple[type[nodes.Node], int]] = {
    "input": (nodes.Input, 0),
    "conv": (nodes.Conv, 1),
    "max_pool": (nodes.MaxPool, 1),
    "sum_pool": (nodes.SumPool, 1),
    "add": (nodes.Add, 2),
    "neuron": (nodes.Neuron, 1),
    "attention": (nodes.Attention, 3),
    "gate": (nodes.Gate, 2),
    "varied_neuron": (nodes.VariedNeuron, 1),
    "staircase": (nodes.Staircase, 1),
    "constant": (nodes.Constant, 1),
    "spread": (nodes.Spread, 1),
    "pad": (nodes.Pad, 1),
    "step_gain": (nodes.StepGain, 1),
    "leak": (nodes.Leak, 1),
}
"""By the name that files know it by, with the number of its sources."""
_KIND_NAMES = {kind: name for name, (kind, _) in _KINDS.items()}


class TracedNetwork(nn.Module):
    """Maps a normalised batch to logits. Each layer's path is its node's name."""

    def __init__(self, layers: Sequence[Layer], steps: int, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        _check(layers, steps)
        shapes = {layer.name: layer.shape for layer in layers}
        self.plan, self.steps = tuple(layers), steps
        for layer in sorted(layers[1:], key=lambda layer: layer.name.count(".")):
            *above, last = layer.name.split(".")
            parent: nn.Module = self
            for part in above:
                parent = parent._modules.setdefault(part, nn.Module())  # type: ignore[assignment]
            names = (field.name for field in fields(_KINDS[layer.kind][0]))
            own = {
                name: tensors[key] for name in names if (key := f"{layer.name}.{name}") in tensors
            }
            parent._modules[last] = _module(
                layer, steps, own, {shapes[name] for name in layer.sources}
            )
        self._selectors: dict[str, TokenSelector] = {}
        self.eval()

    @staticmethod
    def of(graph: FloatGraph) -> "TracedNetwork":
        """Of a graph that takes the normalised batch."""
        layers = []
        tensors: dict[str, Tensor] = {}
        for node in graph.nodes:
            if type(node) not in _KIND_NAMES:
                raise InputError(f"'{node.name}' prunes tokens, which only built-in models store.")
            values = {field.name: getattr(node, field.name) for field in fields(node)[3:]}
            arrays = {name: x for name, x in values.items() if isinstance(x, Tensor)}
            tensors |= {f"{node.name}.{name}": x.float().contiguous() for name, x in arrays.items()}
            settings = {
                name: x for name, x in values.items() if name not in (*arrays, "pad_value", "ecp")
            }
            sources = tuple(source.name for source in node.sources)
            kind = _KIND_NAMES[type(node)]
            layers.append(
                Layer(node.name, kind, node.shape, sources, msgspec.to_builtins(settings))
            )
        return TracedNetwork(layers, graph.steps, tensors)

    @property
    def classes(self) -> int:
        return self.plan[-1].shape.channels

    @property
    def input_shape(self) -> tuple[int, ...]:
        first = self.plan[0]
        return first.shape if first.settings["still"] else (self.steps, *first.shape)

    def forward(self, batch: Tensor) -> Tensor:
        first, *layers = self.plan
        given, wanted = (
            [n for n in shape if n > 1] for shape in (batch.shape[1:], self.input_shape)
        )
        if given != wanted:
            raise InputError(
                f"The network was traced for samples of shape {tuple(self.input_shape)}, not "
                f"{tuple(batch.shape[1:])}. Save or import it again for that size."
            )
        frames = (len(batch), -1, *first.shape)
        x = batch.reshape(frames).transpose(0, 1)
        y = (
            self._pruned(self.stage, x)
            if self._selectors and self.stage
            else self._through(layers, x)
        )
        return y.mean(0).flatten(1)

    @cached_property
    def stage(self) -> Stage | None:
        return last_stage(self.plan)

    def select_tokens(self, selectors: Mapping[str, TokenSelector]) -> None:
        """Before those blocks of the `stage`, in place of any earlier selectors."""
        self._selectors = dict(selectors)
        self._modules["#selectors"] = nn.ModuleList(selectors.values()).train(self.training)

    def _pruned(self, stage: Stage, x: Tensor) -> Tensor:
        def by_token(layers: Sequence[Layer], values: Tensor, hooked: bool = True) -> Tensor:
            steps = values.unflatten(0, (self.steps, -1))
            return self._through(layers, steps, any_grid=True, hooked=hooked).flatten(0, 1)

        x = self._through(stage.before[1:], x)
        tokens = Tokens(x.expand(self.steps, *x.shape[1:]).flatten(0, 1), (x.shape[3], x.shape[4]))
        # Without hooks, so that a watcher of the head's neurons sees only the head's own work.
        readout = partial(by_token, stage.readout, hooked=False)
        features = partial(by_token, [*stage.readout, *stage.head[:-1]], hooked=False)
        for path, layers in stage.blocks.items():
            if selector := self._selectors.get(path):
                head = self._layer(stage.head[-1])
                tokens = selector(tokens, head, features=features, readout=readout)
            tokens = tokens._replace(values=by_token(layers, tokens.values))
        mean = MeanTokens()(tokens._replace(values=by_token(stage.readout, tokens.values)))
        return by_token(stage.head, mean[..., None, None]).unflatten(0, (self.steps, -1))

    def _through(
        self, layers: Sequence[Layer], x: Tensor, any_grid: bool = False, hooked: bool = True
    ) -> Tensor:
        """Of steps x samples x channels x height x width, with one step or all."""
        live = {layer.sources[0]: x for layer in layers[:1]}
        last_reader = {source: layer for layer in layers for source in layer.sources}
        for layer in layers:
            module, sources = self._layer(layer), [live[name] for name in layer.sources]
            run = module if hooked else module.forward
            if isinstance(module, StoredNeurons | SelfAttention):
                sources = [each.expand(self.steps, *each.shape[1:]) for each in sources]
            if isinstance(module, nn.Conv2d | SelfAttention):
                frames = sources[0].shape[:2]
                x = run(*(each.flatten(0, 1) for each in sources)).unflatten(0, frames)
            elif isinstance(module, _Operation):
                x = run(*sources, any_grid=any_grid)
            else:
                x = run(*sources)
            if x.shape[2:] != layer.shape and not any_grid:
                raise InputError(
                    f"The model is damaged: '{layer.name}' lacks the shape that it states. Save it "
                    "again from its module."
                )
            live = {name: y for name, y in live.items() if last_reader.get(name) is not layer}
            live[layer.name] = x
        return x

    def _layer(self, layer: Layer) -> nn.Module:
        module: Any = self
        for part in layer.name.split("."):
            module = module._modules[part]
        return module


class StoredNeurons(nn.Module):
    """Of `(T, B, C, H, W)`. In training, spikes have a sigmoid's gradient, as those of `LIF`."""

    def __init__(self, kinds: Sequence[Dynamics]) -> None:
        super().__init__()
        self.kinds = kinds

    def forward(self, x: Tensor) -> Tensor:
        spikes = fire(self.kinds, x.detach())
        if not x.requires_grad:
            return spikes
        unit = column(self.kinds, "threshold", x).abs().clamp(min=1e-3)
        smooth = torch.sigmoid(SURROGATE_SLOPE * margins(self.kinds, x, spikes) / unit)
        return spikes + (smooth - smooth.detach())


class _Operation(nn.Module):
    def __init__(self, layer: Layer, steps: int, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.layer, self.steps = layer, steps
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor)

    def forward(self, *sources: Tensor, any_grid: bool = False) -> Tensor:
        """On `any_grid`, a pool takes each token to be the mean of its window."""
        node = _node(self.layer, dict(self.named_buffers(recurse=False)))
        if any_grid:
            node = replace(node, shape=Shape(node.shape.channels, *sources[0].shape[3:]))
        if any_grid and isinstance(node, nodes.SumPool):
            node = replace(node, gain=node.gain * prod(node.kernel), kernel=(1, 1), stride=(1, 1))
        y = stored_layer(node, self.steps, *sources)
        if isinstance(node, nodes.Staircase) and sources[0].requires_grad:
            ramp = sources[0].clamp(node.edges[0] - 0.5, node.edges[-1] + 0.5)
            return y + (ramp - ramp.detach())
        return y


@wrap_torch_function(lambda node, steps, *sources: sources)  # so that the tracer sees one call
def stored_layer(node: nodes.Node, steps: int, *sources: Tensor) -> Tensor:
    return evaluate(node, steps, *sources)


def _node(layer: Layer, tensors: Mapping[str, Tensor]) -> nodes.Node:
    kind = _KINDS[layer.kind][0]
    return headers.restore(
        kind, layer.settings, name=layer.name, shape=layer.shape, sources=(), **tensors
    )


def _module(
    layer: Layer, steps: int, tensors: Mapping[str, Tensor], source_shapes: set[Shape]
) -> nn.Module:
    match node := _node(layer, tensors):
        case nodes.Neuron():
            return StoredNeurons([node.dynamics])
        case nodes.VariedNeuron():
            return StoredNeurons(node.dynamics)
        case nodes.Conv():
            outputs, inputs, height, width = node.weight.shape
            window = (height, width), node.stride, node.padding
            conv = nn.Conv2d(inputs * node.groups, outputs, *window, 1, node.groups, device="meta")
            conv.weight, conv.bias = nn.Parameter(node.weight), nn.Parameter(node.bias)
            return conv
        case nodes.Attention() if len(source_shapes) == 1:  # so that ECP finds it
            attention = SelfAttention(node.heads, float(node.gain[0]))
            for name, tensor in tensors.items():
                attention.register_buffer(name, tensor)
            return attention
    return _Operation(layer, steps, tensors)


def _check(layers: Sequence[Layer], steps: int) -> None:
    if len(layers) < 2 or not 0 < steps <= MAX_STEPS or layers[-1].shape[1:] != (1, 1):
        raise ValueError(f"it needs an input, logits, and 1 to {MAX_STEPS:,} steps")
    _node(layers[0], {})
    earlier: set[str] = set()
    for layer in layers:
        wired = len(layer.sources) == _KINDS[layer.kind][1] and earlier.issuperset(layer.sources)
        if layer.name in earlier or not wired or (layer.kind == "input") == bool(earlier):
            raise ValueError(f"{layer.name!r} is out of order, or has the wrong sources")
        window = (*layer.settings.get("kernel", ()), *layer.settings.get("stride", ()))
        if not all(0 < size <= MAX_SIZE for size in window):
            raise ValueError(f"{layer.name!r} has a kernel or stride outside 1 to {MAX_SIZE:,}")
        margin = 2 * max(0, *layer.settings.get("padding", [0]), *layer.settings.get("sides", [0]))
        channels, height, width = layer.shape
        if (
            min(layer.shape) < 1
            or steps * channels * (height + margin) * (width + margin) > MAX_VALUES
        ):
            raise ValueError(
                f"{layer.name!r} is empty, or beyond the limit of {MAX_VALUES:,} values"
            )
        earlier.add(layer.name)
