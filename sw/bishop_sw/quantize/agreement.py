"""How well an integer graph follows the user's own float module, from end to end.

Distant logits alone are no fault, since a spiking network amplifies any small change. Nor is an
inexact layer alone, since a trained network may shrug that off. Together they are.
"""

import logging
from dataclasses import dataclass
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from bishop_sw.graph.golden import evaluate
from bishop_sw.graph.nodes import Graph, Integers
from bishop_sw.models import Model
from bishop_sw.models.traced.nodes import Node
from bishop_sw.quantize.comparison import float_decisions
from bishop_sw.tracing import FloatGraph, capture, own_logits, trace

log = logging.getLogger(__name__)

FIRST_SAMPLES = 4
MORE_VALUES = 1 << 25
"""Of all nodes, steps and samples together, when an alarm is tested on more samples."""
POOR_LABELS = 0.75
POOR_LOGITS = 0.4
POOR_LAYER = 0.1
"""Of a layer's spikes, given the float model's inputs. With 8-bit weights, 0.03 is usual."""
FEWEST_SPIKES = 50
"""A layer with fewer is judged as if it had these, so that one flip is not blamed."""


@dataclass(frozen=True)
class Agreement:
    samples: int
    labels: float
    """The share of the samples to which both give the same label."""
    logit_error: float
    """The logits' distance over their size, both less their mean over the classes."""
    layer: str | None = None
    """Where to look. It is given only if the agreement is poor."""

    def __str__(self) -> str:
        return (
            f"The integer model gives the float model's label for "
            f"{round(self.labels * self.samples)} of {self.samples} calibration samples, and its "
            f"logits differ by {self.logit_error:.0%}."
        )


def measure_agreement(
    model: Model,
    graph: Graph,
    x: NDArray[np.uint8],
    *,
    logits: Integers | None = None,
    traced: FloatGraph | None = None,
) -> Agreement:
    """On the first few of the samples `x`, and on more before it warns.

    The graph's `logits` for the first samples, and the `traced` model, save making them again.
    """
    logits = evaluate(graph, x[:FIRST_SAMPLES]).logits if logits is None else logits
    few = x[: len(logits)]
    got, wanted = torch.tensor(logits) * graph.logit_scale, _float_logits(model, few)
    if _is_close(found := _compared(got, wanted)):
        return found
    worst = int((got - wanted).norm(dim=1).argmax())
    errors, traced_logits = _own_errors(traced or trace(model, x), graph, x[[worst]])
    if _distance(traced_logits, wanted[[worst]]) > POOR_LAYER:
        capture(model, x[[worst]])  # which checks itself, and so refuses a trace that is wrong
    layer = max(errors, key=errors.__getitem__)
    if errors[layer] <= POOR_LAYER:
        return found
    size = graph.steps * sum(prod(node.shape) for node in graph.nodes)
    if len(more := x[len(few) : MORE_VALUES // size]):
        got = torch.cat([got, torch.tensor(evaluate(graph, more).logits) * graph.logit_scale])
        wanted = torch.cat([wanted, _float_logits(model, more)])
    if _is_close(found := _compared(got, wanted)):
        return found
    log.warning(
        "%s Look at '%s': given the float model's inputs, its outputs are %.0f%% off. More weight "
        "bits, or training for the width, may help. `compile --layers` shows every layer, and "
        "`eval` what the accuracy loses.",
        *(found, layer, 100 * errors[layer]),
    )
    return _compared(got, wanted, layer)


def _float_logits(model: Model, x: NDArray[np.uint8]) -> Tensor:
    return own_logits(model.network, model.preprocessing.normalise(x))


def _compared(got: Tensor, wanted: Tensor, layer: str | None = None) -> Agreement:
    # Spike counts often tie, and then any of the best classes is the float model's label.
    chosen = wanted.gather(1, got.argmax(1, keepdim=True))[:, 0]
    labels = float((chosen == wanted.amax(1)).double().mean())
    return Agreement(len(got), labels, _distance(got, wanted), layer)


def _is_close(found: Agreement) -> bool:
    return found.labels >= POOR_LABELS and found.logit_error <= POOR_LOGITS


def _own_errors(
    traced: FloatGraph, graph: Graph, x: NDArray[np.uint8]
) -> tuple[dict[str, float], Tensor]:
    """Of each neuron layer and the last, given the traced graph's spikes; and that one's logits."""
    last: list[Tensor] = []

    def keep(node: Node, values: Tensor) -> None:
        last[:] = [values]

    spikes, ranks = float_decisions(traced, x, keep)
    result, logits = evaluate(graph, x, True, spikes | ranks), last[0].mean(0).flatten(1)
    rounded = torch.tensor(result.logits) * graph.logit_scale
    errors = {graph.nodes[-1].name: _distance(rounded, logits)}
    for name, wanted in spikes.items():
        got = result.tensors[name]
        count = max(int(wanted.sum()), int(got.sum()), FEWEST_SPIKES)
        errors[name] = int((got != wanted).sum()) / count
    return errors, logits


def _distance(got: Tensor, wanted: Tensor) -> float:
    if wanted.shape[1] > 1:
        got, wanted = (x - x.mean(1, keepdim=True) for x in (got, wanted))
    return float((got - wanted).norm() / max(wanted.norm(), got.norm(), 1e-30))
