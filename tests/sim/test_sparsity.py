"""ECP and token pruning on the RTL: bit-exact, and quicker."""

from dataclasses import replace

import numpy as np
import pytest

import bishop
from bishop_hw.errors import InputError
from bishop_hw.isa import Engine, Opcode
from bishop_sw import embedded
from bishop_sw.compiler import compile_graph
from bishop_sw.graph import nodes
from bishop_sw.graph.golden import evaluate
from rtl import SMALL, compiled
from verification.networks import Builder
from verification.regression import run_checked

IMAGES = np.load(embedded.TEST_IMAGES)["x"][:8].transpose(0, 3, 1, 2)


def profiled(model, **options):
    """The logits of an image, and the cycles of each layer."""
    program = bishop.compile(model, config="small", calibrate=IMAGES, **options)
    (result,) = bishop.run(program, IMAGES[:1], backend="rtl", profile=True)
    assert [result.logits] == evaluate(program.graph, IMAGES[:1]).logits.tolist()
    return result.logits, {layer.name: layer.cycles for layer in result.profile}


def cycles_of(layers, prefix):
    return sum(cycles for name, cycles in layers.items() if name.startswith(prefix))


@pytest.fixture(scope="module")
def plain():
    return profiled(embedded.MODEL)


def test_a_threshold_of_one_and_keeping_all_change_no_logit(plain):
    assert profiled(embedded.MODEL, ecp=1, keep=1.0)[0] == plain[0]


def test_ecp_saves_attention_cycles(plain):
    logits, layers = profiled(embedded.MODEL, ecp=5)
    assert logits != plain[0]
    core = "stage3.0.attn.core"
    assert 0 < cycles_of(layers, core) < 0.5 * cycles_of(plain[1], core)


def test_a_pruned_block_saves_cycles_with_its_scoring(plain):
    _, layers = profiled(embedded.MODEL, keep=0.4)
    assert cycles_of(layers, "stage3.1.selector")
    assert cycles_of(layers, "stage3.1.") < 0.8 * cycles_of(plain[1], "stage3.1.")


@pytest.mark.parametrize("fate", ["skip", "drop"])
@pytest.mark.parametrize("family", ["maxformer", "spikformer", "spikingformer", "qkformer"])
def test_two_pruned_blocks_with_ecp(family, fate):
    depth = 2 if family.startswith("spik") else 4
    made = bishop.workload(f"{family}_cifar", width=16, heads=2, depth=depth, image_size=12)
    stage = "block" if depth == 2 else "stage3"
    keep = {f"{stage}.0": 0.7, f"{stage}.1": 0.5}
    model = bishop.prune(made.model, ecp=3, keep=keep, fate=fate).model
    program = bishop.compile(model, config="small", calibrate=made.inputs, batch=2)
    run_checked(program, made.inputs[:2])


def gathering(*, steps=4, shape=(1, 6, 6), channels=8, classes=10, keep=5, reads_scores=False):
    builder = Builder(1, steps=steps, shape=shape, still=False)
    x = builder.conv(builder.nodes[0], channels)
    logits = builder.conv(builder.neuron(x), classes)
    one = x.shape._replace(channels=1)
    scores = builder.add(nodes.Uncertainty, logits, shape=one, affine=builder.affine(1, 0.1))
    if reads_scores:
        scores = builder.conv(builder.neuron(scores), 1)
    kept = builder.add(nodes.Gather, x, scores, shape=nodes.Shape(channels, 1, keep), keep=keep)
    return builder.finish(kept), builder.random.integers(0, 256, (2, steps, *shape), np.uint8)


def test_tokens_and_logits_too_many_for_the_buffer_are_ranked_once_a_sample():
    graph, samples = gathering(shape=(1, 16, 16), channels=40, classes=100, keep=250)
    program = compiled(graph, SMALL, samples, batch=2)
    opcodes = [each.opcode for each in program.instructions(Engine.COMPUTE)]
    assert min(opcodes.count(Opcode.SCORE), opcodes.count(Opcode.GATHER)) > 2
    assert opcodes.count(Opcode.RANK) == 2
    run_checked(program, samples)


@pytest.mark.parametrize(
    ("network", "settings", "message"),
    [
        ({}, {"max_tokens": 0}, "has no token selector"),
        ({}, {"stream_kib": 2}, "needs stream_kib of 3 or more"),
        ({}, {"max_tokens": 32}, "needs max_tokens of 36 or more"),
        ({"steps": 33}, {}, "33 time steps, and the limit is 32"),
        ({"classes": 2001}, {}, "2001 classes, and the limit is 2000"),
        ({"reads_scores": True}, {}, "nothing but ranking"),
    ],
)
def test_what_the_selector_cannot_do_is_refused(network, settings, message):
    with pytest.raises(InputError, match=message):
        compile_graph(gathering(**network)[0], replace(SMALL, **settings))


def test_the_layer_table_refuses_a_model_with_other_thresholds():
    program = bishop.compile(embedded.MODEL, config="small", calibrate=IMAGES[:2], ecp=5)
    with pytest.raises(InputError, match="with the same pruning"):
        bishop.layer_table(embedded.MODEL, program, IMAGES[:2])
    assert bishop.layer_table(bishop.prune(embedded.MODEL, ecp=5).model, program, IMAGES[:2])
