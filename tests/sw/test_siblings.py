"""A checkpoint never imports as another network without a word."""

import json
from argparse import Namespace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import bishop
from bishop.cli import main
from bishop_hw.errors import CheckError, InputError
from bishop_sw import embedded
from bishop_sw.checkpoints import import_checkpoint
from bishop_sw.models import build, load_model, make_spec, save_model
from bishop_sw.workload import workload


def weights(arch, **settings):
    return build(
        make_spec(arch, **{"width": 16, "depth": 1, "classes": 10} | settings)
    ).state_dict()


@pytest.fixture
def read(tmp_path):
    def read(tensors, args=None, **options):
        torch.save({"state_dict": tensors, "args": Namespace(**args or {})}, tmp_path / "a.pth")
        return import_checkpoint(tmp_path / "a.pth", **options)

    return read


@pytest.mark.parametrize(
    ("saved", "args", "options", "taken", "named"),
    [
        ("cml_imagenet", {}, {}, "spikingformer_imagenet", "cml_cifar or cml_imagenet"),
        ("cml_dvs", {}, {}, "spikingformer_dvs", "cml_dvs"),
        ("cml_cifar", {"img_size": 32}, {}, "cml_cifar", "32x32"),
        ("cml_cifar", {"dataset": "torch/cifar10"}, {}, "cml_cifar", "spikingformer_imagenet"),
        ("cml_cifar", {"img_size": 64, "patch_size": 4}, {}, "cml_cifar", "patches have 4"),
        ("cml_cifar", {}, {"image_size": 32}, "cml_cifar", "32x32"),
        ("cml_imagenet", {"model": "cml", "img_size": 224}, {}, "cml_imagenet", "args name"),
        ("sdt_cifar", {"img_size": 32}, {"strict": False}, "sdt_cifar", "sdt_imagenet"),
    ],
)
def test_a_guess_names_the_siblings(saved, args, options, taken, named, read):
    imported = read(weights(saved), args, **options)
    assert imported.model.spec.arch == taken
    assert named in imported.warnings[-1]


def test_a_given_sibling_is_taken_without_a_word(read):
    imported = read(weights("cml_dvs", classes=12), arch="cml_dvs")
    assert (imported.model.spec.tau, imported.warnings) == (1.75, ())


@pytest.mark.parametrize(
    ("saved", "args", "options", "message"),
    [
        ("sdt_cifar", {}, {}, "sdt_cifar and sdt_imagenet equally"),
        ("sdt_cifar", {}, {"arch": "spikformer_imagenet", "strict": False}, "those of sdt_cifar"),
        ("spikformer_imagenet", {}, {"arch": "sdt_imagenet"}, "those of spikformer_imagenet"),
        ("cml_cifar", {"img_size": 32}, {"arch": "spikingformer_imagenet"}, "mean cml_cifar"),
        ("cml_dvs", {"model": "CML"}, {"arch": "spikingformer_dvs"}, "means cml_dvs"),
        ("sdt_dvs", {}, {"heads": 2}, "the tensors say 8"),
        ("sdt_dvs", {"num_heads": 2}, {}, "num_heads=2.*tensors say 8"),
        ("sdt_dvs", {"pooling_stat": "21"}, {}, "pooling_stat=21"),
        ("spikformer_cifar", {"num_heads": 7}, {}, "Set heads to overrule"),
        ("spikformer_cifar", {"mean": [125, 123, 114]}, {}, "0..255"),
        ("spikformer_cifar", {}, {"std": 63.75}, "std becomes 0.25"),
        ("spikformer_cifar", {}, {"dvs_mode": True}, "no setting dvs_mode"),
    ],
)
def test_contradictions_are_refused(saved, args, options, message, read):
    with pytest.raises(InputError, match=message):
        read(weights(saved), args, **options)


def test_the_spike_driven_transformer_is_known_without_its_unused_layer(read):
    tensors = {key: each for key, each in weights("sdt_dvs").items() if "talking" not in key}
    assert read(tensors).model.spec.arch == "sdt_dvs"
    assert "more like those of sdt_dvs" in read(tensors, arch="spikformer_dvs").warnings[-1]


def test_every_saved_argument_that_has_a_setting_counts(read):
    args = {"time_steps": 6, "tau": 3, "pooling_stat": "0111", "input_size": [3, 64, 48]}
    args |= {"crop_pct": 0.75, "mean": [0.5] * 3, "classes": list("abcdefghij"), "scale": [0.1, 1]}
    model = read(weights("sdt_imagenet"), args).model
    spec, rule = model.spec, model.preprocessing
    assert (spec.time_steps, spec.tau, spec.options) == (6, 3, {"pooling_stat": "0111"})
    assert (rule.shape, rule.short_side, rule.mean[0]) == ((3, 64, 48), 64, 0.5)
    assert rule.class_names[9] == "j"
    args = {"dvs_mode": False, "split_by": "time", "mean": [0.5] * 3}
    model = read(weights("sdt_dvs"), args).model
    assert (model.spec.options, model.preprocessing.binning) == ({"pooling_stat": "0011"}, "time")


def test_arguments_count_in_any_form(read, tmp_path):
    tensors, names = weights("spikformer_cifar"), tuple("jihgfedcba")
    args = {"timestep": np.int64(2), "mean": np.full(3, 0.5), "std": torch.ones(3, 1, 1) / 4}
    args |= {"qk_scale": 0.25, "class_to_idx": {name: names.index(name) for name in sorted(names)}}
    model = read(tensors, args).model
    spec, rule = model.spec, model.preprocessing
    assert (spec.time_steps, spec.scale, rule.mean[0], rule.std[0]) == (2, 0.25, 0.5, 0.25)
    assert rule.class_names == names
    save_file(tensors, tmp_path / "a.safetensors", {"num_heads": "2", "mean": "[0, 0, 0.5]"})
    model = bishop.load_model(tmp_path / "a.safetensors")
    assert (model.spec.heads, model.preprocessing.mean) == (2, (0, 0, 0.5))


