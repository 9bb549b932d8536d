"""A user's module and its copies, under whichever of torch's wrappers and hooks it comes."""

import copy

from torch import Tensor, nn
from torch.nn.utils import parametrize

from bishop_hw.errors import InputError
from bishop_sw.models.activity import clear_state


def copy_of(network: nn.Module) -> nn.Module:
    """It shares nothing with `network`."""
    clear_state(network)
    # Pruning and weight_norm keep their last result, and a tensor with a history cannot be copied.
    results = {
        id(value): value.detach().clone()
        for module in network.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    try:
        copied = copy.deepcopy(network, results)
    except (TypeError, RuntimeError) as error:
        raise InputError(
            f"The module cannot be copied ({error}). Take out what it holds besides layers, "
            "tensors and plain values."
        ) from error
    for module in filter(parametrize.is_parametrized, copied.modules()):
        kind = type(module)  # it holds the parametrized properties, and deepcopy shares it
        module.__class__ = type(kind.__name__, kind.__bases__, dict(vars(kind)))
    return copied


def require_weights(network: nn.Module, lazy_will_do: bool = False) -> None:
    for name, weight in network.named_parameters():
        if weight.is_meta:
            raise InputError(
                f"{name!r} is on the meta device, and has no values. Load the module's weights."
            )
        if nn.parameter.is_lazy(weight) and not lazy_will_do:
            raise InputError(
                f"{name!r} is of a lazy layer that has not run yet, and has no values. Load the "
                "module's weights, or train it."
            )


def unwrapped(network: nn.Module) -> nn.Module:
    """Without `torch.compile` and the parallel wrappers around it, which change no result."""
    if isinstance(network, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(network.module)
    return unwrapped(inner) if (inner := network._modules.get("_orig_mod")) is not None else network
