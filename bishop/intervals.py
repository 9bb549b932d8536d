"""95% confidence intervals of accuracies. They cover the choice of samples, not of a seed."""

from math import sqrt
from statistics import NormalDist

Interval = tuple[float, float]

_Z = NormalDist().inv_cdf(0.975)
_HALVINGS = 50


def wilson(right: int, samples: int) -> Interval:
    """Wilson's score interval (1927), which stays sound near 0 and 1 and for few samples."""

    def low(count: int) -> float:
        spread = _Z * sqrt(_Z**2 + 4 * count * (samples - count) / samples)
        return (2 * count + _Z**2 - spread) / (2 * (samples + _Z**2)) if count else 0.0

    return low(right), 1 - low(samples - right)


def paired(gained: int, lost: int, samples: int) -> Interval:
    """Tango's score interval (1998) of one accuracy less another, on the same samples.

    Only the first is right on the samples `gained`, and only the other on those `lost`. The rest
    cancel, so this is narrower than either's own interval when the two mostly agree.
    """
    return -_upper_limit(lost, gained, samples), _upper_limit(gained, lost, samples)


def _upper_limit(gained: int, lost: int, samples: int) -> float:
    """The greatest difference that the score test does not reject."""
    low, high = (gained - lost) / samples, 1.0
    for _ in range(_HALVINGS):
        difference = (low + high) / 2
        # The likeliest share of lost samples, given that difference, solves a quadratic.
        b = (2 * samples - gained + lost) * difference - gained - lost
        c = -lost * difference * (1 - difference)
        share = (sqrt(max(b**2 - 8 * samples * c, 0)) - b) / (4 * samples)
        variance = samples * (2 * share + difference * (1 - difference))
        if (gained - lost - samples * difference) ** 2 > _Z**2 * variance:
            high = difference
        else:
            low = difference
    return low
