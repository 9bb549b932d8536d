"""Bundle activity, and how the stratifier split the work."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from bishop.reporting import drawing
from bishop.reporting.measurement import Compiled, Layer, LayerInput, Measurement
from bishop.reporting.parts import Chart, Exhibit, Source, Table
from bishop.reporting.text import percent


def exhibit(file: str, program: Compiled, measured: Measurement | None) -> Exhibit | None:
    if not program.inputs:
        return None
    shares = [each.active_bundles for each in program.inputs]
    tokens, steps = program.bundle
    finding = (
        f"Of the bundles of {tokens} tokens by {steps} steps, {percent(min(shares))} to "
        f"{percent(max(shares))} hold a spike, by layer. The cores skip the others."
    )
    charts = [_activity(program.inputs)]
    if measured and (dense := measured.simulation.dense_share) is not None:
        charts.append(_split([layer for layer in measured.simulation.layers if layer.adds]))
        finding += (
            f" The dense core makes {percent(dense)} of the adds, and the sparse core "
            f"{percent(1 - dense)}."
        )
    rows = [
        [each.name, f"{each.density:.1%}", f"{each.active_bundles:.1%}", f"{each.threshold or 0:g}"]
        for each in program.inputs
    ]
    heading = ["layer", "spikes", "active bundles", "stratifier's threshold"]
    table = Table("Input of each layer", [Source.GOLDEN], heading, rows)
    return Exhibit(file, finding, charts, [table])


def _activity(inputs: Sequence[LayerInput]) -> Chart:
    shown, note = drawing.largest(inputs, lambda each: each.active_bundles)

    def draw(figure: Figure) -> None:
        axes = drawing.rows_of(figure, [each.name for each in shown], "share of the input")
        drawing.bars(axes, [each.active_bundles for each in shown], drawing.PALE)
        drawing.bars(axes, [each.density for each in shown], drawing.INK, height=0.3)
        drawing.write_ticks(axes.xaxis, percent)
        drawing.key(figure, {"active bundles": drawing.PALE, "spikes": drawing.INK})

    return Chart(
        name="activity",
        title="Spikes and active bundles",
        sources=[Source.GOLDEN],
        caption=f"At each convolution's input, on the compiler's calibration samples.{note}",
        draw=draw,
        height=drawing.height_of(len(shown)),
    )


def _split(layers: Sequence[Layer]) -> Chart:
    shown, note = drawing.largest(layers, lambda layer: layer.adds)
    colours = {"dense core": drawing.BLUE, "sparse core": drawing.ORANGE}
    parts = {
        "dense core": [layer.dense_adds for layer in shown],
        "sparse core": [layer.sparse_adds for layer in shown],
    }

    def draw(figure: Figure) -> None:
        axes = drawing.rows_of(figure, [layer.name for layer in shown], "adds")
        drawing.stack(axes, parts, colours)
        drawing.key(figure, colours)

    return Chart(
        name="split",
        title="Dense and sparse adds",
        sources=[Source.RTL],
        caption=f"A bundle with more spikes than its layer's threshold is dense.{note}",
        draw=draw,
        height=drawing.height_of(len(shown)),
    )
