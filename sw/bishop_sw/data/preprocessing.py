"""How a sample becomes a model's input. Stored in model and program files."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from bishop_hw.errors import InputError

if TYPE_CHECKING:
    import torch

Kind = Literal["image", "events", "features", "sequence"]
Binning = Literal["count", "time"]

NOUNS = {"image": "images", "events": "events", "features": "features", "sequence": "sequences"}
_CHOICES = {
    "kind": get_args(Kind),
    "resize": ("crop", "stretch"),
    "binning": ("count", "time"),
    "dvs128_axes": ("stored", "spikingjelly"),
    "first_row": ("stored", "top", "bottom"),
}
_LATER_FIELDS = ("first_row", "pixel_bits", "axes", "low", "high")
"""Stored only if they are set, so that earlier releases read the files that do without them."""
_SIZES = ("channels", "height", "width")
_OPTIONAL_SIZES = ("short_side", "time_steps", "sensor_height", "sensor_width", "pixel_bits")
MAX_SIZE = 1 << 14
"""Bounds every side and count of a `Preprocessing`."""
MAX_SAMPLE_VALUES = 1 << 28


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    kind: Kind
    """Images and features serve every time step. Events and sequences have a frame for each."""
    channels: int
    height: int
    width: int
    axes: str = ""
    """Of a sample as the network takes it, such as "CW" or "TC"; empty if it has all of them."""

    mean: tuple[float, ...] = ()
    """Of pixels scaled to 0..1, or of features. One serves every channel, and none means 0."""
    std: tuple[float, ...] = ()
    """Likewise; none means 1. Event counts have neither."""
    resize: Literal["crop", "stretch"] = "crop"
    """Bicubic. `crop` keeps the aspect ratio and cuts out the centre."""
    short_side: int | None = None
    """The shorter side before the crop. By default, the least that covers the crop."""
    pixel_bits: int | None = None
    """The bits that 16- and 32-bit pictures use. By default, the least that hold the data."""

    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    """The features that become 0 and 255, by channel. By default, the calibration data's range."""

    time_steps: int | None = None
    """Frames in a sample of events, or of a sequence."""
    binning: Binning = "count"
    """Frames hold equal numbers of events, or span equal times."""
    sensor_height: int | None = None
    sensor_width: int | None = None
    """For recordings that do not state their sensor's size. By default, the frame's size."""
    dvs128_axes: Literal["stored", "spikingjelly"] = "stored"
    """For DVS128 in AEDAT 2.0. SpikingJelly's CIFAR10-DVS swaps x and y, and flips x, y and p."""
    first_row: Literal["stored", "top", "bottom"] = "stored"
    """The edge that row 0 is at. AEDAT 2.0 stores the bottom there, and other formats the top."""

    class_names: tuple[str, ...] = ()
    """By label, if known. Data that names its classes gets these labels."""

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise InputError(f"{name} is {getattr(self, name)!r}. Give {' or '.join(choices)}.")
        for name in _SIZES + _OPTIONAL_SIZES:
            size = getattr(self, name)
            if size is None and name in _OPTIONAL_SIZES:
                continue
            if not isinstance(size, Integral) or not 1 <= int(size) <= MAX_SIZE:
                raise InputError(f"{name} is {size!r}. Give a whole number from 1 to {MAX_SIZE}.")
            object.__setattr__(self, name, int(size))
        if math.prod(self.shape) > MAX_SAMPLE_VALUES:
            raise InputError(
                f"An input of shape {self.shape} is beyond the limit of "
                f"{MAX_SAMPLE_VALUES:,} values. Make it smaller."
            )
        object.__setattr__(self, "class_names", tuple(map(str, self.class_names)))
        self._spread_over_channels("mean", 0.0)
        self._spread_over_channels("std", 1.0)
        if min(self.std) <= 0:
            raise InputError(f"std is {self.std}. Give values above zero.")
        if self.short_side is not None and self.short_side < min(self.height, self.width):
            raise InputError(
                f"short_side is {self.short_side}, less than the {self.height}x{self.width} crop. "
                "Raise it."
            )
        if not self.still and self.time_steps is None:
            raise InputError("Events and sequences have a frame for each step. Give time_steps.")
        if self.kind == "events" and (set(self.mean) != {0.0} or set(self.std) != {1.0}):
            raise InputError("Event counts are not normalised. Leave out mean and std.")
        if self.pixel_bits is not None and not 8 <= self.pixel_bits <= 32:
            raise InputError(f"pixel_bits is {self.pixel_bits}. Give 8 to 32.")
        if self.axes != "":
            self._check_axes()
        if np.size(self.low) or np.size(self.high):
            self._spread_over_channels("low", 0.0)
            self._spread_over_channels("high", 0.0)
            spans = (high - low for low, high in zip(self.low, self.high, strict=True))
            if not self.real or not all(0 < span < 1e38 for span in spans):
                raise InputError("low and high are for features. Give each high above its low.")
        else:
            vars(self).update(low=(), high=())

    def _check_axes(self) -> None:
        start = "C" if self.still else "TC"
        short = {start: (self.height, self.width), start + "W": (self.height,)}
        if self.kind == "image" or set(short.get(self.axes, ())) != {1}:
            raise InputError(
                f"axes is {self.axes!r}, which does not fit {NOUNS[self.kind]} of shape "
                f"{self.shape}. Leave it out, or use Preprocessing.for_shape."
            )

    @classmethod
    def for_shape(cls, kind: Kind, shape: Sequence[int], **fields: Any) -> "Preprocessing":
        """For a network that takes samples of `shape`: C, CW or CHW, after T unless it is still."""
        start = "C" if kind in ("image", "features") else "TC"
        axes = {len(start + rest): start + rest for rest in ("", "W", "HW")}.get(len(shape))
        if axes is None:
            raise InputError(
                f"Samples of the kind {kind!r} cannot have the shape {tuple(shape)}. "
                f"Give {','.join(start)} and up to two more axes."
            )
        size = dict(zip(axes, shape, strict=True))
        return cls(
            kind=kind, axes="" if "H" in axes else axes, time_steps=size.get("T"),
            channels=size["C"], height=size.get("H", 1), width=size.get("W", 1), **fields,
        )  # fmt: skip

    def _spread_over_channels(self, name: str, default: float) -> None:
        values = tuple(map(float, np.atleast_1d(getattr(self, name)))) or (default,)
        if len(values) not in (1, self.channels) or not all(map(math.isfinite, values)):
            raise InputError(
                f"{name} is {values}, and the input has {self.channels} channel(s). "
                "Give one finite value, or one for each channel."
            )
        object.__setattr__(self, name, values * (self.channels // len(values)))

    @property
    def still(self) -> bool:
        """Whether one frame serves every time step."""
        return self.kind in ("image", "features")

    @property
    def real(self) -> bool:
        """Whether samples are real values, which `low` and `high` quantize."""
        return self.kind in ("features", "sequence")

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one 8-bit sample: C, H, W if it is `still`, and else T, C, H, W."""
        frame = (self.channels, self.height, self.width)
        return (self.time_steps, *frame) if not self.still and self.time_steps else frame

    @property
    def network_shape(self) -> tuple[int, ...]:
        """Of one sample as the float network takes it."""
        sizes = zip("TCHW"[-len(self.shape) :], self.shape, strict=True)
        return tuple(size for axis, size in sizes if axis in (self.axes or axis))

    def as_pixels(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The `mean` and `std` with which `(x / 255 - mean) / std` is the network's input."""
        if not self.real:
            return self.mean, self.std
        if not self.low:
            raise InputError(
                "The range of the features is not known yet. Give low and high, or take the "
                "preprocessing of a program that was compiled from calibration data."
            )
        spans = np.subtract(self.high, self.low)
        return tuple(np.subtract(self.mean, self.low) / spans), tuple(self.std / spans)

    def normalise(self, batch: "NDArray[np.uint8] | torch.Tensor") -> "torch.Tensor":
        """The float model's input, on the device of `batch`. Event counts keep their values."""
        import torch

        if not isinstance(batch, torch.Tensor):
            batch = torch.from_numpy(np.array(batch, order="C"))
        values = batch.to(torch.float32)
        if self.kind != "events":
            mean, std = (values.new_tensor(each).view(-1, 1, 1) for each in self.as_pixels())
            values = (values / 255 - mean) / std
        return values.reshape(-1, *self.network_shape) if self.axes else values

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values."""
        return {
            key: list(value) if isinstance(value, tuple) else value
            for key, value in asdict(self).items()
            if key not in _LATER_FIELDS or value != getattr(Preprocessing, key)
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Preprocessing":
        try:
            return cls(**stored)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(
                f"The stored preprocessing cannot be read ({error}). "
                "The file is damaged, or needs a later release of bishop-rtl."
            ) from error
