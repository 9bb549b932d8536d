"""Cases for the units' benches: those of a running PyTorch model, and the selector's extremes."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from bishop_hw import numbers
from bishop_hw.config import Config
from bishop_sim.benches.cases import Head, Product, Selection
from bishop_sim.benches.workloads import (
    HIGHEST_WEIGHT,
    fitted_head,
    middle_tokens,
    product,
    selection,
)
from bishop_sw.graph.nodes import ECP_BUNDLE
from bishop_sw.models import Model, SelfAttention
from bishop_sw.models.activity import evaluating, hooked

# The benches run at the speed of Python, so a case is a corner of a layer.
LAYERS = 5
OUTPUTS = 16


def model_products(model: Model, images: NDArray[np.uint8]) -> dict[str, Product]:
    """Convolutions from first to last: the windows of spikes that each saw, and its weights."""
    layers = [
        (name, layer, spikes)
        for name, layer, (spikes,) in _calls(model, images, nn.Conv2d)
        if layer.groups == 1 and spikes.unique().tolist() == [0, 1]
    ]
    cases = {}
    for index in np.linspace(0, len(layers) - 1, LAYERS, dtype=int):
        name, layer, spikes = layers[index]
        windows = functional.unfold(spikes, layer.kernel_size, 1, layer.padding, layer.stride)
        by_step = windows.unflatten(0, (-1, len(images))).mT
        weights = layer.weight.detach()[:OUTPUTS].flatten(1).T
        rounded = (weights * HIGHEST_WEIGHT / weights.abs().amax(0)).round()
        cases[name] = product(middle_tokens(by_step), rounded)
    return cases


def model_heads(config: Config, model: Model, images: NDArray[np.uint8]) -> dict[str, Head]:
    """From each attention layer, its busiest head, and one that is wider and deeper in time.

    That one joins all heads, and plays the images one after another. It comes again with ECP.
    """
    cases = {}
    for name, layer, operands in _calls(model, images, SelfAttention):
        by_image = [x.flatten(2).mT.unflatten(0, (-1, len(images))) for x in operands]
        q, k, v = (x[:, 0].unflatten(2, (layer.heads, -1)) for x in by_image)
        busiest = (k * v).sum((0, 1, 3)).argmax()
        cases[name] = fitted_head(config, *(x[:, :, busiest] for x in (q, k, v)))
        q, k, v = (x.transpose(0, 1).flatten(0, 1) for x in by_image)
        cases[f"{name}.joined"] = fitted_head(config, q, k, v)
        cases[f"{name}.pruned"] = fitted_head(config, q, k, v, ECP_BUNDLE)
    return cases


def model_selections(
    config: Config, model: Model, images: NDArray[np.uint8]
) -> dict[str, Selection]:
    """The head's logits for the spikes that enter each attention layer, of the first image."""
    ((_, head, _),) = _calls(model, images, nn.Linear)
    cases = {}
    for name, _, (spikes,) in _calls(model, images, nn.Conv2d):
        if name.endswith(("q_conv", "q_linear")):
            logits = head(spikes[:: len(images)].flatten(2).mT[:, : config.max_tokens]).detach()
            in_units = (logits * (1 << numbers.LOGIT_FRACTION_BITS)).round()
            cases[name] = selection(in_units, keep=-(-2 * logits.shape[1] // 5))
    return cases


def edge_selections(config: Config) -> dict[str, Selection]:
    """The extremes of logits, steps and ties."""
    random, top = torch.Generator().manual_seed(0), 1 << numbers.STREAM_BITS - 1

    def logits(spread: int, *shape: int) -> Tensor:
        return torch.randint(-spread, spread, shape, generator=random)

    swinging = torch.tensor([-top, top - 1]).repeat(numbers.MAX_SCORED_STEPS // 2)
    whole_table = torch.arange(-2200, 2200, 11).view(4, 25, 4)
    return {
        "widest_swing": selection(swinging.view(-1, 1, 1).repeat(1, 2, 1), keep=1),
        "most_evidence": selection(torch.full((1, 1, numbers.MAX_SCORED_CLASSES), top - 1), keep=1),
        "whole_table": selection(whole_table, keep=24),
        "all_equal": selection(torch.zeros(1, config.max_tokens, 1), keep=config.max_tokens // 3),
        "all_lowest": selection(
            logits(9, 1, config.max_tokens, 1),
            keep=config.max_tokens,
            ranks=torch.full((config.max_tokens,), -top),
        ),
        "ragged": selection(
            logits(900, config.steps + 1, 13, config.channels + 1), keep=5, ranks=logits(2, 13)
        ),
    }


def _calls(model, images, kind):
    """Name, module and inputs of each layer of one `kind`, in the order that they ran."""
    names = {layer: name for name, layer in model.network.named_modules() if type(layer) is kind}
    calls = []

    def record(layer, inputs):
        calls.append((names[layer], layer, inputs))

    with hooked(dict.fromkeys(names, record), before=True), evaluating(model.network):
        model.network(model.preprocessing.normalise(images))
    return calls
