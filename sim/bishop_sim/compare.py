"""Compares what the RTL made in one run with the golden model."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from bishop_hw.errors import CheckError
from bishop_sim.monitor import Retired, spike_tiles
from bishop_sw.compiler import Program
from bishop_sw.graph import nodes
from bishop_sw.graph.golden import evaluate


@dataclass(frozen=True)
class Mismatch:
    """Tokens are counted row by row. The logits have one step, and like a readout one token."""

    sample: int
    layer: str
    step: int
    token: int
    channel: int
    rtl: int
    golden: int
    cycle: int | None = field(default=None, compare=False)
    """When the RTL made it, from the start of the simulation."""

    def __str__(self) -> str:
        return (
            f"Sample {self.sample} first differs in layer {self.layer}, step {self.step}, token "
            f"{self.token}, channel {self.channel}: the RTL has {self.rtl}, the golden model "
            f"{self.golden}."
        )


@dataclass(frozen=True)
class Comparison:
    compared: int
    mismatches: int
    first: Mismatch | None
    logits: list[list[int]]

    def check(self) -> None:
        if self.first:
            raise CheckError(str(self.first))


def compare_run(
    program: Program,
    samples: NDArray[np.uint8],
    first_sample: int,
    output: bytes,
    retired: list[Retired] | None,
) -> Comparison:
    """The logits and readouts in memory, and with the monitor's log every spike as it was made."""
    graph, logits, readouts = program.graph, program.unpack(output), program.unpack_readouts(output)
    golden = evaluate(graph, samples, keep=retired is not None)
    order: dict[str, float] = {node.name: index for index, node in enumerate(graph.nodes)}
    unseen = {node.name for node in graph.nodes if isinstance(node, nodes.Neuron)}
    compared = mismatches = 0
    found = []
    for tile in spike_tiles(program, retired) if retired else ():
        if tile.sample >= len(samples):
            continue
        whole = golden.tensors[tile.node][tile.sample]
        expected = whole[tile.steps, tile.channels, tile.rows, tile.columns]
        differences = np.argwhere((tile.spikes != expected).transpose(0, 2, 3, 1))
        unseen.discard(tile.node)
        compared += expected.size
        mismatches += len(differences)
        for step, row, column, channel in differences[:1].tolist():
            token = (tile.rows.start + row) * whole.shape[-1] + tile.columns.start + column
            spike = int(tile.spikes[step, channel, row, column])
            place = (tile.steps.start + step, token, int(tile.channels[channel]))
            sample, cycle = first_sample + tile.sample, tile.cycle_of(step, channel, row, column)
            found.append(Mismatch(sample, tile.node, *place, spike, 1 - spike, cycle))
    if unseen and retired is not None:
        raise CheckError(f"The RTL gave no spikes of layer {min(unseen)!r}.")

    ended = retired[-1].ended_at if retired else None
    outputs = [(graph.nodes[-1].name, logits[:, None], golden.logits[:, None])]
    for (name, _), sums, wanted in zip(graph.readouts, readouts, golden.readouts, strict=True):
        order[f"{name} (readout)"] = order[name] + 0.5  # after the spikes that it counts
        outputs.append((f"{name} (readout)", sums, wanted))
    for name, given, wanted in outputs:
        differences = np.argwhere(given[: len(samples)] != wanted)
        compared += wanted.size
        mismatches += len(differences)
        for sample, step, channel in differences[:1].tolist():
            values = int(given[sample, step, channel]), int(wanted[sample, step, channel])
            found.append(Mismatch(first_sample + sample, name, step, 0, channel, *values, ended))
    first = min(
        found, key=lambda m: (m.sample, order[m.layer], m.step, m.token, m.channel), default=None
    )
    answers = program.answer(logits, readouts)[: len(samples)]
    return Comparison(compared, mismatches, first, answers.tolist())
