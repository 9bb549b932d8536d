"""Takes the accelerator's whole state from the RTL simulation, in pairs of cycles."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bishop_fpga.asic import Chip
from bishop_fpga.asic.registers import registers

_SAMPLER = """
module sampler (input clk, rst, running);
  string path;
  int file = 0, period = 1, wait_cycles = 0;
  int unsigned seed = 1;
  bit again = 0;
  initial if ($value$plusargs("samples=%s", path)) file = $fopen(path, "w");
  initial void'($value$plusargs("period=%d", period));
  final $fclose(file);

  // Uneven gaps, so that no loop of the program keeps step with the samples.
  always @(posedge clk)
    if (!rst && (running || again)) begin
      if (again || wait_cycles == 0) begin
{writes}
        $fwrite(file, "\\n");
        seed = seed * 1664525 + 1013904223;
        if (!again) wait_cycles = 2 + (seed >> 8) % (2 * period - 1);
        again = !again;
      end
      wait_cycles--;
    end
endmodule
bind system sampler sampler (.*);
"""


class Source(NamedTuple):
    """A signal of the RTL, and the netlist's net for each of its bits."""

    reference: str
    nets: list[int | str]


class Sampler:
    """`nets` are those of `chip` whose values `read` gives."""

    def __init__(self, chip: Chip) -> None:
        self._sources, digits = list(_sources(chip)), 0
        places: dict[int | str, int] = {}
        for source in self._sources:
            digits += -(-len(source.nets) // 4)
            places |= {net: 4 * digits - 1 - bit for bit, net in enumerate(source.nets)}
        known = {net: place for net, place in places.items() if isinstance(net, int)}
        self.nets, self._places = np.array(list(known)), np.array(list(known.values()))

    def sources(self) -> dict[str, str]:
        """The module to build into the simulated system."""
        writes = (
            f'        $fwrite(file, "%h", system.accelerator.{s.reference});' for s in self._sources
        )
        return {"sampler.sv": _SAMPLER.replace("{writes}", "\n".join(writes))}

    def read(self, path: Path) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """Samples x `nets` of bits: in their first cycles, and in their second."""
        with path.open() as lines:
            rows = [bytes.fromhex(line.strip() + "0" * (len(line) % 2 == 0)) for line in lines]
        bits = np.stack([np.unpackbits(np.frombuffer(row, np.uint8))[self._places] for row in rows])
        return bits[0:-1:2], bits[1::2]


def _sources(chip: Chip) -> Iterator[Source]:
    """The ports that come in, and each register or word of RAM that is a net of the netlist."""
    netlist = chip.netlist
    for name, port in netlist.ports.items():
        if port["direction"] == "input" and name != "clk":
            yield Source(name, port["bits"])
    cells = chip.technology.cells
    stored = {
        net
        for cell in netlist.cells.values()
        if cells[cell.type].next_state or ".out[" in cell.name  # the buffers behind the macros
        for net in cell.nets("output")
    }
    for path, name, nets in registers(chip.verilog, netlist):
        if kept := stored.intersection(nets):
            reference = ".".join([*(f"\\{step} " for step in path), name])
            yield Source(reference, [net if net in kept else "x" for net in nets])
