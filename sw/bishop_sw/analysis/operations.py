"""Counts of synaptic operations. Tensors are steps x samples x channels x height x width."""

import torch
from torch import Tensor
from torch.nn import functional

from bishop_sw.graph import nodes, sparsity
from bishop_sw.models.traced import nodes as real

ADD_PJ = 0.9
MULTIPLY_ADD_PJ = 4.6
"""32-bit floats at 45 nm, from Horowitz (ISSCC 2014), as the papers on spiking networks use."""


def of_convolution(node: nodes.Conv | real.Conv, x: Tensor) -> int:
    """One for each weight that meets an input other than zero. Padding meets none."""
    outputs, _, *kernel = node.weight.shape
    present = (x != 0).sum((0, 1, 2), dtype=torch.float64)[None, None]
    met = functional.conv2d(
        present, present.new_ones(1, 1, *kernel), None, node.stride, node.padding
    )
    return int(met.sum()) * (outputs // node.groups)


def of_product(node: nodes.Product | real.Product, spikes: Tensor) -> int:
    """One for each number that a spike selects."""
    return int(spikes.count_nonzero()) * (node.shape.channels // node.heads)


def of_attention(node: nodes.Attention | real.Attention, *sources: Tensor) -> int:
    """After ECP: one for each pair of spikes in `Q K^T`, and in `S V` for each score and spike."""
    q, k, v = (x.float().flatten(3).unflatten(2, (node.heads, -1)).mT for x in sources)
    if ecp := node if isinstance(node, nodes.Attention) else getattr(node, "ecp", None):
        q = sparsity.pruned_rows(q, ecp.query_threshold, ecp.bundle)
        k = sparsity.pruned_rows(k, ecp.key_threshold, ecp.bundle)
    scores = q @ k.mT
    selected = (scores != 0).sum(-2) * v.sum(-1).long()
    return int(scores.sum(dtype=torch.float64)) + int(selected.sum())
