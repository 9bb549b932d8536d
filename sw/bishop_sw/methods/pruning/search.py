"""Finds the pruning that saves the most work within an accuracy budget.

Each threshold and keep ratio is a knob with a ladder of settings. The search takes, again and
again, the rung that saves the most work for the least drift of the logits. Drift is smooth and
needs no labels, so the noise of a spiking network's accuracy cannot steer the search; accuracy
only ends a knob's climb.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import inf, sqrt

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from bishop_hw.errors import InputError
from bishop_hw.progress import Progress
from bishop_hw.reprs import one_line
from bishop_sw.data.score import Score
from bishop_sw.methods.pruning.shares import nearest_threshold
from bishop_sw.methods.pruning.trials import Trials
from bishop_sw.models import Model
from bishop_sw.models.pruned import block_paths, last_blocks, needs_grid
from bishop_sw.models.pruning import Pruning

log = logging.getLogger(__name__)

METHODS = ("ecp", "uncert")
EVALUATIONS_PER_KNOB = 25
_ROW_SHARES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97)
_RATIOS = (0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1)
_LEAST_DRIFT = 1e-6


@dataclass(frozen=True)
class Point:
    """A pruning, as the float model does with it on the search's samples."""

    pruning: Pruning
    accuracy: float
    """From 0 to 1."""
    work: float
    """Estimated additions for one sample."""


@dataclass(frozen=True)
class Search:
    start: Point
    best: Point
    samples: int
    evaluations: int

    __repr__ = one_line


def search(
    model: Model,
    x: NDArray[np.uint8],
    y: NDArray[np.int64],
    budget: float,
    *,
    only: str | None = None,
    evaluations: int | None = None,
    device: str | None = None,
    score: Score | None = None,
) -> Search:
    """Prune further from the model's own settings, losing at most `budget` points against them.

    The loss on the labelled samples, plus its standard error, stays within the budget. `only`
    names one of `METHODS`. By default the search runs on the device that holds the model.
    `score` is told the model's answers before the search, to check the labels' order.
    """
    if not 0 <= budget <= 100:
        raise InputError(f"The budget is {budget}. Give points of accuracy, from 0 to 100.")
    if only not in (None, *METHODS):
        raise InputError(f"only is {only!r}. Give {' or '.join(METHODS)}, or leave it out.")
    if evaluations is not None and evaluations < 2:
        raise InputError(f"evaluations is {evaluations}. Give 2 or more.")
    trials = Trials(model, x, device)
    layers = [] if only == "uncert" else list(trials.attention)
    blocks = [] if only == "ecp" else _prunable_blocks(model)
    if not layers and not blocks:
        raise InputError(
            f"The model has nothing for {only or 'the search'} to prune. ECP needs a "
            "SelfAttention, and Uncert a transformer whose last block needs no grid."
        )
    judge = _Judge(trials, y, model.pruning, score)
    knobs = list(_knobs(trials, model.pruning, layers, blocks))
    limit = evaluations or EVALUATIONS_PER_KNOB * max(len(knobs), 1)

    # A threshold of 1 loses nothing, and skips the empty rows.
    lossless = dict.fromkeys(layers, (1, 1)) | dict(model.pruning.ecp)
    best = judge(replace(model.pruning, ecp=lossless))
    with Progress(desc="Searching", unit="trial") as progress:
        while knobs and (judge.count < limit or any(knob.base is best for knob in knobs)):
            # A knob's last worth stands until it leads: most steps then need few trials.
            fresh = [knob for knob in knobs if knob.base is best]
            knob = max(knobs if judge.count < limit else fresh, key=lambda knob: knob.worth)
            if knob.base is not best:
                knob.try_next(best, judge)
                progress.update()
            elif knob.outcome.loss <= budget:
                best = knob.outcome
                knob.move_on()
                progress.set_postfix(accuracy=best.accuracy, work=best.work / judge.start.work)
            else:
                knob.fail()
            knobs = [knob for knob in knobs if knob.rungs]
    if knobs:
        log.warning("The search ended at its limit of %d evaluations. More may save more.", limit)
    return Search(judge.start.point, best.point, len(x), judge.count)


