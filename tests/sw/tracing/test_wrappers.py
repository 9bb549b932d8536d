"""Live modules under torch's wrappers, hooks and types compile as the plain ones do."""

import copy
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune

from bishop_hw.errors import InputError
from bishop_sw.graph.storage import to_arrays
from bishop_sw.models import LIF, MeanSteps, Model, RepeatSteps
from bishop_sw.quantize import measure_agreement, quantize
from own_networks import IMAGES, PIXELS, T, assert_same_logits

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


def plain():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), RepeatSteps(T), LIF(T, threshold=0.31)
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 5), MeanSteps(T))
    return network.bfloat16().half().float().eval()  # so that no narrow type rounds a weight


def graph_of(network):
    model = Model(network, None, IMAGES)
    graph = quantize(model, PIXELS)
    assert measure_agreement(model, graph, PIXELS).logit_error < 0.1
    return to_arrays(graph)


class Lightning(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.model, self.loss = network, nn.CrossEntropyLoss()

    def forward(self, x):
        for layer in self.model:
            x = layer.forward(x)
        return {"logits": x}


class Mixed(nn.Sequential):
    @torch.autocast("cpu", torch.bfloat16)
    def forward(self, x):
        return super().forward(x.half()).float()


def logged(network):
    network.rates = []
    network[3].register_forward_hook(lambda _, __, y: network.rates.append(y.mean().item()))
    network[5].register_forward_pre_hook(lambda _, x: network.rates.append(x[0].cpu().numpy()))
    return network


def compiled_in_part(network):
    network[0] = torch.compile(network[0], backend="eager")
    network[3].compile(backend="eager")
    return network


SAME = {
    "half": nn.Module.half,
    "bfloat16": nn.Module.bfloat16,
    "double": nn.Module.double,
    "autocast within": lambda network: Mixed(*network),
    "DataParallel": nn.DataParallel,
    "torch.compile": lambda network: torch.compile(network, backend="eager"),
    "torch.compile of layers": compiled_in_part,
    "hooks that log": logged,
    "channels last": lambda network: network.to(memory_format=torch.channels_last),
}


@pytest.mark.parametrize("case", SAME)
def test_a_wrapper_changes_nothing(case):
    network = SAME[case](plain())
    before = copy.deepcopy(network.state_dict())
    np.testing.assert_equal(graph_of(network), graph_of(plain()))
    torch.testing.assert_close(network.state_dict(), before)


def test_a_wrapper_that_calls_forward_itself():
    np.testing.assert_equal(graph_of(Lightning(plain()))[1], graph_of(plain())[1])


@contextmanager
def doubles_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "context", [torch.inference_mode, lambda: torch.autocast("cpu"), doubles_by_default]
)
def test_the_caller_s_mode_changes_nothing(context):
    network = plain()
    with context():
        graph = graph_of(network)
    np.testing.assert_equal(graph, graph_of(network))


class Rounded(NamedTuple):
    """As Brevitas hands on weights."""

    value: torch.Tensor

    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        return func(*(x.value if isinstance(x, cls) else x for x in args), **(kwargs or {}))


def with_rounded_weights(network):
    conv = network[0]
    conv.forward = lambda x: F.conv2d(x, Rounded((conv.weight * 16).round() / 16), conv.bias)


CHANGED = {
    "pruned": lambda network: prune.l1_unstructured(network[0], "weight", 0.5),
    "old weight norm": lambda network: nn.utils.weight_norm(network[0]),
    "spectral norm": lambda network: parametrizations.spectral_norm(network[5]),
    "wrapped weights": with_rounded_weights,
    "hook on a neuron": lambda network: network[3].register_forward_hook(lambda _, __, y: 1 - y),
    "pre-hook on a neuron": lambda network: network[3].register_forward_pre_hook(
        lambda _, x: 2 * x[0]
    ),
}


@pytest.mark.parametrize("case", CHANGED)
def test_what_a_hook_computes_is_compiled(case):
    network = plain()
    CHANGED[case](network)
    assert_same_logits(Model(network, None, IMAGES))


def test_a_hook_that_computes_in_python_is_refused():
    network = plain()
    network[0].register_forward_hook(lambda _, __, y: y / y.max().item())
    with pytest.raises(InputError, match="item reads values into Python"):
        graph_of(network)


def test_torchscript_is_named():
    network = plain()
    network[0] = torch.jit.script(network[0])
    with pytest.raises(InputError, match="'0' is TorchScript"):
        graph_of(network)
