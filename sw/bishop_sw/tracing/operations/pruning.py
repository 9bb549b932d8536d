"""ECP and token pruning, as graph nodes."""

from math import prod

import torch
from torch import Tensor

from bishop_sw.graph.nodes import Shape
from bishop_sw.models.ecp import ECP
from bishop_sw.models.traced.nodes import Gather, LinearScore, Node, Uncertainty
from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.operations.matmul import attention
from bishop_sw.tracing.values import Value, as_view, constant, handles
from bishop_sw.tracing.views import SAMPLES, View, frame_index


@handles("pruned_attention")
def pruned_attention(graph: Builder, q: Value, k: Value, v: Value, ecp: ECP) -> View:
    """Of `(T*B, heads, channels, tokens)`."""
    q, k, v = (as_view(graph, x) for x in (q, k, v))
    if not all(x.is_spikes and x.node.shape == q.node.shape for x in (q, k, v)):
        raise UnsupportedError("has ECP, which needs a Q, K and V of spikes, and of one shape")
    if max(ecp.query_threshold, ecp.key_threshold) > 1:
        _require_bundles_in_order(graph, q, ecp)
    factors = q.moved(q.index.mT), k.moved(k.index.mT), v.moved(v.index.mT)
    result = attention(graph, *factors, ecp=ecp)
    return result.moved(result.index.mT)


def _require_bundles_in_order(graph: Builder, x: View, ecp: ECP) -> None:
    rows = x.index.flatten(1)
    if ecp.bundle[1] > 1:
        graph.agree_on_steps(ecp.time_steps)
    frames = torch.arange(len(rows)) if ecp.bundle[1] > 1 else rows[:, 0] // x.frame_size
    if not torch.equal(rows.long(), frame_index(frames, x.node).flatten(1).long()):
        raise UnsupportedError(
            "has ECP, whose bundles need (T*B, C, tokens) with steps, channels and tokens in order"
        )


@handles("uncertainty")
def uncertainty(graph: Builder, logits: Value, time_steps: int) -> View:
    graph.agree_on_steps(time_steps)
    source = as_view(graph, logits).node
    shape = source.shape._replace(channels=1)
    return _of_samples(graph.keep(Uncertainty(name=graph.name, shape=shape, sources=(source,))))


@handles("linear_score")
def linear_score(graph: Builder, x: Value, weights: Tensor, time_steps: int) -> View:
    graph.agree_on_steps(time_steps)
    source, weight = as_view(graph, x).node, constant(weights).view(1, -1, 1, 1)
    node = LinearScore(
        name=graph.name,
        shape=source.shape._replace(channels=1),
        sources=(source,),
        weight=weight,
        bias=weight.new_zeros(1),
    )
    return _of_samples(graph.keep(node))


def _of_samples(node: Node) -> View:
    return View(node, frame_index(torch.arange(SAMPLES, dtype=torch.int32), node))


@handles("kept_tokens")
def kept_tokens(graph: Builder, x: Value, scores: Value, keep: int, rest: bool = False) -> View:
    x, scores = as_view(graph, x), as_view(graph, scores)
    channels, *grid = x.node.shape
    node = Gather(
        name=graph.name,
        shape=Shape(channels, 1, prod(grid) - keep if rest else keep),
        sources=(x.node, scores.node),
        keep=keep,
        rest=rest,
    )
    return x.through(graph.keep(node), frame_index(x.whole_frames(), node))


@handles("other_tokens")
def other_tokens(graph: Builder, x: Value, scores: Value, keep: int) -> View:
    return kept_tokens(graph, x, scores, keep, rest=True)
