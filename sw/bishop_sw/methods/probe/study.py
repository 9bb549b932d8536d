"""One probe from start to end: training, the controls, and the audit of its routes."""

from dataclasses import dataclass, field
from functools import partial
from math import prod
from numbers import Integral

import numpy as np
import torch
from numpy.typing import NDArray

from bishop_hw.errors import InputError
from bishop_hw.reprs import one_line
from bishop_sw.graph.nodes import Pair
from bishop_sw.methods.probe import poolings
from bishop_sw.methods.probe.fitting import Labelled, Recipe, fit
from bishop_sw.methods.probe.routes import USUAL_LENGTH, Audit, Routes, audit, fair_routes
from bishop_sw.methods.probe.tokens import Tokens


@dataclass(frozen=True)
class Scorer:
    """A probe's learned score: the dot product of `weights` and a token."""

    weights: tuple[float, ...] = field(repr=False)
    block: str | None = None
    """The block whose selector can rank by it."""
    model: str | None = None
    """The fingerprint of the model that made the tokens."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Probe:
    """Every figure is of the test samples."""

    accuracy: float
    """From 0 to 1."""
    ersi: float
    compactness: float
    controls: dict[str, float]
    """The accuracy of each."""
    uncert: Audit | None
    """The ERSI and compactness of Uncert's best tokens, if the model can be pruned."""
    samples: int
    """That it was trained on."""
    test_samples: int
    grid: Pair
    routes: Routes = field(repr=False)
    scorer: Scorer

    __repr__ = one_line


def route_length(wanted: int | None, grid: Pair) -> int:
    if wanted is None:
        return min(USUAL_LENGTH, prod(grid) // 2)
    if not (isinstance(wanted, Integral) and 2 <= wanted <= prod(grid)):
        raise InputError(f"The route's length is {wanted}. Give 2 to {prod(grid)} tokens.")
    return int(wanted)


def study(train: Tokens, test: Tokens, recipe: Recipe, route: int, controls: bool) -> Probe:
    _, count, channels = train.values.shape
    data = _labelled(train.values, train), _labelled(test.values, test)
    network, accuracy = fit("the probe", partial(poolings.Routed, channels), *data, recipe)
    weights = network.get_parameter("0.scorer.weight").detach().numpy()[0]
    ranked = partial(fair_routes, length=route, seed=recipe.seed)
    # Summed token by token, so that equal tokens tie.
    routes = ranked(np.stack([(sample * weights).sum(1) for sample in test.values]))

    others = poolings.controls(count, channels, route) if controls else {}
    accuracies = {name: fit(name, make, *data, recipe)[1] for name, make in others.items()}
    if controls and train.cls is not None and test.cls is not None:
        alone = _labelled(train.cls[:, None], train), _labelled(test.cls[:, None], test)
        accuracies["cls"] = fit("cls", poolings.Average, *alone, recipe)[1]

    audited = partial(audit, grid=test.grid, seed=recipe.seed)
    return Probe(
        accuracy=accuracy,
        **vars(audited(routes)),
        controls=accuracies,
        uncert=None if test.uncert is None else audited(ranked(test.uncert)),
        samples=len(train),
        test_samples=len(test),
        grid=test.grid,
        routes=routes,
        scorer=Scorer(tuple(weights.tolist())),
    )


def _labelled(values: NDArray[np.float32], tokens: Tokens) -> Labelled:
    return torch.from_numpy(values), torch.from_numpy(tokens.labels)
