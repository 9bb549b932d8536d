"""Inputs for when no data is given."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from bishop_hw.errors import InputError
from bishop_sw.compiler import Program
from bishop_sw.data import open_dataset
from bishop_sw.graph.nodes import Graph, Input


def noise(graph: Graph, count: int) -> NDArray[np.uint8]:
    """The same random pixels or events each time."""
    source = graph.nodes[0]
    assert isinstance(source, Input)
    steps, values = ((), 256) if source.still else ((graph.steps,), 2)
    shape = (count, *steps, *source.shape)
    return np.random.RandomState(0).randint(values, size=shape, dtype=np.uint8)


def first_samples(program: Program, data: Any, split: str | None, count: int) -> NDArray[np.uint8]:
    dataset = open_dataset(data, program.preprocessing, split=split, limit=count)
    return dataset.take(range(len(dataset)))[0]


def given_or_noise(program: Program, data: Any, split: str | None, count: int) -> NDArray[np.uint8]:
    if count < 1:
        raise InputError(f"The limit is {count}. Give 1 or more samples.")
    return (
        noise(program.graph, count) if data is None else first_samples(program, data, split, count)
    )
