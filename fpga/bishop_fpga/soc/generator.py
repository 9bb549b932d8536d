"""Asks LiteX for a SoC, in a process of its own. The replies are cached."""

import os
import sys
from pathlib import Path
from typing import Any

import msgspec

from bishop_fpga import tools
from bishop_fpga.boards.platforms import Pads

REQUEST, REPLY = "request.json", "reply.json"
SIMULATED_CHIP = "MT41K128M16"


class Wiring(msgspec.Struct, kw_only=True):
    """What LiteX needs to know of a board. `oscillator` and `button` are among the `pads`."""

    part: str
    chip: str
    pads: dict[str, Pads]
    oscillator: str
    button: str | None
    oscillator_mhz: float
    clock_mhz: float


class Generated(msgspec.Struct, kw_only=True):
    """A SoC without the core's own Verilog, which has to have an AXI port of `axi_bits`."""

    sources: dict[str, str]
    axi_bits: int
    addresses: dict[str, int]
    """What firmware.c needs, by the names that it uses."""
    memory_bytes: int
    extras: dict[str, str] = {}
    """Of a board: its pin constraints, and LiteX's headers."""
    banks: list[str] = []
    """Of a model: the file that fills each bank. They take rows in turn, a word on each line."""
    row_bytes: int = 0
    word_bytes: int = 0


def generate_soc(request: Wiring | str = SIMULATED_CHIP, **limits: Any) -> Generated:
    """For a board, or around a model of the chip of that name. `limits` are `Tool.run`'s."""
    versions = [tools.find(name).version for name in ("litex", tools.RISCV_GCC)]
    environment = {
        "PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path),
        # The BIOS is built with the Meson and Ninja of this Python's environment.
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        "LITEX_ENV_CC_TRIPLE": tools.RISCV_GCC.removesuffix("-gcc"),
    }
    command = (sys.executable, "-m", "bishop_fpga.soc.designs")
    litex = tools.Tool("LiteX", versions[0], "litex", command, environment)
    asked = msgspec.json.encode(request)
    key = tools.content_key(versions, asked.decode(), tools.source_key("bishop_fpga.soc"))
    with tools.scratch_folder() as folder:
        (folder / REQUEST).write_bytes(asked)
        log = folder / "litex.log"
        tools.run_once(key, folder, [REPLY], lambda: litex.run([], cwd=folder, log=log, **limits))
        return msgspec.json.decode((folder / REPLY).read_bytes(), type=Generated)
