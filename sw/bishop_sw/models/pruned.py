"""Puts a `Pruning` into a network. That adds no parameters, so the `state_dict` keeps its keys."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bishop_hw.errors import InputError
from bishop_sw.data import Preprocessing
from bishop_sw.models.activity import evaluating, hooked, run_afresh
from bishop_sw.models.attention import SelfAttention
from bishop_sw.models.blocks import lif
from bishop_sw.models.classifier import SELECTOR, Classifier
from bishop_sw.models.copies import copy_of
from bishop_sw.models.ecp import ECP
from bishop_sw.models.neuron import LIF
from bishop_sw.models.pruning import Pruning
from bishop_sw.models.traced.network import TracedNetwork
from bishop_sw.models.uncert import TokenSelector

_RECORD = "bishop_pruning"


class AttentionSizes(NamedTuple):
    steps: int
    """That one call sees."""
    head_width: int
    calls: int


def pruning_of(network: nn.Module) -> Pruning:
    return getattr(network, _RECORD, None) or Pruning()


def attention_layers(network: nn.Module) -> dict[str, SelfAttention]:
    return {path: m for path, m in network.named_modules() if isinstance(m, SelfAttention)}


def last_blocks(network: nn.Module) -> dict[str, nn.Module]:
    return network.last_blocks if isinstance(network, Classifier) else {}


def block_paths(network: nn.Module) -> list[str]:
    """Those of the last stage, in a built-in or a traced transformer."""
    if isinstance(network, TracedNetwork):
        return list(network.stage.blocks) if network.stage else []
    return list(last_blocks(network))


def needs_grid(block: nn.Module) -> bool:
    windows = (nn.Conv2d, nn.AvgPool2d, nn.MaxPool2d)
    return any(isinstance(m, windows) and m.kernel_size != (1, 1) for m in block.modules())


def pruned_copy(network: nn.Module, pruning: Pruning, preprocessing: Preprocessing) -> nn.Module:
    sizes = attention_sizes(network, preprocessing) if pruning.ecp else {}
    network = copy_of(network)
    install(network, pruning, sizes)
    return network


def install(network: nn.Module, pruning: Pruning, sizes: Mapping[str, AttentionSizes]) -> None:
    """In place of the network's earlier pruning."""
    _check_ecp(pruning, sizes)
    blocks = last_blocks(network)
    for path in pruning.keep:
        if blocks:
            check_prunable(path, blocks)
        else:
            check_block(path, block_paths(network))
    _check_scorers(pruning, network)
    for path, layer in attention_layers(network).items():
        thresholds = pruning.ecp.get(path)
        layer.ecp = ECP(*thresholds, pruning.bundle, sizes[path].steps) if thresholds else None
    for path, block in blocks.items():
        assert isinstance(network, Classifier)
        if path in pruning.keep:
            block.add_module(SELECTOR, _selector(network, pruning, path).train(block.training))
        elif hasattr(block, SELECTOR):
            delattr(block, SELECTOR)
    if isinstance(network, TracedNetwork):
        network.select_tokens(
            {
                path: TokenSelector(ratio, pruning, network.steps, nn.Identity())
                for path, ratio in pruning.keep.items()
            }
        )
    setattr(network, _RECORD, pruning)


def attention_sizes(network: nn.Module, preprocessing: Preprocessing) -> dict[str, AttentionSizes]:
    """Of each `SelfAttention` that runs, in that order. One blank sample shows them."""
    sizes: dict[str, AttentionSizes] = {}

    def note(path: str, layer: SelfAttention, _inputs: object, result: Tensor) -> None:
        calls = sizes[path].calls + 1 if path in sizes else 1
        sizes[path] = AttentionSizes(len(result), result.shape[1] // layer.heads, calls)

    blank = torch.zeros(1, *preprocessing.network_shape)
    hooks = {layer: partial(note, path) for path, layer in attention_layers(network).items()}
    with evaluating(network), hooked(hooks):
        run_afresh(network, blank)
    return sizes


def _selector(network: Classifier, pruning: Pruning, path: str) -> TokenSelector:
    neuron, scorer = ranked_neuron(network, pruning.ranking), None
    if pruning.ranking == "probe":
        scorer = torch.tensor(pruning.scorers[path], device=next(network.parameters()).device)
    return TokenSelector(pruning.keep[path], pruning, network.spec.time_steps, neuron, scorer)


def ranked_neuron(network: Classifier, ranking: str) -> nn.Module:
    """A neuron of the selector's own, so that a watcher of the head's sees only the head's."""
    if ranking != "random" and network.head_neuron_name:
        tau = network.spec.taus.get(network.head_neuron_name, network.spec.tau)
        return LIF(network.spec.time_steps, tau=tau)
    return lif(network.spec, "")[1] if ranking == "rate" and network.membrane else nn.Identity()


def _check_ecp(pruning: Pruning, sizes: Mapping[str, AttentionSizes]) -> None:
    for path, thresholds in pruning.ecp.items():
        if path not in sizes:
            remedy = f"Choose from {', '.join(sizes)}." if sizes else "It has none: leave out ECP."
            raise InputError(f"The model runs no SelfAttention named '{path}'. {remedy}")
        steps, width, calls = sizes[path]
        if max(thresholds) > width:
            raise InputError(
                f"The ECP threshold of '{path}' is {max(thresholds)}, and a head there has {width} "
                f"channels, so every row would be dropped. Give 1 to {width}."
            )
        if steps == 1 < calls and pruning.bundle[1] > 1 and max(thresholds) > 1:
            raise InputError(
                f"'{path}' takes one step at a time, and the ECP bundle spans {pruning.bundle[1]}. "
                "Give it all steps at once, as (T*B, C, ...), or give a bundle of 1 step."
            )


def check_prunable(path: str, blocks: Mapping[str, nn.Module], option: str = "keep ratio") -> None:
    check_block(path, blocks, option)
    later = list(blocks)[list(blocks).index(path) :]
    if gridded := [name for name in later if needs_grid(blocks[name])]:
        raise InputError(
            f"'{path}' cannot prune tokens: the mixer of '{gridded[0]}' needs their grid. "
            f"Leave out the {option}, or give the last stage self-attention."
        )


def _check_scorers(pruning: Pruning, network: nn.Module) -> None:
    for path, weights in pruning.scorers.items():
        check_prunable(path, last_blocks(network), "probe")
        assert isinstance(network, Classifier)
        if len(weights) != (width := network.spec.widths[-1]):
            raise InputError(
                f"The probe of '{path}' scores tokens of {len(weights)} channels, and the model's "
                f"have {width}. Give a probe of this model."
            )


def check_block(path: str, blocks: Collection[str], option: str = "keep ratio") -> None:
    if not blocks and option != "keep ratio":
        raise InputError(f"Probes take the built-in transformers only. Leave out the {option}.")
    if not blocks:
        raise InputError(
            "Uncert prunes the tokens of a transformer, not of a ResNet. It needs residual blocks "
            "of attention and pointwise layers, and then a mean over the tokens. Leave out the "
            "keep ratio."
        )
    if path not in blocks:
        raise InputError(
            f"'{path}' is not a block of the last stage. Choose from {', '.join(blocks)}."
        )
