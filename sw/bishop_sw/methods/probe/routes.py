"""Whether routes keep together on the grid. A route is the places of the best tokens, in order."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bishop_sw.graph.nodes import Pair

Routes = NDArray[np.int64]
"""Samples x places, which count along the grid's rows."""

USUAL_LENGTH = 20
_MOST_ROUTES = 512
_SIGMAS = (0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 1e6)


@dataclass(frozen=True)
class Audit:
    ersi: float
    compactness: float


def audit(routes: Routes, grid: Pair, seed: int = 0) -> Audit:
    return Audit(ersi(routes, grid, seed), compactness(routes, grid))


def routes_of(scores: NDArray[np.number], length: int) -> Routes:
    """From samples x tokens. Of equal scores the earlier token leads, as in the token selector."""
    return np.argsort(-scores.astype(np.float64), axis=1, kind="stable")[:, :length]


def fair_routes(scores: NDArray[np.number], length: int, seed: int = 0) -> Routes:
    """Equal scores come in random order, since the grid's own would pass for clustering."""
    lots = np.random.default_rng(seed).random(scores.shape)
    return np.lexsort((lots, -scores.astype(np.float64)))[:, :length]


def ersi(routes: Routes, grid: Pair, seed: int = 0) -> float:
    """The bits a token that nearness to the route so far predicts, beyond the popular places."""
    drawn = np.random.default_rng(seed).permutation(routes)[:_MOST_ROUTES]
    fitting, testing = np.array_split(drawn, 2)
    log_prior = np.log1p(np.bincount(fitting.ravel(), minlength=grid[0] * grid[1]))
    squares = _squared_distances(grid)

    def likelihood(routes: Routes, sigma: float) -> float:
        """In nats a token. An infinite `sigma` gives the null model."""
        nearest = np.minimum.accumulate(squares[routes[:, :-1]], axis=1)
        pull = np.where(nearest > 0, -nearest / (2 * sigma**2), -np.inf)  # none is drawn twice
        logs = log_prior + np.pad(pull, ((0, 0), (1, 0), (0, 0)))
        logs -= logs.max(2, keepdims=True)
        chosen = np.take_along_axis(logs, routes[..., None], 2)[..., 0]
        return float((chosen - np.log(np.exp(logs).sum(2))).mean())

    sigma = max(_SIGMAS, key=lambda sigma: likelihood(fitting, sigma))
    return float((likelihood(testing, sigma) - likelihood(testing, np.inf)) / np.log(2))


def compactness(routes: Routes, grid: Pair) -> float:
    """The mean distance between two places of a route, over that between any two places."""
    distances = np.sqrt(_squared_distances(grid))
    first, second = np.triu_indices(routes.shape[1], 1)
    within = np.mean([distances[route[first], route[second]].mean() for route in routes])
    return float(within / distances[distances > 0].mean())


def _squared_distances(grid: Pair) -> NDArray[np.int64]:
    places = np.indices(grid).reshape(2, -1, 1)
    return np.square(places - places.mT).sum(0)
