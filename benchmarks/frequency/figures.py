"""The two figures of docs/results/frequency.md, in the style of the report's."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from response import low_pass
from spectra import NeuronSpectra

from bishop.reporting import drawing
from bishop.reporting.parts import Chart
from bishop.reporting.text import compact

Gains = tuple[NDArray, NDArray]
"""Of the float neuron, and of the hardware's."""

_COLOURS = (drawing.BLUE, drawing.GREEN, drawing.RED)


def response(
    path: Path, tau: float, frequencies: NDArray, membrane: Gains, firing: Mapping[float, Gains]
) -> None:
    """`firing` is by firing rate."""

    def draw(figure: Figure) -> None:
        below, above = figure.subplots(1, 2, sharey=True)
        fine = np.linspace(0, 0.5, 101)
        for axes, title in (below, "The membrane, below the threshold"), (above, "The firing rate"):
            axes.plot(fine, abs(low_pass(tau, fine)), color=drawing.INK, lw=1, label="H(z)")
            axes.set(title=title, xlabel="cycles a step")
            axes.grid()
        below.set(ylabel="gain, relative to a constant input", ylim=(0, 2.1))
        below.plot(frequencies, membrane[0], "o", mfc="none", color=drawing.MUTED, label="float")
        below.plot(frequencies, membrane[1], ".", ms=4, color=drawing.MUTED, label="hardware")
        for (rate, (real, integer)), colour in zip(firing.items(), _COLOURS, strict=True):
            above.plot(frequencies, real / real[0], "o", mfc="none", color=colour)
            name = f"fires {rate:.0%} of the time"
            above.plot(frequencies, integer / integer[0], ".", ms=4, color=colour, label=name)
        below.legend()
        above.legend(markerscale=2)

    _save(path, draw)


def spectra(path: Path, layers: Mapping[str, NeuronSpectra]) -> None:
    def draw(figure: Figure) -> None:
        panels = figure.subplots(1, len(layers), sharey=True)
        for axes, (name, layer) in zip(panels, layers.items(), strict=True):
            curves = {"input": layer.inputs, "a ReLU": layer.rectified, "spikes": layer.spikes}
            colours = (drawing.INK, drawing.SKY, drawing.RED)
            for (label, each), colour in zip(curves.items(), colours, strict=True):
                axes.plot(each.frequencies, each.power, ".-", color=colour, lw=1, label=label)
            axes.set(title=name, xlabel="cycles a token", yscale="log", xlim=(0, 0.52))
            axes.grid()
            drawing.write_ticks(axes.yaxis, compact)
        panels[0].set_ylabel("power; white noise is 1")
        panels[-1].legend()

    _save(path, draw)


def _save(path: Path, draw: Callable[[Figure], None]) -> None:
    chart = Chart(name="", title="", sources=(), caption="", draw=draw, height=2.9, wide=True)
    path.write_bytes(drawing.to_svg(chart))
