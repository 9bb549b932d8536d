"""What each unit did over one run."""

from itertools import groupby
from statistics import fmean

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bishop.reporting import drawing
from bishop.reporting.measurement import Measurement, Timeline
from bishop.reporting.parts import Chart, Exhibit, Source
from bishop.reporting.text import label, percent

_LANE_HEIGHT = 0.84
_LETTERS_ACROSS = 140


def exhibit(file: str, measured: Measurement) -> Exhibit:
    timeline = measured.simulation.timeline
    means = {lane: fmean(shares) for lane, shares in timeline.lanes.items()}

    def draw(figure: Figure) -> None:
        axes = drawing.rows_of(figure, list(timeline.lanes), "cycle")
        for row, (lane, shares) in enumerate(timeline.lanes.items()):
            floor, colour = row + _LANE_HEIGHT / 2, drawing.UNIT_COLOURS.get(lane, drawing.INK)
            axes.axhspan(floor - _LANE_HEIGHT, floor, color="#f3f5f8", linewidth=0)
            edges = np.linspace(0, timeline.cycles, len(shares) + 1)
            tops = floor - _LANE_HEIGHT * np.array(shares)
            axes.stairs(tops, edges, baseline=floor, fill=True, color=colour, linewidth=0)
            axes.text(1.008 * timeline.cycles, row, percent(means[lane]), va="center", size=8.5)
        _mark_blocks(axes, timeline)
        axes.set(xlim=(0, timeline.cycles), ylim=(len(means) - 0.45, -1.15))
        axes.locator_params(axis="x", nbins=8)
        axes.grid(False)
        axes.spines.left.set_visible(False)

    chart = Chart(
        name="timeline",
        title="The units over one run",
        sources=[Source.RTL],
        caption="A full lane is a unit that works in every cycle; its mean is on the right. The "
        "counters are read as each instruction ends, so nothing finer shows. Waiting is the "
        "fetch, load and store stalls.",
        draw=draw,
        height=0.9 + 0.4 * len(means),
        wide=True,
    )
    busiest = max(means, key=lambda lane: (lane != "waiting", means[lane]))
    finding = f"The busiest unit is {busiest}, in {percent(means[busiest])} of the first run."
    return Exhibit(file, finding, [chart])


def _mark_blocks(axes: Axes, timeline: Timeline) -> None:
    """A line where each block of the network ends, and its name where there is room."""
    start = 0
    for block, turns in groupby(timeline.layers, key=lambda turn: _block_of(turn[0])):
        end = list(turns)[-1][1]
        room = int(_LETTERS_ACROSS * (end - start) / timeline.cycles)
        if room >= 1:
            axes.axvline(end, color=drawing.INK, linewidth=0.5, alpha=0.35)
        if room >= min(len(block), 7):
            name = label(block, max(room, 7))
            axes.text((start + end) / 2, -0.78, name, ha="center", va="center", size=8)
        start = end


def _block_of(layer: str) -> str:
    """stage3.0 for stage3.0.attn.q_conv, and embed for embed.conv."""
    parts = layer.split(".")
    return ".".join(parts[: 2 if parts[1:] and parts[1].isdigit() else 1])
