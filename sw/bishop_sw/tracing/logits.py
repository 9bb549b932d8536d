"""From what a network returns to the graph's last node."""

import torch
from torch import Tensor

from bishop_sw.models.traced.nodes import Node
from bishop_sw.tracing.builder import Builder, UnsupportedError
from bishop_sw.tracing.operations.reductions import mean, over_steps
from bishop_sw.tracing.operations.windows import copied
from bishop_sw.tracing.views import SAMPLES, View


def logits_node(graph: Builder, result: View, values: Tensor) -> tuple[Node, Tensor]:
    """The node whose mean over steps is the logits, and the logits among the result's `values`.

    A result for each step is averaged.
    """
    shape = tuple(result.index.shape)
    wrong = UnsupportedError(
        f"has the shape {shape} for a batch of {SAMPLES}, and is neither batch x classes nor that "
        "for each step. End with a mean or sum over the tokens"
    )
    if len(shape) not in (2, 3) or result.index.numel() % (SAMPLES * shape[-1]):
        raise wrong
    if len(shape) == 3 and (result.frame[0, 0, 0] - result.frame[-1, 0, 0]) % SAMPLES:
        result, values = result.moved(result.index.transpose(0, 1)), values.transpose(0, 1)
    result = result.moved(result.index.reshape(-1, SAMPLES, shape[-1]))
    if (result.frame % SAMPLES != torch.arange(SAMPLES)[:, None]).any() or result.token.diff(
        dim=0
    ).any():
        raise wrong
    logits = mean(graph, result, 0) if len(result.index) > 1 else result.moved(result.index[0])
    if logits.timed and graph.steps != 1:
        steps = logits.steps().unique()
        if len(steps) > 1:
            raise wrong
        logits = over_steps(graph, logits, steps, 1.0)
    in_order = torch.arange(SAMPLES * shape[-1], dtype=torch.int32).view(SAMPLES, -1)
    if logits.node.shape[1:] != (1, 1) or not torch.equal(logits.index, in_order):
        logits = copied(graph, logits, -1)
    return logits.node, values.reshape(-1, SAMPLES, shape[-1]).float().mean(0)
