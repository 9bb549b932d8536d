"""From a float graph to NIR. A tensor of one token is a vector there."""

import json
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bishop_hw.errors import InputError
from bishop_hw.files import atomic_file
from bishop_sw.checkpoints.nir.files import package
from bishop_sw.data import Preprocessing
from bishop_sw.graph.nodes import Shape
from bishop_sw.models.inputs import INPUT_SETTINGS
from bishop_sw.models.traced import nodes
from bishop_sw.models.traced.dynamics import Dynamics
from bishop_sw.models.traced.graph import FloatGraph

_BELOW = 1e-5
"""NIR fires above a threshold. To fire on it too, it is lowered by this share."""
_LISTED = 3


class _Inexpressible(Exception):
    """What a node has that NIR lacks."""


def write_nir(graph: FloatGraph, rule: Preprocessing, path: Path, step_seconds: float) -> None:
    """`graph` takes the normalised input. The logits are the output's mean over the steps."""
    if not 0 < step_seconds < np.inf:
        raise InputError(f"step_seconds is {step_seconds}. Give a number above zero.")
    nir, lacking = package(), dict[str, list[str]]()
    parts: dict[str, Any] = {}
    edges, ends = [], dict[nodes.Node, str]()
    for node in graph.nodes:
        name, previous = node.name.replace("/", "_"), [ends[source] for source in node.sources]
        try:
            chain = list(_Parts(nir, node, step_seconds).all())
        except _Inexpressible as error:
            lacking.setdefault(str(error), []).append(repr(node.name))
            chain = [None]
        for position, part in enumerate(chain):
            own = name if position == 0 else f"{name}+{position}"
            parts[own] = part
            edges += [(source, own) for source in dict.fromkeys(previous)]
            previous = [own]
        ends[node] = own
    if lacking:
        listed = (f"{what} ({', '.join(names[:_LISTED])})" for what, names in lacking.items())
        raise InputError(f"NIR cannot express {'; '.join(listed)}. Keep the model file instead.")
    parts["+output"] = nir.Output(np.array(_shape(graph.nodes[-1].shape)))
    settings = {name: value for name, value in rule.to_dict().items() if name in INPUT_SETTINGS}
    settings |= {"kind": rule.kind, "time_steps": graph.steps, "step_seconds": step_seconds}
    whole = nir.NIRGraph(parts, [*edges, (own, "+output")], {"bishop": json.dumps(settings)})
    with atomic_file(path) as scratch:
        nir.write(scratch, whole)


