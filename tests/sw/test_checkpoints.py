import argparse
import json
import zipfile
from collections import defaultdict
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from bishop_hw.errors import InputError
from bishop_sw import embedded
from bishop_sw.checkpoints import Assumption, import_checkpoint, load
from bishop_sw.models import ARCHITECTURES, build, make_spec
from bishop_sw.training import evaluate
from helpers import cifar10

SPEC = make_spec("maxformer_cifar", width=16)


@pytest.fixture
def weights():
    return build(SPEC, seed=1).state_dict()


@pytest.fixture
def save(tmp_path):
    def save(contents, **options):
        torch.save(contents, tmp_path / "model.pth.tar", **options)
        return tmp_path / "model.pth.tar"

    return save


def assert_holds(network, weights):
    torch.testing.assert_close(network.state_dict(), weights, rtol=0, atol=0, check_dtype=False)


def prefixed(prefix, weights):
    return {prefix + key: tensor for key, tensor in weights.items()}


def renamed(weights):
    return {f"layer{index}.value": tensor for index, tensor in enumerate(weights.values())}


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_odd_sizes_come_from_the_tensors_by_name_and_by_position(arch, save):
    depths = (2, 1, 3, 1, 2)[: len(make_spec(arch).depths)]
    spec = make_spec(arch, width=39, mlp_ratio=2.5, classes=7, depths=depths)
    weights = build(spec, seed=1).state_dict()
    hint = arch if "resnet_cifar" in arch or arch.startswith(("cml", "sdt")) else None
    for model in (
        import_checkpoint(save(weights), hint).model,
        import_checkpoint(save(renamed(weights)), arch, by_position=True).model,
    ):
        assert model.spec == spec
        assert_holds(model.network, weights)


def test_ablations_are_recognised_and_weightless_mixers_are_a_setting(save):
    mixers = ("dwc7", "maxpool", "dwc1")
    spec = make_spec(
        "maxformer_cifar", width=16, embeddings=("orig", "max+", "orig"), mixers=mixers
    )
    path = save(build(spec).state_dict())
    assert import_checkpoint(path).assumed["mixers"].value == ("dwc7", "identity", "dwc1")
    assert import_checkpoint(path, mixers=mixers).model.spec == spec


WRAPPINGS = {
    "timm": lambda w: {"state_dict": w, "args": argparse.Namespace(out=Path("x")), "epoch": 3},
    "model": lambda w: {"model": w, "acc": np.float64(0.5), "history": np.arange(3)},
    "optimiser": lambda w: {"net": w, "optimizer": {"state": {0: {"exp_avg": torch.ones(2, 2)}}}},
    "only ema": lambda w: {"model_ema": prefixed("module.", w) | {"n_averaged": torch.tensor(1)}},
    "notes": lambda w: {"model": w, "torch": torch.__version__, "at": datetime.now(UTC)},
    "history": lambda w: {"model": w, "losses": defaultdict(list, a=[1]), "epochs": range(3)},
    "own name": lambda w: {"best": w},
    "parallel and compiled": lambda w: prefixed("_orig_mod.module.", w),
    "lightning": lambda w: {"state_dict": prefixed("model.backbone.", w)},
    "parameters": lambda w: {k: torch.nn.Parameter(v, False) for k, v in w.items()},
}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_wrappings(wrapping, zipped, weights, save):
    path = save(WRAPPINGS[wrapping](weights), _use_new_zipfile_serialization=zipped)
    assert_holds(load(path), weights)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_in_both_formats(dtype, weights, save, tmp_path):
    weights = {key: tensor.to(dtype) for key, tensor in weights.items()}
    save_file(weights, tmp_path / "weights.bin")
    for path in (save(weights), tmp_path / "weights.bin"):
        network = load(path)
        assert network.head.weight.dtype == torch.float32
        assert_holds(network, weights)


def test_cuda_tensors(weights, save, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda _: "cuda:3")
    path = save(weights)
    assert b"cuda:3" in path.read_bytes()
    assert_holds(load(path), weights)


