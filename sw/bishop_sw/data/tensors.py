"""What a bare array means: the order of its axes and the scale of its values."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bishop_hw.errors import InputError
from bishop_sw.data.preprocessing import Preprocessing
from bishop_sw.data.samples import UNLABELLED, Labelling, Sample, Samples, spread
from bishop_sw.data.storage import Rows, quiet_floats

log = logging.getLogger(__name__)

PROBED_SAMPLES = 64
_DIM = 64
"""Pictures are hardly ever all darker than this."""
IF_FEATURES = 'If they are features, give the model the kind "features" or "sequence" (--kind).'
EXACT = "..."
"""The layout of samples that have the model's own shape."""
_EVENT_AXES = ("TCHW", "THWC")
_IMAGE_AXES = ("HW", "HWC", "CHW")
_LAYOUTS = tuple(batch + axes for batch in ("N", "") for axes in _IMAGE_AXES + _EVENT_AXES)


class ShapeError(InputError):
    """Samples of `shape` are not what a model of features takes."""

    def __init__(self, message: str, shape: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.shape = shape


def find_layout(
    shape: tuple[int, ...],
    rule: Preprocessing | None,
    origin: object,
    *,
    batched: bool | None = None,
    usual: Sequence[str] = (),
) -> str:
    """Name the axes of `shape`, as in "NHWC". Only a `usual` layout may win a tie."""
    if rule and (rule.real or rule.axes):
        return _exact_layout(shape, rule, origin, batched)
    scores = {
        layout: score
        for layout in _LAYOUTS
        if len(layout) == len(shape) and batched in (None, "N" in layout)
        if (score := _score(dict(zip(layout, shape, strict=True)), rule))
    }
    best = [layout for layout, score in scores.items() if score == max(scores.values())]
    best = [layout for layout in best if layout in usual] or best
    if len(best) == 1:
        return best[0]
    if best:
        readings = " or ".join(map(",".join, best))
        raise InputError(
            f"{origin} is ambiguous: its shape {shape} could be {readings}. "
            "Save it in an .npz as `x`, with the axes N,H,W,C."
        )
    wanted = {
        "image": "images as N,H,W,C or N,C,H,W",
        "events": "event counts as N,T,2,H,W, or events with the fields t, x, y and p",
    }
    remedy = (
        f"The model takes {wanted[rule.kind]}" if rule else f"Give {'; '.join(wanted.values())}"
    )
    raise InputError(
        f"{origin} has the shape {shape}, which cannot be used. {remedy}. {IF_FEATURES}"
    )


def _exact_layout(
    shape: tuple[int, ...], rule: Preprocessing, origin: object, batched: bool | None
) -> str:
    """Features are neither resized nor transposed; only axes of one entry may come and go."""
    if batched is not False and shape and _squeezed(shape[1:]) == _squeezed(rule.shape):
        return "N" + EXACT
    if not batched and _squeezed(shape) == _squeezed(rule.shape):
        return EXACT
    axes = ",".join(rule.axes or "TCHW"[-len(rule.shape) :])
    raise ShapeError(
        f"{origin} has the shape {shape}, and the model takes samples of {axes} = "
        f"{rule.network_shape}. Give them in that shape, along the first axis.",
        shape[1:] if batched else shape,
    )


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size != 1]


def _score(axes: dict[str, int], rule: Preprocessing | None) -> int:
    """How well one reading of a shape fits; 0 if it makes no sense."""
    channels, frame = axes.get("C", 1), (axes["H"], axes["W"])
    kind = "events" if "T" in axes else "image"
    if 0 in (channels, *frame) or (rule and rule.kind != kind):
        return 0
    same_channels = rule is not None and channels == rule.channels
    if not same_channels and channels not in ((2,) if kind == "events" else (1, 3, 4)):
        return 0
    if rule and frame == (rule.height, rule.width):
        return 4 + same_channels
    # A side this short is more likely a channel axis, or the columns of a table.
    return 2 + same_channels if min(frame) > 4 else 0 if rule else 1


def to_channels_first(sample: np.ndarray, layout: str) -> np.ndarray:
    if "C" not in layout:
        return sample[None]
    return np.moveaxis(sample, -1, -3) if layout.endswith("C") else sample


@dataclass(frozen=True)
class PixelScale:
    """`pixel = value * gain + offset`."""

    description: str
    gain: float | np.ndarray = 1.0
    offset: float | np.ndarray = 0.0
    whole: bool = False
    """Believed only if it gives whole pixels."""

    @quiet_floats
    def pixels(self, image: np.ndarray) -> NDArray[np.uint8] | None:
        if image.dtype == np.uint8:
            return image
        exact = image.astype(np.float64) * self.gain + self.offset
        if not np.isfinite(exact).all():
            return None
        rounded = np.rint(exact)
        if rounded.min() < 0 or rounded.max() > 255:
            return None
        if self.whole and np.abs(exact - rounded).max() > 0.25:
            return None
        return rounded.astype(np.uint8)


