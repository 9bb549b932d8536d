"""A sweep's Pareto plot."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import cycle

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bishop.reporting import drawing
from bishop.reporting.parts import Chart, Exhibit, Source, Table
from bishop.reporting.text import counted, exact, label, with_interval
from bishop.sweeping.results import Front, Point, Sweep

_SOURCES = {
    "config": Source.CONFIG,
    "estimate": Source.ESTIMATE,
    "RTL simulation": Source.RTL,
    "synthesis": Source.SYNTHESIS,
    "routing": Source.ROUTING,
    "golden model": Source.GOLDEN,
    "float model": Source.FLOAT,
}
_TITLES = {
    "cycles": "cycles a sample",
    "luts": "LUTs",
    "ffs": "flip-flops",
    "brams": "block RAMs",
    "dsps": "DSPs",
    "fmax_mhz": "MHz",
    "energy_uj": "µJ a sample",
    "energy_delay_uj_ms": "µJ ms",
}
_COLOURS = (drawing.BLUE, drawing.ORANGE, drawing.GREEN, drawing.PINK, drawing.SKY, drawing.RED)
_MOST_CHARTS, _MOST_NUMBERED, _MOST_NAMED = 12, 20, 12


def exhibit(file: str, sweep: Sweep) -> Exhibit:
    fronts = [front for front in sweep.fronts if front.points]
    first, *others = sweep.objectives
    across: Sequence[str | None] = others or (None,)
    charts = [_chart(sweep, front, first, other) for front in fronts for other in across]
    tables = [_front_table(sweep, front) for front in fronts]
    if failed := [[_name(p), p.error or ""] for p in sweep.points if p.status == "failed"]:
        tables.append(Table("Failed points", [], ["point", "error"], failed))

    statuses = Counter(point.status for point in sweep.points)
    unfinished = "".join(f", {statuses[s]:,} {s}" for s in ("failed", "pending") if statuses[s])
    best = sum(len(front.points) for front in fronts)
    finding = (
        f"{sweep.name} has {counted(len(sweep.points), 'point')}{unfinished}, and {best:,} on the "
        f"Pareto front of {' and '.join(map(_title, sweep.objectives))}."
    )
    if len(charts) > _MOST_CHARTS:
        finding += f" These are the first {_MOST_CHARTS} of {len(charts)} charts."
    return Exhibit(file, finding, charts[:_MOST_CHARTS], tables)


def _title(figure: str) -> str:
    return _TITLES.get(figure, figure.replace("_", " "))


def _name(point: Point) -> str:
    return f"{point.model}: {point.label}" if point.model else point.label


def _sources(points: Sequence[Point], figures: Iterable[str]) -> list[Source]:
    found = (point.sources[figure] for figure in figures for point in points)
    return [_SOURCES[each] for each in dict.fromkeys(found)]


def _chart(sweep: Sweep, front: Front, first: str, other: str | None) -> Chart:
    """With no `other` objective, the points lie side by side in their order."""
    points = [p for p in sweep.points if p.model == front.model and p.has(sweep.objectives)]
    best = [sweep.points[index] for index in front.points]
    colours = dict(zip(dict.fromkeys(point.target for point in points), cycle(_COLOURS)))
    order = {id(point): index for index, point in enumerate(sweep.points)}

    def places(some: Sequence[Point]) -> tuple[list[float], list[float]]:
        across = [getattr(p, other) if other else order[id(p)] for p in some]
        return across, [getattr(point, first) for point in some]

    def axis_title(figure: str) -> str:
        origins = " or ".join(each.value for each in _sources(points, [figure]))
        return f"{label(_title(figure))} ({origins})"

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        for target, colour in colours.items():
            own = [point for point in points if point.target == target]
            axes.plot(*places([p for p in own if p.usable]), "o", ms=6, color=colour, mec="white")
            axes.plot(*places([p for p in own if not p.usable]), "x", ms=5, color=colour)
        if len(sweep.objectives) == 2:
            axes.plot(*places(best), drawstyle="steps-pre", color=drawing.INK, lw=0.8, zorder=1)
        _draw_intervals(axes, points, places(points), (other, first))
        axes.plot(*places(best), "o", ms=9, mfc="none", color=drawing.INK)
        for number, place in enumerate(zip(*places(best[:_MOST_NUMBERED]), strict=True), start=1):
            axes.annotate(str(number), place, (-5, -12), textcoords="offset points", ha="right")
        drawing.scale_to(axes, *places(points))
        axes.set(xlabel=axis_title(other) if other else "point", ylabel=axis_title(first))
        if len(colours) <= _MOST_NAMED:
            drawing.key(figure, {label(name, 18): c for name, c in colours.items()}, columns=3)

    figures = [first, other] if other else [first]
    return Chart(
        name="pareto",
        title=" against ".join(map(_title, figures)) + (f", {front.model}" if front.model else ""),
        sources=_sources(points, figures),
        caption="The ringed points are the front, numbered as in its table. A cross does not fit "
        "its board, or misses its clock."
        + " Bars are 95% intervals, and the dashed line is the float model."
        * ("accuracy" in figures),
        draw=draw,
        height=3.8,
    )


def _draw_intervals(
    axes: Axes,
    points: Sequence[Point],
    places: tuple[list[float], list[float]],
    figures: tuple[str | None, str],
) -> None:
    """Along whichever axis has the accuracy."""
    if "accuracy" not in figures:
        return
    upright = figures[1] == "accuracy"
    bars, baseline = (axes.vlines, axes.axhline) if upright else (axes.hlines, axes.axvline)
    for point, at in zip(points, places[not upright], strict=True):
        if point.interval:
            bars(at, point.interval[0], point.interval[1], color=drawing.PALE, zorder=1)
    for share in {point.float_accuracy for point in points} - {None}:
        baseline(share or 0, color=drawing.MUTED, linestyle="--", linewidth=0.8)


def _written(point: Point, figure: str) -> str:
    value = getattr(point, figure)
    interval = {"accuracy": point.interval, "float_accuracy": point.float_interval}.get(figure)
    return with_interval(value, (interval[0], interval[1])) if interval else exact(value)


def _front_table(sweep: Sweep, front: Front) -> Table:
    best = [sweep.points[index] for index in front.points]
    scored = all(point.float_accuracy is not None and point.accuracy is not None for point in best)
    shown = list(dict.fromkeys([*sweep.objectives, *["accuracy", "float_accuracy"] * scored]))
    rows = [
        [f"{number}. {point.label}", *(_written(point, each) for each in shown)]
        for number, point in enumerate(best, start=1)
    ]
    title = f"The front of {front.model}" if front.model else "The front"
    heading = ["point", *map(_title, shown)]
    return Table(title, _sources(best, shown), heading, rows, unfolded=True)
