"""Networks written as lists of named layers, so that one block can wear any author's names."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from torch import Tensor, nn


@dataclass(frozen=True)
class Fork:
    """`main(x) + shortcut(x)`. An empty shortcut is the identity."""

    main: Sequence["Step"]
    shortcut: Sequence["Step"] = ()


@dataclass(frozen=True)
class Join:
    """A layer of several inputs: `module(*(branch(x) for branch in branches))`."""

    branches: Sequence[Sequence["Step"]]
    name: str
    module: nn.Module


@dataclass(frozen=True)
class Unused:
    """A layer that the authors' checkpoints hold and their forward pass never calls."""

    name: str
    module: nn.Module


Step: TypeAlias = tuple[str, nn.Module] | Fork | Join | Unused

_Plan: TypeAlias = tuple[tuple[str | None, tuple["_Plan", ...]], ...]
"""Per step, a layer's name (None adds) and the branches that feed it (none: the last result)."""


class Scale(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor = factor

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factor


class Chain(nn.Module):
    """Runs steps in order. A layer is registered under its name; dots in it make parents."""

    def __init__(self, steps: Iterable[Step], first: Iterable[str] = ()) -> None:
        """`first` names children that lead the `state_dict`, whenever they run."""
        super().__init__()
        for name in first:
            self.add_module(name, None)
        self._plan = self._register(steps)

    def forward(self, x: Tensor) -> Tensor:
        return self._run(self._plan, x)

    def _run(self, plan: _Plan, x: Tensor) -> Tensor:
        for name, branches in plan:
            inputs = [self._run(branch, x) for branch in branches] or [x]
            x = inputs[0] + inputs[1] if name is None else self.get_submodule(name)(*inputs)
        return x

    def _register(self, steps: Iterable[Step]) -> _Plan:
        plan: list[tuple[str | None, tuple[_Plan, ...]]] = []
        for step in steps:
            match step:
                case Fork(main, shortcut):
                    plan.append((None, (self._register(main), self._register(shortcut))))
                case Join(branches, name, module):
                    plan.append((name, tuple(map(self._register, branches))))
                    self._adopt(name, module)
                case Unused(name, module):
                    self._adopt(name, module)
                case (name, module):
                    plan.append((name, ()))
                    self._adopt(name, module)
        return tuple(plan)

    def _adopt(self, path: str, module: nn.Module) -> None:
        *parents, name = path.split(".")
        owner: nn.Module = self
        for parent in parents:
            if not hasattr(owner, parent):
                owner.add_module(parent, nn.Module())
            owner = owner.get_submodule(parent)
        owner.add_module(name, module)
