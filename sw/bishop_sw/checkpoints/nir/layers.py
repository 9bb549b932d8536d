"""NIR's nodes as those of a float graph. A vector may be a flattened map, which keeps its shape."""

from copy import copy
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bishop_hw.errors import InputError
from bishop_sw.checkpoints.nir.exporters import Euler
from bishop_sw.checkpoints.nir.files import Entry
from bishop_sw.data import Preprocessing
from bishop_sw.graph.check import window_shape
from bishop_sw.graph.nodes import Pair, Shape
from bishop_sw.models.traced import nodes
from bishop_sw.models.traced.dynamics import Dynamics
from bishop_sw.models.traced.graph import FloatGraph
from bishop_sw.models.traced.nodes import Node

_LARGEST_PLAIN_RESISTANCE = 100
"""An integrator with more was written for a step far below a second."""
_LARGEST_DILATION = 256
_ROUNDING = 1e-6
_ENDLESS_STEPS = 2.0**64
_LONGEST_VECTOR = 1 << 12
"""That a map becomes by an identity matrix."""


class _Unsupported(Exception):
    """The end of a sentence that begins with the node."""


class Layers:
    def __init__(
        self, rule: Preprocessing, steps: int, way: Euler, seconds: float | None, subtracts: bool
    ) -> None:
        self.steps, self.way, self.seconds, self.subtracts = steps, way, seconds, subtracts
        self.warnings: list[str] = []
        shape = Shape(*rule.shape[-3:])
        source = nodes.Input(name="#input", shape=shape, sources=(), still=rule.still, whole=False)
        self._nodes: list[Node] = [source]
        self._name = ""

    def graph(self, path: Path, entries: list[Entry]) -> FloatGraph:
        made, faults = {entries[0].name: self._nodes[0]}, []
        for entry in entries[1:]:
            self._name, sources = entry.name, [made.get(name) for name in entry.sources]
            try:
                if all(sources):
                    x = self._sum([*filter(None, sources)])
                    made[entry.name] = _READERS[entry.kind](self, entry.node, x)
            except _Unsupported as error:
                faults.append(f"{entry.name!r} ({entry.kind}) {error}.")
        if faults:
            raise InputError(
                f"{path} cannot be imported. {' '.join(faults)} See docs/guide/nir.md."
            )
        last = made[entries[-1].name]
        if last.shape[1:] != (1, 1):
            flattened = any(entry.kind == "Flatten" for entry in entries)
            if not flattened or prod(last.shape) > _LONGEST_VECTOR:
                raise InputError(
                    f"{path} ends in a map of {tuple(last.shape)}. Give a classifier, which has "
                    "one output for each class."
                )
            self._vector(last)
        if len(self._nodes) == 1:
            raise InputError(f"{path} has no layers. Export it again.")
        return FloatGraph(tuple(self._nodes), self.steps, {})

    def _add(self, kind: type[Node], *sources: Node, part: str = "", **settings: Any) -> Node:
        name = f"{self._name}#{part}" if part else self._name
        node = kind(name=name, sources=sources, **{"shape": sources[0].shape} | settings)
        self._nodes.append(node)
        return node

    def _sum(self, sources: list[Node]) -> Node:
        total, *others = sources
        for count, other in enumerate(others):
            if other.shape != total.shape and prod(other.shape) == prod(total.shape):
                total, other = (self._vector(x, f"flat{count}{x.shape[0]}") for x in (total, other))
            if other.shape != total.shape:
                raise _Unsupported(f"adds inputs of {tuple(total.shape)} and {tuple(other.shape)}")
            total = self._add(nodes.Add, total, other, part=f"sum{count or ''}")
        return total

    def _vector(self, x: Node, part: str = "flat") -> Node:
        """With a channel for each element."""
        if (size := prod(x.shape)) == x.shape.channels:
            return x
        if size > _LONGEST_VECTOR:
            raise _Unsupported(
                f"treats each of {size:,} elements of a map by itself, and the limit is "
                f"{_LONGEST_VECTOR:,}"
            )
        weight = torch.eye(size).view(size, *x.shape)
        settings = {"shape": Shape(size, 1, 1), "weight": weight, "bias": torch.zeros(size)}
        return self._add(nodes.Conv, x, part=part, **settings)

    def _suited(self, node: Any, x: Node) -> Node:
        """A flattened map is a true vector for a node whose parameters vary within a channel."""
        size, channels = prod(x.shape), x.shape.channels
        arrays = (each for each in vars(node).values() if np.shape(each) == (size,))
        varies = any(np.ptp(each.reshape(channels, -1), axis=1).any() for each in arrays)
        return self._vector(x) if varies else x

    def _scaled(self, x: Node, gain: Tensor, bias: Tensor | float = 0.0, part: str = "") -> Node:
        gain, bias = (torch.zeros(x.shape.channels, dtype=torch.float64) + v for v in (gain, bias))
        if torch.allclose(gain, gain.new_ones(1), rtol=1e-6) and not bias.any():
            return x
        return self._add(nodes.SumPool, x, part=part, gain=gain, bias=bias)

    def unchanged(self, node: Any, x: Node) -> Node:
        return x

    def delay(self, node: Any, x: Node) -> Node:
        if np.any(node.delay):
            raise _Unsupported("delays its input, which is not supported")
        return x

    def scale(self, node: Any, x: Node) -> Node:
        x = self._suited(node, x)
        return self._scaled(x, _by_channel(node, "scale", x))

    def affine(self, node: Any, x: Node) -> Node:
        weight = _real(node.weight)
        if prod(weight.shape[:-2]) != 1 or weight.shape[-1] != prod(x.shape):
            raise _Unsupported(
                f"has weights of {tuple(weight.shape)}, and is not one matrix over all "
                f"{prod(x.shape)} of its inputs"
            )
        return self._conv(node, x, weight.reshape(-1, *x.shape), (1, 1), (0, 0), 1)

    def conv(self, node: Any, x: Node) -> Node:
        weight, groups = _real(node.weight), int(node.groups)
        axes = weight.ndim - 2
        weight = weight if axes == 2 else weight.unsqueeze(2)
        down, right = _pair(node.dilation, axes, 1)
        if weight.shape[1] * groups != x.shape.channels or len(weight) % groups:
            raise _Unsupported(
                f"has weights of {tuple(weight.shape)} for {x.shape.channels} channels"
            )
        if axes == 1 and x.shape.height > 1:
            raise _Unsupported("slides over the flattened rows of a map. Use Conv2d")
        if not 0 < min(down, right) <= max(down, right) <= _LARGEST_DILATION:
            raise _Unsupported(f"has a dilation outside 1 to {_LARGEST_DILATION}")
        height, width = (weight.shape[2] - 1) * down + 1, (weight.shape[3] - 1) * right + 1
        taps = weight.new_zeros(*weight.shape[:2], height, width)
        taps[..., ::down, ::right] = weight
        if not isinstance(node.padding, str):
            padding = _pair(node.padding, axes, 0)
        elif node.padding == "same":  # an even kernel gets an empty tap, which makes it odd
            taps = functional.pad(taps, (1 - width % 2, 0, 1 - height % 2, 0))
            padding = height // 2, width // 2
        else:
            padding = 0, 0
        return self._conv(node, x, taps, _pair(node.stride, axes, 1), padding, groups)

    def _conv(
        self, node: Any, x: Node, weight: Tensor, stride: Pair, padding: Pair, groups: int
    ) -> Node:
        bias = weight.new_zeros(len(weight)) + _real(getattr(node, "bias", 0)).flatten()
        shape = _windowed(x, len(weight), (weight.shape[2], weight.shape[3]), stride, padding)
        window: dict[str, Any] = {"stride": stride, "padding": padding, "groups": groups}
        return self._add(nodes.Conv, x, shape=shape, weight=weight, bias=bias, **window)

    def pool(self, node: Any, x: Node) -> Node:
        kernel, stride, padding = (
            _pair(getattr(node, n)) for n in ("kernel_size", "stride", "padding")
        )
        ones = torch.ones(x.shape.channels, dtype=torch.float64)
        return self._add(
            nodes.SumPool,
            x,
            shape=_windowed(x, x.shape.channels, kernel, stride, padding),
            gain=ones / prod(kernel) if type(node).__name__ == "AvgPool2d" else ones,
            bias=0 * ones,
            kernel=kernel,
            stride=stride,
            padding=padding,
        )

    def threshold(self, node: Any, x: Node) -> Node:
        x = self._suited(node, x)
        levels = _by_channel(node, "threshold", x)
        levels, strict = _comparison(node, levels, True)
        x = self._scaled(x, torch.ones(1), levels[0] - levels, part="level")
        return self._add(nodes.Staircase, x, edges=(float(levels[0]),), strict=(strict,))

    def neuron(self, node: Any, x: Node) -> Node:
        """Any of I, IF, LI, LIF, CubaLI and CubaLIF. The membrane is measured from its start."""
        x, way, fires = self._suited(node, x), self.way, hasattr(node, "v_threshold")
        node = _without_infinities(node, self.seconds)
        gain = _by_channel(node, "r", x)
        if hasattr(node, "v_leak"):
            share = self._share(node, "tau" if hasattr(node, "tau") else "tau_mem", x)
            gain, decay = gain * way.membrane_gain(share, fires), way.decay(share)
            start = _by_channel(node, "v_leak", x)
        else:
            gain, decay = gain * self._integrator_step(gain), torch.ones_like(gain)
            start = _by_channel(node, "v_reset", x) if fires and way.starts_at_reset else 0 * gain
        if hasattr(node, "tau_syn"):
            share = self._share(node, "tau_syn", x)
            gain = gain * way.current_gain(share) * _by_channel(node, "w_in", x)
        x = self._scaled(x, gain, part="input")
        if hasattr(node, "tau_syn"):
            x = self._add(nodes.Leak, x, part="current", decay=way.decay(share))
        if fires:
            return self._firing(node, x, decay, start)
        return self._scaled(self._add(nodes.Leak, x, decay=decay), torch.ones(1), start, "rest")

    def _firing(self, node: Any, x: Node, decay: Tensor, start: Tensor) -> Node:
        threshold, reset = (_by_channel(node, name, x) for name in ("v_threshold", "v_reset"))
        threshold, strict = _comparison(node, threshold, self.way.strict)
        if not self.subtracts:
            reset = decay * (reset - start)
        else:
            reset = (reset - threshold) * (1 if self.way.subtracts_after_decay else decay)
        kinds = tuple(
            Dynamics(decay=d, threshold=t, reset=r, strict=strict, subtractive=self.subtracts)
            for d, t, r in torch.stack([decay, threshold - start, reset], 1).tolist()
        )
        if len(set(kinds)) == 1:
            return self._add(nodes.Neuron, x, dynamics=kinds[0])
        return self._add(nodes.VariedNeuron, x, dynamics=kinds)

    def _share(self, node: Any, name: str, x: Node) -> Tensor:
        """Of a time constant, that one step takes."""
        tau = _by_channel(node, name, x)
        if self.seconds is None:
            raise InputError(
                f"{self._name!r} has a time constant of {float(tau.min()):.3g} s, and NIR does not "
                "say how long a step is. Give --step-seconds, or the --exporter that wrote it."
            )
        share = self.seconds / tau
        if tau.min() <= 0 or self.way.decay(share).min() < -_ROUNDING:
            raise _Unsupported(
                f"has a {name} of {float(tau.min()):.3g} s, below the step of {self.seconds:.3g} "
                "s. Give the --step-seconds that it was exported for"
            )
        return share.where((share - 1).abs() > _ROUNDING, 1.0)

    def _integrator_step(self, resistance: Tensor) -> float:
        """Sinabs and snnTorch write r = 1 for a membrane that adds its input, whatever the step."""
        if (resistance == 1).all():
            note = "Integrators with r = 1 add their input at each step, whatever its length."
            if self.seconds not in (None, 1) and note not in self.warnings:
                self.warnings.append(note)
            return 1.0
        if self.seconds is None and resistance.max() > _LARGEST_PLAIN_RESISTANCE:
            raise InputError(
                f"{self._name!r} has r = {float(resistance.max()):.3g}, and NIR does not say how "
                "long a step is. Give --step-seconds, which is often 1 / r."
            )
        return self.seconds or 1.0


