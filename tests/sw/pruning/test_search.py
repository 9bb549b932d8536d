"""Choosing the settings on data. The labels are the model's own, so every change is a loss."""

from dataclasses import replace
from math import nan, sqrt

import numpy as np
import pytest
import torch

from bishop_hw.errors import InputError
from bishop_sw import embedded
from bishop_sw.data import open_dataset
from bishop_sw.methods.pruning.choice import pruned
from bishop_sw.methods.pruning.search import search
from bishop_sw.methods.pruning.shares import thresholds_for
from bishop_sw.methods.pruning.trials import Trials
from bishop_sw.models import load_model
from bishop_sw.models.attention import by_head
from bishop_sw.models.pruning import Pruning


def labels(model, x):
    with torch.no_grad():
        return model.network(model.preprocessing.normalise(x)).argmax(1).numpy()


@pytest.fixture(scope="module")
def task():
    model = load_model(embedded.MODEL)
    x, _ = open_dataset(embedded.CALIBRATION_IMAGES, model.preprocessing).take(range(24))
    return model, x, labels(model, x)


def test_the_search_saves_work_within_its_budget(task):
    model, x, y = task
    tight, loose = (search(*task, budget, evaluations=40) for budget in (0, 30))
    for found, budget in ((tight, 0), (loose, 30)):
        accuracy = (labels(pruned(model, found.best.pruning), x) == y).mean()
        error = sqrt(accuracy * (1 - accuracy) / len(x))
        assert found.best.accuracy == accuracy and 100 * (1 - accuracy + error) <= budget
        assert found.evaluations <= 40
    assert loose.best.work < tight.best.work < tight.start.work
    assert max(map(max, loose.best.pruning.ecp.values())) > 1


def test_a_keep_ratio_must_save_more_than_the_selector_costs(task):
    """On the RTL, the embedded model's last block breaks even near 0.7."""
    model, x, _ = task
    trials = Trials(model, x[:4])
    plain, few, many = (trials.run(Pruning(keep={"stage3.1": r})).work for r in (1, 0.5, 0.9))
    assert few < plain < many


def test_one_method_goes_on_from_the_models_settings(task, prune):
    model, x, y = task
    model = prune(model, ecp=2, keep=0.5, fate="drop")
    start = model.pruning
    ecp, uncert = (
        search(model, x[:4], y[:4], 100, only=only).best.pruning for only in ("ecp", "uncert")
    )
    assert replace(ecp, ecp=start.ecp) == start and min(map(min, ecp.ecp.values())) > 2
    assert replace(uncert, keep=start.keep) == start
    assert uncert.keep["stage3.0"] == 0.1 and uncert.keep["stage3.1"] <= 0.2  # 5 tokens, then 1


def test_the_work_of_a_layer_is_counted_once_however_it_is_run(tiny, monkeypatch):
    made = tiny("spikformer_cifar")
    pruning = Pruning(ecp={"block.0.attn.core": (8, 8)}, bundle=(1, 1), keep={"block.1": 0.5})
    held = Trials(made.model, made.inputs).run(pruning)
    monkeypatch.setattr("bishop_sw.methods.pruning.trials._MOST_VALUES_HELD", 0)
    whole = Trials(made.model, made.inputs).run(pruning)
    assert whole.logits.equal(held.logits) and whole.work == pytest.approx(held.work)


def test_thresholds_drop_the_wanted_share_of_rows(task, prune):
    model, x, _ = task
    model, shares = prune(model, ecp=thresholds_for(model, x, 0.5)), []

    def measure(layer, inputs, _result):
        ecp = layer.ecp
        for spikes, threshold in zip(
            inputs, (ecp.query_threshold, ecp.key_threshold), strict=False
        ):
            active = ecp.active_channels(by_head(spikes, layer.heads).flatten(3))
            shares.append([(active < threshold + n).float().mean() for n in (0, -1, 1)])

    for path in model.pruning.ecp:
        model.network.get_submodule(path).register_forward_hook(measure)
    labels(model, x)
    misses = abs(np.array(shares) - 0.5)
    assert misses.shape == (4, 3) and not misses.argmin(1).any()


def test_bad_requests_are_refused(task, tiny):
    model, x, y = task
    resnet = tiny("msresnet_cifar", depths=(1, 1, 1))
    for call, message in (
        (lambda: search(model, x, y, nan), "budget is nan"),
        (lambda: search(model, x, y, -1), "budget is -1"),
        (lambda: search(model, x, y, 1, only="bsa"), "ecp or uncert"),
        (lambda: search(model, x, y, 1, device="abacus"), "cannot use device"),
        (lambda: search(model, x[:1], np.array([-1]), 1), "needs a label"),
        (lambda: search(resnet.model, resnet.inputs, y[:4], 1), "nothing for the search"),
        (lambda: thresholds_for(model, x, 1), "from 0 to below 1"),
    ):
        with pytest.raises(InputError, match=message):
            call()
