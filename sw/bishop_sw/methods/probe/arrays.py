"""Tokens from any backbone: an .npz, a dictionary of arrays, or a pair `(tokens, y)`."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from math import isqrt, prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bishop_hw.errors import InputError
from bishop_sw.data.arrays import LABEL_NAMES, read_array
from bishop_sw.data.in_memory import as_array
from bishop_sw.data.samples import as_labels
from bishop_sw.data.splits import SPLITS
from bishop_sw.data.storage import DiskEntry, Rows, open_zip, quiet_floats
from bishop_sw.graph.nodes import Pair
from bishop_sw.methods.probe import splits
from bishop_sw.methods.probe.tokens import Tokens, require_finite, require_size

log = logging.getLogger(__name__)

_AXES = {
    "tokens": ((3, 4), "samples x tokens x channels, or samples x rows x columns x channels"),
    "y": ((1, 2), "a class number for each sample"),
    "cls": ((2,), "samples x channels"),
    "images": ((3, 4), "samples x height x width, or samples x height x width x channels"),
}
_READ_VALUES = 1 << 24


def array_splits(data: Any, test: Any, limit: int | None) -> tuple[Tokens, Tokens]:
    """Without `test`, the test split of `data` tests, or else a fifth of it."""
    origin, stored = _open(data)
    train = _read(origin, stored.get("train") or stored.get("", {}), limit)
    if test is not None:
        origin, stored = _open(test)
        test = _read(origin, stored.get("test") or stored.get("val") or stored.get("", {}), limit)
    elif own := stored.get("test") or stored.get("val"):
        test = _read(origin, own, limit)
    else:
        train, test = (train[part] for part in splits.hold_out(train.values, train.labels))
    if _outline(train) != _outline(test):
        raise InputError(
            f"The training samples have {_outline(train)}, and the test samples {_outline(test)}. "
            "Make both with one backbone."
        )
    splits.require_usable((train.values, train.labels), (test.values, test.labels))
    return train, test


def _outline(tokens: Tokens) -> str:
    cls = "no cls" if tokens.cls is None else f"a cls of {tokens.cls.shape[1]}"
    return "{}x{} tokens of {} channels and {}".format(*tokens.grid, tokens.values.shape[2], cls)


@quiet_floats
def _read(origin: str, arrays: Mapping[str, Rows], limit: int | None) -> Tokens:
    for name in ("tokens", "y"):
        if name not in arrays:
            raise InputError(
                f"{origin} has no array `{name}`. Save `tokens` and their labels `y`, or give a "
                "model to compute tokens with."
            )
    for name, array in arrays.items():
        counts, meaning = _AXES[name]
        if len(array.shape) not in counts or 0 in array.shape or array.dtype.kind not in "biuf":
            raise InputError(
                f"{origin} has `{name}` of {array.dtype} and shape {array.shape}. Give {meaning}."
            )
        if len(array) != len(arrays["tokens"]):
            raise InputError(
                f"{origin} has {len(arrays['tokens']):,} samples in `tokens` and {len(array):,} "
                f"in `{name}`. Give as many."
            )
    count, *sides, channels = arrays["tokens"].shape
    grid = (sides[0], sides[1]) if len(sides) == 2 else _grid_of(sides[0], origin)
    if len(sides) == 2 and sides[0] > sides[1] == channels:
        log.warning(
            "The tokens of %s are read as a %dx%d grid of %d channels. If their channels come "
            "first, move them last.",
            *(origin, *grid, channels),
        )
    require_size(min(count, limit or count), grid, channels)
    chosen = splits.drawn(count, limit)

    def floats(name: str) -> NDArray[np.float32]:
        values = _rows(arrays[name], chosen, np.float32)
        require_finite(values, f"`{name}` of {origin}")
        return values

    images = _rows(arrays["images"], chosen) if "images" in arrays else None
    return Tokens(
        values=floats("tokens").reshape(len(chosen), -1, channels),
        labels=as_labels(_rows(arrays["y"], chosen), origin),
        grid=grid,
        cls=floats("cls") if "cls" in arrays else None,
        inputs=None if images is None else _channels_first(images),
    )


def _open(source: Any) -> tuple[str, dict[str, dict[str, Rows]]]:
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if not (path.suffix.lower() == ".npz" and os.path.isfile(path)):  # noqa: PTH113 (no raise)
            raise InputError(
                f"{path} is not an .npz file. Give one that holds `tokens` and `y`, or give a "
                "model to compute tokens with."
            )
        members = (each for each in open_zip(DiskEntry(path)).children() if each.suffix == ".npy")
        return str(path), _by_split({each.stem: each for each in members}, read_array)
    if isinstance(source, tuple) and len(source) == 2:
        source = dict(zip(("tokens", "y"), source, strict=True))
    if not isinstance(source, Mapping):
        raise InputError(
            f"Without a model, the data cannot be a {type(source).__name__}. Give a pair "
            "(tokens, y), a dictionary of such arrays, or the path of an .npz."
        )
    return "the data", _by_split(source, as_array)


def _by_split(named: Mapping[Any, Any], read: Callable[[Any], Rows]) -> dict[str, dict[str, Rows]]:
    """From names such as `tokens`, `y_test` or `train_labels`. The split of the first is ""."""
    stored: dict[str, dict[str, Rows]] = {}
    for name, value in named.items():
        words = re.split(r"[-_. ]+", str(name).lower())
        split = next((SPLITS[word] for word in words if word in SPLITS), "")
        role = "_".join(word for word in words if word not in SPLITS)
        if (role := "y" if role in LABEL_NAMES else role) in _AXES:
            stored.setdefault(split, {}).setdefault(role, read(value))
    return stored


def _rows(array: Rows, chosen: splits.Indices, dtype: Any = None) -> NDArray[Any]:
    """A few at a time, since a file may hold many more than are chosen."""
    rows = np.empty((len(chosen), *array.shape[1:]), dtype or array.dtype)
    size = max(_READ_VALUES // prod(array.shape[1:]), 1)
    for start in np.unique(chosen // size) * size:
        part = slice(*np.searchsorted(chosen, (start, start + size)))
        rows[part] = array[int(start) : int(start) + size][chosen[part] - start]
    return rows


def _grid_of(count: int, origin: str) -> Pair:
    if (side := isqrt(count)) ** 2 == count:
        return side, side
    log.warning(
        "The %d tokens of %s make no square, so they are taken for one row. If they lie on a grid, "
        "give samples x rows x columns x channels, and any class token apart as `cls`.",
        *(count, origin),
    )
    return 1, count


def _channels_first(images: NDArray[Any]) -> NDArray[Any]:
    if images.ndim == 3:
        return images[:, None]
    return np.moveaxis(images, 3, 1) if images.shape[3] <= 4 else images
