"""The half of an estimate that needs a model: its activity, its cycles and a better config."""

from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from bishop.api.models import AnyModel, as_model
from bishop.api.programs import as_subject, beyond_the_board
from bishop.calibration import draw, precision_of, ranged
from bishop_fpga.boards import Target
from bishop_fpga.estimate import board_area
from bishop_fpga.flow import Area
from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_sim.estimate import Memory, estimate_cycles
from bishop_sim.estimate.propose import propose
from bishop_sim.program import board_of
from bishop_sw.compiler import Program, compile_graph
from bishop_sw.compiler.activity import ASSUMED_DENSITY
from bishop_sw.compiler.channels import Values
from bishop_sw.compiler.limits import LimitError
from bishop_sw.compiler.link import check_batch, with_activity
from bishop_sw.compiler.remedies import all_limits
from bishop_sw.data import Preprocessing
from bishop_sw.graph import golden
from bishop_sw.graph.nodes import Graph
from bishop_sw.quantize import quantize

_FEW_VALUES = 1 << 16


@dataclass(frozen=True)
class Proposal:
    """`settings` go on top of the board's own. The clock is taken to stay the board's."""

    settings: dict[str, int]
    cycles: int
    area: Area


@dataclass(frozen=True, kw_only=True)
class Job:
    graph: Graph
    target: Target
    batch: int
    activity: str
    inputs: Values | float
    program: Program | None = None


def subject_of(subject: AnyModel | Program, rule: Preprocessing | None) -> AnyModel | Program:
    subject = as_subject(subject)
    if not isinstance(subject, Program):
        return as_model(subject, rule)
    if rule:
        raise InputError("A program has its own preprocessing. Leave it out.")
    return subject


def prepare(
    subject: AnyModel | Program,
    target: Target | None,
    data: Any,
    split: str | None,
    limit: int | None,
    density: float | None,
    weight_bits: int | None,
    batch: int | None,
) -> Job:
    if density is not None and data is not None:
        raise InputError("Activity is measured on data or assumed as a density. Give one of them.")
    if density is not None and not 0 <= density <= 1:
        raise InputError(f"The density is {density:g}. Give a share from 0 to 1.")
    assumed = ASSUMED_DENSITY if density is None else float(density)
    activity = "density" if data is None else "data"

    def samples(rule: Preprocessing | None) -> Any:
        if rule is None:
            raise InputError("The program does not say how to prepare data. Give a density.")
        count = limit if limit is not None else 4 if prod(rule.shape) <= _FEW_VALUES else 1
        return draw(data, rule, count, split=split, default_split="test")[0]

    def inputs(graph: Graph, x: Any) -> Values | float:
        return assumed if data is None else golden.evaluate(graph, x, keep=True).tensors

    subject = as_subject(subject)
    if isinstance(subject, Program):
        if target or weight_bits is not None or batch is not None:
            raise InputError("A program has its own target, weights and batch. Give its model.")
        x = None if data is None else samples(subject.preprocessing)
        return Job(
            graph=subject.graph,
            target=Target(subject.config, board_of(subject)),
            batch=subject.batch,
            activity="program" if data is None and density is None else activity,
            inputs=inputs(subject.graph, x),
            program=subject,
        )

    model = as_model(subject)
    if target is None:
        raise InputError("A model needs a target. Give a board or a config.")
    check_batch(batch := 1 if batch is None else batch)
    if data is not None:
        model, data = ranged(model, data, split, "test")
    elif model.preprocessing.real and not model.preprocessing.low:
        model = replace(model, preprocessing=replace(model.preprocessing, low=(0,), high=(1,)))
    rule = model.preprocessing
    x = _noise(rule) if data is None else samples(rule)
    graph = quantize(model, x[:2], precision_of(model, weight_bits), draft=True)
    return Job(graph=graph, target=target, batch=batch, activity=activity, inputs=inputs(graph, x))


def _noise(rule: Preprocessing) -> Any:
    random, shape = np.random.default_rng(0), (1, *rule.shape)
    return random.integers(2 if rule.kind == "events" else 256, size=shape, dtype=np.uint8)


def cycles_by_layer(job: Job) -> dict[str, int]:
    """For each sample. Raises InputError if the model is beyond the config."""
    config, program = job.target.config, job.program
    if program is None:
        program = compile_graph(job.graph, config, job.inputs, batch=job.batch)
    elif job.activity != "program":
        program = with_activity(program, job.inputs)
    return estimate_cycles(program, Memory.of(*job.target)).per_sample(program)


def refusal(job: Job, error: InputError) -> tuple[str, dict[str, int] | None]:
    """All that the model lacks, and the settings that supply it, if the board then still fits."""
    if not isinstance(error, LimitError):
        return str(error), None
    config = job.target.config
    whole = LimitError.of(config, all_limits(job.graph, config, job.inputs, job.batch))
    but = beyond_the_board(job.target, whole.settings)
    return f"{whole}{but}", None if but else whole.settings or None


def _changes(old: Config, new: Config) -> dict[str, int]:
    return {key: value for key, value in new.to_dict().items() if value != getattr(old, key)}


def proposal(job: Job, raised: dict[str, int] | None) -> Proposal:
    """The search starts from the board with the settings `raised`."""
    if (board := job.target.board) is None:
        raise InputError("A proposal is made to fit a board. Give one.")
    start = replace(board, config=board.config.with_settings(raised or {}))
    config, cycles = propose(job.graph, start, job.inputs, job.batch)
    return Proposal(
        settings=_changes(board.config, config),
        cycles=round(cycles / job.batch),
        area=sum(board_area(replace(board, config=config)).values(), Area()),
    )
