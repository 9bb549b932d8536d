"""Inputs for when no data is given."""

import numpy as np
from numpy.typing import NDArray

from bishop_sw.graph.nodes import Graph, Input


def noise(graph: Graph, count: int) -> NDArray[np.uint8]:
    """The same random pixels or events each time."""
    source = graph.nodes[0]
    assert isinstance(source, Input)
    steps, values = ((), 256) if source.still else ((graph.steps,), 2)
    shape = (count, *steps, *source.shape)
    return np.random.RandomState(0).randint(values, size=shape, dtype=np.uint8)