def test_other_neurons_and_integer_weights_do_not_pass(read):
    tensors = weights("spikformer_cifar")
    assert not read(tensors, {"spike_mode": "lif", "v_threshold": 1.0}).warnings
    (warning,) = read(tensors, {"spike_mode": "if", "v_threshold": 0.5}).warnings
    assert "spike_mode=if and v_threshold=0.5" in warning
    with pytest.raises(InputError, match=r"head\.weight .* holds integers"):
        read(tensors | {"head.weight": tensors["head.weight"].to(torch.int8)})


def test_settings_that_differ_from_training_are_named(read):
    tensors = weights("spikformer_cifar")
    assert "training had num_heads=4" in read(tensors, {"num_heads": 4}, heads=2).warnings[0]
    assert "both time_step=4 and T=8" in read(tensors, {"time_step": 4, "T": 8}).warnings[0]
    assert "--no-dvs-mode" in read(weights("sdt_dvs", classes=11)).warnings[0]


def test_learnt_time_constants_are_kept(read, tmp_path):
    learnt = {"head_lif.w": torch.tensor(-np.log(3)), "block.0.attn.attn_lif.w": torch.zeros(())}
    save_model(read(weights("sdt_dvs") | learnt).model, tmp_path / "model")
    network = load_model(tmp_path / "model").network
    assert (network.head_lif.tau, network.patch_embed.proj_lif.tau) == (pytest.approx(4), 2)


def test_spikingresformer_keeps_the_size_that_it_was_trained_at(read, tmp_path):
    tensors = weights("spikingresformer_imagenet", depth=4)
    save_model(read(tensors, image_size=64).model, tmp_path / "model")
    resized = bishop.load_model(tmp_path / "model", image_size=96)
    assert resized.network.get_submodule("layers.2.1").usual_keys == 16
    with pytest.raises(InputError, match="firing_rate_x is 0"):
        read(tensors | {"layers.0.0.firing_rate_x": torch.zeros(1, 1, 1, 1, 1)})


def test_statistics_of_bytes_are_refused_everywhere():
    rule = bishop.Preprocessing(kind="image", channels=1, height=28, width=28, mean=73, std=90)
    for attempt in (
        lambda: bishop.train(data=embedded.TEST_IMAGES, mean=73),
        lambda: bishop.workload("maxformer_cifar", std=90),
        lambda: bishop.load_model(embedded.MODEL, mean=73),
        lambda: bishop.evaluate(torch.nn.Flatten(), embedded.TEST_IMAGES, preprocessing=rule),
    ):
        with pytest.raises(InputError, match=r"0\.\.255"):
            attempt()


@pytest.fixture(scope="module")
def cml():
    made = workload("cml_imagenet", width=16, depth=1, classes=10, image_size=48, samples=3)
    x = made.model.preprocessing.normalise(made.inputs)
    with torch.no_grad():
        return made.model.network.state_dict(), made.inputs, x, made.model.network(x).numpy()


def test_the_check_chooses_among_siblings_from_any_usual_layout(cml, read, tmp_path):
    tensors, pixels, x, logits = cml
    for arrays in (
        {"input": x, "logits": logits},
        {"x": pixels.transpose(0, 2, 3, 1), "outputs": np.stack([logits + 1, logits - 1])},
    ):
        np.savez(tmp_path / "check.npz", **arrays)
        imported = read(tensors, check=tmp_path / "check.npz")
        assert (imported.model.spec.arch, imported.warnings) == ("cml_imagenet", ())
        assert (imported.check.samples, imported.check.same_labels) == (3, 3)
        assert imported.check.error < 1e-4
    with pytest.raises(CheckError, match="A cml_imagenet gives them"):
        read(tensors, arch="spikingformer_imagenet", check=tmp_path / "check.npz")


def test_a_failed_check_exits_with_1_and_writes_nothing(cml, tmp_path, monkeypatch, capsys):
    tensors, _, x, logits = cml
    monkeypatch.chdir(tmp_path)
    torch.save(tensors, "a.pth")
    np.savez("check.npz", input=x, logits=logits)
    command = ["import", "a.pth", "--check", "check.npz", "-o", "a.model", "--json"]
    assert main([*command, "--tau", "3"]) == 1
    assert not (tmp_path / "a.model").exists()
    capsys.readouterr()
    assert main(command) == 0
    assert json.loads(capsys.readouterr().out)["check"]["same_labels"] == 3


def test_unfit_checks_are_refused(cml, read, tmp_path):
    tensors, _, x, logits = cml
    for arrays, message in [
        ({"input": x}, "no array named logits_single or logits"),
        ({"input/a": x, "logits": logits}, "input is .* a folder"),
        ({"input": x, "logits": np.full_like(logits, 3e38)}, "all equal"),
        ({"input": x, "logits": logits[:2]}, "3 inputs and 2 rows"),
        ({"input": x, "logits": logits * np.nan}, "not finite"),
        ({"input": x, "logits": logits[:, :4]}, "4 classes"),
        ({"input": x[:, :2], "logits": logits}, "the model takes"),
    ]:
        np.savez(tmp_path / "check.npz", **arrays)
        with pytest.raises(InputError, match=message):
            read(tensors, check=tmp_path / "check.npz")
