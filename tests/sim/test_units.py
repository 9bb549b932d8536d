"""Each unit alone under cocotb, on spikes that the PyTorch models fire on real images."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import unit_cases
from bishop_hw import PRESETS, Config
from bishop_hw.errors import InputError
from bishop_sim.benches import firings, unfoldings, workloads
from bishop_sim.benches.run import BENCHES, run_unit
from bishop_sw import embedded
from bishop_sw.models import load_model
from helpers import cifar10, vector_model
from verification.configs import PAIRING

DEMO = PRESETS["demo"].with_settings({"max_tokens": 64})
# The demo takes one key at a time, so only here can a key group be partly filled.
KEY_GROUPS = Config(
    **{"steps": 2, "channels": 16, "neuron_channels": 4, "attention_keys": 4},
    **{"max_keys": 128, "max_head_width": 32, "attention_words": 256},
)
OTHER_SHAPES = {
    "1x8": replace(PAIRING, tokens=1, steps=8, sum_bits=30, stream_kib=128),
    "4x2": replace(PAIRING, tokens=4, steps=2, channels=16, neuron_channels=4),
}
IMAGES = 2
KINDS_OF_TRAFFIC = 3

EDGES = {
    "stratifier": workloads.edge_products,
    "dense": workloads.edge_products,
    "sparse": workloads.edge_products,
    "attention": workloads.edge_heads,
    "selector": unit_cases.edge_selections,
    "scanner": unfoldings.edge_unfoldings,
    "generator": firings.edge_firings,
}
# What these do, and how long it takes them, does not depend on where the spikes are.
BLIND_TO_SPIKES = ("scanner", "generator")
UNITS = [
    *(pytest.param(unit, DEMO, id=unit) for unit in BENCHES if unit not in BLIND_TO_SPIKES),
    pytest.param("attention", KEY_GROUPS, id="attention-key_groups"),
]
PAIRING_UNITS = [
    pytest.param(unit, PAIRING, id=f"{unit}-pairing") for unit in ("dense", *BLIND_TO_SPIKES)
]


@pytest.fixture(scope="module")
def maxformer():
    with np.load(embedded.TEST_IMAGES) as archive:
        return load_model(embedded.MODEL), archive["x"][:IMAGES].transpose(0, 3, 1, 2)


@pytest.fixture(scope="module")
def spikformer(shared):
    images, _ = cifar10(shared, "test", IMAGES)
    return vector_model(shared, "spikformer_cifar")[0], images.transpose(0, 3, 1, 2)


def assert_passes(config, unit, cases):
    result = run_unit(config, unit, cases)
    assert not result.failures, f"See {result.log}"
    assert result.tests >= KINDS_OF_TRAFFIC * len(cases) > 0


@pytest.mark.parametrize(("unit", "config"), UNITS)
@pytest.mark.parametrize("model", ["maxformer", "spikformer"])
def test_spikes_of_a_model(request, unit, config, model):
    model, images = request.getfixturevalue(model)
    if unit == "selector":
        cases = unit_cases.model_selections(config, model, images)
        assert all(np.ptp(case.scores) for case in cases.values())
    else:
        heads = partial(unit_cases.model_heads, config)
        cases = (heads if unit == "attention" else unit_cases.model_products)(model, images)
        assert all(case.sums.any() for case in cases.values())
    assert_passes(config, unit, cases)


@pytest.mark.parametrize(("unit", "config"), UNITS + PAIRING_UNITS)
def test_edge_cases(unit, config):
    assert_passes(config, unit, EDGES[unit](config))


@pytest.mark.long
@pytest.mark.parametrize("unit", ["dense", *BLIND_TO_SPIKES])
@pytest.mark.parametrize("config", OTHER_SHAPES.values(), ids=OTHER_SHAPES)
def test_edge_cases_in_other_shapes(unit, config):
    assert_passes(config, unit, EDGES[unit](config))


def test_the_generators_cases_are_lively():
    """Else they would pass whatever the neurons and the poolers did."""
    cases = firings.edge_firings(PAIRING)
    for name, case in cases.items():
        assert 0.005 < case.fired.mean() <= case.spikes.mean() < 0.9, name
        saturated = np.mean(np.abs(case.values) >= 32767)
        assert saturated > 0.1 if name == "saturates" else saturated < 0.1, name
    assert any(case.drain.paired and case.drain.pool.enable for case in cases.values())


def test_a_wrong_spike_or_window_fails_with_its_place():
    firing = firings.edge_firings(PAIRING)["pool_spikes_of_1x1"]
    firing.spikes[1, 2] ^= 1
    unfolding = unfoldings.edge_unfoldings(PAIRING)["one_cell"]
    unfolding = replace(unfolding, windows=1 - unfolding.windows)
    for unit, case, place in ("generator", firing, "spikes word"), ("scanner", unfolding, "row, "):
        failures = run_unit(PAIRING, unit, {"wrong": case}).failures
        assert len(failures) == KINDS_OF_TRAFFIC
        assert all(place in failure for failure in failures)


def test_a_wrong_sum_fails_with_its_place():
    case = workloads.edge_heads(DEMO)["one_key"]
    case.sums[3, 2, 1] += 1
    failures = run_unit(DEMO, "attention", {"off_by_one": case}).failures
    assert len(failures) == KINDS_OF_TRAFFIC
    for failure in failures:
        assert "off_by_one" in failure
        assert "(token, slice, chunk, channel, step) = (2, 0, 0, 1, 3)" in failure


@pytest.mark.parametrize(
    ("unit", "settings", "message"),
    [
        ("accelerator", {}, "Choose one of: stratifier, dense"),
        ("stratifier", {"dense_lanes": 0}, "only a wire"),
        ("sparse", {"sparse_lanes": 0}, "omits the sparse core"),
    ],
)
def test_a_unit_without_a_bench_is_refused(unit, settings, message):
    with pytest.raises(InputError, match=message):
        run_unit(DEMO.with_settings(settings), unit, {})
