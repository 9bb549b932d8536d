"""The float model that a program's accuracy is held against, and its answers."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bishop_fpga import tools
from bishop_hw.errors import InputError
from bishop_sw.compiler import Program
from bishop_sw.data import Preprocessing
from bishop_sw.models.activity import evaluating
from bishop_sw.models.model import Model, load_model, save_model
from bishop_sw.training.evaluation import batch_size, logits_of


def packed(model: Model) -> bytes:
    """The contents of its file."""
    with tools.scratch_folder() as folder:
        save_model(model, folder / "model")
        return (folder / "model").read_bytes()


def unpacked(contents: bytes) -> Model:
    with tools.scratch_folder() as folder:
        (file := folder / "model").write_bytes(contents)
        try:
            return load_model(file)
        except InputError as error:
            raise InputError(str(error).replace(str(file), "The stored float model")) from error


def model_beside(program: Program, path: Path) -> Model:
    """The model at `path`, unless the program is known to come from another."""
    model = load_model(path)
    digest = model.weights_digest()
    # The file of a user's module has its BatchNorm folded, and so has other weights than it.
    same_weights = program.weights_digest in (None, digest) or (
        program.baseline is not None and unpacked(program.baseline).weights_digest() == digest
    )
    if not (same_weights and bool(program.pafs) == bool(model.pafs)):
        raise InputError("It is not the model that the program beside it was compiled from.")
    return model


def float_logits(model: Model, rule: Preprocessing, x: NDArray[np.uint8]) -> NDArray[Any]:
    """Of samples that `rule` has prepared."""
    model = replace(model, preprocessing=rule) if rule.real else model  # for their range
    size = batch_size(x.shape[1:])
    with evaluating(model.network):
        batches = [logits_of(model, x[start : start + size]) for start in range(0, len(x), size)]
    return np.concatenate([each.numpy() for each in batches])
