"""Compares an imported model with inputs and logits that the user saved from their own code."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bishop_hw.errors import InputError
from bishop_sw.data.arrays import read_array
from bishop_sw.data.storage import DiskEntry, open_zip, quiet_floats
from bishop_sw.models import Model
from bishop_sw.models.activity import evaluating, run_afresh

TOLERANCE = 0.02
MAX_VALUES = 1 << 28

_INPUTS = ("input", "inputs", "x", "images", "arr_0")
_LOGITS = ("logits_single", "logits", "output", "outputs", "arr_1")
_HOW = "Save them with np.savez(path, input=x, logits=network.eval()(x))."


@dataclass(frozen=True)
class Agreement:
    samples: int
    error: float
    """The root mean square of the logits' differences, over the saved logits' own deviation."""
    same_labels: int

    @property
    def holds(self) -> bool:
        return self.error <= TOLERANCE


class Reference:
    """Floats are the network's own input. Bytes are pixels or counts, which get normalised."""

    @quiet_floats
    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise InputError(f"Cannot read {path}: it is not a file. Check the path.")
        members = {each.stem: each for each in open_zip(DiskEntry(path)).children()}
        self.path = path
        self.x, self.logits = (self._array(members, names) for names in (_INPUTS, _LOGITS))
        if self.x.ndim not in (4, 5) or self.logits.ndim not in (2, 3):
            raise InputError(
                f"{path} has inputs of shape {self.x.shape} and logits of {self.logits.shape}. "
                f"Give a batch of pictures or of event frames, and its logits. {_HOW}"
            )
        if self.x.ndim == 4 and self.x.shape[3] <= 4 < self.x.shape[1]:
            self.x = self.x.transpose(0, 3, 1, 2)
        if self.logits.ndim == 3:  # each step's, as SpikingJelly gives them, or steps second
            steps_first = self.x.ndim == 5 or self.logits.shape[1] == len(self.x)
            self.logits = self.logits.mean(0 if steps_first else 1)
        if self.x.ndim == 5 and len(self.x) != len(self.logits) == self.x.shape[1]:
            self.x = self.x.swapaxes(0, 1)
        if len(self.x) != len(self.logits) or (self.logits == self.logits[:, :1]).all():
            raise InputError(
                f"{path} has {len(self.x)} inputs and {len(self.logits)} rows of logits, or logits "
                f"that are all equal. {_HOW}"
            )

    @property
    def settings(self) -> dict[str, Any]:
        """What the inputs' shape tells."""
        steps = {"time_steps": self.x.shape[1]} if self.x.ndim == 5 else {}
        return {"image_size": self.x.shape[-2:], **steps}

    @quiet_floats
    def compare(self, model: Model) -> Agreement:
        rule, pixels = model.preprocessing, self.x.dtype == np.uint8
        if self.x.shape[1:-2] != rule.shape[:-2]:
            raise InputError(
                f"The inputs in {self.path} have the shape {self.x.shape[1:]}, and the model takes "
                f"{rule.shape}. Check time_steps, and that the samples are the first axis."
            )
        batches = (self.x[index : index + 1] for index in range(len(self.x)))
        inputs = (rule.normalise(x) if pixels else torch.tensor(x.astype("f4")) for x in batches)
        with evaluating(model.network):
            ours = torch.cat([run_afresh(model.module, x) for x in inputs]).double().numpy()
        theirs = self.logits.astype(np.float64)
        if ours.shape != theirs.shape:
            raise InputError(
                f"{self.path} has logits of {theirs.shape[1]} classes, and the model has "
                f"{ours.shape[1]}. Save both from one network."
            )
        error = math.sqrt(np.square(ours - theirs).mean() / theirs.var(1).mean())
        return Agreement(len(ours), error, int((ours.argmax(1) == theirs.argmax(1)).sum()))

    def _array(self, members: dict[str, Any], names: tuple[str, ...]) -> NDArray[Any]:
        name = next((name for name in names if name in members), None)
        if name is None:
            raise InputError(f"{self.path} has no array named {' or '.join(names)}. {_HOW}")
        rows = read_array(members[name])
        if not (rows.shape and 0 < math.prod(rows.shape) <= MAX_VALUES):
            raise InputError(
                f"`{name}` in {self.path} has the shape {rows.shape}. Give 1 to {MAX_VALUES:,} "
                "values: a few samples are enough."
            )
        if rows.dtype.kind not in "biuf" or not np.isfinite(array := rows[: len(rows)]).all():
            raise InputError(f"`{name}` in {self.path} is not finite numbers. {_HOW}")
        return array
