"""NIR graphs against Euler steps of the format's own equations, and models there and back."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import bishop
from bishop.cli import main
from bishop_hw.errors import InputError
from bishop_sw.data import open_dataset
from bishop_sw.graph.golden import evaluate
from bishop_sw.quantize import quantize
from own_networks import IMAGES, PIXELS, Around, assert_same_logits

nir = pytest.importorskip("nir")

STEPS, DT = 4, 1e-3
RANDOM = np.random.default_rng(0)
COUNTS = RANDOM.poisson(1, (16, STEPS, 6, 1, 1)).astype(np.uint8)
WEIGHT, BIAS = RANDOM.normal(0.15, 0.3, (3, 6)), RANDOM.normal(0, 0.2, 3)
LEAKY = {"r": np.array([2.0, 3.0, 1.5]), "v_leak": np.array([0.1, 0.0, -0.2])}
FIRING = {"v_threshold": np.array([1.0, 2.1, 0.7]), "v_reset": np.array([0.0, 0.3, -0.4])}
TAU = np.array([2e-3, 4e-3, 1e-3])
CURRENT = {"tau_mem": TAU, "tau_syn": np.array([2e-3, 3e-3, 2e-3]), "w_in": np.full(3, 1.5)}
NEURONS = {
    "I": {"r": np.full(3, 500.0)},
    "IF": {"r": np.array([500.0, 900.0, 200.0]), **FIRING},
    "LI": {"tau": TAU, **LEAKY},
    "LIF": {"tau": TAU, **LEAKY, **FIRING},
    "CubaLIF": CURRENT | LEAKY | FIRING,
}


def written(folder, nodes, edges=None):
    graph = (
        nir.NIRGraph(nodes, edges, type_check=False) if edges else nir.NIRGraph.from_list(*nodes)
    )
    nir.write(folder / "net.nir", graph)
    return folder / "net.nir"


def euler(node, inputs):
    v, current, outputs = getattr(node, "v_leak", 0), 0, []
    for x in inputs:
        if hasattr(node, "tau_syn"):
            x = current = current + DT / node.tau_syn * (node.w_in * x - current)
        tau = getattr(node, "tau", getattr(node, "tau_mem", None))
        v = v + DT * (node.r * x if tau is None else (node.v_leak - v + node.r * x) / tau)
        outputs.append(v > node.v_threshold if hasattr(node, "v_threshold") else v)
        v = np.where(outputs[-1], node.v_reset, v) if hasattr(node, "v_threshold") else v
    return np.mean(outputs, 0)


@pytest.mark.parametrize("kind", NEURONS)
def test_a_neuron_follows_its_equation(kind, tmp_path):
    neuron = getattr(nir, kind)(**NEURONS[kind])
    path = written(tmp_path, [nir.Affine(WEIGHT, BIAS), neuron])
    model = bishop.load_model(path, time_steps=STEPS, step_seconds=DT)
    wanted = euler(neuron, COUNTS[..., 0, 0].transpose(1, 0, 2) @ WEIGHT.T + BIAS)
    got = model.network(model.preprocessing.normalise(COUNTS)).detach()
    np.testing.assert_allclose(got, wanted, atol=1e-5)
    assert_same_logits(model, COUNTS)


def test_each_exporter_has_its_own_step(tmp_path):
    """The recurrences are those of the libraries' neurons, which NIR's equations do not give."""
    ones, tau = np.ones(3), 3 * DT
    slow, x = np.exp(-DT / tau), COUNTS[..., 0, 0].transpose(1, 0, 2) @ WEIGHT.T
    cases = {  # r, w_in; the current's gain; the decay; the membrane's gain; the reset
        "snntorch": (3, 3, 1, 2 / 3, 1, lambda v, fired: v * 2 / 3 - fired),
        "spikingjelly": (3, 3, 1, 2 / 3, 1, lambda v, fired: v * ~fired * 2 / 3),
        "norse": (1, 1, 1, 2 / 3, 1 / 3, lambda v, fired: v * ~fired * 2 / 3),
        "rockpool": (3 * slow, 1, slow, slow, 1, lambda v, fired: (v - fired) * slow),
    }
    for exporter, (r, w_in, into_current, decay, into_membrane, carried) in cases.items():
        neuron = nir.CubaLIF(tau * ones, tau * ones, r * ones, 0 * ones, ones, w_in=w_in)
        current, v, wanted = 0, 0, 0
        for step in x:
            current = decay * current + into_current * step
            v = v + into_membrane * current
            v, wanted = carried(v, v > 1), wanted + (v > 1) / STEPS
        path = written(tmp_path, [nir.Linear(WEIGHT), neuron])
        network = bishop.load(path, time_steps=STEPS, step_seconds=DT, exporter=exporter)
        got = network(torch.tensor(COUNTS).float()).detach()
        np.testing.assert_allclose(got, wanted, atol=1e-6, err_msg=exporter)


def test_a_flattened_map_with_the_batch_left_in(tmp_path):
    levels = np.arange(6) / 2
    nodes = {
        "in": nir.Input(np.array([8, 2, 1, 3])),
        "flat": nir.Flatten({"input": np.array([2, 1, 3])}, 0),
        "level": nir.Threshold(levels),
        "last": nir.Linear(WEIGHT),
        "out": nir.Output(np.array([3])),
    }
    model = bishop.load_model(written(tmp_path, nodes, [*pairwise(nodes)]), time_steps=STEPS)
    assert model.preprocessing.shape == (STEPS, 2, 1, 3)
    got = model.network(torch.tensor(COUNTS).float().view(-1, STEPS, 2, 1, 3)).detach()
    np.testing.assert_allclose(got, (COUNTS[..., 0, 0] > levels).mean(1) @ WEIGHT.T, atol=1e-5)


def test_a_threshold_that_is_just_reached_survives_the_trip(tmp_path):
    rule = bishop.Preprocessing.for_shape("events", COUNTS.shape[1:])
    network = torch.nn.Sequential(
        bishop.MergeSteps(STEPS), torch.nn.Flatten(), bishop.LIF(STEPS), bishop.MeanSteps(STEPS)
    )
    bishop.export_nir(network, tmp_path / "a.nir", preprocessing=rule)
    graph = quantize(bishop.load_model(tmp_path / "a.nir"), COUNTS)
    got = evaluate(graph, COUNTS).logits * graph.logit_scale
    np.testing.assert_allclose(got, network(rule.normalise(COUNTS)), atol=1e-2)


def test_a_nested_graph_with_a_shortcut(tmp_path):
    kernel, last = RANDOM.normal(size=(2, 2, 2)), RANDOM.normal(size=(3, 6))
    inner = nir.NIRGraph.from_list(nir.Conv1d(3, kernel, 1, "same", 1, 1, np.zeros(2)))
    nodes = {
        "in": nir.Input(np.array([1, 2, 3])),
        "direct": nir.Conv1d(3, np.eye(2)[..., None], 1, 0, 1, 1, np.zeros(2)),
        "inner": inner,
        "flat": nir.Flatten({"input": np.array([2, 3])}, 0),
        "last": nir.Linear(last),
        "out": nir.Output(np.array([3])),
    }
    edges = [("in", "direct"), ("direct", "inner"), ("direct", "flat"), ("inner", "flat")]
    path = written(tmp_path, nodes, [*edges, ("flat", "last"), ("last", "out")])
    x = torch.tensor(COUNTS.reshape(-1, 2, 3), dtype=torch.float64)
    y = x + F.conv1d(F.pad(x, (0, 1)), torch.tensor(kernel))
    got = bishop.load(path, time_steps=STEPS)(x.view(-1, STEPS, 2, 3).float()).detach()
    np.testing.assert_allclose(got, y.view(-1, STEPS, 6).mean(1).numpy() @ last.T, atol=1e-5)


def test_what_cannot_run_is_named(tmp_path):
    lif, steps = nir.LIF(**NEURONS["LIF"]), {"time_steps": STEPS}
    nodes = {"in": nir.Input(np.array([3])), "lif": lif, "back": nir.Linear(np.eye(3))}
    nodes["out"] = nir.Output(np.array([3]))
    loop = [("in", "lif"), ("lif", "back"), ("back", "lif"), ("lif", "out")]
    with pytest.raises(InputError, match=r"recurrent: .*lif -> back"):
        bishop.load(written(tmp_path, nodes, loop), **steps)
    with pytest.raises(InputError, match=r"'delay' \(Delay\) delays"):
        bishop.load(written(tmp_path, [nir.Delay(np.ones(3))]), **steps)
    path = written(tmp_path, [lif])
    for settings, remedy in [
        ({}, "Give --time-steps"),
        (steps, "Give --step-seconds"),
        (steps | {"step_seconds": 0.002}, "below the step"),
        (steps | {"heads": 2}, "has no heads"),
        (steps | {"exporter": "lava"}, "Give nir, snntorch"),
    ]:
        with pytest.raises(InputError, match=remedy):
            bishop.load(path, **settings)


def test_a_model_goes_there_and_back(tmp_path):
    def body(m, x):
        pooled = F.avg_pool2d(x, 2) + m.normed(F.max_pool2d(m.a(x), 3, 1, 1))
        return m.out(m.dilated(m.b(m.bn(pooled))))

    network = Around(body).eval()
    bishop.save_model(network, tmp_path / "a.model", preprocessing=IMAGES)
    for _ in range(2):  # one NIR file may replace another
        assert not main(["export-nir", str(tmp_path / "a.model"), "-o", str(tmp_path / "a.nir")])
    assert not main(["import", str(tmp_path / "a.nir"), "-o", str(tmp_path / "b.model")])
    assert {"a", "b", "out"} < nir.read(tmp_path / "a.nir").nodes.keys()
    model, batch = bishop.load_model(tmp_path / "b.model"), IMAGES.normalise(PIXELS)
    assert model.preprocessing == IMAGES
    torch.testing.assert_close(model.network(batch), network(batch))


def test_what_nir_lacks_is_listed(tmp_path):
    network = Around(lambda m, x: m.a(F.max_pool2d(x, 1, 2)) * m.b(F.avg_pool2d(x, 2)))
    network.b.reset = "subtract"
    with pytest.raises(InputError, match=r"max-pool.*subtraction, or not at all \('b'\).*product"):
        bishop.export_nir(network, tmp_path / "a.nir", preprocessing=IMAGES)
    assert not any(tmp_path.iterdir())


@pytest.mark.long
def test_a_network_that_others_trained_keeps_its_accuracy(shared):
    model = bishop.load_model(shared / "data/nir/cnn_sinabs.nir", time_steps=300)
    archive = shared / "data/nmnist/nmnist_1100.zip"
    train, test = (open_dataset(archive, model.preprocessing, split=s) for s in ("train", "test"))
    graph = quantize(model, train.take(range(0, 1000, 250))[0])
    x, y = test.take(range(100))
    assert (evaluate(graph, x).logits.argmax(1) == y).mean() >= 0.94
