"""From a model to a program."""

import os
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bishop.api.hardware import Settings, find_target
from bishop.api.models import AnyModel, as_model
from bishop.api.outputs import AnyPath
from bishop.api.samples import draw
from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_sim.program import Program, for_board, timed
from bishop_sw import compiler, quantize
from bishop_sw.compiler import compile_graph
from bishop_sw.compiler.limits import WEIGHT_WIDTHS
from bishop_sw.data import Preprocessing
from bishop_sw.graph import golden
from bishop_sw.graph.nodes import Pair, Precision
from bishop_sw.methods.pruning.choice import Ratios, Thresholds, choose
from bishop_sw.models import Model

AnyProgram = compiler.Program | AnyPath

# Fewer samples serve for a large input, since each has more tokens to measure.
_CALIBRATION_VALUES = 1 << 20
_FEWEST_SAMPLES, _MOST_SAMPLES = 4, 64


def as_program(program: AnyProgram) -> Program:
    if isinstance(program, str | os.PathLike):
        return Program.load(Path(program).expanduser())
    if not isinstance(program, compiler.Program):
        raise InputError(f"A {type(program).__name__} is not a program. Compile it first.")
    return timed(program)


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
    precision = precision_of(model, weight_bits)
    model = replace(model, pruning=choose(model, ecp=ecp, keep=keep, bundle=ecp_bundle))
    samples = _calibration(calibrate, model.preprocessing, split, limit)
    graph = quantize.quantize(model, samples, precision)

    few = samples[: 4 if _usual_count(model.preprocessing) == _MOST_SAMPLES else 2]
    values = golden.evaluate(graph, few, keep=True).tensors
    program = compile_graph(graph, target.config, values, batch=batch, threshold=threshold)
    head, digest = model.pafs.head if model.pafs else None, model.weights_digest()
    program = replace(program, preprocessing=model.preprocessing, pafs=head, weights_digest=digest)
    return timed(for_board(program, target.board))


def precision_of(model: Model, weight_bits: int | None) -> Precision:
    if weight_bits not in (None, *WEIGHT_WIDTHS):
        raise InputError(f"weight_bits is {weight_bits}. Give 4 or 8.")
    usual = model.pafs.graph.precision.weight_bits if model.pafs else model.weight_bits
    return Precision(weight_bits=weight_bits or usual or Precision.weight_bits)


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
    count = _usual_count(model.preprocessing) // _FEWEST_SAMPLES if limit is None else limit
    samples = _calibration(data, model.preprocessing, split, count)
    return quantize.layer_table(model, program.graph, samples)


def _usual_count(rule: Preprocessing) -> int:
    return min(max(_CALIBRATION_VALUES // prod(rule.shape), _FEWEST_SAMPLES), _MOST_SAMPLES)


def _calibration(
    data: Any, rule: Preprocessing, split: str | None, count: int | None
) -> NDArray[np.uint8]:
    count = _usual_count(rule) if count is None else count
    return draw(data, rule, count, split=split, default_split="train")[0]
