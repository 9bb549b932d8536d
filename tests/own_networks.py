"""A small network around any body, and its comparison with its integer graph."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from bishop_sw.data import Preprocessing
from bishop_sw.graph.golden import evaluate
from bishop_sw.graph.nodes import Precision
from bishop_sw.models import LIF, MeanSteps, RepeatSteps
from bishop_sw.quantize import quantize

T = 3
FINE = Precision(
    weight_bits=17,
    stream_bits=24,
    membrane_bits=26,
    bias_bits=26,
    multiplier_bits=20,
    shifts=tuple(range(0, 40, 2)),
)
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 2, 6, 4), np.uint8)
IMAGES = Preprocessing(kind="image", channels=2, height=6, width=4, mean=(0.4,), std=(0.25,))


class Around(nn.Module):
    """A stem of 8 x 6 x 4, the `body` under test, and a head over whatever that leaves."""

    def __init__(self, body):
        super().__init__()
        torch.manual_seed(0)
        self.body = body
        self.steps, self.mean = RepeatSteps(T), MeanSteps(T)
        self.stem = nn.Conv2d(2, 8, 3, padding=1)
        self.a, self.b, self.c = (LIF(T, threshold=threshold) for threshold in (0.125, 0.25, 0.375))
        self.out = LIF(T, threshold=0.3)
        self.linear = nn.Linear(8, 8)
        self.pointwise = nn.Conv1d(8, 8, 1)
        self.dilated = nn.Conv2d(8, 6, (3, 1), padding="same", dilation=2, groups=2)
        self.mirrored = nn.Conv2d(8, 8, 3, padding=1, padding_mode="reflect")
        self.normed = nn.utils.parametrizations.weight_norm(nn.Conv2d(8, 8, 3, 2, 1))
        self.fused = nn.Conv2d(8, 24, 1)
        self.bn = nn.BatchNorm2d(8)
        self.bn1d = nn.BatchNorm1d(8)
        self.unused_norm = nn.LayerNorm(4)
        self.act = nn.GELU()
        self.position = nn.Parameter(torch.randn(8, 6, 4))
        for norm in (self.bn, self.bn1d):
            norm.weight.data.normal_()
            norm.running_mean.normal_(0, 0.2)
        self.head = torch.randn(5, 8 * 6 * 4)

    def forward(self, x):
        features = self.mean(self.body(self, self.stem(self.steps(x)))).flatten(1)
        return F.linear(features, self.head[:, : features.shape[1]])


def tokens(x):
    return x.flatten(2).transpose(1, 2)


def heads(x):
    return tokens(x).reshape(len(x), -1, 2, 4).permute(0, 2, 1, 3)


def assert_same_logits(model, x=PIXELS):
    graph = quantize(model, x, FINE)
    with torch.no_grad():
        wanted = model.network.eval()(model.preprocessing.normalise(x)).numpy()
    assert np.ptp(wanted, axis=0).min() > 0, "the samples give equal logits"
    got = evaluate(graph, x).logits * graph.logit_scale
    np.testing.assert_allclose(got, wanted, atol=1e-3 * float(np.abs(wanted).max()))


def filled_border(m, x):
    y, fill = F.pad(m.bn(m.a(x)), (1, 1, 1, 1)), m.bn.weight.view(1, 8, 1, 1)
    y[:, :, :1] = y[:, :, -1:] = y[..., :1] = y[..., -1:] = fill
    return m.out(F.conv2d(y, m.normed.weight))


def each_step(m, x, values):
    return x.unflatten(0, (T, -1)), torch.tensor(values).view(T, 1, 1, 1, 1)


def scale_for_each_step(m, x):
    y, gains = each_step(m, m.normed(m.a(x)), [2.0, -0.5, 1.0])
    return m.out((y * gains).flatten(0, 1))


def code_for_each_step(m, x):
    y, gains = each_step(m, x, [0.2, -0.5, 0.0])
    return m.out((y + gains * m.position).flatten(0, 1))


def levels(x, top=4):
    return x.clamp(0, top).round() / top


def spiking_map(m, x):
    scores = m.out(heads(m.a(x)) @ heads(m.b(x)).mT / 4)
    return scores @ heads(m.c(x))


def real_keys_and_values(m, x):
    s = m.a(x)
    k, v = m.normed(s).flatten(2).unflatten(1, (2, 4)).chunk(2, 2)
    scores = m.out(
        k.mT @ s[:, :4].flatten(2).unflatten(1, (2, 2)) * torch.tensor([2.0, 3.0]).view(2, 1, 1)
    )
    return v @ scores


COMPOUNDS = {
    "iand": lambda m, x: m.a(x) * (1 - m.c(x)),
    "gate for each channel": lambda m, x: m.a(x) * m.out(m.c(x).sum((2, 3), keepdim=True) / 16),
    "gate on a sum": lambda m, x: (m.a(x) + m.b(x)) * m.out(x),
    "mean added to each token": lambda m, x: m.out(x + x.mean(2, keepdim=True)),
    "position embedding": lambda m, x: m.out(x + m.position / 4),
    "position code": lambda m, x: m.out(
        m.normed(
            torch.cat([m.a(x)[:, 3:], (m.position[:3] > 0).to(x).expand(len(x), -1, -1, -1)], 1)
        )
    ),
    "code for each step": code_for_each_step,
    "scale for each step": scale_for_each_step,
    "filled border": filled_border,
    "padding with a value": lambda m, x: F.max_pool2d(F.pad(x, (0, 2, 1, 1), value=0.1), 2),
    "pool over tokens and channels": lambda m, x: F.max_pool2d(heads(m.c(x - 0.5)), 3, 1, 1),
    "levels": lambda m, x: levels(4 * m.normed(levels(4 * x))),
    "attention of levels": lambda m, x: (
        heads(levels(3 * x, 2)) @ heads(m.b(x)).mT @ heads(levels(-3 * x))
    ),
    "wide values": lambda m, x: heads(m.a(x))[..., :3] @ heads(m.b(x))[..., :3].mT @ heads(m.c(x)),
    "fewer keys": lambda m, x: (
        heads(m.a(x)) @ heads(F.max_pool2d(m.b(x), 2)).mT @ heads(F.max_pool2d(m.c(x), 2))
    ),
    "fewer queries": lambda m, x: heads(F.max_pool2d(m.a(x), 2)) @ heads(m.b(x)).mT @ heads(m.c(x)),
    "neurons on the map": spiking_map,
}
"""Bodies for which the hardware has no unit of their own."""
