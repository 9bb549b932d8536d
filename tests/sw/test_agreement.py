"""What `compile` reports of the integer model against the user's own module."""

import numpy as np
import pytest
import torch

from bishop_hw.errors import InputError
from bishop_sw import embedded
from bishop_sw.graph.nodes import Precision
from bishop_sw.models import Model, load_model
from bishop_sw.quantize import measure_agreement, quantize
from helpers import vector_model
from own_networks import IMAGES, PIXELS, Around


def model_of(body):
    return Model(Around(body).eval(), None, IMAGES)


def test_a_broken_layer_is_named(caplog):
    model = model_of(lambda m, x: m.out(m.normed(m.a(x))))
    graph = quantize(model, PIXELS)
    sound = measure_agreement(model, graph, PIXELS)
    assert (sound.samples, sound.labels, sound.layer, caplog.text) == (3, 1, None, "")
    graph.by_name["normed"].weight[...] *= -1
    broken = measure_agreement(model, graph, PIXELS)
    assert broken.logit_error > 0.4 > sound.logit_error and broken.layer == "out"
    assert "Look at 'out'" in caplog.text


def test_a_trained_model_is_not_warned_about_at_four_bits(caplog):
    model = load_model(embedded.MODEL)
    x = np.load(embedded.CALIBRATION_IMAGES)["x"].reshape(-1, 1, 28, 28)[:8]
    found = measure_agreement(model, quantize(model, x, Precision(weight_bits=4)), x)
    assert found.labels == 1 and found.layer is None and not caplog.text


def test_nor_is_a_network_that_only_amplifies_rounding(shared, caplog):
    model, x = vector_model(shared, "maxformer_imagenet")
    found = measure_agreement(model, quantize(model, x), x)
    assert found.logit_error > 0.4 and found.layer is None and "Look at" not in caplog.text


def test_a_trace_that_is_wrong_only_on_later_samples_is_refused():
    def body(m, x):
        torch.from_dlpack(x.detach()).mul_(-4)  # the tracer misses this, and zeros stay zero
        return m.a(x)

    model = model_of(body)
    model.network.stem.bias.data.zero_()
    x = np.concatenate([np.full_like(PIXELS[:2], 102), PIXELS[:2]])
    assert IMAGES.normalise(x[:2]).abs().max() < torch.finfo().eps
    graph = quantize(model, x)
    with pytest.raises(InputError, match="differs from the network at 'a'"):
        measure_agreement(model, graph, x)
