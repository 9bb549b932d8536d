"""The public Python names."""

import re
import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import bishop


def test_the_public_names_resolve():
    assert all(getattr(bishop, name).__name__ == name for name in bishop.__all__)
    assert not hasattr(bishop, "compile_graph")


def test_a_loaded_network_keeps_no_state(tiny):
    network = bishop.load(tiny.model, time_steps=2)
    a, b = torch.randn(2, 1, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    first, _, again = network(a), network(b), network(a)
    assert not network.training and first.shape == (1, 10) and first.equal(again)


def test_a_module_and_a_dataset_of_ones_own():
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), bishop.LIF(4, threshold=0.3)]
    head = [nn.AdaptiveAvgPool2d(1), nn.Flatten(), bishop.MeanSteps(4), nn.Linear(8, 3)]
    network = nn.Sequential(bishop.RepeatSteps(4), *layers, *head)
    data = torch.utils.data.TensorDataset(torch.rand(6, 1, 8, 8), torch.arange(6) % 3)
    with pytest.raises(bishop.InputError, match="Give preprocessing="):
        bishop.compile(network, calibrate=data, config="demo")

    model = bishop.train(network, data=data, epochs=1).model
    program = bishop.compile(
        model.network, preprocessing=model.preprocessing, calibrate=data, config="demo"
    )
    results = list(bishop.run(program, data, backend="rtl"))
    pixels = (data.tensors[0] * 255).round()
    floats = model.network(model.preprocessing.normalise(pixels)).detach()
    integers = np.array([each.logits for each in results])
    np.testing.assert_allclose(integers * program.graph.logit_scale, floats, atol=0.02)
    right = np.mean([each.label == each.expected for each in results])
    assert bishop.evaluate(program, data).accuracy == right


def test_the_example_reaches_the_rtl_by_public_names(cli, tmp_path, capsys):
    example = Path(__file__).parents[2] / "examples/own_model.py"
    assert "bishop_" not in example.read_text()
    runpy.run_path(str(example))["main"](tmp_path / "program")
    printed = capsys.readouterr().out
    as_float, as_integers = map(float, re.findall(r"([\d.]+)%", printed)[:2])
    assert as_float >= 90 and abs(as_float - as_integers) <= 3
    assert len(re.findall(r"RTL: class (\d) gives \1", printed)) >= 3
    assert "\n0 mismatches" in printed
    assert cli("list", tmp_path / "program")["layers"]


def test_a_checkpoint_is_fine_tuned_with_the_settings_of_import(cli, tmp_path):
    sizes = {"width": 8, "depths": (1, 1, 1), "image_size": 8}
    torch.save(
        bishop.workload("msresnet_cifar", **sizes).model.network.state_dict(), tmp_path / "c"
    )
    x = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)
    data, model = tmp_path / "data.npz", tmp_path / "model"
    np.savez(data, x=x, y=np.arange(4) % 3, classes=["ant", "bee", "fly"])
    settings = ["--arch", "msresnet_cifar", "--time-steps", 2, "--image-size", 8, "--std", 0.5]
    training = ["--data", data, "--epochs", 1, "--weight-bits", 4]
    facts = cli("train", tmp_path / "c", *settings, *training, "-o", model)
    assert (facts["spec"]["time_steps"], facts["spec"]["classes"]) == (2, 3)
    assert facts["preprocessing"]["std"] == [0.5] * 3
    facts = cli("compile", model, "--config", "demo", "--calibrate", data, "-o", tmp_path / "p")
    assert facts["weight_bits"] == 4
    assert cli("run", tmp_path / "p", data)["results"][0]["class"] in ("ant", "bee", "fly")


def test_the_dump_has_every_neuron_layer_even_one_that_repeats_another(cli, tiny, tmp_path):
    cli("run", tiny.plain, tiny.data, "--dump", tmp_path / "spikes.npz")
    spikes = np.load(tmp_path / "spikes.npz")
    modules = bishop.load(tiny.model).named_modules()
    assert {path for path, module in modules if isinstance(module, bishop.LIF)} <= set(spikes)
    first, second = (spikes[f"patch_embed1.embed{n}.embed_lif"] for n in (1, 2))
    assert first.any() and np.array_equal(first, second)


def test_a_module_that_cannot_serve_is_refused_for_that():
    rule = bishop.Preprocessing(kind="image", channels=1, height=5, width=5)
    data = np.zeros((2, 1, 5, 5), np.uint8), [0, 1]
    compile_ = partial(bishop.compile, preprocessing=rule, config="small", calibrate=data)
    train = partial(bishop.train, preprocessing=rule, data=data)
    cases = [
        (compile_, nn.LazyLinear(2), "lazy layer"),
        (compile_, nn.Linear(25, 2, device="meta"), "meta device"),
        (compile_, nn.GELU(), r"^'1' \(GELU\): gelu"),  # with no line of ours
        (train, nn.Linear(25, 2, device="meta"), "meta device"),
        (train, nn.Linear(25, 2).requires_grad_(False), "frozen"),
    ]
    for call, layer, cause in cases:
        with pytest.raises(bishop.InputError, match=cause):
            call(nn.Sequential(nn.Flatten(), layer))
