"""Trains the study's models, and chooses their settings on validation data alone."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import cache
from typing import Any

from study import BASE_EPOCHS, DEVICE, FAMILIES, TUNING_EPOCHS, Study

import bishop
from bishop_sw.methods.pruning.choice import choose
from bishop_sw.methods.pruning.search import search
from bishop_sw.methods.pruning.trials import Trials

LADDERS: dict[str, list[dict[str, Any]]] = {
    "bsa": [{"bsa": weight} for weight in (0.2, 0.5, 1.5, 4)],
    "rate": [{"bsa": weight, "bsa_bundle": (1, 1)} for weight in (0.8, 2, 6, 16)],
    "ecp": [{"drop_rows": 0.6}],
}
"""Each method's candidates, gentlest first."""
TOLERANCE = 0.0075
"""A ladder's choice is its strongest rung within this of the plain model's validation accuracy."""
SEARCH_BUDGET, SEARCH_SAMPLES = 1.0, 2000
CONTROL_SAMPLES = 5000
KEEP_RATIOS = (0.8, 0.4)
CONTROLS = [{"fate": fate} for fate in ("skip", "drop", "merge")]
CONTROLS += [{"ranking": ranking} for ranking in ("random", "rate", "mean", "deviation")]

Made = tuple[str, dict[str, Any]]
"""A model's name, and the settings that made it."""


def make(study: Study, family: str, pool: Executor) -> Iterator[Made]:
    """Yields the models of the table, each as soon as it is chosen."""
    pool.submit(train, study, family, "base").result()
    plain = pool.submit(train, study, family, "plain")
    ladders = {
        method: [
            pool.submit(train, study, family, f"{method}{n}", **s) for n, s in enumerate(rungs)
        ]
        for method, rungs in LADDERS.items()
    }
    floor = plain.result() - TOLERANCE
    yield "plain", {}
    bishop.save_model(
        bishop.prune(study.model(family, "plain"), ecp=1).model, study.model(family, "lossless")
    )
    yield "lossless", {}
    fate = pool.submit(choose_fate, study, family).result()
    for keep in KEEP_RATIOS:
        name = f"keep{keep}"
        pruned = bishop.prune(study.model(family, "plain"), keep=keep, fate=fate)
        bishop.save_model(pruned.model, study.model(family, name))
        yield name, {"keep": keep, "fate": fate}

    together: dict[str, Any] = {"keep": KEEP_RATIOS[-1], "fate": fate}
    found = pool.submit(searched, study, family, fate)
    for method, runs in ladders.items():
        rung = max((n for n, run in enumerate(runs) if run.result() >= floor), default=0)
        yield f"{method}{rung}", LADDERS[method][rung] | {"too_lossy": runs[rung].result() < floor}
        together |= {} if method == "rate" else LADDERS[method][rung]
    pool.submit(train, study, family, "all", **together).result()
    yield "all", together
    found.result()
    yield "searched", {"budget": SEARCH_BUDGET}


def train(study: Study, family: str, name: str, **settings: Any) -> float:
    """The base model, or a fine-tune of it. Returns the validation accuracy."""

    def run() -> float | None:
        start, recipe = None, {**FAMILIES[family], "epochs": BASE_EPOCHS}
        if name != "base":
            pruning = {key: settings.pop(key, None) for key in ("keep", "fate", "drop_rows")}
            data = study.split("validation")[0] if pruning["drop_rows"] else None
            start = bishop.prune(study.model(family, "base"), **pruning, data=data).model
            recipe = {**settings, "epochs": TUNING_EPOCHS}
        training = bishop.train(
            start,
            data=study.data,
            limit=study.limit,
            validation=study.held_out,
            firing_cost=0,
            firing_floor=0.01,
            **recipe,
        )
        bishop.save_model(training.model, study.model(family, name))
        return training.history[-1].validation_accuracy

    return study.remembered(f"{family}.{name}.validation", run)


def choose_fate(study: Study, family: str) -> str:
    def run() -> str:
        accuracy = _float_accuracy(study, family, "validation")
        return max(
            ("skip", "drop"),
            key=lambda fate: sum(accuracy(keep=keep, fate=fate) for keep in KEEP_RATIOS),
        )

    return study.remembered(f"{family}.fate", run)


def searched(study: Study, family: str, fate: str) -> None:
    if not (path := study.model(family, "searched")).exists():
        model = bishop.prune(study.model(family, "plain"), fate=fate).model
        x, y = (part[:SEARCH_SAMPLES] for part in study.split("validation"))
        found = search(model, x, y, SEARCH_BUDGET, device=DEVICE).best.pruning
        bishop.save_model(bishop.prune(model, ecp=found.ecp, keep=found.keep).model, path)


def controls(study: Study, family: str) -> list[dict[str, Any]]:
    """The float test accuracy of the plain model, unpruned and under each of `CONTROLS`."""

    def run() -> list[dict[str, Any]]:
        accuracy, fate = cache(_float_accuracy(study, family, "test")), choose_fate(study, family)
        usual = {"fate": fate, "ranking": "uncert"}
        trials = [{"keep": keep} | usual | each for each in CONTROLS for keep in KEEP_RATIOS]
        return [trial | {"accuracy": accuracy(**trial)} for trial in [{"keep": 1.0}, *trials]]

    return study.remembered(f"{family}.controls", run)


def _float_accuracy(study: Study, family: str, split: str) -> Callable[..., float]:
    """Of the plain model, as a function of its pruning."""
    model, (x, y) = (
        bishop.load_model(study.model(family, "plain")),
        (part[:CONTROL_SAMPLES] for part in study.split(split)),
    )
    trials = Trials(model, x, DEVICE)

    def accuracy(**settings: Any) -> float:
        labels = trials.run(choose(model, **settings)).logits.argmax(1)
        return float((labels.cpu().numpy() == y).mean())

    return accuracy
