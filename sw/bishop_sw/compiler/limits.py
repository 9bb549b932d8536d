"""Proofs that a graph is within a config's limits, in exact integers from the real weights."""

from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from math import prod
from typing import NamedTuple

import numpy as np

from bishop_hw import isa, numbers
from bishop_hw.config import Config
from bishop_hw.encoding import limit
from bishop_hw.errors import InputError
from bishop_hw.latencies import tree_depth
from bishop_sw.compiler.channels import product_blocks
from bishop_sw.compiler.tensors import ceil_div
from bishop_sw.graph import nodes
from bishop_sw.graph.check import Scaled, check, sum_bounds
from bishop_sw.graph.nodes import Graph, Precision
from bishop_sw.graph.storage import MAX_STEPS

WEIGHT_WIDTHS = (4, numbers.WEIGHT_BITS)
_SIDES = ("tokens", "steps")


class Limit(NamedTuple):
    """One that a model passes. It would not with `setting` at `needed`, if there is a setting."""

    text: str
    setting: str | None = None
    needed: int = 0


class LimitError(InputError):
    limits: list[Limit]
    settings: dict[str, int]
    """Those that lift all of the `limits`. It is empty if no config does."""

    @staticmethod
    def of(config: Config, limits: list[Limit]) -> "LimitError":
        lines = list(dict.fromkeys(limit.text for limit in limits))
        settings: dict[str, int] = {}
        try:
            lifted = raised(config, limits).to_dict()
        except InputError as error:
            lines.append(f"No config takes it, so use a smaller model or input. {error}")
        else:
            changes = {key: value for key, value in lifted.items() if value != getattr(config, key)}
            settings = changes if all(limit.setting for limit in limits) else {}
            if changes:
                flags = " ".join(f"--set {key}={value}" for key, value in changes.items())
                lines.append(f"{'This would do' if settings else 'Also give'}: {flags}")
        refusal = LimitError("\n".join(lines))
        refusal.limits, refusal.settings = limits, settings
        return refusal


def raised(config: Config, limits: Iterable[Limit]) -> Config:
    """`config`, with the least values that lift those of `limits` that have a setting."""
    about = {setting.name: setting.metadata for setting in fields(Config)}
    values = config.to_dict()
    for _, setting, needed in limits:
        if setting:
            value = needed if about[setting]["any_value"] else 1 << tree_depth(needed)
            values[setting] = max(values[setting], value)
    # Room for more keys makes attention's sums wider.
    wide = replace(config, **values | {"sum_bits": about["sum_bits"]["high"]})
    return replace(wide, sum_bits=max(values["sum_bits"], wide.attention_bits))


def within_limits(graph: Graph, config: Config) -> Config:
    """`config`, with each setting that is too low for `graph` raised as far as it must be."""
    limits = passed_limits(graph, config)
    if not all(limit.setting for limit in limits):
        raise LimitError.of(config, limits)
    return raised(config, limits)


def check_limits(graph: Graph, config: Config) -> None:
    if limits := passed_limits(graph, config):
        raise LimitError.of(config, limits)


