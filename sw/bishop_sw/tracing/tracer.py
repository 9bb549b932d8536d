"""Records a network's torch calls as a float graph.

Unlike symbolic tracing, a real run follows Python's loops and shape tests, and sees the weights
that a layer really uses. Neuron modules are the only leaves.
"""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from bishop_hw.errors import BishopError, InputError
from bishop_sw.models.activity import evaluating, is_neuron, run_afresh
from bishop_sw.models.traced import nodes
from bishop_sw.models.traced.graph import FloatGraph
from bishop_sw.tracing import calls
from bishop_sw.tracing.aliases import Writes
from bishop_sw.tracing.builder import Builder, UnsupportedError, only_scales
from bishop_sw.tracing.faults import Fault, calling_line, our_fault, refusal
from bishop_sw.tracing.firing import Call, Populations
from bishop_sw.tracing.logits import logits_node
from bishop_sw.tracing.neurons import is_opaque, membranes_of, read_neuron
from bishop_sw.tracing.operations.joins import assign
from bishop_sw.tracing.values import Value, as_view
from bishop_sw.tracing.views import UNFILLED, View
from bishop_sw.tracing.watcher import Function, Watcher

log = logging.getLogger(__name__)

_READS = "reads values into Python, where they cannot be traced"
_SIGNS = {"add": 1, "iadd": 1, "sub": -1, "isub": -1}
_RANDOM = (
    "draws random numbers, and the hardware has no source of them. Draw the spikes beforehand, "
    "and give them as frames of events"
)


class Traced(NamedTuple):
    """What is known of a tensor that depends on the input."""

    value: Value | None
    """After a fault it is a stand-in, if there can be one, so that later faults show too."""
    faults: frozenset[Fault] = frozenset()
    terms: "Terms | None" = None
    """Of a sum of up to two tensors, which a later one may cancel."""


Terms = tuple[tuple[int, Traced], ...]


