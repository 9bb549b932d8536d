"""The critical path of each clock."""

import re
from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from bishop.reporting import drawing
from bishop.reporting.parts import Chart, Exhibit, Source, Table
from bishop.reporting.text import label
from bishop_fpga.asic.flow import AsicReport
from bishop_fpga.flow.report import BitstreamReport, Clock, Step, SynthesisReport

_OPENSTA_STEP = re.compile(r"^ *-?\d+\.\d+ +(\d{1,9}\.\d+) [\^v] (.+)$", re.MULTILINE)


def exhibit(file: str, build: SynthesisReport | AsicReport) -> Exhibit | None:
    if isinstance(build, AsicReport):
        return _of_asic(file, build)
    if not isinstance(build, BitstreamReport):
        return None
    worst = min(build.clocks, key=lambda clock: clock.fmax_mhz / clock.clock_mhz)
    which = "has the least margin. It " if len(build.clocks) > 1 else ""
    caption = "Registers and named signals on the way, at the time that the path reaches them."
    paths = [clock for clock in build.clocks if clock.path]
    charts = [
        _path(f"Slowest path of clock {each.name}", each.path, each, Source.ROUTING, caption)
        for each in paths
    ]
    return Exhibit(
        file,
        f"Clock {worst.name} {which}reaches {worst.fmax_mhz:.1f} MHz and needs "
        f"{worst.clock_mhz:g}, with {worst.logic_ns:.1f} ns of logic and {worst.routing_ns:.1f} ns "
        f"of routing on its slowest path. {worst.caveat}".rstrip(),
        [*charts, _budget(build.clocks)],
        [_table(f"Path of clock {each.name}", each.path, Source.ROUTING) for each in paths],
    )


def _of_asic(file: str, build: AsicReport) -> Exhibit | None:
    launch = build.critical_path.partition("data arrival time")[0]
    path = [Step(pin.strip(), float(time)) for time, pin in _OPENSTA_STEP.findall(launch)]
    if not path:
        return None
    caption = "Cells on the way, by OpenSTA before layout: wires are the library's default load."
    return Exhibit(
        file,
        f"The netlist reaches {build.fmax_mhz:.1f} MHz and needs {build.clock_mhz:g}.",
        [_path("Slowest path", path, build, Source.SYNTHESIS, caption)],
        [_table("The path", path, Source.SYNTHESIS)],
    )


def _path(
    title: str, path: Sequence[Step], clock: Clock | AsicReport, source: Source, caption: str
) -> Chart:
    delays = np.diff([0, *(step.arrival_ns for step in path)]).tolist()
    shown, note = drawing.largest(list(zip(path, delays, strict=True)), lambda pair: pair[1])
    period = 1000 / clock.clock_mhz

    def draw(figure: Figure) -> None:
        axes = drawing.rows_of(figure, [step.signal for step, _ in shown], "ns")
        colour = drawing.BLUE if clock.fmax_mhz >= clock.clock_mhz else drawing.RED
        starts = [step.arrival_ns - delay for step, delay in shown]
        drawing.bars(axes, [delay for _, delay in shown], colour, starts)
        axes.axvline(period, color=drawing.INK, linewidth=1, linestyle=(0, (3, 2)))
        axes.set_title(f"period {period:.2f} ns", loc="right", color=drawing.MUTED)
        axes.set_xlim(0, 1.02 * max(period, path[-1].arrival_ns))

    return Chart(
        name="critical-path",
        title=title,
        sources=[source],
        caption=caption + note,
        draw=draw,
        height=drawing.height_of(len(shown), 0.9),
    )


def _budget(clocks: Sequence[Clock]) -> Chart:
    colours = {"logic": drawing.BLUE, "routing": drawing.SKY, "slack": drawing.PALE}
    parts = {
        "logic": [each.logic_ns for each in clocks],
        "routing": [each.routing_ns for each in clocks],
        "slack": [max(1000 / each.clock_mhz - 1000 / each.fmax_mhz, 0) for each in clocks],
    }

    def draw(figure: Figure) -> None:
        names = [f"{label(each.name, 16)}, {each.clock_mhz:g} MHz" for each in clocks]
        axes = drawing.rows_of(figure, names, "ns")
        drawing.stack(axes, parts, colours)
        drawing.key(figure, colours)

    return Chart(
        name="clock-period",
        title="Where the period goes",
        sources=[Source.ROUTING],
        caption="On each clock's slowest path, from register to register, by nextpnr.",
        draw=draw,
        height=drawing.height_of(len(clocks), 0.9),
    )


def _table(title: str, path: Sequence[Step], source: Source) -> Table:
    rows = [
        [step.signal + (f" ({step.source})" if step.source else ""), f"{step.arrival_ns:.2f}"]
        for step in path
    ]
    return Table(title, [source], ["signal", "reached at, ns"], rows)
