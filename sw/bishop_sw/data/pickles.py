"""Reads plain values and NumPy arrays from a pickle, and runs none of its code."""

import io
import mmap
import pickle
import pickletools
from typing import IO, Any, cast

import numpy as np


class NumpyCall:
    """Stands in for a NumPy function in a pickle, and only records what it is given."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        numpy_names = ("dtype", "ndarray", "_reconstruct", "_frombuffer", "scalar")
        if module.partition(".")[0] == "numpy" and name in numpy_names:
            return NumpyCall
        if (module, name) == ("_codecs", "encode"):  # bytes, as protocol 2 spells them
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}")


def load_pickle(content: bytes) -> Any:
    """With a `NumpyCall` for each of NumPy's values. A damaged one can raise nearly anything."""
    check_claims(io.BytesIO(content), len(content))
    return _Unpickler(io.BytesIO(content), encoding="bytes").load()


def check_claims(stream: IO[bytes] | mmap.mmap, size: int) -> None:
    """Read one pickle without building it. Raise `ValueError` if it claims more than `size`.

    An unpickler would take the memory first. `stream` must be in memory or mapped, so that a string
    longer than it is a short read.
    """
    last_number: Any = 0
    for opcode, argument, _ in pickletools.genops(cast(IO[bytes], stream)):
        if opcode.stack_after == [pickletools.pyint]:
            last_number = argument
        # The memo is an array, and torch's persistent ids end in the length of a storage.
        claim: Any = 0
        if opcode.name in ("PUT", "LONG_BINPUT", "FRAME"):
            claim = argument
        elif opcode.name == "BINPERSID":
            claim = last_number
        if claim > size:
            raise ValueError(f"it claims {claim:,} items in {size:,} bytes")


def as_text(value: object) -> str:
    """Only of strings: lists that share their parts can print to far more than the file holds."""
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    return value if isinstance(value, str) else ""


def as_scalar(value: Any) -> Any:
    """Python's own number or string, for one of NumPy's."""
    return as_array(value).item() if isinstance(value, NumpyCall) else value


def as_array(value: Any) -> np.ndarray:
    if isinstance(value, list):
        numbers = list(map(as_scalar, value))
        if not all(isinstance(each, int | float) for each in numbers):
            raise ValueError("it has a list of other things than numbers")
        return np.array(numbers)
    if value.state is not None:
        _, shape, dtype, fortran_order, data = value.state
        order = "F" if fortran_order else "C"
    elif len(value.arguments) == 2:
        (dtype, data), shape, order = value.arguments, (), "C"
    else:
        data, dtype, shape, order = value.arguments
    dtype = np.dtype(as_text(dtype.state[1]) + as_text(dtype.arguments[0]))
    array = np.frombuffer(data, dtype).reshape(shape, order="F" if order == "F" else "C")
    if dtype.kind == "U":  # NumPy trusts each character's number
        data.decode("utf-32-be" if dtype.byteorder == ">" else "utf-32-le")
    return array
