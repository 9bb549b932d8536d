"""Which part of a simulation goes into a waveform."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from bishop_hw.errors import InputError
from bishop_hw.toml_files import suggestion

CLOCK_NS = 10
"""Of every bench. Cycle `n` begins `n` of these after the start of the simulation."""
LAST_CYCLE = 10**14
_FLAGS = {".fst": "--trace-fst", ".vcd": "--trace"}
_BEFORE_MISMATCH, _AFTER_MISMATCH = 2000, 100

Cycles = tuple[int | None, int | None]


@dataclass(frozen=True)
class Waveform:
    """`cycles` are the first and the last, and `scope` is the end of an instance's path."""

    path: Path
    cycles: Cycles = (None, None)
    scope: str | None = None

    def __post_init__(self) -> None:
        if self.path.suffix.lower() not in _FLAGS:
            raise InputError(
                f"Waveforms are written as FST or VCD. Name it {self.path.stem}.fst, which is far "
                f"smaller, or {self.path.stem}.vcd."
            )
        if not 0 <= self.first <= self.last <= LAST_CYCLE:
            raise InputError(
                f"The cycles are {self.first} to {self.last}. Give FROM:TO, from 0 to 10^14, with "
                "the earlier one first."
            )

    @property
    def first(self) -> int:
        return self.cycles[0] or 0

    @property
    def last(self) -> int:
        return LAST_CYCLE if self.cycles[1] is None else self.cycles[1]

    @property
    def flag(self) -> str:
        """Verilator's, for this format."""
        return _FLAGS[self.path.suffix.lower()]

    def arguments(self, sources: Mapping[str, str], design: str) -> list[str]:
        """For waveform.cpp. `design` is the path at which the generated Verilog is instantiated."""
        times = (1000 * CLOCK_NS * cycle for cycle in (self.first, self.last + 1))
        scope = ".".join([design, *_instance(self.scope, sources)]) if self.scope else ""
        names = ("from", "to", "scope")
        return [f"+trace_{n}={value}" for n, value in zip(names, (*times, scope), strict=True)]


def _instance(scope: str, sources: Mapping[str, str]) -> list[str]:
    """Amaranth names each module after the path to its one instance."""
    paths = [p for text in sources.values() for p in re.findall(r"(?m)^module \\\w+\.(\S+)", text)]
    wanted = scope.replace("/", ".").strip(". ")
    found = [path for path in paths if f".{path}".endswith(f".{wanted}")]
    if not found:
        names = sorted({path.rpartition(".")[2] for path in paths})
        raise InputError(f"The design has no instance {scope!r}. {suggestion(wanted, names)}")
    if len(found) > 1 and wanted not in found:
        raise InputError(f"Several instances are called {scope!r}. Use one of: {', '.join(found)}.")
    return (found[0] if len(found) == 1 else wanted).split(".")


def window_around(cycle: int) -> tuple[int, int]:
    """Long enough before a wrong value to hold the making of its tile."""
    return max(cycle - _BEFORE_MISMATCH, 0), cycle + _AFTER_MISMATCH
