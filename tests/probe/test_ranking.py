"""A probe's score as the token selector's ranking: in PyTorch, the golden model and the RTL."""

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
from bishop_sw.methods.probe.backbone import Backbone
from bishop_sw.methods.probe.routes import routes_of
from bishop_sw.methods.pruning.choice import choose, pruned
from bishop_sw.models.pruned import last_blocks
from bishop_sw.quantize import quantize, token_agreement
from rtl import DENSE_ONLY, SMALL, SPARSE_ONLY, compiled
from verification.regression import run_checked

BLOCK = "stage3.1"
QUICK = {"epochs": 1, "controls": False}


def ranked(model, **settings):
    """Both blocks of the last stage prune, by made-up scores."""
    blocks, random = last_blocks(model.network), np.random.default_rng(0)
    scorers = {block: random.standard_normal(16) for block in blocks}
    keep = dict.fromkeys(blocks, 0.6)
    return pruned(model, choose(model, keep=keep, ranking="probe", scorers=scorers, **settings))


@pytest.fixture(scope="module")
def model(tiny):
    return tiny("maxformer_cifar").model


@pytest.fixture(scope="module")
def found(model, images):
    return bishop.probe(model, data=images, block=BLOCK, **QUICK)


@pytest.mark.parametrize(
    ("arch", "fate", "config"),
    [
        ("maxformer_cifar", "skip", DENSE_ONLY),
        ("spikformer_cifar", "drop", SPARSE_ONLY),
        ("spikingformer_dvs", "skip", SMALL),
    ],
    ids=["of spikes", "of spike sums", "of a stream"],
)
@pytest.mark.long
def test_the_rtl_computes_the_scores(tiny, arch, fate, config):
    made = tiny(arch)
    model = ranked(made.model, fate=fate)
    graph = quantize(model, made.inputs)
    assert not any(isinstance(node, nodes.Uncertainty) for node in graph.nodes)
    run_checked(compiled(graph, config, made.inputs, batch=2), made.inputs)
    agreements = token_agreement(model, graph, made.inputs).values()
    assert [each.own_tokens > 0.9 for each in agreements] == [True, True]


def test_a_ranked_model_is_saved_compiled_and_verified(model, images, found, tmp_path):
    x = images[0][:2]
    bishop.save_model(bishop.prune(model, keep=0.5, probe=found).model, tmp_path / "m")
    loaded = bishop.load_model(tmp_path / "m")
    assert loaded.pruning.scorers == {BLOCK: found.scorer.weights}
    assert list(loaded.network.state_dict()) == list(model.network.state_dict())
    bishop.compile(tmp_path / "m", config=SMALL, calibrate=x).save(tmp_path / "p")
    checked = bishop.verify(tmp_path / "p", x, limit=1)
    assert checked.compared and not checked.mismatches
    assert bishop.layer_table(loaded, tmp_path / "p", x)
    assert bishop.activity(tmp_path / "p", x).adds and bishop.activity(loaded, x).adds


@pytest.mark.parametrize("ranking", ["probe", "uncert"])
def test_the_selector_keeps_the_route_that_the_probe_reports(model, images, found, ranking):
    x = images[0][:8].transpose(0, 3, 1, 2)
    tokens = Backbone(model, BLOCK).tokens((x, images[1][:8]), None)
    scores = tokens.values @ found.scorer.weights if ranking == "probe" else tokens.uncert
    chosen = bishop.prune(model, keep=0.4, probe=found).model
    network = bishop.prune(chosen, ranking=ranking).model.network
    seen = []
    selector = network.get_submodule(f"{BLOCK}.selector")
    selector.register_forward_hook(lambda _, x, y: seen.extend((x[0].values, y.values)))
    with torch.no_grad():
        network(model.preprocessing.normalise(x))
    before, after = (each.flatten(2).unflatten(0, (4, 8)) for each in seen)
    for sample, route in enumerate(routes_of(scores, 4)):
        assert after[:, sample].equal(before[:, sample][..., np.sort(route)])


def test_tokens_are_ranked_by_a_sum_over_steps(tiny):
    made = tiny("maxformer_cifar")
    graph = quantize(ranked(made.model), made.inputs)
    gather = next(node for node in graph.nodes if isinstance(node, nodes.Gather))
    scores = gather.sources[1]
    assert evaluate(graph, made.inputs, keep=True).tensors[scores].shape == (2, 1, 1, 3, 3)


def test_the_probed_block_is_the_one_that_prunes(model, images):
    first = bishop.probe(model, data=images, block="stage3.0", **QUICK)
    assert bishop.prune(model, keep=0.5, probe=first).model.pruning.keep == {"stage3.0": 0.5}
    searched = bishop.prune(model, probe=first, budget=100, only="uncert", data=images, limit=4)
    assert list(searched.model.pruning.keep) == ["stage3.0"]


def test_a_ranked_model_trains_and_keeps_its_ranking(model, images):
    before = ranked(model)
    after = bishop.train(before, data=images, limit=4, epochs=1, device="cpu").model
    assert after.pruning == before.pruning


def test_a_model_without_a_probe_is_stored_as_before(model, tmp_path):
    bishop.save_model(bishop.prune(model, keep=0.5).model, tmp_path / "m")
    assert "scorers" not in container.read(tmp_path / "m", "model").header["pruning"]


def test_a_probe_that_cannot_rank_is_refused(model, found, tmp_path):
    def changed(**fields):
        return replace(found, scorer=replace(found.scorer, **fields))

    for settings, message in [
        ({"ranking": "probe"}, "bishop probe --block stage3.1"),
        ({"probe": found, "keep": {"stage3.0": 0.5}}, "'stage3.0' has no probe"),
        ({"probe": found, "ranking": "rate"}, "Leave one out"),
        ({"probe": [found, found]}, "two probes"),
        ({"probe": changed(block=None)}, "with --block"),
        ({"probe": changed(block="block.1"), "keep": None}, "not a block of the last stage"),
        ({"probe": changed(weights=(1.0,) * 8)}, "8 channels, and the model's have 16"),
        ({"probe": changed(weights=(nan,) * 16)}, "not finite"),
        ({"probe": tmp_path}, "probe.scorer is not a file"),
        ({"probe": 0.5}, "cannot be a float"),
    ]:
        with pytest.raises(InputError, match=message):
            bishop.prune(model, **{"keep": 0.5} | settings)


def test_a_probe_of_other_weights_is_warned_of(model, found, caplog):
    other = bishop.prune(model, keep=0.5, probe=found).model
    assert not caplog.text
    other.network.head.bias.data += 1
    bishop.prune(other, probe=found)
    assert "other weights" in caplog.text


def test_a_probe_with_nothing_to_drop_is_warned_of(model, found, caplog):
    bishop.prune(model, probe=found)
    assert "Give a keep ratio" in caplog.text
