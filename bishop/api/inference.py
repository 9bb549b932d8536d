"""Running a program, and measuring accuracy."""

from collections import Counter, deque
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bishop.api.models import AnyModel, as_model
from bishop.api.programs import AnyProgram, as_program, as_subject
from bishop_fpga.driver import Upload
from bishop_hw.errors import InputError
from bishop_hw.progress import Progress
from bishop_hw.reprs import one_line
from bishop_sim.backends import Backend, Golden, InSoc, OnBoard, Rtl, Samples
from bishop_sim.profile import LayerProfile
from bishop_sw import training
from bishop_sw.compiler import Program
from bishop_sw.data import UNLABELLED, Dataset, Preprocessing, open_dataset
from bishop_sw.data.score import Score, require_labels
from bishop_sw.graph import golden


@dataclass(frozen=True, kw_only=True)
class Result:
    """One sample's answer. The golden backend has no `cycles`, `total` or `profile`."""

    input: str
    label: int
    """The class with the greatest logit."""
    expected: int | None
    """The data's own label."""
    logits: list[int]
    """In units of `program.graph.logit_scale`."""
    cycles: int | None
    """The run's, shared equally among its samples and rounded up."""
    total: LayerProfile | None
    """The counters of the whole run, as `profile` has those of its layers."""
    profile: list[LayerProfile] | None
    spikes: dict[str, NDArray[np.uint8]] | None
    """By layer: steps x channels x height x width."""
    spikes_source: str | None = None
    """The backend that made `spikes`. A board does not send its own, so there it is "golden"."""
    upload: Upload | None
    """What it took to put the program on the board, once for all samples."""
    readouts: dict[str, NDArray[np.int64]]
    """What the accelerator gave a PAFS head, by layer: steps x channels of sums over tokens."""

    __repr__ = one_line


@dataclass(frozen=True)
class IntegerEvaluation:
    accuracy: float
    """From 0 to 1."""
    samples: int
    saturations: dict[str, int]
    """Values that were clamped, for each layer that had any."""


def run(
    program: AnyProgram,
    inputs: Any,
    *,
    backend: str = "golden",
    port: str | None = None,
    split: str | None = None,
    limit: int | None = None,
    profile: bool = False,
    spikes: bool = False,
) -> Generator[Result, None, None]:
    """Yield a result for each sample as it is ready.

    The `backend` is "golden", "rtl", "soc" (a simulated LiteX SoC) or "board". `port` is the
    board's serial port, or "sim" for the simulated board.
    """
    program = as_program(program)
    ways: dict[str, Backend] = {
        "golden": Golden(spikes),
        "rtl": Rtl(spikes=spikes, layers=profile),
        "soc": InSoc(),
        "board": OnBoard(port or "", spikes),
    }
    if backend not in ways:
        raise InputError(f"Unknown backend {backend!r}. Use one of: {', '.join(ways)}.")
    if backend == "board" and not port:
        raise InputError("The board backend needs a port. Give one, such as /dev/ttyUSB0, or sim.")
    if backend != "board" and port:
        raise InputError(f"The {backend} backend has no port. Use the board backend.")
    if backend != "rtl" and profile:
        raise InputError(f"The {backend} backend cannot profile layers. Use the rtl backend.")
    if backend == "soc" and spikes:
        raise InputError(
            "The SoC's firmware sees only the outputs. For spikes, use the rtl backend."
        )
    dataset = open_dataset(inputs, program.preprocessing, split=split, limit=limit)
    return _results(program, dataset, ways[backend])


def _results(program: Program, dataset: Dataset, backend: Backend) -> Generator[Result, None, None]:
    size, score = backend.batch(program), Score(dataset)
    aliases, read = program.graph.aliases, [name for name, _ in program.graph.readouts]
    waiting: deque[list[int]] = deque()  # a backend may read ahead

    def batches() -> Iterator[Samples]:
        for samples, labels in dataset.batches(size):
            waiting.append(labels.tolist())
            yield samples

    with closing(backend.runs(program, batches())) as runs, _progress("Running", dataset) as bar:
        for number, run in enumerate(runs):
            labels = waiting.popleft()
            bar.update(len(labels))
            layers = run.spikes and run.spikes | {path: run.spikes[name] for path, name in aliases}
            logits = program.answer(run.logits, run.readouts)
            score.note(np.array(labels), logits[: len(labels)])
            for row, expected in enumerate(labels):
                yield Result(
                    input=dataset.name(number * size + row),
                    label=int(logits[row].argmax()),
                    expected=None if expected == UNLABELLED else expected,
                    logits=logits[row].tolist(),
                    cycles=-(-run.total.cycles // len(labels)) if run.total else None,
                    total=run.total,
                    profile=run.layers,
                    spikes=layers and {name: each[row] for name, each in layers.items()},
                    spikes_source=backend.spikes_source if layers else None,
                    upload=run.upload,
                    readouts={n: sums[row] for n, sums in zip(read, run.readouts, strict=True)},
                )
    score.check_order()


def evaluate(
    subject: AnyModel | Program,
    data: Any,
    *,
    split: str | None = None,
    limit: int | None = None,
    preprocessing: Preprocessing | None = None,
) -> training.Evaluation | IntegerEvaluation:
    """Accuracy on labelled data: in floats for a model, by the golden model for a program."""
    subject = as_subject(subject)
    if not isinstance(subject, Program):
        return training.evaluate(as_model(subject, preprocessing), data, split=split, limit=limit)

    dataset = open_dataset(data, preprocessing or subject.preprocessing, split=split, limit=limit)
    require_labels(dataset)
    score, saturations = Score(dataset), Counter[str]()
    with _progress("Evaluating", dataset) as bar:
        for samples, labels in dataset.batches(Golden().batch(subject)):
            evaluation = golden.evaluate(subject.graph, samples)
            score.add(labels, subject.answer(evaluation.logits, evaluation.readouts))
            saturations += evaluation.saturations
            bar.update(len(labels))
    score.check_order()
    return IntegerEvaluation(score.right / len(dataset), len(dataset), dict(saturations))


def _progress(title: str, dataset: Dataset) -> Progress:
    return Progress(total=len(dataset), desc=title, unit="sample")