class _Parts:
    """The chain of NIR's nodes for one of ours."""

    def __init__(self, nir: Any, node: nodes.Node, seconds: float) -> None:
        self.nir, self.node, self.seconds = nir, node, seconds
        self.source = node.sources[0].shape if node.sources else node.shape

    def all(self) -> Iterator[Any]:
        nir, node = self.nir, self.node
        match node:
            case nodes.Input():
                yield nir.Input(np.array(_shape(node.shape)))
            case nodes.Conv(pad_value=None) if type(node) is nodes.Conv:
                yield from self.conv(node)
            case nodes.SumPool():
                yield from self.sums(node)
                yield self.affine(node.gain, node.bias)
            case nodes.MaxPool(ceiling=1):
                yield from self.sums(node)
                yield nir.Threshold(self.full(0.5))
            case nodes.Add(sources=(a, b)):
                yield nir.Scale(self.full(2 if a is b else 1))
            case nodes.Neuron():
                yield self.neuron([node.dynamics])
            case nodes.VariedNeuron():
                yield self.neuron(list(node.dynamics))
            case nodes.Staircase(edges=(edge,), strict=(strict,)):
                level, metadata = self.exceeded(torch.tensor([edge]), strict)
                yield nir.Threshold(level, metadata=metadata)
            case nodes.Leak() if (node.decay == 1).all():
                yield nir.I(self.full(1 / self.seconds))
            case nodes.Leak():
                yield nir.LI(**self.leaky(node.decay))
            case _:
                raise _Inexpressible(_NAMES.get(type(node), "token pruning"))

    def full(self, values: Tensor | float) -> NDArray[np.float32]:
        column = torch.as_tensor(values, dtype=torch.float32).reshape(-1, 1, 1)
        return column.expand(self.node.shape).reshape(_shape(self.node.shape)).numpy().copy()

    def conv(self, node: nodes.Conv) -> Iterator[Any]:
        # Dense, since the package takes a grouped layer to have the inputs of one group.
        blocks = node.weight.flatten(1).chunk(node.groups)
        weight = torch.block_diag(*blocks).view(len(node.weight), -1, *node.weight.shape[2:])
        if node.shape[1:] == (1, 1) and weight.shape[1:] == self.source and not any(node.padding):
            yield from self.flatten(self.source) if self.source[1:] != (1, 1) else ()
            yield self.nir.Affine(_array(weight.flatten(1)), _array(node.bias))
            return
        if self.source[1:] == (1, 1):
            raise _Inexpressible("padding around a vector")
        # The package also takes every kernel to be square, so empty taps make it so.
        (rows, odd), (columns, uneven) = (
            divmod(max(weight.shape[2:]) - n, 2) for n in weight.shape[2:]
        )
        if odd or uneven:
            raise _Inexpressible("a kernel with one odd and one even side")
        weight = functional.pad(weight, (columns, columns, rows, rows))
        window = node.stride, (node.padding[0] + rows, node.padding[1] + columns), (1, 1), 1
        yield self.nir.Conv2d(self.source[1:], _array(weight), *window, _array(node.bias))
        yield from self.flatten(node.shape) if node.shape[1:] == (1, 1) else ()

    def sums(self, node: nodes.SumPool | nodes.MaxPool) -> Iterator[Any]:
        if self.source[1:] != (1, 1) and (node.kernel, node.stride) != ((1, 1), (1, 1)):
            yield self.nir.SumPool2d(*map(np.array, (node.kernel, node.stride, node.padding)))
            yield from self.flatten(node.shape) if node.shape[1:] == (1, 1) else ()

    def flatten(self, shape: Shape) -> Iterator[Any]:
        yield self.nir.Flatten({"input": np.array(shape)}, start_dim=0)

    def affine(self, gain: Tensor, bias: Tensor) -> Any:
        if not bias.any():
            return self.nir.Scale(self.full(gain))
        weight, grid = _array(gain.diag()), self.node.shape[1:]
        if prod(grid) == 1:
            return self.nir.Affine(weight, _array(bias))
        return self.nir.Conv2d(grid, weight[..., None, None], 1, 0, 1, 1, _array(bias))

    def leaky(self, decay: Tensor) -> dict[str, Any]:
        if (decay == 1).any():
            raise _Inexpressible("a layer in which only some neurons leak")
        steps = 1 / (1 - decay)
        return {
            "tau": self.full(steps * self.seconds),
            "r": self.full(steps),
            "v_leak": self.full(0),
        }

    def exceeded(self, level: Tensor, strict: bool) -> tuple[NDArray[np.float32], dict[str, Any]]:
        """A threshold for `>`, and the metadata from which our reader restores one for `>=`."""
        if strict:
            return self.full(level), {}
        margin = _BELOW * (float(level.abs().min()) or 1.0)
        return self.full(level - margin), {"lowered_by": margin}

    def neuron(self, kinds: list[Dynamics]) -> Any:
        if kinds[0].subtractive:
            raise _Inexpressible("a neuron that resets by subtraction, or not at all")
        rows = [(kind.decay, kind.threshold, kind.reset) for kind in kinds]
        decay, threshold, reset = torch.tensor(rows, dtype=torch.float64).T
        level, metadata = self.exceeded(threshold, kinds[0].strict)
        firing = {
            "v_threshold": level,
            "v_reset": self.full((reset / decay).nan_to_num(0, 0, 0)),
            "metadata": metadata,
        }
        if (decay == 1).all():
            return self.nir.IF(r=self.full(1 / self.seconds), **firing)
        return self.nir.LIF(**self.leaky(decay), **firing)


_NAMES: dict[type[nodes.Node], str] = {
    nodes.Attention: "attention",
    nodes.Gate: "a product of spikes",
    nodes.MaxPool: "a max-pool of values other than spikes",
    nodes.Staircase: "an activation of several levels",
    nodes.Constant: "a position code",
    nodes.Spread: "a value that is repeated over tokens",
    nodes.StepGain: "a scale for each step",
    **dict.fromkeys((nodes.Pad, nodes.Conv), "padding other than a convolution's zeros"),
}


def _shape(shape: Shape) -> tuple[int, ...]:
    return shape[:1] if shape[1:] == (1, 1) else tuple(shape)


def _array(tensor: Tensor) -> NDArray[np.float32]:
    return tensor.float().contiguous().numpy()
