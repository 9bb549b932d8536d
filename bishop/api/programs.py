"""From a model to a program."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from bishop import calibration
from bishop.api.hardware import Settings, find_target
from bishop.api.models import AnyModel, as_model
from bishop.api.outputs import AnyPath, as_path
from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_sim.program import Program, for_board, timed
from bishop_sw import compiler, container, quantize
from bishop_sw.compiler import compile_graph
from bishop_sw.compiler.program import KIND
from bishop_sw.data import Preprocessing
from bishop_sw.graph import golden
from bishop_sw.graph.nodes import Pair
from bishop_sw.methods.pruning.choice import Ratios, Thresholds, choose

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
) -> Program:
    """Quantize `model` on `limit` samples of the data `calibrate`, and compile it for a target.

    `batch` samples share each run. `threshold` fixes the stratifier's; 0 sends all to the dense
    core. Neither changes the logits. `ecp`, `keep` and `ecp_bundle` replace the model's own
    settings, as in `prune`. A model from `robustify` is quantized already, so the data only tunes
    its speed.
    """
    target = find_target(board, config, settings)
    model = as_model(model, preprocessing)
    precision = calibration.precision_of(model, weight_bits)
    model = replace(model, pruning=choose(model, ecp=ecp, keep=keep, bundle=ecp_bundle))
    samples = calibration.samples(calibrate, model.preprocessing, split, limit)
    graph = quantize.quantize(model, samples, precision)

    few = calibration.typical(samples, model.preprocessing)
    values = golden.evaluate(graph, few, keep=True).tensors
    program = compile_graph(graph, target.config, values, batch=batch, threshold=threshold)
    head, digest = model.pafs.head if model.pafs else None, model.weights_digest()
    program = replace(program, preprocessing=model.preprocessing, pafs=head, weights_digest=digest)
    return timed(for_board(program, target.board))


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
