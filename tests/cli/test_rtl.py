"""The commands that simulate."""

import zipfile
from xml.etree import ElementTree

import numpy as np
import pytest

import bishop
from bishop_hw.files import digest
from helpers import cifar10


def logits_of(facts):
    return [each["logits"] for each in facts["results"]]


@pytest.mark.parametrize("program", ["plain", "board"])
def test_the_rtl_gives_the_golden_logits_and_spikes(cli, tiny, tmp_path, program):
    command = ["run", getattr(tiny, program), tiny.data, "--dump"]
    golden = cli(*command, tmp_path / "golden.npz")
    rtl = cli(*command, tmp_path / "rtl.npz", "--backend", "rtl", "--profile")
    assert logits_of(golden) == logits_of(rtl) == tiny.logits
    assert [each["label"] for each in rtl["results"]] == np.argmax(tiny.logits, 1).tolist()
    assert "cycles" not in golden["results"][0]

    spikes = dict(np.load(tmp_path / "golden.npz"))
    assert spikes["head_lif"].shape == (3, 4, 16, 1, 1) and spikes["head_lif"].any()
    np.testing.assert_equal(dict(np.load(tmp_path / "rtl.npz")), spikes)

    first = rtl["results"][0]
    assert sum(layer["cycles"] for layer in first["profile"]) == first["total"]["cycles"]
    assert first["cycles"] == -(-first["total"]["cycles"] // rtl["batch"])


def test_the_profile_as_text(text, tiny):
    result = text("run", tiny.plain, tiny.data, "--profile", "--limit", 2)
    assert result.out.count("load stall") == 1
    assert "RTL simulation" in result.out and "shared equally" in result.out


def test_the_board_backend_and_the_self_test(cli, tiny, monkeypatch):
    monkeypatch.setattr("bishop_fpga.driver.SAMPLE_BYTES", 64)  # a simulated UART is slow
    facts = cli("run", tiny.board, tiny.data, "--port", "sim", "--limit", 1)
    assert logits_of(facts) == tiny.logits[:1]
    assert facts["upload"]["size_bytes"] > 0 and "simulated" in facts["source"]
    assert cli("selftest", tiny.board, "--port", "sim")["compared"] == 10


def test_verify_passes_under_stalls(cli, tiny):
    facts = cli("verify", tiny.plain, "--data", tiny.data, "--stalls", 30)
    assert facts["mismatches"] == 0 and facts["compared"] > 10_000
    assert facts["logits"] == tiny.logits
    report = ElementTree.parse(facts["junit"])
    (stamp,) = report.findall(".//property[@name='program_sha256']")
    assert stamp.get("value") == digest(tiny.plain)
    assert len(report.findall(".//testcase")) == 2 and not report.findall(".//failure")


def test_a_flipped_weight_fails(cli, tiny, tmp_path):
    options = ["--flip-weight", "--limit", 1, "--junit", tmp_path / "j.xml"]
    facts = cli("verify", tiny.board, "--data", tiny.data, *options, code=1)
    assert facts["mismatches"] > 0 and facts["first"]["layer"] == "patch_embed1.embed1.embed_lif"
    assert "first differs in layer" in facts["error"]
    assert ElementTree.parse(tmp_path / "j.xml").findall(".//failure")


def test_the_authors_checkpoint_verifies(cli, shared, tmp_path):
    x, y = cifar10(shared, "test", 4)
    data, model, program = (tmp_path / name for name in ("cifar.npz", "model", "program"))
    np.savez(data, x=x, y=y)
    facts = cli("import", shared / "checkpoints/maxformer_64.pth.tar", "-o", model)
    assert facts["parameters"] == 187_202
    cli("compile", model, "--config", "small", "--calibrate", data, "-o", program)
    facts = cli("verify", program, "--data", data, "--limit", 1)
    assert facts["mismatches"] == 0 and facts["compared"] > 1_000_000


def test_from_raw_recordings_to_rtl_logits(cli, shared, tmp_path):
    with zipfile.ZipFile(shared / "data/nmnist/nmnist_1100.zip") as archive:
        archive.extractall(tmp_path / "nmnist", archive.namelist()[:8])
    data, model, program = (tmp_path / name for name in ("nmnist", "model", "program"))
    sizes = ["--width", 16, "--heads", 2, "--time-steps", 4, "--binning", "time"]
    facts = cli("train", "--data", data, "--split", "train", *sizes, "--epochs", 1, "-o", model)
    assert facts["arch"] == "maxformer_dvs" and facts["preprocessing"]["binning"] == "time"
    cli("compile", model, "--config", "demo", "--calibrate", data, "-o", program)

    files = sorted(data.rglob("*.bin"))[:2]
    first, second = logits_of(cli("run", program, *files, "--backend", "rtl"))
    assert first != second and [first, second] == logits_of(cli("run", program, *files))


def test_a_boards_spikes_are_marked_as_the_golden_models(tiny, caplog):
    (result,) = bishop.run(tiny.board, tiny.data, backend="board", port="sim", limit=1, spikes=True)
    assert result.spikes and result.spikes_source == "golden"
    assert "these spikes are the golden model's" in caplog.text
