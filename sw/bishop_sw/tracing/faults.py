"""What a network does that the graph cannot, and the one message that lists it all."""

import inspect
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch

from bishop_hw.errors import InputError

_LIBRARIES = (str(Path(torch.__file__).parent), str(Path(__file__).parent))
_CALLERS = ("bishop.", "bishop_sw.quantize", "bishop_sw.methods")
_NAMED_PLACES = 3


class Fault(NamedTuple):
    place: str
    line: str
    cause: str


def calling_line() -> str:
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    # A Sequential of torch's own layers has no line of the user's.
    if not frame or frame.f_globals.get("__name__", "").startswith(_CALLERS):
        return ""
    return f", at {Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def our_fault(error: Exception) -> str:
    return (
        f"could not be followed ({type(error).__name__}: {error}). That is a fault of "
        "bishop-rtl's tracer, and not of the network. Please report it"
    )


def refusal(faults: Iterable[Fault]) -> InputError:
    """Layers that have one cause at one line are listed together."""
    places = defaultdict(list)
    for place, line, cause in faults:
        places[line, cause].append(place)
    lines = []
    for (line, cause), names in places.items():
        more = f" and {len(names) - _NAMED_PLACES} more" if len(names) > _NAMED_PLACES else ""
        lines.append(f"{', '.join(names[:_NAMED_PLACES])}{more}{line}: {cause}.")
    remedy = "See docs/guide/own-model.md for what compiles."
    if len(lines) == 1:
        return InputError(f"{lines[0]} {remedy}")
    return InputError(
        "\n  ".join([f"{len(lines)} operations cannot be compiled. {remedy}", *lines])
    )
