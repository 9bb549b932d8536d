"""Whole networks on the RTL: every spike and logit against the golden model."""

import numpy as np
import pytest
import torch
from torch import nn

from bishop_hw import PRESETS, isa
from bishop_hw.registers import Counter
from bishop_sim.system.design import MemorySettings
from bishop_sw import embedded
from bishop_sw.data import Preprocessing
from bishop_sw.graph import nodes
from bishop_sw.graph.golden import evaluate
from bishop_sw.models import LIF, MeanSteps, Model, RepeatSteps, SelfAttention, load_model
from bishop_sw.quantize import quantize
from helpers import MORE_VECTORS, VECTORS, tiny_workload, vector_model
from rtl import DENSE_ONLY, SMALL, SPARSE_ONLY, compiled
from verification.networks import BLOCKS, Builder, random_network
from verification.regression import run_checked

CONFIGS = {"small": SMALL, "dense_only": DENSE_ONLY, "sparse_only": SPARSE_ONLY}


@pytest.fixture(scope="module")
def fashion():
    """The embedded model's graph, and a test image."""
    calibration, test = (
        np.load(path)["x"].reshape(-1, 1, 28, 28)
        for path in (embedded.CALIBRATION_IMAGES, embedded.TEST_IMAGES)
    )
    return quantize(load_model(embedded.MODEL), calibration[:16]), test[:1]


@pytest.mark.parametrize("seed", range(2 * len(BLOCKS)))
@pytest.mark.parametrize("config", CONFIGS)
def test_random_network(config, seed):
    graph, samples = random_network(seed)
    program = compiled(graph, CONFIGS[config], samples, batch=1 + seed % 2)
    run_checked(program, samples, MemorySettings(stalls=seed % 4 * 20, seed=seed))


def test_random_networks_are_lively():
    """Else they would pass whatever the hardware did."""
    rates, saturations = [], 0
    for seed in range(2 * len(BLOCKS)):
        graph, samples = random_network(seed)
        golden = evaluate(graph, samples, keep=True)
        neurons = [node for node in graph.nodes if isinstance(node, nodes.Neuron)]
        rates += [golden.tensors[node.name].mean() for node in neurons]
        saturations += sum(golden.saturations.values())
    assert np.mean([0.02 < rate < 0.98 for rate in rates]) > 0.8
    assert saturations > 100


@pytest.mark.parametrize("name", VECTORS)
def test_reference_model(name, shared):
    model, samples = vector_model(shared, name)
    run_checked(compiled(quantize(model, samples), SMALL, samples[:1]), samples[:1])


@pytest.mark.parametrize(
    ("arch", "settings"),
    [
        ("sdt_dvs", {"side": 12, "time_steps": 5}),
        ("metaspikeformer_imagenet", {"time_steps": 2}),
        ("espikeformer_imagenet", {}),
        ("spikingresformer_imagenet", {"side": 48, "time_steps": 3}),
    ],
)
def test_a_family_with_operations_of_its_own(arch, settings):
    made = tiny_workload(arch, **settings)
    sample = made.inputs[:1]
    run_checked(compiled(quantize(made.model, made.inputs), SMALL, sample), sample)


@pytest.mark.long
@pytest.mark.parametrize("name", MORE_VECTORS)
def test_later_reference_model_on_large(name, shared):
    model, samples = vector_model(shared, name)
    run_checked(compiled(quantize(model, samples), PRESETS["large"], samples), samples[:1])


@pytest.mark.long
def test_configs_that_differ_in_every_setting_give_the_same_logits(fashion):
    for name in SMALL.to_dict():
        values = {getattr(config, name) for config in CONFIGS.values()}
        assert len(values) == (2 if name == "column_bits" else 3), name
    graph, image = fashion
    for config in CONFIGS.values():
        program = compiled(graph, config, image)
        (outcome,) = run_checked(program, image)
        assert program.unpack(outcome.output).tolist() == evaluate(graph, image).logits.tolist()


def test_both_cores_share_the_demo_and_beat_the_dense_core_alone(fashion):
    graph, image = fashion
    both, dense = (
        run_checked(compiled(graph, PRESETS["demo"], image, threshold=threshold), image)[0]
        for threshold in (None, 0)
    )
    spikes = [both.counters[Counter.DENSE_SPIKES], both.counters[Counter.SPARSE_SPIKES]]
    assert min(spikes) >= 0.1 * sum(spikes)
    assert dense.counters[Counter.SPARSE_SPIKES] == 0
    assert dense.counters[Counter.DENSE_SPIKES] == sum(spikes)
    assert both.counters[Counter.CYCLES] < dense.counters[Counter.CYCLES]
    apart = both.counters[Counter.DENSE_CYCLES] + both.counters[Counter.SPARSE_CYCLES]
    assert both.counters[Counter.CORE_CYCLES] < 0.8 * apart


