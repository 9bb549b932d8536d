"""Routing, the decoder and the measures of a route, each against a plain reading of its formula."""

from itertools import combinations
from math import dist, exp, inf, log, log2

import numpy as np
import pytest
import torch

from bishop_sw.methods.probe import poolings
from bishop_sw.methods.probe.decoder import STATES, DiagonalS4
from bishop_sw.methods.probe.routes import compactness, ersi, routes_of
from bishop_sw.methods.probe.routing import soft_order

GRID = (8, 10)
PLACES = np.argwhere(np.ones(GRID))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def log_domain_sinkhorn(scores):
    z = (scores - scores.mean(1, keepdim=True)) / (scores.std(1, keepdim=True) + 1e-6)
    count = scores.shape[1]
    logs = -((z[..., None] - torch.arange(count).double() / (count - 1)) ** 2) / 0.1
    for _ in range(20):
        logs = logs - logs.logsumexp(2, keepdim=True)
        logs = logs - logs.logsumexp(1, keepdim=True)
    return logs.exp()


@pytest.mark.parametrize("count", [4, 49, 256])
def test_routing_and_its_gradient_are_those_of_the_log_domain(count):
    scores, gradient = torch.randn(5, count), torch.randn(5, count, count)
    scores[1, 0], scores[2, 0], scores[3] = 1000, -1000, torch.arange(count) % 2
    ours, theirs = scores.clone().requires_grad_(), scores.double().requires_grad_()
    order, wanted = soft_order(ours), log_domain_sinkhorn(theirs)
    assert (order - wanted).abs().max() < 1e-5
    order.backward(gradient), wanted.backward(gradient.double())
    assert ((ours.grad - theirs.grad).norm(dim=1) < 1e-4 * theirs.grad.norm(dim=1)).all()


def test_high_scores_go_late():
    scores = torch.randn(3, 16)
    mean_position = soft_order(scores) @ torch.arange(16.0)
    assert mean_position.argsort(1).equal(scores.argsort(1))


def test_equal_scores_give_no_order_and_a_finite_gradient():
    scores = torch.zeros(2, 9, requires_grad=True)
    order = soft_order(scores)
    order.backward(torch.randn_like(order))
    assert torch.allclose(order, torch.tensor(1 / 9)) and scores.grad.isfinite().all()


def test_the_decoder_starts_as_published():
    a, b = DiagonalS4(1).discretised()
    n, step = torch.arange(STATES), log(1.0505)
    assert torch.allclose(a.real, (2 - step * (n + 1)) / (2 + step * (n + 1)), atol=1e-6)
    assert torch.allclose(b.real, 2 * step * (2 * n + 1).sqrt() / (2 + step * (n + 1)))


@pytest.mark.parametrize("change", [0, 0.5])
def test_the_convolution_equals_the_recurrence_at_every_position(change):
    decoder = DiagonalS4(6)
    with torch.no_grad():
        for parameter in decoder.parameters():
            parameter += change * torch.randn_like(parameter)
    u = torch.randn(3, 70, 6)
    a, b = (each.cdouble() for each in decoder.discretised())
    c, state = torch.view_as_complex(decoder.c), 0
    for position in range(70):
        state = a * state + b * u[:, position, :, None]
        wanted = (c * state).sum(2).real + decoder.skip * u[:, position]
        assert torch.allclose(decoder(u[:, : position + 1]).double(), wanted, atol=1e-5)


def test_only_the_fixed_orders_know_where_a_token_is():
    x = torch.randn(2, 16, 4)
    makers = poolings.controls(16, 4, 5) | {"probe": lambda: poolings.Routed(4)}
    modules = {name: make() for name, make in makers.items()}
    moved = {name for name, m in modules.items() if not m(x).allclose(m(x.flip(1)), atol=1e-5)}
    assert moved == {"raster", "fixed_random", "fresh_random"}
    assert {name for name, m in modules.items() if not m(x).equal(m(x))} == {"fresh_random"}
    assert modules["raster"](x).allclose(modules["raster"].decoder(x))


def test_top_k_pooling_reads_only_the_best_tokens():
    pooling, x = poolings.Attending(4, 3), torch.randn(1, 16, 4)
    best = pooling.scorer(x)[0, :, 0].topk(3).indices
    assert pooling(x).allclose(pooling(x[:, best]))


def made_up_routes(pull, *, wanders=True, count=512):
    """The best 20 of noise, less `pull` times the distance to a centre."""
    random = np.random.default_rng(0)
    centres = PLACES[random.integers(len(PLACES), size=count) * wanders]
    distances = np.linalg.norm(PLACES - centres[:, None], axis=2)
    return routes_of(random.gumbel(size=distances.shape) - pull * distances, 20)


def test_random_routes_score_about_zero_and_clusters_clearly_more():
    chance, loose, tight = (made_up_routes(pull) for pull in (0, 0.7, 3))
    assert abs(ersi(chance, GRID)) < 0.005 and compactness(chance, GRID) == pytest.approx(1, 0.01)
    assert 0.1 < ersi(loose, GRID) < 1 < ersi(tight, GRID)
    assert compactness(tight, GRID) < compactness(loose, GRID) < 0.8


def test_a_place_that_is_always_popular_is_compact_but_gains_little_ersi():
    routes = made_up_routes(0.4, wanders=False)
    assert compactness(routes, GRID) < 0.9 and ersi(routes, GRID) < 0.02


def test_the_measures_follow_their_definitions():
    routes = made_up_routes(1, count=8)[:, :5]
    fitting, testing = np.split(np.random.default_rng(0).permutation(routes), 2)
    prior = [1 + int((fitting == place).sum()) for place in range(len(PLACES))]

    def bits(routes, sigma):
        total = 0
        for route in routes:
            for step, chosen in enumerate(route):
                weights = {}
                for place in set(range(len(PLACES))) - set(route[:step]):
                    d = min((dist(PLACES[place], PLACES[p]) for p in route[:step]), default=0)
                    weights[place] = prior[place] * exp(-(d**2) / (2 * sigma**2))
                total += log2(weights[chosen] / sum(weights.values()))
        return total / routes.size

    sigma = max((0.5, 0.75, 1, 1.5, 2, 3, 4, 6, 8, 12, 1e6), key=lambda s: bits(fitting, s))
    assert ersi(routes, GRID) == pytest.approx(bits(testing, sigma) - bits(testing, inf))

    def spread(places):
        return np.mean([dist(*pair) for pair in combinations(places, 2)])

    wanted = np.mean([spread(PLACES[route]) for route in routes]) / spread(PLACES)
    assert compactness(routes, GRID) == pytest.approx(wanted)


def test_a_route_descends_and_the_earlier_token_wins_a_tie():
    assert routes_of(np.array([[1, 7, -32768, 7, 9]], np.int16), 4).tolist() == [[4, 1, 3, 0]]
