"""Checkpoints and modules as torch's wrappers and other libraries leave them."""

import importlib.util
import json
import sys
import types
import warnings

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

import bishop
from bishop_hw.errors import InputError
from bishop_sw.checkpoints import import_checkpoint, load
from bishop_sw.models import build, make_spec

SPEC = make_spec("spikformer_cifar", width=16, depth=1)


def old_weight_norm(layer):
    with warnings.catch_warnings(action="ignore"):
        nn.utils.weight_norm(layer)


HOOKS = {
    "pruning": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    "weight_norm": parametrizations.weight_norm,
    "whole weight_norm": lambda layer: parametrizations.weight_norm(layer, dim=None),
    "old weight_norm": old_weight_norm,
    "spectral_norm": parametrizations.spectral_norm,
    "old spectral_norm": nn.utils.spectral_norm,
}


@pytest.fixture
def save(tmp_path):
    def save(contents):
        torch.save(contents, tmp_path / "a.pth")
        return tmp_path / "a.pth"

    return save


def under(prefix, weights):
    return {prefix + key: tensor for key, tensor in weights.items()}


def assert_holds(network, weights):
    torch.testing.assert_close(network.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize("hook", HOOKS)
def test_weights_are_those_that_the_layer_computes_with(hook, save):
    network = build(SPEC)
    layer = network.patch_embed.proj_conv1
    HOOKS[hook](layer)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter *= 1.5
        network.eval()(torch.zeros(1, 3, 8, 8))
    imported = load(save(nn.DataParallel(network).state_dict()))
    torch.testing.assert_close(imported.patch_embed.proj_conv1.weight, layer.weight)


def test_code_that_the_file_lacks_is_named(save):
    network = build(SPEC)
    rounding = {"head.weight_quant.tensor_quant.scaling_impl.value": torch.ones(())}
    with pytest.raises(InputError, match="belong to quantizers"):
        load(save(network.state_dict() | rounding))
    parametrize.register_parametrization(network.head, "weight", nn.Tanh())
    with pytest.raises(InputError, match=r"head\.weight .*remove_parametrizations"):
        load(save(network.state_dict()))


def test_a_training_module_holds_the_network_its_average_and_its_loss(save):
    plain, averaged = (build(SPEC, seed).state_dict() for seed in (1, 2))
    whole = under("model._orig_mod.", plain) | under("model_ema.module.", averaged)
    whole |= {"criterion.weight": torch.ones(10), "step": torch.tensor(3)}
    path = save({"state_dict": whole, "hyper_parameters": {"model": {"num_heads": 2}}})
    imported = import_checkpoint(path)
    assert_holds(imported.model.network, plain)
    assert imported.model.spec.heads == 2 and "model_ema" in imported.warnings[0]
    assert_holds(load(path, ema=True), averaged)
    with pytest.raises(InputError, match=r"Unexpected keys: projector\.weight"):
        load(save(under("model.", plain) | {"projector.weight": torch.ones(2, 10)}))


def test_arguments_in_another_librarys_dictionary(save, monkeypatch):
    library = types.ModuleType("easydict")
    library.EasyDict = type("EasyDict", (dict,), {"__module__": "easydict"})
    monkeypatch.setitem(sys.modules, "easydict", library)
    config = library.EasyDict(T=6)
    config.T = 6
    path = save({"model": build(SPEC).state_dict(), "config": config})
    assert import_checkpoint(path).model.spec.time_steps == 6


def test_shards_by_their_index_their_folder_or_any_one(tmp_path):
    weights = build(SPEC, 1).state_dict()
    names = [f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)]
    homes = {key: names[index % 3] for index, key in enumerate(weights)}
    for name in names:
        save_file({key: weights[key] for key in weights if homes[key] == name}, tmp_path / name)
    assert_holds(load(tmp_path), weights)
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": homes}), "utf-8-sig")
    for path in (index, tmp_path, tmp_path / names[1]):
        assert_holds(load(path), weights)
    (tmp_path / names[2]).write_bytes((tmp_path / names[1]).read_bytes())
    with pytest.raises(InputError, match="not parts of one"):
        load(index)
    (tmp_path / names[2]).unlink()
    with pytest.raises(InputError, match=f"1 of the 3 shards .* {names[2]}"):
        load(tmp_path / names[0])
    for text, message in (("[]", "not an index"), ('{"weight_map": {"a": "../b"}}', "own folder")):
        index.write_text(text)
        with pytest.raises(InputError, match=message):
            load(index)


