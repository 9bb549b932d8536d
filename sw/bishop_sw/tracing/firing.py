"""The calls of neuron modules, as nodes."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bishop_hw.errors import InputError
from bishop_sw.models.traced.dynamics import Dynamics
from bishop_sw.models.traced.nodes import Leak, Node
from bishop_sw.tracing.builder import Builder, UnsupportedError, per_channel
from bishop_sw.tracing.neurons import NeuronLayer, Number
from bishop_sw.tracing.operations.arithmetic import add, multiply
from bishop_sw.tracing.values import Value, as_view, constant
from bishop_sw.tracing.views import SAMPLES, View, channel_values


@dataclass(eq=False)
class Population:
    """The neurons of one module, through one call or a call for each step.

    `node` has `kinds` of dynamics, and gets `leak(synapse, input) + bias`.
    """

    place: str
    kind: type
    layer: NeuronLayer
    first: View
    """The input at the first step."""
    synapse: Tensor
    bias: Tensor
    kinds: list[Dynamics]
    current: Node
    node: Node
    steps: int = 0


@dataclass(frozen=True)
class Call:
    graph: Builder
    population: Population
    spikes: View

    def output(self) -> Value:
        return multiply(self.graph, self.spikes, self.population.layer.output_gain)

    def membrane(self, axes: int) -> Value:
        """At this call's steps, or at its last if that takes fewer `axes`."""
        graph, layer, index = self.graph, self.population.layer, self.spikes.index
        if layer.shown is None:
            raise UnsupportedError(
                "is read, and spikes reset it. Read the spikes, or a neuron that never resets"
            )
        decays = [kind.decay for kind in self.population.kinds]
        current = self.population.current
        node = graph.make(
            Leak, current, decay=per_channel(current, torch.tensor(decays, dtype=torch.float64))
        )
        gain, offset = layer.shown
        view = View(node, index if axes == index.ndim else index[-1])
        return add(graph, multiply(graph, view, gain), layer.start * gain + offset)


class Populations:
    def __init__(self, graph: Builder) -> None:
        self.graph = graph
        self._loops: dict[nn.Module, Population] = {}

    def call(self, module: nn.Module, place: str, layer: NeuronLayer, value: Value) -> Call:
        x = as_view(self.graph, value)
        if x.averaged:
            raise UnsupportedError("follows the mean over time, where only linear layers can")
        if layer.declared:
            steps = x.steps()
            single_step = bool(steps.min() == steps.max())
            first = x.index[steps == steps.min()]
        else:
            single_step = layer.single_step
            count = 1 if single_step else layer.merged_steps or len(x.index)
            steps = torch.arange(count, dtype=torch.int32).repeat_interleave(
                x.index.numel() // count
            )
            steps, first = steps.view(x.index.shape), x.index.reshape(count, -1)[0]
        population = self._loops.get(module) if single_step else None
        done = population.steps if population else 0
        steps = steps - steps.min() + done
        start = population.first if population else x.moved(first)
        _require_steps_in_order(x, start, steps, layer.declared and not single_step)
        if not single_step:
            self.graph.agree_on_steps(int(steps.max()) + 1)
        population = population or self._population(place, type(module), layer, x, start)
        if single_step:
            self._loops[module] = population
        population.steps = int(steps.max()) + 1
        index = x.index if x.timed else x.index + steps * x.step_size
        return Call(self.graph, population, View(population.node, index))

    def require_all_steps(self) -> None:
        for population in self._loops.values():
            try:
                self.graph.agree_on_steps(population.steps)
            except UnsupportedError as error:
                raise InputError(
                    f"{population.place} {error}. See docs/guide/own-model.md."
                ) from None

    def _population(
        self, place: str, kind: type, layer: NeuronLayer, x: View, first: View
    ) -> Population:
        def of_channels(name: str, values: Number) -> Tensor:
            return channel_values(x, constant(values), name)

        decay, threshold, reset, start, synapse = (
            of_channels(name, getattr(layer, name))
            for name in ("decay", "threshold", "reset", "start", "synapse")
        )
        if ((decay < 0) | (decay > 1)).any():
            raise UnsupportedError("has a decay outside 0 to 1")
        # Measured from where it starts, the membrane starts at zero and leaks towards a bias.
        bias = (decay - 1) * start
        reset = reset if layer.subtractive else reset - decay * start
        table = torch.stack(torch.broadcast_tensors(decay, threshold - start, reset), -1)
        kinds = [
            Dynamics(
                decay=d, threshold=t, reset=r, strict=layer.strict, subtractive=layer.subtractive
            )
            for d, t, r in table.view(-1, 3).tolist()
        ]
        source = x.node
        if synapse.any():
            source = self.graph.make(Leak, source, decay=per_channel(source, synapse))
        current = self.graph.scale(source, 1.0, bias)
        node = self.graph.neuron(current, kinds)
        return Population(place, kind, layer, first, synapse, bias, kinds, current, node)


def _require_steps_in_order(x: View, first: View, steps: Tensor, any_layout: bool) -> None:
    """Each membrane must follow one element of one sample through the steps."""
    places = x.index - steps * x.step_size * x.timed
    if first.node is not x.node:
        raise UnsupportedError(
            "gets its steps from different layers, so its membranes mix layers. Give each use a "
            "neuron of its own, and every step the same weights"
        )
    rows = x.moved(places.reshape(-1, len(first.index)))
    if first.index.max() < x.step_size and (any_layout or (rows.index == first.index).all()):
        return
    if (rows.frame % SAMPLES).diff(dim=0).any():
        raise UnsupportedError(
            "takes the samples of a batch for steps, so its membranes mix samples. Give it the "
            "steps on an axis of their own, as (T, B, ...), or use bishop.LIF on (T*B, ...)"
        )
    if rows.channel.diff(dim=0).any():
        raise UnsupportedError(
            "takes channels for steps, and the hardware gives a layer the same weights at each "
            "step. Run that encoder beforehand, and give its spikes as frames of events"
        )
    raise UnsupportedError(
        "does not get the steps of one tensor in order, so its membranes mix samples, tokens or "
        "layers. Check its step mode"
    )
