"""Runs a program on the golden model and on the RTL, and its model in floats."""

import os
from collections import Counter as Tally
from collections.abc import Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from statistics import fmean, mode
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from bishop import baselines
from bishop.reporting import measurement as stored
from bishop.reporting.text import printable
from bishop_hw.errors import InputError
from bishop_hw.progress import Progress
from bishop_hw.registers import Counter
from bishop_sim.backends import Golden, Rtl
from bishop_sim.monitor import Retired
from bishop_sim.profile import LayerProfile
from bishop_sim.program import board_of, is_duplex, timed
from bishop_sw.compiler import Program
from bishop_sw.data import Dataset, Preprocessing, open_dataset
from bishop_sw.data.score import Score
from bishop_sw.graph import golden, nodes
from bishop_sw.graph.sparsity import kept_tokens
from bishop_sw.models import Model

_MOST_RUNS, _MOST_CYCLES = 8, 5_000_000
_SLICES = 240
_LOGITS = 1000
_PICTURES, _PICTURE_SIDE = 8, 96
_LANES = {
    "scanner": [Counter.SCAN_CYCLES],
    "dense": [Counter.DENSE_CYCLES],
    "sparse": [Counter.SPARSE_CYCLES],
    "attention": [Counter.ATTENTION_CYCLES],
    "generator": [Counter.GENERATOR_CYCLES],
    "memory": [Counter.WORDS_READ],
    "writing": [Counter.WORDS_WRITTEN],  # joins the lane of the memory
    "waiting": [Counter.FETCH_STALLS, Counter.LOAD_STALLS, Counter.STORE_STALLS],
}


def measure(
    program: Program,
    data: Any,
    *,
    model: tuple[str, Model] | None = None,
    split: str | None = None,
    limit: int | None = None,
    runs: int | None = None,
) -> stored.Measurement:
    """`model` comes with its name, and is by default the one that the program carries.

    The RTL makes `runs` runs, by default fewer if they are long.
    """
    dataset = open_dataset(data, program.preprocessing, split=split, limit=limit)
    if model is None and program.baseline:
        model = "its model", baselines.unpacked(program.baseline)
    runs = usual_runs(program) if runs is None else runs
    return stored.Measurement(
        data=printable(Path(data).name) if isinstance(data, str | os.PathLike) else "the data",
        program=describe(program),
        accuracy=_accuracy(program, model, dataset) if dataset.labelled else None,
        simulation=_simulate(program, _first(dataset, runs * program.batch)),
        tokens=_tokens(program, dataset),
    )