def test_ema_is_a_choice(weights, save):
    averaged = build(SPEC, seed=2).state_dict()
    path = save({"state_dict_ema": averaged, "state_dict": weights})
    imported = import_checkpoint(path)
    assert_holds(imported.model.network, weights)
    assert "state_dict_ema" in imported.warnings[0]
    assert_holds(load(path, ema=True), averaged)
    with pytest.raises(InputError, match="no EMA weights"):
        load(save(weights), ema=True)
    path = save({"student": weights, "teacher": averaged})
    with pytest.raises(InputError, match="one of student, teacher"):
        load(path)
    assert_holds(load(path, entry="teacher"), averaged)


def test_settings_come_from_the_user_then_the_arguments_then_the_authors(save, weights):
    arguments = argparse.Namespace(num_heads=2, time_step=6, img_size=48, mean=None, std="auto")
    spikformer = build(make_spec("spikformer_cifar", width=24, depth=1)).state_dict()
    imported = import_checkpoint(save({"model": spikformer, "args": arguments}), image_size=40)
    assert imported.assumed["heads"] == Assumption(2, "the checkpoint's args")
    assert imported.assumed["std"] == Assumption((0.247, 0.2435, 0.2616), "the default")
    assert "image_size" not in imported.assumed
    assert (imported.model.spec.time_steps, imported.model.preprocessing.width) == (6, 40)
    assert import_checkpoint(save({"model": weights, "args": arguments})).model.spec.heads == 8
    with pytest.raises(InputError, match="Unknown setting width"):
        load(save(weights), width=3)


def test_missing_unexpected_misshapen_and_nan_tensors_are_named(weights, save):
    extra = weights | {"stage3.0.attn.q_conv.bias": torch.ones(16)}
    with pytest.raises(InputError, match=r"Unexpected keys: stage3\.0\.attn\.q_conv\.bias"):
        load(save(extra))
    assert import_checkpoint(save(extra), strict=False).unexpected == ("stage3.0.attn.q_conv.bias",)
    with pytest.raises(InputError, match=r"Missing keys: head\.bias\."):
        load(save({k: v for k, v in weights.items() if k != "head.bias"}), strict=False)
    with pytest.raises(InputError, match=r"head\.weight is \(10, 17\) and not \(10, 16\)"):
        load(save(weights | {"head.weight": torch.ones(10, 17)}))
    with pytest.raises(InputError, match=r"head\.bias .* NaN"):
        load(save(weights | {"head.bias": torch.full([10], torch.nan)}))
    counters = tuple(key for key in weights if key.endswith("num_batches_tracked"))
    trimmed = {key: tensor for key, tensor in weights.items() if key not in counters}
    assert import_checkpoint(save(trimmed)).missing == counters


def test_by_position_needs_every_count_and_shape_and_an_order(weights, save, tmp_path):
    with pytest.raises(InputError, match="set by_position"):
        load(save(renamed(weights)))
    short = dict(list(weights.items())[:-1])
    for wrong in (short, short | {"head.bias": torch.ones(11)}):
        with pytest.raises(InputError, match="count, order and shape"):
            load(save(wrong), SPEC.arch, by_position=True)
    save_file(weights, tmp_path / "weights.safetensors")
    with pytest.raises(InputError, match="does not keep the order"):
        load(tmp_path / "weights.safetensors", SPEC.arch, by_position=True)


def test_resnets_cannot_be_told_apart_and_qkformer_warns(save, caplog):
    with pytest.raises(InputError, match="maxresnet_cifar and msresnet_cifar"):
        load(save(build(make_spec("msresnet_cifar", width=8)).state_dict()))
    load(save(build(make_spec("qkformer_dvs", width=16)).state_dict()))
    assert "samples of a batch" in caplog.text


