import os
import re
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

import bishop_hw
from bishop_fpga import tools
from bishop_hw import PRESETS, Config, source_lines
from bishop_hw.errors import InputError
from bishop_hw.verilog import IP_CORE, UNITS, WAIVERS, generate, top_name, unit_files
from bishop_sim.system.design import cached_sources
from verification.lint import lint

DEMO = PRESETS["demo"]
# Every size that can be 1 is, so the signals that index them have no bits.
ONES = Config(
    **{"tokens": 1, "steps": 1, "channels": 32, "dense_lanes": 1, "sparse_lanes": 1},
    **{"pass_features": 64, "attention_keys": 1, "max_keys": 16, "max_head_width": 32},
    **{"attention_words": 16, "weight_kib": 2, "spike_kib": 1, "stream_kib": 1},
)

GENERATE_ALL = """
import sys
from pathlib import Path
from bishop_hw import PRESETS
from bishop_hw.verilog import UNITS, generate
for unit in sys.argv[1:]:
    generate(PRESETS["demo"].with_settings({"max_tokens": 64}), Path.cwd(), unit)
assert "torch" not in sys.modules
"""


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Every unit, from two processes that differ in hash seed, folder and order of units."""
    folders = [tmp_path_factory.mktemp(name) for name in ("first", "second")]
    for seed, folder, units in zip("12", folders, (UNITS, reversed(UNITS)), strict=True):
        command = [sys.executable, "-c", GENERATE_ALL, *units]
        subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
    return folders


def written(folder, unit):
    return {path.name: path.read_bytes() for path in folder.glob(f"{top_name(unit)}*")}


@pytest.mark.parametrize("unit", UNITS)
def test_the_bytes_are_the_same_each_time(folders, unit):
    first, second = (written(folder, unit) for folder in folders)
    endings = [".v", ".vlt"] + [".core", "_registers.md", "_vivado.tcl", "_bench.sv"] * (
        unit == IP_CORE
    )
    assert set(first) == {f"bishop_{unit}{ending}" for ending in endings}
    assert [name for name in first if first[name] != second[name]] == []


@pytest.mark.parametrize("unit", UNITS)
def test_the_text_has_no_path(folders, unit):
    text = b"".join(written(folders[0], unit).values()).decode("ascii")
    assert text.count(str(Path(bishop_hw.__file__).parent)) == 0
    assert re.findall(r"/\w+/|\.py\b", text) == []


@pytest.mark.parametrize("unit", UNITS)
def test_the_demo_passes_lint(folders, unit):
    name = f"{top_name(unit)}.v"
    assert lint({name: (folders[0] / name).read_text()}, top_name(unit)) == []


@pytest.mark.parametrize("unit", ["accelerator", "attention"])
def test_signals_of_no_bits_are_left_out(unit):
    """The accelerator holds every unit; attention alone has such a signal as a port."""
    assert lint(cached_sources(ONES, unit), top_name(unit)) == []


@pytest.mark.parametrize("unit", UNITS)
def test_every_wire_has_a_plain_name_and_every_instance_its_own(folders, unit):
    text = (folders[0] / f"{top_name(unit)}.v").read_text()
    assert re.findall(r"^  (?:wire|reg|input|output) .*(?:[\\$]|\b_\d+_\b).*", text, re.M) == []
    assert re.findall(r"^module \S*\$\S*|^  \S+ +\\\S+ +\($", text, re.M) == []


def test_the_header_says_what_made_the_file(folders):
    head = (folders[0] / "bishop_dense.v").read_text().partition("module")[0]
    config = DEMO.with_settings({"max_tokens": 64})
    assert f"bishop-rtl {metadata.version('bishop-rtl')}" in head
    assert "SPDX-License-Identifier: Apache-2.0" in head and f"{config.fingerprint:08x}" in head
    assert {k: int(v) for k, v in re.findall(r"(\w+)=(\d+)", head)} == config.to_dict()


def test_states_have_their_names(folders):
    text = (folders[0] / "bishop_axi.v").read_text()
    machines = [each for each in text.split("endmodule") if "casez (fsm_state)" in each]
    assert len(machines) == 5  # three sequencers, the ranker and the AXI-Lite slave
    for module in machines:
        assert "localparam" in module and not re.search(r"fsm_state_next = \d", module)
    assert "fsm_state_next = RECEIVE;" in text and "      DECODE:\n" in text


@pytest.mark.parametrize("unit", ["stratifier", "selector"])
def test_source_lines_point_at_the_signals_and_change_nothing_else(folders, unit):
    name = f"{top_name(unit)}.v"
    marked = unit_files(DEMO.with_settings({"max_tokens": 64}), unit, marked=True)[name]
    assert source_lines.stripped(marked) == (folders[0] / name).read_text()
    cited = re.findall(r'src = "(.*?):(\d+)"', marked)
    package = Path(bishop_hw.__file__).parents[1]
    assert cited and all((package / file).is_file() for file, _ in cited)
    assert not [file for file, _ in cited if not file.startswith("bishop_hw/")]
    if unit == "selector":
        file, line = source_lines.by_signal(marked)["ranker.key"].split(":")
        assert file == "bishop_hw/gateware/selector/ranker.py"
        assert "key" in (package / file).read_text().splitlines()[int(line) - 1]


def test_the_waiver_file_explains_itself_and_serves_verilator(tmp_path):
    source, waivers = generate(DEMO, tmp_path / "rtl", "stratifier")
    assert all(f"{rule}: {reason}" in waivers.read_text() for rule, reason in WAIVERS.items())

    def status(*files):
        arguments = ["--lint-only", "-Wall", *map(str, files)]
        log = tmp_path / "lint.log"
        return tools.find("verilator").run(arguments, cwd=tmp_path, log=log, check=False)

    assert status(waivers, source) == 0
    assert status(source) != 0
    assert status(waivers, source.rename(tmp_path / "theirs.v")) != 0


@pytest.mark.parametrize(
    ("unit", "settings", "message"),
    [
        ("desne", {}, "Unknown unit 'desne'. Choose one of: accelerator, axi, dense"),
        ("dense", {"dense_lanes": 0}, "omits the dense core. Set dense_lanes above 0"),
        ("sparse", {"sparse_lanes": 0}, "omits the sparse core. Set sparse_lanes above 0"),
        ("attention", {"attention_keys": 0}, "omits the attention core. Set attention_keys above"),
    ],
)
def test_a_unit_that_is_not_there_writes_nothing(tmp_path, unit, settings, message):
    with pytest.raises(InputError, match=message):
        generate(DEMO.with_settings(settings), tmp_path / "rtl", unit)
    assert not any(tmp_path.iterdir())
