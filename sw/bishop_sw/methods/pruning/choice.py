"""From a user's short words for the settings to a pruned model."""

from collections.abc import Container, Mapping
from dataclasses import replace
from typing import Any

from torch import nn

from bishop_hw.errors import InputError
from bishop_sw.graph.nodes import Pair
from bishop_sw.models import Model
from bishop_sw.models.pruned import attention_layers, block_paths, check_block, pruned_copy
from bishop_sw.models.pruning import Pruning

Thresholds = int | Pair | Mapping[str, int | Pair]
"""For Q and K alike or apart, in every layer or by path. A path covers the layers under it."""
Ratios = float | Mapping[str, float]
"""For the last block, or by path. The empty path is the last block's, or the last with a probe."""


def pruned(model: Model, pruning: Pruning) -> Model:
    """A copy of `model` with this pruning in place of its own."""
    network = pruned_copy(model.network, pruning, model.preprocessing)
    return replace(model, network=network, pruning=pruning)


def choose(
    model: Model, *, ecp: Thresholds | None = None, keep: Ratios | None = None, **others: Any
) -> Pruning:
    """The model's pruning with each field that is given replaced whole. None is not given."""
    given = {name: value for name, value in others.items() if value is not None}
    if ecp is not None:
        given["ecp"] = _by_layer(model.network, ecp)
    if keep is not None:
        by_probe = given.get("ranking", model.pruning.ranking) == "probe"
        probed = given.get("scorers", model.pruning.scorers) if by_probe else {}
        given["keep"] = _by_block(model.network, keep, probed)
    return replace(model.pruning, **given)


def _by_layer(network: nn.Module, ecp: Thresholds) -> dict[str, Any]:
    layers = attention_layers(network)
    if not layers:
        raise InputError(
            "ECP prunes the Q and K of a SelfAttention, or of any Q K^T V of one shape, and the "
            "model has none. Leave out ECP."
        )
    given = ecp if isinstance(ecp, Mapping) else {"": ecp}
    chosen: dict[str, Any] = {}
    for path in sorted(given, key=lambda path: len(str(path))):  # the more exact path wins
        under = [layer for layer in layers if path == "" or f"{layer}.".startswith(f"{path}.")]
        if not under:
            raise InputError(f"'{path}' holds no SelfAttention. Choose from {', '.join(layers)}.")
        chosen |= dict.fromkeys(under, given[path])
    return chosen


def _by_block(network: nn.Module, keep: Ratios, probed: Container[str]) -> dict[str, float]:
    blocks = block_paths(network)
    usual = [path for path in blocks if path in probed] or blocks
    given = keep if isinstance(keep, Mapping) else {"": keep}
    chosen = {path or next(reversed(usual), ""): ratio for path, ratio in given.items()}
    for path in chosen:
        check_block(path, blocks)
    if len(chosen) < len(given):
        raise InputError("The last block has two keep ratios. Leave one out.")
    return chosen
