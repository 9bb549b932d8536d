"""Spikingformer-CML: Spikingformer, but each max-pool comes before its neuron, on real values."""

from dataclasses import replace
from itertools import pairwise

from bishop_sw.models.blocks import conv_bn, lif, pool
from bishop_sw.models.chain import Chain, Step
from bishop_sw.models.families import spikingformer
from bishop_sw.models.spec import Spec
from bishop_sw.models.variant import Variant


def cml(spec: Spec) -> Chain:
    embedding: list[Step] = []
    widths = (spec.in_channels, *spec.stem, *spec.widths, *spec.widths)
    for index, sizes in enumerate(pairwise(widths)):
        name = f"proj{index or ''}"
        embedding += [lif(spec, f"{name}_lif")] if index else []
        pooled = index < 4 and (index >= 2 or spec.dataset != "cifar")
        embedding += [*conv_bn(name, *sizes), *pool(f"{name}_pool", pooled)]
    return spikingformer.after(spec, embedding)


def _variant(dataset: str, ignores: str, tau: float = 2.0) -> Variant:
    original = spikingformer.VARIANTS[f"spikingformer_{dataset}"]
    return replace(original, network=cml, tau=tau, ignores=(ignores,), prevails=False)


VARIANTS = {
    "cml_cifar": _variant("cifar", ignores="time_steps"),
    "cml_imagenet": _variant("imagenet", ignores="time_steps"),
    "cml_dvs": _variant("dvs", ignores="heads", tau=1.75),
}
