"""The ASIC flow: a netlist, its constraints, and its area, clock and power before layout."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from bishop_fpga import tools
from bishop_fpga.asic import librelane, power, timing
from bishop_fpga.asic.fanout import clock_nets
from bishop_fpga.asic.mapping import map_to_cells, structural_verilog
from bishop_fpga.asic.registers import instance_names, rtl_names
from bishop_fpga.asic.technology import Technology
from bishop_fpga.estimate.rams import rams
from bishop_fpga.flow.area import OTHER
from bishop_fpga.flow.netlist import Cell, Netlist
from bishop_fpga.flow.workspace import TIME_LIMIT, versions, workspace
from bishop_fpga.records import Amount, Count, Positive, restore
from bishop_hw.config import Config
from bishop_hw.errors import CheckError, InputError
from bishop_hw.reprs import one_line
from bishop_hw.verilog import IP_CORE, top_name, unit_sources, without_initial_values

FORMAT_VERSION = 1
MAX_CLOCK_MHZ = 100_000
MAX_FLIP_FLOP_KIB = 48
"""Of RAM, where there are no macros. More takes the tools hours and tens of gigabytes."""
_WHOLE = ("accelerator", IP_CORE)


@dataclass(frozen=True, kw_only=True)
class Chip:
    """A mapped design, with the Verilog that it came from."""

    config: Config
    technology: Technology
    verilog: str
    netlist: Netlist
    owners: Mapping[Cell, str]
    names: Mapping[Cell, str]
    """Of the instances in the gate netlist."""
    timing: timing.Timing


@dataclass(frozen=True)
class UnitArea:
    area_um2: Amount
    logic_um2: Amount
    sram_um2: Amount
    share: float


@dataclass(frozen=True, kw_only=True)
class AsicReport:
    """All before layout. `units` add up to the totals, and `cells` counts each kind of cell."""

    top: str
    library: str
    config: Mapping[str, Count]
    area_um2: Amount
    logic_um2: Amount
    sram_um2: Amount
    units: Mapping[str, UnitArea]
    cells: Mapping[str, int]
    max_fanout: int
    """Of any net but the clocks."""
    fmax_mhz: Positive
    clock_mhz: Positive
    critical_path: str
    power_mw: Amount
    power_parts_mw: Mapping[str, float]
    power_assumes: str
    netlist: Path
    sdc: Path
    tools: Mapping[str, str]

    __repr__ = one_line

    @property
    def timing_met(self) -> bool:
        return self.fmax_mhz >= self.clock_mhz

    def check(self) -> None:
        """Raise a CheckError that shows the path, if the clock was missed."""
        if not self.timing_met:
            raise CheckError(
                f"The netlist reaches {self.fmax_mhz:g} MHz and needs {self.clock_mhz:g}.\n"
                f"{self.critical_path}\nGive a slower clock, or a faster library."
            )

    def to_dict(self) -> dict[str, Any]:
        """The contents of report.json."""
        files = {"netlist": str(self.netlist), "sdc": str(self.sdc)}
        facts = {"stage": "before layout", "timing_met": self.timing_met}
        return {"format_version": FORMAT_VERSION, **asdict(self), **files, **facts}

    @staticmethod
    def from_dict(stored: dict[str, Any]) -> "AsicReport":
        return restore(AsicReport, stored, FORMAT_VERSION)


def build_asic(
    config: Config,
    technology: Technology,
    out: Path,
    *,
    top: str = "accelerator",
    clock_mhz: float | None = None,
    time_limit: float | None = TIME_LIMIT,
) -> AsicReport:
    """Map and time the accelerator, or the unit `top`. A missed clock is a result: see `check`."""
    used, name = versions("yosys", "sta"), top_name(top)
    with workspace(out, time_limit, stages=1) as work:
        work.begin("Mapping to cells and timing them")
        chip = _chip(config, technology, top, clock_mhz, work.folder, work.limits)
        netlist, sdc = f"{name}.gates.v", f"{name}.sdc"
        clock, mhz, unit = _clock(top), chip.timing.clock_mhz, technology.library.time_unit
        (work.folder / sdc).write_text(timing.sdc(chip.netlist, clock, mhz, unit))
        layout = librelane.configuration(name, clock, mhz, chip.names, technology)
        (work.folder / librelane.FILE).write_text(layout)
        units = _unit_areas(chip)
        clocks = clock_nets(chip.netlist, technology, clock)
        circuit = power.Circuit(chip.netlist, chip.owners, technology, clock)
        watts = circuit.assumed_watts(mhz)
        parts = {kind: round(1e3 * float(each.sum()), 4) for kind, each in watts.items()}
        report = AsicReport(
            top=name,
            library=technology.library.name,
            config=config.to_dict(),
            **{
                key: round(sum(getattr(unit, key) for unit in units.values()), 1)
                for key in ("area_um2", "logic_um2", "sram_um2")
            },
            units=units,
            cells=dict(sorted(Counter(cell.type for cell in chip.owners).items())),
            max_fanout=max(
                len(cells) for net, cells in chip.netlist.sinks().items() if net not in clocks
            ),
            fmax_mhz=chip.timing.fmax_mhz,
            clock_mhz=mhz,
            critical_path=chip.timing.critical_path,
            power_mw=round(sum(parts.values()), 4),
            power_parts_mw=parts,
            power_assumes=power.ASSUMPTION,
            netlist=out / netlist,
            sdc=out / sdc,
            tools=used,
        )
        files = [f"{name}.v", netlist, sdc, librelane.FILE, "yosys.log", timing.LOG]
        work.deliver(report.to_dict(), files)
    return report


def mapped_chip(config: Config, technology: Technology) -> Chip:
    """The accelerator as `build_asic` maps it, and from the same cache."""
    versions("yosys", "sta")
    with tools.scratch_folder() as folder:
        return _chip(config, technology, "accelerator", None, folder, dict)


def check_clock(clock_mhz: float | None) -> None:
    if clock_mhz is not None and not 0.001 <= clock_mhz <= MAX_CLOCK_MHZ:
        raise InputError(f"The clock is {clock_mhz:g} MHz. Give 0.001 to {MAX_CLOCK_MHZ:,}.")


def _chip(
    config: Config,
    technology: Technology,
    top: str,
    clock_mhz: float | None,
    folder: Path,
    limits: Any,
) -> Chip:
    check_clock(clock_mhz)
    _check_storage(config, technology, top)
    name = top_name(top)
    verilog = without_initial_values(unit_sources(config, top)[f"{name}.v"])
    netlist, owners = map_to_cells(
        {f"{name}.v": verilog}, name, _clock(top), technology, folder, **limits()
    )
    if top not in _WHOLE:
        owners = {cell: top if unit == OTHER else unit for cell, unit in owners.items()}
    stored = rtl_names(verilog, netlist, technology)
    names = instance_names(netlist, owners, stored)
    (folder / f"{name}.gates.v").write_text(structural_verilog(netlist, name, names))
    result = timing.run_sta(netlist, name, _clock(top), clock_mhz, technology, folder, **limits())
    return Chip(
        config=config,
        technology=technology,
        verilog=verilog,
        netlist=netlist,
        owners=owners,
        names=names,
        timing=timing.with_rtl_names(result, {names[cell]: rtl for cell, rtl in stored.items()}),
    )


def _clock(top: str) -> str:
    return "aclk" if top == IP_CORE else "clk"


def _check_storage(config: Config, technology: Technology, top: str) -> None:
    own = [ram for ram in rams(config) if top in (*_WHOLE, ram.unit)]
    kib = sum(ram.bits * ram.depth * ram.copies for ram in own) // 8192
    if not technology.macros and kib > MAX_FLIP_FLOP_KIB:
        raise InputError(
            f"The design has {kib} KiB of RAM, and at most {MAX_FLIP_FLOP_KIB} can be made of "
            "flip-flops. Give a folder of SRAM macros, or lower weight_kib, spike_kib, stream_kib, "
            "partial_words and attention_words."
        )


def _unit_areas(chip: Chip) -> dict[str, UnitArea]:
    """The largest first."""
    macros = {macro.cell.name for macro in chip.technology.macros}
    totals, srams = Counter[str](), Counter[str]()
    for (unit, kind), count in Counter((u, cell.type) for cell, u in chip.owners.items()).items():
        area: Any = count * chip.technology.cells[kind].area
        totals[unit] += area
        srams[unit] += area * (kind in macros)
    return {
        unit: UnitArea(
            area_um2=round(area, 1),
            logic_um2=round(area - srams[unit], 1),
            sram_um2=round(srams[unit], 1),
            share=round(area / (totals.total() or 1), 4),
        )
        for unit, area in totals.most_common()
    }
