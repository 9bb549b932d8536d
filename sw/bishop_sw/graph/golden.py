"""The golden model: the integer graph, evaluated exactly with PyTorch.

Integers are held in the fastest type that a bound proves exact: float32 below 2^24, float64 below
2^53, else int64. Tensors are steps x samples x height x width x channels. One that does not change
with time, as a still image and its first convolution, has a single step.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bishop_hw.errors import InputError

from . import nodes, sparsity
from .check import sum_bounds
from .nodes import Graph

BATCH_VALUES = 1 << 20
"""Values in a batch's largest tensor: enough for efficient kernels, and still in the cache."""


@dataclass(frozen=True)
class Evaluation:
    logits: NDArray[np.int64]
    """Samples x classes."""
    saturations: dict[str, int]
    """How many values each node clamped, over all samples and steps."""
    tensors: dict[str, NDArray[np.integer]]
    """With `keep`, each node's samples x steps x channels x height x width."""
    readouts: tuple[NDArray[np.int64], ...] = ()
    """For each of the graph's, samples x steps x channels."""


def evaluate(
    graph: Graph,
    x: NDArray[np.uint8],
    keep: bool = False,
    forced: Mapping[str, NDArray[np.integer]] | None = None,
) -> Evaluation:
    """Run `graph` on images (N, C, H, W) or frames (N, T, C, H, W).

    Readers of a node in `forced` get that tensor in place of the node's own, which is still what
    `keep` returns. This judges each layer alone, free of the errors of those before it.
    """
    x = _checked_input(graph, np.asarray(x))
    evaluator = _Evaluator(graph)
    logits = np.empty((len(x), graph.nodes[-1].shape.channels), np.int64)
    tensors = {node.name: _empty(graph, node, len(x)) for node in graph.nodes if keep}
    readouts = {
        name: np.empty((len(x), graph.steps, graph.by_name[name].shape.channels), np.int64)
        for name, _ in graph.readouts
    }
    last_reader = {source: node for node in graph.nodes for source in node.sources}
    batch = max(1, BATCH_VALUES // (graph.steps * max(prod(node.shape) for node in graph.nodes)))
    # NNPACK convolves through Winograd transforms, which round.
    with (
        torch.inference_mode(),
        torch.backends.nnpack.flags(False),
        torch.autocast("cpu", enabled=False),
    ):
        for start in range(0, len(x), batch):
            samples = slice(start, start + batch)
            live: dict[str, Tensor] = {}
            for node in graph.nodes:
                if isinstance(node, nodes.Input):
                    result = _from_array(x[samples])
                else:
                    result = evaluator.run(node, *(live[source] for source in node.sources))
                live[node.name] = result
                if keep:
                    tensors[node.name][samples] = result.permute(1, 0, 4, 2, 3).numpy()
                if node.name in readouts:
                    readouts[node.name][samples] = result.long().sum((2, 3)).transpose(0, 1).numpy()
                if forced and node.name in forced:
                    live[node.name] = _from_array(forced[node.name][samples])
                for source in node.sources:
                    if last_reader[source] is node:
                        live.pop(source, None)
            logits[samples] = result[0].flatten(1).numpy()
    in_order = tuple(readouts[name] for name, _ in graph.readouts)
    return Evaluation(logits, evaluator.saturations, tensors, in_order)


class _Evaluator:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.precision = graph.precision
        self.stream_type = _exact_type(1 << self.precision.stream_bits)
        self.saturations = dict.fromkeys(graph.by_name, 0)
        self.kernels = {
            node.name: self._kernel(node) for node in graph.nodes if isinstance(node, nodes.Conv)
        }

    def run(self, node: nodes.Node, *sources: Tensor) -> Tensor:
        match node:
            case nodes.Conv():
                return self._conv(node, *sources)
            case nodes.MaxPool():
                (x,) = sources
                pooled = functional.max_pool2d(_images(x), node.kernel, node.stride, node.padding)
                return _steps(pooled, len(x))
            case nodes.SumPool():
                return self._sum_pool(node, *sources)
            case nodes.Add():
                a, b = (source.to(self.stream_type) for source in sources)
                return self._stream(node, a + b)
            case nodes.Neuron():
                return self._neuron(node, *sources)
            case nodes.Leak():
                return self._leak(node, *sources)
            case nodes.StepScale():
                by_step = nodes.Affine(
                    *(p[:, None, None, None] for p in vars(node.affine).values())
                )
                x = sources[0].expand(self.graph.steps, -1, -1, -1, -1).to(torch.float64, copy=True)
                return self._stream(node, _scaled(by_step, x, self._magnitude(node.name)))
            case nodes.Attention():
                return self._attention(node, *sources)
            case nodes.Product():
                return self._product(node, *sources)
            case nodes.Gate():
                gate, spikes = sources
                by_head = spikes.unflatten(-1, (gate.shape[-1], -1))
                return (by_head * gate.unsqueeze(-1)).flatten(-2)
            case nodes.Uncertainty():
                scores = sparsity.uncertainty(sources[0].expand(self.graph.steps, -1, -1, -1, -1))
                return self._affine(node, node.affine, scores, int(scores.max()))
            case nodes.Gather():
                return sparsity.gather(node, *sources)
        raise TypeError(f"{node.name}: cannot evaluate a {type(node).__name__}")

    def _magnitude(self, name: str) -> int:
        low, high = self.graph.bounds[name]
        return max(-low, high)

    def _kernel(self, node: nodes.Conv) -> tuple[Tensor, int]:
        """The weights in a type in which every partial sum is exact, and a bound on those sums."""
        largest_input = -(-self._magnitude(node.sources[0]) >> node.drop_bits)
        weights = np.abs(node.weight)
        bound = largest_input * int(weights.sum(axis=(1, 2, 3)).max())
        bound *= self.graph.steps if node.sum_steps else 1
        dtype = _exact_type(bound)
        # Operands of 8 bits also survive a process that lets float32 kernels use bfloat16.
        if dtype == torch.float32 and max(largest_input, weights.max()) > 256:
            dtype = torch.float64
        kernel = torch.tensor(node.weight, dtype=dtype)
        return kernel.contiguous(memory_format=torch.channels_last), bound

    def _conv(self, node: nodes.Conv, x: Tensor) -> Tensor:
        kernel, bound = self.kernels[node.name]
        x = _shifted(x, node.drop_bits).to(kernel.dtype) if node.drop_bits else x.to(kernel.dtype)
        padding = node.padding
        if node.pad_value is not None:
            fill = torch.tensor(node.pad_value, dtype=x.dtype)
            x = functional.pad(x - fill, (0, 0, padding[1], padding[1], padding[0], padding[0]))
            x, padding = x + fill, (0, 0)
        # With one input channel, unequal strides and one output column, oneDNN returns garbage.
        stride = node.stride if node.shape.width > 1 else (node.stride[0], node.stride[0])
        sums = functional.conv2d(_images(x), kernel, None, stride, padding, 1, node.groups)
        sums = _steps(sums[..., : node.shape.width], len(x))
        if node.sum_steps:
            sums = sums.sum(0, keepdim=True) * (self.graph.steps // len(sums))
        return self._affine(node, node.affine, sums, bound)

    def _sum_pool(self, node: nodes.SumPool, x: Tensor) -> Tensor:
        bound = self._magnitude(node.sources[0]) * prod(node.kernel)
        images = _images(x).to(_exact_type(bound))
        sums = functional.avg_pool2d(
            images, node.kernel, node.stride, node.padding, divisor_override=1
        )
        return self._affine(node, node.affine, _steps(sums, len(x)), bound)

    def _attention(self, node: nodes.Attention, *sources: Tensor) -> Tensor:
        q, k, v = (_by_head(spikes, node.heads) for spikes in sources)
        q = sparsity.pruned_rows(q, node.query_threshold, node.bundle)
        k = sparsity.pruned_rows(k, node.key_threshold, node.bundle)
        sums = q @ (k.mT @ v)
        if node.sum_steps:
            sums = sums.sum(0, keepdim=True) * (self.graph.steps // len(sums))
        return self._of_heads(node, sums)

    def _product(self, node: nodes.Product, *sources: Tensor) -> Tensor:
        spikes, numbers = (_by_head(source, node.heads) for source in sources)
        top = (1 << self.precision.stream_bits - 1) - 1
        numbers = _shifted((numbers + (1 << node.drop_bits >> 1)).clamp_(max=top), node.drop_bits)
        return self._of_heads(node, spikes @ (numbers if node.over_tokens else numbers.mT))

    def _of_heads(self, node: nodes.Attention | nodes.Product, sums: Tensor) -> Tensor:
        joined = sums.transpose(2, 3).flatten(-2).unflatten(2, node.shape[1:])
        return self._affine(node, node.affine, joined, max(map(abs, sum_bounds(self.graph, node))))

    def _neuron(self, node: nodes.Neuron, x: Tensor) -> Tensor:
        bits, decay_bits = self.precision.membrane_bits, self.precision.decay_bits
        # Factors of two cost a float no significant bits, so a decay of 1/2 stays in float32.
        decays, thresholds, resets = node.kinds.T
        ones = int(np.bitwise_or.reduce(decays))
        zeros = min((ones & -ones or 1).bit_length() - 1, decay_bits)
        x = x.to(_exact_type(max(int(decays.max()) >> zeros, 4) << bits))
        x = x.expand(self.graph.steps, -1, -1, -1, -1)
        decay, threshold, reset = (
            torch.tensor(each, dtype=x.dtype).squeeze()
            for each in (decays >> zeros, thresholds, resets)
        )
        multiplies, adds = bool((decay != 1).any()), resets.any()
        spikes = torch.empty(x.shape, dtype=torch.float32)
        u = torch.zeros(x.shape[1:], dtype=x.dtype)
        for step in range(self.graph.steps):
            self.saturations[node.name] += _saturate(u.add_(x[step]), bits)
            torch.ge(u, threshold, out=spikes[step])
            if step == self.graph.steps - 1:
                break
            fired = spikes[step].to(u.dtype)
            u = _shifted(u.mul_(decay) if multiplies else u, decay_bits - zeros)
            if not node.subtractive:
                u.addcmul_(u, fired, value=-1)
            if adds:
                u.addcmul_(fired, reset)
        return spikes

    def _leak(self, node: nodes.Leak, x: Tensor) -> Tensor:
        bits, bound = self.precision.stream_bits, self._magnitude(node.name)
        values = x.expand(self.graph.steps, -1, -1, -1, -1).to(torch.float64, copy=True)
        before = torch.zeros_like(values[0])
        for now in values:
            kept = _scaled(node.affine, before.clone(), bound)
            self.saturations[node.name] += _saturate(kept, bits) + _saturate(now.add_(kept), bits)
            before = now
        return values.to(self.stream_type)

    def _affine(self, node: nodes.Node, affine: nodes.Affine, sums: Tensor, bound: int) -> Tensor:
        return self._stream(node, _scaled(affine, sums, bound))

    def _stream(self, node: nodes.Node, x: Tensor) -> Tensor:
        clamped = _saturate(x, self.precision.stream_bits)
        self.saturations[node.name] += clamped * (_step_count(self.graph, node) // len(x))
        return x.to(self.stream_type)


def _scaled(affine: nodes.Affine, sums: Tensor, bound: int) -> Tensor:
    """The affine before it saturates. It may overwrite `sums`."""
    if bound * int(affine.multiplier.max()) < 1 << 52:
        gain = torch.from_numpy(np.ldexp(affine.multiplier.astype(np.float64), -affine.shift))
        scaled = sums.double().mul_(gain).floor_()
    else:
        scaled = sums.long() * torch.tensor(affine.multiplier) >> torch.tensor(affine.shift)
    return scaled.add_(torch.tensor(affine.bias, dtype=scaled.dtype))


def _exact_type(bound: int) -> torch.dtype:
    if bound <= 1 << 24:
        return torch.float32
    return torch.float64 if bound <= 1 << 53 else torch.int64


def _shifted(x: Tensor, bits: int) -> Tensor:
    return (x * 2.0**-bits).floor_() if x.is_floating_point() else x >> bits


def _saturate(x: Tensor, bits: int) -> int:
    """Clamp in place, and count the values that changed."""
    low, high = -(1 << bits - 1), (1 << bits - 1) - 1
    least, greatest = torch.aminmax(x)
    if low <= least.item() and greatest.item() <= high:
        return 0
    count = int(((x < low) | (x > high)).sum())
    x.clamp_(low, high)
    return count


def _by_head(x: Tensor, heads: int) -> Tensor:
    """Steps x samples x heads x tokens x channels."""
    return x.double().flatten(2, 3).unflatten(-1, (heads, -1)).transpose(2, 3)


def _images(x: Tensor) -> Tensor:
    return x.flatten(0, 1).permute(0, 3, 1, 2)


def _steps(images: Tensor, steps: int) -> Tensor:
    return images.permute(0, 2, 3, 1).contiguous().unflatten(0, (steps, -1))


def _from_array(x: NDArray[np.integer]) -> Tensor:
    dtype = np.float32 if x.itemsize <= 2 else np.float64
    return torch.from_numpy(x.transpose(1, 0, 3, 4, 2).astype(dtype, order="C"))


def _step_count(graph: Graph, node: nodes.Node) -> int:
    return 1 if isinstance(node, nodes.Conv) and node.sum_steps else graph.steps


def _empty(graph: Graph, node: nodes.Node, samples: int) -> NDArray[np.integer]:
    low, high = graph.bounds[node.name]
    dtype = np.min_scalar_type(high if low >= 0 else min(low, -high - 1))
    return np.empty((samples, _step_count(graph, node), *node.shape), dtype)


def _checked_input(graph: Graph, x: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """The input with a time axis, which has one step for a still image."""
    node = graph.nodes[0]
    assert isinstance(node, nodes.Input)
    expected = tuple(node.shape) if node.still else (graph.steps, *node.shape)
    if x.dtype != np.uint8 or x.shape[1:] != expected:
        axes = "channels, height, width" if node.still else "steps, channels, height, width"
        raise InputError(
            f"The input is {x.dtype} of shape {x.shape}. Give uint8 samples of shape {expected} "
            f"({axes})."
        )
    return x[:, None] if node.still else x
