"""What defines a built-in network."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from bishop_hw.errors import InputError

# Far above any published model; they turn a slip of the finger into a message.
MAX_WIDTH = 16384
MAX_DEPTH = 128
_LIMITS = {
    **dict.fromkeys(("in_channels", "heads", "stem", "widths"), MAX_WIDTH),
    "classes": 1 << 17,
    "time_steps": 1024,
    "hidden": 4 * MAX_WIDTH,
    "depths": MAX_DEPTH,
}


@dataclass(frozen=True, kw_only=True)
class Spec:
    """Every size and setting of a built-in network. `make_spec` fills in the authors' values."""

    arch: str
    in_channels: int
    classes: int
    time_steps: int
    stem: tuple[int, ...]
    """Widths of the convolutions that lead up to the first stage's width."""
    widths: tuple[int, ...]
    """Per stage, as are `depths`, `hidden`, `embeddings` and `mixers`."""
    depths: tuple[int, ...]
    hidden: tuple[int, ...]
    """Inner widths of the MLPs, or of a ResNet's blocks."""
    heads: int
    tau: float
    scale: float
    """Of self-attention."""
    embeddings: tuple[str, ...] = ()
    """Max-Former only, as is `mixers`."""
    mixers: tuple[str, ...] = ()
    options: dict[str, Any] = field(default_factory=dict, hash=False)
    """The family's own settings. Those that are off are left out."""
    taus: dict[str, float] = field(default_factory=dict, hash=False)
    """By path, of neurons that learnt their own."""

    def __post_init__(self) -> None:
        for name, limit in _LIMITS.items():
            value = getattr(self, name)
            for size in value if isinstance(value, tuple) else [value]:
                if type(size) is not int or not 1 <= size <= limit:
                    raise InputError(f"{name} is {value}. Give whole numbers from 1 to {limit}.")
        options = {k: tuple(v) if isinstance(v, list) else v for k, v in self.options.items()}
        object.__setattr__(self, "options", options)
        if odd := [path for path, tau in self.taus.items() if not 1 <= tau < math.inf]:
            raise InputError(f"The tau of {odd[0]} is {self.taus[odd[0]]}. Give 1 or more.")
        if not (1 <= self.tau < math.inf and 0 < self.scale < math.inf):
            raise InputError(
                f"tau is {self.tau} and scale {self.scale}. Give tau from 1 and scale above 0."
            )

    @property
    def family(self) -> str:
        return self.arch.partition("_")[0]

    @property
    def dataset(self) -> str:
        """What the variant was laid out for: `cifar`, `imagenet` or `dvs`."""
        return self.arch.partition("_")[2]

    def to_dict(self) -> dict[str, Any]:
        """Without the fields that are empty and younger than stored models' fingerprints."""
        return {name: value for name, value in asdict(self).items() if value != {}}

    def __repr__(self) -> str:
        return f"Spec({', '.join(f'{name}={value!r}' for name, value in self.to_dict().items())})"
