"""Reading Liberty files, and the folder of macros."""

import gzip
import json
from itertools import product

import numpy as np
import pytest

from bishop_fpga.asic import Technology
from bishop_fpga.asic.cells import read_library
from bishop_fpga.asic.liberty import function
from bishop_fpga.asic.sram import IHP_PINS
from bishop_hw.errors import InputError
from verification import tiny_library


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("A B + C", lambda a, b, c: a & b | c),
        ("!(A+B)*C", lambda a, b, c: ~(a | b) & c),
        ("A' (B | !C)", lambda a, b, c: ~a & (b | ~c)),
        ("A & B ^ C", lambda a, b, c: a & (b ^ c)),
        ("(A B)'' !C", lambda a, b, c: a & b & ~c),
    ],
)
def test_functions_bind_as_liberty_says(text, meaning):
    pins = np.array(list(product([False, True], repeat=3))).T
    assert (function(text)(dict(zip("ABC", pins, strict=True))) == meaning(*pins)).all()


@pytest.mark.parametrize("text", ["", "A +", "(A", "A)", "A + + B", "!", "(" * 999])
def test_a_malformed_function_is_refused(text):
    with pytest.raises(ValueError, match="the function"):
        function(text)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: gzip.compress(text.encode()),
        lambda text: ("/* \xa9 { */\n" + text.replace(", ", ", \\\n")).encode("latin-1"),
        lambda text: text.replace("cell (DFF) {", 'cell("DFF")\n{ // a note\n').encode(),
    ],
    ids=["plain", "windows", "gzip", "continued", "quoted"],
)
def test_a_library_reads_the_same_however_it_was_saved(saved, tmp_path):
    (tmp_path / "a.lib").write_bytes(saved(tiny_library.cells()))
    cells = read_library(tmp_path / "a.lib").cells
    assert (len(cells), cells["DFF"].area, cells["DFF"].next_state) == (12, 20, "D")
    assert cells["DFF"].pins["CK"].toggle_joules() == pytest.approx(0.005e-12, abs=0)
    assert [name for name, cell in cells.items() if cell.is_buffer] == ["BUF", "BUF4"]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: "", "no library group"),
        (lambda text: text[: text.index("pin (D)")], r"ends inside the group cell \(DFF\)"),
        (lambda text: text.replace("nom_voltage :", "nom_voltage"), "line 5 is not Liberty"),
        (lambda text: text.replace("area : 20", "area : big"), "big"),
        (lambda text: text.replace("area : 20", "area : nan"), "nan is not a finite"),
        (lambda text: text.replace('("0.005")', '("1e999")'), "1e999 is not a finite"),
        (lambda text: text.replace("load_unit (1", "load_unit (" + "9" * 400), "not a finite"),
        (lambda text: text.replace("ff (IQ", "latch (IQ"), "has no flip-flop"),
        (lambda text: text.replace('function : "A";', ""), "has no buffer"),
        (lambda text: text.replace('"(A B)', '"(A B'), "the function"),
    ],
)
def test_an_unusable_library_is_named(spoil, message, tmp_path):
    (tmp_path / "theirs.lib").write_text(spoil(tiny_library.cells()))
    with pytest.raises(InputError, match=rf"theirs\.lib.*{message}"):
        Technology.load(tmp_path / "theirs.lib", None)


def test_macros_with_other_pins_need_them_named(tmp_path):
    cells, sram = tiny_library.write(tmp_path)
    (sram / "ram.lib").write_text(tiny_library.macro().replace("B_REN", "REB"))
    with pytest.raises(InputError, match=r"two-port macro with the pins .*B_REN.*pins\.toml"):
        Technology.load(cells, sram)
    (sram / "pins.toml").write_text(
        'clock = ["A_CLK", "B_CLK"]\nwrite_enable = ["A_MEN", "A_WEN"]\nwrite_address = "A_ADDR"\n'
        'write_data = "A_DIN"\nread_enable = "!REB"\nread_address = "B_ADDR"\n'
        'read_data = "B_DOUT"\nhigh = "B_MEN"'
    )
    (macro,) = Technology.load(cells, sram).macros
    assert {".REB(!(rd))", ".B_MEN({1{1'b1}})"} <= set(macro.connections({"read_enable": "rd"}))


def test_a_single_port_macro_shares_its_pins(tmp_path):
    cells, sram = tiny_library.write(tmp_path)
    lines = [f"{role} = {json.dumps(pins)}" for role, pins in (IHP_PINS | {"high": []}).items()]
    lines += ["[single_port]", 'clock = "A_CLK"', 'write_data = "A_DIN"', 'read_data = "A_DOUT"']
    lines += ['write_enable = ["!A_MEN", "!A_WEN"]', 'read_enable = ["!A_MEN", "A_WEN"]']
    lines += ['write_address = "A_ADDR"', 'read_address = "A_ADDR"']
    (sram / "pins.toml").write_text("\n".join(lines))
    (macro,) = (each for each in Technology.load(cells, sram).macros if each.single_port)
    wired = set(macro.connections({"write_enable": "wr", "read_enable": "rd"}))
    assert {".A_MEN(!(wr | rd))", ".A_WEN(!(wr))"} <= wired

    (sram / "pins.toml").write_text("\n".join(lines).replace("A_DOUT", "A_OUT"))
    with pytest.raises(InputError, match=r"no macro has all the pins of \[single_port\]"):
        Technology.load(cells, sram)


def test_ihp_has_macros_of_both_kinds_a_clock_gate_and_ties(shared):
    pdk = shared / "pdk" / "ihp-sg13g2"
    technology = Technology.load(pdk / "sg13g2_stdcell_slow_1p08V_125C.lib", pdk / "sram")
    assert (technology.library.volts, len(technology.macros)) == (1.08, 10)
    assert sum(macro.single_port for macro in technology.macros) == 4
    assert technology.clock_gate.gate == ("GATE", "CLK", "GCLK")
    assert [technology.ties[level].name for level in "01"] == ["sg13g2_tielo", "sg13g2_tiehi"]
    assert (32, 10) in {(macro.bits, macro.address_bits) for macro in technology.macros}