def usual_runs(program: Program) -> int:
    return min(max(_MOST_CYCLES // timed(program).estimated_cycles, 1), _MOST_RUNS)


def describe(program: Program) -> stored.Compiled:
    config, board = program.config, board_of(program)
    return stored.Compiled(
        board=program.board,
        clock_mhz=board.clock_mhz if board else None,
        config=config.to_dict(),
        bundle=(config.tokens, config.steps),
        adds_per_cycle=program.adds_per_cycle,
        bytes_per_cycle=config.bus_bytes * (2 if is_duplex(program) else 1),
        batch=program.batch,
        weight_bits=program.graph.precision.weight_bits,
        estimated_cycles=timed(program).estimated_cycles,
        inputs=[
            stored.LayerInput(layer.name, layer.density, layer.active_bundles, layer.threshold)
            for layer in program.layers
            if layer.density is not None and layer.active_bundles is not None
        ],
    )


def _first(dataset: Dataset, count: int) -> NDArray[np.uint8]:
    return dataset.take(range(min(count, len(dataset))))[0]


def _class_name(dataset: Dataset, label: int) -> str:
    names = dataset.preprocessing.class_names or dataset.given_class_names
    return printable(names[label]) if label < len(names) else f"class {label}"


def _simulate(program: Program, samples: NDArray[np.uint8]) -> stored.Simulation:
    comparisons, profiles, cycles, timeline = [], [], [], None
    with closing(Rtl(layers=True).compared(program, samples)) as runs:
        count = -(-len(samples) // program.batch)
        for run, comparison in Progress(runs, "Simulating", count, unit="run"):
            assert run.layers and run.retired
            comparisons.append(comparison)
            profiles.append(run.layers)
            cycles.append(run.total.cycles)
            timeline = timeline or _timeline(program, run.retired)
    assert timeline
    return stored.Simulation(
        samples=len(samples),
        compared=sum(each.compared for each in comparisons),
        mismatches=sum(each.mismatches for each in comparisons),
        first_mismatch=next((str(each.first) for each in comparisons if each.first), None),
        cycles=fmean(cycles),
        layers=[_mean(layer) for layer in zip(*profiles, strict=True)],
        timeline=timeline,
    )


def _mean(runs: Sequence[LayerProfile]) -> stored.Layer:
    counts = "cycles dense_adds sparse_adds bytes_read bytes_written roofline_cycles"
    return stored.Layer(
        name=runs[0].name,
        busy={unit: fmean(run.busy[unit] for run in runs) for unit in runs[0].busy},
        stalls={cause: fmean(run.stalls[cause] for run in runs) for cause in runs[0].stalls},
        bound_by=mode(run.bound_by for run in runs),
        **{name: fmean(getattr(run, name) for run in runs) for name in counts.split()},
    )


def _timeline(program: Program, run: list[Retired]) -> stored.Timeline:
    """The counters are read as each instruction ends, so its work is spread evenly over it."""

    def so_far(counters: Sequence[Counter]) -> list[int]:
        return [0, *(sum(retired.counters[each] for each in counters) for retired in run)]

    ends = so_far([Counter.CYCLES])
    edges = np.linspace(0, ends[-1], _SLICES + 1)
    shares = {
        lane: np.diff(np.interp(edges, ends, so_far(counters))) / np.diff(edges)
        for lane, counters in _LANES.items()
    }
    read, written = shares["memory"], shares.pop("writing")
    shares["memory"] = np.maximum(read, written) if is_duplex(program) else read + written
    turns = groupby(zip(program.origins[:, 0], ends[1:], strict=True), key=lambda pair: pair[0])
    return stored.Timeline(
        cycles=ends[-1],
        lanes={lane: each.clip(0, 1).round(2).tolist() for lane, each in shares.items()},
        layers=[(program.layers[layer].name, list(turn)[-1][1]) for layer, turn in turns],
    )


def _accuracy(
    program: Program, model: tuple[str, Model] | None, dataset: Dataset
) -> stored.Accuracy:
    samples, integer_hits, float_hits = Tally[int](), Tally[int](), Tally[int]()
    pairs: list[tuple[float, float]] = []
    same, score = 0, Score(dataset)
    with Progress(total=len(dataset), desc="Evaluating") as bar:
        for x, y in dataset.batches(Golden().batch(program)):
            evaluation = golden.evaluate(program.graph, x)
            answers = program.answer(evaluation.logits, evaluation.readouts)
            integers = answers * program.graph.logit_scale
            score.add(y, integers)
            samples.update(y.tolist())
            integer_hits.update(y[integers.argmax(1) == y].tolist())
            if model:
                floats = _float_logits(*model, dataset.preprocessing, x, integers.shape[1])
                float_hits.update(y[floats.argmax(1) == y].tolist())
                same += int((floats.argmax(1) == integers.argmax(1)).sum())
                both = np.stack([floats.ravel(), integers.ravel()], 1)[: _LOGITS - len(pairs)]
                pairs += [(a, b) for a, b in both.round(3).tolist()]
            bar.update(len(y))
    score.check_order()
    return stored.Accuracy(
        classes=[
            stored.ClassScore(_class_name(dataset, k), n, integer_hits[k], float_hits[k])
            for k, n in sorted(samples.items())
        ],
        model=model and stored.FloatModel(printable(model[0]), same / len(dataset), pairs),
    )


def _float_logits(
    name: str, model: Model, rule: Preprocessing, x: NDArray[np.uint8], classes: int
) -> NDArray[Any]:
    if model.preprocessing.shape == x.shape[1:]:
        logits = baselines.float_logits(model, rule, x)
        if logits.shape[1] == classes:
            return logits
    raise InputError(
        f"{name} has other inputs or classes than the program beside it, so it is not that "
        "program's model. Move it away."
    )


def _tokens(program: Program, dataset: Dataset) -> stored.Tokens | None:
    graph = program.graph
    gathers = [node for node in graph.nodes if isinstance(node, nodes.Gather) and not node.rest]
    if not gathers:
        return None
    samples = _first(dataset, min(_PICTURES, Golden().batch(program)))
    evaluation = golden.evaluate(graph, samples, keep=True)
    selections: list[stored.Selection] = []
    for node in gathers:
        _, rows, columns = graph.by_name[node.sources[0]].shape
        places = np.tile(np.arange(rows * columns), (len(samples), 1))
        if selections and (rows, columns) == (1, len(selections[-1].kept[0])):
            before = selections[-1]  # it chooses among those that the last step kept
            rows, columns, places = before.rows, before.columns, np.array(before.kept)
        scores = evaluation.tensors[node.sources[1]][:, 0].reshape(len(samples), -1)
        chosen = kept_tokens(torch.tensor(scores.astype(np.int64)), node.keep).numpy()
        kept = places[chosen].reshape(len(samples), -1).tolist()
        selections.append(stored.Selection(node.name, rows, columns, kept))
    labels = program.answer(evaluation.logits, evaluation.readouts).argmax(1)
    answers = (_class_name(dataset, each) for each in labels)
    return stored.Tokens(list(map(_picture, answers, samples)), selections)


def _picture(answer: str, sample: NDArray[np.uint8]) -> stored.Picture:
    """Events are summed over time, with one polarity in red and the other in cyan."""
    if sample.ndim == 4:
        counts = sample.sum(0, dtype=np.float64)
        sample = (255 * np.sqrt(counts / max(counts.max(), 1))).astype(np.uint8)
    planes = sample if len(sample) == 3 else sample[[0, -1, -1]]
    stride = -(-max(sample.shape[1:]) // _PICTURE_SIDE)
    rgb = planes[:, ::stride, ::stride].transpose(1, 2, 0)
    return stored.Picture(answer, rgb.shape[1], rgb.tobytes())
