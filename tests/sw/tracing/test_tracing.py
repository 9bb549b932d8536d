"""Networks as their owners write them: what compiles equals the source, and the rest is named."""

import pytest
import torch
from torch.nn import functional as F

from bishop_hw.errors import InputError
from bishop_sw.models import LIF, Model
from bishop_sw.quantize import quantize
from bishop_sw.tracing import trace
from own_networks import IMAGES, PIXELS, Around, T, assert_same_logits, heads, tokens


def in_place(m, x):
    y = m.a(x).clone()
    y += x
    y *= 0.5
    return m.out(y)


def logs_statistics(m, x):
    m.activity = m.a(x).square().mean()
    return m.a(x)


def fused_projection(m, x):
    q, k, v = m.fused(m.a(x)).chunk(3, 1)
    return m.out(heads(m.a(q)) @ heads(m.b(k + 0.3)).mT @ heads(m.c(v + 0.5)) / 8)


def fused_spikes(m, x):
    q, k, v = tokens(m.a(m.fused(x))).unflatten(2, (3, 2, 4)).permute(2, 0, 3, 1, 4)
    return m.out(q @ k.mT @ v / 8)


EXPRESSIBLE = {
    "linear on tokens": lambda m, x: m.out(m.bn1d(m.linear(tokens(m.a(x))).mT)),
    "conv1d on tokens": lambda m, x: m.out(m.pointwise(m.a(x).flatten(2)).view_as(x)),
    "weights by matmul": lambda m, x: m.out(tokens(m.a(x)) @ m.linear.weight),
    "dilation and groups": lambda m, x: m.out(m.dilated(m.a(x))),
    "parametrized weights": lambda m, x: m.out(m.normed(m.a(x))),
    "conv on the stream": lambda m, x: m.out(m.normed(x)),
    "batch norm before a padded conv": lambda m, x: m.out(m.normed(m.bn(m.a(x)))),
    "batch norm after a max-pool": lambda m, x: m.out(m.bn(F.max_pool2d(x, 2))),
    "batch norm after an addition": lambda m, x: m.out(m.bn(x + m.a(x))),
    "neuron on a sum of spikes": lambda m, x: m.out(m.a(x) + m.b(x)),
    "average pool": lambda m, x: m.out(F.avg_pool2d(m.a(x), 3, 1, 1) - m.a(x)),
    "adaptive pools": lambda m, x: F.adaptive_avg_pool2d(
        F.adaptive_max_pool2d(m.c(x), (3, None)), 1
    ),
    "mean by axis": lambda m, x: m.a(x).mean(-1).mean(dim=-1),
    "maximum over tokens": lambda m, x: m.out(tokens(x).amax(1) / 4),
    "constants per channel": lambda m, x: m.out(1 - x * m.bn.weight.view(8, 1, 1) / 3),
    "dropout": lambda m, x: F.dropout(m.a(x), 0.5, m.training).contiguous().float(),
    "scores first": lambda m, x: m.out(
        (heads(m.a(x)) @ heads(m.b(x)).transpose(-2, -1) * 0.07) @ heads(m.c(x))
    ),
    "scaled queries": lambda m, x: m.out((heads(m.a(x)) / 16) @ (heads(m.b(x)).mT @ heads(m.c(x)))),
    "transposed scores": lambda m, x: m.out(
        (heads(m.b(x)) @ heads(m.a(x)).mT).mT @ heads(m.c(x)) / 16
    ),
    "token gate": lambda m, x: m.out(heads(m.b(x)).sum(-1, keepdim=True) / 2) * heads(m.a(x)),
    "and of spikes": lambda m, x: m.a(x) * m.out(x + 0.5),
    "fused projection": fused_projection,
    "fused spikes": fused_spikes,
    "slice of a sum": lambda m, x: m.out((x + m.a(x))[:, 2:5]),
    "concatenation": lambda m, x: m.out(
        m.normed(torch.cat([m.a(x)[:, :3], (x + m.b(x))[:, 3:]], dim=1))
    ),
    "zero padding": lambda m, x: m.out(F.max_pool2d(F.pad(x, (2, 2, 1, 1)), 2)),
    "in place": in_place,
    "dead code": logs_statistics,
}


@pytest.mark.parametrize("case", EXPRESSIBLE)
def test_it_compiles_to_the_same_logits(case):
    assert_same_logits(Model(Around(EXPRESSIBLE[case]), None, IMAGES))


def across_the_batch(m, x):
    m.out.time_steps = len(x)
    return m.out(x)


def changes_an_alias(m, x):
    x.detach().mul_(3)
    return m.a(x)


