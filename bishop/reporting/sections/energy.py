"""The estimated energy of a sample, by unit and by what spends it."""

from matplotlib.figure import Figure

from bishop.reporting import drawing
from bishop.reporting.parts import Chart, Exhibit, Source, Table
from bishop.reporting.text import compact, percent
from bishop_fpga.asic.energy import Energy


def exhibit(file: str, energy: Energy) -> Exhibit | None:
    units = _largest_first({name: unit.get("energy_uj", 0) for name, unit in energy.units.items()})
    parts = _largest_first({name.replace("_", " "): uj for name, uj in energy.parts.items()})
    if not (units and parts):
        return None
    method = f"Before layout, from toggles in {energy.sampled_cycles:,} cycles of RTL simulation."
    dram = f"DRAM is assumed to cost {energy.dram_pj_per_byte:g} pJ a byte."
    name, most = units[0]
    rows = [
        [unit, f"{uj:,.2f}", percent(uj, energy.energy_uj)]
        for unit, uj in [*units, ("total", energy.energy_uj)]
    ]
    return Exhibit(
        file,
        f"A sample takes about {compact(energy.energy_uj)} µJ in {energy.library}. "
        f"The most goes to {name}: {percent(most, energy.energy_uj)}.",
        [
            _chart("energy", "Energy per unit", method, units),
            _chart("energy-parts", "What spends it", dram, parts),
        ],
        [Table("Energy of each unit", [Source.ESTIMATE], ["unit", "µJ", "share"], rows)],
    )


def _largest_first(microjoules: dict[str, float]) -> list[tuple[str, float]]:
    return sorted(microjoules.items(), key=lambda item: -item[1])


def _chart(name: str, title: str, caption: str, rows: list[tuple[str, float]]) -> Chart:
    shown, note = drawing.largest(rows, lambda row: row[1])

    def draw(figure: Figure) -> None:
        axes = drawing.rows_of(figure, [label for label, _ in shown], "µJ")
        drawing.bars(axes, [uj for _, uj in shown], drawing.BLUE)

    return Chart(
        name=name,
        title=title,
        sources=[Source.ESTIMATE],
        caption=caption + note,
        draw=draw,
        height=drawing.height_of(len(shown)),
    )
