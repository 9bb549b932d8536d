"""Our neurons, SpikingJelly's and snnTorch's, in one form. Neither package is imported."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from bishop_sw.models import LIF
from bishop_sw.models.activity import is_neuron, origin
from bishop_sw.models.declared import declared_neuron
from bishop_sw.models.levels import Levels
from bishop_sw.models.traced.dynamics import column
from bishop_sw.models.traced.network import StoredNeurons
from bishop_sw.tracing.builder import UnsupportedError
from bishop_sw.tracing.values import constant

Number = Tensor | float
"""Broadcasts with the neuron's input."""

NEVER = 1e6
"""A threshold this high is how networks switch firing off."""
_DECLARE = "If it fires as a known neuron does, say so with bishop.declare_neuron"
_HARMLESS_OVERRIDES = {"extra_repr", "supported_backends"}
_SPIKINGJELLY = {
    "IFNode": "IFNode",
    "LIFNode": "LIFNode",
    "ParametricLIFNode": "ParametricLIFNode",
    "MultiStepIFNode": "IFNode",
    "MultiStepLIFNode": "LIFNode",
    "MultiStepParametricLIFNode": "ParametricLIFNode",
}


@dataclass(frozen=True, kw_only=True)
class NeuronLayer:
    """The fields of `Dynamics`, for a membrane that takes its input unscaled."""

    decay: Number
    threshold: Number
    strict: bool = False
    reset: Number = 0.0
    subtractive: bool = False
    start: Number = 0.0
    """The membrane before the first step."""
    synapse: Number = 0.0
    """The decay of a current between the input and the membrane."""
    output_gain: Number = 1.0
    shown: tuple[Number, Number] | None = None
    """If nothing resets the membrane, the gain and offset with which the module shows it."""
    single_step: bool = False
    """One call is one step. Otherwise the first axis runs over time."""
    merged_steps: int | None = None
    """The number of steps, if the first axis holds the samples too."""
    declared: bool = False
    """By its owner, so any layout may be its own."""


def is_opaque(module: nn.Module) -> bool:
    """Whether it is a neuron with a membrane, which is read from its settings and not traced."""
    return is_neuron(module) and not isinstance(module, Levels)


def read_neuron(module: nn.Module, x: Tensor, state: list[Tensor]) -> NeuronLayer:
    """Just before a call on `x`, and any `state` that is passed with it."""
    if (like := declared_neuron(module)) is not None:
        return replace(read_neuron(like, x, []), declared=True, shown=None)
    for kind in type(module).__mro__:
        package, name = origin(kind)
        if kind is LIF:
            return _ours(module)
        if kind is StoredNeurons:
            return _stored(module)
        if package == "spikingjelly" and name in _SPIKINGJELLY:
            return _spikingjelly(module, name, x)
        if package == "snntorch" and name in ("Leaky", "Synaptic", "Lapicque"):
            return _snntorch(module, name, x, state)
        if package == "snntorch" and name in ("RLeaky", "RSynaptic", "SLSTM", "SConv2dLSTM"):
            raise UnsupportedError(
                "is recurrent, and the hardware runs each layer over all steps before the next. "
                "Train it without the feedback, as Leaky or Synaptic"
            )
        if package in ("spikingjelly", "snntorch"):
            break
        for method in sorted(vars(kind).keys() - _HARMLESS_OVERRIDES):
            if not method.startswith("__") and hasattr(kind.__base__, method):
                raise UnsupportedError(
                    f"overrides {method}, so its dynamics are unknown. {_DECLARE}"
                )
    raise UnsupportedError(
        "is not a known neuron: LIF; SpikingJelly's IFNode, LIFNode and ParametricLIFNode; "
        f"or snnTorch's Leaky, Synaptic and Lapicque. {_DECLARE}"
    )


def membranes_of(module: nn.Module, returned: list[Tensor]) -> list[Tensor]:
    """Those that a call left, of its last step or of all."""
    kept = (getattr(module, name, None) for name in ("v", "v_seq", "mem"))
    return [*returned[-1:], *(each for each in kept if isinstance(each, Tensor))]


