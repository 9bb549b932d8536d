"""Folders with little in them, failed checks, and files that cannot be used."""

import json
import os
import subprocess
import sys
from copy import deepcopy

import pytest

import bishop
from bishop.cli import main
from bishop.reporting import drawing
from bishop.reporting.sections import MOST_FILES
from bishop_hw.files import digest
from bishop_sim.junit import PROGRAM_PROPERTY, add_properties
from bishop_sim.verify import flip_weight


@pytest.fixture
def undrawn(monkeypatch):
    """Charts take most of the time, and these tests are about the words."""
    monkeypatch.setattr(drawing, "to_svg", lambda chart: b"<svg/>")


def test_the_command_saves_pdfs_and_repeats_itself_without_torch(make, tmp_path):
    make.write(tmp_path / "sweep.json", make.sweep())
    script = (
        "import sys, bishop.cli; bishop.cli.main(sys.argv[1:]); assert 'torch' not in sys.modules"
    )
    command = [sys.executable, "-c", script, "report", tmp_path, "--pdf", "--json"]
    facts = json.loads(subprocess.check_output(command))
    files = [tmp_path / "report.html", tmp_path / "figures/pareto.pdf"]
    assert [facts["html"], *facts["pdfs"]] == list(map(str, files))
    first = [file.read_bytes() for file in files]
    assert first[1].startswith(b"%PDF")
    bishop.report(tmp_path, pdf=True)
    assert [file.read_bytes() for file in files] == first


def test_a_real_sweep_is_drawn(make, tmp_path):
    make.write(
        tmp_path / "spec.toml",
        'objectives = ["adds_per_cycle", "luts"]\n'
        '[[targets]]\nconfig = "small"\naxes = { dense_lanes = [1, 2, 16] }',
    )
    bishop.sweep(tmp_path / "spec.toml", tmp_path, jobs=1)
    page = make.page(bishop.report(tmp_path).html)
    assert "3 points, 1 failed, and 2 on the Pareto front" in page.text["sweep"]
    assert {"adds per cycle (from the config)", "LUTs (estimated)"} < set(page.charts["sweep"][0])


def test_a_program_alone_has_estimates_and_no_verdict(measured, make, undrawn):
    measured.unlink()
    text = make.page(bishop.report(measured.parent).html).text
    assert text["verdict"].startswith("No checks here") and "at peak estimated" in text["verdict"]
    assert "cycles" not in text and "bishop report DIR --data DATA" in text["left-out"]


def test_failed_checks_lead_the_page(make, tmp_path, undrawn):
    make.write(tmp_path / "a.junit.xml", make.junit())
    make.write(tmp_path / "any name.xml", make.junit(make.name))
    make.write(tmp_path / "report.json", make.bitstream(fmax_mhz=49.99))
    report = bishop.report(tmp_path)
    assert [each.partition(":")[0] for each in report.failures] == ["any name.xml", "report.json"]
    opening = f"2 of 3 checks failed ✗ 0 of 1 run under cocotb passed. {make.name}"
    assert make.page(report.html).text["verdict"].startswith(opening)


def test_wrong_rtl_fails_the_command_and_is_on_the_page(full, make, tmp_path, undrawn):
    flip_weight(full.program).save(tmp_path / "net.program")
    bishop.workload("maxformer_cifar", width=8, image_size=16).save_inputs(tmp_path / "x.npz")
    assert main(["report", str(tmp_path), "--data", str(tmp_path / "x.npz"), "--limit", "1"]) == 1
    assert make.page(tmp_path / "report.html").text["verdict"].startswith("1 of 1 check failed")


def test_the_measurement_of_an_older_program_is_not_shown(full, measured, make, undrawn):
    flip_weight(full.program).save(measured.with_name("net.program"))
    report = bishop.report(measured.parent)
    assert "program has changed" in report.skipped[measured.name]
    assert "cycles" not in make.page(report.html).text


