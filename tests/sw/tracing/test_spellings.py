"""Other spellings of the hardware's operations, and compounds that are built from them."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from bishop_hw.errors import InputError
from bishop_sw.graph.golden import evaluate
from bishop_sw.models import LIF, Model, RepeatSteps
from bishop_sw.quantize import quantize
from own_networks import (
    COMPOUNDS,
    FINE,
    IMAGES,
    PIXELS,
    Around,
    T,
    assert_same_logits,
    heads,
    tokens,
)

WEIGHTS = torch.randn(24, 24, generator=torch.Generator().manual_seed(0)) / 2


def by_step(x):
    return x.unflatten(0, (T, -1))


def by_einsum(m, x):
    q, k, v = (tokens(f(x)).unflatten(2, (2, 4)) for f in (m.a, m.b, m.c))
    scores = torch.einsum("bnhd,bmhd->bhnm", q, k) / 8
    return m.out(torch.einsum("bhnm,bmhd->bnhd", scores, v))


def by_bmm(m, x):
    q, k, v = (heads(f(x)).flatten(0, 1) for f in (m.a, m.b, m.c))
    scores = torch.bmm(q, k.mT).view(len(x), 2, 24, 24) * torch.tensor([0.125, 0.031]).view(2, 1, 1)
    return m.out(torch.bmm(scores.flatten(0, 1), v).view(len(x), -1))


def patches(m, x):
    cut = m.a(x).view(-1, 8, 3, 2, 2, 2)[:, :6].permute(0, 2, 4, 3, 5, 1)
    return m.out(cut.flatten(3) @ WEIGHTS)


def total_in_place(m, x):
    total = torch.zeros(len(x) // T, 8, 6, 4)
    for step in by_step(m.a(x)):
        total += step
    return m.steps(total)


def record_by_copy(m, x):
    record = torch.zeros_like(by_step(x))
    record[0] += by_step(m.a(x))[0]
    for step in range(1, T):
        record[step].copy_(by_step(m.a(x))[step])
    return record.flatten(0, 1)


def changed_in_parts(m, x):
    y = m.a(x).clone()
    alias = y.flatten(2)
    y[:, 2:5].add_(m.b(x)[:, 5:])
    y[:, :1] = 0
    return m.out(m.pointwise(alias))


def masked_in_place(m, x):
    y = m.a(x).clone()
    y[m.c(x) > 0] = 0
    return y


def straight_through(m, x):
    soft, y = x.sigmoid(), 4 * x
    return ((x > 0.2).float() - soft).detach() + soft + ((y.round() - y).detach() + y).clamp(0, 2)


def by_broadcasting(m, x):
    q, k, v = (heads(f(x)) for f in (m.a, m.b, m.c))
    return m.out(F.relu((q.unsqueeze(3) * k.unsqueeze(2)).sum(-1)) @ v / 8)


SPELLINGS = {
    "a total in place": total_in_place,
    "a record by copy_": record_by_copy,
    "writes to parts and aliases": changed_in_parts,
    "assignment by a mask": masked_in_place,
    "straight-through estimators": straight_through,
    "attention by broadcasting": by_broadcasting,
    "weights by broadcasting": lambda m, x: (tokens(m.a(x))[:, :, None] * m.linear.weight).mean(-1),
    "a weighted mean of tokens": lambda m, x: (m.a(x) * m.position).sum((2, 3)),
    "a weighted mean of steps": lambda m, x: m.steps(
        by_step(m.a(x)).movedim(0, -1) @ WEIGHTS[0, :T]
    ),
    "a fixed mask": lambda m, x: torch.where(m.position > 0, m.a(x), m.c(x)),
    "xor with a code": lambda m, x: (m.c(x).bool() ^ (m.position > 0)).float(),
    "a transposed map": lambda m, x: m.dilated(m.a(x).mT),
    "a crop by padding": lambda m, x: m.normed(F.pad(m.a(x), (-1, 1, -1, -1))),
    "ceil_mode on spikes": lambda m, x: F.max_pool2d(m.c(x - 0.4), 3, 2, ceil_mode=True),
    "maps of two sizes": lambda m, x: torch.cat(
        [F.interpolate(m.a(x), (3, 2), mode="area").flatten(1), m.c(x).mean((2, 3))], 1
    ),
    "batch_norm of a flat map": lambda m, x: F.batch_norm(
        F.lp_pool2d(m.a(x), 1, (6, 2)).flatten(1), WEIGHTS[0, :16], WEIGHTS[1, :16].exp()
    ),
    "minima": lambda m, x: x.amin(2) + m.a(x + 1).prod(2),
    "einsum": by_einsum,
    "einsum of three": lambda m, x: m.out(
        torch.einsum("...nd,...md,...me->...ne", heads(m.a(x)), heads(m.b(x)), heads(m.c(x))) / 8
    ),
    "einsum with weights": lambda m, x: m.out(torch.einsum("oc,bchw->bohw", m.linear.weight, x)),
    "weights for each head": lambda m, x: m.out(heads(m.a(x)) @ WEIGHTS[:8, :4].view(2, 4, 4)),
    "weights on the left": lambda m, x: m.out(m.linear.weight @ m.a(x).flatten(2)),
    "weights over tokens": lambda m, x: m.out(m.a(x).flatten(2) @ WEIGHTS),
    "tensordot": lambda m, x: m.out(torch.tensordot(m.a(x), m.linear.weight, ([1], [1]))),
    "addmm": lambda m, x: m.out(
        torch.addmm(m.linear.bias, tokens(m.a(x)).flatten(0, 1), m.linear.weight).view(len(x), -1)
    ),
    "bmm and a scale for each head": by_bmm,
    "interleaved heads": lambda m, x: m.out(
        (q := tokens(m.a(x)).unflatten(2, (4, 2)).permute(0, 3, 1, 2)) @ q.mT @ q / 16
    ),
    "patches": patches,
    "unfold": lambda m, x: m.out(F.unfold(m.a(x)[:, :2], 3, padding=1).mT @ WEIGHTS[:18, :5]),
    "pixel_unshuffle": lambda m, x: m.out(m.normed(F.pixel_unshuffle(m.a(x)[:, :2], 2))),
    "channel shuffle": lambda m, x: m.out(m.normed(F.channel_shuffle(m.a(x), 2))),
    "strided shortcut": lambda m, x: m.out(
        F.pad(m.a(x)[:, :4, ::2, ::2], (0, 0, 0, 0, 2, 2)) + m.normed(m.a(x))
    ),
    "one token": lambda m, x: m.linear(tokens(m.a(x))[:, 5]),
    "mean of a part": lambda m, x: m.a(x)[:, :, :3].mean((2, 3)),
    "sum of a stack": lambda m, x: torch.stack([m.a(x), x]).sum(0),
    "even kernel": lambda m, x: m.out(
        F.conv2d(m.a(x), WEIGHTS[:8, :16].view(8, 8, 2, 1), padding="same")
    ),
    "conv1d over tokens": lambda m, x: m.out(
        F.conv1d(m.a(x).flatten(2), WEIGHTS[:8].view(8, 8, 3), padding=1)
    ),
    "causal conv1d": lambda m, x: m.out(
        F.conv1d(F.pad(m.a(x).mean(2), (2, 0)), WEIGHTS[:8].view(8, 8, 3))
    ),
    "conv3d": lambda m, x: m.out(
        F.conv3d(by_step(m.a(x)).movedim(0, 2), m.normed.weight[:, :, None], padding=(0, 1, 1))
        .movedim(2, 0)
        .flatten(0, 1)
    ),
    "max_pool3d": lambda m, x: F.max_pool3d(m.c(x), (1, 3, 3), 1, (0, 1, 1)),
    "avg_pool3d": lambda m, x: F.avg_pool3d(x, (1, 2, 2)),
    "max_pool1d": lambda m, x: F.max_pool1d(m.a(x).mean(2), 2),
    "adaptive_max_pool1d": lambda m, x: F.adaptive_max_pool1d(x.flatten(2), 1),
    "max over an axis": lambda m, x: x.max(dim=2).values + torch.max(x, 2)[0],
    "any channel": lambda m, x: m.c(x).bool().any(1).float(),
    "or": lambda m, x: (m.c(x).bool() | m.a(-x).bool()).float(),
    "or by maximum": lambda m, x: torch.maximum(m.c(x), m.a(-x)),
    "or by clamp": lambda m, x: (m.c(x) + m.a(x)).clamp(max=1),
    "or by arithmetic": lambda m, x: m.normed(m.c(x) + m.a(x) - m.c(x) * m.a(x)),
    "xor": lambda m, x: (m.a(x) != m.c(x)).to(x) + (m.a(x) - m.b(x)).abs(),
    "where": lambda m, x: torch.where(m.c(x) > 0, 0.0, m.a(x)),
    "masked_fill": lambda m, x: m.a(x).masked_fill(m.c(x) == 0, 0),
    "relu and powers of spikes": lambda m, x: F.relu(m.a(x)) ** 2,
    "comparison": lambda m, x: (x < m.bn.running_mean.view(8, 1, 1)).float(),
    "floor": lambda m, x: torch.floor((4 * x).clamp(-1, 2) + 0.5),
    "some steps": lambda m, x: m.steps(by_step(m.a(x))[1:].mean(0)),
}


@pytest.mark.parametrize("case", SPELLINGS | COMPOUNDS)
def test_it_compiles_to_the_same_logits(case):
    assert_same_logits(Model(Around((SPELLINGS | COMPOUNDS)[case]), None, IMAGES))


RESULTS = {
    "tuple": (lambda y: (y.mean(0), None), lambda y: y.mean(0)),
    "dict": (
        lambda y: {"loss": y.sum(), "hidden": y[..., :2], "logits": y.sum(0)},
        lambda y: y.sum(0),
    ),
    "steps first": (lambda y: y, lambda y: y.mean(0)),
    "samples first": (lambda y: y.transpose(0, 1), lambda y: y.mean(0)),
    "merged steps": (lambda y: y.flatten(0, 1), lambda y: y.mean(0)),
    "list of steps": (list, lambda y: y.mean(0)),
    "last step": (lambda y: y[-1], lambda y: y[-1]),
    "softmax and log": (lambda y: y.mean(0).softmax(-1).log(), lambda y: y.mean(0)),
    "label": (lambda y: y.mean(0).argmax(1), lambda y: y.mean(0)),
    "label by max": (lambda y: y.mean(0).max(1)[1], lambda y: y.mean(0)),
    "top three": (lambda y: y.mean(0).softmax(1).topk(3).indices, lambda y: y.mean(0)),
    "percentages": (lambda y: 100 * y.mean(0).softmax(1), lambda y: y.mean(0)),
    "unit length": (lambda y: F.normalize(y.mean(0)), lambda y: y.mean(0)),
    "softmax by hand": (
        lambda y: (e := ((z := y.mean(0)) - z.amax(1, True)).exp()) / e.sum(1, True),
        lambda y: y.mean(0),
    ),
    "some classes": (lambda y: y.mean(0)[:, [3, 0]], lambda y: y.mean(0)[:, [3, 0]]),
}


class Returning(nn.Sequential):
    def __init__(self, finish):
        torch.manual_seed(0)
        super().__init__(RepeatSteps(T), nn.Flatten(), LIF(T, threshold=0.61), nn.Linear(48, 5))
        self.finish = finish

    def forward(self, x):
        return self.finish(by_step(super().forward(x)))


@pytest.mark.parametrize("case", RESULTS)
def test_the_logits_are_found_in_the_result(case):
    given, meant = RESULTS[case]
    graph = quantize(Model(Returning(given), None, IMAGES), PIXELS, FINE)
    wanted = Returning(meant)(IMAGES.normalise(PIXELS)).detach().numpy()
    assert evaluate(graph, PIXELS).logits * graph.logit_scale == pytest.approx(wanted, abs=1e-3)


@pytest.mark.parametrize(
    "finish",
    [
        lambda y: y.softmax(-1).mean(0),
        lambda y: y.mean(0).softmax(0),
        lambda y: -y.mean(0).softmax(1),
        lambda y: y.mean(0).softmax(1) * -2,
        lambda y: y.mean(0).softmax(1) + torch.arange(5),
        lambda y: 1 - y.mean(0).softmax(1),
        lambda y: 1 / y.mean(0).softmax(1),
    ],
)
def test_a_softmax_that_can_change_the_label_is_refused(finish):
    with pytest.raises(InputError, match="softmax is not supported"):
        quantize(Model(Returning(finish), None, IMAGES), PIXELS)
