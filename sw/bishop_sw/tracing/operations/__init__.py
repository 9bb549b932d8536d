"""What each torch function makes of the graph. Importing this fills `values.HANDLERS`."""

from bishop_sw.tracing.operations import (
    arithmetic,
    einsum,
    layers,
    levels,
    logic,
    matmul,
    pooling,
    products,
    pruning,
    reductions,
    stored,
    synonyms,
)

__all__ = [
    "arithmetic",
    "einsum",
    "layers",
    "levels",
    "logic",
    "matmul",
    "pooling",
    "products",
    "pruning",
    "reductions",
    "stored",
    "synonyms",
]
