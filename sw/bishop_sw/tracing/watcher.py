"""Runs a network once, as its owner left it, and sees each torch call and each neuron.

Wrappers are seen through, and narrow floats are widened, without a copy or a lasting change.
"""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from bishop_hw.errors import InputError
from bishop_sw.models.activity import clear_state, evaluating
from bishop_sw.models.copies import unwrapped
from bishop_sw.models.outputs import logits_from, results_in
from bishop_sw.tracing.calls import COPIES, leaves, mapped, name_of
from bishop_sw.tracing.neurons import is_opaque
from bishop_sw.tracing.ranking import Ranking

Function = Callable[..., Any]

_NARROW = (torch.float16, torch.bfloat16)


class Watcher(TorchFunctionMode):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network = unwrapped(network)
        self.stack: list[tuple[str, nn.Module]] = [("", network)]
        """The modules that are running, or were when one failed, with their paths."""
        self.in_neuron = False
        self._ranking = Ranking(0)
        tensors = *network.parameters(), *network.buffers()
        self._is_narrow = any(tensor.dtype in _NARROW for tensor in tensors)

    def before_call(self, func: Function, args: Any, kwargs: dict[str, Any]) -> None:
        """Of each torch call outside a neuron."""

    def on_call(self, func: Function, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        """After each torch call outside a neuron."""

    def on_neuron(self, module: nn.Module, forward: Function, *args: Any, **kwargs: Any) -> Any:
        return forward(*args, **kwargs)

    def on_hook(self, hook: Function, *args: Any, **kwargs: Any) -> Any:
        return hook(*args, **kwargs)

    def place(self) -> str:
        path, module = self.stack[-1]
        kind = type(module).__name__
        return f"'{path}' ({kind})" if path else f"The network ({kind})"

    def fitted(self, batch: Tensor) -> Tensor:
        """On the network's device, and in float64 if it is."""
        weights = (each for each in self.network.parameters() if each.is_floating_point())
        like = next(weights, batch)
        return batch.to(like.device, torch.promote_types(like.dtype, torch.float32), copy=True)

    def run(self, batch: Tensor) -> list[Tensor]:
        """The network's results from cleared membranes, less any last calls that keep the label."""
        self._ranking = Ranking(len(batch))
        with ExitStack() as stack:
            stack.enter_context(evaluating(self.network))
            stack.callback(clear_state, self.network)
            clear_state(self.network)
            if "torch._dynamo" in sys.modules:  # else nothing is compiled, and it is slow to load
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            self._intercept(stack)
            with self:
                results = results_in(self.network(batch))
        return [self._ranking.logits(result) for result in results]

    def _intercept(self, stack: ExitStack) -> None:
        """Replacing `forward` leaves the owner's hooks outside, where they are traced."""

        def restore(table: dict[Any, Any], earlier: dict[Any, Any]) -> None:
            table.update((key, value) for key, value in earlier.items() if key in table)

        neurons = filter(is_opaque, self.network.modules())
        within = {part for each in neurons for part in each.modules() if part is not each}
        for path, module in self.network.named_modules():
            if isinstance(module, torch.jit.ScriptModule):
                if module in within:
                    continue
                raise InputError(
                    f"{repr(path) if path else 'The network'} is TorchScript, whose operations "
                    "cannot be seen from Python. Give the module that it was made from."
                )
            stack.callback(restore, module._buffers, dict(module._buffers))
            if hasattr(module, "_orig_mod"):
                continue
            if "forward" in (own := vars(module)):
                stack.callback(restore, own, {"forward": own["forward"]})
            else:
                stack.callback(own.pop, "forward")
            plain = ".".join(part for part in path.split(".") if part != "_orig_mod")
            own["forward"] = partial(self._forward, plain, module, module.forward)
            for hooks in module._forward_hooks, module._forward_pre_hooks:
                stack.callback(restore, hooks, dict(hooks))
                hooks.update({key: partial(self.on_hook, hook) for key, hook in hooks.items()})

    def _forward(
        self, path: str, module: nn.Module, forward: Function, /, *args: Any, **kwargs: Any
    ) -> Any:
        self.stack.append((path, module))
        if is_opaque(module) and not self.in_neuron:
            self.in_neuron = True
            result = self.on_neuron(module, forward, *args, **kwargs)
            self.in_neuron = False
        else:
            result = forward(*args, **kwargs)
        self.stack.pop()
        return result

    def __torch_function__(
        self, func: Function, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if not all(issubclass(kind, Tensor) for kind in types):
            return NotImplemented  # a wrapper, as Brevitas has, calls again with plain tensors
        kwargs = kwargs or {}
        if torch.is_autocast_enabled("cpu") or torch.is_autocast_enabled("cuda"):
            with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
                return self.__torch_function__(func, types, args, kwargs)
        if self.in_neuron and not self._is_narrow:
            return func(*args, **kwargs)
        if self.in_neuron:
            return self._widened(func, args, kwargs)
        self.before_call(func, args, kwargs)
        result = self._widened(func, args, kwargs)
        self._ranking.note(name_of(func), args, kwargs, result)
        self.on_call(func, args, kwargs, result)
        return result

    def _widened(self, func: Function, args: Any, kwargs: dict[str, Any]) -> Any:
        """The call's result, with float32 in place of half and bfloat16."""
        if any(x.dtype in _NARROW for x in leaves((args, kwargs), Tensor)):
            in_place = name_of(func) in ("set", "setitem") or func.__name__[-2:].count("_") == 1
            kept = args[:in_place]
            args, kwargs = mapped((args[in_place:], kwargs), Tensor, _as_float32)
            args = (*kept, *args)
        result = func(*args, **kwargs)
        if isinstance(result, Tensor) and result.dtype in _NARROW:
            return (
                args[0].to(result.device, torch.float32)
                if name_of(func) in COPIES
                else result.float()
            )
        return result


def _as_float32(x: Tensor) -> Tensor:
    return x.float() if x.dtype in _NARROW else x


def own_logits(network: nn.Module, batch: Tensor) -> Tensor:
    """What the network's graph should give: batch x classes, before any softmax, in float32."""
    watcher = Watcher(network)
    return logits_from(lambda x: watcher.run(watcher.fitted(x))[0], batch).cpu().float()
