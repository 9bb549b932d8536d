"""Three ways to build the dense array, synthesised bare: LUTs for each add a cycle."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from bishop_fpga import tools
from bishop_fpga.flow import FAMILIES
from bishop_fpga.flow.yosys import run_yosys
from bishop_hw.gateware.lib.logic import pipelined_sum, registered, select
from bishop_hw.gateware.lib.ram import make_ram, write_ram
from bishop_hw.gateware.lib.tile import MaskedRow, accumulate
from bishop_hw.verilog import to_verilog

ROWS, LANES, OUTPUTS, TABLE_INPUTS = 8, 8, 2, 4
WEIGHT, TOTAL = signed(8), signed(18)


class Array(wiring.Component):
    """`ROWS` x `OUTPUTS` accumulators over `LANES` inputs. Only its area is of interest."""

    weights: Any
    spikes: Any
    close: Signal
    sums: Any

    def __init__(self, mapping: str) -> None:
        self._mapping = mapping
        super().__init__(
            {
                "weights": In(data.ArrayLayout(WEIGHT, OUTPUTS)).array(LANES),
                "spikes": In(LANES).array(ROWS),
                "close": In(1),
                "sums": Out(data.ArrayLayout(TOTAL, OUTPUTS)).array(ROWS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        (self._tables if self._mapping == "tables" else self._trees)(m)
        return m

    def _trees(self, m: Module) -> None:
        shapes = {"lanes": LANES, "outputs": OUTPUTS, "operand": WEIGHT, "total": TOTAL}
        for index, (spikes, sums) in enumerate(zip(self.spikes, self.sums, strict=True)):
            row = MaskedRow(**shapes, in_dsp=self._mapping == "dsp")
            m.submodules[f"row_{index}"] = row
            m.d.comb += [row.close.eq(self.close), sums.eq(row.sums)]
            for lane, weights in enumerate(self.weights):
                m.d.comb += [
                    row.operands[lane].eq(weights),
                    row.mask[lane].eq(spikes[lane].replicate(OUTPUTS)),
                ]

    def _tables(self, m: Module) -> None:
        """Spikes address a table of sums, while its other half fills in Gray-code order."""
        count = Signal(TABLE_INPUTS + 1)
        m.d.sync += count.eq(count + 1)
        entry, half = (count ^ count >> 1)[:-1], count[-1]
        changed = registered(m, Cat(~count[0] & count[1], ~count[:2].any()), "changed")
        for output in range(OUTPUTS):
            terms: list[list[Any]] = [[] for _ in range(ROWS)]
            for first in range(0, LANES, TABLE_INPUTS):
                lanes = slice(first, first + TABLE_INPUTS)
                weight = select(changed, [row[output] for row in self.weights[lanes]])
                partial = Signal(signed(10))
                m.d.sync += partial.eq(partial + Mux(select(changed, list(entry)), weight, -weight))
                table = make_ram(partial.shape(), 2 << TABLE_INPUTS)
                m.submodules[f"table_{output}_{first}"] = table
                write_ram(m, table, enable=1, address=Cat(entry, half), data=partial)
                for row, spikes in zip(terms, self.spikes, strict=True):
                    port = table.read_port(domain="comb")
                    m.d.comb += port.addr.eq(Cat(spikes[lanes], ~half))
                    row.append(registered(m, port.data, "looked_up"))
            for row, sums in zip(terms, self.sums, strict=True):
                total = Signal(TOTAL)
                accumulate(m, total, pipelined_sum(m, row, "sum"), self.close, enable=1)
                m.d.comb += sums[output].eq(registered(m, total, "shadow", enable=self.close))


def luts_per_add(mapping: str, family: str) -> float:
    sources = {"array.v": to_verilog(Array(mapping), "array")}
    with tools.scratch_folder() as folder:
        area = run_yosys(sources, "array", FAMILIES[family], folder).area
    return round(area.luts / (ROWS * LANES * OUTPUTS), 1)


def compare(_setting: object) -> dict[str, float]:
    pairs = [("trees", "xilinx"), ("dsp", "xilinx"), ("tables", "xilinx")]
    pairs += [("trees", "ecp5"), ("tables", "ecp5")]
    return {f"{mapping}_{family}": luts_per_add(mapping, family) for mapping, family in pairs}
