"""Which tensors hold whole numbers, however they were computed."""

import torch
from torch import Tensor

from bishop_sw.models.traced import nodes
from bishop_sw.tracing.builder import Builder, only_scales
from bishop_sw.tracing.views import View


def whole_range(node: nodes.Node) -> tuple[int, int] | None:
    """Bounds on a node's values, if all are whole."""
    if node.ceiling:
        return 0, node.ceiling
    match node:
        case nodes.Conv(pad_value=None):
            weight, bias = node.weight.flatten(1), node.bias
        case nodes.SumPool():
            weight = node.gain[:, None].expand(-1, node.kernel[0] * node.kernel[1])
            bias = node.bias
        case nodes.Add():
            b = whole_range(node.sources[1])
            a = b and whole_range(node.sources[0])
            return (a[0] + b[0], a[1] + b[1]) if a and b else None
        case nodes.Constant(table=table) if not table.frac().any():
            return int(table.min()), int(table.max())
        case nodes.Pad() if not node.border.any():
            weight, bias = torch.ones(1, 1), torch.zeros(1)
        case _:
            return None
    if weight.frac().any() or bias.frac().any() or not (source := whole_range(node.sources[0])):
        return None
    low, high = weight * min(source[0], 0), weight * max(source[1], 0)
    least, most = (pick(low, high).sum(1) + bias for pick in (torch.minimum, torch.maximum))
    return int(least.min()), int(most.max())


def as_whole(graph: Builder, x: View) -> View:
    """As spikes, if all its values are 0 or 1, as those of `1 - spikes` are."""
    if x.averaged or x.node.ceiling or whole_range(x.node) != (0, 1):
        return x
    return x.through(graph.nonzero(x.node))


def unscaled(x: View) -> tuple[View, Tensor]:
    """Whole numbers without the factor that scales them, as in `q * scale`, and that factor."""
    node = x.node
    if not only_scales(node) or node.bias.any() or not node.sources[0].ceiling:
        return x, torch.ones((), dtype=torch.float64)
    uniform = node.gain.min() == node.gain.max()
    return x.through(node.sources[0]), node.gain[0] if uniform else node.gain[x.channel.long()]
