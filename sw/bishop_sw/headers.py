"""From a file's JSON header to dataclasses, each value checked against its field's type."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar, get_type_hints

import msgspec

Record = TypeVar("Record")

FAULTS = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
"""What a header of the wrong form raises on its way to objects."""

_field_types: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def restore(kind: type[Record], stored: Mapping[str, Any], **ready: Any) -> Record:
    """`ready` has the fields that JSON does not hold. A field that `kind` lacks is an error."""
    unread = {name: value for name, value in stored.items() if name not in ready}
    return kind(**checked(kind, unread), **ready)


def checked(kind: type, stored: Mapping[str, Any]) -> dict[str, Any]:
    """Some of the fields of `kind`, as their types."""
    types, values = _field_types(kind), {}
    for name in stored:
        if name not in types:
            raise ValueError(f"{kind.__name__} has no field {name!r}")
        try:
            values[name] = msgspec.convert(stored[name], types[name])
        except msgspec.ValidationError as error:
            raise ValueError(f"{kind.__name__}.{name} is of the wrong type: {error}") from None
    return values


def describe(fault: Exception) -> str:
    """One of `FAULTS`, as a clause of a message."""
    return f"it lacks {fault}" if isinstance(fault, KeyError) else str(fault).rstrip(".")
