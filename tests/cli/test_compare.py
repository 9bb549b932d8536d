"""Several programs in one table."""

import csv
import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

import bishop
from bishop.comparing import tables
from bishop.comparing.files import write_comparison
from bishop.intervals import paired, wilson
from bishop_fpga.flow import Area
from bishop_sw import embedded
from verification import tiny_library

DATA, LIMIT = embedded.TEST_IMAGES, 30
HOSTILE = "=1+1 <b>&|_%$\\{x}"


@pytest.fixture(scope="module")
def made(cli, tmp_path_factory):
    """The embedded model, and a copy that is pruned until it often differs."""
    folder = tmp_path_factory.mktemp("compare")
    common = ["compile", embedded.MODEL, "--calibrate", embedded.CALIBRATION_IMAGES, "--limit", 8]
    files = [folder / "plain.program", folder / "pruned.program"]
    cli(*common, "--board", "ulx3s-demo", "-o", files[0])
    cli(*common, "--config", "demo", "--ecp", 8, "--batch", 2, "-o", files[1])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bishop.comparing.measuring.usual_runs", lambda program: 1)
        facts = cli("compare", *files, "--data", DATA, "--limit", LIMIT, "-o", folder / "out")
    return SimpleNamespace(files=files, facts=facts, out=folder / "out")


def test_each_figure_is_that_of_its_own_command(made):
    hits = []
    for row, file in zip(made.facts["rows"], made.files, strict=True):
        hits.append(np.array([r.label == r.expected for r in bishop.run(file, DATA, limit=LIMIT)]))
        assert row["accuracy"] == hits[-1].mean()
        assert row["interval"] == list(wilson(int(hits[-1].sum()), LIMIT))
        assert row["float_accuracy"] == bishop.evaluate(embedded.MODEL, DATA, limit=LIMIT).accuracy
        run = next(bishop.run(file, DATA, backend="rtl", limit=row["simulated"]))
        assert row["cycles"] == pytest.approx(run.cycles, abs=1)
        assert row["luts"] == bishop.estimate(file).luts
    first, second = made.facts["rows"]
    gained, lost = int((hits[1] > hits[0]).sum()), int((hits[1] < hits[0]).sum())
    assert lost and second["paired_interval"] == list(paired(gained, lost, LIMIT))
    assert (first["difference"], second["difference"]) == (None, (gained - lost) / LIMIT)
    assert first["images_per_second"] == pytest.approx(50e6 / first["cycles"])
    assert (first["clock_is_assumed"], second["clock_is_assumed"]) == (False, True)


def test_every_form_holds_the_table(made):
    rows = made.facts["rows"]
    assert json.loads((made.out / "compare.json").read_text())["rows"] == rows
    with (made.out / "compare.csv").open(newline="") as file:
        read = [
            (r["name"], float(r["interval_low"]), int(r["cycles"])) for r in csv.DictReader(file)
        ]
    assert read == [(row["name"], row["interval"][0], row["cycles"]) for row in rows]
    for form in "md", "tex", "html":
        text = (made.out / f"compare.{form}").read_text()
        assert all(f"{row['cycles']:,}" in text for row in rows) and "RTL simulation" in text
    assert "Accuracy against cycles" in text
    assert (made.out / "compare.pdf").read_bytes().startswith(b"%PDF")


def test_a_name_stays_text(tiny, tmp_path):
    comparison = bishop.compare({HOSTILE: tiny.plain}, tiny.data, tmp_path)
    write_comparison(comparison, tmp_path)  # its files may replace their own kind
    texts = {file.suffix: file.read_text(errors="replace") for file in comparison.files}
    assert f'"\'{HOSTILE}"' in texts[".csv"]
    assert r"| =1+1 \<b\>\&\|\_%\$\\{x} |" in texts[".md"]
    assert (
        r"=1+1 \textless{}b\textgreater{}\&\textbar{}\_\%\$\textbackslash{}\{x\} &" in texts[".tex"]
    )
    assert "&lt;b&gt;" in texts[".html"] and "<b>" not in texts[".html"]


def test_a_program_without_its_float_model_finds_it_beside_or_says_so(tiny, tmp_path, caplog):
    bare = replace(bishop.Program.load(tiny.plain), baseline=None)
    files = [tmp_path / folder / "net.program" for folder in ("a", "b")]
    for file in files:
        bare.save(file)
    shutil.copy(tiny.model, tmp_path / "a/net.model")
    comparison = bishop.compare(files, tiny.data)
    found, lacking = comparison.rows
    assert (found.name, lacking.name) == ("a/net", "b/net")
    assert found.float_accuracy == bishop.evaluate(tiny.model, tiny.data).accuracy
    assert lacking.float_accuracy is None and "b/net carries no float model" in caplog.text
    assert tables.cells(comparison)[2][3] == "-"


def test_a_library_adds_the_energy_and_synthesis_the_area(tiny, tmp_path, monkeypatch):
    meter = SimpleNamespace(measure=lambda program, x: SimpleNamespace(energy_uj=12.34 * len(x)))
    monkeypatch.setattr("bishop.comparing.measuring.Meter", lambda config, cells: meter)
    report = SimpleNamespace(area=Area(luts=777))
    monkeypatch.setattr("bishop.comparing.measuring.flow.synthesize", lambda *_: report)
    liberty, sram = tiny_library.write(tmp_path)
    comparison = bishop.compare(
        [tiny.plain], tiny.data, liberty=liberty, sram=sram, synthesize=True
    )
    assert tables.cells(comparison)[1][-4:] == ["777", "0", "0", "49.4"]
    assert "synthesis of the ecp5 accelerator" in tables.caption(comparison)


def test_what_cannot_be_compared_is_refused(cli, tiny, tmp_path):
    np.save(tmp_path / "x.npy", np.load(tiny.data)["x"])
    for arguments, message in (
        ([tiny.plain, "--data", tmp_path / "x.npy"], "has no labels"),
        ([tiny.model, "--data", tiny.data], "Give a program file"),
        ([tiny.plain, "--data", tiny.data, "--sram", tmp_path], "Give --liberty too"),
        ([tiny.plain, "--data", tiny.data, "--family", "ice40"], "no estimates for 'ice40'"),
    ):
        assert message in cli("compare", *arguments, "-o", tmp_path / "out", code=2)["error"]
    assert not (tmp_path / "out").exists()


def test_what_would_mislead_or_be_lost_is_refused(made, tmp_path):
    program = bishop.Program.load(made.files[0])
    with pytest.raises(bishop.InputError, match="other samples"):
        bishop.compare([program], iter([]))
    target = {"board": "ulx3s-25f", "settings": {"weight_kib": 256}}
    too_large = bishop.compile(embedded.MODEL, calibrate=DATA, limit=2, **target)
    with pytest.raises(bishop.BishopError, match="block RAMs"):
        bishop.compare([too_large], DATA, limit=2)
    (tmp_path / "compare.tex").write_text("mine")
    with pytest.raises(bishop.InputError, match="not from this command"):
        bishop.compare([program], DATA, tmp_path)
    assert (tmp_path / "compare.tex").read_text() == "mine"
