"""From a checkpoint file to named tensors, without running any code that the file holds."""

import argparse
import json
import mmap
import pickle
import re
import types
import warnings
import zipfile
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from bishop_hw.errors import InputError
from bishop_sw import container
from bishop_sw.checkpoints.arguments import METADATA, arguments_in
from bishop_sw.checkpoints.shards import files_of
from bishop_sw.checkpoints.wrappers import AVERAGED, SAVE_WEIGHTS, networks_in, plain_weights
from bishop_sw.data.pickles import NumpyCall, check_claims
from bishop_sw.data.storage import unpacks_in_pieces

MAX_BYTES = 16 << 30
MAX_GROWTH = 16
"""How many bytes or weights one byte of the file may stand for. Weights hardly compress."""

_ZIP = b"PK\x03\x04"
_LEGACY_PICKLES = 5  # a signature, a version, the platform, the contents, and their storages

_USUAL_ENTRIES = ("state_dict", "model", "model_state_dict", "model_state", "net", "module")


class _Ignored:
    """Stands in for values that are common beside the weights and of no use here."""

    def __init__(self, *_arguments: object) -> None: ...

    def __setstate__(self, _state: object) -> None: ...


def _plain_dict(*_factory: object) -> dict[Any, Any]:
    return {}


_IGNORED_NAMES = (
    "torch.torch_version.TorchVersion",
    *(f"datetime.{name}" for name in ("date", "datetime", "timedelta", "timezone")),
    # Besides `range`, the usual factories of a defaultdict.
    *(f"builtins.{name}" for name in ("range", "list", "dict", "int", "float")),
    *(f"{m}.{c}" for m in ("pathlib", "pathlib._local") for c in ("PosixPath", "WindowsPath")),
)
_NUMPY_NAMES = (
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{c}.multiarray.{f}" for c in ("core", "_core") for f in ("scalar", "_reconstruct")),
)
_DICTIONARIES = (
    "easydict.EasyDict",
    "yacs.config.CfgNode",
    *(f"{name}.utilities.data.AttributeDict" for name in ("lightning.fabric", "lightning_fabric")),
    "pytorch_lightning.utilities.parsing.AttributeDict",
)
_ALLOWED: list[Any] = [
    argparse.Namespace,
    types.SimpleNamespace,
    (_plain_dict, "collections.defaultdict"),
    *((OrderedDict, name) for name in _DICTIONARIES),
    *((NumpyCall, name) for name in _NUMPY_NAMES),
    *((_Ignored, name) for name in _IGNORED_NAMES),
]


@dataclass(frozen=True)
class Checkpoint:
    tensors: dict[str, Tensor]
    arguments: Mapping[str, Any]
    """Of the training script, if it saved them."""
    ordered: bool
    """Whether `tensors` has the order of the model that was saved."""
    entry: str
    """Where the weights were; empty for a bare `state_dict`."""
    other_entries: tuple[str, ...]


def read_checkpoint(path: Path, entry: str | None = None, ema: bool = False) -> Checkpoint:
    """Read the weights under `entry`; by default the usual ones, or their moving average."""
    try:
        files = files_of(path)
        _check_size(path, size := sum(file.stat().st_size for file in files))
        contents = [_read(file) for file in files]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    stored, ordered = contents[0] if len(files) == 1 else (_joined(path, contents), False)

    found = _find_weights(stored)
    chosen = _choose(path, list(found), entry, ema)
    # A tensor can be a view that repeats a few stored values any number of times.
    _check_growth(path, sum(tensor.numel() for tensor in found[chosen].values()), "weights", size)
    return Checkpoint(
        tensors=plain_weights(path, _plain(path, found[chosen])),
        arguments=arguments_in(stored),
        ordered=ordered,
        entry=chosen,
        other_entries=tuple(name for name in found if name != chosen),
    )


def _read(path: Path) -> tuple[Any, bool]:
    """What the file holds, and whether in the order in which it was saved."""
    with path.open("rb") as file:
        start = file.read(32)
    if start.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer. Fetch the weights with `git lfs pull`.")
    ordered = start[8:9] != b"{" or start.startswith(_ZIP)
    return _unpickle(path, start) if ordered else _read_safetensors(path), ordered


def _joined(path: Path, shards: list[tuple[Any, bool]]) -> dict[Any, Any]:
    joined: dict[Any, Any] = {}
    for shard, _ in shards:
        if not isinstance(shard, Mapping) or joined.keys() & shard.keys() - {METADATA}:
            raise InputError(
                f"The shards of {path} are not parts of one state_dict. Save it again."
            )
        joined |= shard
    return joined