_READERS = {
    **dict.fromkeys(("Input", "Output", "Flatten"), Layers.unchanged),
    **dict.fromkeys(("Affine", "Linear"), Layers.affine),
    **dict.fromkeys(("Conv1d", "Conv2d"), Layers.conv),
    **dict.fromkeys(("SumPool2d", "AvgPool2d"), Layers.pool),
    **dict.fromkeys(("I", "IF", "LI", "LIF", "CubaLI", "CubaLIF"), Layers.neuron),
    "Delay": Layers.delay,
    "Scale": Layers.scale,
    "Threshold": Layers.threshold,
}


def _real(values: Any) -> Tensor:
    tensor = torch.tensor(np.asarray(values, np.float64))
    if not tensor.float().isfinite().all():
        raise _Unsupported("has NaN or infinite parameters")
    return tensor


def _by_channel(node: Any, name: str, x: Node) -> Tensor:
    values, channels = _real(getattr(node, name)), x.shape.channels
    if values.numel() not in (1, channels, prod(x.shape)):
        raise _Unsupported(f"has {values.numel()} of {name} for inputs of {tuple(x.shape)}")
    rows = values.reshape(min(channels, values.numel()), -1).expand(channels, -1)
    if (rows != rows[:, :1]).any():
        raise _Unsupported(f"has a {name} that varies within a channel")
    return rows[:, 0].clone()


