"""A user's word that a class of their own is one of the known neurons."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from torch import nn

from bishop_hw.errors import InputError

Own = TypeVar("Own", type[nn.Module], nn.Module)
_ATTRIBUTE = "bishop_neuron"


@dataclass(frozen=True)
class _Declaration:
    """Keeps the neuron from becoming a submodule, and a function from becoming a method."""

    like: nn.Module | Callable[[Any], nn.Module]


def declare_neuron(own: Own, like: nn.Module | Callable[[Any], nn.Module]) -> Own:
    """Say that a class, or one module, fires as the neuron `like` does, such as a `LIF`.

    If the modules of a class differ, `like` is a function from one of them to its neuron. The
    module may take its steps in any layout, or one in each call. Tracing runs both on the same
    inputs, and refuses a claim that does not hold.
    """
    if not issubclass(own if isinstance(own, type) else type(own), nn.Module) or not callable(like):
        raise InputError(
            "declare_neuron takes a torch module or its class, and a neuron such as bishop.LIF(4)."
        )
    setattr(own, _ATTRIBUTE, _Declaration(like))
    return own


def is_declared(module: nn.Module) -> bool:
    return hasattr(type(module), _ATTRIBUTE) or _ATTRIBUTE in vars(module)


def declared_neuron(module: nn.Module) -> nn.Module | None:
    if not is_declared(module):
        return None
    like = getattr(module, _ATTRIBUTE).like
    try:
        neuron = like if isinstance(like, nn.Module) else like(module)
    except (AttributeError, TypeError) as error:
        raise InputError(f"The declaration of {type(module).__name__} fails: {error}.") from error
    if not isinstance(neuron, nn.Module) or is_declared(neuron):
        raise InputError(
            f"{type(module).__name__} is declared to be a {type(neuron).__name__}. Give a neuron "
            "such as bishop.LIF(4)."
        )
    return neuron
