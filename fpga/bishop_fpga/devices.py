"""The FPGAs that a board may have, and what each holds."""

import re
from dataclasses import dataclass

from bishop_hw.errors import InputError


@dataclass(frozen=True)
class Device:
    name: str
    family: str
    luts: int
    ffs: int
    brams: int
    dsps: int

    @property
    def routable(self) -> bool:
        """Whether the open tools go as far as a bitstream."""
        return self.family != "xilinx"


# By the pattern of their part names. The ECP5 12F has the die of the 25F.
_DEVICES = {
    r"LFE5U(M|M5G)?-(12|25)F": ("ecp5", 24288, 24288, 56, 28),
    r"LFE5U(M|M5G)?-45F": ("ecp5", 43848, 43848, 108, 72),
    r"LFE5U(M|M5G)?-85F": ("ecp5", 83640, 83640, 208, 156),
    r"GW2AR?-18C?": ("gowin", 20736, 15552, 46, 48),
    r"xc7a35ti?": ("xilinx", 20800, 41600, 50, 90),
    r"xc7a50ti?|xc7s50": ("xilinx", 32600, 65200, 75, 120),
    r"xc7a100ti?": ("xilinx", 63400, 126800, 135, 240),
    r"xc7a200ti?": ("xilinx", 134600, 269200, 365, 740),
}
_WHY_NOT = {
    "iCE40": "No iCE40 is large enough, as `bishop synth --family ice40` shows.",
    "GW1N": "A GW1N has at most 8,640 LUTs, too few for the accelerator.",
    "LCMXO": "A MachXO has no multipliers, and too few LUTs for the accelerator.",
}


def find_device(name: str) -> Device:
    for pattern, resources in _DEVICES.items():
        if re.fullmatch(pattern, name):
            return Device(name, *resources)
    reason = next((why for series, why in _WHY_NOT.items() if name.startswith(series)), None)
    raise InputError(
        f"No bitstream can be built for the {name}. {reason or 'The flow does not know that part.'}"
        " Choose a board with an ECP5 (12F to 85F), a Gowin GW2A-18 or an Artix-7."
    )
