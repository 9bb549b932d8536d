"""From a stream of events to frames of counts. Every event lands in exactly one frame."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bishop_hw.errors import InputError
from bishop_sw.data.events.recording import Column, Events, Recording, Sensor
from bishop_sw.data.preprocessing import Preprocessing
from bishop_sw.data.storage import damaged, progress

_ONE_PIXEL = Sensor(1, 1)
_KEPT_EVENTS = 1 << 19
"""A recording up to this long is decoded once; a longer one is streamed a second time."""


@dataclass
class Survey:
    """What binning must know of a recording before it starts."""

    recording: Recording
    count: int = 0
    start: int = 2**63
    end: int = -(2**63)
    extent: Sensor = _ONE_PIXEL
    instants: int = 0
    """How many different times the events have."""
    kept: list[Events] | None = None

    def chunks(self) -> Iterator[Events]:
        return self.recording.chunks() if self.kept is None else iter(self.kept)

    def collapsed(self, rule: Preprocessing) -> bool:
        """Whether so few times are left that the events cannot be told into their frames."""
        steps = rule.time_steps or 1
        if self.instants < steps:
            return self.count >= max(2 * self.instants, steps)
        counted = self.end - self.start < self.instants or self.instants == steps  # as steps are
        coarse = self.instants < 4 * steps and self.count >= 16 * self.instants
        return coarse and not counted and rule.binning == "time"


def survey(recording: Recording) -> Survey:
    found, kept = Survey(recording), []
    with progress(f"Reading {recording.name}", unit="event") as bar:
        for events in recording.chunks():
            if not len(events.t):
                continue
            bar.update(len(events.t))
            found.instants += int(np.count_nonzero(np.diff(events.t)))
            found.instants += not found.count or int(events.t[0]) != found.end
            found.count += len(events.t)
            found.start = min(found.start, int(events.t.min()))
            found.end = max(found.end, int(events.t.max()))
            reach = Sensor(int(events.y.max()) + 1, int(events.x.max()) + 1)
            found.extent = found.extent.covering(reach)
            if found.count <= _KEPT_EVENTS:
                kept.append(events)
    if recording.sensor and recording.sensor.covering(found.extent) != recording.sensor:
        detail = f"its events reach {found.extent} pixels on a sensor of {recording.sensor}"
        raise damaged(recording.name, detail)
    found.kept = kept if found.count <= _KEPT_EVENTS else None
    return found


def find_sensor(found: Survey, rule: Preprocessing) -> Sensor:
    """What is scaled to the frame: the file's sensor, else the model's, else the events' reach."""
    if found.recording.sensor:
        return found.recording.sensor
    sensor = Sensor(rule.sensor_height or rule.height, rule.sensor_width or rule.width)
    if found.recording.polarities == 1:
        sensor = Sensor(1, rule.sensor_width or math.prod(rule.shape[1:]))
    if sensor.covering(found.extent) != sensor and (rule.sensor_height or rule.sensor_width):
        raise InputError(
            f"{found.recording.name} has events that reach {found.extent} pixels, and the model's "
            f"sensor has {sensor}. Give a recording from that sensor, or one in a format that "
            "states its own size."
        )
    return sensor.covering(found.extent)


def bin_events(found: Survey, sensor: Sensor, rule: Preprocessing) -> NDArray[np.int64]:
    """T,2,H,W counts, with OFF events in channel 0. A row of units is spread over a whole frame."""
    recording, (steps, channels, height, width) = found.recording, rule.shape
    if recording.polarities == 1:
        channels, height, width = 1, 1, channels * height * width
    elif channels != 2:
        raise InputError(
            f"{recording.name} has two polarities, and the model takes {channels} "
            "channel(s). Give frames that are already binned."
        )
    counts = np.zeros(rule.shape, np.int64)
    edges = _time_edges(found, steps) if rule.binning == "time" else _count_edges(found, steps)
    done = 0
    for t, x, y, p in found.chunks():
        places = t if rule.binning == "time" else np.arange(done, done + len(t))
        done += len(t)
        if is_turned(recording, rule):
            x, y, p = 127 - y, 127 - x, 1 - p
        elif rule.first_row != "stored":
            x = sensor.width - 1 - x if recording.from_right else x
            if recording.from_bottom != (rule.first_row == "bottom"):
                y = sensor.height - 1 - y
        step = np.searchsorted(edges, places, side="right")
        cell = ((step * channels + p) * height + y * height // sensor.height) * width
        np.add.at(counts.reshape(-1), cell + x * width // sensor.width, 1)
    return counts


def is_turned(recording: Recording, rule: Preprocessing) -> bool:
    return recording.jaer_dvs128 and rule.dvs128_axes == "spikingjelly"


def _count_edges(found: Survey, steps: int) -> Column:
    # The last frame takes the remainder, as it did where the public checkpoints were trained.
    return np.arange(1, steps) * max(found.count // steps, 1)


def _time_edges(found: Survey, steps: int) -> Column:
    # Python's integers, since a 64-bit span times a step does not fit 64 bits.
    span = found.end - found.start
    edges = [found.start - (-step * span // steps) for step in range(1, steps)]
    return np.array(edges if span > 0 else [], np.int64)
