"""SRAM macros: which pins do what, and the rule by which Yosys tiles a RAM from them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bishop_fpga.asic.cells import Cell
from bishop_hw.toml_files import checked, listed, naming, read_toml, table_of

Roles = Mapping[str, Sequence[str]]

PINS_FILE = "pins.toml"
IHP_PINS = {
    "clock": ["A_CLK", "B_CLK"],
    "write_enable": ["A_MEN", "A_WEN"],
    "write_address": ["A_ADDR"],
    "write_data": ["A_DIN"],
    "read_enable": ["B_MEN", "B_REN"],
    "read_address": ["B_ADDR"],
    "read_data": ["B_DOUT"],
    "high": ["A_BM", "A_DLY", "B_DLY"],
}
"""Liberty does not say what an enable pin means. `!` marks one that is active low."""
IHP_SINGLE_PORT_PINS = {
    role: list(dict.fromkeys(pin.replace("B_", "A_") for pin in pins))
    for role, pins in IHP_PINS.items()
}
_SINGLE_PORT = "single_port"
_PINS_KEYS = table_of(*IHP_PINS.keys() - {"high"}, **dict.fromkeys(IHP_PINS, str | list[str]))


@dataclass(frozen=True)
class Macro:
    """A RAM whose output holds until the next read, or if `single_port` until the next access."""

    cell: Cell
    roles: Roles

    @staticmethod
    def of(cell: Cell, roles: Roles) -> "Macro | None":
        needed = {pin.lstrip("!") for role, pins in roles.items() if role != "high" for pin in pins}
        return Macro(cell, roles) if roles and cell.usable and needed <= cell.pins.keys() else None

    @property
    def single_port(self) -> bool:
        return self.roles["read_address"] == self.roles["write_address"]

    @property
    def bits(self) -> int:
        return self.cell.pins[self.roles["read_data"][0]].bits

    @property
    def address_bits(self) -> int:
        return self.cell.pins[self.roles["read_address"][0]].bits

    def black_box(self) -> str:
        ports = ", ".join(
            f"{'output' if pin.output else 'input'} [{pin.bits - 1}:0] {name}"
            for name, pin in self.cell.pins.items()
        )
        return f"module {self.cell.name}({ports});"

    def drivers(self, roles: Iterable[str]) -> dict[str, tuple[bool, list[str]]]:
        """For each pin, whether it is active low, and which of `roles` assert it.

        Where a pin has both polarities, as one that chooses between a write and a read has, the
        first role decides.
        """
        pins: dict[str, tuple[bool, list[str]]] = {}
        for role in roles:
            for pin in self.roles[role]:
                low, asserting = pins.setdefault(pin.lstrip("!"), (pin.startswith("!"), []))
                asserting += [role] * (low == pin.startswith("!"))
        return pins

    def connections(self, signals: Mapping[str, str]) -> Iterator[str]:
        """`signals` has one for each role but `high`. Inputs without a role are tied low."""
        wired = {
            pin: "!" * low + f"({' | '.join(signals[role] for role in roles)})"
            for pin, (low, roles) in self.drivers(signals).items()
        }
        for name, pin in self.cell.pins.items():
            constant = f"{{{pin.bits}{{1'b{int(name in self.roles['high'])}}}}}"
            if name in wired or not pin.output:
                yield f".{name}({wired.get(name, constant)})"


def read_roles(folder: Path) -> Roles:
    """Of the two-port macros."""
    if not (path := folder / PINS_FILE).exists():
        return IHP_PINS
    values = {key: value for key, value in read_toml(path).items() if key != _SINGLE_PORT}
    with naming(path):
        return _roles(values)


def read_single_port_roles(folder: Path) -> Roles:
    """Empty if a file of pins has no table for them."""
    if not (path := folder / PINS_FILE).exists():
        return IHP_SINGLE_PORT_PINS
    if (values := read_toml(path).get(_SINGLE_PORT)) is None:
        return {}
    with naming(f"{path}, [{_SINGLE_PORT}]"):
        return _roles(values)


def _roles(values: Any) -> Roles:
    checked(values, _PINS_KEYS)
    roles = {role: listed(values.get(role, [])) for role in IHP_PINS}
    return {role: pins if pins or role == "high" else [""] for role, pins in roles.items()}


def techmap_rule(macros: Sequence[Macro], bit_area: float, buffer: Cell) -> str:
    """Gives each clocked RAM the macro that takes least area, unless flip-flops take less.

    A single-port macro must lie within a block of APART words, which `techmap -D` defines.
    Only the addressed row of macros is enabled. A buffer follows the choice among rows, so that the
    word read stays a net of the mapped design.
    """
    costs = [
        f"{1 << macro.address_bits} > `APART ? 2 * LEAST_0 : "
        * macro.single_port
        + f"(WIDTH + {macro.bits - 1}) / {macro.bits} * ((SIZE - 1 >> {macro.address_bits}) + 1)"
        f" * {macro.cell.area:f}"
        for macro in macros
    ]
    source, sink = buffer.buffer_pins
    return _RULE.format(
        costs="\n".join(
            f"  localparam real COST_{n} = {cost};\n"
            f"  localparam real LEAST_{n + 1} = COST_{n} < LEAST_{n} ? COST_{n} : LEAST_{n};"
            for n, cost in enumerate(costs)
        ),
        bit_area=bit_area,
        last=len(macros),
        tilings=" else ".join(_tiling(n, macro, len(macros)) for n, macro in enumerate(macros)),
        buffer=f"{buffer.name} gate (.{source}(word[n]), .{sink}(RD_DATA[n]));",
    )


def _tiling(number: int, macro: Macro, count: int) -> str:
    signals = {
        "clock": "WR_CLK",
        "write_enable": "writes",
        "write_address": "write_address[LOW-1:0]",
        "write_data": "data[column*BITS+:BITS]",
        "read_enable": "reads",
        "read_address": "read_address[LOW-1:0]",
        "read_data": "words[(row*COLUMNS+column)*BITS+:BITS]",
    }
    if macro.single_port:
        signals["write_address"] = "(writes ? write_address[LOW-1:0] : read_address[LOW-1:0])"
        del signals["read_address"]
    instance = f"{macro.cell.name} macro ({', '.join(macro.connections(signals))});"
    chosen = f"COST_{number} == LEAST_{count}"
    return _TILING.format(chosen=chosen, bits=macro.bits, low=macro.address_bits, instance=instance)


_RULE = r"""
(* techmap_celltype = "$mem_v2" *)
module tiled_ram(
    RD_CLK, RD_EN, RD_ARST, RD_SRST, RD_ADDR, RD_DATA, WR_CLK, WR_EN, WR_ADDR, WR_DATA);
  parameter MEMID = "", SIZE = 2, OFFSET = 0, ABITS = 1, WIDTH = 1, INIT = 0;
  parameter RD_PORTS = 1, RD_CLK_ENABLE = 0, RD_CLK_POLARITY = 1, RD_WIDE_CONTINUATION = 0;
  parameter RD_TRANSPARENCY_MASK = 0, RD_COLLISION_X_MASK = 0, RD_CE_OVER_SRST = 0;
  parameter RD_ARST_VALUE = 0, RD_SRST_VALUE = 0, RD_INIT_VALUE = 0;
  parameter WR_PORTS = 1, WR_CLK_ENABLE = 1, WR_CLK_POLARITY = 1;
  parameter WR_PRIORITY_MASK = 0, WR_WIDE_CONTINUATION = 0;
  parameter _TECHMAP_CONSTMSK_RD_SRST_ = 0;
  input RD_CLK, RD_EN, RD_ARST, RD_SRST, WR_CLK;
  input [ABITS-1:0] RD_ADDR, WR_ADDR;
  input [WIDTH-1:0] WR_EN, WR_DATA;
  output [WIDTH-1:0] RD_DATA;

  localparam real LEAST_0 = WIDTH * SIZE * {bit_area:f};
{costs}
  localparam PLAIN = RD_PORTS == 1 && WR_PORTS == 1 && RD_CLK_ENABLE && !RD_TRANSPARENCY_MASK;
  wire _TECHMAP_FAIL_ = !PLAIN || !_TECHMAP_CONSTMSK_RD_SRST_ || LEAST_{last} == LEAST_0;

  wire [31:0] read_address = RD_ADDR, write_address = WR_ADDR;
  wire [WIDTH-1:0] word;
  genvar row, column, n;
  generate
    {tilings}
    for (n = 0; n < WIDTH; n = n + 1) begin : out
      {buffer}
    end
  endgenerate
endmodule
"""

_TILING = r"""if ({chosen}) begin : sram
      localparam BITS = {bits}, LOW = {low};
      localparam COLUMNS = (WIDTH + BITS - 1) / BITS, ROWS = (SIZE - 1 >> LOW) + 1;
      wire [COLUMNS*BITS-1:0] data = WR_DATA;
      wire [ROWS*COLUMNS*BITS-1:0] words;
      wire [(ROWS+1)*WIDTH-1:0] merged;
      assign merged[WIDTH-1:0] = 0, word = merged[ROWS*WIDTH+:WIDTH];
      for (row = 0; row < ROWS; row = row + 1) begin : rows
        wire writes = WR_EN[0] && write_address >> LOW == row;
        wire reads = RD_EN && read_address >> LOW == row;
        reg shown;
        always @(posedge WR_CLK) if (RD_EN) shown <= reads;
        wire [WIDTH-1:0] own = ROWS == 1 || shown ? words[row*COLUMNS*BITS+:WIDTH] : 0;
        assign merged[(row+1)*WIDTH+:WIDTH] = merged[row*WIDTH+:WIDTH] | own;
        for (column = 0; column < COLUMNS; column = column + 1) begin : columns
          {instance}
        end
      end
    end"""
