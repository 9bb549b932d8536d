"""The ASIC flow and the energy estimate, on a made-up library."""

import json
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import bishop
from bishop.cli import main
from bishop_fpga.asic import Technology
from bishop_fpga.asic.fanout import MAX_FANOUT
from bishop_fpga.asic.sram import read_roles
from bishop_hw.errors import CheckError, InputError, ToolError
from bishop_sim.energy import Meter
from verification import tiny_library
from verification.cases import Case
from verification.configs import LEAST, TINY

needs_sta = pytest.mark.skipif(not shutil.which("sta"), reason="needs OpenSTA")


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    cells, sram = tiny_library.write(tmp_path_factory.mktemp("a library ü"))
    return {"liberty": cells, "sram": sram}


@needs_sta
def test_a_unit_is_mapped_buffered_and_timed(library, tmp_path):
    out, config = tmp_path / "größe [1]", replace(TINY, max_tokens=1024)
    report = bishop.asic(out, **library, config=config, top="selector")
    assert json.loads((out / "report.json").read_text())["stage"] == "before layout"
    assert report.sram_um2 == 4 * tiny_library.MACRO_AREA  # 1,024 scores, in rows of 256
    assert report.area_um2 == sum(unit.area_um2 for unit in report.units.values())
    assert report.max_fanout <= MAX_FANOUT
    assert "selector" in report.units and "other" not in report.units
    assert report.cells["GATE"] > 10 and report.cells["TIE0"] > 0
    gates = report.netlist.read_text()
    assert "1'b" not in gates and "assign" not in gates
    assert re.match(r"The slowest path is from \w+\.\S+ to \w+\.\S+\n", report.critical_path)
    assert not re.search(r"__\d+/", report.critical_path)
    layout = json.loads((out / "librelane.json").read_text())
    listed = layout["MACROS"][tiny_library.MACRO]["instances"]
    assert set(listed) == set(re.findall(rf"{tiny_library.MACRO} (\w+) ", gates))
    assert layout["CLOCK_PERIOD"] == pytest.approx(1000 / report.clock_mhz, abs=1e-4)
    assert report.timing_met and report.fmax_mhz < 1000 / 1.1  # the macro's read and a setup

    # OpenSTA reads the files as they are, and agrees on the clock.
    files = [library["liberty"], library["sram"] / "ram.lib"]
    script = [*(f"read_liberty {shutil.copy(file, tmp_path)}" for file in files)]
    script += [f"read_verilog {report.netlist.name}", f"link_design {report.top}"]
    script += [f"read_sdc {report.sdc.name}", "report_worst_slack -digits 3"]
    said = subprocess.check_output(["sta"], input="\n".join(script), cwd=out, text=True)
    assert 0 <= float(re.search(r"worst slack (\S+)", said)[1]) < 0.01
    assert "Warning" not in said


@needs_sta
def test_clock_gates_can_be_left_out(library, tmp_path):
    unit = {"liberty": library["liberty"], "config": "demo", "top": "stratifier"}
    gated, plain = (bishop.asic(tmp_path, **unit, clock_gates=on) for on in (True, False))
    assert "GATE" in gated.cells and "GATE" not in plain.cells
    assert gated.power_parts_mw["clock"] < 0.7 * plain.power_parts_mw["clock"]
    assert gated.power_parts_mw["clock_gates"] > 0 == plain.power_parts_mw["clock_gates"]


@needs_sta
def test_a_missed_clock_fails_and_shows_the_path(library, tmp_path, capsys):
    target = ["--config", "demo", "--top", "stratifier", "--liberty", str(library["liberty"])]
    assert main(["asic", *target, "--clock-mhz", "5000", "-o", str(tmp_path), "--json"]) == 1
    said = capsys.readouterr()
    assert {"area_um2", "fmax_mhz", "units"} <= json.loads(said.out).keys()
    assert re.search(r"(?s)needs 5000.*Startpoint.*VIOLATED", said.err)


@needs_sta
def test_a_process_maps_too(shared, tmp_path):
    cells = shared / "pdk/ihp-sg13g2/sg13g2_stdcell_typ_1p20V_25C.lib"
    report = bishop.asic(tmp_path, liberty=cells, config="demo", top="stratifier")
    assert all(name.startswith("sg13g2_") for name in report.cells)
    assert 200 < report.fmax_mhz < 2000 and 0 < report.power_mw < 50


