"""Readouts on the RTL: their values, their cost, and that a wrong one is caught."""

from dataclasses import replace
from math import prod

import numpy as np
import pytest

import bishop
from bishop_hw.registers import Counter
from bishop_sim.system.design import MemorySettings
from bishop_sw.graph import nodes
from bishop_sw.graph.check import check
from bishop_sw.methods.pafs.features import choose_layers
from bishop_sw.quantize import quantize
from rtl import SMALL, compiled
from verification.networks import Builder, random_network
from verification.regression import run_checked


def reading_all(graph):
    """Every tensor of spikes, of their sums, or of one token."""
    spikes = [node for node in graph.nodes[1:-1] if graph.bounds[node.name][1] < 256]
    pooled = [node for node in graph.nodes[1:-1] if prod(node.shape[1:]) == 1]
    names = [node.name for node in spikes + pooled if not isinstance(node, nodes.Uncertainty)]
    return replace(graph, readouts=tuple(nodes.Readout(name, 1.0) for name in names))


@pytest.mark.parametrize("seed", [0, 1, 4, 5])
def test_the_rtl_reads_out_any_layer_of_a_random_network(seed):
    graph, samples = random_network(seed)
    graph = reading_all(graph)
    assert graph.readouts
    program = compiled(graph, SMALL, samples, batch=1 + seed % 2)
    run_checked(program, samples, MemorySettings(stalls=seed % 3 * 20, seed=seed))


def test_a_map_that_is_cut_into_parts_is_read_out():
    """Its window has more blocks than the weight buffer holds, and its channels end in padding."""
    builder = Builder(0, steps=5, shape=(2, 19, 18), still=False)
    spikes = builder.neuron(builder.conv(builder.nodes[0], 11))
    graph = replace(
        builder.finish(builder.conv(spikes, 3)), readouts=(nodes.Readout(spikes.name, 1.0),)
    )
    samples = np.random.default_rng(0).integers(0, 256, (1, 5, 2, 19, 18), np.uint8)
    run_checked(compiled(graph, SMALL, samples), samples)


def test_a_wrong_readout_is_a_mismatch(robust):
    program = bishop.compile(robust.model, config=SMALL, calibrate=robust.data)
    features, first, second = program.readout_places
    swapped = replace(program, readout_places=(features, first[::-1], second))
    with pytest.raises(bishop.CheckError, match=r"layer block.0.attn.proj_lif \(readout\)"):
        run_checked(swapped, robust.test[0][:1])


def test_a_readout_that_could_saturate_or_has_no_node_is_refused(robust):
    graph = robust.result.model.pafs.graph
    for name, reason in {"block.0.attn.q_conv": "is outside", "nothing": "such a node"}.items():
        with pytest.raises(bishop.InputError, match=reason):
            check(replace(graph, readouts=(nodes.Readout(name, 1.0),)))


def test_the_readouts_cost_under_three_percent_of_the_cycles():
    """Of Spikformer, which has the widest layer to count."""
    sizes = {"width": 32, "heads": 2, "depth": 1, "image_size": 34, "time_steps": 4}
    made = bishop.workload("spikformer_dvs", samples=2, **sizes)
    layers = choose_layers(made.model.network, None)
    graph, x = quantize(made.model, made.inputs, draft=True, watched=layers), made.inputs[:1]
    plain, reading = (
        run_checked(compiled(each, SMALL, x), x)[0].counters[Counter.CYCLES]
        for each in (replace(graph, readouts=()), graph)
    )
    assert 0 < reading - plain < 0.03 * plain
