"""A module of one's own in a model file, which holds its graph and no code."""

import numpy as np
import pytest
import torch

import bishop
from bishop_hw.errors import InputError
from bishop_sw import container
from bishop_sw.models import Model, SelfAttention
from own_networks import COMPOUNDS, IMAGES, PIXELS, Around, assert_same_logits


def attending(m, x):
    return m.out(m.attention(m.a(x), m.b(x), m.c(m.bn(x + m.a(x)))))


def saved(body, folder, **pruning):
    network = Around(body).eval()
    network.attention = SelfAttention(2)
    model = bishop.prune(Model(network, None, IMAGES), **pruning).model if pruning else network
    bishop.save_model(model, folder / "own.model", preprocessing=IMAGES)
    return getattr(model, "network", model), bishop.load_model(folder / "own.model")


def assert_alike(network, model):
    batch = IMAGES.normalise(PIXELS)
    torch.testing.assert_close(model.network(batch), network(batch), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("case", COMPOUNDS)
def test_it_computes_and_compiles_as_the_module_does(case, tmp_path):
    network, model = saved(COMPOUNDS[case], tmp_path)
    assert_alike(network, model)
    assert_same_logits(model)


def test_it_keeps_its_ecp_and_takes_another(tmp_path):
    network, model = saved(attending, tmp_path, ecp=3)
    assert model.pruning.ecp == {"attention": (3, 3)}
    assert_alike(network, model)
    assert_alike(saved(attending, tmp_path, ecp=1)[0], bishop.prune(model, ecp=1).model)
    assert_same_logits(model)


def test_it_trains_and_is_saved_again(tmp_path):
    _, model = saved(attending, tmp_path)
    data = PIXELS, np.arange(3)
    trained = bishop.train(
        model, data=data, epochs=10, flip=False, shift=0, learning_rate=0.01
    ).model
    assert not trained.network.stem.weight.equal(model.network.stem.weight)
    bishop.save_model(trained, tmp_path / "trained.model")
    assert_alike(trained.network, bishop.load_model(tmp_path / "trained.model"))
    result = bishop.evaluate(tmp_path / "trained.model", data)
    assert result.accuracy == 1 and list(result.firing_rates) == ["a", "b", "c", "out"]


@pytest.mark.parametrize(
    "damage",
    [
        {"kind": "exec"},
        {"sources": ["later"]},
        {"shape": [8, 1 << 20, 1 << 20]},
        {"settings": {"stride": "far"}},
        {"settings": {"stride": [2**63, 1]}},
        {"name": "another"},
    ],
)
def test_a_damaged_layer_is_refused(damage, tmp_path):
    saved(attending, tmp_path)
    version, header, arrays = container.read(tmp_path / "own.model", "model")
    header["layers"][1] |= damage
    container.write(tmp_path / "own.model", "model", version, header, arrays)
    with pytest.raises(InputError, match="does not describe a valid model"):
        bishop.load_model(tmp_path / "own.model")


def test_only_its_inputs_can_be_set(tmp_path):
    saved(attending, tmp_path)
    assert bishop.load_model(tmp_path / "own.model", std=0.5).preprocessing.std == (0.5, 0.5)
    with pytest.raises(InputError, match="heads cannot be set"):
        bishop.load_model(tmp_path / "own.model", heads=4)
