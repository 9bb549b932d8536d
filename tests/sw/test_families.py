"""What the later families do that the others' tests do not reach."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import bishop
from bishop_hw import PRESETS
from bishop_hw.errors import InputError
from bishop_sw.compiler.limits import check_limits
from bishop_sw.graph import nodes
from bishop_sw.models import build, load_model, make_spec
from bishop_sw.models.families.metaspikeformer import BorderedNorm
from bishop_sw.models.levels import Levels
from bishop_sw.models.traced import nodes as real
from bishop_sw.quantize import layer_table, quantize
from bishop_sw.tracing import capture, trace
from helpers import MORE_VECTORS, tiny_workload, vector_model


@pytest.mark.parametrize(
    ("arch", "settings"),
    [
        ("sdt_cifar", {"dvs_mode": True}),
        ("metaspikeformer_imagenet", {"distilled": True, "scale": 1.0}),
        ("espikeformer_imagenet", {}),
        ("spikingresformer_cifar", {}),
    ],
)
def test_training_reaches_every_layer_and_a_new_head_fits(arch, settings, tmp_path):
    sizes = {"width": 16, "heads": 2, "depths": [1] * len(make_spec(arch).depths), "time_steps": 2}
    x = np.random.default_rng(0).integers(0, 256, (4, 3, 24, 24), np.uint8)
    start = bishop.workload(arch, data=x, image_size=24, classes=2, **sizes | settings).model
    model = bishop.train(start, data=(x, np.arange(4)), epochs=1, weight_decay=0).model
    before, after = start.network.state_dict(), model.network.state_dict()
    kept = [key for key in after if key.endswith("weight") and torch.equal(after[key], before[key])]
    assert kept == [key for key in after if "talking_heads" in key]
    bishop.save_model(model, tmp_path / "model")
    again = load_model(tmp_path / "model")
    assert again.spec == model.spec
    assert again.network(again.preprocessing.normalise(x)).shape == (4, 4)


def lowered(model, x):
    """Once it has given the logits of the captured graph, which is checked against the module."""
    graph, batch = trace(model, x), torch.tensor(x).double()
    torch.testing.assert_close(graph.run(batch), capture(model, x).run(batch), rtol=0, atol=1e-9)
    return graph


@pytest.mark.parametrize("name", MORE_VECTORS)
def test_each_layer_of_a_vector_keeps_its_spikes_as_integers_within_large(shared, name):
    model, x = vector_model(shared, name)
    graph = quantize(model, x, traced=lowered(model, x))
    check_limits(graph, PRESETS["large"])
    rows = [row for row in layer_table(model, graph, x) if row.own_agreement is not None]
    assert min(row.own_agreement for row in rows) >= 0.99


@pytest.mark.parametrize(
    ("width", "terms", "compared"), [(24, 4, False), (32, 4, True), (60, 8, False)]
)
def test_levels_run_as_trains_unless_they_can_tie(width, terms, compared):
    made = tiny_workload("espikeformer_imagenet", widths=(4, 4, 8, 24, width), width=None)
    graph = lowered(made.model, made.inputs)
    last = [node for node in graph.nodes if node.name.startswith("block4.0.attn")]
    assert graph.steps == 4
    assert sum(isinstance(node, real.SummedAttention) for node in last) == terms
    (fired,) = (node for node in last if node.name == graph.neurons["block4.0.attn.attn_spike"])
    assert isinstance(fired, real.Neuron) != compared


def test_a_chain_becomes_one_convolution_unless_it_was_trained_for_a_width():
    made = tiny_workload("metaspikeformer_imagenet", time_steps=1)

    def chain(model):
        graph = lowered(model, made.inputs)
        return [tuple(n.weight.shape) for n in graph.nodes if "block4.0.attn.q_conv" in n.name]

    assert chain(made.model) == [(16, 16, 3, 3)]
    assert len(chain(replace(made.model, weight_bits=4))) == 3


def test_real_keys_and_values_take_one_product_each_on_any_number_of_tokens():
    made = tiny_workload("spikingresformer_cifar", side=36, time_steps=1)
    graph = quantize(made.model, made.inputs, draft=True)
    products = [node for node in graph.nodes if isinstance(node, nodes.Product)]
    assert [node.over_tokens for node in products] == [False, True] * 3
    assert products[0].shape[1:] == (36, 36)
    check_limits(graph, PRESETS["large"])


def test_ecp_is_refused_on_attention_of_levels():
    made = tiny_workload("espikeformer_imagenet")
    with pytest.raises(InputError, match="ECP"):
        bishop.compile(made.model, calibrate=made.inputs, config="large", ecp=2)


def test_levels_round_ties_to_even_and_pass_the_gradient_between_their_ends():
    x = torch.tensor([-1, 0.5, 1.5, 2.5, 3.5, 5], requires_grad=True)
    levels = Levels(4)(x) * 4
    levels.sum().backward()
    assert levels.tolist() == (Levels(4).eval()(x) * 4).tolist() == [0, 0, 2, 2, 4, 4]
    assert x.grad.tolist() == [0, 1, 1, 1, 1, 0]


def test_a_border_stays_out_of_the_statistics():
    norm = BorderedNorm(1)
    norm.bn.momentum = 1
    y = norm(torch.nn.functional.pad(torch.tensor([[[[1.0, 2.0, 3.0]]]]), (1, 1, 1, 1)))
    assert (norm.bn.running_mean.item(), norm.bn.running_var.item()) == (2, 1)
    assert y[0, 0, 0].tolist() == pytest.approx([-2] * 5, abs=1e-4)


def test_a_silent_attention_does_not_drown_the_gradient():
    network = build(make_spec("metaspikeformer_imagenet", width=16, depths=[1] * 5, heads=2))
    attention = network.get_submodule("block4.0.attn").train()
    x = torch.randn(8, 16, 2, 2, generator=torch.Generator().manual_seed(0), requires_grad=True)
    (attention(x) * x.detach()).sum().backward()
    torch.testing.assert_close(x.grad, x.detach())
