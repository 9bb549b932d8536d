"""Float against integer accuracy."""

from matplotlib.figure import Figure

from bishop.intervals import wilson
from bishop.reporting import drawing
from bishop.reporting.measurement import Accuracy, ClassScore, FloatModel, Measurement
from bishop.reporting.parts import Chart, Exhibit, Source, Table
from bishop.reporting.text import counted, percent, scored, span


def exhibit(file: str, measured: Measurement) -> Exhibit | None:
    if not (accuracy := measured.accuracy):
        return None
    samples = accuracy.samples
    finding = (
        f"With {measured.program.weight_bits}-bit weights, the program is right on "
        f"{accuracy.as_integers:.1%} of {counted(samples, 'sample')} of {measured.data} "
        f"(95% interval {span(wilson(accuracy.integer_hits, samples))})"
    )
    charts = [_by_class(accuracy)]
    if model := accuracy.model:
        finding += (
            f", and {model.name} in floats on {scored(accuracy.float_hits, samples)}. They give "
            f"the same answer on {model.same_answers:.1%}."
        )
        charts.append(_logits(model))
    else:
        finding += (
            ". It carries no float model. Compile it again, or put its model beside it under the "
            "same stem, and measure it again."
        )
    columns = 4 if model else 3
    heading = ["class", "samples", "right as integers", "right in floats"][:columns]
    rows = [_row(each)[:columns] for each in accuracy.classes]
    table = Table("Each class, with 95% intervals", charts[0].sources, heading, rows)
    return Exhibit(file, finding, charts, [table])


def _row(each: ClassScore) -> list[str]:
    hits = (each.integer_hits, each.float_hits)
    return [each.name, f"{each.samples:,}", *(scored(n, each.samples) for n in hits)]


def _by_class(accuracy: Accuracy) -> Chart:
    shown, note = drawing.largest(accuracy.classes, lambda each: each.samples)

    def draw(figure: Figure) -> None:
        axes, rows = figure.subplots(), range(len(shown))
        drawing.name_rows(axes, [each.name for each in shown], "accuracy")
        if accuracy.model:
            floats = [each.float_hits / each.samples for each in shown]
            axes.plot(floats, rows, "o", ms=9, mfc="none", color=drawing.INK, label="float")
        lows, highs = zip(*(wilson(each.integer_hits, each.samples) for each in shown), strict=True)
        axes.hlines(rows, lows, highs, color=drawing.SKY, linewidth=2, zorder=1)
        integers = [each.integer_hits / each.samples for each in shown]
        axes.plot(integers, rows, "o", ms=5, color=drawing.BLUE, label="integer")
        axes.set_xlim(-0.03, 1.04)
        axes.set_xticks([0, 0.25, 0.5, 0.75, 1])
        axes.grid(axis="y")
        drawing.write_ticks(axes.xaxis, percent)
        figure.legend(loc="outside upper right", ncols=2)

    return Chart(
        name="accuracy",
        title="Accuracy by class",
        sources=[Source.FLOAT, Source.GOLDEN] if accuracy.model else [Source.GOLDEN],
        caption="A line is the integer accuracy's 95% interval. The golden model is the integer "
        f"graph that the RTL is checked against.{note}",
        draw=draw,
        height=0.9 + 0.22 * max(len(shown), 2),
    )


def _logits(model: FloatModel) -> Chart:
    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        axes.axline((0, 0), slope=1, color=drawing.PALE, linewidth=1)
        floats, integers = ([pair[side] for pair in model.logits] for side in (0, 1))
        axes.plot(floats, integers, ".", ms=3.5, mew=0, color=drawing.BLUE, alpha=0.6)
        axes.set(xlabel="in floats", ylabel="as integers, rescaled")
        axes.grid()

    return Chart(
        name="logits",
        title="Logits, float against integer",
        sources=[Source.FLOAT, Source.GOLDEN],
        caption=f"The first {counted(len(model.logits), 'logit')}. Rounding moves them off the "
        "line, and so does pruning that only the program has.",
        draw=draw,
        height=3.1,
    )
