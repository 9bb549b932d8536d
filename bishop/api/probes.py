"""SSMProbe on a model's tokens, or on any."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from bishop.api.models import AnyModel, as_model
from bishop.api.outputs import AnyPath, guarded
from bishop.calibration import ranged
from bishop_hw.errors import InputError
from bishop_sw.data import Preprocessing
from bishop_sw.methods.probe import folder
from bishop_sw.methods.probe.arrays import array_splits
from bishop_sw.methods.probe.backbone import Backbone
from bishop_sw.methods.probe.fitting import Recipe
from bishop_sw.methods.probe.samples import sample_splits
from bishop_sw.methods.probe.study import Probe, Scorer, route_length, study


@guarded(out=folder.FILES)
def probe(
    model: AnyModel | None = None,
    *,
    data: Any,
    test: Any = None,
    out: AnyPath | None = None,
    block: str | None = None,
    route: int | None = None,
    controls: bool = True,
    epochs: int | None = None,
    learning_rate: float = Recipe.learning_rate,
    seed: int = 0,
    split: str | None = None,
    limit: int | None = None,
    device: str | None = None,
    preprocessing: Preprocessing | None = None,
) -> Probe:
    """Train SSMProbe and its controls on the tokens of `model`. Without one, `data` holds tokens.

    It is tested on `test`, or on the test split of `data`, or else on a fifth of `data`. With a
    `block`, it learns from the tokens that enter it, and `prune` can rank them by its score. The
    folder `out` gets the results and a picture, and keeps a model's tokens for the next call.
    """
    recipe = Recipe(epochs=epochs, learning_rate=learning_rate, seed=seed)
    place = None if out is None else Path(out).expanduser()

    if model is None:
        given = {"block": block, "split": split, "device": device, "preprocessing": preprocessing}
        if name := next((name for name, value in given.items() if value is not None), None):
            raise InputError(f"{name} applies to a model, and none is given. Leave it out.")
        training, testing = array_splits(data, test, limit)
        length, origin = route_length(route, training.grid), None
    else:
        model, _ = ranged(as_model(model, preprocessing), data, split)
        backbone = Backbone(model, block, device)
        length, origin = route_length(route, backbone.grid), backbone.fingerprint
        first, second = sample_splits(backbone, data, test, split, limit)
        training = backbone.tokens(first, place and place / folder.TRAINING_TOKENS)
        testing = backbone.tokens(second, place and place / folder.TEST_TOKENS)

    found = study(training, testing, recipe, length, controls)
    found = replace(found, scorer=Scorer(found.scorer.weights, block, origin))
    if place:
        folder.write(place, found, testing)
    return found