def _without_infinities(node: Any, seconds: float | None) -> Any:
    """snnTorch writes `beta = 1` as an infinite `tau` and `r`, whose ratio is still the step."""
    node = copy(node)
    for time, gain in ("tau", "r"), ("tau_mem", "r"), ("tau_syn", "w_in"):
        if seconds and hasattr(node, time):
            endless = np.isposinf(getattr(node, time)) & np.isposinf(getattr(node, gain))
            for name, value in (time, _ENDLESS_STEPS * seconds), (gain, _ENDLESS_STEPS):
                setattr(node, name, np.where(endless, value, np.float64(getattr(node, name))))
    return node


def _comparison(node: Any, threshold: Tensor, strict: bool) -> tuple[Tensor, bool]:
    """Undoes what our writer does to a threshold that need only be reached."""
    if "lowered_by" not in node.metadata:
        return threshold, strict
    return threshold + _real(node.metadata["lowered_by"]), False


def _pair(sizes: Any, axes: int = 2, of_rows: int = 0) -> Pair:
    values = np.ravel(sizes)
    return int(values[0]) if axes == 2 else of_rows, int(values[-1])


def _windowed(x: Node, channels: int, kernel: Pair, stride: Pair, padding: Pair) -> Shape:
    if min(*kernel, *stride) > 0 <= min(padding):
        shape = window_shape(x.shape, channels, kernel, stride, padding)
        if min(shape) > 0:
            return shape
    raise _Unsupported(f"has a window that does not fit its input of {tuple(x.shape)}")
