"""What defines a built-in network."""

import math
from dataclasses import asdict, dataclass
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

    def __post_init__(self) -> None:
        for name, limit in _LIMITS.items():
            value = getattr(self, name)
            for size in value if isinstance(value, tuple) else [value]:
                if type(size) is not int or not 1 <= size <= limit:
                    raise InputError(f"{name} is {value}. Give whole numbers from 1 to {limit}.")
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
        return asdict(self)
