"""Area per unit, on an FPGA or in standard cells."""

from matplotlib.figure import Figure

from bishop.reporting import drawing
from bishop.reporting.parts import Chart, Exhibit, Source, Table
from bishop.reporting.text import compact, exact, percent, whole
from bishop_fpga.asic.flow import AsicReport, UnitArea
from bishop_fpga.flow.report import Area, BitstreamReport, SynthesisReport, Use

_RESOURCES = {"luts": "LUTs", "ffs": "flip-flops", "brams": "block RAMs", "dsps": "DSPs"}
_SITES = {
    "TRELLIS_COMB": "LUTs",
    "LUT4": "LUTs",
    "TRELLIS_FF": "flip-flops",
    "DFF": "flip-flops",
    "DP16KD": "block RAMs",
    "BSRAM": "block RAMs",
    "MULT18X18D": "DSPs",
    "MULT18X18": "DSPs",
}
"""nextpnr's names for the ECP5's and Gowin's."""


def exhibit(file: str, build: SynthesisReport | AsicReport) -> Exhibit | None:
    if not build.units:
        return None
    return _of_fpga(file, build) if isinstance(build, SynthesisReport) else _of_asic(file, build)


def _of_fpga(file: str, build: SynthesisReport) -> Exhibit:
    units = dict(sorted(build.units.items(), key=lambda item: -item[1].luts))
    caption = "LUTs include LUT RAM and carry cells."
    if build.carry_only_luts is not None:
        caption += f" Carry chains occupy {build.carry_only_luts:,} more LUT sites, with no logic."
    charts = [_by_unit("area", "Logic per unit", caption, units, ("luts", "ffs"))]
    if owners := {name: area for name, area in units.items() if area.brams or area.dsps}:
        caption = "Block RAMs are the family's full-size blocks."
        charts += [_by_unit("blocks", "RAMs and DSPs per unit", caption, owners, ("brams", "dsps"))]
    routed = build if isinstance(build, BitstreamReport) else None
    if routed and (sites := {_SITES[k]: v for k, v in routed.utilization.items() if k in _SITES}):
        charts.append(_fill(sites))

    rows = [
        [name, *(exact(getattr(area, each)) for each in _RESOURCES)]
        for name, area in [*units.items(), ("total", build.area)]
    ]
    where = routed.board if routed else build.family
    name, first = next(iter(units.items()))
    return Exhibit(
        file,
        f"{build.top} takes {build.area.luts:,} LUTs on {where}. "
        f"Its largest unit is {name}, with {percent(first.luts, build.area.luts)} of them.",
        charts,
        [Table("Area of each unit", [Source.SYNTHESIS], ["unit", *_RESOURCES.values()], rows)],
    )


def _by_unit(
    name: str, title: str, caption: str, units: dict[str, Area], resources: tuple[str, str]
) -> Chart:
    shown, note = drawing.largest(list(units), lambda unit: getattr(units[unit], resources[0]))

    def draw(figure: Figure) -> None:
        pair = figure.subplots(1, 2)
        drawing.name_rows(pair[0], shown, "")
        pair[1].set(ylim=pair[0].get_ylim(), yticks=[])
        for axes, each, colour in zip(pair, resources, (drawing.BLUE, drawing.SKY), strict=True):
            drawing.labelled_bars(axes, [getattr(units[unit], each) for unit in shown], colour)
            axes.set_title(_RESOURCES[each], loc="left")

    return Chart(
        name=name,
        title=title,
        sources=[Source.SYNTHESIS],
        caption=caption + note,
        draw=draw,
        height=drawing.height_of(len(shown), 0.4),
    )


def _fill(sites: dict[str, Use]) -> Chart:
    names = [name for name in _RESOURCES.values() if name in sites]
    uses = [sites[name] for name in names]

    def draw(figure: Figure) -> None:
        axes = drawing.rows_of(figure, names, "")
        drawing.bars(axes, [1] * len(uses), drawing.GRID)
        drawing.bars(axes, [use["used"] / use["available"] for use in uses], drawing.BLUE)
        for row, use in enumerate(uses):
            text = f"{percent(use['used'], use['available'])} of {use['available']:,}"
            axes.text(1.03, row, text, va="center", size=8, color=drawing.MUTED)
        axes.set(xlim=(0, 1.35), xticks=[])
        axes.spines.bottom.set_visible(False)

    return Chart(
        name="device",
        title="Share of the device",
        sources=[Source.ROUTING],
        caption="As nextpnr placed it.",
        draw=draw,
        height=drawing.height_of(len(names), 0.2),
    )


def _of_asic(file: str, build: AsicReport) -> Exhibit:
    units = sorted(build.units.items(), key=lambda item: -item[1].area_um2)
    shown, note = drawing.largest(units, lambda item: item[1].area_um2)

    def draw(figure: Figure) -> None:
        axes, colours = figure.subplots(), {"logic": drawing.BLUE, "SRAM": drawing.SKY}
        drawing.name_rows(axes, [name for name, _ in shown], "µm²")
        parts = {"logic": [a.logic_um2 for _, a in shown], "SRAM": [a.sram_um2 for _, a in shown]}
        drawing.stack(axes, parts, colours)
        drawing.key(figure, colours)

    chart = Chart(
        name="cell-area",
        title="Cell area per unit",
        sources=[Source.SYNTHESIS],
        caption=f"Cells and macros alone, before layout.{note}",
        draw=draw,
        height=drawing.height_of(len(shown)),
    )
    total = UnitArea(build.area_um2, build.logic_um2, build.sram_um2, share=1)
    rows = [
        [name, *map(whole, (area.area_um2, area.logic_um2, area.sram_um2))]
        for name, area in [*units, ("total", total)]
    ]
    return Exhibit(
        file,
        f"{build.top} takes {compact(build.area_um2 / 1e6)} mm² in {build.library}, "
        f"{percent(build.sram_um2, build.area_um2)} of it SRAM. Its largest unit is {units[0][0]}.",
        [chart],
        [Table("Area of each unit", chart.sources, ["unit", "µm²", "logic", "SRAM"], rows)],
    )
