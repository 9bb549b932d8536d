"""All that the rest of the product knows about an architecture. Its family's file fills it in."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from torch import nn

from bishop_hw.errors import InputError
from bishop_sw.models.spec import Spec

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
    plain_stages: int = 0
    """Those before the first with attention."""
    mlp_ratio: float = 4
    time_steps: int = 4
    tau: float = 2.0
    scale: float = 0.125
    embeddings: tuple[str, ...] = ()
    mixers: tuple[str, ...] = ()
    cifar100: Mapping[str, Any] = field(default_factory=dict)
    """The fields that differ with 100 classes."""
    ignores: tuple[str, ...] = ("heads",)
    """Settings that the authors' script saves among its arguments, and their model ignores."""
    caveat: str = ""
    """A warning for whoever imports a checkpoint."""

    def for_classes(self, classes: int) -> Self:
        return replace(self, **self.cifar100) if classes == 100 else self

    def stem_for(self, embeddings: tuple[str, ...]) -> tuple[int, ...]:
        return self.stem

    def attention_widths(self, spec: Spec) -> tuple[int, ...]:
        """Those that `heads` must divide."""
        return spec.widths[self.plain_stages :]

    def check(self, spec: Spec) -> None:
        if spec.embeddings or spec.mixers:
            name = "embeddings" if spec.embeddings else "mixers"
            raise InputError(f"The {name} of {spec.arch} are fixed. Leave the setting out.")

    def choices_in(self, shapes: Mapping[str, Shape]) -> dict[str, Any]:
        """The settings, other than sizes, that a checkpoint's tensors decide."""
        return {}

    def open_choices(self, spec: Spec) -> dict[str, Any]:
        """The family's own settings that tensors cannot decide."""
        return {}
