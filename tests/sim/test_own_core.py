"""Swapping in a core of one's own, and the example that does it."""

import runpy
from dataclasses import replace
from pathlib import Path

import pytest
from amaranth import Fragment, Module

import bishop
from bishop_hw import PRESETS
from bishop_hw.errors import InputError
from bishop_hw.gateware.accelerator import Accelerator
from bishop_hw.gateware.cores import BUILT_IN, own_cores, with_cores
from bishop_hw.gateware.cores.dense import DenseCore
from bishop_sim.benches import workloads
from bishop_sim.benches.run import run_unit
from bishop_sim.system import design
from verification.configs import LEAST

DEMO = PRESETS["demo"]
EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/own_core.py"))
LockstepCore = EXAMPLE["LockstepCore"]


def test_the_example_is_exact_and_has_an_area(tmp_path):
    """On the least config and a tiny network, whose simulator is the quickest to build."""
    sizes = {"width": 32, "depth": 3, "image_size": 8, "time_steps": 2, "mlp_ratio": 1}
    tiny = bishop.workload("maxformer_cifar", mixers=("identity",) * 3, samples=2, **sizes)
    config, images = with_cores(LEAST, LockstepCore), tiny.inputs.transpose(0, 2, 3, 1)
    figures = EXAMPLE["measure"](config, tiny.model, images, images, tmp_path)
    assert figures.pop("mismatches") == 0 and min(figures.values()) > 100

    (simulated,) = design.cached_sources(config).values()
    for verilog in simulated, (tmp_path / "bishop_dense.v").read_text():
        assert "wire taking;" in verilog and "picker" not in verilog


def test_the_unit_bench_checks_only_the_sums_of_ones_own():
    """This core's Verilog is the built-in one's, so test_units.py's simulator serves."""
    config = with_cores(DEMO.with_settings({"max_tokens": 64}), type("Own", (DenseCore,), {}))
    right = workloads.edge_products(config)["ragged"]
    result = run_unit(config, "dense", {"right": right, "off": replace(right, sums=right.sums + 1)})
    assert (result.tests, len(result.failures)) == (6, 3)  # and no test of skipping
    assert all("case=off" in failure for failure in result.failures)


def test_each_core_takes_the_place_of_its_base_in_copies_too():
    elaborated, config = [], DEMO
    for base in BUILT_IN.values():

        class Own(base):
            def elaborate(self, platform):
                elaborated.append(type(self).__base__)
                return Module()

        config = with_cores(config, Own)
    assert config != DEMO and config.to_dict() == DEMO.to_dict() and not own_cores(DEMO)
    Fragment.get(Accelerator(config.with_settings({"dense_lanes": 4})), None)
    assert elaborated == list(BUILT_IN.values())


def test_an_edit_to_a_core_is_not_served_from_the_cache(tmp_path, monkeypatch):
    made = []

    def generate(config, unit, **_):
        made.append(config)
        return {"bishop_accelerator.v": str(len(made))}

    def edition(blocked):
        class Own(DenseCore):
            def elaborate(self, platform):
                m = Module()
                m.d.comb += self.blocked.eq(blocked)
                return m

        return with_cores(DEMO, Own)

    monkeypatch.setenv("BISHOP_CACHE", str(tmp_path))
    monkeypatch.setattr(design, "unit_sources", generate)
    configs = (DEMO, edition(0), edition(1), edition(0), DEMO)
    assert [text for each in configs for text in design.cached_sources(each).values()] == [*"12321"]


@pytest.mark.parametrize(
    ("settings", "core", "message"),
    [({}, object, "subclass of one of"), ({"dense_lanes": 0}, LockstepCore, "Set dense_lanes")],
)
def test_a_core_without_a_place_is_refused(settings, core, message):
    with pytest.raises(InputError, match=message):
        with_cores(DEMO.with_settings(settings), core)
