"""A comparison as a table for people: in cells of text, and in CSV, Markdown and LaTeX."""

import csv
import io
import re
from collections.abc import Callable

from bishop.comparing.rows import Comparison, Row
from bishop.reporting.text import counted, exact, printable, span, with_interval
from bishop.sweeping.files import spreadsheet_cell

TEXT_COLUMNS = 2
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "µ": r"$\mu$"}
_LATEX |= {"[": "{[}", "]": "{]}", "*": "{*}"} | {sign: f"\\{sign}" for sign in "&%$#_{}"}


def _float_accuracy(row: Row) -> str:
    if row.float_accuracy is None or row.float_interval is None:
        return "-"
    return with_interval(row.float_accuracy, row.float_interval)


def _change(row: Row) -> str:
    if row.difference is None or row.paired_interval is None:
        return "-"
    return f"{100 * row.difference:+.1f} ({span(row.paired_interval, '+')})"


_COLUMNS: dict[str, Callable[[Row], str]] = {
    "Program": lambda row: row.name,
    "Target": lambda row: row.target,
    "Bits": lambda row: str(row.weight_bits),
    "Float accuracy": _float_accuracy,
    "Integer accuracy": lambda row: with_interval(row.accuracy, row.interval),
    "Change, points": _change,
    "Cycles": lambda row: f"{row.cycles:,}",
    "MHz": lambda row: f"{row.clock_mhz:g}" + "*" * row.clock_is_assumed,
    "Images/s": lambda row: f"{row.images_per_second:,.1f}",
    "LUTs": lambda row: f"{row.luts:,}",
    "RAMs": lambda row: exact(row.brams),
    "DSPs": lambda row: f"{row.dsps:,}",
    "µJ": lambda row: f"{row.energy_uj:,.1f}",
}


def cells(comparison: Comparison) -> list[list[str]]:
    """The heading, and then the rows."""
    shown = {name: cell for name, cell in _COLUMNS.items() if name != "µJ" or comparison.library}
    rows = ([_one_line(cell(row)) for cell in shown.values()] for row in comparison.rows)
    return [list(shown), *rows]


def caption(comparison: Comparison) -> str:
    """Where each figure comes from."""
    rows = comparison.rows
    areas = dict.fromkeys(f"{row.area_source} of the {row.family} {row.area_of}" for row in rows)
    sentences = [
        f"Accuracy is on {counted(comparison.samples, 'sample')} of {_one_line(comparison.data)},"
        " with 95% intervals in brackets.",
        "The change from the first row is paired by sample." * (len(rows) > 1),
        f"Cycles are from RTL simulation. Area: {'; '.join(areas)}.",
        "A clock with * is assumed." * any(row.clock_is_assumed for row in rows),
        f"Energy is an estimate before layout, for {comparison.library}."
        * bool(comparison.library),
        "No figure is from a physical board.",
    ]
    return " ".join(filter(None, sentences))


def as_markdown(comparison: Comparison) -> str:
    def text(cell: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", cell)

    heading, *rows = ([text(cell) for cell in line] for line in cells(comparison))
    rule = ["---"] * TEXT_COLUMNS + ["--:"] * (len(heading) - TEXT_COLUMNS)
    table = "".join(f"| {' | '.join(line)} |\n" for line in (heading, rule, *rows))
    return f"{table}\n{text(caption(comparison))}\n"


def as_latex(comparison: Comparison) -> str:
    """A float that needs no package but graphicx, which scales it to the page."""

    def text(cell: str) -> str:
        return cell.translate(str.maketrans(_LATEX))

    heading, *rows = cells(comparison)
    sides = "l" * TEXT_COLUMNS + "r" * (len(heading) - TEXT_COLUMNS)
    first, *others = (" & ".join(map(text, line)) + r" \\" for line in (heading, *rows))
    lines = [
        r"% Needs \usepackage{graphicx}.",
        *(r"\begin{table*}", r"\centering", rf"\caption{{{text(caption(comparison))}}}"),
        *(r"\resizebox{\textwidth}{!}{%", rf"\begin{{tabular}}{{{sides}}}"),
        *(r"\hline", first, r"\hline", *others, r"\hline"),
        *(r"\end{tabular}}", r"\end{table*}"),
    ]
    return "".join(f"{line}\n" for line in lines)


def as_csv(comparison: Comparison) -> str:
    """Every figure, unrounded. An interval takes two columns."""
    rows = []
    for row in comparison.rows:
        flat: dict[str, object] = {"samples": comparison.samples}
        for name, value in vars(row).items():
            if name.endswith("interval"):
                flat[f"{name}_low"], flat[f"{name}_high"] = value or (None, None)
            else:
                flat[name] = spreadsheet_cell(value)
        rows.append({"name": flat.pop("name"), **flat})
    writer = csv.DictWriter(text := io.StringIO(), rows[0], quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _one_line(text: str) -> str:
    return printable(text).replace("\n", " ")
