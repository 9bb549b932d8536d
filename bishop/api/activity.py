"""Measuring how much each layer fires, and what that costs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bishop.api.models import AnyModel, as_model
from bishop.api.programs import as_subject
from bishop_sw.analysis.bundles import USUAL_BUNDLE, Bundle, as_bundle
from bishop_sw.analysis.layers import Activity, analyse
from bishop_sw.compiler import Program
from bishop_sw.data import Preprocessing, open_dataset
from bishop_sw.tracing import trace


def activity(
    subject: AnyModel | Program,
    data: Any,
    *,
    bundles: Sequence[Bundle | str] = (USUAL_BUNDLE,),
    split: str | None = None,
    limit: int | None = None,
    preprocessing: Preprocessing | None = None,
) -> Activity:
    """Spikes, bundles, operations and an energy estimate for each layer. Labels are not needed.

    A model runs in floats, and a program by the golden model. `bundles` lists shapes of tokens by
    steps, each a pair or as "2x4".
    """
    shapes = [as_bundle(each) for each in ([bundles] if isinstance(bundles, str) else bundles)]
    subject = as_subject(subject)
    if not isinstance(subject, Program):
        subject = as_model(subject, preprocessing)
    dataset = open_dataset(data, preprocessing or subject.preprocessing, split=split, limit=limit)
    if isinstance(subject, Program):
        return analyse(subject.graph, dataset, shapes)
    subject = replace(subject, preprocessing=dataset.preprocessing)  # features get their range
    return analyse(trace(subject, dataset.take(range(min(len(dataset), 2)))[0]), dataset, shapes)
