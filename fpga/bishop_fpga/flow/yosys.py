"""Synthesis: from Amaranth's Verilog or RTLIL to a flat netlist of one family's cells."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bishop_fpga import tools
from bishop_fpga.flow import area, rtlil
from bishop_fpga.flow.families import Family
from bishop_fpga.flow.netlist import Cell, Netlist
from bishop_fpga.flow.report import Area
from bishop_hw import source_lines
from bishop_hw.gateware.vendor import VENDORS

NETLIST = "netlist.json"

_READERS = {".v": "read_verilog", ".sv": "read_verilog -sv", ".il": "read_rtlil"}

# Amaranth names an array's element `a[0]`, which Yosys can mistake for bit 0 of `a` when it reads
# ABC's result (YosysHQ/yosys issue 4349). Our Verilog has no such names. RTLIL does, and they make
# timing reports readable, so they are hidden only after a clash.
_NAME_CLASH = re.compile(
    r"Executing (ABC_OPS_REINTEGRATE|AIGER frontend).*\n(.*\n){0,4}ERROR: Assert"
)
_HIDE_ELEMENTS = r"rename -hide w:*\[*"

# Left alone, Yosys merges a tree of adds into full adders made of LUTs, which takes about half as
# many LUTs again as a carry chain for each add. Narrow adds, as in a bit count, do gain by it.
_ADDS_TO_CARRY_CHAINS = r"""
(* techmap_celltype = "$add $sub" *)
module carry_chain(A, B, Y);
  parameter _TECHMAP_CELLTYPE_ = "";
  parameter A_SIGNED = 0, B_SIGNED = 0, A_WIDTH = 1, B_WIDTH = 1, Y_WIDTH = 1;
  input [A_WIDTH-1:0] A;
  input [B_WIDTH-1:0] B;
  output [Y_WIDTH-1:0] Y;
  wire _TECHMAP_FAIL_ = Y_WIDTH <= 6;
  wire subtract = _TECHMAP_CELLTYPE_ == "$sub";
  wire [Y_WIDTH-1:0] X, CO;
  \$alu #(
    .A_SIGNED(A_SIGNED), .B_SIGNED(B_SIGNED),
    .A_WIDTH(A_WIDTH), .B_WIDTH(B_WIDTH), .Y_WIDTH(Y_WIDTH)
  ) _TECHMAP_REPLACE_ (.A(A), .B(B), .BI(subtract), .CI(subtract), .X(X), .Y(Y), .CO(CO));
endmodule
"""
RULES = {"carry_chains.v": _ADDS_TO_CARRY_CHAINS}
"""The files that `commands` read beside the design."""


@dataclass(frozen=True)
class Synthesis:
    netlist: Netlist
    owners: Mapping[Cell, str]
    units: Mapping[str, Area]
    paired_luts: int | None = None
    lines: Mapping[str, str] = field(default_factory=dict)
    """The line of Python that made each signal, if the sources were marked."""

    @property
    def area(self) -> Area:
        return sum(self.units.values(), Area())

    @property
    def cells(self) -> dict[str, int]:
        return dict(sorted(Counter(cell.type for cell in self.owners).items()))


def run_yosys(
    sources: Mapping[str, str],
    top: str,
    family: Family,
    folder: Path,
    *,
    time_limit: float | None = None,
    on_poll: Callable[[], object] | None = None,
) -> Synthesis:
    """Synthesise `sources` in `folder`, leaving there the log and NETLIST.

    Source lines are taken out first, so that an edit which only moves them changes no result.
    """
    lines = {k: v for text in sources.values() for k, v in source_lines.by_signal(text).items()}
    sources = {name: source_lines.stripped(text) for name, text in sources.items()}
    modules = modules_by_unit(sources)
    reading, mapping = commands(sources, top, family)
    files = {
        name: rtlil.allow_collisions(text) if name.endswith(".il") else text
        for name, text in {**sources, **RULES}.items()
    }
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")
    yosys, log, start = tools.find("yosys"), folder / "yosys.log", time.monotonic()

    def run() -> None:
        for repair in [], [_HIDE_ELEMENTS]:
            left = None if time_limit is None else time_limit - (time.monotonic() - start)
            script = [*reading, *repair, *mapping]
            status = run_script(script, folder, time_limit=left, on_poll=on_poll, check=False)
            if not (status and _NAME_CLASH.search(log.read_text("utf-8", "replace"))):
                break
        if status:
            raise yosys.failure(status, log)

    key = tools.content_key(yosys.version, files, reading, mapping)
    tools.run_once(key, folder, [NETLIST, log.name], run)
    netlist = Netlist(folder / NETLIST, top)
    family.fold(netlist)
    owners = area.owners(netlist, modules)
    paired = family.pair(netlist, owners)
    netlist.save(folder / NETLIST)
    return Synthesis(netlist, owners, area.area_by_unit(netlist, family, owners), paired, lines)


def commands(sources: Mapping[str, str], top: str, family: Family) -> tuple[list[str], list[str]]:
    """Those that read the design and make it coarse cells, and those that map it to NETLIST."""
    synth = f"{family.synth} -top {top}"
    reading = [
        *(f"{_READERS[Path(name).suffix]} {name}" for name in sources if _is_hdl(name)),
        f"{synth} -run begin:begin",
        *tag_and_flatten(top, modules_by_unit(sources)),
        family.coarse.format(synth=synth),
        *["techmap -map carry_chains.v t:$add t:$sub"] * family.carry_chains,
    ]
    mapping = [
        family.mapping.format(synth=synth),
        "check -assert -mapped",
        "blackbox =A:whitebox",
        "hierarchy -purge_lib",
        f"write_json {NETLIST}",
    ]
    return reading, mapping


def _is_hdl(name: str) -> bool:
    """Other sources are the contents of memories."""
    return Path(name).suffix in _READERS


def run_script(commands: Sequence[str], folder: Path, **options: Any) -> int:
    """Run Yosys in `folder`, with the `options` of `Tool.run`. Its log is yosys.log."""
    (folder / "synth.ys").write_text("".join(f"{line}\n" for line in commands), "utf-8")
    # Yosys writes the log itself, because YoWASP's loses its standard output once ABC has run.
    arguments = ["-q", "-l", "yosys.log", "synth.ys"]
    return tools.find("yosys").run(arguments, cwd=folder, log=folder / "yosys.log", **options)


def tag_and_flatten(top: str, modules: Mapping[str, Sequence[str]]) -> list[str]:
    """The commands that make one module of a design, in which each cell knows its unit."""
    tags = (
        f'setattr -set src "{area.TAG}{unit}" {" ".join(f"{name}/t:$*" for name in names)}'
        for unit, names in modules.items()
    )
    for_simulation_only = f"delete -output {top}/w:probe"
    return ["proc", for_simulation_only, *tags, "flatten -noscopeinfo"]


def modules_by_unit(sources: Mapping[str, str]) -> dict[str, list[str]]:
    """Amaranth makes a module for each instance, and names it after the path to that instance.

    A vendor's modules belong to no unit. Their cells go with the unit that uses them.
    """
    modules = defaultdict(list)
    for text in sources.values():
        for name in re.findall(r"^module \\?([^\s(;]+)", text, re.MULTILINE):
            if not any(f"__{vendor}_" in name for vendor in VENDORS):
                modules[area.unit_of(re.split(r"\.|__", name)[1:])].append(name)
    return modules
