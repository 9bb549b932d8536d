"""Runs a network once and records its torch calls as a float graph.

Unlike symbolic tracing, a real run follows Python's loops and shape tests, and sees the weights
that a layer really uses. Neuron modules are the only leaves.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from bishop_hw.errors import BishopError, InputError
from bishop_sw.graph.nodes import Shape
from bishop_sw.models import Model
from bishop_sw.models.activity import clear_state, is_neuron
from bishop_sw.tracing import calls
from bishop_sw.tracing.arithmetic import multiply
from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.float_graph import FloatGraph, Input, Node
from bishop_sw.tracing.neurons import read_neuron
from bishop_sw.tracing.values import Value, as_view, constant
from bishop_sw.tracing.views import SAMPLES, View, frame_index

SPIKE_TOLERANCE = 0.005
"""The share of a layer's spikes that float rounding may flip between the network and its graph."""
LOGIT_TOLERANCE = 1e-3
SCORE_TOLERANCE = 1e-3


def trace(model: Model, x: NDArray[np.uint8]) -> FloatGraph:
    """The graph of `model`, checked against the network itself on the first two samples of `x`."""
    shape = model.preprocessing.shape
    if x.dtype != np.uint8 or x.shape[1:] != shape or not len(x):
        raise InputError(
            f"The samples are {x.dtype} of shape {x.shape}. "
            f"Give one or more uint8 samples of shape {shape}."
        )
    model.pruning.require_compilable()
    x = x[np.arange(SAMPLES) % len(x)]
    like = next(model.network.parameters(), torch.zeros(()))
    batch = model.preprocessing.normalise(x).to(like.device, like.dtype)
    tracer = _Tracer(model, batch)
    with _evaluating(model.network), tracer.watching(model.network):
        try:
            logits = model.network(batch)
        except BishopError:
            raise
        except (RuntimeError, ValueError, IndexError) as error:
            raise InputError(
                f"{tracer.place()} fails on a batch of shape {tuple(batch.shape)}: {error} "
                "Check the preprocessing's channels and size."
            ) from error
    graph = tracer.finish(logits)
    _compare(graph, x, tracer.spikes, tracer.scores, logits)
    return graph


@contextmanager
def _evaluating(network: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in network.modules()}
    clear_state(network.eval())
    try:
        with torch.no_grad():
            yield
    finally:
        clear_state(network)
        for module, training in modes.items():
            module.training = training


@dataclass
class _Loop:
    """The calls so far of a neuron that takes one step at a time."""

    first: View
    steps: int = 0
    place: str = ""


