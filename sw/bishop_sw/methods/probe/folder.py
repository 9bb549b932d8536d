"""The files of a probe."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from bishop_hw.errors import InputError
from bishop_hw.file_kinds import Kind
from bishop_hw.files import atomic_folder
from bishop_sw import container, headers
from bishop_sw.methods.probe.study import Probe, Scorer
from bishop_sw.methods.probe.tokens import Tokens

RESULTS, PICTURE, SCORER = "probe.json", "routes.png", "probe.scorer"
TRAINING_TOKENS, TEST_TOKENS = "train.tokens", "test.tokens"
FILES = {
    RESULTS: Kind.PROBE,
    PICTURE: Kind.PICTURE,
    SCORER: Kind.SCORER,
    TRAINING_TOKENS: Kind.TOKENS,
    TEST_TOKENS: Kind.TOKENS,
}
_KIND, VERSION = "scorer", 1


def figures(probe: Probe) -> dict[str, Any]:
    """Plain JSON values."""
    facts = {name: each for name, each in asdict(probe).items() if name not in ("routes", "scorer")}
    return facts | {"route": probe.routes.shape[1], "block": probe.scorer.block}


def write(folder: Path, probe: Probe, test: Tokens) -> None:
    from bishop_sw.methods.probe.picture import draw_routes  # `prune` needs no matplotlib

    with atomic_folder(folder) as scratch:
        (scratch / RESULTS).write_text(json.dumps(figures(probe), indent=2) + "\n")
        container.write(scratch / SCORER, _KIND, VERSION, asdict(probe.scorer), {})
        draw_routes(probe.routes, test, scratch / PICTURE)


def read_scorer(path: Path) -> Scorer:
    """From its file, or from the folder that holds it."""
    path = path / SCORER if path.is_dir() else path
    header = container.read(path, _KIND, VERSION).header
    try:
        return headers.restore(Scorer, header)
    except headers.FAULTS as error:
        raise InputError(
            f"{path} does not describe a scorer ({headers.describe(error)}). Run the probe again."
        ) from error
