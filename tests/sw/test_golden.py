"""The golden model against the definitions in `nodes`, written out in Python's own integers."""

import itertools
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from bishop_hw.errors import InputError
from bishop_sw.graph import nodes
from bishop_sw.graph.check import check, sum_bounds
from bishop_sw.graph.golden import evaluate
from bishop_sw.graph.nodes import Affine, Graph, Precision, Shape
from bishop_sw.graph.storage import from_arrays, to_arrays
from verification.networks import Builder

WIDE = Precision(weight_bits=12, stream_bits=30, membrane_bits=32, bias_bits=32, decay_bits=26)


def every_kind(seed=0, still=True, precision=Precision()):  # noqa: B008
    """A random graph with every kind of node and option, loud enough to saturate."""
    rng = np.random.default_rng(seed)
    big, small, point = Shape(4, 5, 4), Shape(4, 3, 2), Shape(4, 1, 1)
    window = {"kernel": (3, 3), "stride": (2, 2), "padding": (1, 1)}
    whole = {"kernel": (3, 2), "stride": (1, 1), "padding": (0, 0)}
    one, by_head = 1 << precision.decay_bits, {"heads": 2, "drop_bits": 3}

    def affine(shift, channels=4):
        multiplier, bias = (
            rng.integers(1 << 14, 1 << 16, channels),
            rng.integers(-999, 999, channels),
        )
        return Affine(multiplier, np.full(channels, shift), bias)

    def conv(name, source, shape, taps, shift, **options):
        top = 1 << precision.weight_bits - 1
        weight = rng.integers(-top, top, (shape.channels, *taps))
        options["affine"] = affine(shift, shape.channels)
        return nodes.Conv(name=name, sources=(source,), shape=shape, weight=weight, **options)

    def neuron(name, source, shape=small, threshold=1000, **options):
        return nodes.Neuron(
            name=name, sources=(source,), shape=shape, threshold=threshold, **options
        )

    layers = (
        nodes.Input(name="x", sources=(), shape=Shape(2, 5, 4), still=still),
        conv("stem", "x", big, (2, 3, 1), 16, padding=(1, 0), pad_value=np.array([7, 200])),
        nodes.MaxPool(name="max", sources=("stem",), shape=small, **window),
        conv("shortcut", "stem", small, (2, 1, 1), 22, stride=(2, 2), groups=2, drop_bits=3),
        nodes.Add(name="add", sources=("max", "shortcut"), shape=small),
        neuron("q", "add", decay=one // 2),
        neuron("k", "shortcut", decay=one // 3, reset=-700, subtractive=True),
        neuron("v", "max", threshold=(1 << 17) - 1, decay=one, reset=300),
        nodes.Attention(name="mix", sources=tuple("qkv"), shape=small, heads=2, affine=affine(4)),
        conv("count", "q", Shape(2, 3, 2), (2, 1, 1), 10, groups=2),
        neuron("open", "count", Shape(2, 3, 2), threshold=0, decay=0),
        nodes.Gate(name="gate", sources=("open", "k"), shape=small),
        nodes.Product(
            name="map",
            sources=("q", "stem"),
            shape=Shape(40, 3, 2),
            affine=affine(16, 40),
            **by_head,
        ),
        neuron("chosen", "map", Shape(40, 3, 2), decay=0),
        nodes.Product(
            name="weighed",
            sources=("chosen", "stem"),
            shape=small,
            affine=affine(16),
            over_tokens=True,
            **by_head,
        ),
        nodes.Attention(
            name="total",
            sources=tuple("qkq"),
            shape=small,
            heads=1,
            affine=affine(10),
            sum_steps=True,
        ),
        nodes.Add(name="products", sources=("weighed", "total"), shape=small),
        nodes.Leak(name="current", sources=("shortcut",), shape=small, affine=affine(16)),
        nodes.StepScale(name="timed", sources=("current",), shape=small, affine=affine(16, (6, 4))),
        neuron("each", "timed", decay=0, varied=rng.integers((0, 9, -900), (one, 900, 9), (4, 3))),
        nodes.Add(name="both", sources=("gate", "each"), shape=small),
        nodes.Add(name="gated", sources=("mix", "both"), shape=small),
        nodes.Add(name="join", sources=("gated", "products"), shape=small),
        nodes.SumPool(name="mean", sources=("join",), shape=point, affine=affine(22), **whole),
        conv("head", "mean", Shape(3, 1, 1), (4, 1, 1), 22, sum_steps=True),
    )
    return Graph(nodes=layers, steps=6, precision=precision, logit_scale=0.5)


def frames(graph, count=3):
    shape = (count, 2, 5, 4) if graph.nodes[0].still else (count, graph.steps, 2, 5, 4)
    return np.random.default_rng(1).integers(0, 256, shape, np.uint8)


def by_definition(graph, sample):
    """One sample's tensors, steps x channels x height x width, and the counts of saturations."""
    precision, values, clamped = graph.precision, {}, dict.fromkeys(graph.by_name, 0)

    def sat(x, bits):
        result = np.clip(x, -(1 << bits - 1), (1 << bits - 1) - 1)
        clamped[node.name] += int((result != x).sum())
        return result

    def affine(sums):
        multiplier, shift, bias = (
            p.astype(object)[..., None, None] for p in vars(node.affine).values()
        )
        return sat((sums * multiplier >> shift) + bias, precision.stream_bits)

    def windows(x, kernel, fill, reduce):
        (top, left), (down, right), (_, channels, height, width) = (
            node.padding,
            node.stride,
            x.shape,
        )
        padded = np.empty((len(x), channels, height + 2 * top, width + 2 * left), object)
        padded[:] = np.reshape(fill, (-1, 1, 1))
        padded[..., top : top + height, left : left + width] = x
        result = np.empty((len(x), *node.shape), object)
        for t, c, i, j in np.ndindex(result.shape):
            result[t, c, i, j] = reduce(
                padded[t, :, i * down :, j * right :][:, : kernel[0], : kernel[1]], c
            )
        return result

    def dot(window, c):
        group = c * node.groups // node.shape.channels
        return (np.split(window, node.groups)[group] * node.weight[c].astype(object)).sum()

    for node in graph.nodes:
        x, *others = [values[source] for source in node.sources] or [sample.astype(object)]
        match node:
            case nodes.Input():
                y = np.broadcast_to(x, (graph.steps, *node.shape))
            case nodes.Conv():
                fill = 0 if node.pad_value is None else node.pad_value
                sums = windows(x >> node.drop_bits, node.weight.shape[2:], fill, dot)
                y = affine(sums.sum(0, keepdims=True) if node.sum_steps else sums)
            case nodes.MaxPool():
                y = windows(x, node.kernel, -(1 << 60), lambda window, c: window[c].max())
            case nodes.SumPool():
                y = affine(windows(x, node.kernel, 0, lambda window, c: window[c].sum()))
            case nodes.Add():
                y = sat(x + others[0], precision.stream_bits)
            case nodes.Gate():
                y = others[0] & x.repeat(node.shape.channels // x.shape[1], 1)
            case nodes.Attention():
                q, k, v = (
                    s.reshape(graph.steps, node.heads, -1, x[0, 0].size) for s in (x, *others)
                )
                sums = np.einsum("thcn,thcm,thdm->thdn", q, k, v).reshape(x.shape)
                y = affine(np.broadcast_to(sums.sum(0), x.shape) if node.sum_steps else sums)
            case nodes.Product():
                s, z = (a.reshape(graph.steps, node.heads, -1, a[0, 0].size) for a in (x, *others))
                z = np.minimum(z + 2**node.drop_bits // 2, 2 ** (precision.stream_bits - 1) - 1)
                rule = "thmn,thcm->thcn" if node.over_tokens else "thcn,thcm->thmn"
                y = affine(np.einsum(rule, s, z >> node.drop_bits).reshape(-1, *node.shape))
            case nodes.StepScale():
                y = affine(x)
            case nodes.Leak():
                y, v = np.empty_like(x), 0
                for t in range(graph.steps):
                    y[t] = v = sat(affine(v) + x[t], precision.stream_bits)
            case nodes.Neuron():
                y, carry = np.empty_like(x), 0
                decay, threshold, reset = node.kinds.T.astype(object)[..., None, None]
                for t in range(graph.steps):
                    u = sat(carry + x[t], precision.membrane_bits)
                    y[t] = (u >= threshold).astype(int)
                    leak = u * decay >> precision.decay_bits
                    carry = np.where(y[t], reset + leak * node.subtractive, leak)
        values[node.name] = y
    return values, clamped


@pytest.mark.parametrize(
    ("still", "precision"), list(itertools.product([True, False], [Precision(), WIDE]))
)
@pytest.mark.parametrize("seed", range(3))
def test_every_node_follows_its_definition(seed, still, precision):
    graph = every_kind(seed, still, precision)
    check(graph)
    x = frames(graph)
    result = evaluate(graph, x, keep=True)
    expected = [by_definition(graph, sample) for sample in x]
    for name in graph.by_name:
        assert result.tensors[name].tolist() == [values[name].tolist() for values, _ in expected], (
            name
        )
        assert result.saturations[name] == sum(clamped[name] for _, clamped in expected), name
    assert result.logits.tolist() == result.tensors["head"].reshape(3, 3).tolist()


def test_the_random_graph_saturates_and_fires():
    graph = every_kind()
    result = evaluate(graph, frames(graph), keep=True)
    assert all(result.saturations[name] for name in ("stem", "add", "v"))
    assert all(0 < result.tensors[name].mean() < 1 for name in ("q", "k", "v", "gate", "each"))


def test_sums_beyond_float32_stay_exact():
    weight = np.full((1, 3000, 1, 1), 127)
    weight[0, 1500:] = -127
    weight[0, 0] = 126
    unit = Affine(np.array([16]), np.array([4]), np.array([0]))
    source = nodes.Input(name="x", sources=(), shape=Shape(3000, 1, 1), still=True)
    head = nodes.Conv(
        name="y", sources=("x",), shape=Shape(1, 1, 1), weight=weight, affine=unit, sum_steps=True
    )
    graph = Graph(nodes=(source, head), steps=1, precision=Precision(), logit_scale=1)
    assert sum_bounds(graph, head) == (-1500 * 127 * 255, (1500 * 127 - 1) * 255)
    assert (
        evaluate(graph, np.full((20, 3000, 1, 1), 255, np.uint8)).logits.tolist() == [[-255]] * 20
    )


def test_batches_do_not_change_the_result(monkeypatch):
    graph = every_kind()
    together = evaluate(graph, frames(graph, 5))
    monkeypatch.setattr("bishop_sw.graph.golden.BATCH_VALUES", 1000)
    apart = evaluate(graph, frames(graph, 5))
    assert apart.logits.tolist() == together.logits.tolist()
    assert apart.saturations == together.saturations


def test_forced_tensors_reach_only_their_readers():
    graph = every_kind()
    free = evaluate(graph, frames(graph), keep=True).tensors
    forced = evaluate(graph, frames(graph), keep=True, forced={"k": 0 * free["k"]}).tensors
    assert np.array_equal(forced["k"], free["k"])
    assert not forced["gate"].any()


@pytest.mark.parametrize("x", [np.zeros((1, 5, 4, 2), np.uint8), np.zeros((1, 2, 5, 4))])
def test_a_wrong_input_is_refused(x):
    with pytest.raises(InputError, match=r"uint8 samples of shape \(2, 5, 4\)"):
        evaluate(every_kind(), x)


def test_storage_keeps_everything():
    graph = every_kind()
    header, arrays = to_arrays(graph)
    assert arrays["1.weight"].dtype == np.int8
    again = from_arrays(json.loads(json.dumps(header)), arrays)
    assert repr(again) == repr(graph)


def test_damaged_or_newer_storage_is_refused():
    header, arrays = to_arrays(every_kind())
    with pytest.raises(InputError, match="Upgrade"):
        from_arrays(header | {"version": 2}, arrays)
    with pytest.raises(InputError, match="'stem' is not legal"):
        from_arrays(header, arrays | {"1.bias": arrays["1.bias"][:2]})
    del arrays["1.weight"]
    with pytest.raises(InputError, match="damaged"):
        from_arrays(header, arrays)


@pytest.mark.parametrize(
    ("name", "change", "rule"),
    [
        ("stem", {"weight": np.full((4, 2, 3, 1), 128)}, "weight of 128 is outside"),
        ("stem", {"stride": (2, 1)}, "its shape is"),
        ("head", {"sum_steps": False}, "comes last"),
        ("shortcut", {"groups": 1}, "do not fit 4 channels"),
        ("shortcut", {"pad_value": np.zeros(4, int)}, "only to the whole Input"),
        ("add", {"sources": ("max", "q")}, "come before"),
        ("add", {"sources": ("max", "stem")}, "differ in shape"),
        ("q", {"threshold": 1 << 17}, "threshold of 131072"),
        ("q", {"decay": 0.5}, "not an integer"),
        ("mix", {"sources": ("q", "add", "v")}, "must be spikes"),
        ("mix", {"heads": 3}, "do not divide"),
        ("map", {"sources": ("add", "stem")}, "must be spikes"),
        ("map", {"over_tokens": True}, "do not fit"),
        ("mix", {"affine": Affine(*np.ones((3, 4), int))}, "shifts must be among"),
    ],
)
def test_an_illegal_node_is_named(name, change, rule):
    graph = every_kind()
    changed = tuple(replace(node, **change) if node.name == name else node for node in graph.nodes)
    with pytest.raises(InputError, match=f"'{name}' is not legal.*{rule}"):
        check(replace(graph, nodes=changed))


def test_storage_does_not_import_torch():
    code = "import sys, bishop_sw.graph.storage; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_one_channel_with_unequal_strides_into_one_column():
    """PyTorch's float32 kernel for this shape reads memory that it never wrote."""
    builder = Builder(1, steps=18, shape=(1, 2, 2), still=False)
    conv = builder.conv(builder.nodes[0], 8, (1, 3), (1, 3), (0, 1))
    conv.affine.multiplier[:], conv.affine.shift[:], conv.affine.bias[:] = 1, 4, 0
    x = builder.random.integers(0, 256, (2, 18, 1, 2, 2), np.uint8)
    sums = np.einsum("ntyx,ox->ntoy", x[:, :, 0].astype(int), conv.weight[:, 0, 0, 1:])
    found = evaluate(builder.finish(conv), x, keep=True).tensors[conv.name]
    assert (found[..., 0] == sums >> 4).all()
