"""From a sample as it was read to a model's 8-bit input, with a word on all that is lost."""

import logging
from collections import defaultdict
from functools import cached_property

import numpy as np

from bishop_hw.errors import InputError
from bishop_sw.data import features
from bishop_sw.data.events.binning import bin_events, find_sensor, is_turned, survey
from bishop_sw.data.events.recording import Recording, Sensor
from bishop_sw.data.images import DeepPicture, fit_image
from bishop_sw.data.preprocessing import NOUNS, Preprocessing
from bishop_sw.data.samples import Sample, Samples, spread
from bishop_sw.data.storage import progress

log = logging.getLogger(__name__)

MAX_COUNT = 255
_LISTED_SAMPLES = 5
_DEPTH_SAMPLES = 1024
_HARMLESS_EXCESS = 0.1


class Fitter:
    def __init__(self, samples: Samples) -> None:
        self._samples = samples
        self._noticed: dict[str, set[str]] = defaultdict(set)
        self.clipped_events: dict[str, int] = {}
        self.met_deep_pictures = False

    def __call__(self, index: int, rule: Preprocessing) -> np.ndarray:
        sample, name = self.read(index, rule), self._samples.name(index)
        if isinstance(sample, Recording):
            return self._clip(self._bin(sample, rule), name)
        if isinstance(sample, DeepPicture):
            return fit_image(self._shallow(sample, rule, name), rule, name)
        if not isinstance(sample, np.ndarray):
            return fit_image(sample, rule, name)
        if rule.real:
            return self._quantize(sample, rule, name)
        if rule.kind == "events":
            if sample.shape != rule.shape:
                raise InputError(
                    f"{name} is already binned to T,C,H,W = {sample.shape}, and the model takes "
                    f"{rule.shape}. Bin it to that shape, or give the raw recordings."
                )
            return self._clip(sample, name)
        if sample.shape != rule.shape:
            self._notice("fit", f"{name} has C,H,W = {sample.shape}; converting to {rule.shape}.")
        return fit_image(sample, rule, name)

    def read(self, index: int, rule: Preprocessing) -> Sample:
        """As it is stored, once it is known to be of the model's kind."""
        sample, name = self._samples.read(index), self._samples.name(index)
        if rule.real and isinstance(sample, np.ndarray) and sample.shape == rule.shape:
            return features.expect_finite(sample, name)
        frames = isinstance(sample, np.ndarray) and sample.ndim == 4
        kind = "events" if frames or isinstance(sample, Recording) else "image"
        if kind != rule.kind:
            found, wanted = "an image" if kind == "image" else "events", NOUNS[rule.kind]
            raise InputError(f"{name} holds {found}, and the model takes {wanted}. Give {wanted}.")
        return sample

    def _quantize(self, values: np.ndarray, rule: Preprocessing, name: str) -> np.ndarray:
        levels, excess = features.quantize(values, rule)
        if excess > _HARMLESS_EXCESS:
            message = (
                f"{name} has a value {excess:.0%} of its channel's range outside that range, and "
                "it is clipped. Calibrate on data like it, or widen low and high."
            )
            self._notice("range", message, name)
        return levels

    @cached_property
    def pixel_bits(self) -> int:
        """One depth for all the deep pictures, so that a dark one stays dark."""
        bits = 8
        for index in progress("Measuring pixels", spread(len(self._samples), _DEPTH_SAMPLES)):
            if isinstance(sample := self._samples.read(index), DeepPicture):
                bits = max(bits, sample.bits)
            if bits == 16:
                break
        return bits

    def _shallow(self, picture: DeepPicture, rule: Preprocessing, name: str) -> np.ndarray:
        self.met_deep_pictures = True
        bits = rule.pixel_bits or self.pixel_bits
        how = "Set the depth with --pixel-bits, in `bishop import` or `bishop train`."
        if int(picture.values.max()) >> bits:
            raise InputError(
                f"{name} has pixels up to {picture.values.max()}, over {bits} bits. {how}"
            )
        if picture.values.min() < 0:
            self._notice("negative", f"{name} has pixels below zero, which become black.")
        if not rule.pixel_bits and bits != 16:
            self._notice("depth", f"{name} does not fill 16 bits; assumed {bits}-bit pixels. {how}")
        return picture.pixels(bits)

    def _bin(self, recording: Recording, rule: Preprocessing) -> np.ndarray:
        found, name = survey(recording), recording.name
        sensor = find_sensor(found, rule)
        frame = Sensor(rule.height, rule.width)
        if recording.polarities == 1:
            frame = Sensor(1, rule.channels * rule.height * rule.width)
        if not found.count:
            self._notice("empty", f"{name} holds no events; its frames are all zero.")
        elif sensor != (rule.sensor_height or frame.height, rule.sensor_width or frame.width):
            self._notice("fit", f"{name} spans {sensor} pixels; scaling to {frame}.")
        if found.collapsed(rule):
            message = (
                f"{name} has only {found.instants} different time(s) for {found.count:,} events, "
                f"too few for {rule.time_steps} frames. Its timestamps seem to have collapsed, as "
                "a spreadsheet or float32 rounds them. Export it again, with whole 64-bit times."
            )
            self._notice("times", message, name)
        if recording.from_bottom and rule.first_row == "stored" and not is_turned(recording, rule):
            self._notice(
                "rows",
                f"{name} is AEDAT 2.0, which counts rows from the bottom, and the model takes rows "
                "as stored. If it learnt from another format, import it with --first-row top.",
            )
        return bin_events(found, sensor, rule)

    def _clip(self, counts: np.ndarray, name: str) -> np.ndarray:
        if counts.max() <= MAX_COUNT:
            return counts.astype(np.uint8)
        lost = int((counts[counts > MAX_COUNT] - MAX_COUNT).sum(dtype=np.float64))
        self.clipped_events[name] = lost
        message = (
            f"{name} has event counts up to {int(counts.max())}, and inputs have 8 bits: clipping "
            f"them to {MAX_COUNT} drops {lost} event(s). More time steps or a shorter recording "
            "would keep them."
        )
        self._notice("clip", message, name)
        return np.minimum(counts, MAX_COUNT).astype(np.uint8)

    def _notice(self, topic: str, message: str, sample: str = "") -> None:
        """Said once, or once for each of the first few samples, and not of thousands more."""
        told = self._noticed[topic]
        if sample not in told and len(told) <= _LISTED_SAMPLES:
            more = len(told) == _LISTED_SAMPLES
            log.warning(
                f"More samples are like {min(told)}, and are not listed." if more else message
            )
            told.add(sample)
