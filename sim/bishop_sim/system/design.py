"""The sources of the simulated system, and the file that is its memory."""

from dataclasses import dataclass, replace
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import numpy as np
from amaranth.back import rtlil  # type: ignore[attr-defined]  # the stubs lack it

from bishop_fpga import tools
from bishop_hw.bus import BURST
from bishop_hw.config import Config
from bishop_hw.executable import Executable
from bishop_hw.gateware.accelerator import PROBE
from bishop_hw.gateware.cores import own_cores
from bishop_hw.verilog import top_name, unit_sources, without_initial_values
from bishop_sim.monitor import monitor_source

DESIGNS_KEPT = 100


@dataclass(frozen=True, kw_only=True)
class MemorySettings:
    """How the simulated memory behaves; see memory.sv."""

    latency: int | None = None
    """By default, the config's."""
    stalls: int = 0
    seed: int = 1
    base: int = 0
    extra: tuple[str, ...] = ()
    """More arguments for the simulator."""


def cached_sources(
    config: Config, unit: str = "accelerator", axi_bits: int | None = None
) -> dict[str, str]:
    """A unit's Verilog, kept by the config and by the text of the package that generates it.

    A core of one's own counts by its netlist, so an edit shows wherever its code lives.
    The registers have no initial values, so that a simulation can start them at random.
    """
    settings = replace(config, memory_latency=1).to_dict()
    cores = {
        place: rtlil.convert(core(config), emit_src=False)
        for place, core in own_cores(config).items()
    }
    store, name = tools.Store("verilog", DESIGNS_KEPT), f"{top_name(unit)}.v"
    key = tools.content_key(
        unit, axi_bits, settings, cores, tools.source_key("bishop_hw"), version("amaranth")
    )
    if (text := store.get(key)) is None:
        made = unit_sources(config, unit, axi_bits=axi_bits)[name]
        store.put(key, text := without_initial_values(made).encode())
    return {name: text.decode()}


def system_sources(config: Config, host: str) -> dict[str, str]:
    """The system, and the file `host` of this package, which drives it."""
    shared = (
        f"`define BUS_BITS {config.bus_bits}\n`define PROBE_BITS {PROBE.size}\n"
        f"typedef struct packed {{ logic [{BURST['words'].width - 1}:0] words; "
        "logic [31:0] address; } burst_t;\n"
    )
    names = ("memory.sv", "system.sv", "mapped_file.cpp", host)
    ours = {name: (files("bishop_sim.system") / name).read_text("utf-8") for name in names}
    return {"shared.sv": shared, **cached_sources(config), **monitor_source(), **ours}


class MemoryFile:
    """The program's memory, as a file that the simulator maps too."""

    def __init__(self, path: Path, executable: Executable) -> None:
        self._executable = executable
        self._bytes = np.memmap(path, np.uint8, "r+")

    @staticmethod
    def create(folder: Path, executable: Executable, settings: MemorySettings) -> list[str]:
        """Write the image to `folder`/memory. Returns the simulator's arguments for it."""
        executable.check_offsets()
        # Noise, not zeros, so that reading what was never written does not go unnoticed.
        rest = np.random.default_rng(0).bytes(executable.memory_bytes - len(executable.image))
        (folder / "memory").write_bytes(executable.image + rest)
        latency = settings.latency or executable.config.memory_latency
        values = vars(settings) | {"latency": latency, "memory": folder / "memory"}
        del values["extra"]
        # Likewise the accelerator's RAMs, and its registers.
        noise = ["+verilator+rand+reset+2", f"+verilator+seed+{settings.seed + 1}"]
        return [*noise, *(f"+{name}={value}" for name, value in values.items()), *settings.extra]

    def write_image(self, image: bytes) -> None:
        self._bytes[: len(image)] = np.frombuffer(image, np.uint8)

    def write_input(self, data: bytes) -> None:
        start = self._executable.input_offset
        self._bytes[start : start + self._executable.input_bytes] = np.frombuffer(data, np.uint8)

    def read_output(self) -> bytes:
        start = self._executable.output_offset
        return self._bytes[start : start + self._executable.output_bytes].tobytes()
