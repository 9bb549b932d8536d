"""Networks of many steps, with slow neurons, follow their float models and fit the boards."""

import numpy as np
import pytest
import torch
from torch import nn

from bishop_fpga.boards import BOARDS
from bishop_sw.compiler import compile_graph
from bishop_sw.data import Preprocessing
from bishop_sw.graph.golden import evaluate
from bishop_sw.models import LIF, MergeSteps, Model
from bishop_sw.quantize import layer_table, quantize
from bishop_sw.tracing import trace
from own_networks import FINE
from verification.regression import run_checked

SDRAM_BOARDS = [name for name, board in BOARDS.items() if board.sdram]


def between(low, high, size=12):
    return low + (high - low) * torch.rand(size)


class Listener(nn.Module):
    """As for spoken digits: every neuron has its own constants, and an integrator reads out."""

    def __init__(self, snn, currents, read):
        super().__init__()
        self.hear, self.name, self.read = nn.Linear(20, 12), nn.Linear(12, 5), read
        beta, threshold = between(0.8, 0.98), between(0.8, 2)
        self.neurons = (
            snn.Synaptic(between(0.5, 0.9), beta, threshold)
            if currents
            else snn.Leaky(beta, threshold, reset_mechanism="zero")
        )
        self.start = between(-0.5, 0.5)
        self.readout = snn.Leaky(between(0.9, 1, 5), reset_mechanism="none")

    def forward(self, x):
        self.neurons.reset_mem(), self.readout.reset_mem()
        self.neurons.mem, levels = self.start.repeat(len(x), 1), []
        for frame in x.unbind(1):
            spikes = self.neurons(self.hear(frame.flatten(1)))[0]
            levels.append(self.readout(self.name(spikes))[1])
        return self.read(torch.stack(levels))


class Timed(nn.Module):
    """A scale of either sign and a code for each step, before a wide head."""

    def __init__(self, steps, read):
        super().__init__()
        self.steps, self.read = steps, read
        self.hear = nn.Sequential(MergeSteps(steps), nn.Flatten(), nn.Linear(20, 12))
        self.scale, self.code = torch.randn(steps, 1, 1) + 1, torch.randn(steps, 1, 12) / 4
        self.neurons = LIF(steps, threshold=0.2)
        self.head = nn.Sequential(nn.Linear(12, 24), nn.Linear(24, 5))

    def forward(self, x):
        x = self.hear(x).unflatten(0, (self.steps, -1)) * self.scale + self.code
        spikes = self.neurons(x.flatten(0, 1)).unflatten(0, (self.steps, -1))
        return self.head(self.read(spikes))


def followed(network, steps, tolerance):
    """The integer graph and its samples, once its spikes and logits are near the float model's."""
    random = np.random.default_rng(0)
    x = random.poisson(random.random((3, 1, 1, 1, 20)), (3, steps, 1, 1, 20)).astype(np.uint8)
    rule = Preprocessing(kind="events", channels=1, height=1, width=20, time_steps=steps)
    model = Model(network.eval(), None, rule)
    graph = quantize(model, x, traced=(traced := trace(model, x)))
    golden = evaluate(graph, x)
    with torch.no_grad():
        wanted = network(torch.tensor(x).float()).numpy()
    assert not any(golden.saturations.values())
    error = np.linalg.norm(golden.logits * graph.logit_scale - wanted) / np.linalg.norm(wanted)
    assert error < tolerance
    # Rounded weights move some spikes by a step. With wide numbers, only a fault could.
    wide = quantize(model, x, FINE, traced=traced)
    (row,) = (row for row in layer_table(model, wide, x[:1]) if row.name == "neurons")
    assert 0.01 < row.float_rate < 0.9 and row.agreement > 0.999
    return graph, x


def mean(x):
    return x.mean(0)


def last(x):
    return x[-1]


@pytest.mark.parametrize(("currents", "read"), [(True, mean), (False, last)])
def test_learned_decays_currents_and_a_leaky_readout(currents, read):
    torch.manual_seed(0)
    followed(Listener(pytest.importorskip("snntorch"), currents, read), 100, 0.03)


@pytest.mark.parametrize("read", [mean, last])
def test_a_thousand_steps_fit_the_narrowest_sums(read):
    torch.manual_seed(0)
    graph, _ = followed(Timed(1000, read), 1000, 0.02)
    compile_graph(
        graph, min((BOARDS[name].config for name in SDRAM_BOARDS), key=lambda c: c.sum_bits)
    )


@pytest.mark.long
@pytest.mark.parametrize("board", SDRAM_BOARDS)
def test_a_thousand_steps_on_each_board(board):
    torch.manual_seed(0)
    graph, x = followed(Listener(pytest.importorskip("snntorch"), True, mean), 1000, 0.01)
    run_checked(compile_graph(graph, BOARDS[board].config), x[:1])
