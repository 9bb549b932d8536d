"""Routes, drawn on their inputs."""

from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from bishop_sw.graph.nodes import Pair
from bishop_sw.methods.probe.routes import Routes, fair_routes
from bishop_sw.methods.probe.tokens import Tokens

_ACROSS = 6
_PANEL = 1.45  # inches


def draw_routes(routes: Routes, test: Tokens, path: Path) -> None:
    """The probe's on a sample of each of the first classes, and under them Uncert's."""
    rows = {"Probe": routes}
    if test.uncert is not None:
        rows["Uncert"] = fair_routes(test.uncert, routes.shape[1])
    firsts = np.unique(test.labels, return_index=True)[1]
    shown = list(dict.fromkeys([*np.sort(firsts), *range(_ACROSS)]))[:_ACROSS]
    with matplotlib.style.context(["default", {"font.size": 9}]):
        size = (_PANEL * _ACROSS + 0.9, _PANEL * len(rows) + 0.3)
        figure = Figure(size, layout="constrained")
        panels = figure.subplots(len(rows), _ACROSS, squeeze=False)
        for row, (name, drawn) in zip(panels, rows.items(), strict=True):
            row[0].set_ylabel(name)
            for axes, sample in zip(row, shown, strict=True):
                dots = _draw(axes, _backdrop(test, sample), drawn[sample], test.grid)
        for axes, sample in zip(panels[0], shown, strict=True):
            axes.set_title(f"Class {test.labels[sample]}", size=9)
        ticks = MaxNLocator(4, integer=True)
        figure.colorbar(dots, ax=panels, label="Rank", ticks=ticks, pad=0.01).ax.invert_yaxis()
        figure.savefig(path, format="png", dpi=100, metadata={"Software": None})


def _backdrop(test: Tokens, sample: int) -> NDArray[Any]:
    """Height x width x 3, from 0 to 1. Without an input, the length of each token."""
    if test.inputs is None:
        planes = np.linalg.norm(test.values[sample], axis=1).reshape(1, *test.grid)
    else:
        planes = np.nan_to_num(test.inputs[sample].astype(np.float32))
    if planes.ndim == 4:
        planes = np.sqrt(planes.sum((0, 1)))[None]
    planes = planes[:3] if len(planes) in (3, 4) else planes.mean(0)[None].repeat(3, 0)
    return np.moveaxis((planes - planes.min()) / (np.ptp(planes) or 1), 0, 2)


def _draw(axes: Axes, backdrop: NDArray[Any], route: Routes, grid: Pair) -> PathCollection:
    rows, columns = grid
    aspect = backdrop.shape[0] / backdrop.shape[1] * columns / rows
    extent = (-0.5, columns - 0.5, rows - 0.5, -0.5)
    axes.imshow(0.75 * backdrop, extent=extent, aspect=aspect, interpolation="nearest")
    y, x = np.divmod(route, columns)
    axes.plot(x, y, color="white", linewidth=0.6, alpha=0.6)
    axes.set(xticks=[], yticks=[])
    ranks = np.arange(1, len(route) + 1)
    areas = max(72 * _PANEL / max(grid), 7) ** 2 * np.linspace(0.45, 0.12, len(route))
    return axes.scatter(x, y, areas, ranks, cmap="plasma_r", edgecolors="white", lw=0.4, zorder=3)
