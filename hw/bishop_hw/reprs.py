"""A repr for records that hold whole networks or data sets, which a notebook would print."""

from collections.abc import Sized
from dataclasses import fields
from os import PathLike
from typing import Any

_MOST_VALUE, _MOST_LINE = 40, 160


def one_line(record: Any) -> str:
    """Shows the fields of a dataclass that are small, and then the sizes of the others."""
    values = {field.name: getattr(record, field.name) for field in fields(record) if field.repr}
    shown = [f"{name}={_brief(value)}" for name, value in values.items() if value is not None]
    shown.sort(key=lambda text: "=<" in text)
    while len(", ".join(shown)) > _MOST_LINE:
        shown[-2:] = ["..."]
    return f"{type(record).__name__}({', '.join(shown)})"


def _brief(value: object) -> str:
    items = value[:_MOST_VALUE] if isinstance(value, list | tuple) else [value]
    plain = all(isinstance(each, int | float | str | PathLike) for each in items)
    if plain and len(text := repr(value)) <= _MOST_VALUE:
        return text
    size = getattr(value, "shape", len(value) if isinstance(value, Sized) else None)
    return f"<{type(value).__name__}{'' if size is None else f' of {size}'}>"
