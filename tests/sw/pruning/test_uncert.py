"""Uncert in PyTorch, and its integer graph against it."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from bishop_hw.errors import InputError
from bishop_sw.graph import nodes, sparsity
from bishop_sw.graph.golden import evaluate
from bishop_sw.models import uncert
from bishop_sw.models.activity import watch_spikes
from bishop_sw.models.classifier import MeanTokens
from bishop_sw.models.pruning import Pruning, kept_count
from bishop_sw.quantize import layer_table, quantize, token_agreement
from bishop_sw.quantize.comparison import float_decisions
from bishop_sw.tracing import trace

FAMILIES = ["maxformer", "msqkformer", "qkformer", "spikformer", "spikingformer"]


def test_k_is_rounded_up_exactly():
    for tokens in (1, 10, 25, 49, 196, 3136):
        for percent in range(1, 101):
            assert kept_count(percent / 100, tokens) == -(-percent * tokens // 100)
    assert kept_count(1e-300, 49) == 1


def test_the_score_is_the_papers():
    steps = [[2.0, -1.0, 0.5], [0.0, 0.0, -3.0]]
    first, second = (3 / sum(math.log1p(math.exp(z)) + 1 for z in logits) for logits in steps)
    score = uncert.uncertainty(torch.tensor(steps).view(2, 3, 1, 1), 2)
    assert float(score) == pytest.approx((first + second) / 2 + 0.9 * abs(first - second) / 2)


@pytest.mark.parametrize(("steps", "classes"), [(1, 2), (4, 10), (32, 100)])
def test_the_golden_score_is_the_float_score(steps, classes):
    random = torch.Generator().manual_seed(0)
    spread = torch.logspace(0, 3.5, 50).view(50, 1, 1, 1)
    logits = (torch.randn(steps, 50, 2, 3, classes, generator=random) * spread).round()
    got = sparsity.uncertainty(logits)[0].movedim(-1, 1) / (4096 * steps)
    wanted = uncert.uncertainty(logits.flatten(0, 1).movedim(-1, 1) / 256, steps)
    assert (got - wanted).abs().max() < 0.01


@pytest.mark.parametrize("rest", [False, True])
def test_both_gathers_keep_the_order_and_give_ties_to_the_earlier(rest):
    scores = torch.tensor([[1, 5, 1, 1, 7, 0], [2, 2, 2, 2, 2, 3]]).view(2, 1, 2, 3)
    x = torch.arange(6.0).view(2, 3).expand(4, 2, 1, 2, 3)
    wanted = [[2, 3, 5], [2, 3, 4]] if rest else [[0, 1, 4], [0, 1, 5]]
    got = (uncert.other_tokens if rest else uncert.kept_tokens)(x.flatten(0, 1), scores, 3)
    assert got.view(4, 2, 3).tolist() == [wanted] * 4
    node = nodes.Gather(name="g", shape=nodes.Shape(1, 1, 3), sources=(), keep=3, rest=rest)
    golden = sparsity.gather(node, x.movedim(2, -1), scores[None].movedim(2, -1))
    assert golden.view(4, 2, 3).tolist() == [wanted] * 4


def selected(fate, ratios):
    tokens = uncert.Tokens(torch.tensor([[[[9.0, 1, 2], [3, 4, 8]]]]), (2, 3))
    for ratio in ratios:
        selector = uncert.TokenSelector(ratio, Pruning(fate=fate, ranking="rate"), 1, nn.Identity())
        tokens = selector(tokens, None)
    return tokens.values.flatten().tolist(), float(MeanTokens()(tokens))


def test_each_fate():
    assert selected("drop", [0.5, 0.5]) == ([9, 8], 8.5)
    assert selected("skip", [0.5, 0.5]) == ([9, 8], pytest.approx(27 / 6))
    values, mean = selected("merge", [0.5])
    assert values == pytest.approx([(9 + 1 + 3) / 3, 4, (2 + 8) / 2]) and mean == pytest.approx(4.5)
    assert selected("merge", [0.5, 0.5])[0] == pytest.approx([(9 + 1 + 3) / 3, (2 + 4 + 8) / 3])


def test_the_whole_block_sees_only_the_kept_tokens(tiny, prune):
    made, tokens = tiny("maxformer_cifar"), {}
    model = prune(made.model, keep={"stage3.0": 0.7, "stage3.1": 0.5})
    with watch_spikes(model.network, lambda path, x: tokens.update({path: x[0, 0].numel()})):
        model.network(model.preprocessing.normalise(made.inputs))
    for block, scored, kept in (("stage3.0", 16, 12), ("stage3.1", 12, 6)):
        assert tokens.pop(f"{block}.selector.neuron") == scored
        assert {count for path, count in tokens.items() if path.startswith(block)} == {kept}


def test_the_scores_are_of_the_models_own_head(tiny, prune):
    network = prune(tiny("maxformer_cifar").model, keep=0.5).network
    x = 2 * torch.randn(4, 16, 1, 1, generator=torch.Generator().manual_seed(0))
    logits = network.head(network.head_lif(x.flatten(1)))
    wanted = uncert.uncertainty(logits[..., None, None], 4)
    torch.testing.assert_close(network.stage3[1].selector.scores(x, network.head), wanted)


@pytest.mark.parametrize("arch", ["maxformer_cifar", "spikingformer_cifar"])
def test_the_controls_differ_and_do_not_depend_on_the_batch(tiny, prune, arch):
    made = tiny(arch)
    x = made.model.preprocessing.normalise(made.inputs)
    choices = [{"ranking": each} for each in ("uncert", "mean", "deviation", "rate", "random")]
    choices += [{"ranking": "random", "seed": 1}, {"fate": "drop"}, {"fate": "merge"}]
    results = set()
    for choice in choices:
        network = prune(made.model, keep=0.4, **choice).network
        logits = network(x)
        torch.testing.assert_close(network(x[1:2]), logits[1:2])
        results.add(tuple(logits.flatten().tolist()))
    assert len(results) == len(choices)


def test_random_tokens_are_even_over_the_grid():
    selector = uncert.TokenSelector(0.25, Pruning(ranking="random"), 1, nn.Identity())
    x = (torch.arange(1024) < torch.arange(1000)[:, None]).view(1000, 64, 4, 4)
    counts = uncert.chosen_places(selector.scores(x, None), 4).flatten().bincount()
    assert (counts - 250).abs().max() < 55


@pytest.mark.parametrize(
    ("arch", "fate"),
    [
        *((f"{family}_cifar", fate) for family in FAMILIES for fate in ("skip", "drop")),
        ("spikformer_dvs", "skip"),
    ],
)
def test_the_graph_follows_the_float_model(tiny, prune, arch, fate):
    made = tiny(arch)
    blocks, x = list(made.model.network.last_blocks), made.inputs
    model = prune(made.model, ecp=(4, 3), keep=dict.fromkeys(blocks, 0.7), fate=fate)
    graph = quantize(model, x)
    gathers = [node for node in graph.nodes if isinstance(node, nodes.Gather)]
    owners = [node.name.partition(".selector.")[0] for node in gathers]
    assert owners == sorted(blocks * (2 if fate == "skip" else 1))
    neurons = [row for row in layer_table(model, graph, x) if row.kind == "Neuron"]
    assert min(row.own_agreement for row in neurons) > 0.97
    assert min(each.own_tokens for each in token_agreement(model, graph, x).values()) > 0.9

    traced, floats = trace(model, x), {}
    spikes, ranks = float_decisions(traced, x, lambda node, y: floats.update({node.name: y}))
    result = evaluate(graph, x, keep=True, forced=spikes | ranks)
    logits = model.network(model.preprocessing.normalise(x)).detach()
    assert abs(result.logits * graph.logit_scale - logits.numpy()).max() < 0.03 * logits.abs().max()
    for name in (f"{block}.selector.linear" for block in blocks):
        wanted = floats[name].transpose(0, 1).numpy()
        assert abs(result.tensors[name] / 256 - wanted).max() < 0.03 * abs(wanted).max()


@pytest.mark.parametrize("ratio", [0.01, 0.9])
def test_one_token_may_be_kept_or_pruned(tiny, prune, ratio):
    made = tiny("spikformer_cifar")
    graph = quantize(prune(made.model, keep=ratio, ecp=2), made.inputs)
    assert {n.shape.width for n in graph.nodes if isinstance(n, nodes.Gather)} == {1, 15}


@pytest.mark.parametrize("steps", [4, 32])
def test_no_score_can_saturate_and_few_steps_lose_no_bit(tiny, prune, steps):
    made = tiny("spikformer_cifar", time_steps=steps, image_size=8)
    graph = quantize(prune(made.model, keep=0.5), made.inputs)
    multiplier, shift, bias = vars(graph.by_name["block.1.selector.uncertainty"].affine).values()
    sure = torch.arange(steps).view(-1, 1) < torch.arange(steps + 1)
    logits = torch.where(sure, 32767, -32768).view(steps, -1, 1, 1, 1)
    scores = (sparsity.uncertainty(logits).numpy() * multiplier >> shift) + bias
    assert -32768 <= scores.min() <= scores.max() <= 32767
    assert multiplier == 1 << shift if steps == 4 else np.ptp(scores) > 60000


def test_a_selector_that_picks_badly_shows_in_the_agreement(tiny, prune):
    made = tiny("spikformer_cifar")
    model = prune(made.model, keep=0.25)
    graph = quantize(model, made.inputs)
    graph.by_name["block.1.selector.uncertainty"].affine.multiplier[:] = 0
    (agreement,) = token_agreement(model, graph, made.inputs).values()
    (ranks,) = float_decisions(trace(model, made.inputs), made.inputs)[1].values()
    shared = ranks.reshape(-1, 16)[:, :4] > -4  # all tie, so the golden model keeps the first four
    assert agreement.tokens == agreement.own_tokens == shared.mean() < 1
    assert agreement.samples == agreement.own_samples == shared.all(1).mean()


@pytest.mark.parametrize("choice", [{"fate": "merge"}, {"ranking": "rate"}, {"ranking": "mean"}])
def test_merging_and_the_controls_do_not_compile(tiny, prune, choice):
    made = tiny("maxformer_cifar")
    with pytest.raises(InputError, match="PyTorch only"):
        quantize(prune(made.model, keep=0.5, **choice), made.inputs)
