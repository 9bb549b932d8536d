"""The look of the charts, and their way to SVG and PDF."""

import io
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from bishop.reporting.parts import Chart
from bishop.reporting.text import compact, label

Row = TypeVar("Row")

INK, MUTED, PALE, GRID = "#1c2430", "#5b6675", "#cfd6df", "#e9edf2"
# After Okabe and Ito, whose colours stay apart for the colour-blind.
BLUE, ORANGE, GREEN, PINK, SKY, RED = (
    *("#1f6fb2", "#e69f00", "#009e73"),
    *("#cc79a7", "#6db9e8", "#d55e00"),
)
UNIT_COLOURS = {
    "adds": BLUE,
    "dense": BLUE,
    "sparse": ORANGE,
    "attention": PINK,
    "generator": GREEN,
    "scanner": SKY,
    "memory": MUTED,
    "waiting": RED,
}
MOST_ROWS = 60

_LOGARITHMIC_SPAN = 20
_NARROW, _WIDE, _ROW = 4.9, 10.2, 0.18  # inches
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a layer may be called $x$
    "svg.fonttype": "none",
    "svg.hashsalt": "bishop",
    "pdf.fonttype": 42,
    "font.size": 9,
    "text.color": INK,
    "axes.titlesize": 9,
    "axes.labelcolor": MUTED,
    "axes.edgecolor": PALE,
    "axes.axisbelow": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": GRID,
    "xtick.color": PALE,
    "ytick.color": PALE,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "legend.frameon": False,
    "legend.handlelength": 1,
    "legend.handletextpad": 0.4,
    "legend.columnspacing": 1.1,
}
# Text is laid out in DejaVu Sans, and the browser's own fonts are narrower.
_PAGE_FONT = "<style>text{font-family:system-ui,'DejaVu Sans',sans-serif!important}</style>"


def width_of(chart: Chart) -> float:
    return _WIDE if chart.wide else _NARROW


def to_svg(chart: Chart) -> bytes:
    with _drawn(chart, chart.height) as figure, io.StringIO() as file:
        figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
        svg = file.getvalue()
    svg = re.sub(r'<path d="[^"]*"', _shorter_path, svg[svg.index("<svg") :])
    return svg.replace("</svg>", f"{_PAGE_FONT}</svg>").encode()


def to_pdf(chart: Chart, origin: str) -> bytes:
    """A PDF travels alone, so it carries its title, its source and the file that it shows."""
    with _drawn(chart, chart.height + 0.45) as figure, io.BytesIO() as file:
        sources = " and ".join(source.value for source in chart.sources)
        stamp = f"{label(chart.title, 60)}\n{sources}; {label(origin)}"
        figure.supxlabel(stamp, x=0.01, ha="left", size=8, color=MUTED)
        figure.savefig(file, format="pdf", metadata={"CreationDate": None})
        return file.getvalue()


@contextmanager
def _drawn(chart: Chart, height: float) -> Iterator[Figure]:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser has more fonts
        figure = Figure((width_of(chart), height), layout="constrained")
        chart.draw(figure)
        yield figure


def _shorter_path(path: re.Match[str]) -> str:
    return re.sub(r"(\.\d\d)\d+", r"\1", " ".join(path[0].split()))


def height_of(rows: int, extra: float = 0.8) -> float:
    return extra + _ROW * max(rows, 2)


def largest(rows: Sequence[Row], size: Callable[[Row], float]) -> tuple[list[Row], str]:
    """As many as a chart has room for, in their order, and a sentence if that is not all."""
    ranked = sorted(range(len(rows)), key=lambda index: -size(rows[index]))
    note = f" The chart has the {MOST_ROWS} largest of {len(rows)}." if ranked[MOST_ROWS:] else ""
    return [rows[index] for index in sorted(ranked[:MOST_ROWS])], note


def rows_of(figure: Figure, names: Sequence[str], title: str) -> Axes:
    axes = figure.subplots()
    name_rows(axes, names, title)
    return axes


def name_rows(axes: Axes, names: Sequence[str], title: str) -> None:
    """Sets up a chart with a row for each name, from the top down."""
    axes.set_yticks(range(len(names)), [label(name) for name in names], color=INK, size=8.5)
    axes.set_ylim(max(len(names), 1) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.set_xlabel(title)
    axes.grid(axis="x")
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    write_ticks(axes.xaxis, compact)


def write_ticks(axis: Axis, write: Callable[[float], str]) -> None:
    """In plain text: matplotlib's own logarithmic ticks are mathtext."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: write(value)))
    axis.set_minor_locator(NullLocator())


def scale_to(axes: Axes, across: Sequence[float], up: Sequence[float]) -> None:
    """An axis whose values lie far apart is logarithmic."""
    for axis, values, set_scale in (
        (axes.xaxis, across, axes.set_xscale),
        (axes.yaxis, up, axes.set_yscale),
    ):
        if 0 < _LOGARITHMIC_SPAN * min(values, default=0) < max(values, default=0):
            set_scale("log")
            axis.set_major_locator(LogLocator(subs=(1, 3)))
        write_ticks(axis, lambda value: compact(value, digits=5))
    axes.margins(0.1)
    axes.grid()


def bars(axes: Axes, lengths: Any, colour: Any, left: Any = 0, height: float = 0.72) -> Any:
    return axes.barh(range(len(lengths)), lengths, height, left, color=colour, linewidth=0)


def stack(axes: Axes, parts: Mapping[str, Sequence[float]], colours: Mapping[str, str]) -> None:
    left: Any = 0
    for name, lengths in parts.items():
        bars(axes, lengths, colours[name], left)
        left = left + np.asarray(lengths)
    axes.set_xlim(0, 1.03 * np.max(left, initial=0) or 1)


def labelled_bars(
    axes: Axes, lengths: Sequence[float], colour: Any, write: Callable[[float], str] = compact
) -> None:
    """Each bar has its value at its end, in place of a scale."""
    bars(axes, lengths, colour)
    most = max(lengths, default=0) or 1
    for row, length in enumerate(lengths):
        if length:
            axes.text(length + 0.02 * most, row, write(length), va="center", size=8, color=MUTED)
    axes.set_xlim(0, 1.3 * most)
    axes.set_xticks([])
    axes.spines.bottom.set_visible(False)


def key(figure: Figure, colours: Mapping[str, str], columns: int = 4) -> None:
    patches = [Patch(color=colour) for colour in colours.values()]
    names = [label(name) for name in colours]
    figure.legend(patches, names, loc="outside upper right", ncols=columns)
