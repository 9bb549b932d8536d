"""The folders, the progress bar and the deadline of one flow."""

import json
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from bishop_fpga import tools
from bishop_hw.errors import InputError
from bishop_hw.files import atomic_folder
from bishop_hw.progress import Progress

TIME_LIMIT = 2 * 3600.0
REPORT = "report.json"


@dataclass(frozen=True)
class Workspace:
    """Tools work in `folder`. What is delivered reaches the output only if the flow ends well."""

    folder: Path
    _results: Path
    _bar: Progress
    _deadline: float | None

    def begin(self, stage: str) -> None:
        self._bar.update()
        self._bar.set_description_str(stage)

    def limits(self) -> dict[str, Any]:
        """The arguments that keep a tool within the time limit, and the bar's clock running."""
        left = None if self._deadline is None else self._deadline - time.monotonic()
        return {"time_limit": left, "on_poll": self._bar.refresh}

    def deliver(self, report: Mapping[str, Any], files: Iterable[str]) -> None:
        for name in files:
            shutil.copyfile(self.folder / name, self._results / Path(name).name)
        (self._results / REPORT).write_text(json.dumps(report, indent=2) + "\n", "utf-8")


@contextmanager
def workspace(out: Path, time_limit: float | None, stages: int) -> Iterator[Workspace]:
    if time_limit is not None and not time_limit > 0:
        raise InputError(f"The time limit is {time_limit:g}. Give a positive number of seconds.")
    deadline = None if time_limit is None else time.monotonic() + time_limit
    layout = "{desc} (step {n} of {total}) {elapsed}"
    with (
        atomic_folder(out) as results,
        tools.scratch_folder() as folder,
        Progress(total=stages, bar_format=layout) as bar,
    ):
        yield Workspace(folder, results, bar, deadline)


def versions(*names: str) -> dict[str, str]:
    """Also shows a missing tool before any long work starts."""
    found = {tool.name: f"{tool.version} ({tool.origin})" for tool in map(tools.find, names)}
    return {"amaranth": metadata.version("amaranth"), **found}
