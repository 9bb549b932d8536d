import json

import numpy as np
import pytest
import torch

from bishop_hw.errors import InputError
from bishop_sw import embedded
from bishop_sw.checkpoints import load
from bishop_sw.checkpoints.template import squeezed
from bishop_sw.models import LIF, Model, build, count_parameters, load_model, make_spec, save_model
from bishop_sw.models.activity import watch_spikes
from bishop_sw.models.families import outline
from bishop_sw.models.inputs import make_preprocessing
from bishop_sw.training import evaluate
from helpers import MORE_VECTORS, VECTORS, vector_path


@pytest.mark.parametrize("name", VECTORS + MORE_VECTORS)
def test_vector_gives_the_authors_logits_and_spikes(shared, name):
    path = vector_path(shared, name)
    facts = json.loads(path.with_suffix(".json").read_text())
    settings = {key: facts["effective"].get(key) for key in ("heads", "time_steps", "image_size")}
    network = load(path.with_suffix(".safetensors"), name, **settings).double()
    arrays = np.load(path.with_suffix(".io.npz"))
    counts = {}
    with torch.no_grad(), watch_spikes(network, lambda at, x: counts.update({at: x.sum().item()})):
        logits = network(torch.from_numpy(arrays["input"]).double())
    np.testing.assert_allclose(logits, arrays["logits_single"], rtol=0, atol=1e-9)
    levels = facts["effective"].get("max_level", 1)
    assert counts == {at: sum(each) / levels for at, each in facts["spike_counts_single"].items()}


def test_every_manifest_has_our_keys_shapes_heads_and_neurons(shared):
    paths = sorted((shared / "reference").glob("*manifests/*.json"))
    assert len(paths) == 53
    for path in paths:
        facts = json.loads(path.read_text())
        sizes = facts["effective"]
        spec = make_spec(
            facts["variant"],
            width=sizes.get("embed_dim") or sizes.get("stage_widths", [None])[-1],
            distilled=sizes.get("distillation_head"),
            classes=sizes["num_classes"],
            depths=sizes["stage_depths"] if "more" in path.parent.name else None,
            mlp_ratio=4 if path.stem == "qkformer_dvsgesture" else None,
        )
        network = outline(spec)
        assert count_parameters(network) == facts["parameter_count"], path.stem
        heads = sizes.get("stage_heads", [sizes.get("heads", 1)])
        assert list(spec.options.get("stage_heads", [spec.heads])) == heads
        assert spec.time_steps == sizes["time_steps"]
        assert make_preprocessing(spec).height == sizes["image_size"]
        shapes = [(key, squeezed(tensor.shape)) for key, tensor in network.state_dict().items()]
        assert shapes == [(key, squeezed(shape)) for key, shape in facts["state_dict"].items()]
        for at, neuron in (facts.get("lif_layers_in_execution_order") or {}).items():
            ours = network.get_submodule(at)
            if "max_level" in neuron:
                assert ours.top == neuron["max_level"]
            else:
                assert (ours.tau, ours.threshold) == (neuron["tau"], neuron["threshold"])


@pytest.mark.long
def test_a_checkpoint_of_each_later_manifest_imports(shared, tmp_path):
    for path in sorted((shared / "reference/more_manifests").glob("*.json")):
        facts = json.loads(path.read_text())
        tensors = {key: torch.ones(shape).half() for key, shape in facts["state_dict"].items()}
        torch.save({"model": tensors}, tmp_path / "checkpoint.pth")
        network = load(tmp_path / "checkpoint.pth", facts["variant"])
        assert count_parameters(network) == facts["parameter_count"], path.stem
        assert network.spec.time_steps == facts["effective"]["time_steps"]


def test_imagenet_ms_resnet_has_the_size_of_resnet_18_and_its_own_neuron():
    network = outline(make_spec("msresnet_imagenet"))
    first_shortcut = 64 * 64 + 2 * 64  # ResNet-18 pools there instead
    assert count_parameters(network) == 11_689_512 + first_shortcut
    neurons = {
        (m.time_steps, m.decay, m.input_gain, m.threshold, m.compare)
        for m in network.modules()
        if isinstance(m, LIF)
    }
    assert neurons == {(6, 0.25, 1, 0.5, ">")}


@pytest.mark.parametrize(
    ("embeddings", "grids"),
    [
        (("orig", "orig", "orig"), [45, 23, 12]),
        (("max", "max+", "orig_imagenet"), [23, 6, 3]),
        (("max+", "max", "max"), [6, 3, 2]),
        (("orig_imagenet", "orig", "max"), [12, 6, 3]),
    ],
)
def test_embeddings_can_be_chosen_per_stage(embeddings, grids):
    network = build(make_spec("maxformer_cifar", width=19, embeddings=embeddings))
    seen = []
    for stage in (network.stage1, network.stage2, network.stage3):
        stage.register_forward_hook(lambda _, __, x: seen.append(x.shape[1:]))
    assert network(torch.zeros(1, 3, 45, 45)).shape == (1, 10)
    assert seen == [(width, grid, grid) for width, grid in zip((4, 9, 19), grids, strict=True)]


@pytest.mark.parametrize(
    ("arch", "settings", "message"),
    [
        ("vit", {}, "Choose from maxformer_cifar"),
        ("maxformer_cifar", {"heads": 7}, "divisor of 384"),
        ("maxformer_cifar", {"width": 0}, "width is 0"),
        ("maxformer_cifar", {"depth": 2}, "3 blocks or more"),
        ("maxformer_cifar", {"mixers": ["ssa"]}, "Give 3 of identity"),
        ("maxformer_cifar", {"time_steps": 0}, "time_steps is 0"),
        ("maxformer_cifar", {"width": 16384}, "the limit is"),
        ("spikformer_cifar", {"mixers": ["ssa"]}, "are fixed"),
        ("spikformer_cifar", {"layers": 3}, "Unknown setting layers"),
    ],
)
def test_impossible_networks_are_refused(arch, settings, message):
    with pytest.raises(InputError, match=message):
        build(make_spec(arch, **settings))


def test_model_file_round_trip(tmp_path):
    spec = make_spec("spikformer_dvs", width=24, depth=1, time_steps=3)
    model = Model(build(spec, seed=3), spec, make_preprocessing(spec, image_size=(16, 32)), 4)
    save_model(model, tmp_path / "model")
    again = load_model(tmp_path / "model")
    assert (again.spec, again.preprocessing, again.weight_bits) == (spec, model.preprocessing, 4)
    assert not again.network.training
    torch.testing.assert_close(
        again.network.state_dict(), model.network.state_dict(), rtol=0, atol=0
    )


def test_embedded_model_is_accurate_small_and_fires_everywhere():
    result = evaluate(load_model(embedded.MODEL), embedded.TEST_IMAGES)
    assert result.samples == 100
    assert result.accuracy >= 0.87
    assert len(result.firing_rates) == 26
    assert min(result.firing_rates.values()) >= 0.01
    assert sum(path.stat().st_size for path in embedded.MODEL.parent.glob("*.*")) < 1_000_000
