"""The steps of each design, and the points that their outcomes make."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from bishop.sweeping import area, results
from bishop.sweeping.axes import describe
from bishop.sweeping.results import Figures, Front, Point, Sweep, merged, sourced
from bishop.sweeping.spec import Design, Spec
from bishop.sweeping.steps import Blob, Failure, Outcome, Step
from bishop_fpga.boards import Target
from bishop_hw.errors import InputError

if TYPE_CHECKING:
    from bishop.sweeping.speed import Cells

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Work:
    """What is known of a design at once, and the steps that find out the rest."""

    known: Figures
    area: list[Step]
    speed: list[Step]

    @property
    def keys(self) -> list[str]:
        return [step.key for step in (*self.area, *self.speed)]


class Plan:
    """Making one reads every file that `spec` names. Only a model makes it import torch."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        files = {each.board_file for each in spec.targets if spec.depth == "routed"}
        self._pins = {file: area.Pins.read(file) for file in files if file}
        self._networks: dict[str, Step | Blob] = {}
        self._labelled: dict[str, tuple[Blob, Blob]] = {}
        self._cells: Cells | None = None
        if spec.models:
            from bishop.sweeping import accuracy, networks, speed

            self._networks = {m.key: networks.float_network(m, spec.samples) for m in spec.models}
            self._cells = speed.Cells.read(spec.energy) if spec.energy else None
            for model in spec.models if spec.accuracy_samples else ():
                network = self._networks[model.key]
                assert isinstance(network, Blob)  # only a workload is a step
                samples = accuracy.labelled_samples(model, network, spec.accuracy_samples)
                self._labelled[model.key] = network, samples
        self._work = [self._work_of(design) for design in spec.designs]
        kinds = {"{family} {area_of}".format(**work.known) for work in self._work if work.known}
        if len(kinds) > 1 and set(spec.objectives) & set(results.AREA):
            logger.warning(
                "The front weighs areas that do not compare: %s. Set 'family' to measure each "
                "target's accelerator alone, in one family.",
                ", ".join(sorted(kinds)),
            )

    def goals(self) -> list[Step]:
        """Each once. Synthesis, the longest, is first; then those of one network are together."""
        groups: dict[str | None, dict[str, Step]] = {None: {}}
        for work in self._work:
            for step in (*work.area, *work.speed):
                groups.setdefault(step.needs.key if step.needs else None, {})[step.key] = step
        return [step for group in groups.values() for step in group.values()]

    def points_in(self, outcomes: Mapping[str, Outcome]) -> int:
        """Of those that have steps, how many lack none."""
        return sum(bool(w.keys) and all(key in outcomes for key in w.keys) for w in self._work)

    def result(self, outcomes: Mapping[str, Outcome], cached: int) -> Sweep:
        spec, models = self._spec, [model.label for model in self._spec.models]
        points = [self._point(index, outcomes) for index in range(len(spec.designs))]
        fronts = [
            Front(m, results.pareto_front([p for p in points if p.model == m], spec.objectives))
            for m in models or (None,)
        ]
        best = {index for front in fronts for index in front.points}
        return Sweep(
            name=spec.name,
            depth=spec.depth,
            objectives={name: results.OBJECTIVES[name] for name in spec.objectives},
            models=models,
            targets=[target.label for target in spec.targets],
            axes=list(dict.fromkeys(name for point in points for name in point.axes)),
            complete=all(key in outcomes for work in self._work for key in work.keys),
            fronts=fronts,
            points=[replace(point, pareto=point.index in best) for point in points],
            cached=cached,
        )

    def _work_of(self, design: Design) -> _Work:
        spec, target = self._spec, design.target
        if isinstance(target, InputError):
            return _Work({}, [], [])
        config, board = target
        family, steps = area.family_of(target, spec.family), []
        whole = board and not spec.family and spec.depth != "synthesis"
        known: Figures = {"family": family, "area_of": "board" if whole else "accelerator"}
        known["config"] = config.to_dict()
        known = merged(known, sourced("config", adds_per_cycle=config.adds_per_cycle))
        if board:
            known = merged(known, area.fit(board))
        if spec.depth == "synthesis":
            steps.append(area.synthesis_step(config, family))
        elif spec.depth == "routed" and board:
            file = design.entry.board_file
            steps.append(area.routing_step(board, self._pins[file] if file else None))
        else:
            known = merged(known, area.estimated(target, spec.family))
        return _Work(known, steps, self._speed_steps(design, target))

    def _speed_steps(self, design: Design, target: Target) -> list[Step]:
        if design.model is None:
            return []
        from bishop.sweeping import accuracy, networks, speed

        options, simulated = design.options, self._spec.depth != "estimate"
        network = networks.quantizing_step(self._networks[design.model.key], options)
        steps = [speed.cycles_step(network, target, options, simulated=simulated)]
        if self._cells:
            steps.append(speed.energy_step(network, target.config, options, self._cells))
        if design.model.key in self._labelled:
            floats, samples = self._labelled[design.model.key]
            steps += accuracy.accuracy_steps(floats, network, samples)
        return steps

    def _point(self, index: int, outcomes: Mapping[str, Outcome]) -> Point:
        design, work = self._spec.designs[index], self._work[index]
        found, figures = [outcomes.get(key) for key in work.keys], work.known
        failures = [each for each in found if isinstance(each, Failure)]
        if isinstance(design.target, InputError):
            failures.append(Failure(str(design.target), refused=True))
        for data in (each for each in found if isinstance(each, bytes)):
            figures = merged(figures, json.loads(data))
        worst = min(failures, key=lambda failure: failure.refused, default=None)
        board = design.entry.base.board
        return Point(
            index=index,
            model=design.model.label if design.model else None,
            target=design.entry.label,
            axes=design.axes,
            label=" ".join([design.entry.label, *describe(design.axes)]),
            status="failed" if worst else "pending" if None in found else "ok",
            error=worst.message if worst else None,
            refused=worst.refused if worst else False,
            board=board.name if board else None,
            options=design.options,
            **figures,
        )
