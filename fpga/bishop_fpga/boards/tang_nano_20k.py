"""The Sipeed Tang Nano 20K, which amaranth-boards lacks."""

from typing import Any

from amaranth.build import Attrs, Clock, Pins, Resource
from amaranth.vendor import GowinPlatform
from amaranth_boards.resources import SDRAMResource, UARTResource

_LVCMOS = Attrs(IO_TYPE="LVCMOS33")


def _pads(sites: str) -> str:
    return " ".join(f"IO{site}" for site in sites.split())


# The chip is inside the FPGA's package, so it has pads of the die, and no pins.
_SDRAM = {
    "clk": "R11B",
    "cke": "L13A",
    "cs_n": "L14B",
    "ras_n": "L13B",
    "cas_n": "L14A",
    "we_n": "L12B",
    "ba": "R13A R12A",
    "a": "R14A R13B R14B R15A L16B L17B L16A L17A L15B L15A R12B",
    "dqm": "L12A R11A L18A R15B",
    "dq": "L3A L3B L8A L8B L9A L9B L11A L11B R9B R9A R5B R6A R5A R4B R3B R3A "
    "L39B L39A L35B L35A L30B L30A L20A L18B R17A R16A R16B R17B R18A R18B R44A R44B",
}


class TangNano20kPlatform(GowinPlatform):
    part = "GW2AR-LV18QN88C8/I7"
    family = "GW2AR-18C"
    default_clk: Any = "clk27"
    connectors: Any = ()
    resources: Any = (
        Resource("clk27", 0, Pins("4", dir="i"), Clock(27e6), _LVCMOS),
        UARTResource(0, rx="70", tx="69", attrs=_LVCMOS),
        SDRAMResource(0, **{name: _pads(sites) for name, sites in _SDRAM.items()}, attrs=_LVCMOS),
    )