def _ours(lif: Any) -> NeuronLayer:
    threshold, subtracts = lif.threshold / lif.input_gain, lif.reset == "subtract"
    return NeuronLayer(
        decay=lif.decay,
        threshold=threshold,
        strict=lif.compare == ">",
        reset=-lif.decay * threshold * subtracts,  # right after the spike, so it decays too
        subtractive=subtracts,
        merged_steps=lif.time_steps,
    )


def _stored(neurons: Any) -> NeuronLayer:
    kinds, like = neurons.kinds, torch.zeros((), dtype=torch.float64)
    return NeuronLayer(
        decay=column(kinds, "decay", like),
        threshold=column(kinds, "threshold", like),
        strict=kinds[0].strict,
        reset=column(kinds, "reset", like),
        subtractive=kinds[0].subtractive,
    )


def _spikingjelly(node: Any, name: str, x: Tensor) -> NeuronLayer:
    if not getattr(node.surrogate_function, "spiking", True):
        raise UnsupportedError("has a surrogate with spiking=False, which emits no spikes")
    leak: Number = 0.0
    if _SPIKINGJELLY[name] == "LIFNode":
        leak = 1 / constant(node.tau)
    elif _SPIKINGJELLY[name] == "ParametricLIFNode":
        leak = constant(node.w).sigmoid()
    decays_input = _SPIKINGJELLY[name] != "IFNode" and getattr(node, "decay_input", True)
    # The membrane leaks towards v_reset, so that is its zero.
    gain, rest = leak if decays_input else 1.0, node.v_reset or 0.0
    top = constant(torch.as_tensor(node.v_threshold, dtype=torch.float64).clamp(max=NEVER))
    threshold, subtracts = (top - rest) / gain, node.v_reset is None
    multi_step = name.startswith("MultiStep") or getattr(node, "step_mode", "s") == "m"
    fits = not isinstance(node.v, Tensor) or node.v.shape == x.shape[multi_step:]
    return NeuronLayer(
        decay=1 - leak,
        threshold=threshold,
        reset=(leak - 1) * threshold * subtracts,
        subtractive=subtracts,
        start=(constant(node.v) - rest) / gain if fits else 0.0,
        shown=(gain, rest) if (top == NEVER).all() else None,
        single_step=not multi_step,
    )


def _snntorch(node: Any, name: str, x: Tensor, state: list[Tensor]) -> NeuronLayer:
    for option in ("inhibition", "state_quant"):
        if getattr(node, option):
            raise UnsupportedError(f"has {option} set")
    resets = node.reset_mechanism
    if resets == "subtract" and not getattr(node, "reset_delay", True):
        raise UnsupportedError(
            "has reset_delay=False with reset_mechanism='subtract', which can reset twice for "
            "one spike"
        )
    if resets == "zero" and name != "Leaky":
        raise UnsupportedError(
            "has reset_mechanism='zero', which in this class also drops the next step's input. "
            "Use 'subtract'"
        )
    top = constant(node.threshold.clamp(max=NEVER))
    if (top <= 0).any():
        raise UnsupportedError("has a threshold that is not above zero")
    gain: Number = 1.0
    if name == "Lapicque":
        gain = constant(node.time_step) / constant(node.C)
        decay = 1 - gain / constant(node.R)
    else:
        decay = constant(node.beta).clamp(0, 1)
    passed = len(state) > (name == "Synaptic")
    start = state[-1] if passed else node.mem
    return NeuronLayer(
        decay=decay,
        threshold=top / gain,
        strict=True,
        reset=-top / gain * (resets == "subtract"),  # a step late, after the decay
        subtractive=resets != "zero",
        start=constant(start) / gain if start.shape == x.shape else 0.0,
        synapse=constant(node.alpha).clamp(0, 1) if name == "Synaptic" else 0.0,
        output_gain=constant(node.graded_spikes_factor),
        shown=(gain, 0.0) if resets == "none" or (top == NEVER).all() else None,
        single_step=True,
    )