@pytest.mark.parametrize(
    ("name", "contents", "reason"),
    [
        ("report.json", '{"format_version": 1, "luts"', "cut short"),
        ("report.json", "[" * 100_000, "not a JSON object"),
        ("report.json", {"of": "another tool"}, "bishop did not write it"),
        ("report.json", {"format_version": 2}, "format 2"),
        ("sweep.json", {"format_version": 1, "points": 3}, "damaged"),
        ("x.junit.xml", "<testsuites", "damaged"),
        ("x.junit.xml", "<testsuites/>", "no run"),
        ("x.program", "text", "x.program"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_used_is_named(make, tmp_path, name, contents, reason):
    make.write(tmp_path / name, contents)
    with pytest.raises(bishop.InputError, match=f"(?s)nothing to report.*{reason}"):
        bishop.report(tmp_path)
    make.write(tmp_path / "good.junit.xml", make.junit())
    report = bishop.report(tmp_path)
    assert reason in report.skipped[name]
    assert f"Skipped {name}" in make.page(report.html).text["verdict"]


def test_files_as_editors_save_them_and_names_of_any_bytes(make, tmp_path, undrawn):
    folder = tmp_path / os.fsdecode(b"\xff\x1b")
    make.write(folder / "sweep.json", "\ufeff" + json.dumps(make.sweep(), indent="\r\n"))
    assert r"\udcff\x1b/sweep.json" in make.page(bishop.report(tmp_path).html).text["sweep"]


def test_a_crowded_section_names_what_it_left_out(make, tmp_path, undrawn):
    for number in range(MOST_FILES + 1):
        make.write(tmp_path / f"{number}/report.json", make.bitstream())
    text = make.page(bishop.report(tmp_path).html).text
    assert f"no room for 1 more: {MOST_FILES}/report.json" in text["area"]


@pytest.mark.parametrize(
    ("folder", "options", "message"),
    [
        ("absent", {}, "does not exist"),
        ("a.junit.xml", {}, "is not a folder"),
        (".", {"limit": 5}, "Give data"),
        (".", {"data": "x.npz"}, "no program to measure"),
    ],
)
def test_bad_arguments_are_refused(make, tmp_path, folder, options, message):
    make.write(tmp_path / "a.junit.xml", make.junit())
    with pytest.raises(bishop.InputError, match=message):
        bishop.report(tmp_path / folder, **options)
    assert not (tmp_path / "report.html").exists()


def test_another_model_and_a_program_for_other_data_are_passed_by(full, tmp_path, undrawn):
    full.program.save(tmp_path / "net.program")
    retrained = deepcopy(full.model)
    next(retrained.network.parameters()).data += 1
    bishop.save_model(retrained, tmp_path / "net.model")
    made = bishop.workload("spikformer_dvs", width=8, depth=1, heads=1, image_size=16, samples=1)
    bishop.compile(made.model, config="small", calibrate=made.inputs).save(tmp_path / "dvs.program")

    report = bishop.report(tmp_path, data=full.data, limit=1)
    assert "not the model that the program" in report.skipped["net.model"]
    assert "not measured" in report.skipped["dvs.program"]
    (measured,) = report.measured
    assert json.loads(measured.read_text())["accuracy"]["model"]["name"] == "its model"


def test_a_junit_file_vouches_only_for_the_program_that_it_ran(measured, make, full, undrawn):
    folder, program = measured.parent, measured.with_name("net.program")
    results = folder / "net.program.junit.xml"
    measured.unlink()

    def verdict():
        return make.page(bishop.report(folder).html).text["verdict"]

    make.write(results, f"<testsuites><testsuite>{make.junit()}</testsuite></testsuites>")
    assert "vouches for none of these" in verdict()
    os.utime(results, (0, 0))
    assert verdict().startswith("No checks here")

    add_properties(results, {PROGRAM_PROPERTY: digest(program)})
    assert "under cocotb passed. The program is net.program." in verdict()
    flip_weight(full.program).save(program)
    results.touch()
    assert verdict().startswith("No checks here") and "an older or another program" in verdict()