@quiet_floats
def find_scale(
    images: Sequence[np.ndarray], rule: Preprocessing | None, origin: object
) -> PixelScale:
    """One scale for a whole data set, judged from some of its C,H,W images."""
    if not images or images[0].dtype == np.uint8:
        return PixelScale("0 to 255")
    # Normalised values and features are small, so such values must be whole to pass as 0 to 255.
    largest = max(image.max() for image in images)
    plain = PixelScale("0 to 255", whole=largest < _DIM)
    scales = [plain] if images[0].dtype.kind in "iu" else [PixelScale("0 to 1", 255.0), plain]
    if rule and len(images[0]) == rule.channels and images[0].dtype.kind == "f":
        mean, std = (255 * np.reshape(each, (-1, 1, 1)) for each in (rule.mean, rule.std))
        scales.append(PixelScale("the model's normalisation", std, mean, whole=True))
    fitting = (each for each in scales if all(each.pixels(image) is not None for image in images))
    scale = next(fitting, None)
    dim = scale and isinstance(scale.gain, float) and 0 < float(largest) * scale.gain < _DIM
    if scale and (dim or (scale is plain and any((image % 1).any() for image in images))):
        log.warning(
            "%s has values up to %g, which were taken for pixels from %s. %s",
            origin, largest, scale.description, IF_FEATURES,
        )  # fmt: skip
    return scale or scales[0]


class Decoder:
    """Turns the arrays of one data set into 8-bit pixels or whole counts, channels first."""

    def __init__(
        self,
        origin: object,
        layout: str,
        read: Callable[[int], np.ndarray],
        length: int,
        rule: Preprocessing | None,
    ) -> None:
        self._layout, self._scale = layout, None
        self._shape = rule.shape if rule and layout in (EXACT, "N" + EXACT) else None
        self._real = rule is not None and rule.real
        if "T" not in layout and not self._shape:
            probe = [read(0)] if length else []
            if probe and probe[0].dtype != np.uint8:
                count = max(1, min(PROBED_SAMPLES, (1 << 24) // probe[0].size))
                probe = [read(index) for index in spread(length, count)]
            self._scale = find_scale(
                [to_channels_first(each, layout) for each in probe], rule, origin
            )

    @quiet_floats
    def __call__(self, sample: np.ndarray, name: str) -> np.ndarray:
        if self._shape is None:
            sample = to_channels_first(sample, self._layout)
        elif _squeezed(sample.shape) == _squeezed(self._shape):
            sample = sample.reshape(self._shape)
        else:
            raise InputError(f"{name} has the shape {sample.shape}. Give {self._shape}.")
        if self._real:
            return sample
        if self._scale is None:
            if sample.dtype.kind in "bu":
                return sample
            if not (np.isfinite(sample) & (sample >= 0) & (sample == np.floor(sample))).all():
                raise InputError(
                    f"{name} has values that are negative or not whole. "
                    "Give raw event counts, not normalised ones."
                )
            return sample
        pixels = self._scale.pixels(sample)
        if pixels is None:
            raise InputError(
                f"{name} has values from {sample.min():g} to {sample.max():g}, which are not "
                f"pixels on the scale of {self._scale.description}. Give uint8 pixels, or floats "
                f"from 0 to 1; the model's own normalisation is applied later. {IF_FEATURES}"
            )
        return pixels


def expect_numbers(dtype: np.dtype, origin: object) -> None:
    if dtype.kind not in "biuf":
        raise InputError(f"{origin} holds values of type {dtype}. Give real numbers.")


def miscounted(origin: object, samples: int, labels: int) -> InputError:
    return InputError(
        f"{origin} has {samples:,} samples and {labels:,} labels. Give one label for each sample."
    )


class ArraySamples(Samples):
    """One image or one stack of event frames, or many along the first axis."""

    def __init__(
        self,
        origin: object,
        array: Rows,
        labelling: Labelling | None,
        rule: Preprocessing | None,
        *,
        usual: Sequence[str] = (),
    ) -> None:
        expect_numbers(array.dtype, origin)
        labels = labelling.labels if labelling else None
        if rule and rule.channels == 1 and array.shape[1:] == (math.prod(rule.shape),):
            array = array.reshape(array.shape[0], *rule.shape)
        batched = True if labels is not None and len(labels) != 1 else None
        layout = find_layout(array.shape, rule, origin, batched=batched, usual=usual)
        self._origin, self._batched = origin, "N" in layout
        self._array = array if self._batched else array.reshape(1, *array.shape)
        length = self._array.shape[0]
        if labels is not None and len(labels) != length:
            raise miscounted(origin, length, len(labels))
        self.labelled_as(labelling or Labelling(np.broadcast_to(np.int64(UNLABELLED), length)))
        self._decode = Decoder(origin, layout, self._array.__getitem__, length, rule)

    def read(self, index: int) -> Sample:
        return self._decode(self._array[index], self.name(index))

    def name(self, index: int) -> str:
        return f"{self._origin}[{index}]" if self._batched else str(self._origin)
