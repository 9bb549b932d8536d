from itertools import product
from math import comb

import pytest

from bishop.intervals import paired, wilson


@pytest.mark.parametrize(
    ("right", "samples", "published"),
    [(81, 263, (0.2553, 0.3662)), (15, 148, (0.0624, 0.1605)), (0, 20, (0, 0.1611))],
)
def test_the_examples_of_newcombe_1998(right, samples, published):
    assert wilson(right, samples) == pytest.approx(published, abs=5e-5)


def test_the_paired_example_of_fagerland_2014():
    assert paired(1, 7, 21) == pytest.approx((-0.517, -0.026), abs=5e-4)


@pytest.mark.parametrize("samples", [1, 2, 7])
def test_every_interval_holds_its_own_figure(samples):
    for gained, lost in product(range(samples + 1), repeat=2):
        low, high = wilson(gained, samples)
        assert 0 <= low <= gained / samples <= high <= 1 and low < high
        if gained + lost <= samples:
            low, high = paired(gained, lost, samples)
            assert -1 <= low <= (gained - lost) / samples <= high <= 1 and low < high


@pytest.mark.parametrize(("gains", "losses"), [(0.1, 0.1), (0.2, 0.05), (0.02, 0.3)])
def test_paired_intervals_hold_the_truth_95_times_in_100(gains, losses):
    samples, covered = 60, 0
    for gained in range(samples + 1):
        for lost in range(samples + 1 - gained):
            low, high = paired(gained, lost, samples)
            ways = comb(samples, gained) * comb(samples - gained, lost)
            alike = (1 - gains - losses) ** (samples - gained - lost)
            covered += (low <= gains - losses <= high) * ways * gains**gained * losses**lost * alike
    assert covered == pytest.approx(0.95, abs=0.015)