def wide_layer(weight, weight_bits=8, inputs=512, outputs=16, size=4):
    """Spikes where the input is bright, into a 3x3 convolution too big for the weight buffer."""
    builder = Builder(0, steps=4, shape=(1, size, size), still=True, weight_bits=weight_bits)
    first = builder.conv(builder.nodes[0], inputs)
    first.weight[...], first.affine.bias[...] = 1, 0
    spikes = builder.add(nodes.Neuron, first, decay=0, threshold=1)
    wide = builder.conv(spikes, outputs, (3, 3), (1, 1), (1, 1))
    wide.weight[...] = weight
    wide.affine.multiplier[...], wide.affine.shift[...] = 3000, 16
    return builder.finish(wide)


@pytest.mark.parametrize("threshold", [0, 8])
@pytest.mark.parametrize("weight", [-128, 127])
def test_all_spikes_and_extreme_weights_do_not_overflow(weight, threshold):
    bright = np.full((1, 1, 4, 4), 255, np.uint8)
    program = compiled(wide_layer(weight), SMALL, bright, threshold=threshold)
    computes = program.instructions(isa.Engine.COMPUTE)
    assert any(each.drain.suspend for each in computes if isinstance(each, isa.Draining))
    run_checked(program, bright)


def test_skipping_saves_cycles_and_no_run_affects_the_next():
    samples = np.array([255, 0, 255], np.uint8).reshape(3, 1, 1, 1).repeat(8, 2).repeat(8, 3)
    program = compiled(wide_layer(3, inputs=64, outputs=64, size=8), SMALL, samples)
    bright, dark, again = run_checked(program, samples)
    assert (again.logits == bright.logits).all() and again.counters == bright.counters
    assert dark.counters[Counter.CORE_CYCLES] < 0.1 * bright.counters[Counter.CORE_CYCLES]
    assert dark.counters[Counter.CYCLES] < 0.7 * bright.counters[Counter.CYCLES]


def test_nibbles_and_batches_halve_the_weight_traffic():
    def words_read(weight_bits, batch):
        samples = np.full((batch, 1, 4, 4), 9, np.uint8)
        graph = wide_layer(-5, weight_bits, inputs=128, outputs=64)
        program = compiled(graph, SMALL, samples, batch=batch)
        return run_checked(program, samples)[0].counters[Counter.WORDS_READ] / batch

    weight_words = 128 * 9 * 64 // SMALL.bus_bytes
    plain = words_read(8, 1)
    assert plain - words_read(4, 1) >= 0.49 * weight_words
    assert plain - words_read(8, 2) >= 0.45 * weight_words


def long_row(builder):
    return builder.conv(builder.nodes[0], 3)


def deep_stream(builder):
    return builder.conv(builder.conv(builder.nodes[0], 100), 3, (3, 3), (1, 1), (1, 1), drop_bits=8)


def big_patch(builder):
    return builder.conv(builder.nodes[0], 3, (16, 16), (4, 4), (1, 0))


@pytest.mark.parametrize(
    ("layers", "shape"),
    [(long_row, (1, 1, 300)), (deep_stream, (1, 2, 3)), (big_patch, (2, 18, 20))],
)
def test_a_single_window_too_big_for_its_buffer(layers, shape):
    builder = Builder(3, steps=20, shape=shape, still=False)
    graph = builder.finish(layers(builder))
    samples = builder.random.integers(0, 256, (1, 20, *shape), np.uint8)
    run_checked(compiled(graph, SMALL, samples), samples)


def test_batch_norm_straight_after_attention():
    torch.manual_seed(0)

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed = nn.Sequential(RepeatSteps(4), nn.Conv2d(1, 6, 1), LIF(4, threshold=0.1))
            self.attention, self.norm, self.neuron = SelfAttention(2), nn.BatchNorm2d(6), LIF(4)
            self.head = nn.Sequential(MeanSteps(4), nn.Linear(6, 3))
            nn.init.uniform_(self.norm.weight, 1, 2), nn.init.uniform_(self.norm.bias, 0.5, 1)

        def forward(self, x):
            x = self.embed(x)
            x = self.neuron(self.norm(self.attention(x, x, x)))
            return self.head(self.attention(x, x, x).mean((2, 3)))

    samples = np.random.default_rng(0).integers(0, 256, (2, 1, 4, 4), np.uint8)
    rule = Preprocessing(kind="image", channels=1, height=4, width=4)
    graph = quantize(Model(Network().eval(), None, rule), samples)
    run_checked(compiled(graph, SMALL, samples), samples)
