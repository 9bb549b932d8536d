"""Programs of an instruction set other than the library's."""

from pathlib import Path

import numpy as np
import pytest

import bishop
from bishop_hw import isa
from bishop_sw import container, embedded
from verification.regression import run_checked

HERE = Path(__file__).parent
INPUTS = {"v1.program": "inputs.npy", "pafs.v1.program": "pafs.inputs.npy"}


def rewritten(source, target, change):
    version, header, arrays = container.read(source, "program")
    change(header, arrays)
    container.write(target, "program", version, header, arrays)
    return target


def make_foreign(header, arrays):
    """All that the old compiler made becomes nonsense to this one."""
    header["executable"] = {"config": header["executable"]["config"], "gone": 1}
    header["inputs"] = header["estimated_cycles"] = "gone"
    for layer in header["layers"]:
        layer |= {"word_cycles": "gone", "homes": [], "gone": 1}
    for name in [name for name in arrays if name in ("image", "origins") or "places." in name]:
        del arrays[name]


@pytest.fixture
def next_set(monkeypatch):
    monkeypatch.setattr(isa, "VERSION", isa.VERSION + 1)


@pytest.mark.parametrize("name", INPUTS)
def test_an_old_program_is_lowered_again(name, tmp_path, caplog, request):
    old, samples = bishop.Program.load(HERE / name), np.load(HERE / INPUTS[name])
    run_checked(old, samples[:1])  # so that the simulator is built for today's set
    request.getfixturevalue("next_set")
    new = bishop.Program.load(rewritten(HERE / name, tmp_path / "old", make_foreign))
    assert f"set 1, so it was lowered again for set {isa.VERSION}" in caplog.text
    assert new.executable.instruction_set == isa.VERSION and new.estimated_cycles > 0
    for field in ("batch", "config", "board", "board_facts", "preprocessing", "weights_digest"):
        assert getattr(new, field) == getattr(old, field)
    run_checked(new, samples)
    assert [r.logits for r in bishop.run(new, samples)] == [
        r.logits for r in bishop.run(old, samples)
    ]

    stored = container.read(HERE / name, "program").header["layers"]
    seen = {(each["name"], each["density"], each["threshold"]) for each in stored}
    tuned = {(each.name, each.density, each.threshold) for each in new.layers if each.density}
    assert tuned and tuned <= seen

    new.save(tmp_path / "new")
    caplog.clear()
    assert bishop.Program.load(tmp_path / "new").executable == new.executable
    assert not caplog.text


def test_an_old_program_that_no_longer_fits_is_not_called_damaged(tmp_path, next_set):
    def shrink(header, arrays):
        header["executable"]["config"]["memory_kib"] = 1

    with pytest.raises(bishop.InputError, match=r"set 1, and cannot be lowered .* memory_kib"):
        bishop.Program.load(rewritten(HERE / "v1.program", tmp_path / "old", shrink))


def test_a_newer_set_is_refused(tmp_path):
    def advance(header, arrays):
        header["executable"] = {"instruction_set": 99}

    with pytest.raises(bishop.InputError, match=r"instruction set 99, .* Upgrade bishop-rtl"):
        bishop.Program.load(rewritten(HERE / "v1.program", tmp_path / "new", advance))


def test_there_is_one_estimate_of_cycles(tmp_path):
    options = {"board": "ulx3s-85f", "calibrate": embedded.CALIBRATION_IMAGES, "limit": 4}
    bishop.compile(embedded.MODEL, **options).save(tmp_path / "new")
    for path in (tmp_path / "new", *map(HERE.joinpath, INPUTS)):
        program = bishop.Program.load(path)
        assert round(program.estimated_cycles / program.batch) == bishop.estimate(path).cycles
