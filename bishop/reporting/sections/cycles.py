"""Cycles and stalls per layer."""

from collections.abc import Sequence
from itertools import cycle

from matplotlib.figure import Figure

from bishop.reporting import drawing
from bishop.reporting.measurement import Layer, Measurement
from bishop.reporting.parts import Chart, Exhibit, Source, Table
from bishop.reporting.text import counted, percent, whole

_STALL_COLOURS = (drawing.MUTED, drawing.RED, drawing.ORANGE, drawing.GREEN)


def exhibit(file: str, measured: Measurement) -> Exhibit:
    simulation = measured.simulation
    layers = simulation.layers
    shown, note = drawing.largest(layers, lambda layer: layer.cycles)
    slowest = max(layers, key=lambda layer: layer.cycles)
    stalls = {cause: sum(_stalls(layers, cause)) for cause in layers[0].stalls}
    finding = (
        f"A run of {counted(measured.program.batch, 'sample')} takes {whole(simulation.cycles)} "
        f"cycles, as the mean over {counted(simulation.samples, 'sample')}. The slowest layer is "
        f"{slowest.name}, with {percent(slowest.cycles, simulation.cycles)} of them."
    )
    if any(stalls.values()):
        cause = max(stalls, key=stalls.__getitem__)
        share = percent(stalls[cause], simulation.cycles)
        finding += f" The commonest stall is {cause}, in {share} of the cycles."
    charts = [_cycles(shown, note), _stall_chart(shown, list(stalls), note)]
    return Exhibit(file, finding, charts, [_table(layers)])


def _stalls(layers: Sequence[Layer], cause: str) -> list[float]:
    return [layer.stalls.get(cause, 0) for layer in layers]


def _cycles(layers: Sequence[Layer], note: str) -> Chart:
    colours = {
        each.bound_by: drawing.UNIT_COLOURS.get(each.bound_by, drawing.INK) for each in layers
    }

    def draw(figure: Figure) -> None:
        axes = drawing.rows_of(figure, [layer.name for layer in layers], "cycles")
        drawing.bars(axes, [layer.cycles for layer in layers], drawing.PALE)
        floors = [min(layer.roofline_cycles, layer.cycles) for layer in layers]
        drawing.bars(axes, floors, [colours[layer.bound_by] for layer in layers])
        drawing.key(figure, colours, columns=5)

    return Chart(
        name="cycles",
        title="Cycles per layer",
        sources=[Source.RTL],
        caption="The coloured part is what the layer's busiest resource would need alone, and its "
        f"colour names that resource.{note}",
        draw=draw,
        height=drawing.height_of(len(layers)),
    )


def _stall_chart(layers: Sequence[Layer], causes: Sequence[str], note: str) -> Chart:
    colours = dict(zip(causes, cycle(_STALL_COLOURS)))

    def draw(figure: Figure) -> None:
        axes = drawing.rows_of(figure, [layer.name for layer in layers], "stalled cycles")
        drawing.stack(axes, {cause: _stalls(layers, cause) for cause in causes}, colours)
        drawing.key(figure, colours)

    return Chart(
        name="stalls",
        title="Stalls per layer",
        sources=[Source.RTL],
        caption="Compute waits for an instruction, a load or a store; in a drain stall a core "
        f"waits for the spike generator. A cycle can have two causes.{note}",
        draw=draw,
        height=drawing.height_of(len(layers)),
    )


def _table(layers: Sequence[Layer]) -> Table:
    units, causes = list(layers[0].busy), list(layers[0].stalls)
    heading = [
        *("layer", "cycles"),
        *(unit.replace("_", " ") for unit in units),
        *(f"{cause} stall" for cause in causes),
    ]
    rows = [
        [
            *(layer.name, whole(layer.cycles)),
            *(percent(layer.busy.get(unit, 0), layer.cycles) for unit in units),
            *(percent(layer.stalls.get(cause, 0), layer.cycles) for cause in causes),
        ]
        for layer in layers
    ]
    return Table("Busy and stalled shares of each layer", [Source.RTL], heading, rows)
