"""Writes a comparison in every form: data, tables, and a page with its chart."""

import json
from pathlib import Path

from matplotlib.figure import Figure

from bishop.comparing import tables
from bishop.comparing.rows import Comparison
from bishop.reporting import drawing, page
from bishop.reporting.parts import Chart, Source
from bishop.reporting.text import label
from bishop_hw.files import atomic_folder

JSON_FILE, PAGE_FILE, CHART_FILE = "compare.json", "compare.html", "compare.pdf"
TABLE_FILES = {
    "compare.csv": tables.as_csv,
    "compare.md": tables.as_markdown,
    "compare.tex": tables.as_latex,
}
_MOST_NAMED = 12


def write_comparison(comparison: Comparison, out: Path) -> tuple[Path, ...]:
    chart, (heading, *rows) = _chart(comparison), tables.cells(comparison)
    shown = {
        "chart": chart,
        "heading": heading,
        "rows": rows,
        "caption": tables.caption(comparison),
    }
    texts = {
        JSON_FILE: json.dumps(comparison.to_dict(), indent=1) + "\n",
        **{name: as_text(comparison) for name, as_text in TABLE_FILES.items()},
        PAGE_FILE: page.rendered("compare.html", **shown),
    }
    # A name may come from a file's, which may not be UTF-8.
    files = {name: text.encode(errors="replace") for name, text in texts.items()}
    files[CHART_FILE] = drawing.to_pdf(chart, comparison.data)
    with atomic_folder(out) as folder:
        for name, contents in files.items():
            (folder / name).write_bytes(contents)
    return tuple(out / name for name in files)


def _chart(comparison: Comparison) -> Chart:
    rows = comparison.rows

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        cycles = [row.cycles for row in rows]
        lows, highs = zip(*(row.interval for row in rows), strict=True)
        axes.vlines(cycles, lows, highs, color=drawing.SKY, linewidth=2, label="95% interval")
        if floats := [(r.cycles, r.float_accuracy) for r in rows if r.float_accuracy is not None]:
            axes.plot(
                *zip(*floats, strict=True), "o", ms=9, mfc="none", c=drawing.INK, label="float"
            )
        axes.plot(cycles, [row.accuracy for row in rows], "o", color=drawing.BLUE, label="integer")
        for number, row in enumerate(rows, start=1):
            name = label(row.name, 24) if len(rows) <= _MOST_NAMED else str(number)
            axes.annotate(name, (row.cycles, row.accuracy), (7, 4), textcoords="offset points")
        drawing.scale_to(axes, cycles, [])
        drawing.write_ticks(axes.yaxis, lambda share: f"{100 * share:g}%")
        axes.set(xlabel="cycles a sample (RTL simulation)", ylabel="accuracy")
        figure.legend(loc="outside upper right", ncols=3)

    return Chart(
        name="compare",
        title="Accuracy against cycles",
        sources=[Source.GOLDEN, Source.FLOAT, Source.RTL],
        caption="Higher and further left is better.",
        draw=draw,
        height=4.2,
        wide=True,
    )
