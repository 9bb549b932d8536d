"""ECP in PyTorch and in the golden model: its definition, its bound, and modules of one's own."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from bishop_hw.errors import InputError
from bishop_sw.data import Preprocessing
from bishop_sw.graph import nodes
from bishop_sw.graph.golden import evaluate
from bishop_sw.graph.sparsity import pruned_rows
from bishop_sw.methods.pruning.choice import choose, pruned
from bishop_sw.models import LIF, MeanSteps, Model, RepeatSteps, SelfAttention
from bishop_sw.models.ecp import ECP
from bishop_sw.quantize import quantize
from bishop_sw.quantize.comparison import float_decisions
from bishop_sw.tracing import trace

SAMPLES, HEADS = 2, 2
PROPERTY = settings(max_examples=60, deadline=None, derandomize=True)


@st.composite
def cases(draw):
    """Settings, and Q, K and V as steps x samples x heads x tokens x channels."""
    steps, tokens, width = (draw(st.integers(1, most)) for most in (6, 11, 6))
    thresholds = [draw(st.integers(1, width)) for _ in "qk"]
    bundle = draw(st.sampled_from([1, 2, 4, 8])), draw(st.sampled_from([1, 2, 4, 32]))
    random = torch.Generator().manual_seed(draw(st.integers(0, 1000)))
    shape = (steps, SAMPLES, HEADS, tokens, width)
    rates = [draw(st.sampled_from([0.05, 0.2, 0.5, 1])) for _ in "qkv"]
    spikes = [(torch.rand(shape, generator=random) < rate).double() for rate in rates]
    return ECP(*thresholds, bundle, steps), *spikes


def torch_rows(ecp, x, threshold):
    return ecp.pruned(x.flatten(0, 1).mT, threshold).mT.reshape(x.shape)


def golden_rows(ecp, x, threshold):
    return pruned_rows(x, threshold, ecp.bundle)


def torch_output(ecp, *spikes):
    layer = SelfAttention(HEADS, scale=1)
    layer.ecp = ecp
    result = layer(*(x.mT.flatten(2, 3).flatten(0, 1) for x in spikes))
    return result.view(spikes[0].mT.shape).mT


def golden_output(ecp, *spikes):
    steps, _, _, tokens, width = spikes[0].shape
    shape = nodes.Shape(HEADS * width, 1, tokens)
    one = nodes.Affine(*(np.full(shape.channels, value) for value in (16, 4, 0)))
    window = {"kernel": (1, tokens), "stride": (1, 1), "padding": (0, 0)}
    parts = [
        nodes.Input(name="x", shape=shape, sources=(), still=False),
        *(nodes.Neuron(name=n, shape=shape, sources=("x",), decay=0, threshold=1) for n in "qkv"),
        nodes.Attention(
            name="out",
            shape=shape,
            sources=tuple("qkv"),
            heads=HEADS,
            affine=one,
            query_threshold=ecp.query_threshold,
            key_threshold=ecp.key_threshold,
            bundle=ecp.bundle,
        ),
        nodes.MaxPool(name="end", shape=shape._replace(width=1), sources=("out",), **window),
    ]
    graph = nodes.Graph(nodes=tuple(parts), steps=steps, precision=nodes.Precision(), logit_scale=1)
    q, k, v = (x.mT.flatten(2, 3).transpose(0, 1).unsqueeze(3).byte().numpy() for x in spikes)
    result = evaluate(graph, q, keep=True, forced={"q": q, "k": k, "v": v}).tensors["out"]
    return torch.tensor(result).double().transpose(0, 1).reshape(spikes[0].mT.shape).mT


@PROPERTY
@given(cases())
def test_pytorch_and_the_golden_model_agree(case):
    assert torch_output(*case).equal(golden_output(*case))


@pytest.mark.parametrize("rows", [torch_rows, golden_rows])
@PROPERTY
@given(cases())
def test_a_score_is_exact_or_was_below_its_threshold(rows, case):
    ecp, q, k, _ = case
    kept_q, kept_k = rows(ecp, q, ecp.query_threshold), rows(ecp, k, ecp.key_threshold)
    exact, got = q @ k.mT, kept_q @ kept_k.mT
    lost_q, lost_k = (q != kept_q).any(-1)[..., None], (k != kept_k).any(-1)[..., None, :]
    assert got.equal(exact * ~(lost_q | lost_k))
    assert (exact * lost_q < ecp.query_threshold).all()
    assert (exact * lost_k < ecp.key_threshold).all()


@pytest.mark.parametrize("output", [torch_output, golden_output])
@PROPERTY
@given(cases())
def test_the_output_falls_by_no_more_than_its_bound(output, case):
    ecp, q, k, v = case
    error = q @ k.mT @ v - output(*case)
    lost_q = (q != golden_rows(ecp, q, ecp.query_threshold)).any(-1, keepdim=True)
    lost_k = (k != golden_rows(ecp, k, ecp.key_threshold)).any(-1, keepdim=True)
    bound = torch.where(
        lost_q,
        (ecp.query_threshold - 1) * v.sum(-2, keepdim=True),
        (ecp.key_threshold - 1) * (v * lost_k).sum(-2, keepdim=True),
    )
    assert (error >= 0).all() and (error <= bound).all()


@pytest.mark.parametrize("thresholds", [(3, 1), (1, 3)])
def test_the_bound_is_reached(thresholds):
    x = torch.tensor([1.0, 1, 0, 0]).expand(4, SAMPLES, HEADS, 5, 4)
    error = x @ x.mT @ x - torch_output(ECP(*thresholds, (2, 4), 4), x, x, x)
    assert error.max() == (3 - 1) * 5


def test_a_dropped_row_has_the_gradient_that_it_would_have_if_kept():
    q = torch.tensor([1.0, 0, 0, 0]).repeat(1, SAMPLES, HEADS, 3, 1).requires_grad_()
    full = torch.ones_like(q)
    result = torch_output(ECP(2, 2, (1, 1), 1), q, full, full)
    assert not result.any()
    kept = q @ full.mT @ full
    assert torch.autograd.grad(result.sum(), q)[0].equal(torch.autograd.grad(kept.sum(), q)[0])


PIXELS = np.random.default_rng(0).integers(0, 256, (4, 1, 3, 5), np.uint8)


class Own(nn.Module):
    def __init__(self, attend):
        super().__init__()
        torch.manual_seed(0)
        self.attend, self.steps, self.mean = attend, RepeatSteps(4), MeanSteps(4)
        self.qkv = nn.ModuleList(nn.Sequential(nn.Conv2d(1, 8, 1), LIF(4)) for _ in "qkv")
        self.core, self.head = SelfAttention(2), nn.Linear(8, 3)
        for conv, _ in self.qkv:
            nn.init.normal_(conv.weight, std=1.5)

    def forward(self, x):
        x = self.attend(self.core, *(branch(self.steps(x)) for branch in self.qkv))
        return self.head(self.mean(x.mean((2, 3))))


def own(attend, **settings):
    pixels = Preprocessing(kind="image", channels=1, height=3, width=5, mean=0.5, std=0.25)
    model = Model(Own(attend), None, pixels)
    return pruned(model, choose(model, **settings))


def at_once(core, q, k, v):
    return core(q, k=k, v=v)


def step_by_step(core, *spikes):
    return torch.cat([core(*step) for step in zip(*(x.chunk(4) for x in spikes), strict=True)])


@pytest.mark.parametrize(("attend", "bundle"), [(at_once, (2, 4)), (step_by_step, (2, 1))])
def test_a_module_of_ones_own_is_pruned_alike_in_its_graph(attend, bundle):
    model = own(attend, ecp=(3, 2), bundle=bundle)
    assert model.network.training
    graph, x = quantize(model, PIXELS), model.preprocessing.normalise(PIXELS)
    node = graph.by_name["core"]
    assert (node.query_threshold, node.key_threshold, node.bundle) == (3, 2, bundle)
    spikes, _ = float_decisions(trace(model, PIXELS), PIXELS)
    integers, logits = evaluate(graph, PIXELS, forced=spikes).logits, model.network(x).detach()
    np.testing.assert_allclose(integers * graph.logit_scale, logits, atol=0.005)
    assert (logits - own(attend).network(x)).abs().max() > 0.05


def test_bundles_that_the_graph_would_cut_otherwise_are_refused():
    with pytest.raises(InputError, match="'core' takes one step at a time"):
        own(step_by_step, ecp=2)
    by_column = own(lambda core, *spikes: core(*(x.mT for x in spikes)), ecp=2)
    with pytest.raises(InputError, match=r"'core'.* tokens in order"):
        quantize(by_column, PIXELS)


def test_uncert_refuses_a_module_without_blocks():
    with pytest.raises(InputError, match="needs residual blocks"):
        own(at_once, keep=0.5)
