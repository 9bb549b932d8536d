"""Neurons written by hand: refused with the way to declare them, and then held to their word."""

import pytest
import torch
from torch import nn

from bishop import declare_neuron
from bishop_hw.errors import InputError
from bishop_sw.models import LIF, Model
from bishop_sw.tracing import trace
from own_networks import IMAGES, PIXELS, Around, T, assert_same_logits

RIGHT = {"decay_input": False, "threshold": 0.5, "compare": ">"}


class OneStep(nn.Module):
    u, level = 0, 0.5

    def reset(self):
        self.u = 0

    def forward(self, x):
        u = 0.5 * self.u + x
        spikes = (u > self.level).float()
        self.u = u * (1 - spikes)
        return spikes


class StepsLast(OneStep):
    def forward(self, x):
        self.reset()
        return torch.stack([OneStep.forward(self, step) for step in x.unbind(-1)], -1)


def model_with(neuron):
    def body(m, x):
        x = (x + m.a(x)).unflatten(0, (T, -1))
        if isinstance(neuron, StepsLast):
            return m.own(x.movedim(0, -1)).movedim(-1, 0).flatten(0, 1)
        return torch.cat([m.own(step) for step in x])

    network = Around(body)
    network.own = neuron
    return Model(network, None, IMAGES)


@pytest.mark.parametrize("kind", [OneStep, StepsLast])
def test_it_compiles_once_it_is_declared(kind):
    with pytest.raises(InputError, match=r"'own' .*bishop\.declare_neuron"):
        trace(model_with(kind()), PIXELS)
    assert_same_logits(model_with(declare_neuron(kind(), LIF(T, **RIGHT))))


def test_a_class_is_declared_with_each_module_s_settings():
    class Own(OneStep):
        level = 0.7

    declare_neuron(Own, lambda own: LIF(T, **RIGHT | {"threshold": own.level}))
    assert_same_logits(model_with(Own()))


@pytest.mark.parametrize(
    "wrong",
    [
        {"tau": 2.5},
        {"threshold": 0.52},
        {"compare": ">="},
        {"reset": "subtract"},
        {"decay_input": True},
    ],
)
def test_a_false_claim_is_refused(wrong):
    model = model_with(declare_neuron(OneStep(), LIF(T, **RIGHT | wrong)))
    with pytest.raises(
        InputError, match=r"'own' \(OneStep\) does not fire as the neuron that it is"
    ):
        trace(model, PIXELS)
