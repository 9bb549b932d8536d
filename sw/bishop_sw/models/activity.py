"""Finding, watching and clearing a network's neurons: ours, SpikingJelly's and snnTorch's.

Neither package is imported; their classes are known by name.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from bishop_hw.errors import BishopError, InputError
from bishop_sw.models.declared import is_declared
from bishop_sw.models.levels import Levels
from bishop_sw.models.neuron import LIF
from bishop_sw.models.traced.network import StoredNeurons

_NEURONS = {("spikingjelly", "BaseNode"), ("snntorch", "SpikingNeuron")}
_STATEFUL = _NEURONS | {("spikingjelly", "MemoryModule")}  # its Dropout keeps a mask


def origin(kind: type) -> tuple[str, str]:
    """A class's package and name."""
    return kind.__module__.partition(".")[0], kind.__name__


def is_neuron(module: nn.Module) -> bool:
    ours = isinstance(module, LIF | Levels | StoredNeurons)
    return ours or is_declared(module) or _descends(module, _NEURONS)


def keeps_state(module: nn.Module) -> bool:
    return is_declared(module) or _descends(module, _STATEFUL)


def clear_state(network: nn.Module, _inputs: object = None) -> None:
    """Those two packages keep membranes from call to call. Also serves as a forward pre-hook."""
    for module in filter(keeps_state, network.modules()):
        for name in ("reset_mem", "reset"):
            if callable(clear := getattr(module, name, None)):
                clear()


def run_afresh(network: nn.Module, batch: Tensor) -> Any:
    """From cleared membranes, in the network's type and on its device."""
    clear_state(network)
    try:
        return network(batch.to(next(network.parameters(), torch.zeros(()))))
    except (BishopError, torch.OutOfMemoryError):
        raise
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(
            f"The network fails on a batch of shape {tuple(batch.shape)}: {error}. "
            "Check the preprocessing's channels and size."
        ) from error
    finally:
        clear_state(network)


@contextmanager
def evaluating(network: nn.Module) -> Iterator[None]:
    """Eval mode without gradients. Each layer gets its own mode back."""
    with ExitStack() as stack, torch.no_grad():
        for module in network.modules():
            stack.callback(setattr, module, "training", module.training)
        network.eval()
        yield


@contextmanager
def hooked(hooks: Mapping[Any, Callable[..., Any]], before: bool = False) -> Iterator[None]:
    """Within the block, each module has its forward hook, or pre-hook if `before`."""
    with ExitStack() as stack:
        for module, hook in hooks.items():
            add = module.register_forward_pre_hook if before else module.register_forward_hook
            stack.enter_context(add(hook))
        yield


def watch_spikes(
    network: nn.Module, observe: Callable[[str, Tensor], None]
) -> AbstractContextManager[None]:
    """Within the block, call `observe(path, spikes)` each time a neuron layer runs."""

    def hook(path: str, _neuron: nn.Module, _inputs: object, result: Tensor | tuple) -> None:
        observe(path, result[0] if isinstance(result, tuple) else result)

    return hooked({m: partial(hook, path) for path, m in network.named_modules() if is_neuron(m)})


def _descends(module: nn.Module, bases: set[tuple[str, str]]) -> bool:
    return any(origin(kind) in bases for kind in type(module).__mro__)
