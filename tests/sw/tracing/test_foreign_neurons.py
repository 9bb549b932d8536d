"""Neurons of SpikingJelly and snnTorch, and ours, against the real packages."""

import itertools
import math

import numpy as np
import pytest
import torch
from torch import nn

from bishop_hw.errors import InputError
from bishop_sw import training
from bishop_sw.data import Preprocessing
from bishop_sw.graph.golden import evaluate
from bishop_sw.models import LIF, Model
from bishop_sw.quantize import layer_table, quantize
from own_networks import assert_same_logits

T = 4
SEQUENCES = np.array(list(itertools.product(range(9), repeat=T)), np.uint8)
"""Every course of an input over nine levels, many of which land exactly on a threshold."""
COUNTS = np.stack([SEQUENCES.T, SEQUENCES[::-1].T], 1).reshape(1, T, 2, 81, 81)
EVENTS = Preprocessing(kind="events", channels=2, height=81, width=81, time_steps=T)
PIXELS = np.random.default_rng(0).integers(0, 256, (8, 1, 8, 8), np.uint8)
IMAGES = Preprocessing(kind="image", channels=1, height=8, width=8, mean=(0.4,), std=(0.25,))


@pytest.fixture
def jelly():
    return pytest.importorskip("spikingjelly.activation_based.neuron")


@pytest.fixture
def snn():
    return pytest.importorskip("snntorch")


class Probe(nn.Module):
    """One neuron layer on inputs of -0.5 to 1.5 in quarters. `drive` runs it over T x B x ..."""

    def __init__(self, neuron, drive):
        super().__init__()
        self.neuron, self.drive = neuron, drive

    def spikes(self, x):
        return self.drive(self.neuron, x.transpose(0, 1) / 4 - 0.5)

    def forward(self, x):
        return self.spikes(x).mean((0, 3, 4))


def at_once(neuron, x):
    return neuron(x)


def step_by_step(neuron, x):
    return torch.stack([neuron(step) for step in x])


def with_membrane(neuron, x):
    membrane, record = neuron.init_leaky(), torch.zeros_like(x)
    for step in range(len(x)):
        record[step], membrane = neuron(x[step], membrane)
    return record


def assert_same_spikes(neuron, drive):
    network = Probe(neuron, drive).eval()
    graph = quantize(Model(network, None, EVENTS), COUNTS)
    with torch.no_grad():
        wanted = network.spikes(EVENTS.normalise(COUNTS)).transpose(0, 1).numpy()
    result = evaluate(graph, COUNTS, keep=True)
    assert 0.01 < (wanted > 0).mean() < 0.99
    assert np.array_equal(result.tensors["neuron"], wanted > 0)
    assert result.logits * graph.logit_scale == pytest.approx(wanted.mean((1, 3, 4)), rel=5e-3)


@pytest.mark.parametrize("compare", [">=", ">"])
@pytest.mark.parametrize("reset", ["hard", "subtract"])
@pytest.mark.parametrize(("tau", "decay_input"), [(2, True), (4, False), (math.inf, False)])
def test_our_neuron(tau, decay_input, reset, compare):
    neuron = LIF(T, tau=tau, decay_input=decay_input, threshold=0.5, compare=compare, reset=reset)
    assert_same_spikes(neuron, lambda lif, x: lif(x.flatten(0, 1)).view_as(x))


@pytest.mark.parametrize(("mode", "drive"), [("m", at_once), ("s", step_by_step)])
@pytest.mark.parametrize("v_reset", [0.0, -0.25, None])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("IFNode", {}),
        ("LIFNode", {}),
        ("LIFNode", {"tau": 4.0, "decay_input": False}),
        ("ParametricLIFNode", {}),
    ],
)
def test_spikingjelly(jelly, kind, options, v_reset, mode, drive):
    neuron = getattr(jelly, kind)(v_threshold=0.5, v_reset=v_reset, step_mode=mode, **options)
    assert_same_spikes(neuron, drive)


