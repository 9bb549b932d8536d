from functools import cache

import pytest

from bishop_sw.methods.pruning.choice import choose, pruned
from bishop_sw.workload import workload


@cache
def _tiny(arch, **settings):
    sizes = {"width": 16, "heads": 2, "image_size": 16, "samples": 4}
    if arch.endswith("dvs"):
        sizes |= {"image_size": 48, "time_steps": 5}
    if arch.startswith("spik"):
        sizes["depth"] = 2
    return workload(arch, **sizes | settings)


@pytest.fixture(scope="session")
def tiny():
    """Gives a small untrained model of an architecture that fires, with its `inputs`."""
    return _tiny


@pytest.fixture(scope="session")
def prune():
    return lambda model, **settings: pruned(model, choose(model, **settings))