@needs_sta
def test_large_buffers_need_macros(library, tmp_path):
    with pytest.raises(InputError, match=r"KiB of RAM.*folder of SRAM macros"):
        bishop.asic(tmp_path, liberty=library["liberty"], config="small")


def test_a_missing_timer_is_named(library, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ToolError, match=r"sta is not installed.*opensta"):
        bishop.asic(tmp_path, **library, config="demo")


@needs_sta
def test_the_constraints_are_in_the_librarys_unit_of_time(library, tmp_path):
    (cells := tmp_path / "ps.lib").write_text(library["liberty"].read_text().replace("1ns", "1ps"))
    report = bishop.asic(tmp_path, liberty=cells, config="demo", top="stratifier", clock_mhz=500)
    assert re.match(r"set_units -time ps\n.* -period 2000\.0+ ", report.sdc.read_text())


def test_a_misspelt_pin_is_not_tied_low(library, tmp_path):
    sram = shutil.copytree(library["sram"], tmp_path / "sram")
    roles = {**read_roles(sram), "high": ["MASKK"]}
    (sram / "pins.toml").write_text("".join(f"{k} = {json.dumps(v)}\n" for k, v in roles.items()))
    with pytest.raises(InputError, match="'high' has 'MASKK', a pin that no macro has"):
        Technology.load(library["liberty"], sram)


@needs_sta
def test_energy(library):
    meter = Meter(LEAST, Technology.load(library["liberty"], library["sram"]), clock_mhz=100)
    case = Case(blocks=("mlp",))
    lively = meter.measure(*case.compiled(LEAST), dram_pj_per_byte=100)
    assert lively.agreement == 1  # so the gates are the RTL, on every sampled cycle
    assert lively.energy_uj == pytest.approx(sum(lively.parts.values()))
    assert lively.energy_uj == pytest.approx(sum(u["energy_uj"] for u in lively.units.values()))
    assert lively.energy_delay_uj_ms == pytest.approx(lively.energy_uj * lively.cycles / 1e5)
    assert lively.parts["dram"] == pytest.approx(lively.dram_bytes * 1e-4)

    # The clock pin of a flip-flop or a gate takes 0.01 pJ inside, and 2 fF at 1 V, when it ticks.
    counts = {group.cell.name: len(group.units) for group in meter._circuit.groups}
    ticks = {part: uj * 1e6 / lively.cycles / 0.012 for part, uj in lively.parts.items()}
    assert 0.1 < ticks["clock"] / counts["DFF"] < 0.5
    assert 1 < ticks["clock_gates"] / counts["GATE"] < 1.1
    assert 0.5 < lively.parts["sram"] * 1e6 / lively.cycles / tiny_library.READ_PJ < 8

    silent = meter.measure(*replace(case, regime="no spikes").compiled(LEAST))
    assert silent.parts["logic"] < 0.9 * lively.parts["logic"]
    assert all(silent.parts[part] < lively.parts[part] for part in ("clock", "sram"))

    with pytest.raises(CheckError, match="MHz and needs 5000"):
        Meter(LEAST, Technology.load(library["liberty"], library["sram"]), clock_mhz=5000)

    xor = next(group.cell for group in meter._circuit.groups if group.cell.name == "XOR2")
    xor.pins["Y"] = replace(xor.pins["Y"], function="A | B")
    with pytest.raises(CheckError, match="the netlist is not the RTL"):
        meter.measure(*case.compiled(LEAST))


@needs_sta
def test_the_energy_command_stores_what_the_report_shows(library, tmp_path, capsys):
    program, samples = Case(blocks=("mlp",)).compiled(LEAST)
    program.save(tmp_path / "net.program")
    np.save(data := tmp_path / "x.npy", samples)
    stored = tmp_path / "results" / "energy.json"
    stored.parent.mkdir()
    files = {**library, "data": data, "output": stored}
    options = [f"--{name}={path}" for name, path in files.items()]
    assert main(["energy", str(tmp_path / "net.program"), *options, "--json"]) == 0
    energy = json.loads(stored.read_text())
    assert energy["energy_uj"] == json.loads(capsys.readouterr().out)["energy_uj"] > 0
    most = max(energy["units"], key=lambda unit: energy["units"][unit]["energy_uj"])
    assert f"The most goes to {most}" in bishop.report(stored.parent).html.read_text()
