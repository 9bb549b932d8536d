"""The commands that take each family's netlist to a bitstream."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bishop_fpga.boards import Board
from bishop_fpga.boards.parts import gowin_database

logger = logging.getLogger(__name__)

NAME = "bishop"
NETLIST = f"{NAME}.json"
DELAYS = f"{NAME}.sdf"
TOOLS = {
    "ecp5": ("nextpnr-ecp5", "ecppack"),
    "gowin": ("nextpnr-himbaechel-gowin", "gowin_pack"),
}


@dataclass(frozen=True, kw_only=True)
class Toolchain:
    """`route` reads NETLIST and `inputs`, and writes `routed`; `pack` makes `bitstream`."""

    route: tuple[str, ...]
    pack: tuple[str, ...]
    inputs: Mapping[str, str]
    """The constraints, by file name."""
    routed: str
    bitstream: str
    by_products: tuple[str, ...] = ()


def toolchain(board: Board, plan: Any) -> Toolchain:
    """From the commands of Amaranth's build `plan`, which know the package and the speed grade."""
    commands = json.loads(plan.files[f"build_{NAME}.json"])["commands"]
    _, (_, *route), (_, *pack), *afterwards = commands
    for command in afterwards:
        logger.warning(
            "The platform would go on to run `%s`, which is left out. openFPGALoader does not "
            "need it, but another programmer may.",
            " ".join(command),
        )
    density = board.placement_density
    placing = ("--placer-heap-beta", str(density)) if density else ()
    if board.device.family == "ecp5":
        return ecp5_toolchain((*route, *placing), tuple(pack), plan.files[f"{NAME}.lpf"])

    # Amaranth's own command is for the retired nextpnr-gowin.
    part, family, routed = (route[route.index(f"--{n}") + 1] for n in ("device", "family", "write"))
    options = [f"family={gowin_database(family)}", f"cst={NAME}.cst"]
    options += ["ireg_in_iob", "oreg_in_iob", "ioreg_in_iob"] if board.sdram else []
    device = ("--device", part, *(word for option in options for word in ("--vopt", option)))
    files = ("--json", NETLIST, "--write", routed, "--sdf", DELAYS)
    return Toolchain(
        # It does not work out a PLL's frequency, so every clock is held to the fastest.
        route=(*device, *files, "--freq", str(max(board.clocks.values())), *placing),
        pack=tuple(gowin_database(word) if word == family else word for word in pack),
        inputs={f"{NAME}.cst": plan.files[f"{NAME}.cst"]},
        routed=routed,
        bitstream=f"{NAME}.fs",
        by_products=(DELAYS,),
    )


def ecp5_toolchain(route: tuple[str, ...], pack: tuple[str, ...], pins: str) -> Toolchain:
    return Toolchain(
        route=route,
        pack=pack,
        inputs={f"{NAME}.lpf": pins},
        routed=f"{NAME}.config",
        bitstream=f"{NAME}.bit",
    )