class _Tracer(TorchFunctionMode):
    """Knows each tensor that depends on the input as a `Value`, or as the error that it would be.

    An error is raised only if the logits depend on it, so a network may compute what else it likes.
    """

    def __init__(self, model: Model, batch: Tensor) -> None:
        super().__init__()
        preprocessing = model.preprocessing
        still, shape = preprocessing.still, preprocessing.shape
        source = Input(name="input", shape=Shape(*shape[-3:]), sources=(), still=still)
        self.graph = Builder(source, None if still else shape[0])
        self.graph.name = "input.normalise"
        mean, std = (torch.tensor(each, dtype=torch.float64) for each in preprocessing.as_pixels())
        counts = preprocessing.kind == "events"
        node = source if counts else self.graph.scale(source, 1 / (255 * std), -mean / std)
        frames = torch.arange(SAMPLES * (self.graph.steps or 1), dtype=torch.int32)
        index = frame_index(frames if still else frames.view(-1, SAMPLES).T, node)
        index = index.reshape(batch.shape)

        self.values = WeakIdKeyDictionary()
        self.values[batch] = View(node, index)
        self.spikes: dict[Node, dict[int, Tensor]] = defaultdict(dict)
        """What the network's own neurons gave at each step; -1 where it computed nothing."""
        self.scores: dict[Node, Tensor] = {}
        """What the network's own selectors ranked tokens by."""
        self._neurons: dict[str, Node] = {}
        self._loops: dict[nn.Module, _Loop] = {}
        self._stack: list[tuple[str, nn.Module]] = []
        self._open_neurons = 0

    @contextmanager
    def watching(self, network: nn.Module) -> Iterator[None]:
        with ExitStack() as hooks:
            for path, module in network.named_modules():
                if isinstance(module, torch.jit.ScriptModule):
                    raise InputError(
                        f"'{path}' is TorchScript, which cannot be traced. Give the plain module."
                    )
                hooks.enter_context(module.register_forward_pre_hook(partial(self._enter, path)))
                hooks.enter_context(module.register_forward_hook(self._leave, with_kwargs=True))
            with self:
                yield

    def place(self) -> str:
        path, module = self._stack[-1] if self._stack else ("", None)
        kind = type(module).__name__
        return f"'{path}' ({kind})" if path else f"The network ({kind})"

    def finish(self, logits: object) -> FloatGraph:
        value = self.values.get(logits) if isinstance(logits, Tensor) else None
        if isinstance(value, InputError):
            raise value
        if value is None:
            raise InputError(
                f"The network returns a {type(logits).__name__} that torch's operations did not "
                "compute from the input. Return one tensor of batch x classes."
            )
        place = "The network's result"
        try:
            view = as_view(self.graph, value)
            for loop in self._loops.values():
                place = loop.place
                self.graph.agree_on_steps(loop.steps)
        except UnsupportedError as error:
            raise InputError(f"{place} {error}. See docs/own-model.md.") from None
        classes = view.node.shape.channels
        expected = torch.arange(SAMPLES * classes, dtype=torch.int32).view(SAMPLES, classes)
        timed = view.timed and self.graph.steps != 1
        if timed or view.node.shape[1:] != (1, 1) or not torch.equal(view.index, expected):
            raise InputError(
                f"The network's result, of shape {tuple(view.index.shape)}, is not batch x classes "
                "taken over all steps and tokens. End with a mean or sum over both."
            )
        return self.graph.finish(view.node, self._neurons)

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if self._open_neurons:
            return result
        traced = [self.values[x] for x in calls.leaves((args, kwargs), Tensor) if x in self.values]
        name = calls.name_of(func)
        if not traced or name in calls.SHAPE_ONLY:
            return result
        if name in calls.READS_VALUES:
            raise self._refusal(name, "reads values into Python, where they cannot be traced")
        outputs = calls.leaves(args[0] if name == "setitem" else result, Tensor)
        if not outputs:
            return result
        outcome: Any = next((value for value in traced if isinstance(value, InputError)), None)
        if outcome is None:
            self.graph.name = self._node_name(name)
            args, kwargs = calls.mapped((args, kwargs), Tensor, lambda x: self.values.get(x, x))
            try:
                outcome = calls.apply(self.graph, func, args, kwargs, result)
            except UnsupportedError as error:
                outcome = self._refusal(name, str(error))
            if name in ("uncertainty", "linear_score") and isinstance(outcome, View):
                self.scores[outcome.node] = result.cpu()[None]
        for position, tensor in enumerate(outputs if outcome is not None else ()):
            self.values[tensor] = outcome[position] if isinstance(outcome, list) else outcome
        return result

    def _node_name(self, operation: str) -> str:
        """A layer's path; or in a module that has layers, its path and the operation."""
        path, module = self._stack[-1]
        is_layer = path and all(name == "parametrizations" for name, _ in module.named_children())
        return path if is_layer else f"{path}.{operation}".lstrip(".")

    def _refusal(self, operation: str, cause: str) -> InputError:
        line = ""
        frame = inspect.currentframe()
        libraries = (str(Path(torch.__file__).parent), str(Path(__file__).parent))
        while frame and frame.f_code.co_filename.startswith(libraries):
            frame = frame.f_back
        if frame:
            line = f", at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}"
        return InputError(
            f"{self.place()}{line}: {operation} {cause}. See docs/own-model.md for what compiles."
        )

    def _enter(self, path: str, module: nn.Module, args: object) -> None:
        self._stack.append((path, module))
        self._open_neurons += is_neuron(module)

    def _leave(self, module: nn.Module, args: Any, kwargs: Any, result: Any) -> None:
        if is_neuron(module):
            spikes, *state = calls.leaves(result, Tensor)
            value = self.values.get(calls.leaves((args, kwargs), Tensor)[0])
            if isinstance(value, Value):
                try:
                    value = self._neuron(module, value, spikes)
                except UnsupportedError as error:
                    value = self._refusal("the neuron", str(error))
            if value is not None:
                self.values[spikes] = value
                for membrane in state:
                    self.values[membrane] = self._refusal(
                        "the membrane", "is read; only spikes can be"
                    )
            self._open_neurons -= 1
        self._stack.pop()

    def _neuron(self, module: nn.Module, value: Value, spikes: Tensor) -> Value:
        layer, path = read_neuron(module), self._stack[-1][0]
        self.graph.name = path
        x = as_view(self.graph, multiply(self.graph, value, layer.input_gain))
        if x.averaged:
            raise UnsupportedError("follows the mean over time, where only linear layers can")
        if layer.single_step:
            loop = self._loops.setdefault(module, _Loop(x, place=self.place()))
            first, steps = loop.first, [loop.steps]
            loop.steps += 1
        else:
            steps = list(range(layer.merged_steps or len(x.index)))
            self.graph.agree_on_steps(len(steps))
            first = x.moved(x.index.reshape(len(steps), -1)[0])
        start = first.index.reshape(1, -1)
        index = start + x.step_size * torch.tensor(steps, dtype=torch.int32)[:, None]
        expected = index if x.timed else start.expand_as(index)
        in_order = start.max() < x.step_size and torch.equal(x.index.flatten(), expected.flatten())
        if first.node is not x.node or not in_order:
            raise UnsupportedError(
                "does not get the steps of one tensor in order, so its membranes mix samples, "
                "tokens or layers"
            )
        node = self._neurons[path] = self.graph.neuron(x.node, layer.dynamics)
        fired = (spikes.cpu() != 0).reshape(len(steps), -1).to(torch.int8)
        for step, values in zip(steps, fired, strict=True):
            unseen = torch.full((x.step_size,), -1, dtype=torch.int8)
            self.spikes[node].setdefault(step, unseen)[start[0]] = values
        return multiply(
            self.graph, View(node, index.view(x.index.shape)), constant(layer.output_gain)
        )


