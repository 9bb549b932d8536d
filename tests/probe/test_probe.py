"""`bishop probe`: what it learns, what it writes and keeps, and what it refuses."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import bishop
from bishop.cli import main
from bishop_hw.errors import InputError
from bishop_sw.methods.probe import arrays, splits
from bishop_sw.methods.probe.backbone import Backbone

QUICK = {"epochs": 1, "controls": False}


def planted(count=60, seed=0):
    """Noise on a 5x5 grid, with a 2x2 patch that stands out in channel 0 and shows the class."""
    random = np.random.default_rng(seed)
    tokens, y = random.standard_normal((count, 5, 5, 4), np.float32), np.arange(count) % 2
    for sample, label, (row, column) in zip(
        tokens, y, random.integers(4, size=(count, 2)), strict=True
    ):
        sample[row : row + 2, column : column + 2, :2] += 4, 2 * label - 1
    return tokens, y


TOKENS, Y = planted()


@pytest.fixture
def model(tiny):
    return tiny("maxformer_cifar").model


@pytest.fixture
def cli(capsys):
    def run(*argv, code=0):
        assert main([*map(str, argv)]) == code
        out, err = capsys.readouterr()
        return json.loads(out) if "--json" in argv else out + err

    return run


def test_the_probe_scores_what_matters_and_beats_the_average():
    train, (x, y) = planted(128), planted(400, seed=1)
    settings = {"epochs": 50, "learning_rate": 0.05, "controls": False}
    found = bishop.probe(data=train, test=(x, y), route=4, **settings)
    best_average = ((x[..., 1].mean((1, 2)) > 0) == y).mean()
    assert found.accuracy > best_average + 0.05
    weights = np.array(found.scorer.weights)
    assert np.linalg.norm(weights[:2]) > 3 * np.linalg.norm(weights[2:])
    assert np.array_equal(found.routes[:, 0], (x.reshape(400, 25, 4) @ weights).argmax(1))


def test_equal_tokens_do_not_pass_for_a_cluster():
    tokens = np.broadcast_to(planted(400)[0][:, :1, :1], (400, 5, 5, 4))
    found = bishop.probe(data=(tokens, np.arange(400) % 2), **QUICK)
    assert abs(found.ersi) < 0.02 and found.compactness == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    "names", ["tokens y tokens_test y_test", "train_tokens train_labels val_tokens val_labels"]
)
def test_a_file_of_tokens_may_hold_its_splits(names, tmp_path):
    values = (TOKENS, Y, *planted(14, seed=1))
    np.savez(tmp_path / "a.npz", **dict(zip(names.split(), values, strict=True)))
    assert [*map(len, arrays.array_splits(tmp_path / "a.npz", None, None))] == [60, 14]


def test_a_seed_repeats_and_the_callers_state_and_arrays_stay():
    state, tokens = torch.get_rng_state(), TOKENS.copy()
    with torch.no_grad():
        first, again, other = (bishop.probe(data=(tokens, Y), seed=s, **QUICK) for s in (1, 1, 2))
    assert first.scorer == again.scorer != other.scorer
    assert torch.get_rng_state().equal(state) and np.array_equal(tokens, TOKENS)


def test_the_units_of_the_tokens_do_not_matter():
    plain, scaled = (bishop.probe(data=(x, Y), **QUICK) for x in (TOKENS, 1000 * TOKENS + 5))
    assert plain.scorer.weights == pytest.approx(scaled.scorer.weights, abs=1e-4)


def test_the_command_on_tokens(cli, tmp_path):
    file, out = tmp_path / "tokens ü.npz", tmp_path / "out"
    flat = TOKENS.reshape(60, 25, 4).astype(np.float16)
    np.savez_compressed(file, tokens=flat, y=Y, cls=np.eye(2)[Y], images=TOKENS[..., :3])
    facts = cli("probe", "--data", file, "--epochs", 6, "--learning-rate", 0.3, "-o", out, "--json")
    assert (facts["samples"], facts["test_samples"], facts["grid"]) == (48, 12, [5, 5])
    assert facts["controls"]["cls"] == 1 and len(facts["controls"]) == 7
    assert facts["route"] == 12 and facts["uncert"] is None
    assert Image.open(facts.pop("picture")).format == "PNG"
    assert json.loads((out / "probe.json").read_text()) == facts


def test_the_command_on_a_model_and_then_prune(cli, model, images, tmp_path):
    (x, y), file, data = images, tmp_path / "m", tmp_path / "data.npz"
    bishop.save_model(model, file)
    np.savez(data, x_train=x[:30], y_train=y[:30], x_test=x[30:], y_test=y[30:])
    options = ["--block", "stage3.0", "--epochs", 1, "--no-controls"]
    text = cli("probe", file, "--data", data, *options, "-o", tmp_path)
    assert "on 30 samples, and tested on 20" in text and "Uncert" in text
    text = cli("prune", file, "--keep", 0.5, "--probe", tmp_path, "-o", tmp_path / "n")
    assert "stage3.0: keeps 0.5 of its tokens by probe" in text
    assert "overlap" in cli("probe", file, "--data", data, "--test", data, "--split", "test",
                            "-o", tmp_path / "no", code=2)  # fmt: skip
    assert not (tmp_path / "no").exists()


@pytest.mark.parametrize(
    ("arch", "prunable"),
    [("qkformer_cifar", True), ("spikingformer_dvs", True), ("msresnet_cifar", False)],
)
def test_the_tokens_are_what_the_head_pools(tiny, arch, prunable):
    model, x = tiny(arch).model, tiny(arch).inputs
    given = bishop.prune(model, keep=0.5).model if prunable else model
    tokens = Backbone(given, None, "cpu").tokens((x, np.arange(2)), None)
    head = model.network.get_submodule(model.network.head_name)
    wanted = model.network(model.preprocessing.normalise(x))
    assert head(torch.tensor(tokens.values).mean(1)).allclose(wanted, atol=1e-3)
    assert (tokens.uncert is not None) == prunable


def test_tokens_are_computed_again_only_when_they_would_differ(
    model, images, tmp_path, monkeypatch
):
    computed, compute = [], Backbone._compute_all
    monkeypatch.setattr(Backbone, "_compute_all", lambda *a: computed.append(1) or compute(*a))
    x, y, cache = images[0][:2].transpose(0, 3, 1, 2), images[1][:2], tmp_path / "cache"

    def renews(model, x=x, block=None):
        computed.clear()
        Backbone(model, block).tokens((x, y), cache)
        return bool(computed)

    retrained = bishop.prune(model).model
    retrained.network.head.bias.data += 1
    for change in (
        {"model": retrained},
        {"model": bishop.prune(model, ecp=3).model},
        {"model": replace(model, preprocessing=replace(model.preprocessing, mean=0.1))},
        {"model": model, "x": x[::-1]},
        {"model": model, "block": "stage3.1"},
    ):
        assert renews(model) and renews(**change) and not renews(**change)
    cache.write_bytes(cache.read_bytes()[:-1])
    assert renews(**change)


def test_a_fifth_of_each_class_is_held_out_and_repeats_never_straddle(caplog):
    x, y = np.arange(150) % 101, np.minimum(np.arange(150) % 101 // 25, 4)
    train, test = splits.hold_out(x, y)
    assert np.bincount(y[test], minlength=5).tolist() == [5, 5, 5, 5, 0]
    assert sorted([*x[train], *x[test]]) == list(range(101)) and "49 sample(s)" in caplog.text


def test_a_limit_draws_from_all_over_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "_READ_VALUES", 700)
    tokens = np.arange(200.0).repeat(100).reshape(200, 5, 5, 4)
    np.savez(tmp_path / "a.npz", tokens=tokens, y=np.arange(200) // 100)
    train, test = arrays.array_splits(tmp_path / "a.npz", None, 60)
    assert len(train) + len(test) == 60
    assert np.array_equal(train.values[:, 0, 0] // 100, train.labels) and train.labels.any()


def test_tokens_off_a_grid_are_one_row(caplog):
    found = bishop.probe(data=(torch.tensor(TOKENS).flatten(1, 2)[:, :17], Y), **QUICK)
    assert found.grid == (1, 17) and "class token" in caplog.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"data": (TOKENS[:40], Y[:40])}, "Too few samples: 32 to train on and 8"),
        ({"test": planted(5, seed=1)}, "Too few samples"),
        ({"data": (TOKENS, 2 * Y)}, "Class 1 has no training samples"),
        ({"test": (TOKENS + 1, 3 * Y)}, "Class 2, like 1 more, has no training samples"),
        ({"data": (TOKENS, 0 * Y)}, "one class"),
        ({"data": (TOKENS, Y - 1)}, "no labels"),
        ({"data": (TOKENS[:41], Y[:41]), "test": (TOKENS[40:], Y[40:])}, "overlap: 1 of the 20"),
        ({"test": (TOKENS[..., :3], Y)}, "5x5 tokens of 3 channels"),
        ({"data": (TOKENS, Y[1:])}, "60 samples in `tokens` and 59 in `y`"),
        ({"data": (TOKENS[:, 0, 0], Y)}, "samples x tokens x channels"),
        ({"data": (TOKENS[:, :1, :2], Y)}, "2 token"),
        ({"data": (np.where(TOKENS > 5, np.nan, TOKENS), Y)}, "NaN"),
        ({"data": (np.broadcast_to(0.0, (60, 32, 32, 1 << 15)), Y)}, "limit of 32 or less"),
        ({"data": {"x": TOKENS, "y": Y}}, "no array `tokens`"),
        ({"data": "absent.npz"}, "not an .npz file"),
        ({"block": "stage3.1"}, "applies to a model"),
        ({"route": 26}, "2 to 25"),
        ({"limit": 0}, "limit is 0"),
        ({"epochs": 0}, "epochs is 0"),
        ({"learning_rate": 1e30, "epochs": 3}, "diverges"),
    ],
)
def test_bad_tokens_and_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        bishop.probe(**{"data": (TOKENS, Y)} | QUICK | settings)


def test_bad_input_to_a_model_is_refused_before_any_tokens(tiny, model, images, tmp_path):
    x, y = images
    np.savez(tmp_path / "a.npz", x=x, y=y, classes=["cat", "dog", "emu"])
    np.savez(tmp_path / "b.npz", x_train=x[:31], y_train=y[:31], x_test=x[30:], y_test=y[30:])
    own = bishop.Model(torch.nn.Flatten(), None, model.preprocessing)
    for settings, message in [
        ({"data": tmp_path / "a.npz"}, "Class emu has no training samples"),
        ({"data": tmp_path / "b.npz"}, "overlap: 1 of the 20"),
        ({"limit": 20}, "Too few samples"),
        ({"data": x}, "no labels"),
        ({"block": "stage2.0"}, "Choose from stage3.0, stage3.1"),
        ({"model": tiny("msresnet_cifar").model, "block": "layer3.0"}, "Leave out the block"),
        ({"model": own}, "give them as the data"),
    ]:
        with pytest.raises(InputError, match=message):
            bishop.probe(**{"model": model, "data": images, "out": tmp_path / "out"} | settings)
    assert not (tmp_path / "out").exists()
