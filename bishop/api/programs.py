"""From a model to a program."""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bishop import baselines, calibration
from bishop.api.hardware import Settings, find_target
from bishop.api.models import AnyModel, as_model, prunable, storable
from bishop.api.outputs import AnyPath, as_path
from bishop_fpga.boards import Target
from bishop_fpga.estimate import shortages
from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_sim.program import Program, for_board, timed
from bishop_sw import compiler, container, quantize
from bishop_sw.compiler import compile_graph, remedies
from bishop_sw.compiler.activity import ASSUMED_DENSITY
from bishop_sw.compiler.limits import LimitError
from bishop_sw.compiler.link import check_batch
from bishop_sw.compiler.program import KIND
from bishop_sw.data import Preprocessing
from bishop_sw.graph import golden
from bishop_sw.graph.nodes import Pair, Precision
from bishop_sw.methods.pruning.choice import Ratios, Thresholds, choose
from bishop_sw.models import Model
from bishop_sw.tracing import FloatGraph, trace

logger = logging.getLogger(__name__)

AnyProgram = compiler.Program | AnyPath


def as_program(program: AnyProgram) -> Program:
    if isinstance(program, str | os.PathLike):
        return Program.load(Path(program).expanduser())
    if not isinstance(program, compiler.Program):
        raise InputError(f"A {type(program).__name__} is not a program. Compile it first.")
    return timed(program)


def as_subject(subject: AnyModel | compiler.Program) -> AnyModel | Program:
    """A program is opened, and a model is left for `as_model`."""
    if isinstance(subject, str | os.PathLike) and container.kind_of(as_path(subject)) == KIND:
        return as_program(subject)
    return timed(subject) if isinstance(subject, compiler.Program) else subject


def compile(
    model: AnyModel,
    *,
    calibrate: Any,
    board: AnyPath | None = None,
    config: Config | AnyPath | None = None,
    settings: Settings | None = None,
    split: str | None = None,
    limit: int | None = None,
    preprocessing: Preprocessing | None = None,
    weight_bits: int | None = None,
    batch: int = 1,
    threshold: float | None = None,
    ecp: Thresholds | None = None,
    keep: Ratios | None = None,
    ecp_bundle: Pair | None = None,
    baseline: bool = True,
) -> Program:
    """Quantize `model` on `limit` samples of the data `calibrate`, and compile it for a target.

    `batch` samples share each run. `threshold` fixes the stratifier's; 0 sends all to the dense
    core. Neither changes the logits. `ecp`, `keep` and `ecp_bundle` replace the model's own
    settings, as in `prune`. A model from `robustify` is quantized already, so the data only tunes
    its speed. The program's `agreement` tells how well it follows the float model, and a poor one
    is logged as a warning. With `baseline`, it carries `model` as given, for the float accuracy.
    """
    target = find_target(board, config, settings)
    model, calibrate = calibration.ranged(as_model(model, preprocessing), calibrate, split)
    precision = calibration.precision_of(model, weight_bits)
    given = prunable(model, ecp is not None, keep is not None)
    model = replace(given, pruning=choose(given, ecp=ecp, keep=keep, bundle=ecp_bundle))
    samples = calibration.samples(calibrate, model.preprocessing, split, limit)
    check_batch(batch)
    with _naming_the_board(target):
        traced = None if model.pafs else _vetted(model, samples, precision, target.config, batch)
        graph = quantize.quantize(model, samples, precision, traced=traced)
        few = calibration.typical(samples, model.preprocessing)
        typical = golden.evaluate(graph, few, keep=True)
        values = typical.tensors
        try:
            program = compile_graph(graph, target.config, values, batch=batch, threshold=threshold)
        except LimitError as error:
            limits = remedies.all_limits(graph, target.config, values, batch)
            raise LimitError.of(target.config, limits or error.limits) from None
    head, digest = model.pafs.head if model.pafs else None, model.weights_digest()
    program = replace(program, preprocessing=model.preprocessing, pafs=head, weights_digest=digest)
    agreement = quantize.measure_agreement(
        model, graph, samples, logits=typical.logits, traced=traced
    )
    program = replace(timed(for_board(program, target.board)), agreement=agreement)
    return with_baseline(program, given) if baseline else program


def with_baseline(program: Program, model: Model) -> Program:
    try:
        return replace(program, baseline=baselines.packed(storable(model)))
    except InputError as error:
        logger.warning("The program will show no float accuracy. %s", error)
        return program


def _vetted(
    model: Model, samples: NDArray[np.uint8], precision: Precision, config: Config, batch: int
) -> FloatGraph:
    """The traced model, once a draft of it has shown that calibration is worth its time."""
    traced = trace(model, samples)
    try:
        draft = quantize.quantize(model, samples[:1], precision, draft=True, traced=traced)
    except InputError:  # one sample may be to blame
        return traced
    remedies.check_draft(draft, config, ASSUMED_DENSITY, batch)
    return traced


@contextmanager
def _naming_the_board(target: Target) -> Iterator[None]:
    try:
        yield
    except LimitError as error:
        error.args = (f"{error}{beyond_the_board(target, error.settings)}",)
        raise


def beyond_the_board(target: Target, settings: Mapping[str, int]) -> str:
    """A line to add to a refusal, if the board cannot take the settings that it proposes."""
    if not (target.board and settings):
        return ""
    with suppress(InputError):
        if not shortages(replace(target.board, config=replace(target.config, **settings))):
            return ""
    return f"\nBut {target.board.name} has no room for that, so choose a larger board."


def layer_table(
    model: AnyModel,
    program: AnyProgram,
    data: Any,
    *,
    split: str | None = None,
    limit: int | None = None,
) -> list[quantize.LayerRow]:
    """Each layer's ranges, saturations and spike agreement between `model` and its `program`."""
    program = as_program(program)
    model = as_model(model, program.preprocessing)
    count = calibration.usual_count(model.preprocessing) // 4 if limit is None else limit
    samples = calibration.samples(data, model.preprocessing, split, count)
    return quantize.layer_table(model, program.graph, samples)
