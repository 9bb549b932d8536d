"""Ways in which neighbouring tools have failed their users, where no other test looks."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import bishop
from bishop_sw.compiler import compile_graph
from bishop_sw.data import open_dataset
from bishop_sw.graph import nodes
from bishop_sw.graph.golden import evaluate
from bishop_sw.graph.nodes import Affine, Graph, Precision, Shape
from rtl import SMALL, compiled
from verification.fuzz import networks
from verification.regression import run_checked


def test_a_sample_does_not_depend_on_its_batch():
    """In the authors' QKFormer it does."""
    made = bishop.workload("qkformer_cifar", width=16, image_size=8, samples=3)
    network, x = made.model.network.double(), made.model.preprocessing.normalise(made.inputs)
    with torch.no_grad():
        together, alone = network(x.double()), torch.cat([*map(network, x.double().split(1))])
    assert not torch.allclose(alone[0], alone[1])
    torch.testing.assert_close(together, alone)


def test_a_state_dict_opens_without_the_authors_libraries(tmp_path):
    torch.save(networks.model().network.state_dict(), tmp_path / "weights.pth")
    code = """
import sys
sys.modules.update(dict.fromkeys(["cupy", "timm", "spikingjelly", "snntorch", "torchvision"]))
import bishop, torch
print(*bishop.load(sys.argv[1])(torch.ones(1, 3, 8, 8)).shape)
"""
    assert (
        subprocess.check_output([sys.executable, "-c", code, tmp_path / "weights.pth"]) == b"1 2\n"
    )


@pytest.mark.parametrize(
    ("times", "frames"),
    [([], [0, 0]), ([2**63 - 1], [1, 0]), ([2**62, 2**62 + 1, 2**62 + 2, 2**62 + 9], [3, 1])],
    ids=["empty", "one event", "64-bit times"],
)
def test_a_program_bins_by_its_stored_rule_and_loses_no_event(tmp_path, times, frames):
    program = networks.program(still=False)
    rule = replace(program.preprocessing, channels=2, binning="time")
    stem = replace(program.graph.nodes[1], weight=np.ones((2, 2, 3, 3), int))
    source = replace(program.graph.nodes[0], shape=Shape(2, 2, 2))
    graph = replace(program.graph, nodes=(source, stem, *program.graph.nodes[2:]))
    replace(compile_graph(graph, program.config), preprocessing=rule).save(tmp_path / "program")

    (tmp_path / "a.csv").write_text("t,x,y,p\n" + "".join(f"{t},1,0,1\n" for t in times))
    stored = bishop.Program.load(tmp_path / "program").preprocessing
    counts, _ = open_dataset(tmp_path / "a.csv", stored)[0]
    assert counts.sum((1, 2, 3)).tolist() == frames


def test_a_small_threshold_meets_extreme_sums_whole():
    """A comparison as narrow as the threshold would see only the low bits, which are zero."""
    weights = np.array([64, 127, 0, -64, -128]).repeat(64).reshape(5, 64, 1, 1)

    def conv(name, source, weight, **fields):
        unit = Affine(*(np.full(5, value) for value in (16, 4, 0)))
        return nodes.Conv(name=name, sources=(source,), weight=weight, affine=unit, **fields)

    shape = Shape(5, 1, 1)
    layers = (
        nodes.Input(name="input", shape=Shape(64, 1, 1), sources=(), still=True),
        conv("sums", "input", weights, shape=shape),
        nodes.Neuron(name="spikes", shape=shape, sources=("sums",), decay=1 << 16, threshold=1),
        conv("head", "spikes", np.eye(5, dtype=int)[..., None, None], shape=shape, sum_steps=True),
    )
    graph = Graph(nodes=layers, steps=8, precision=Precision(), logit_scale=1)
    x = np.array([4, 255], np.uint8).repeat(64).reshape(2, 64, 1, 1)
    golden = evaluate(graph, x)
    assert golden.logits.tolist() == [[8, 8, 0, 0, 0]] * 2
    assert golden.saturations["sums"] == 4 * 8 and golden.saturations["spikes"] > 0
    run_checked(compiled(graph, SMALL, x), x)
