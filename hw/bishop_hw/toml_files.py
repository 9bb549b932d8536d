"""Reads the TOML files that people type. Every error names the file and the key."""

import difflib
import re
import tomllib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec
import webencodings
from msgspec import Meta

from bishop_hw.errors import InputError

MAX_BYTES = 1 << 16
# Such numbers cannot even be printed, and such keys take the parser seconds.
_ENDLESS = re.compile(r"\b0[xob]\w{100}|^[^=#.\n]*+(\.[^=#.\n]*+){100}", re.M)
_FAULT = re.compile(r"(.*?)(?: field `(.*?)`)?(?: - at `\$\.?(.*)`)?$", re.S)
_KINDS = {str: "text in quotes", int: "a whole number", bool: "true or false"}

Number = Annotated[float, Meta(gt=-1e300, lt=1e300, description="a number")]
Line = Annotated[
    str,
    Meta(pattern=r"\A[^\0-\x1f\x7f-\x9f]{1,100}\Z", description="a line of 1 to 100 characters"),
]


def between(kind: type, low: float, high: float) -> Any:
    return Annotated[kind, Meta(ge=low, le=high, description=f"{low} to {high:g}")]


def table_of(*required: str, **kinds: Any) -> Any:
    """The type of a table that may hold only these keys."""
    keys = [(k, kind, msgspec.NODEFAULT if k in required else None) for k, kind in kinds.items()]
    return msgspec.defstruct("Table", keys, kw_only=True, forbid_unknown_fields=True)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES} bytes")
        text, _ = webencodings.decode(data, "utf-8", "strict")
        if _ENDLESS.search(text):
            raise ValueError("it has a number or a key of over 100 parts")
        return tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give a TOML file.") from error
    except (ValueError, RecursionError) as error:
        remedy = "Save it as UTF-8 TOML, one `key = value` a line."
        if re.match("Invalid hex|Unescaped|Escaped", str(error)):
            remedy = "Write a path with /, or in 'single quotes'."
        raise InputError(f"Cannot read {path}: {error}. {remedy}") from error


def suggestion(name: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(name, known := list(known), n=1)
    return f"Did you mean {close[0]}?" if close else f"Use: {', '.join(known)}."


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Put `place` in front of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def checked(value: Any, kind: Any, key: str = "") -> Any:
    """`value`, or msgspec's refusal of it in our words. `key` is its path in the file."""
    try:
        msgspec.convert(value, kind)
        return value
    except msgspec.ValidationError as error:
        problem, name, place = next(_FAULT.finditer(str(error))).groups("")
    for step in re.findall(r"\w+", place):
        value = value[int(step) if step.isdigit() else step]
        kind = kind if step.isdigit() else kind.__annotations__[step]
        kind = get_args(kind)[0] if get_origin(kind) in (UnionType, list) else kind
    key = ".".join(filter(None, (key, place, name)))
    if problem.endswith("required"):
        raise InputError(f"The key {key!r} is missing. Add it.")
    if problem.endswith("unknown"):
        raise InputError(f"Unknown key {key!r}. {suggestion(name, kind.__struct_fields__)}")
    if get_origin(kind) is Literal:
        raise InputError(f"{key!r} is {value!r:.60}. {suggestion(str(value), get_args(kind))}")
    wanted = next((each.description for each in getattr(kind, "__metadata__", ())), None)
    raise InputError(f"{key!r} is {value!r:.60}. Give {wanted or _KINDS.get(kind, 'a table')}.")


def listed(value: Any) -> list[Any]:
    """A lone value stands for a list of one."""
    return value if isinstance(value, list) else [value]
