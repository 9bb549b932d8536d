"""Programs that are cut along time, on the RTL and in the estimate."""

from dataclasses import replace

import pytest

from bishop_hw import isa
from bishop_hw.registers import Counter
from bishop_sim.program import timeline_of
from bishop_sw.compiler import Program, compile_graph
from bishop_sw.compiler.limits import LimitError
from bishop_sw.graph import nodes
from rtl import DENSE_ONLY, SMALL, SPARSE_ONLY, compiled
from verification.cases import Case
from verification.networks import Builder
from verification.regression import run_checked

NEURON_BLOCKS = ("varied_neurons", "synapse", "step_scale")


def drains(program):
    computes = program.instructions(isa.Engine.COMPUTE)
    return [each.drain for each in computes if isinstance(each, isa.Draining)]


@pytest.mark.parametrize("block", ["downsampling", "pruned_attention", *NEURON_BLOCKS])
def test_membranes_outlast_an_instruction_and_the_estimate_holds(block):
    program, samples = Case(seed=15, blocks=(block,), steps=261, shape=(1, 1, 3)).compiled(SMALL)
    assert any(drain.neurons.continued for drain in drains(program))
    (run,) = run_checked(program, samples[:1])
    assert timeline_of(program).cycles == pytest.approx(run.counters[Counter.CYCLES], rel=0.05)


@pytest.mark.parametrize("config", [DENSE_ONLY, SPARSE_ONLY], ids=["2 steps", "8 steps"])
def test_chunks_of_other_lengths(config):
    case = Case(seed=2, blocks=NEURON_BLOCKS, steps=64 * config.steps + 3, shape=(1, 1, 1))
    program, samples = case.compiled(config)
    run_checked(program, samples[:1])


def test_a_sum_over_a_thousand_steps_goes_in_parts():
    builder = Builder(0, steps=1000, shape=(1, 1, 1), still=True)
    head = builder.conv(builder.conv(builder.nodes[0], 24), 3, sum_steps=True, drop_bits=10)
    head.affine.multiplier[:] //= 1000
    graph = nodes.Graph(
        nodes=tuple(builder.nodes), steps=1000, precision=nodes.Precision(), logit_scale=1
    )
    samples = builder.random.integers(0, 256, (1, 1, 1, 1), "uint8")
    program = compiled(graph, SMALL, samples)
    assert any(drain.fold == isa.Fold.SUM and drain.resume for drain in drains(program))
    run_checked(program, samples)
    with pytest.raises(LimitError, match="--set sum_bits="):
        compile_graph(graph, replace(SMALL, sum_bits=24))


def test_tokens_and_readouts_are_cut_in_time_too():
    builder = Builder(4, steps=258, shape=(1, 2, 2), still=False)
    x = builder.conv(builder.nodes[0], 5)
    scores = builder.conv(spikes := builder.neuron(x), 1)
    kept = builder.add(nodes.Gather, x, scores, shape=nodes.Shape(5, 1, 3), keep=3)
    graph = replace(
        builder.finish(builder.convolution(kept)), readouts=(nodes.Readout(spikes.name, 1),)
    )
    samples = builder.random.integers(0, 256, (1, 258, 1, 2, 2), "uint8")
    run_checked(compiled(graph, SMALL, samples), samples)


def test_the_cuts_and_the_new_nodes_survive_the_file(tmp_path):
    program, samples = Case(blocks=NEURON_BLOCKS, steps=260, shape=(1, 1, 1)).compiled(SMALL)
    program.save(tmp_path / "a")
    again = Program.load(tmp_path / "a")
    assert again.layers == program.layers
    run_checked(again, samples[:1])