@pytest.mark.parametrize(
    ("name", "arguments", "settings"),
    [
        ("Spikformer", {"patch_size": 4, "depths": 2, "num_heads": 4}, {"heads": 4}),
        ("Spikformer", {"depths": 1, "num_heads": 2}, {"heads": 2, "image_size": 64}),
        ("QKFormer", {"depths": (1, 2, 1), "num_heads": (1, 4, 2)}, {"stage_heads": (1, 4, 2)}),
        ("MaxFormer", {"depths": (2, 1, 1)}, {}),
        ("MaxFormer", {"depths": (2, 1, 1), "cifar": True}, {}),
        ("SpikeDrivenTransformer", {"depths": 1, "pooling_stat": "0101"}, {"pooling_stat": "0101"}),
    ],
)
def test_spikingjellys_own_models_give_their_logits(name, arguments, settings, save, monkeypatch):
    pytest.importorskip("spikingjelly")
    if importlib.util.find_spec("h5py") is None:  # its package of models imports that, unused
        monkeypatch.setitem(sys.modules, "h5py", types.ModuleType("h5py"))
    from spikingjelly.activation_based import functional, model

    torch.manual_seed(0)
    theirs = getattr(model, name)(embed_dims=32, num_classes=10, **arguments).double()
    x = torch.randn(2, 3, 48, 48, dtype=torch.float64)
    with torch.no_grad():
        for layer in theirs.modules():
            if hasattr(layer, "running_mean"):
                layer.momentum = 1
                layer.bias.uniform_(0, 1.5)
        theirs(x)
        functional.reset_net(theirs)
        wanted = theirs.float().double().eval()(x)
        ours = load(save(theirs.state_dict()), **settings).double()(x)
    wanted = wanted.mean(0) if wanted.ndim == 3 else wanted
    assert not torch.allclose(wanted[0], wanted[1])
    torch.testing.assert_close(ours, wanted, rtol=0, atol=1e-6)


def own_module():
    torch.manual_seed(0)
    pooling = (nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2), bishop.MeanSteps(2))
    return nn.Sequential(nn.Conv2d(1, 4, 3), bishop.RepeatSteps(2), bishop.LIF(2), *pooling)


def trained(module, **settings):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 1, 6, 6), dtype=np.uint8)
    rule = bishop.Preprocessing(kind="image", channels=1, height=6, width=6, mean=0.5, std=0.1)
    data = pixels, np.arange(8) % 2
    return bishop.train(module, data=data, preprocessing=rule, epochs=2, **settings).model.network


@pytest.mark.parametrize(
    ("hook", "bits"),
    [*((hook, None) for hook in HOOKS), ("pruning", 4), ("weight_norm", 4)],
)
def test_a_hooked_module_trains_and_is_left_as_it_was(hook, bits):
    module, x = own_module().eval(), torch.ones(1, 1, 6, 6)
    HOOKS[hook](module[0])
    module.eval()(x)
    before = module[0].weight.clone()
    after = trained(module, weight_bits=bits)
    after(x), module(x)
    assert torch.equal(module[0].weight, before) and not torch.equal(after[0].weight, before)
    if hook == "pruning":
        assert not after[0].weight[before == 0].any()


def test_wrappers_and_types_do_not_change_training():
    wanted = trained(own_module()).state_dict()
    for wrap in (nn.DataParallel, lambda m: torch.compile(m, backend="eager"), nn.Module.double):
        assert_holds(trained(wrap(own_module())), wanted)
    assert trained(own_module().bfloat16())[0].weight.dtype == torch.float32
