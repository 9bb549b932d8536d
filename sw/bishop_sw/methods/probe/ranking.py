"""Gives a model's token selectors the scores that its probes learned."""

import logging
from collections.abc import Sequence

from bishop_hw.errors import InputError
from bishop_sw.methods.probe.study import Scorer
from bishop_sw.models import Model

log = logging.getLogger(__name__)


def by_block(model: Model, scorers: Sequence[Scorer]) -> dict[str, tuple[float, ...]]:
    """For `Pruning.scorers`."""
    chosen: dict[str, tuple[float, ...]] = {}
    for scorer in scorers:
        if scorer.block is None:
            raise InputError(
                "The probe has not seen the tokens that a selector ranks. Train it on the model "
                "again, with --block and the block that is to prune."
            )
        if scorer.block in chosen:
            raise InputError(f"'{scorer.block}' is given two probes. Leave one out.")
        if scorer.model != model.weights_digest():
            log.warning(
                "The probe of '%s' was trained on a model with other weights, and may rank badly.",
                scorer.block,
            )
        chosen[scorer.block] = scorer.weights
    return chosen