def _plain(path: Path, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    for key, tensor in tensors.items():
        if not _is_plain(tensor):
            raise InputError(
                f"{key} in {path} is not an array of real numbers: it is sparse, quantized, "
                "packed, complex or on the meta device. Save plain weights."
            )
    return {key: tensor.detach() for key, tensor in tensors.items()}


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{path} holds more than {MAX_BYTES >> 30} GiB. {SAVE_WEIGHTS}")


def _check_growth(path: Path, count: int, what: str, size: int) -> None:
    if count > MAX_GROWTH * size:
        raise InputError(f"{path} claims {count:,} {what} in {size:,} bytes. {SAVE_WEIGHTS}")


def _read_safetensors(path: Path) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if container.ENTRY in metadata:  # a sound one would not have come here
                raise InputError(f"{path} is a model file with a damaged header. Copy it again.")
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
            return {METADATA: {key: _decoded(text) for key, text in metadata.items()}} | tensors
    except SafetensorError as error:
        raise InputError(f"{path} is damaged or cut short ({error}). Copy it again.") from error


def _decoded(text: str) -> Any:
    """Safetensors holds only text, so numbers and lists come as JSON."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _unpickle(path: Path, start: bytes) -> Any:
    if not start.startswith((_ZIP, pickle.PROTO)):
        raise InputError(
            f"{path} is not a checkpoint. Give a file from torch.save or a safetensors file, "
            "unpacked if it came in an archive."
        )
    # The context removes what it added, so leave out what the caller has allowed for good.
    allowed = [each for each in _ALLOWED if each not in torch.serialization.get_safe_globals()]
    try:
        if start.startswith(_ZIP):
            _check_archive(path)
        else:
            _check_legacy(path)
        with torch.serialization.safe_globals(allowed), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # Given a name that ends in .safetensors, torch would not look at the contents.
            with path.open("rb") as file:
                return torch.load(file, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except Exception as error:  # a damaged pickle can raise nearly anything
        if culprit := re.search(r"GLOBAL (\S+)", str(error)):
            raise InputError(
                f"{path} holds the Python object {culprit[1]}, and loading that could run code. "
                + SAVE_WEIGHTS
            ) from error
        raise InputError(
            f"{path} is damaged, cut short, or not written by torch.save with its default pickle "
            f"protocol. Copy it again, or: {SAVE_WEIGHTS}"
        ) from error


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        _check_size(path, size)
        names = {name.partition("/")[2] for name in archive.namelist()}
        if "constants.pkl" in names:
            raise InputError(f"{path} is TorchScript, which is code. {SAVE_WEIGHTS}")
        if "data.pkl" not in names or not all(map(unpacks_in_pieces, archive.infolist())):
            raise InputError(f"{path} is an archive and not a checkpoint. Unpack it first.")
        _check_growth(path, size, "bytes of contents", path.stat().st_size)
        # torch.load skips the checksums; torch.save can be told to leave them 0.
        if any(member.CRC for member in archive.infolist()) and archive.testzip():
            raise InputError(f"{path} is damaged: a checksum does not match. Copy it again.")


def _check_legacy(path: Path) -> None:
    """In the format from before torch 1.6, each storage is made before its bytes are read."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        for _ in range(_LEGACY_PICKLES):
            check_claims(mapped, len(mapped))


def _find_weights(stored: Any, depth: int = 2) -> dict[str, dict[str, Tensor]]:
    """Each mapping that holds a layer's weights, by its path of keys."""
    if not isinstance(stored, Mapping):
        return {}
    entries = {name: value for name, value in stored.items() if isinstance(name, str)}
    tensors = {name: value for name, value in entries.items() if isinstance(value, Tensor)}
    found = networks_in(tensors) if any(tensor.ndim > 1 for tensor in tensors.values()) else {}
    for name, value in entries.items() if depth else ():
        for inner, weights in _find_weights(value, depth - 1).items():
            found[f"{name}/{inner}".rstrip("/")] = weights
    return found


def _choose(path: Path, names: list[str], entry: str | None, ema: bool) -> str:
    if not names:
        raise InputError(f"{path} holds no weights. {SAVE_WEIGHTS}")
    averaged = [name for name in names if AVERAGED.search(name)]
    plain = [name for name in names if name not in averaged]
    usual = [name for name in plain if name.partition("/")[0] in _USUAL_ENTRIES]
    if entry is not None:
        fitting = [name for name in names if name == entry]
    else:
        fitting = averaged if ema else usual or plain or averaged
    if len(fitting) == 1:
        return fitting[0]
    problem = "several sets of weights" if fitting else f"no {entry or 'EMA'} weights"
    remedy = f"Set entry to one of {', '.join(names)}" if any(names) else "Leave that setting out"
    raise InputError(f"{path} holds {problem}. {remedy}.")


def _is_plain(tensor: Tensor) -> bool:
    if (
        tensor.is_meta
        or tensor.is_quantized
        or tensor.is_complex()
        or tensor.layout != torch.strided
    ):
        return False
    try:
        tensor.flatten()[:1].float()
    except RuntimeError:  # a packed type, which torch stores and does not compute with
        return False
    return True
