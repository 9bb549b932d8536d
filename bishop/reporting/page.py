"""Lays out the page, and its charts as PDF files."""

from base64 import b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from importlib import metadata

import jinja2
from markupsafe import Markup

from bishop.reporting import drawing
from bishop.reporting.folder import Holdings
from bishop.reporting.parts import Chart, Section, Source
from bishop.reporting.sections import MOST_FILES, sections_of
from bishop.reporting.summary import checks_of, headlines_of
from bishop.reporting.text import counted, printable

PAGE_FILE = "report.html"

_PIXELS_AN_INCH = 100


def rendered(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("bishop.reporting", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_as_text,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"counted": counted, "image": _image}
    return environment.get_template(template).render(values, version=metadata.version("bishop-rtl"))


def html_of(title: str, held: Holdings) -> str:
    sections = sections_of(held)
    return rendered(
        "page.html",
        title=title,
        held=held,
        checks=checks_of(held),
        headlines=list(headlines_of(held).items())[: 2 * MOST_FILES],
        sections=[section for section in sections if section.exhibits],
        left_out=_by_command([section for section in sections if not section.exhibits]),
        Source=Source,
    )


def pdfs_of(held: Holdings) -> Iterator[tuple[str, bytes]]:
    """Each chart with a file name. The second of a kind is NAME-2.pdf."""
    seen: Counter[str] = Counter()
    for exhibit in (each for section in sections_of(held) for each in section.exhibits):
        for chart in exhibit.charts:
            seen[chart.name] += 1
            number = f"-{seen[chart.name]}" if seen[chart.name] > 1 else ""
            yield f"{chart.name}{number}.pdf", drawing.to_pdf(chart, exhibit.file)


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _image(chart: Chart) -> dict[str, object]:
    """Attributes of an <img>, in which an SVG has ids of its own and can run no script."""
    return {
        "width": round(_PIXELS_AN_INCH * drawing.width_of(chart)),
        "height": round(_PIXELS_AN_INCH * chart.height),
        "alt": printable(f"Chart: {chart.title}"),
        "src": f"data:image/svg+xml;base64,{b64encode(drawing.to_svg(chart)).decode()}",
    }


def _by_command(sections: Sequence[Section]) -> dict[str, list[str]]:
    titles: dict[str, list[str]] = {}
    for section in sections:
        titles.setdefault(section.command, []).append(section.title)
    return titles