def passed_limits(graph: Graph, config: Config) -> list[Limit]:
    """Each limit that `graph` passes, once, by the layer that needs the most.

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
    if graph.steps > MAX_STEPS:
        return [Limit(f"The model has {graph.steps:,} steps. Use at most {MAX_STEPS:,}.")]
    worst: dict[str, Limit] = {}
    for node in graph.nodes:
        for found in _of_node(graph, node, config):
            about = found.setting or found.text
            if about not in worst or found.needed > worst[about].needed:
                text = f"Layer {node.name!r} {found.text}"
                worst[about] = found._replace(text=text)
    return list(worst.values())


def _of_node(graph: Graph, node: nodes.Node, config: Config) -> Iterator[Limit]:
    if isinstance(node, nodes.Attention):
        yield from _check_attention(graph, node, config)
    if isinstance(node, nodes.Product):
        yield from _check_product(graph, node, config)
    yield from _check_selection(graph, node, config)
    if isinstance(node, Scaled):
        low, high = sum_bounds(graph, node)
        yield from _require(config, "sum_bits", max(high, ~low).bit_length() + 1)


def attention_spans(node: nodes.Attention, config: Config) -> range:
    """The lengths of time, in chunks, that the attention core holds, and that cut no ECP bundle."""
    channels, height, width = node.shape
    slices = ceil_div(channels // node.heads, config.channels)
    least = _bundle_chunks(node, config)
    return range(least, held_chunks(height * width, slices, config) + 1, least)


def held_chunks(tokens: int, slices: int, config: Config) -> int:
    """The most for which the attention core has room."""
    keys = ceil_div(tokens, config.attention_keys) * config.attention_keys
    words = min(config.attention_words // keys, numbers.MAX_QUERY_WORDS)
    return min(config.max_keys // keys, words // slices, limit(isa.Drain, "chunks"))


def _bundle_chunks(node: nodes.Attention, config: Config) -> int:
    prunes = node.query_threshold or node.key_threshold
    return ceil_div(node.bundle[1], config.steps) if prunes else 1


def _check_attention(graph: Graph, node: nodes.Attention, config: Config) -> Iterator[Limit]:
    channels, height, width = node.shape
    remedy = "Use a smaller input, or pool before it."
    yield from _at_most(height * width, "tokens", limit(isa.Scan, "rows"), remedy)
    chunks = ceil_div(graph.steps, config.steps)
    chunks = chunks if node.sum_steps else min(_bundle_chunks(node, config), chunks)
    slices = ceil_div(channels // node.heads, config.channels)
    yield from _check_head(height * width, slices, chunks, config)
    if node.sum_steps:
        most = limit(isa.Drain, "chunks")
        yield from _at_most(chunks, "chunks of time to sum", most, "Use fewer steps.")
    threshold = max(node.query_threshold, node.key_threshold)
    yield from _at_most(
        threshold, "as its ECP threshold", limit(isa.Mark, "ecp_threshold"), "Lower it."
    )
    for side, size, name in zip(node.bundle, (height * width, graph.steps), _SIDES, strict=True):
        most = 1 << limit(isa.Mark, f"bundle_{name}")
        yield from _at_most(
            min(side, size), f"{name} in an ECP bundle", most, "Use a smaller bundle."
        )
    # One scale serves every channel, those that pad a head included, which must stay at zero.
    if node.affine.bias.any() or any(np.ptp(part) for part in vars(node.affine).values()):
        yield Limit(
            "scales attention by channel, or adds a bias. Give it a single "
            "scale, and do the rest in a 1x1 SumPool after it."
        )


def _check_product(graph: Graph, node: nodes.Product, config: Config) -> Iterator[Limit]:
    slices, block = product_blocks(graph, node, config)
    yield from _check_head(block, slices, 1, config)
    by_head = (part.reshape(node.heads, -1) for part in vars(node.affine).values())
    if node.affine.bias.any() or any(np.ptp(part, axis=1).any() for part in by_head):
        yield Limit(
            "scales a product by channel, or adds a bias. Give it one scale "
            "for each head, and do the rest in a 1x1 SumPool after it."
        )


def _check_head(tokens: int, slices: int, chunks: int, config: Config) -> Iterator[Limit]:
    yield from _require(config, "attention_keys", 1)
    at_once = config.attention_keys or 1
    keys = ceil_div(tokens, at_once) * at_once * chunks
    remedy = "Use more heads, or a config with more channels or steps."
    yield from _at_most(chunks * slices, "words in a query", numbers.MAX_QUERY_WORDS, remedy)
    yield from _require(config, "max_head_width", slices * config.channels)
    yield from _require(config, "max_keys", keys)
    yield from _require(config, "attention_words", keys * slices)


def _check_selection(graph: Graph, node: nodes.Node, config: Config) -> Iterator[Limit]:
    sources = [graph.by_name[name] for name in node.sources]
    remedy = "Leave out token pruning."
    if isinstance(node, nodes.Uncertainty):
        yield from _at_most(graph.steps, "time steps", numbers.MAX_SCORED_STEPS, remedy)
        yield from _at_most(
            sources[0].shape.channels, "classes", numbers.MAX_SCORED_CLASSES, remedy
        )
    if isinstance(node, nodes.Gather):
        tokens = prod(sources.pop().shape)
        if not config.max_tokens:
            text = f"prunes {tokens} tokens, and the target has no token selector. Keep all tokens,"
            yield Limit(f"{text} or raise max_tokens.", "max_tokens", max(tokens, 2))
        yield from _require(config, "max_tokens", tokens)
        # One group of all the tokens, and of those that stay, is in the buffer at once.
        cells = tokens + node.shape.width
        yield from _require(
            config,
            "stream_kib",
            ceil_div(cells * config.beats * config.stream_word_bits, 8192),
        )
    if any(isinstance(source, nodes.Uncertainty) for source in sources):
        yield Limit(
            "computes with tokens' scores, which the hardware keeps for one "
            "step only. Use them for nothing but ranking."
        )


def _at_most(value: int, what: str, most: int, remedy: str) -> Iterator[Limit]:
    if value > most:
        yield Limit(f"has {value} {what}, and the limit is {most}. {remedy}")


def _require(config: Config, setting: str, needed: int) -> Iterator[Limit]:
    if (value := getattr(config, setting)) < needed:
        text = f"needs {setting} of {needed} or more, and the config has {value}."
        yield Limit(text, setting, needed)