@pytest.mark.parametrize("zipped", [True, False])
def test_code_in_a_checkpoint_is_refused_and_never_run(zipped, weights, save, tmp_path):
    class Payload:
        def __reduce__(self):
            return np.save, (str(tmp_path / "ran.npy"), 0)

    path = save({"model": weights, "args": Payload()}, _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match=r"numpy\.save.*could run code"):
        load(path)
    assert not (tmp_path / "ran.npy").exists()


def test_damaged_and_foreign_files_are_named(weights, save, tmp_path):
    whole = save(weights).read_bytes()
    flipped = whole.replace(weights["head.bias"].numpy().tobytes(), bytes(40))
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("run/model.pth", whole)
    for contents, message in [
        (b"", "not a checkpoint"),
        (b"<!DOCTYPE html>", "not a checkpoint"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (whole[: len(whole) // 2], "cut short"),
        (flipped, "checksum"),
        ((tmp_path / "other.zip").read_bytes(), "Unpack it"),
        (save([1, 2]).read_bytes(), "holds no weights"),
        (embedded.MODEL.read_bytes()[:-1], "cut short"),
        (embedded.MODEL.read_bytes().replace(b"sha256", b"sha257"), "damaged header"),
    ]:
        (tmp_path / "bad").write_bytes(contents)
        with pytest.raises(InputError, match=f"bad.*{message}"):
            load(tmp_path / "bad")
    with pytest.raises(InputError, match=r"No such file.*Check the path"):
        load(tmp_path / "absent")


def test_a_model_file_keeps_its_settings_except_those_given():
    before = import_checkpoint(embedded.MODEL).model
    after = import_checkpoint(embedded.MODEL, time_steps=2, image_size=32).model
    assert (after.spec.heads, after.network.head_lif.time_steps) == (4, 2)
    assert (after.preprocessing.mean, after.preprocessing.width) == (before.preprocessing.mean, 32)
    assert_holds(after.network, before.network.state_dict())


@pytest.mark.parametrize("name", ["maxformer_4_384", "spikingformer_4_256"])
def test_benchmarks_import_with_no_settings(shared, name):
    facts = json.loads((shared / f"workloads/{name}.json").read_text())
    model = import_checkpoint(shared / f"workloads/{name}.safetensors").model
    assert (model.spec.arch, model.parameters) == (facts["variant"], facts["parameter_count"])
    assert model.spec.heads == facts["effective"]["heads"]


def test_the_authors_checkpoint_fires_as_it_did_in_their_code(shared):
    facts = json.loads((shared / "checkpoints/maxformer_64.json").read_text())
    model = import_checkpoint(shared / "checkpoints/maxformer_64.pth.tar").model
    result = evaluate(model, cifar10(shared, "test", 30))
    assert result.accuracy > 0.4
    assert result.firing_rates == pytest.approx(facts["firing_rates"], rel=0.2)


def test_cifar10_dvs_is_turned_as_in_training_if_the_arguments_name_it(save):
    weights = build(make_spec("spikformer_dvs", width=16, depth=1)).state_dict()
    arguments = argparse.Namespace(data_path="/data/CIFAR10DVS/")
    imported = import_checkpoint(save({"model": weights, "args": arguments}))
    assert imported.assumed["dvs128_axes"] == Assumption("spikingjelly", "the checkpoint's args")
    assert imported.model.preprocessing.dvs128_axes == "spikingjelly" and not imported.warnings
    imported = import_checkpoint(save(weights))
    assert imported.assumed["dvs128_axes"].value == "stored"
    assert "--dvs128-axes spikingjelly" in imported.warnings[0]
    assert not import_checkpoint(save(weights), dvs128_axes="stored").warnings


def test_settings_may_be_numpy_values(weights, save):
    model = import_checkpoint(save(weights), heads=np.int64(2), image_size=np.array([8, 12])).model
    assert (model.spec.heads, model.preprocessing.shape) == (2, (3, 8, 12))


def test_class_names_are_counted(weights, save):
    for path in (save(weights), embedded.MODEL):
        with pytest.raises(InputError, match="10 classes, not 2"):
            load(path, class_names=("cat", "dog"))
