"""The IP core and the exported files, used as a chip team would use them."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import bishop
from bishop_hw import isa
from bishop_hw.errors import CheckError, InputError
from bishop_hw.ip.collateral import REGISTERS, c_header
from bishop_hw.verilog import IP_CORE, unit_sources
from bishop_sim import verilator
from bishop_sim.cocotb_runner import run_bench
from bishop_sim.system.design import cached_sources
from bishop_sim.verify import flip_weight
from bishop_sw.export import export_files
from bishop_sw.graph import golden
from verification.cases import Case
from verification.configs import LEAST, TINY
from verification.lint import lint
from verification.netlists import EVERY_UNIT, TOP, emitted_verilog, run_in_icarus

HERE = Path(__file__).parent
needs_icarus = pytest.mark.skipif(not shutil.which("iverilog"), reason="needs Icarus Verilog")


WIDE = replace(
    LEAST,
    steps=4,
    channels=32,
    pass_features=64,
    max_head_width=32,
    neuron_channels=2,
    bus_bits=128,
)


@pytest.mark.parametrize(
    ("config", "bits"),
    [
        pytest.param(LEAST, None, id="32"),
        pytest.param(LEAST, 256, id="32-as-256"),
        pytest.param(WIDE, 32, id="128-as-32"),
        pytest.param(LEAST, 64, id="32-as-64", marks=pytest.mark.long),
        pytest.param(WIDE, 64, id="128-as-64", marks=pytest.mark.long),
        pytest.param(WIDE, 256, id="128-as-256", marks=pytest.mark.long),
    ],
)
def test_between_the_axi_models(tmp_path, monkeypatch, config, bits):
    program, samples = Case(seed=2, shape=(1, 2, 2), steps=2).compiled(config)
    assert program.instructions(isa.Engine.STORE)
    program.save(tmp_path / "program")
    np.save(tmp_path / "samples.npy", samples)
    monkeypatch.syspath_prepend(HERE)
    files = {"program": str(tmp_path / "program"), "samples": str(tmp_path / "samples.npy")}
    noise = ["+verilator+rand+reset+2", "+verilator+seed+3"]
    sources = cached_sources(config, IP_CORE, bits)
    result = run_bench(sources, TOP, "axi_bench", parameters=files, plusargs=noise)
    assert (result.tests, result.failures) == (15, ())


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(
    "case",
    [
        Case(seed=1, blocks=("mlp",), shape=(3, 4, 5), still=True, batch=2),
        Case(seed=2, blocks=("pooling",), shape=(2, 3, 2), steps=5),
    ],
    ids=["pictures", "events"],
)
def test_the_c_driver_runs_the_verilated_core(case, tmp_path):
    program, samples = case.compiled(LEAST)
    for name, contents in export_files(program, samples, TOP).items():
        (tmp_path / name).write_bytes(contents)
    (tmp_path / "bishop.h").write_text(c_header())
    strict = ["-std=c99", "-Wall", "-Wextra", "-Wconversion", "-pedantic", "-Werror", "-O2"]
    command = ["cc", *strict, "-shared", "-fPIC", "-I.", "-o", "host.so", HERE / "host.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    chip = {"chip.cpp": (HERE / "system_on_chip.cpp").read_text()}
    flags = ["-LDFLAGS", "-rdynamic", "-LDFLAGS", "-ldl"]
    simulator = verilator.build(cached_sources(LEAST, IP_CORE) | chip, TOP, flags)

    said = subprocess.check_output([simulator, "./host.so"], cwd=tmp_path, text=True).splitlines()
    errors = ("timeout", "aborted", "config", "memory", "unaligned", "bus")
    logits = golden.evaluate(program.graph, samples).logits
    assert said == [f"{each} 1" for each in errors] + [
        f"logits 0 {' '.join(map(str, row))}" for row in logits
    ]


@needs_icarus
def test_every_unit_runs_from_unknown_values():
    program, samples = EVERY_UNIT.compiled(TINY)
    opcodes = {each.opcode for each in program.instructions(isa.Engine.COMPUTE)}
    assert opcodes == set(isa.OPCODES[isa.Engine.COMPUTE])
    (verilog,) = (design := emitted_verilog(TINY)).values()
    assert not re.search(r"^ *(initial (?!time_zero)|reg .*=|\(\* init)", verilog, re.M)
    assert "PASS: " in run_in_icarus(design, program, samples[:1])


@needs_icarus
def test_an_export_runs_as_its_readme_says_and_can_fail(tmp_path):
    case = Case(seed=4, regime="all spikes", shape=(1, 2, 2), still=True, batch=2)
    program, samples = case.compiled(LEAST)
    out = tmp_path / "für den Chip"
    bishop.export(program, out, limit=3, name="left")
    (command,) = re.findall(r"^iverilog .*", (out / "README.md").read_text(), re.M)
    for each in command, command.replace("iverilog", "iverilog -g2012"):
        said = subprocess.check_output(each, shell=True, cwd=out, text=True)
        assert re.search(r"PASS: \d+ logits of 3 samples", said)
    layout = json.loads((out / "program.json").read_text())
    assert (out / "image.bin").stat().st_size == layout["image_bytes"] == layout["input"]["offset"]
    assert (out / "inputs.bin").stat().st_size == 2 * layout["input"]["bytes"]

    wrong = flip_weight(program, program.layers[-1].name)
    with pytest.raises(CheckError, match=r"(?s)the golden model.*FAIL"):
        run_in_icarus(cached_sources(LEAST, IP_CORE), wrong, samples)


def test_an_export_replaces_only_an_export(tmp_path, monkeypatch):
    monkeypatch.setattr("bishop_hw.verilog.unit_files", lambda *_, **__: {})
    program, _ = Case(blocks=("mlp",)).compiled(LEAST)
    for name in "bench.v", "README.md":
        (tmp_path / name).write_text("mine")
        with pytest.raises(InputError, match=f"{name} is not from an export"):
            bishop.export(program, tmp_path)
        assert (tmp_path / name).read_text() == "mine"
        (tmp_path / name).unlink()
        assert bishop.export(program, tmp_path) == bishop.export(program, tmp_path)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_the_headers_of_two_programs_do_not_pass_for_one(tmp_path):
    (tmp_path / "bishop.h").write_text(c_header())
    for seed in 1, 2:
        files = export_files(*Case(seed=seed, blocks=("mlp",)).compiled(LEAST), TOP)
        (tmp_path / f"{seed}.h").write_bytes(files["program.h"])

    def complaints(*seeds):
        (tmp_path / "a.c").write_text("".join(f'#include "{seed}.h"\n' for seed in seeds))
        return subprocess.run(["cc", "-c", "a.c"], cwd=tmp_path, capture_output=True).stderr

    assert not complaints(1, 1)
    assert b"Give each its own C file" in complaints(1, 2)


def test_two_configs_share_a_design_and_pass_lint():
    wide = replace(LEAST, steps=4, bus_bits=64)
    sources = unit_sources(wide, IP_CORE, "wide") | cached_sources(LEAST, IP_CORE)
    modules = re.findall(r"^module (\S+?) ?\(", "".join(sources.values()), re.M)
    assert len(modules) == len(set(modules))
    assert all(re.fullmatch(r"\w+", name) for name in modules)
    both = "/* verilator lint_off PINMISSING */ module both; bishop_wide a(); bishop_axi b();"
    assert lint({**sources, "both.v": f"{both} endmodule\n"}, "both") == []


@pytest.mark.parametrize(("top", "bits"), [("axi", 48), ("axi", 512), ("axi", 0), ("dense", 64)])
def test_a_width_that_cannot_be_is_refused(tmp_path, top, bits):
    with pytest.raises(InputError, match=r"Give 32, 64, 128 or 256|Only the IP core"):
        bishop.generate(tmp_path, config=LEAST, top=top, axi_bits=bits)


def fusesoc(folder, target):
    command = [sys.executable, "-m", "fusesoc.main", "--cores-root", ".", "run", "--target", target]
    run = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    result = subprocess.run([*command, "bishop:rtl:bishop_axi"], cwd=folder, **run)
    return result.returncode, result.stdout


@needs_icarus
def test_fusesoc_simulates_the_core_and_an_export(tmp_path):
    bishop.generate(tmp_path / "core", config=LEAST, top="axi", axi_bits=64)
    bishop.export(Case(shape=(1, 2, 2), steps=2).compiled(LEAST)[0], tmp_path / "export", limit=1)
    for folder in "core", "export":
        status, said = fusesoc(tmp_path / folder, "sim")
        assert status == 0 and "PASS" in said, said
    bench = tmp_path / "core/bishop_axi_bench.sv"
    bench.write_text(bench.read_text().replace(f"{LEAST.fingerprint:08x}", "0"))
    status, said = fusesoc(tmp_path / "core", "sim")
    assert status and "FAIL" in said


@pytest.mark.skipif(not shutil.which("yosys"), reason="needs a native Yosys")
def test_fusesoc_synthesises_the_core(tmp_path):
    bishop.generate(tmp_path, config=LEAST, top="axi")
    status, said = fusesoc(tmp_path, "synth")
    assert status == 0, said
    (netlist,) = tmp_path.glob("build/*/*/*.json")
    assert '"type": "DP16KD"' in netlist.read_text()


def test_the_core_comes_with_its_files(tmp_path):
    files = bishop.generate(tmp_path, config=LEAST, top="axi", name="bishop_eye")
    texts = {file.name: file.read_text() for file in files}
    assert "UNTRIED" in texts["bishop_eye_vivado.tcl"]
    for register in REGISTERS:
        assert re.search(rf"BISHOP_{register.name} +0x{4 * register:02X}u", texts["bishop.h"])
        assert f"0x{4 * register:02X} | `{register.name}`" in texts["bishop_eye_registers.md"]


@pytest.mark.parametrize("name", ["", "a b", "x;exec rm", "1st", "é", "a__b", "[x]", "a" * 65])
def test_a_name_that_is_not_plain_is_refused(name, tmp_path):
    with pytest.raises(InputError, match="cannot name a module"):
        bishop.generate(tmp_path / "out", config=LEAST, top="axi", name=name)
    assert not list(tmp_path.iterdir())


@needs_icarus
def test_the_exported_bench_refuses_a_core_of_another_config():
    other = replace(LEAST, spike_kib=LEAST.spike_kib + 1)
    program, samples = Case(blocks=("mlp",)).compiled(other)
    with pytest.raises(CheckError, match=f"(?s)program needs .* and {other.fingerprint:08x}.*FAIL"):
        run_in_icarus(cached_sources(LEAST, IP_CORE), program, samples)
