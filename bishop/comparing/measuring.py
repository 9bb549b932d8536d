"""Measures each program on the same samples."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bishop import baselines
from bishop.comparing.rows import Row
from bishop.intervals import paired, wilson
from bishop.reporting.measuring import usual_runs
from bishop.sweeping import area
from bishop.sweeping.results import AREA
from bishop_fpga import flow, tools
from bishop_fpga.asic import Technology
from bishop_fpga.boards import BOARDS, Target
from bishop_fpga.estimate import check_fit
from bishop_hw.config import PRESETS, Config
from bishop_hw.errors import InputError
from bishop_hw.progress import Progress
from bishop_hw.toml_files import naming
from bishop_sim.backends import Golden, Rtl
from bishop_sim.energy import Meter
from bishop_sim.program import Program, board_of
from bishop_sw.data import Dataset
from bishop_sw.data.score import Score
from bishop_sw.graph import golden
from bishop_sw.models import Model

logger = logging.getLogger(__name__)

Hits = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A program, the float model that it is held against, and the data as it takes it."""

    name: str
    file: str
    program: Program
    model: Model | None
    dataset: Dataset


@dataclass(frozen=True, kw_only=True)
class Method:
    assumed_mhz: float
    """For programs that have no board."""
    family: str | None
    synthesize: bool
    technology: Technology | None


def measure(entries: Sequence[Entry], method: Method) -> list[Row]:
    _expect_the_same_samples(entries)
    targets = [Target(each.program.config, board_of(each.program)) for each in entries]
    for entry, target in zip(entries, targets, strict=True):
        if target.board:
            with naming(entry.name):
                check_fit(target.board)
    areas = [_area(target, method) for target in targets]
    meters: dict[Config, Meter] = {}
    rows: list[Row] = []
    for entry, target, figures in zip(entries, targets, areas, strict=True):
        logger.info("Measuring %s", entry.name)
        program, count = entry.program, len(entry.dataset)
        with naming(entry.name):
            hits, float_hits = _hits(entry)
        if not rows:
            first = hits
        gained, lost = int((hits & ~first).sum()), int((first & ~hits).sum())

        # A short batch costs a whole one, so the first samples fill it.
        runs = min(usual_runs(program), -(-count // program.batch))
        samples = entry.dataset.take(np.arange(runs * program.batch) % count)[0]
        cycles = fmean(run.total.cycles for run in Rtl().checked(program, samples)) / program.batch
        clock = target.board.clock_mhz if target.board else method.assumed_mhz
        energy = None
        if method.technology:
            if program.config not in meters:
                meters[program.config] = Meter(program.config, method.technology)
            energy = meters[program.config].measure(program, samples).energy_uj
        row = Row(
            name=entry.name,
            program=entry.file,
            target=program.board or _config_name(program.config),
            weight_bits=program.graph.precision.weight_bits,
            accuracy=float(hits.mean()),
            interval=wilson(int(hits.sum()), count),
            difference=(gained - lost) / count if rows else None,
            paired_interval=paired(gained, lost, count) if rows else None,
            float_accuracy=None if float_hits is None else float(float_hits.mean()),
            float_interval=None if float_hits is None else wilson(int(float_hits.sum()), count),
            cycles=round(cycles),
            simulated=len(samples),
            clock_mhz=clock,
            clock_is_assumed=not _is_built_so(target),
            images_per_second=clock * 1e6 / cycles,
            energy_uj=energy,
            **figures,
        )
        rows.append(row)
    if len(kinds := {f"{row.family} {row.area_of}" for row in rows}) > 1:
        logger.warning(
            "The areas do not compare: %s. Give --family to measure each accelerator alone, in "
            "one family.",
            ", ".join(sorted(kinds)),
        )
    return rows


def _is_built_so(target: Target) -> bool:
    """Whether it is a board as we have routed it, so that its clock is known to hold."""
    known = BOARDS.get(target.board.name) if target.board else None
    if not (target.board and known and known.device.routable):
        return False
    return (known.config, known.clocks) == (target.config, target.board.clocks)


def _expect_the_same_samples(entries: Sequence[Entry]) -> None:
    first, *others = ([each.dataset.name(n) for n in range(len(each.dataset))] for each in entries)
    for entry, names in zip(entries[1:], others, strict=True):
        if names != first:
            raise InputError(
                f"{entry.name} reads other samples from the data than {entries[0].name} does, so "
                "they cannot be paired. Compare programs that take the same kind of input."
            )


def _hits(entry: Entry) -> tuple[Hits, Hits | None]:
    """Whether the integers, and the floats, are right on each sample."""
    program, dataset = entry.program, entry.dataset
    score, integers, floats = Score(dataset), [], []
    with Progress(total=len(dataset), desc="Evaluating", unit="sample") as bar:
        for x, y in dataset.batches(Golden().batch(program)):
            evaluation = golden.evaluate(program.graph, x)
            answers = program.answer(evaluation.logits, evaluation.readouts)
            score.add(y, answers)
            integers.append(answers.argmax(1) == y)
            if entry.model:
                logits = baselines.float_logits(entry.model, dataset.preprocessing, x)
                floats.append(logits.argmax(1) == y)
            bar.update(len(y))
    score.check_order()
    return np.concatenate(integers), np.concatenate(floats) if floats else None


def _area(target: Target, method: Method) -> dict[str, Any]:
    family = area.family_of(target, method.family)
    whole = target.board and not method.family and not method.synthesize
    if method.synthesize:
        config = replace(target.config, memory_latency=Config.memory_latency)
        with tools.scratch_folder() as folder:
            figures = vars(flow.synthesize(config, family, folder).area)
    else:
        figures = area.estimated(target, method.family)
    return {
        **{name: figures[name] for name in AREA},
        "family": family,
        "area_of": "board" if whole else "accelerator",
        "area_source": "synthesis" if method.synthesize else "estimate",
    }


def _config_name(config: Config) -> str:
    presets = (name for name, preset in PRESETS.items() if preset == config)
    return next(presets, f"config {config.fingerprint:08x}")
