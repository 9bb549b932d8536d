"""A model's pruning: how it is given, refused, stored, copied and trained."""

import copy
from dataclasses import replace
from math import nan

import numpy as np
import pytest
import torch

import bishop
from bishop_hw.errors import InputError
from bishop_sw import container
from bishop_sw.graph import nodes
from bishop_sw.graph.golden import evaluate
from bishop_sw.models import Model, build, load_model, save_model
from bishop_sw.models.pruning import Pruning
from bishop_sw.quantize import quantize

FIRST, LAST = "stage3.0.attn.core", "stage3.1.attn.core"


@pytest.fixture
def made(tiny):
    return tiny("maxformer_cifar")


def logits(model, x):
    return model.network(model.preprocessing.normalise(x)).detach()


def test_short_forms(made, prune):
    model = prune(made.model, ecp={"stage3.1": (5, 2), "": 3}, keep=0.5)
    assert model.pruning == Pruning(ecp={FIRST: (3, 3), LAST: (5, 2)}, keep={"stage3.1": 0.5})
    assert prune(model, ecp={FIRST: 2}).pruning == replace(model.pruning, ecp={FIRST: (2, 2)})
    assert made.model.pruning == prune(model, ecp={}, keep=1).pruning == Pruning()
    assert logits(prune(model, ecp={}, keep=1), made.inputs).equal(logits(made.model, made.inputs))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(({"keep": bad}, "above 0, and at most 1") for bad in (nan, 0, 1.01, -0.5, "1", True)),
        *(({"ecp": bad}, "whole number from 1") for bad in (nan, 0, -1, 2.5, (1, 2, 3), (2, 0))),
        ({"ecp": (2, 9)}, "is 9, and a head there has 8 channels"),
        ({"ecp": {"stage3.": 2}}, f"Choose from {FIRST}, {LAST}"),
        ({"keep": {"stage2.0": 1}}, "not a block of the last stage. Choose from stage3.0"),
        ({"keep": {"": 0.5, "stage3.1": 0.4}}, "two keep ratios"),
        *(({"bundle": bad}, "powers of two") for bad in ((3, 4), (16, 4), (2, 64), (0, 1), 2)),
        ({"fate": "keep"}, "Choose from skip, drop, merge"),
        ({"seed": -1}, "seed is -1"),
    ],
)
def test_bad_settings_are_refused(made, prune, settings, message):
    with pytest.raises(InputError, match=message):
        prune(made.model, **settings)


def test_networks_without_tokens_to_prune_are_refused(tiny, prune):
    resnet = tiny("msresnet_cifar", depths=(1, 1, 1)).model
    with pytest.raises(InputError, match="not of a ResNet"):
        prune(resnet, keep=0.5)
    with pytest.raises(InputError, match="the model has none"):
        prune(resnet, ecp=2)
    for mixer in ("dwc3", "maxpool", "avgpool"):
        with pytest.raises(InputError, match="needs their grid"):
            prune(tiny("maxformer_cifar", mixers=("identity", "dwc3", mixer)).model, keep=0.5)


def test_the_lossless_settings_change_no_logit(made, prune):
    plain = quantize(made.model, made.inputs)
    graph = quantize(prune(made.model, ecp=1, keep={"stage3.0": 1.0, "": 0.99}), made.inputs)
    assert list(graph.by_name) == list(plain.by_name)
    attention = [node for node in graph.nodes if isinstance(node, nodes.Attention)]
    assert [(node.query_threshold, node.key_threshold) for node in attention] == [(1, 1)] * 2
    assert np.array_equal(evaluate(graph, made.inputs).logits, evaluate(plain, made.inputs).logits)


def test_the_pruning_goes_wherever_the_model_does(made, prune, tmp_path):
    model = prune(made.model, ecp=(5, 4), bundle=(4, 2), keep=0.5, fate="drop")
    wanted = logits(model, made.inputs)
    assert not wanted.equal(logits(made.model, made.inputs))
    assert list(model.network.state_dict()) == list(made.model.network.state_dict())
    save_model(model, tmp_path / "m")
    assert container.read(tmp_path / "m", "model").version == 1
    rebuilt = build(model.spec)
    rebuilt.load_state_dict(model.network.state_dict())
    for other in (
        load_model(tmp_path / "m"),
        bishop.load_model(tmp_path / "m", time_steps=4),
        Model(bishop.load(tmp_path / "m"), None, model.preprocessing),
        copy.deepcopy(model),
        replace(model, network=rebuilt),
        replace(made.model, pruning=model.pruning),
    ):
        assert other.pruning == model.pruning and logits(other, made.inputs).equal(wanted)


@pytest.mark.parametrize("fate", ["skip", "drop", "merge"])
def test_a_pruned_model_trains(made, prune, fate):
    model = prune(made.model, ecp=4, keep={"stage3.0": 0.6, "": 0.5}, fate=fate)
    data = made.inputs.transpose(0, 2, 3, 1), np.arange(4)
    tuned = bishop.train(model, data=data, epochs=1, weight_bits=4, bsa=0.1, device="cpu").model
    assert tuned.pruning == model.pruning
    for name in ("stage3.1.attn.q_bn.bias", "patch_embed1.proj_bn.bias"):
        assert not tuned.network.get_parameter(name).equal(model.network.get_parameter(name))


@pytest.mark.parametrize("choice", [{}, {"fate": "merge", "ranking": "random"}])
def test_no_shape_or_branch_depends_on_the_data(made, prune, choice):
    model = prune(made.model, ecp=4, keep={"stage3.0": 0.6, "": 0.5}, **choice)
    network = model.network.to("meta").train()
    network(torch.empty(2, *model.preprocessing.shape, device="meta")).sum().backward()
    assert network.head.weight.grad.is_meta