def _compare(
    graph: FloatGraph,
    x: NDArray[np.uint8],
    spikes: dict[Node, dict[int, Tensor]],
    scores: dict[Node, Tensor],
    logits: Tensor,
) -> None:
    """Each layer gets the network's own spikes and scores, so that no near tie can grow."""
    remedy = "Look for in-place changes to a shared tensor, hooks, or state kept between calls."

    def observe(node: Node, ours: Tensor) -> Tensor | None:
        if node in scores:
            peak = max(float(scores[node].abs().max()), 1)
            if not (ours - scores[node]).abs().max() <= SCORE_TOLERANCE * peak:
                raise InputError(
                    f"The traced scores differ from the network's at '{node.name}'. {remedy}"
                )
            return scores[node]
        if node not in spikes:
            return None
        theirs = torch.stack(list(spikes[node].values())).view(ours.shape).to(ours)
        theirs = torch.where(theirs < 0, ours, theirs)
        flipped = int((theirs != ours).sum())
        if flipped > max(1, SPIKE_TOLERANCE * ours.numel()):
            raise InputError(
                f"The traced graph differs from the network at '{node.name}', in {flipped} of "
                f"{ours.numel()} spikes. {remedy}"
            )
        return theirs

    ours, theirs = graph.run(torch.tensor(x, dtype=torch.float32), observe), logits.cpu().float()
    error = float((ours - theirs).abs().max())
    if not error <= LOGIT_TOLERANCE * max(float(theirs.abs().max()), 1e-3):
        raise InputError(
            f"The traced graph's logits differ from the network's by {error:.3g}. {remedy}"
        )
