"""What the later families do that the others' tests do not reach."""

import numpy as np
import pytest
import torch

import bishop
from bishop_sw.models import build, load_model, make_spec
from bishop_sw.models.families.metaspikeformer import BorderedNorm
from bishop_sw.models.levels import Levels


@pytest.mark.parametrize(
    ("arch", "settings"),
    [
        ("sdt_cifar", {"dvs_mode": True}),
        ("metaspikeformer_imagenet", {"distilled": True, "scale": 1.0}),
        ("espikeformer_imagenet", {}),
        ("spikingresformer_cifar", {}),
    ],
)
def test_training_reaches_every_layer_and_a_new_head_fits(arch, settings, tmp_path):
    sizes = {"width": 16, "heads": 2, "depths": [1] * len(make_spec(arch).depths), "time_steps": 2}
    x = np.random.default_rng(0).integers(0, 256, (4, 3, 24, 24), np.uint8)
    start = bishop.workload(arch, data=x, image_size=24, classes=2, **sizes | settings).model
    model = bishop.train(start, data=(x, np.arange(4)), epochs=1, weight_decay=0).model
    before, after = start.network.state_dict(), model.network.state_dict()
    kept = [key for key in after if key.endswith("weight") and torch.equal(after[key], before[key])]
    assert kept == [key for key in after if "talking_heads" in key]
    bishop.save_model(model, tmp_path / "model")
    again = load_model(tmp_path / "model")
    assert again.spec == model.spec
    assert again.network(again.preprocessing.normalise(x)).shape == (4, 4)


def test_levels_round_ties_to_even_and_pass_the_gradient_between_their_ends():
    x = torch.tensor([-1, 0.5, 1.5, 2.5, 3.5, 5], requires_grad=True)
    levels = Levels(4)(x) * 4
    levels.sum().backward()
    assert levels.tolist() == (Levels(4).eval()(x) * 4).tolist() == [0, 0, 2, 2, 4, 4]
    assert x.grad.tolist() == [0, 1, 1, 1, 1, 0]


def test_a_border_stays_out_of_the_statistics():
    norm = BorderedNorm(1)
    norm.bn.momentum = 1
    y = norm(torch.nn.functional.pad(torch.tensor([[[[1.0, 2.0, 3.0]]]]), (1, 1, 1, 1)))
    assert (norm.bn.running_mean.item(), norm.bn.running_var.item()) == (2, 1)
    assert y[0, 0, 0].tolist() == pytest.approx([-2] * 5, abs=1e-4)


def test_a_silent_attention_does_not_drown_the_gradient():
    network = build(make_spec("metaspikeformer_imagenet", width=16, depths=[1] * 5, heads=2))
    attention = network.get_submodule("block4.0.attn").train()
    x = torch.randn(8, 16, 2, 2, generator=torch.Generator().manual_seed(0), requires_grad=True)
    (attention(x) * x.detach()).sum().backward()
    torch.testing.assert_close(x.grad, x.detach())
