"""Proofs that a graph is within a config's limits, in exact integers from the real weights."""

from dataclasses import fields, replace
from math import prod

import numpy as np

from bishop_hw import isa, numbers
from bishop_hw.config import Config
from bishop_hw.encoding import limit
from bishop_hw.errors import InputError
from bishop_hw.latencies import tree_depth
from bishop_sw.compiler.tensors import ceil_div
from bishop_sw.graph import nodes
from bishop_sw.graph.check import Scaled, check, sum_bounds
from bishop_sw.graph.nodes import Graph, Precision

WEIGHT_WIDTHS = (4, numbers.WEIGHT_BITS)
_SIDES = ("tokens", "steps")


class LimitError(InputError):
    """A model needs `setting` to be `needed` or more."""

    setting: str
    needed: int

    @staticmethod
    def of(setting: str, needed: int, message: str) -> "LimitError":
        error = LimitError(message)
        error.setting, error.needed = setting, needed
        return error


def within_limits(graph: Graph, config: Config) -> Config:
    """`config`, with each setting that is too low for `graph` raised as far as it must be."""
    any_value = {setting.name: setting.metadata["any_value"] for setting in fields(Config)}
    while True:
        try:
            check_limits(graph, config)
        except LimitError as error:
            value = error.needed if any_value[error.setting] else 1 << tree_depth(error.needed)
            config = replace(config, **{error.setting: value})
        else:
            return config


def check_limits(graph: Graph, config: Config) -> None:
    """Raise `InputError`, naming the layer and the setting to raise, unless `config` can run it.

    One pass cannot overflow the cores, which are sized for the worst weights. Whole sums wrap on
    the way, so only their final values must fit.
    """
    check(graph)
    precision = graph.precision
    usual = replace(precision, weight_bits=numbers.WEIGHT_BITS) == Precision()
    if not usual or precision.weight_bits not in WEIGHT_WIDTHS:
        raise InputError(
            f"The hardware lacks the widths of {precision}. Use the defaults, with "
            f"{' or '.join(map(str, WEIGHT_WIDTHS))} weight bits."
        )
    for node in graph.nodes:
        if isinstance(node, nodes.Attention):
            _check_attention(graph, node, config)
        _check_selection(graph, node, config)
        if isinstance(node, Scaled):
            low, high = sum_bounds(graph, node)
            _require(node, config, "sum_bits", max(high, ~low).bit_length() + 1)


def _check_attention(graph: Graph, node: nodes.Attention, config: Config) -> None:
    channels, height, width = node.shape
    remedy = "Use a smaller input, or pool before it."
    _at_most(node, height * width, "tokens", limit(isa.Scan, "rows"), remedy)
    _require(node, config, "attention_keys", 1)
    slices = ceil_div(channels // node.heads, config.channels)
    keys = ceil_div(height * width, config.attention_keys) * config.attention_keys
    chunks = ceil_div(graph.steps, config.steps)
    keys *= chunks
    remedy = "Use more heads, or a config with more channels or steps."
    _at_most(node, chunks * slices, "words in a query", numbers.MAX_QUERY_WORDS, remedy)
    threshold = max(node.query_threshold, node.key_threshold)
    _at_most(node, threshold, "as its ECP threshold", limit(isa.Mark, "ecp_threshold"), "Lower it.")
    for side, size, name in zip(node.bundle, (height * width, graph.steps), _SIDES, strict=True):
        most = 1 << limit(isa.Mark, f"bundle_{name}")
        _at_most(node, min(side, size), f"{name} in an ECP bundle", most, "Use a smaller bundle.")
    _require(node, config, "max_head_width", slices * config.channels)
    _require(node, config, "max_keys", keys)
    _require(node, config, "attention_words", keys * slices)
    # One scale serves every channel, those that pad a head included, which must stay at zero.
    if node.affine.bias.any() or any(np.ptp(part) for part in vars(node.affine).values()):
        raise InputError(
            f"Layer {node.name!r} scales attention by channel, or adds a bias. Give it a single "
            "scale, and do the rest in a 1x1 SumPool after it."
        )


def _check_selection(graph: Graph, node: nodes.Node, config: Config) -> None:
    sources = [graph.by_name[name] for name in node.sources]
    remedy = "Leave out token pruning."
    if isinstance(node, nodes.Uncertainty | nodes.Gather) and not config.max_tokens:
        raise InputError(
            f"Layer {node.name!r} prunes tokens, and the target has no token selector. Keep all "
            "tokens, or choose a target whose max_tokens is not 0."
        )
    if isinstance(node, nodes.Uncertainty):
        _at_most(node, graph.steps, "time steps", numbers.MAX_SCORED_STEPS, remedy)
        _at_most(node, sources[0].shape.channels, "classes", numbers.MAX_SCORED_CLASSES, remedy)
    if isinstance(node, nodes.Gather):
        tokens = prod(sources.pop().shape)
        _require(node, config, "max_tokens", tokens)
        # One group of all the tokens, and of those that stay, is in the buffer at once.
        cells = (tokens + node.shape.width) * ceil_div(graph.steps, config.steps)
        _require(
            node,
            config,
            "stream_kib",
            ceil_div(cells * config.beats * config.stream_word_bits, 8192),
        )
    if any(isinstance(source, nodes.Uncertainty) for source in sources):
        raise InputError(
            f"Layer {node.name!r} computes with tokens' scores, which the hardware keeps for one "
            "step only. Use them for nothing but ranking."
        )


def _at_most(node: nodes.Node, value: int, what: str, most: int, remedy: str) -> None:
    if value > most:
        raise InputError(
            f"Layer {node.name!r} has {value} {what}, and the limit is {most}. {remedy}"
        )


def _require(node: nodes.Node, config: Config, setting: str, needed: int) -> None:
    if (value := getattr(config, setting)) < needed:
        raise LimitError.of(
            setting,
            needed,
            f"Layer {node.name!r} needs {setting} of {needed} or more, and the config has {value}. "
            f"Raise {setting}, or choose a larger config.",
        )
