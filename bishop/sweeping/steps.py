"""A step is work that any machine can do: values in, bytes out, and a key for its content."""

import hashlib
import pickle
import traceback
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any, Protocol

from bishop_fpga import tools
from bishop_hw.errors import BishopError, InputError, out_of_memory


@dataclass(frozen=True)
class Failure:
    message: str
    refused: bool = False


Outcome = bytes | Failure


@dataclass(frozen=True)
class Makers:
    """All that shapes a step's result, beside its arguments."""

    code: tuple[str, ...]
    """Our modules and packages."""
    libraries: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()

    @cache  # noqa: B019 (there are only a few)
    def versions(self) -> dict[str, str]:
        """On this machine. A missing program raises a ToolError."""
        return {
            **{name: tools.source_key(name) for name in self.code},
            **{name: metadata.version(name).partition("+")[0] for name in self.libraries},
            **{name: tools.find(name).version for name in self.programs},
        }


@dataclass(frozen=True)
class Blob:
    """Bytes as an argument. Many steps may take them, and they are hashed once."""

    data: bytes
    digest: str

    @staticmethod
    def of(data: bytes) -> "Blob":
        return Blob(data, hashlib.sha256(data).hexdigest())


class Step:
    """A call of `function`. If it `needs` a step, that one's result is its first argument."""

    def __init__(
        self,
        function: Callable[..., bytes],
        makers: Makers,
        needs: "Step | Blob | None" = None,
        **arguments: Any,
    ) -> None:
        self.makers = makers
        self.needs = needs if isinstance(needs, Step) else None
        given = [needs.data] if isinstance(needs, Blob) else []
        self._call = partial(function, *given, **arguments)
        source = needs.key if isinstance(needs, Step) else needs
        self.key: str = tools.content_key(
            function.__name__, makers.versions(), _content(source), _content(arguments)
        )

    def packed(self, *needed: bytes) -> bytes:
        """What `perform` takes."""
        return pickle.dumps(partial(self._call, *needed))


class Workers(Protocol):
    def has_room(self) -> bool: ...

    def start(self, step: Step, packed: bytes) -> None: ...

    def finished(self, timeout: float) -> dict[str, Outcome]:
        """By key, the steps that have ended since the last call. Waits for one, if none has."""


def perform(packed: bytes) -> Outcome:
    try:
        result: bytes = pickle.loads(packed)()
    except Exception as error:  # one point's fault must not end the sweep
        if isinstance(known := out_of_memory(error) or error, BishopError):
            return Failure(str(known), refused=isinstance(known, InputError))
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return Failure(f"{error!r} in {Path(frame.filename).name}, line {frame.lineno}.")
    return result


def _content(value: Any) -> Any:
    if isinstance(value, Blob):
        return value.digest
    if is_dataclass(value) and not isinstance(value, type):
        return _content(vars(value))
    if isinstance(value, dict):
        return {name: _content(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_content(each) for each in value]
    return value
