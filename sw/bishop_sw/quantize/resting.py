"""Keeps what a layer does where no spike reaches it.

Sparse spikes leave many windows empty, and all of those get the bias alone. If rounding moves that
across a level at which the neurons fire a step sooner or later, they all go wrong together.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from bishop_sw.graph import nodes
from bishop_sw.graph.nodes import Integers, Precision
from bishop_sw.models.traced import nodes as real
from bishop_sw.models.traced.dynamics import fire
from bishop_sw.models.traced.graph import FloatGraph

_NUDGES = np.array(sorted(range(-8, 9), key=abs))[:, None]


def with_resting_spikes(
    traced: FloatGraph, converted: Iterable[nodes.Node], precision: Precision
) -> tuple[nodes.Node, ...]:
    """Each bias moves by the fewest units with which empty windows fire as in `traced`."""
    made = {node.name: node for node in converted}
    for node in traced.nodes:
        match node:
            case real.Neuron(sources=(real.Conv(sources=(spikes,)) as source,)) if (
                spikes.ceiling and not isinstance(spikes, real.Input)
            ):
                conv, neuron = made[source.name], made[node.name]
                assert isinstance(conv, nodes.Conv) and isinstance(neuron, nodes.Neuron)
                inputs = source.bias.expand(traced.steps, -1)
                wanted = (fire([node.dynamics], inputs).cumsum(0) == 0).sum(0).numpy()
                top = (1 << precision.bias_bits - 1) - 1
                biases = (conv.affine.bias + _NUDGES).clip(-top, top)
                right = _silent_steps(neuron, biases, traced.steps, precision) == wanted
                bias = np.take_along_axis(biases, right.argmax(0)[None], 0)[0]
                made[conv.name] = replace(conv, affine=replace(conv.affine, bias=bias))
    return tuple(made.values())


def _silent_steps(neuron: nodes.Neuron, x: Integers, steps: int, precision: Precision) -> Integers:
    """Before the first spike, under the constant input `x`."""
    carry, count, silent = np.zeros_like(x), np.zeros_like(x), np.ones(x.shape, bool)
    for _ in range(steps):
        silent &= carry + x < neuron.threshold
        count += silent
        carry = (carry + x) * neuron.decay >> precision.decay_bits
    return count
