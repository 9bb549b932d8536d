"""Real-valued features and sequences, from arrays to the RTL."""

import numpy as np
import pytest
import torch
from torch import nn

import bishop

STEPS = 4


class Signals(nn.Module):
    rule = bishop.Preprocessing.for_shape("features", (3, 12))

    def __init__(self):
        super().__init__()
        first = nn.Conv1d(3, 16, 3, padding=1), nn.BatchNorm1d(16, momentum=None)
        self.layers = nn.Sequential(bishop.RepeatSteps(STEPS), *first, bishop.LIF(STEPS))
        self.mean, self.head = bishop.MeanSteps(STEPS), nn.Linear(16, 5)

    def forward(self, x):
        return self.head(self.mean(self.layers(x).mean(2)))


class Sequences(nn.Module):
    rule = bishop.Preprocessing.for_shape("sequence", (STEPS, 6))

    def __init__(self):
        super().__init__()
        first = nn.Linear(6, 64), nn.BatchNorm1d(64, momentum=None)
        self.layers = nn.Sequential(*first, bishop.LIF(STEPS))
        self.mean, self.head = bishop.MeanSteps(STEPS), nn.Linear(64, 5)

    def forward(self, x):
        return self.head(self.mean(self.layers(x.transpose(0, 1).flatten(0, 1))))


@pytest.mark.parametrize("kind", [Signals, Sequences])
def test_features_compile_and_run_bit_exactly(tmp_path, kind):
    torch.manual_seed(0)
    network, x = kind(), 20 * torch.rand(32, *kind.rule.network_shape) - 5
    with torch.no_grad():
        nn.init.constant_(network.layers[-2].bias, 1)
        network(x)
        wanted = network.eval()(x).numpy()
    program = bishop.compile(network, preprocessing=kind.rule, calibrate=iter(x), config="demo")
    program.save(tmp_path / "a.program")
    logits = np.array([each.logits for each in bishop.run(tmp_path / "a.program", x)])
    errors = np.abs(logits * program.graph.logit_scale - wanted)
    assert errors.mean() < 0.15 * wanted.std(axis=0).mean()
    assert next(bishop.run(program, x[:1], backend="rtl")).logits == logits[0].tolist()
    labels = wanted.argmax(1)
    assert bishop.evaluate(network, (x, labels), preprocessing=kind.rule).accuracy > 0.9


@pytest.mark.parametrize(("kind", "shape"), [("features", (3, 1, 16)), ("sequence", (3, 16, 1, 1))])
def test_a_new_model_takes_its_shape_and_range_from_features(tmp_path, kind, shape):
    x = np.random.default_rng(0).uniform(-5, 15, (16, 3, 16))
    model = bishop.train(data=(x, np.arange(16) % 2), kind=kind, width=16, epochs=1).model
    bishop.save_model(model, tmp_path / "a.model")
    rule = bishop.load_model(tmp_path / "a.model", class_names=["a", "b"]).preprocessing
    assert (rule.kind, rule.shape, rule.low) == (kind, shape, model.preprocessing.low)
    assert np.allclose([rule.low, rule.mean, rule.high], [[-5], [5], [15]], atol=2.5)
