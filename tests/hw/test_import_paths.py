from importlib import import_module

import pytest

from bishop_hw import gateware

RELEASED = {
    "attention": "AttentionCore",
    "cores": "with_cores",
    "dense": "DenseCore TILES_AHEAD",
    "lanes": "deal read_weights",
    "logic": "count_ones delayed delayed_strobe masked select wire",
    "ram": "RAM_LATENCY",
    "sparse": "SparseCore",
    "streams": "fired",
    "tile": "MaskedRow TileDrain",
}


@pytest.mark.parametrize("name", RELEASED)
def test_a_core_written_for_the_first_release_still_imports(name):
    module = import_module(f"bishop_hw.gateware.{name}")
    assert module is getattr(gateware, name) is import_module(module.__name__)
    assert set(RELEASED[name].split()) <= set(vars(module))
