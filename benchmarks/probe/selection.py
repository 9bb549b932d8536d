"""The token selector's rankings, compared in golden accuracy, RTL cycles and ERSI."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import bishop
from bishop_sw import embedded
from bishop_sw.data import open_dataset
from bishop_sw.graph import golden, nodes
from bishop_sw.methods.probe.routes import audit, routes_of

BLOCK = "stage3.1"
RATIOS = (0.8, 0.4, 0.2)
IMAGES, RTL_IMAGES, AUDITED_IMAGES, CHUNK = 5000, 2, 512, 100


def compare(data: Path, scorers: list[Path]) -> list[dict[str, Any]]:
    model = bishop.load_model(embedded.MODEL)
    dataset = open_dataset(data, model.preprocessing, split="test", limit=IMAGES)
    x, y = dataset.take(range(len(dataset)))
    programs = {
        key: bishop.compile(pruned, config="small", calibrate=embedded.CALIBRATION_IMAGES)
        for key, pruned in _models(model, scorers)
    }
    tail = _Tail(programs["Uncert", RATIOS[0]].graph, x)
    plain, _ = tail.run(programs["None", 1].graph)
    rows = []
    for (name, ratio), program in programs.items():
        timed = name in ("None", "Uncert", "Probe, seed 0")
        for label in (name, "Random") if name == "Untrained score" else (name,):
            logits, row = tail.run(program.graph, at_random=label == "Random")
            if label != "Random":
                _expect_same(logits, golden.evaluate(program.graph, x[:20]).logits, label)
            change = (logits.argmax(1) == y) * 1.0 - (plain.argmax(1) == y)
            row |= {"ranking": label, "keep": ratio, "accuracy": (logits.argmax(1) == y).mean()}
            row |= {"change": change.mean(), "interval": 1.96 * change.std() / len(y) ** 0.5}
            rows.append(row | (_cycles(program, x[:RTL_IMAGES], logits) if timed else {}))
    return rows


def _models(
    model: bishop.Model, scorers: list[Path]
) -> Iterator[tuple[tuple[str, float], bishop.Model]]:
    yield ("None", 1), model
    noise = {BLOCK: np.random.default_rng(0).standard_normal(model.spec.widths[-1])}
    for ratio in RATIOS:
        uncert = bishop.prune(model, keep={BLOCK: ratio}).model
        yield ("Uncert", ratio), uncert
        for seed, scorer in enumerate(scorers):
            yield (f"Probe, seed {seed}", ratio), bishop.prune(uncert, probe=scorer).model
        untrained = replace(uncert.pruning, ranking="probe", scorers=noise)
        yield ("Untrained score", ratio), replace(uncert, pruning=untrained)


class _Tail:
    """Runs graphs from the pruned block on. What comes before it is the same, and is run once."""

    def __init__(self, pruned: nodes.Graph, x: np.ndarray) -> None:
        self.entry = pruned.by_name[_gather(pruned).sources[0]]
        chunks = np.split(x, range(CHUNK, len(x), CHUNK))
        self.tokens = np.concatenate(
            [golden.evaluate(pruned, each, keep=True).tensors[self.entry.name] for each in chunks]
        )

    def run(self, graph: nodes.Graph, at_random: bool = False) -> tuple[np.ndarray, dict]:
        """The logits, and the audit of the tokens that are kept."""
        name, shape, gather = self.entry.name, self.entry.shape, _gather(graph)
        # A stream with no values of its own: they are forced.
        affine = nodes.Affine(*np.zeros((3, shape.channels), np.int64))
        window = {"kernel": (1, 1), "stride": (1, 1), "padding": (0, 0), "affine": affine}
        start = (
            nodes.Input(name="blank", shape=shape, sources=(), still=True),
            nodes.SumPool(name=name, shape=shape, sources=("blank",), **window),
        )
        graph = replace(graph, nodes=start + graph.nodes[list(graph.by_name).index(name) + 1 :])
        blank, forced = np.zeros((len(self.tokens), *shape), np.uint8), {name: self.tokens}
        if gather and at_random:
            size = (len(blank), 1, 1, *shape[1:])
            forced[gather.sources[1]] = np.random.default_rng(0).integers(1 << 15, size=size)
        logits = golden.evaluate(graph, blank, forced=forced).logits
        if not gather:
            return logits, {}
        few = {name: values[:AUDITED_IMAGES] for name, values in forced.items()}
        tensors = golden.evaluate(graph, blank[:AUDITED_IMAGES], True, few).tensors | few
        scores = tensors[gather.sources[1]][:, 0].reshape(AUDITED_IMAGES, -1)
        return logits, dict(vars(audit(routes_of(scores, gather.keep), shape[1:])))


def _gather(graph: nodes.Graph) -> nodes.Gather | None:
    return next((node for node in graph.nodes if isinstance(node, nodes.Gather)), None)


def _expect_same(logits: np.ndarray, first: Any, name: str) -> None:
    if not np.array_equal(logits[: len(first)], first):
        raise bishop.CheckError(f"{name}: the logits differ from those that are scored.")


def _cycles(program: bishop.Program, x: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    results = list(bishop.run(program, x, backend="rtl", profile=True))
    _expect_same(logits, [result.logits for result in results], "The RTL")
    layers = [layer for result in results for layer in result.profile or ()]
    return {
        part: sum(layer.cycles for layer in layers if layer.name.startswith(prefix)) / len(x)
        for part, prefix in {"all": "", "block": BLOCK, "selector": f"{BLOCK}.selector"}.items()
    }


def table(rows: list[dict[str, Any]]) -> str:
    lines = [
        "| Keep | Ranking | Accuracy | Change | Cycles | Block | Selector | ERSI | Compactness |"
    ]
    lines.append("|---" * 9 + "|")
    for row in rows:
        cells = [f"{row['keep']:g}", row["ranking"], f"{row['accuracy']:.2%}"]
        cells.append(f"{100 * row['change']:+.2f} ± {100 * row['interval']:.2f}")
        cells += [f"{row[key]:,.0f}" if key in row else "" for key in ("all", "block", "selector")]
        cells += [f"{row[key]:z.2f}" if key in row else "" for key in ("ersi", "compactness")]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
