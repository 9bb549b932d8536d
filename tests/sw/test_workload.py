import numpy as np
import pytest
import torch

from bishop_hw.errors import InputError
from bishop_sw import embedded
from bishop_sw.data import open_dataset
from bishop_sw.graph import golden
from bishop_sw.models import ARCHITECTURES, make_spec
from bishop_sw.models.activity import watch_spikes
from bishop_sw.quantize import quantize
from bishop_sw.workload import synthetic_inputs, workload

SMALL = {"width": 32, "image_size": 24, "time_steps": 3, "samples": 4}


def tunable(rates):
    """The layers whose own BatchNorm sets their rate."""
    skipped = ("k_lif", "v_lif", "attn_lif", "head_lif", "talking_heads_lif")
    skipped += ("k_spike", "v_spike", "attn_spike", "activation_out")
    return [rate for name, rate in rates.items() if not name.endswith(skipped)]


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture_fires_at_the_given_rate(arch):
    made = workload(arch, firing_rate=0.3, depths=[1] * len(make_spec(arch).depths), **SMALL)
    rates = tunable(made.firing_rates)
    assert rates == pytest.approx([0.3] * len(rates), rel=0.15)


@pytest.mark.parametrize("rate", [0.05, 0.2, 0.7])
def test_rates_hold_on_fresh_inputs_and_differ_between_channels(rate):
    model = workload("spikingformer_cifar", firing_rate=rate, width=64, depth=1, samples=8).model
    fresh = model.preprocessing.normalise(synthetic_inputs(model.preprocessing, 4, seed=9))
    spikes = {}
    with torch.no_grad(), watch_spikes(model.network, spikes.__setitem__):
        model.network(fresh)
    for name in ("patch_embed.block3_lif", "block.0.attn.attn_lif", "block.0.mlp.mlp2_lif"):
        assert spikes[name].mean() == pytest.approx(rate, rel=0.25)
    spread = spikes["block.0.mlp.mlp2_lif"].mean((0, 2, 3)).std() / min(rate, 1 - rate)
    assert spread == pytest.approx(0.6, abs=0.15)


def test_the_seed_decides_everything():
    first, again, other = (workload("maxresnet_cifar", seed=s, **SMALL) for s in (1, 1, 2))
    weights = [made.model.network.state_dict() for made in (first, again, other)]
    torch.testing.assert_close(weights[0], weights[1], rtol=0, atol=0)
    assert not torch.equal(weights[0]["bn1.bias"], weights[2]["bn1.bias"])


def test_calibration_on_given_data():
    settings = SMALL | {"in_channels": 1, "image_size": 28}
    made = workload("maxformer_cifar", data=embedded.TEST_IMAGES, **settings)
    assert np.array_equal(made.inputs[:, 0], np.load(embedded.TEST_IMAGES)["x"][:4, ..., 0])
    assert np.mean(tunable(made.firing_rates)) == pytest.approx(0.2, rel=0.05)


@pytest.mark.parametrize(
    ("arch", "settings"),
    [
        ("msqkformer_dvs", {}),
        ("msresnet_imagenet", {"image_size": 96}),
        ("maxformer_cifar", {"mixers": ("avgpool", "maxpool", "dwc1")}),
        ("maxformer_cifar", {"embeddings": ("max", "orig", "max+")}),
    ],
)
def test_networks_with_no_reference_vector_keep_their_rates_as_integers(arch, settings, tmp_path):
    made = workload(arch, **SMALL | settings)
    made.save_inputs(tmp_path / "inputs.npz")
    inputs, _ = open_dataset(tmp_path / "inputs.npz", made.model.preprocessing).take(range(4))
    assert np.array_equal(inputs, made.inputs)
    result = golden.evaluate(quantize(made.model, inputs), inputs, keep=True)
    names = sorted(made.firing_rates.keys() & result.tensors.keys())  # twin layers are merged
    assert len(names) >= len(made.firing_rates) - 1
    rates = tunable({name: result.tensors[name].mean() for name in names})
    assert rates == pytest.approx(tunable({n: made.firing_rates[n] for n in names}), abs=0.05)


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"firing_rate": 20}, "between 0 and 1"), ({"image_size": 8000}, "image size")],
)
def test_impossible_workloads_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        workload("maxformer_cifar", **settings)
