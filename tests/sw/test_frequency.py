"""The frequency analyses, on cases whose answers are known."""

import numpy as np
import pytest
import torch

from benchmarks.frequency import response
from benchmarks.frequency.spectra import neuron_spectra, spectrum
from bishop_sw import embedded
from bishop_sw.models import load_model

FREQUENCIES = np.array([0, 4, 16, 32]) / 64


def test_the_low_pass_has_its_known_gains():
    assert response.low_pass(2, [0, 0.25, 0.5]) == pytest.approx([1, 0.4 - 0.2j, 1 / 3])


@pytest.mark.parametrize("tau", [1, 1.5, 2, 4])
def test_both_neurons_follow_it_within_their_rounding(tau):
    def distance(neurons):
        found = response.membrane_response(neurons, tau, FREQUENCIES)
        return abs(found - response.low_pass(tau, FREQUENCIES)).max()

    assert distance(response.float_neurons(tau)) < 1e-5
    for threshold in 128, 2048:
        assert distance(response.hardware_neurons(tau, threshold)) < 2 * tau / threshold


def test_a_wrong_leak_shows():
    found = response.membrane_response(response.hardware_neurons(3, 2048), 3, FREQUENCIES)
    assert abs(found - response.low_pass(2, FREQUENCIES)).max() > 0.2


def test_a_neuron_without_memory_has_a_flat_firing_response():
    """It fires when Gaussian noise passes the threshold, so the gain is the density there."""
    neurons, density = response.float_neurons(1), 1 / (0.5 * np.sqrt(2 * np.pi))
    assert response.firing_rate(neurons, mean=1) == pytest.approx(0.5, abs=0.01)
    assert response.firing_response(neurons, FREQUENCIES, mean=1) == pytest.approx(density, 0.05)


def test_a_spectrum_finds_stripes_and_ignores_the_mean():
    across = 2 * torch.pi * torch.arange(16).expand(3, 16, 16) / 16
    found = spectrum(5 + torch.cos(2 * across) + 2 * torch.cos(6 * across).mT)
    assert found.frequencies[found.power > 1e-6].tolist() == [2 / 16, 6 / 16]
    assert found.high_share == pytest.approx(4 / 5)
    noise = torch.randn(2000, 7, 12, generator=torch.Generator().manual_seed(0))
    assert spectrum(noise).power == pytest.approx([1, 1, 1], 0.05)


def test_each_neuron_layer_of_a_model_has_spectra():
    with np.load(embedded.TEST_IMAGES) as archive:
        layers = neuron_spectra(load_model(embedded.MODEL), archive["x"][:2].transpose(0, 3, 1, 2))
    first, *_, last = layers.values()
    assert (len(layers), len(first.spikes.power), len(last.spikes.power)) == (25, 14, 3)
    assert 0 < first.inputs.high_share < first.spikes.high_share < 1
