"""A configuration from which LibreLane can begin to lay the netlist out."""

import json
from collections.abc import Mapping

from bishop_fpga.asic.technology import Technology
from bishop_fpga.flow.netlist import Cell

FILE = "librelane.json"
_IHP_VIEWS = "pdk_dir::libs.ref/sg13g2_sram"
_OWN_VIEWS = "dir::macros"


def configuration(
    top: str, clock: str, clock_mhz: float, names: Mapping[Cell, str], technology: Technology
) -> str:
    """The netlist is taken as it is. The macros are listed, but not placed."""
    macros = {}
    for library in technology.macro_libraries:
        for kind in library.cells:
            views = _IHP_VIEWS if kind.startswith("RM_IHPSG13_") else _OWN_VIEWS
            if instances := [name for cell, name in names.items() if cell.type == kind]:
                macros[kind] = {
                    "gds": [f"{views}/gds/{kind}.gds"],
                    "lef": [f"{views}/lef/{kind}.lef"],
                    "lib": {"*": [f"{views}/lib/{library.file_name}"]},
                    "instances": {n: {"location": None, "orientation": None} for n in instances},
                }
    settings = {
        "meta": {"version": 2, "flow": "Classic"},
        "DESIGN_NAME": top,
        "VERILOG_FILES": [f"dir::{top}.gates.v"],
        "SYNTH_ELABORATE_ONLY": True,
        "RUN_LINTER": False,
        "CLOCK_PORT": clock,
        "CLOCK_PERIOD": round(1000 / clock_mhz, 4),
        "PNR_SDC_FILE": f"dir::{top}.sdc",
        "SIGNOFF_SDC_FILE": f"dir::{top}.sdc",
        "MACROS": macros,
    }
    return json.dumps(settings, indent=2) + "\n"
