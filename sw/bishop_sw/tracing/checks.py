"""Runs the network and its graph side by side, so that a wrong trace never passes."""

from typing import Any
from weakref import WeakValueDictionary

import torch
from torch import Tensor, nn

from bishop_hw.errors import InputError
from bishop_sw.models import LIF
from bishop_sw.models.traced import nodes
from bishop_sw.models.traced.dynamics import column, margins
from bishop_sw.models.traced.graph import FloatGraph, evaluate
from bishop_sw.models.traced.network import StoredNeurons
from bishop_sw.tracing.calls import leaves, mapped
from bishop_sw.tracing.firing import Call, Population
from bishop_sw.tracing.neurons import NEVER
from bishop_sw.tracing.views import SAMPLES
from bishop_sw.tracing.watcher import Function, Watcher

SPIKE_TOLERANCE = 0.005
"""The share of a layer's spikes, not of its sites, that may differ with no tie to explain it."""
NEAR_TIE = 1e-3
"""Of a channel's peak: a value this near a threshold may fall on either side by rounding."""
LOGIT_TOLERANCE = 1e-3
SCORE_TOLERANCE = 1e-3


def check_graph(
    graph: FloatGraph, x: Tensor, decisions: dict[nodes.Node, Tensor], logits: Tensor
) -> None:
    """From the input to the logits. Where a tie fell the other way, the network's is kept."""
    remedy = "Look for in-place changes to a shared tensor, or for state kept between calls."
    live: WeakValueDictionary[nodes.Node, Tensor] = WeakValueDictionary()

    def observe(node: nodes.Node, ours: Tensor) -> Tensor:
        theirs = (
            decisions[node].where(~decisions[node].isnan(), ours) if node in decisions else ours
        )
        if isinstance(node, nodes.Scores):
            if not (ours - theirs).abs().max() <= SCORE_TOLERANCE * theirs.abs().max().clamp(min=1):
                raise InputError(
                    f"The traced scores differ from the network's at '{node.name}'. {remedy}"
                )
        elif theirs is not ours and not torch.equal(theirs, ours):
            wrong = int(_unexplained(node, live[node.sources[0]], theirs).sum())
            if wrong > SPIKE_TOLERANCE * (spikes := int(theirs.count_nonzero())):
                raise InputError(
                    f"The traced graph differs from the network at '{node.name}', in {wrong} "
                    f"places, where the network has {spikes} spikes. {remedy}"
                )
        live[node] = theirs
        return theirs

    error = float((graph.run(x, observe) - logits).abs().max())
    if not error <= LOGIT_TOLERANCE * max(float(logits.abs().max()), 1e-3):
        raise InputError(
            f"The traced graph's logits differ from the network's by {error:.3g}. {remedy}"
        )


def _unexplained(node: nodes.Node, x: Tensor, theirs: Tensor) -> Tensor:
    slack = NEAR_TIE * x.abs().amax((0, 1, 3, 4), keepdim=True)
    if isinstance(node, nodes.Staircase):
        return (theirs < evaluate(node, 1, x - slack)) | (theirs > evaluate(node, 1, x + slack))
    assert isinstance(node, nodes.Spiking)
    above = margins(node.kinds, x.expand_as(theirs), theirs)
    return torch.where(theirs > 0, above < -slack, above > slack)


def check_neurons(network: nn.Module, batch: Tensor, calls: list[Call | None], steps: int) -> None:
    """Real samples may leave a layer silent. So each foreign neuron is also driven by noise."""
    stimulator = _Stimulator(network, calls, steps)
    if any(call and not _is_ours(call) for call in calls):
        stimulator.run(stimulator.fitted(batch))
    for population, (current, fired) in stimulator.trials.items():
        seen = ~fired.isnan()
        threshold = column(population.kinds, "threshold", current)
        above = margins(population.kinds, current, fired.nan_to_num())
        wrong = (above.abs() > NEAR_TIE * threshold.abs()) & ((above > 0) != (fired > 0))
        if population.layer.declared:  # on a round threshold, a tie at the first step is exact
            tie = (above[0] == 0) & (threshold * 64 % 1 == 0)
            wrong[0] |= tie & ((fired[0] > 0) == population.layer.strict)
        if count := int((wrong & seen).sum()):
            claim, remedy = (
                (
                    "the neuron that it is declared to be",
                    "Check the decay, threshold, comparison and reset of the declaration.",
                )
                if population.layer.declared
                else ("its settings say", "Look for state that is set or cleared from outside it.")
            )
            step = int((wrong & seen).flatten(1).any(1).nonzero()[0])
            raise InputError(
                f"{population.place} does not fire as {claim}. On test inputs, it differs in "
                f"{count} places where it has {int(fired.nansum())} spikes, first at step {step}. "
                f"{remedy}"
            )


def _is_ours(call: Call) -> bool:
    return call.population.kind in (LIF, StoredNeurons)


class _Stimulator(Watcher):
    """Runs the network again, so that state is handled as before, with other inputs to neurons."""

    def __init__(self, network: nn.Module, calls: list[Call | None], steps: int) -> None:
        super().__init__(network)
        self.trials: dict[Population, tuple[Tensor, Tensor]] = {}
        """What each population's node would get, and what the module fired."""
        self._inputs: dict[Population, Tensor] = {}
        self._calls, self._steps = iter(calls), steps
        self._random = torch.Generator().manual_seed(0)

    def on_neuron(self, module: nn.Module, forward: Function, *args: Any, **kwargs: Any) -> Any:
        call = next(self._calls, None)
        if call is None or _is_ours(call) or call.population.kinds[0].threshold > NEVER / 2:
            return forward(*args, **kwargs)
        if call.population not in self.trials:
            self._draw(call.population)
        given, index = leaves((args, kwargs), Tensor)[0], call.spikes.index
        stimulus = self._inputs[call.population].flatten()[index].to(given)
        args, kwargs = mapped((args, kwargs), Tensor, lambda x: stimulus if x is given else x)
        result = forward(*args, **kwargs)
        self.trials[call.population][1].view(-1)[index] = (
            (leaves(result, Tensor)[0] != 0).float().cpu()
        )
        return result

    def _draw(self, population: Population) -> None:
        """From -0.25 to 1.25 thresholds, in 32nds."""
        shape = (self._steps, SAMPLES, *population.node.shape)
        shares = torch.randint(-8, 41, shape, generator=self._random, dtype=torch.float32) / 32
        current = shares * column(population.kinds, "threshold", shares).abs().clamp(min=1e-3)
        bias, synapse = (
            each.float().view(-1, 1, 1) for each in (population.bias, population.synapse)
        )
        x = current - bias
        x[1:] -= synapse * x[:-1]
        self._inputs[population] = x
        self.trials[population] = current, torch.full_like(current, torch.nan)