@dataclass(frozen=True)
class _Outcome(Point):
    drift: float
    """One less the mean cosine between the centred logits and those of the start."""
    loss: float
    """Points of accuracy lost since the start, plus their standard error."""

    @property
    def point(self) -> Point:
        return Point(self.pruning, self.accuracy, self.work)


class _Judge:
    def __init__(
        self, trials: Trials, y: NDArray[np.int64], start: Pruning, score: Score | None
    ) -> None:
        logits, work = trials.run(start)
        if y.shape != logits.shape[:1] or not 0 <= y.min() <= y.max() < logits.shape[1]:
            raise InputError(
                f"The search needs a label from 0 to {logits.shape[1] - 1} for each sample. Give "
                "labelled data of the model's classes."
            )
        if score:
            score.add(y, logits.cpu().numpy())
            score.check_order()
        self._trials, self._labels = trials, torch.tensor(y, device=logits.device)
        self._logits, self._right = _direction(logits), self._hits(logits)
        self.start = _Outcome(start, float(self._right.mean()), work, 0.0, 0.0)
        self.count = 1

    def __call__(self, pruning: Pruning) -> _Outcome:
        self.count += 1
        logits, work = self._trials.run(pruning)
        right = self._hits(logits)
        drift = (_direction(logits) - self._logits).square().sum(1).mean() / 2
        lost = self._right - right
        loss = lost.mean() + lost.std(correction=0) / sqrt(len(lost))
        return _Outcome(pruning, float(right.mean()), work, float(drift), 100 * float(loss))

    def _hits(self, logits: Tensor) -> Tensor:
        return (logits.argmax(1) == self._labels).double()


def _direction(logits: Tensor) -> Tensor:
    return functional.normalize(logits - logits.mean(1, keepdim=True))


class _Knob:
    outcome: _Outcome
    """Of its next rung on top of `base`."""

    def __init__(self, path: str, side: int | None, rungs: list[int] | list[float]) -> None:
        """`side` is 0 for Q's threshold, 1 for K's, and None for a keep ratio."""
        self.path, self.side, self.rungs = path, side, rungs
        self.worth = inf
        self.base: _Outcome | None = None
        self._failed = False

    def try_next(self, base: _Outcome, judge: _Judge) -> None:
        self.base, self.outcome = base, judge(self._turned(base.pruning))
        saved = base.work - self.outcome.work
        if saved <= 0:  # as when scoring costs more than a few tokens do
            self.move_on()
        else:
            self.worth = saved / max(self.outcome.drift - base.drift, _LEAST_DRIFT)

    def move_on(self) -> None:
        self.rungs, self.base = self.rungs[1:], None

    def fail(self) -> None:
        """One rung over the budget may be bad luck, so the climb ends at the second."""
        self.move_on()
        self.rungs, self._failed = [] if self._failed else self.rungs, True

    def _turned(self, pruning: Pruning) -> Pruning:
        if self.side is None:
            return replace(pruning, keep={**pruning.keep, self.path: self.rungs[0]})
        (query, key), new = pruning.ecp[self.path], int(self.rungs[0])
        pair = (query, new) if self.side else (new, key)
        return replace(pruning, ecp={**pruning.ecp, self.path: pair})


def _prunable_blocks(model: Model) -> list[str]:
    blocks = last_blocks(model.network)
    if model.pruning.ranking == "probe":
        return [path for path in blocks if path in model.pruning.scorers]
    return [] if any(map(needs_grid, blocks.values())) else block_paths(model.network)


def _knobs(trials: Trials, start: Pruning, layers: list[str], blocks: list[str]) -> Iterator[_Knob]:
    for path in layers:
        for side, histogram in enumerate(trials.row_histograms(start, path)):
            present = start.ecp.get(path, (1, 1))[side]
            ladder = {nearest_threshold(histogram, share) for share in _ROW_SHARES}
            if thresholds := sorted(rung for rung in ladder if rung > present):
                yield _Knob(path, side, thresholds)
    for path in blocks:
        if ratios := [rung for rung in _RATIOS if rung < start.keep.get(path, 1)]:
            yield _Knob(path, None, ratios)
