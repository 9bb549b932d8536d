"""A made-up Liberty library and SRAM macros, for tests that must run without a real process."""

from pathlib import Path

MACRO, SINGLE_PORT_MACRO = "TINY_RAM_256x32", "TINY_SINGLE_128x32"
MACRO_AREA, READ_PJ, WRITE_PJ = 20_000, 10, 20
SINGLE_PORT_AREA = 6_000
_GATES = {
    "INV": ("A", "!A", 2),
    "BUF": ("A", "A", 3),
    "BUF4": ("A", "A", 6),
    "NAND2": ("A B", "(A B)'", 3),
    "NOR2": ("A B", "!(A + B)", 3),
    "AND2": ("A B", "A & B", 4),
    "XOR2": ("A B", "A ^ B", 6),
    "MUX2": ("A B S", "(A * !S) | (B * S)", 7),
}
_HEADER = """
  delay_model : table_lookup;
  time_unit : "1ns"; voltage_unit : "1V"; current_unit : "1mA"; leakage_power_unit : "1nW";
  pulling_resistance_unit : "1kohm"; capacitive_load_unit (1, pf);
  nom_voltage : 1.0; nom_temperature : 25; nom_process : 1;
  slew_lower_threshold_pct_rise : 20; slew_upper_threshold_pct_rise : 80;
  slew_lower_threshold_pct_fall : 20; slew_upper_threshold_pct_fall : 80;
  input_threshold_pct_rise : 50; input_threshold_pct_fall : 50;
  output_threshold_pct_rise : 50; output_threshold_pct_fall : 50;
  lu_table_template (delay) {
    variable_1 : input_net_transition; variable_2 : total_output_net_capacitance;
    index_1 ("0.01, 1"); index_2 ("0.001, 0.1");
  }
"""


def _arc(pin: str, least: float, drive: int = 1, kind: str = "") -> str:
    row = f'"{least}, {least + 0.4 / drive}"'
    tables = ("cell_rise", "cell_fall", "rise_transition", "fall_transition")
    listed = " ".join(f"{table} (delay) {{ values ({row}, {row}); }}" for table in tables)
    return f'timing () {{ related_pin : "{pin}"; {kind} {listed} }}'


def _power(picojoules: float, when: str = "") -> str:
    """For a rise and a fall together."""
    condition = f'when : "{when}";' if when else ""
    edges = " ".join(
        f'{e}_power (scalar) {{ values ("{picojoules / 2}"); }}' for e in ("rise", "fall")
    )
    return f"internal_power () {{ {condition} {edges} }}"


def _input(name: str, body: str = "", kind: str = "pin") -> str:
    return f"{kind} ({name}) {{ direction : input; capacitance : 0.002; {body} }}"


def _setup(clock: str) -> str:
    tables = " ".join(
        f'{edge}_constraint (scalar) {{ values ("0.1"); }}' for edge in ("rise", "fall")
    )
    return f'timing () {{ related_pin : "{clock}"; timing_type : setup_rising; {tables} }}'


def _cell(name: str, area: int, *parts: str) -> str:
    return "\n    ".join(
        [f"  cell ({name}) {{ area : {area}; cell_leakage_power : 1;", *parts, "}\n"]
    )


def _output(name: str, function: str, *parts: str) -> str:
    return f'pin ({name}) {{ direction : output; function : "{function}"; {" ".join(parts)} }}'


def cells() -> str:
    gates = [
        _cell(
            name,
            area,
            *map(_input, pins.split()),
            _output(
                "Y", function, *(_arc(pin, 0.05, 4 if "4" in name else 1) for pin in pins.split())
            ),
        )
        for name, (pins, function, area) in _GATES.items()
    ]
    flop = _cell(
        "DFF",
        20,
        'ff (IQ, IQN) { next_state : "D"; clocked_on : "CK"; }',
        _input("CK", f"clock : true; {_power(0.01)}"),
        _input("D", _setup("CK")),
        _output("Q", "IQ", _arc("CK", 0.2, kind="timing_type : rising_edge;")),
    )
    clock_gate = _cell(
        "GATE",
        12,
        'clock_gating_integrated_cell : "latch_posedge_precontrol"; dont_use : true;',
        _input("CK", f"clock : true; clock_gate_clock_pin : true; {_power(0.01)}"),
        _input("E", f"clock_gate_enable_pin : true; {_setup('CK')}"),
        _input("TEST", "clock_gate_test_pin : true;"),
        "pin (GCK) { direction : output; clock_gate_out_pin : true;",
        _arc("CK", 0.1, kind="timing_sense : positive_unate;") + " }",
    )
    ties = [_cell(f"TIE{level}", 2, _output("Y", level)) for level in "01"]
    return f"library (tiny) {{{_HEADER}{''.join([*gates, flop, clock_gate, *ties])}}}\n"


def macro(*, single_port: bool = False) -> str:
    """Its pins are named as IHP's are."""
    name, area, address, b = (
        (SINGLE_PORT_MACRO, SINGLE_PORT_AREA, 7, "A")
        if single_port
        else (MACRO, MACRO_AREA, 8, "B")
    )
    types = "".join(
        f"  type (bits{n}) {{ base_type : array; data_type : bit; bit_width : {n}; "
        f"bit_from : {n - 1}; bit_to : 0; }}\n"
        for n in (address, 32)
    )
    powers = {"A_CLK": _power(WRITE_PJ, "A_MEN & A_WEN")}
    powers[f"{b}_CLK"] = powers.get(f"{b}_CLK", "") + _power(READ_PJ, f"{b}_MEN & {b}_REN")
    enables = sorted({"A_MEN", "A_WEN", f"{b}_MEN", f"{b}_REN"})
    buses = {"A_ADDR": address, f"{b}_ADDR": address, "A_DIN": 32}
    read = _arc(f"{b}_CLK", 1, kind="timing_type : rising_edge;")
    cell = _cell(
        name,
        area,
        f"memory () {{ type : ram; address_width : {address}; word_width : 32; }}",
        *(_input(clock, f"clock : true; {power}") for clock, power in powers.items()),
        *(_input(pin, _setup(f"{pin[0]}_CLK")) for pin in enables),
        *(
            _input(pin, f"bus_type : bits{bits}; {_setup(f'{pin[0]}_CLK')}", "bus")
            for pin, bits in buses.items()
        ),
        f"bus ({b}_DOUT) {{ bus_type : bits32; direction : output; {read} }}",
    )
    return f"library ({name.lower()}) {{{_HEADER}{types}{cell}}}\n"


def write(folder: Path) -> tuple[Path, Path]:
    """Returns the library's file and the macros' folder."""
    (folder / "sram").mkdir(parents=True, exist_ok=True)
    (folder / "tiny.lib").write_text(cells())
    (folder / "sram" / "ram.lib").write_text(macro())
    (folder / "sram" / "single.lib").write_text(macro(single_port=True))
    return folder / "tiny.lib", folder / "sram"