@pytest.mark.parametrize("reset", ["subtract", "zero", "none"])
@pytest.mark.parametrize("beta", [0.5, 0.75, 1.5])
def test_snntorch(snn, beta, reset):
    assert_same_spikes(snn.Leaky(beta, reset_mechanism=reset), with_membrane)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reset_mechanism": "zero", "reset_delay": False},
        {"threshold": torch.tensor([0.5, 1.0]).view(2, 1, 1), "learn_threshold": True},
        {"graded_spikes_factor": 3.0},
        {"beta": torch.tensor([0.5, 0.75]).view(2, 1, 1)},
    ],
)
def test_snntorch_with_hidden_state(snn, options):
    assert_same_spikes(snn.Leaky(**{"beta": 0.5, "init_hidden": True} | options), step_by_step)


def test_a_synaptic_current(snn):
    assert_same_spikes(snn.Synaptic(0.5, 0.75, threshold=1.51, init_hidden=True), step_by_step)


def test_lapicque(snn):
    neuron = snn.Lapicque(R=2.0, C=2.0, threshold=0.5, init_hidden=True)
    assert_same_spikes(neuron, step_by_step)


@pytest.mark.parametrize("v_reset", [0.0, -0.25, None])
def test_a_membrane_that_starts_off_rest(jelly, v_reset):
    neuron = jelly.LIFNode(v_threshold=0.5, v_reset=v_reset, step_mode="m")
    neuron.set_reset_value("v", 0.375)
    neuron.reset()
    assert_same_spikes(neuron, at_once)


def test_a_start_that_is_passed_in(snn):
    def drive(neuron, x):
        membrane, record = torch.tensor([0.5, -0.25]).view(2, 1, 1).expand_as(x[0]), []
        for step in x:
            spikes, membrane = neuron(step, membrane)
            record.append(spikes)
        return torch.stack(record)

    assert_same_spikes(snn.Leaky(0.5), drive)


def test_state_that_is_changed_between_steps_shows_in_a_silent_layer(jelly):
    def drive(neuron, x):
        return torch.stack([neuron.reset() or neuron(step) for step in x])

    with pytest.raises(InputError, match=r"'neuron' \(LIFNode\) does not fire as its settings say"):
        quantize(Model(Probe(jelly.LIFNode(), drive), None, EVENTS), 0 * COUNTS)


@pytest.mark.parametrize("read", [lambda v: v.mean(0), lambda v: v[-1]])
@pytest.mark.parametrize("package", ["jelly", "snn"])
def test_the_membrane_of_an_integrator(request, package, read):
    library = request.getfixturevalue(package)

    class Readout(nn.Module):
        def __init__(self):
            super().__init__()
            self.lif, self.head = LIF(T, threshold=0.3), nn.Linear(64, 3)
            if package == "snn":
                self.out = library.Leaky(torch.tensor([0.9, 0.5, 1.0]), reset_mechanism="none")
            else:
                self.out = library.LIFNode(tau=3.0, v_threshold=math.inf, v_reset=0.25)

        def forward(self, x):
            history = []
            for step in self.head(self.lif(x.flatten(1).repeat(T, 1))).chunk(T):
                result = self.out(step)
                history.append(result[1] if package == "snn" else self.out.v)
            return read(torch.stack(history))

    torch.manual_seed(0)
    assert_same_logits(Model(Readout(), None, IMAGES), PIXELS)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("Leaky", {"reset_delay": False}, "reset_delay=False"),
        ("Leaky", {"state_quant": torch.round}, "state_quant"),
        ("Leaky", {"beta": torch.linspace(0.5, 0.9, 81)}, "decay that varies with the token"),
        ("Leaky", {"threshold": -1.0}, "not above zero"),
        ("Synaptic", {"alpha": 0.5, "reset_mechanism": "zero"}, "drops the next step's input"),
        ("Alpha", {"alpha": 0.6}, "not a known neuron.*declare_neuron"),
        ("RLeaky", {"all_to_all": False, "V": 0.5}, "is recurrent"),
    ],
)
def test_other_snntorch_dynamics_are_refused(snn, kind, options, message):
    neuron = getattr(snn, kind)(**{"beta": 0.5, "init_hidden": True} | options)
    with pytest.raises(InputError, match=rf"'neuron' \({kind}\).*{message}"):
        quantize(Model(Probe(neuron, step_by_step), None, EVENTS), COUNTS)


def test_a_membrane_that_is_reset_is_not_an_output(snn):
    network = Probe(snn.Leaky(0.5), lambda lif, x: torch.stack([lif(step)[1] for step in x]))
    with pytest.raises(InputError, match=r"'neuron' \(Leaky\).*membrane"):
        quantize(Model(network, None, EVENTS), COUNTS)


