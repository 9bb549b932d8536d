"""Each layer against the peak rates of the cores and of the memory port."""

from collections import Counter
from collections.abc import Sequence

from matplotlib.figure import Figure

from bishop.reporting import drawing
from bishop.reporting.measurement import Compiled, Layer, Measurement
from bishop.reporting.parts import Chart, Exhibit, Source, Table
from bishop.reporting.text import compact, label, percent, whole

_NUMBERED = 4


def exhibit(file: str, measured: Measurement) -> Exhibit | None:
    program, simulation = measured.program, measured.simulation
    adding = [layer for layer in simulation.layers if layer.adds and layer.cycles]
    if not adding:
        return None
    rate = sum(layer.adds for layer in adding) / simulation.cycles
    floor = sum(layer.roofline_cycles for layer in simulation.layers)
    return Exhibit(
        file,
        f"The cores make {compact(rate)} useful adds a cycle, of a peak of "
        f"{program.adds_per_cycle:,} that only input full of spikes could reach. If no layer's "
        f"busiest resource ever idled, a run would take {percent(floor, simulation.cycles)} of its "
        "cycles.",
        [_roofline(program, adding), _bounds(simulation.layers)],
        [_table(simulation.layers)],
    )


def _roofline(program: Compiled, layers: Sequence[Layer]) -> Chart:
    peak, port = program.adds_per_cycle, program.bytes_per_cycle
    layers = sorted(layers, key=lambda layer: -layer.cycles)
    known = [peak / port, *(each.adds / each.bytes_moved for each in layers if each.bytes_moved)]
    left, edge = min(known) / 3, max(known) * 3

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        axes.set(xscale="log", yscale="log", xlabel="adds per byte moved", ylabel="adds per cycle")
        roof = [left, peak / port, edge * 1.5]
        axes.plot(roof, [min(x * port, peak) for x in roof], color=drawing.INK, linewidth=1.2)
        text = f"{peak:,} adds and {port} bytes a cycle"
        axes.text(edge * 1.5, peak * 1.12, text, ha="right", size=8, color=drawing.MUTED)
        names = []
        for rank, layer in enumerate(layers, start=1):
            x = layer.adds / layer.bytes_moved if layer.bytes_moved else edge
            y, size = layer.adds / layer.cycles, 3.5 + 10 * (layer.cycles / layers[0].cycles) ** 0.5
            colour = drawing.UNIT_COLOURS.get(layer.bound_by, drawing.INK)
            marker = "o" if layer.bytes_moved else ">"
            axes.plot(x, y, marker, ms=size, color=colour, mec="white", mew=0.6, alpha=0.85)
            if rank <= _NUMBERED:
                axes.annotate(str(rank), (x, y), (7, -9), textcoords="offset points", size=8)
                names.append(f"{rank}  {label(layer.name, 60)}")
        figure.legend(
            axes.lines[: len(names)], names, loc="outside lower left", handlelength=0, fontsize=8
        )
        for handle in figure.legends[0].get_lines():
            handle.set_visible(False)
        lowest = min(left * port, *(layer.adds / layer.cycles for layer in layers))
        axes.set(xlim=(left, edge * 1.5), ylim=(lowest / 1.6, peak * 1.7))
        axes.grid()
        for axis in (axes.xaxis, axes.yaxis):
            drawing.write_ticks(axis, compact)

    return Chart(
        name="roofline",
        title="Roofline",
        sources=[Source.RTL],
        caption="A mark is a layer, sized by its cycles and coloured by its busiest resource. "
        "Those that move no bytes point right. A layer's bytes include loads for the next.",
        draw=draw,
        height=3.9,
    )


def _bounds(layers: Sequence[Layer]) -> Chart:
    cycles: Counter[str] = Counter()
    for layer in layers:
        cycles[layer.bound_by] += round(layer.cycles)
    names = [name for name, _ in cycles.most_common()]

    def draw(figure: Figure) -> None:
        axes = drawing.rows_of(figure, names, "")
        colours = [drawing.UNIT_COLOURS.get(name, drawing.INK) for name in names]
        lengths = [cycles[name] for name in names]
        drawing.labelled_bars(axes, lengths, colours, lambda each: percent(each, cycles.total()))

    return Chart(
        name="bounds",
        title="What bounds the run",
        sources=[Source.RTL],
        caption="The share of the cycles that is spent in layers whose busiest resource is this "
        "one. The longest bar is the first thing to widen.",
        draw=draw,
        height=0.2 + 0.3 * len(names),
    )


def _table(layers: Sequence[Layer]) -> Table:
    heading = ["layer", "adds", "bytes read", "bytes written", "cycles", "at best", "bound by"]
    counts = ("adds", "bytes_read", "bytes_written", "cycles", "roofline_cycles")
    rows = [
        [layer.name, *(whole(getattr(layer, each)) for each in counts), layer.bound_by]
        for layer in layers
    ]
    return Table("Work and traffic of each layer", [Source.RTL], heading, rows)
