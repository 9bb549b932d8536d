"""ECP thresholds that drop a wanted share of the rows. They need no labels."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bishop_hw.errors import InputError
from bishop_sw.graph.nodes import Pair
from bishop_sw.methods.pruning.choice import choose
from bishop_sw.methods.pruning.trials import Trials
from bishop_sw.models import Model


def thresholds_for(
    model: Model, x: NDArray[np.uint8], share: float, *, device: str | None = None
) -> dict[str, Pair]:
    """For each layer's Q and K, the threshold that comes nearest to dropping `share` of the rows.

    Each layer is measured with those before it pruned, and with the model's bundle and keep ratios.
    """
    if not 0 <= share < 1:
        raise InputError(f"The share of rows to drop is {share}. Give a number from 0 to below 1.")
    pruning = replace(choose(model, ecp=1), ecp={})  # refuses a model without attention
    trials = Trials(model, x, device)
    chosen: dict[str, Pair] = {}
    for path in trials.attention:
        queries, keys = trials.row_histograms(replace(pruning, ecp=chosen), path)
        chosen[path] = nearest_threshold(queries, share), nearest_threshold(keys, share)
    return chosen


def nearest_threshold(histogram: NDArray[np.int64], share: float) -> int:
    """The least of them, given how many rows have each number of active channels."""
    dropped = histogram[:-1].cumsum() / histogram.sum()
    return int(np.abs(dropped - share).argmin()) + 1