def test_other_spikingjelly_dynamics_are_refused(jelly):
    with pytest.raises(InputError, match=r"'neuron' \(QIFNode\).*not a known neuron"):
        quantize(Model(Probe(jelly.QIFNode(step_mode="m"), at_once), None, EVENTS), COUNTS)


def test_a_single_step_neuron_given_all_steps_is_refused(jelly):
    with pytest.raises(InputError, match=r"'neuron' \(LIFNode\).*steps of one tensor in order"):
        quantize(Model(Probe(jelly.LIFNode(), at_once), None, EVENTS), COUNTS)


def assert_layers_agree(network, neurons):
    model = Model(network, None, IMAGES)
    graph = quantize(model, PIXELS)
    rows = [row for row in layer_table(model, graph, PIXELS) if row.kind == "Neuron"]
    assert [row.name for row in rows] == neurons
    assert all(row.float_rate > 0.01 and row.own_agreement > 0.98 for row in rows), rows
    return graph


def test_a_network_of_spikingjelly_layers(jelly):
    from spikingjelly.activation_based import functional, layer

    class Network(nn.Sequential):
        def forward(self, x):
            return super().forward(x.unsqueeze(0).repeat(T, 1, 1, 1, 1)).mean(0)

    torch.manual_seed(0)
    network = Network(
        layer.Conv2d(1, 4, 3, padding=1),
        layer.BatchNorm2d(4),
        jelly.IFNode(),
        layer.MaxPool2d(2),
        layer.Flatten(),
        layer.Dropout(0.5),
        layer.Linear(64, 20),
        jelly.LIFNode(v_threshold=0.25),
        layer.VotingLayer(2),
    )
    functional.set_step_mode(network, "m")
    graph = assert_layers_agree(network, ["2", "7"])
    assert graph.nodes[-1].shape == (10, 1, 1)


def test_a_network_in_snntorch_style(snn):
    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.fc1, self.lif1 = nn.Linear(64, 32), snn.Leaky(0.9)
            self.fc2, self.lif2 = nn.Linear(32, 10), snn.Leaky(0.9, 0.5)

        def forward(self, x):
            mem1, mem2, count = self.lif1.init_leaky(), self.lif2.init_leaky(), 0
            for _ in range(25):
                spk1, mem1 = self.lif1(self.fc1(x.view(x.size(0), -1)), mem1)
                spk2, mem2 = self.lif2(self.fc2(spk1), mem2)
                count = count + spk2
            return count

    torch.manual_seed(0)
    graph = assert_layers_agree(Network(), ["lif1", "lif2"])
    assert graph.steps == 25
    assert list(graph.by_name) == ["input", "fc1", "lif1", "fc2", "lif2", "logits"]


class Stateful(nn.Module):
    """Leaves resetting to its caller, as both packages' tutorials do."""

    def __init__(self, neuron, dropout):
        super().__init__()
        self.layers = nn.Sequential(nn.Flatten(), nn.Linear(64, 16), nn.BatchNorm1d(16), neuron)
        self.head = nn.Sequential(dropout, nn.Linear(16, 2))

    def forward(self, x):
        return torch.stack([self.head(self.layers(x)) for _ in range(T)]).mean(0)


@pytest.mark.parametrize("package", ["jelly", "snn"])
def test_neurons_that_keep_state_train_evaluate_and_compile(request, package):
    library = request.getfixturevalue(package)
    torch.manual_seed(0)
    if package == "jelly":
        from spikingjelly.activation_based.layer import Dropout

        network = Stateful(library.LIFNode(), Dropout(0.1))
    else:
        network = Stateful(library.Leaky(0.5, init_hidden=True), nn.Identity())
    batch = IMAGES.normalise(PIXELS)
    network(batch)  # leaves membranes that carry gradients
    data = PIXELS, np.arange(8) % 2
    model = training.train(data, network, epochs=30, learning_rate=0.05, flip=False).model
    assert model.network(batch).equal(model.network(batch))

    result = training.evaluate(model, data)
    assert result.accuracy == 1 and 0 < result.firing_rates["layers.3"] < 1
    assert evaluate(quantize(model, PIXELS), PIXELS).logits.argmax(1).tolist() == data[1].tolist()
    given = Model(network, None, IMAGES)
    assert training.evaluate(given, data) == training.evaluate(given, data)
