"""The bench of the dense core."""

from collections.abc import Sequence
from typing import Any

import cocotb

from bishop_hw import latencies
from bishop_hw.gateware.cores.dense import DenseCore
from bishop_sim.benches.bench import CONFIG, TIMED, Bench, Traffic, named
from bishop_sim.benches.cases import Integers, Product
from bishop_sim.benches.products import (
    PRODUCTS,
    by_lane,
    check_product,
    check_skipping,
)


def cycle_bounds(passes: Sequence[Integers], beats: int) -> tuple[int, int]:
    """A pass takes a cycle for each bundle of its busiest lane, and the `beats` of a tile at least.

    A word with nothing for that lane may cost a cycle too, as words come one a cycle.
    """
    least = most = 0
    for spikes in passes:
        bundles = by_lane(spikes, CONFIG.dense_lanes).any(3).sum(1)
        least += max(bundles.sum(0).max(), beats)
        most += max(bundles.clip(min=1).sum(0).max(), beats)
    return least, most + latencies.dense_core(CONFIG) + beats


def _bench(dut: Any, traffic: Traffic) -> Bench:
    return Bench(dut, DenseCore(CONFIG), traffic, counters=["spikes"])


@cocotb.test()
@cocotb.parametrize(case=named(PRODUCTS), traffic=list(Traffic))
async def gives_the_product(dut: Any, case: Product, traffic: Traffic) -> None:
    await check_product(_bench(dut, traffic), case, cycle_bounds)


@cocotb.test(skip=not TIMED)
async def skipping_saves_cycles(dut: Any) -> None:
    await check_skipping(_bench(dut, Traffic.FREE), cycle_bounds)
