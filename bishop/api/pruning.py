"""Giving a model its ECP thresholds, keep ratios and ranking."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bishop.api.models import AnyModel, as_model, prunable
from bishop.api.outputs import AnyPath
from bishop.calibration import draw, opened
from bishop_hw.errors import InputError
from bishop_hw.reprs import one_line
from bishop_sw.data import Preprocessing
from bishop_sw.data.score import Score
from bishop_sw.graph.nodes import Pair
from bishop_sw.methods.probe.folder import read_scorer
from bishop_sw.methods.probe.ranking import by_block
from bishop_sw.methods.probe.study import Probe, Scorer
from bishop_sw.methods.pruning.choice import Ratios, Thresholds, choose, pruned
from bishop_sw.methods.pruning.search import Search, search
from bishop_sw.methods.pruning.shares import thresholds_for
from bishop_sw.models import Model

logger = logging.getLogger(__name__)

_SEARCH_SAMPLES, _SHARE_SAMPLES = 5000, 256


@dataclass(frozen=True)
class Pruned:
    model: Model
    search: Search | None
    """What was measured, if there was a budget."""

    __repr__ = one_line


def prune(
    model: AnyModel,
    *,
    ecp: Thresholds | None = None,
    keep: Ratios | None = None,
    ecp_bundle: Pair | None = None,
    fate: str | None = None,
    ranking: str | None = None,
    seed: int | None = None,
    probe: Probe | AnyPath | Sequence[Probe | AnyPath] | None = None,
    drop_rows: float | None = None,
    budget: float | None = None,
    only: str | None = None,
    evaluations: int | None = None,
    data: Any = None,
    split: str | None = None,
    limit: int | None = None,
    device: str | None = None,
    preprocessing: Preprocessing | None = None,
) -> Pruned:
    """A copy of `model` in which each setting that is given replaces the model's own.

    With a `probe`, or its folder, or one for each of several blocks, tokens rank by its score.
    `drop_rows` then sets the thresholds that drop that share of Q's and K's rows on `data`. With a
    `budget`, in points of accuracy on `data`, a search prunes further from there.
    """
    if ecp is not None and drop_rows is not None:
        raise InputError("Both ecp and drop_rows set the thresholds. Leave one out.")
    if budget is None and (only, evaluations) != (None, None):
        raise InputError("only and evaluations are settings of the search. Give it a budget.")
    measures = budget is not None or drop_rows is not None
    if measures and data is None:
        raise InputError("A budget or drop_rows is measured on samples. Give data.")
    for name, value in {
        "Data": data,
        "A split": split,
        "A limit": limit,
        "A device": device,
    }.items():
        if value is not None and not measures:
            raise InputError(
                f"{name} is given, and nothing to measure. Give a budget or drop_rows."
            )

    drops_tokens = keep is not None or only == "uncert"
    model = prunable(as_model(model, preprocessing), ecp is not None or measures, drops_tokens)
    given: dict[str, Any] = {"bundle": ecp_bundle, "fate": fate, "ranking": ranking, "seed": seed}
    if probe is not None:
        if ranking not in (None, "probe"):
            raise InputError(f"Both a probe and the ranking {ranking!r} are given. Leave one out.")
        probes = probe if isinstance(probe, list | tuple) else [probe]
        given |= {"ranking": "probe", "scorers": by_block(model, [*map(_scorer, probes)])}
    model = pruned(model, choose(model, ecp=ecp, keep=keep, **given))
    if probe is not None and budget is None and not model.pruning.keep:
        logger.warning("The probe ranks tokens, and no block drops any yet. Give a keep ratio.")
    if not measures:
        return Pruned(model, None)

    usual, default_split = (_SHARE_SAMPLES, "train") if budget is None else (_SEARCH_SAMPLES, "val")
    count = usual if limit is None else limit
    dataset = opened(data, model.preprocessing, count, split, default_split)
    model = replace(model, preprocessing=dataset.preprocessing)  # features get their range
    x, y = draw(dataset, model.preprocessing, count, split=None, default_split=default_split)
    if drop_rows is not None:
        model = pruned(model, choose(model, ecp=thresholds_for(model, x, drop_rows, device=device)))
    if budget is None:
        return Pruned(model, None)
    score = Score(dataset)
    found = search(
        model, x, y, budget, only=only, evaluations=evaluations, device=device, score=score
    )
    return Pruned(pruned(model, found.best.pruning), found)


def _scorer(probe: object) -> Scorer:
    if isinstance(probe, str | os.PathLike):
        return read_scorer(Path(probe).expanduser())
    if not isinstance(probe, Probe):
        raise InputError(
            f"A probe cannot be a {type(probe).__name__}. Give what bishop.probe returns or wrote."
        )
    return probe.scorer
