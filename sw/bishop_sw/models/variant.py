"""All that the rest of the product knows about an architecture. Its family's file fills it in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from torch import Tensor, nn

from bishop_hw.errors import InputError
from bishop_sw.models.spec import MAX_WIDTH, Spec

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Data:
    """What a variant was laid out for, and how its authors prepare that."""

    channels: int
    classes: int
    side: int
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    short_side: int | None = None
    """Before the crop to `side`. Smaller crops keep the ratio; larger ones take the whole side."""


CIFAR = Data(3, 10, 32, (0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616))
CIFAR100 = Data(3, 100, 32, (0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761))
IMAGENET = Data(3, 1000, 224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 256)
DVS = Data(2, 10, 128)


@dataclass(frozen=True)
class Variant:
    """The authors' configuration. A family with choices of its own overrides the methods."""

    network: Callable[[Spec], nn.Module]
    data: Data
    width: int
    depths: tuple[int, ...]
    heads: int | None = None
    """None: one for every 64 channels of the last stage."""
    stem: tuple[int, ...] = (2,)
    """The first stage's width over that of each convolution before it."""
    sizes: tuple[tuple[int, ...], ...] = ()
    """The stages' widths in each published size. If there are none, each doubles the last."""
    plain_stages: int = 0
    """Those before the first with attention."""
    mlp_ratio: float = 4
    time_steps: int = 4
    tau: float = 2.0
    scale: float = 0.125
    embeddings: tuple[str, ...] = ()
    mixers: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)
    """Settings of its own, with their defaults. A tuple has a number for each stage."""
    inert: tuple[str, ...] = ()
    """Common settings that it has no use for."""
    cifar100: Mapping[str, Any] = field(default_factory=dict)
    """The fields that differ with 100 classes."""
    ignores: tuple[str, ...] = ("heads",)
    """Settings that the authors' script saves among its arguments, and their model ignores."""
    unused: tuple[str, ...] = ()
    """Layers in the authors' checkpoints that never run, beside those of every family."""
    prevails: bool = False
    """Whether a checkpoint that fits other variants too is taken for this one, with a warning."""
    caveat: str = ""
    """A warning for whoever imports a checkpoint."""

    def for_classes(self, classes: int) -> Self:
        return replace(self, **self.cifar100) if classes == 100 else self

    def widths_for(self, width: int, heads: int) -> tuple[int, ...]:
        """A published size, or its proportions, in widths that `heads` can share."""
        if not self.sizes:
            return tuple(max(width >> shift, 1) for shift in reversed(range(len(self.depths))))
        *early, last = min(self.sizes, key=lambda size: abs(size[-1] - width))
        if last == width:
            return (*early, last)
        return (*(max(round(each * width / last / heads), 1) * heads for each in early), width)

    def options_for(self, spec: Spec, side: int) -> dict[str, Any]:
        """The defaults for a network of these sizes, whose input has this side."""
        return dict(self.options)

    def stem_for(self, embeddings: tuple[str, ...]) -> tuple[int, ...]:
        return self.stem

    def attention_widths(self, spec: Spec) -> tuple[int, ...]:
        """Those that `heads` must divide."""
        return spec.widths[self.plain_stages :]

    def check(self, spec: Spec) -> None:
        for name in ("embeddings", "mixers"):
            if getattr(spec, name) and not getattr(self, name):
                raise InputError(f"The {name} of {spec.arch} are fixed. Leave the setting out.")
        for name, value in spec.options.items():
            self._check_option(spec, name, value)
        for heads, width in zip(spec.options.get("stage_heads", ()), spec.widths, strict=False):
            if width % heads:
                raise InputError(f"{heads} heads cannot share {width} channels. Set stage_heads.")

    def _check_option(self, spec: Spec, name: str, value: Any) -> None:
        if name not in self.options:
            raise InputError(f"{spec.arch} has no setting {name}. Leave it out.")
        kind, stages = type(self.options[name]), len(self.depths)
        numbers = value if type(value) is tuple else [value] * stages
        counts = all(type(each) is int and 1 <= each <= MAX_WIDTH for each in numbers)
        if type(value) is not kind or (
            kind in (int, tuple) and not (counts and len(numbers) == stages)
        ):
            forms = {bool: "True or False", str: "text", int: f"a number from 1 to {MAX_WIDTH}"}
            raise InputError(f"{name} is {value!r}. Give {forms.get(kind, f'{stages} counts')}.")

    # The rest serves the import of checkpoints.

    def claims(self, shapes: Mapping[str, Shape]) -> bool | None:
        """Whether the tensors bear its tell-tale sign, if its keys alone are not enough."""
        return None

    def block_paths(self, stage: int, index: int) -> tuple[str, ...]:
        """The modules that make a block, unless each stage is a `Sequential` child of blocks."""
        return ()

    def choices_in(self, shapes: Mapping[str, Shape]) -> dict[str, Any]:
        """The settings that decide which keys it has."""
        return {}

    def sizes_in(self, shapes: Mapping[str, Shape]) -> dict[str, Any]:
        """What the shapes tell, beside the widths."""
        return {}

    def open_choices(self, spec: Spec) -> dict[str, Any]:
        """Its own settings that tensors cannot tell."""
        return {}

    def check_weights(self, weights: Mapping[str, Tensor]) -> None:
        """Refuse values that are finite and still cannot run."""

    def warnings(self, spec: Spec, guessed: set[str]) -> list[str]:
        """`guessed` names the settings that neither the user nor the file gave."""
        return [self.caveat] if self.caveat else []