REFUSED = {
    r"'act' \(GELU\), at test_tracing.py:\d+: gelu is not supported": lambda m, x: m.act(x),
    r"The network \(Around\), at test_tracing.py:\d+: softmax": lambda m, x: x.softmax(1),
    r"'unused_norm' \(LayerNorm\).*layer_norm": lambda m, x: m.unused_norm(x),
    r"'mirrored' \(Conv2d\).*pad.*'reflect'": lambda m, x: m.mirrored(x),
    "varies with the token": lambda m, x: x * m.position,
    "differs from sample to sample": lambda m, x: x + torch.arange(len(x)).view(-1, 1, 1, 1) % 2,
    "random numbers": lambda m, x: m.a(x + torch.randn(8, 1, 1)),
    "clamped or rounded": lambda m, x: m.normed(x.clamp(0, 4)),
    "256 levels": lambda m, x: x.round().clamp(-128, 127),
    "gives positions": lambda m, x: m.a(x).max(1, keepdim=True).indices.float(),
    "dilation=2": lambda m, x: F.max_pool2d(x, 2, dilation=2),
    "ceil_mode=True": lambda m, x: F.max_pool2d(x, 3, 2, ceil_mode=True),
    "count_include_pad=False": lambda m, x: F.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
    "does not divide the map": lambda m, x: F.adaptive_avg_pool2d(x, 4),
    "training=True": lambda m, x: F.dropout(x),
    "batch's own statistics": lambda m, x: F.batch_norm(x, None, None, training=True),
    "rounding_mode": lambda m, x: x.div(2, rounding_mode="floor"),
    "gives torch.int64": lambda m, x: x.to(torch.int64).float(),
    "reads values into Python": lambda m, x: x if x.max() > 0 else -x,
    "not both spikes": lambda m, x: x * m.a(x),
    "not the spikes of Q K": lambda m, x: heads(x) @ heads(x).mT @ heads(m.a(x)),
    "not part of Q K": lambda m, x: m.out(heads(m.a(x)).mT @ heads(m.b(x))),
    "joins different tensors": lambda m, x: torch.cat([m.a(x)[:2], m.b(x)[2:]]),
    "not whole maps": lambda m, x: m.normed(x.flip(3)),
    "combines different": lambda m, x: x + x.permute(0, 1, 3, 2).reshape(x.shape),
    "mixes the samples": lambda m, x: x - x.mean(0),
    r"'out' \(LIF\).*membranes mix samples": across_the_batch,
    r"'out' \(LIF\).*follows the mean over time": lambda m, x: m.out(m.steps(m.mean(m.a(x)))),
    "differs from the network at 'a'": changes_an_alias,
    r"'linear' \(Linear\) fails on a batch": lambda m, x: m.linear(x),
}


@pytest.mark.parametrize("message", REFUSED)
def test_it_is_refused_by_name_and_place(message):
    with pytest.raises(InputError, match=message):
        trace(Model(Around(REFUSED[message]), None, IMAGES), PIXELS)


def test_a_refusal_lists_every_cause_once():
    def body(m, x):
        for _ in range(3):
            x = x + m.normed(m.act(m.a(x))).mean((2, 3), keepdim=True)
        scores = (heads(m.a(x)) @ heads(m.b(x)).mT).softmax(-1)
        x = x + (scores @ heads(m.c(x))).tanh().mT.reshape(x.shape)
        return F.max_pool2d(m.unused_norm(x), 2, dilation=2) + 0 * x.cos().detach().shape[0]

    with pytest.raises(InputError) as refusal:
        trace(Model(Around(body), None, IMAGES), PIXELS)
    first, *causes = str(refusal.value).splitlines()
    assert first.startswith("5 operations")
    named = [cause.split(": ")[1].split()[0] for cause in causes]
    assert named == ["gelu", "softmax", "tanh", "layer_norm", "max_pool2d"]


@pytest.mark.parametrize("broken", ["values.HANDLERS", "calls.SHAPE_ONLY"])
def test_our_own_fault_is_not_blamed_on_the_network(monkeypatch, broken):
    faulty = {"conv2d": lambda *args: [][0]} if "HANDLERS" in broken else None
    monkeypatch.setattr(f"bishop_sw.tracing.calls.{broken.split('.')[1]}", faulty)
    with pytest.raises(InputError, match="a fault of bishop-rtl's tracer"):
        trace(Model(Around(lambda m, x: m.a(x)), None, IMAGES), PIXELS)


def test_a_changed_neuron_is_not_taken_for_ours():
    class Inverted(LIF):
        def fires(self, membrane):
            return membrane < self.threshold

    network = Around(lambda m, x: m.a(x))
    network.a = Inverted(T)
    with pytest.raises(InputError, match=r"'a' \(Inverted\).*overrides fires"):
        trace(Model(network, None, IMAGES), PIXELS)


def test_tracing_leaves_the_network_as_it_was():
    network = Around(lambda m, x: m.a(m.bn(x))).train()
    network.stem.eval()
    before = {key: value.clone() for key, value in network.state_dict().items()}
    quantize(Model(network, None, IMAGES), PIXELS[:1])
    assert network.bn.training and not network.stem.training
    assert all(torch.equal(value, before[key]) for key, value in network.state_dict().items())
    assert not any(m._forward_hooks or m._forward_pre_hooks for m in network.modules())


def test_a_sparse_layer_is_judged_by_its_spikes():
    """The alias changes a handful of the layer's 9,216 sites, which are all of its spikes."""

    def body(m, x):
        wide = F.conv2d(x, torch.eye(8).repeat(8, 1)[..., None, None])
        wide.detach().view(len(x), -1)[:, :2].add_(10)
        return m.out(wide - 5).mean((2, 3))

    with pytest.raises(InputError, match="differs from the network at 'out"):
        trace(Model(Around(body), None, IMAGES), PIXELS)