class Tracer(Watcher):
    """A fault counts only if the logits depend on it, so a network may compute what it likes."""

    def __init__(self, network: nn.Module, graph: Builder) -> None:
        super().__init__(network)
        self.graph = graph
        self.neuron_calls: list[Call | None] = []
        self._populations = Populations(graph)
        self._known = WeakIdKeyDictionary()
        self._writes = Writes[Traced]()
        self._overwritten: dict[int, Tensor] = {}
        """By its id, a copy of the constant that the present call changes."""
        self._faults: dict[Fault, bool] = {}
        """In order, and whether each counts even if no tensor carries it to the logits."""
        self._reads_in_hook: list[Fault] | None = None
        self._neurons: dict[str, nodes.Node] = {}
        self._decisions: dict[nodes.Node, dict[int, Tensor]] = {}

    def trace(self, batch: Tensor, view: View) -> tuple[FloatGraph, Tensor]:
        """The graph, and the network's own logits."""
        given = self.fitted(batch)
        self._known[given] = Traced(view)
        try:
            results = self.run(given)
        except (BishopError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:
            raise self._failure(batch, error) from error
        self._catch_up(results)
        results = [result for result in dict.fromkeys(results) if result in self._known]
        if sum(result.ndim > 1 for result in results) > 1:
            log.warning("The network returns several tensors. The first is taken for the logits.")
        logits = results[0] if results else torch.empty(0)
        value, faults, _ = self._known.get(logits, Traced(None))
        if found := [fault for fault, counts in self._faults.items() if counts or fault in faults]:
            raise refusal(found)
        if value is None:
            raise InputError(
                "The network returns no tensor that torch's operations computed from the input. "
                "Return logits, as batch x classes."
            )
        self._populations.require_all_steps()
        self.graph.name = "logits"
        try:
            node, logits = logits_node(self.graph, as_view(self.graph, value), logits.cpu())
        except UnsupportedError as error:
            raise InputError(
                f"The network's result {error}. See docs/guide/own-model.md."
            ) from None
        return self.graph.finish(node, self._neurons), logits

    def decisions(self) -> dict[nodes.Node, Tensor]:
        """The network's own spikes, levels and scores of tokens; NaN where it computed none."""
        found = {}
        for node, seen in self._decisions.items():
            steps = range((self.graph.steps or 1) if node.timed else 1)
            unseen = torch.full_like(next(iter(seen.values())), torch.nan)
            found[node] = torch.stack([seen.get(t, unseen) for t in steps]).view(
                len(steps), -1, *node.shape
            )
        for part, (whole, channels) in self.graph.picked.items():
            if whole in found:
                found[part] = found[whole][:, :, channels]
        return found

    def before_call(self, func: Function, args: Any, kwargs: dict[str, Any]) -> None:
        given, written = calls.leaves((args, kwargs), Tensor), calls.written_by(func, args, kwargs)
        self._catch_up(given)
        self._overwritten = {}
        if written is not None and written not in self._known:  # as in `zeros += spikes`
            self._overwritten = {id(written): written.clone()}

    def on_call(self, func: Function, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        written = calls.written_by(func, args, kwargs)
        self._follow(func, args, {k: v for k, v in kwargs.items() if k != "out"}, result)
        if written is not None and written in self._known:
            self._writes.add(written, self._known[written])
        for tensor in calls.leaves((result, written), Tensor):
            self._writes.mark_current(tensor)

    def _follow(self, func: Function, args: Any, kwargs: dict[str, Any], result: Any) -> None:
        name = calls.name_of(func)
        given = calls.leaves((args, kwargs), Tensor)
        operands = [self._known[x] for x in given if x in self._known]
        if name in calls.RANDOM:
            self._note(calls.leaves(result, Tensor), Traced(None, self._fault(name, _RANDOM)))
        elif not operands or name in calls.SHAPE_ONLY:
            return
        elif name in calls.READS_VALUES and self._reads_in_hook is not None:
            self._reads_in_hook += self._fault(name, _READS)
        elif name in calls.READS_VALUES | calls.BRANCHES:
            self._faults |= dict.fromkeys(self._fault(name, _READS), True)
        elif name in ("clone", "data", "detach"):
            self._note(calls.leaves(result, Tensor), operands[0])
        elif outputs := calls.leaves(args[0] if name == "setitem" else result, Tensor):
            self._record(name, operands, outputs, partial(self._apply, func, args, kwargs, result))
            is_sum = name in _SIGNS and len(operands) == len(args) == 2 and not kwargs
            if is_sum and args[0].shape == args[1].shape:
                a, b = operands
                self._known[result] = _cancelled(self._known[result], a, b, _SIGNS[name])

    def _catch_up(self, tensors: list[Tensor]) -> None:
        """With what was written to their memory through other tensors."""
        for tensor in tensors:
            for places, written in self._writes.missed_by(tensor):
                old = self._known.get(tensor, Traced(None))
                operands = [written] + [old] * (tensor in self._known and bool(places.min() < 0))
                patch = partial(self._patched, old.value or tensor, places, written.value)
                self._record("setitem", operands, [tensor], patch)

    def _patched(self, target: Value | Tensor, places: Tensor, value: Any) -> Value | None:
        value = value if isinstance(value, View) else as_view(self.graph, value)
        index = value.index.flatten()[places].where(places >= 0, UNFILLED)
        if not (filled := index != UNFILLED).any():
            return None
        if filled.all():
            return value.moved(index)
        return assign(self.graph, target, filled, value.moved(index[filled]))

    def on_hook(self, hook: Function, *args: Any, **kwargs: Any) -> Any:
        """A hook that only watches may read what it likes."""
        outer, self._reads_in_hook = self._reads_in_hook, []
        watched = calls.leaves(args[1:], Tensor)
        before = [self._known.get(x) for x in watched]
        result = hook(*args, **kwargs)
        changed = any(self._known.get(x) != old for x, old in zip(watched, before, strict=True))
        if changed or any(all(x is not y for y in watched) for x in calls.leaves(result, Tensor)):
            self._faults |= dict.fromkeys(self._reads_in_hook, True)
        self._reads_in_hook = outer
        return result

    def on_neuron(self, module: nn.Module, forward: Function, *args: Any, **kwargs: Any) -> Any:
        x, *state = calls.leaves((args, kwargs), Tensor)
        self.neuron_calls.append(None)
        self._catch_up([x])
        if (operand := self._known.get(x)) is None:
            return forward(*args, **kwargs)
        layer, faults = self._attempt("the neuron", partial(read_neuron, module, x, state))
        result = forward(*args, **kwargs)
        spikes, *others = calls.leaves(result, Tensor)
        path, call = self.stack[-1][0], None
        self.graph.name = path
        if layer and operand.value:
            add = partial(self._populations.call, module, self.place(), layer, operand.value)
            call, faults = self._attempt("the neuron", add)
        faults |= operand.faults
        membranes = membranes_of(module, others)
        if call is None:
            self._note([spikes], Traced(self._stand_in(operand.value, spikes, fires=True), faults))
            self._note([*others, *membranes], Traced(None, faults))
            return result
        self.neuron_calls[-1] = call
        self._neurons[path] = call.spikes.node
        self._witness(call.spikes, spikes != 0)
        self._record("the neuron", [operand], [spikes], call.output)
        self._note(others, Traced(None, faults | self._fault("its current", "is read")))
        for membrane in membranes:
            self._record(
                "the membrane", [operand], [membrane], partial(call.membrane, membrane.ndim)
            )
        return result

    def _forward(self, path: str, module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        result = super()._forward(path, module, *args, **kwargs)
        if is_neuron(module) and not is_opaque(module) and result in self._known:
            view = self._known[result].value
            self._neurons |= {path: _unscaled(view.node)} if isinstance(view, View) else {}
        return result

    def _apply(self, func: Function, args: Any, kwargs: dict[str, Any], result: Any) -> Any:
        name = calls.name_of(func)
        self.graph.name = self._node_name(name)
        args, kwargs = calls.mapped((args, kwargs), Tensor, self._operand)
        outcome = calls.apply(self.graph, func, args, kwargs, result)
        if isinstance(outcome, View) and isinstance(result, Tensor):
            node = outcome.node
            if name in ("uncertainty", "linear_score"):
                self._witness(outcome, result)
            elif isinstance(steps := _unscaled(node), nodes.Staircase) and name in calls.DECIDES:
                offset = float(node.bias[0]) if only_scales(node) else 0.0
                self._witness(outcome.through(steps), result.float() - offset)
        return outcome

    def _operand(self, x: Tensor) -> Value | Tensor:
        return self._known[x].value if x in self._known else self._overwritten.get(id(x), x)

    def _record(
        self, name: str, operands: list[Traced], outputs: list[Tensor], apply: Callable[[], Any]
    ) -> None:
        faults = frozenset[Fault]().union(*(operand.faults for operand in operands))
        values = [operand.value for operand in operands]
        if all(values) or not calls.is_known(name):
            outcome, own = self._attempt(name, apply if all(values) else calls.refuse)
            if outcome is None and not own:
                return  # a constant, such as `mask.to(x)`
            if own and len(values) == 1:
                outcome = self._stand_in(values[0], outputs[0])
            faults |= own
        else:  # a residual connection brings back what was lost
            sound = (x for x in values if isinstance(x, View) and x.index.shape == outputs[0].shape)
            outcome = next(sound, None) if name in ("add", "iadd") else None
        outcomes = outcome if isinstance(outcome, list) else [outcome]
        for tensor, value in zip(outputs, outcomes, strict=False):
            self._known[tensor] = Traced(value, faults)
        if rest := outputs[len(outcomes) :]:
            positions = faults or self._fault(name, "gives positions, which the hardware lacks")
            self._note(rest, Traced(None, positions))

    def _attempt(self, operation: str, work: Callable[[], Any]) -> tuple[Any, frozenset[Fault]]:
        try:
            return work(), frozenset()
        except UnsupportedError as error:
            return None, self._fault(operation, str(error))
        except (BishopError, MemoryError):
            raise
        except Exception as error:
            log.debug("The tracer failed.", exc_info=True)
            return None, self._fault(operation, our_fault(error))

    def _fault(self, operation: str, cause: str) -> frozenset[Fault]:
        fault = Fault(self.place(), calling_line(), f"{operation} {cause}")
        self._faults.setdefault(fault, False)
        return frozenset([fault])

    def _note(self, tensors: list[Tensor], traced: Traced) -> None:
        for tensor in tensors:
            self._known[tensor] = traced

    def _stand_in(self, x: Value | None, result: Tensor, fires: bool = False) -> View | None:
        """As if the operation worked element by element."""
        if not isinstance(x, View) or x.index.shape != result.shape:
            return None
        unknown = self.graph.make(nodes.Compound, x.node)
        return x.through(self.graph.nonzero(unknown) if fires else unknown)

    def _witness(self, view: View, values: Tensor) -> None:
        seen, steps = self._decisions.setdefault(view.node, {}), view.index // view.step_size
        first, count = int(steps.min()), int(steps.max() - steps.min()) + 1
        unseen = torch.full((view.step_size,), torch.nan, dtype=torch.float32)
        block = torch.stack([seen.get(first + step, unseen) for step in range(count)])
        block.view(-1)[view.index - first * view.step_size] = values.cpu().float()
        seen.update(enumerate(block, first))

    def _node_name(self, operation: str) -> str:
        """A layer's path; or in a module that has layers, its path and the operation."""
        path, module = self.stack[-1]
        is_layer = path and all(name == "parametrizations" for name, _ in module.named_children())
        return path if is_layer else f"{path}.{operation}".lstrip(".")

    def _failure(self, batch: Tensor, error: Exception) -> InputError:
        """Blames the network only if it fails without the tracer too."""
        try:
            with evaluating(self.network):
                run_afresh(self.network, batch)
        except Exception:
            return InputError(
                f"{self.place()} fails on a batch of shape {tuple(batch.shape)}, with "
                f"{type(error).__name__}: {str(error).rstrip('.')}. Check the preprocessing's "
                "channels and size."
            )
        return InputError(f"{self.place()} {our_fault(error)}.")


def _cancelled(total: Traced, a: Traced, b: Traced, sign: int) -> Traced:
    """A straight-through estimator, `(hard - soft).detach() + soft`, is just `hard`."""
    terms = [*(((1, a),) if a.terms is None else a.terms)]
    for own, term in ((1, b),) if b.terms is None else b.terms:
        rest = [(count, x) for count, x in terms if x is not term or count != -sign * own]
        terms = rest if len(rest) == len(terms) - 1 else [*terms, (sign * own, term)]
    if len(terms) == 1 and terms[0][0] == 1:
        return terms[0][1]
    return total._replace(terms=tuple(terms)) if len(terms) <= 2 else total


def _unscaled(node: nodes.Node) -> nodes.Node:
    return node.sources[0] if only_scales(node) else node
