"""Reading JSON into records whose every value is checked, so that a report can trust them."""

from typing import Annotated, Any, TypeVar

import msgspec

_HUGE = 10**18
Count = Annotated[int, msgspec.Meta(ge=0, le=_HUGE)]
Size = Annotated[int, msgspec.Meta(ge=1, le=_HUGE)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=_HUGE)]
Positive = Annotated[float, msgspec.Meta(ge=1 / _HUGE, le=_HUGE)]
Number = Annotated[float, msgspec.Meta(ge=-_HUGE, le=_HUGE)]
Share = Annotated[float, msgspec.Meta(ge=0, le=1)]

Kind = TypeVar("Kind")


def restore(kind: type[Kind], stored: dict[str, Any], newest: int) -> Kind:
    """Raises a ValueError whose text is a clause about the file."""
    version = stored.get("format_version")
    if type(version) is not int:
        raise ValueError("it has no format_version, so bishop did not write it")
    if version > newest:
        raise ValueError(f"it has format {version}, and this release reads up to {newest}")
    try:
        return msgspec.convert(stored, kind, dec_hook=lambda path_type, text: path_type(text))
    except msgspec.ValidationError as error:
        raise ValueError(f"it is damaged: {error}") from None
