"""The bench of the sparse core."""

from collections.abc import Sequence
from typing import Any

import cocotb

from bishop_hw import latencies
from bishop_hw.gateware.cores.sparse import SparseCore
from bishop_sim.benches.bench import CONFIG, TIMED, Bench, Traffic, named
from bishop_sim.benches.cases import Integers, Product
from bishop_sim.benches.products import (
    PRODUCTS,
    by_lane,
    check_product,
    check_skipping,
)

SWAP_CYCLES = 1


def cycle_bounds(passes: Sequence[Integers], beats: int) -> tuple[int, int]:
    """A row takes a cycle for each spike of its busiest lane, and one at least.

    Meanwhile the next pass is sorted, in a cycle for each spike of a lane or word without one.
    The swap to it hides behind the last row, unless that takes a single cycle.
    """
    lanes = [by_lane(spikes, CONFIG.sparse_lanes) for spikes in passes]
    rows = [spikes.sum((0, 1)).max(0).clip(min=1) for spikes in lanes]
    adding = [each.sum() + SWAP_CYCLES * (each[-1] == 1) for each in rows]
    sorting = [spikes.sum((1, 3)).clip(min=1).sum(0).max() + SWAP_CYCLES for spikes in lanes]
    overlapped = (max(*pair, beats) for pair in zip(adding, [*sorting[1:], 0], strict=True))
    most = sorting[0] + sum(overlapped) + latencies.sparse_core(CONFIG) + beats
    return sum(map(sum, rows)), most


def _bench(dut: Any, traffic: Traffic) -> Bench:
    return Bench(dut, SparseCore(CONFIG), traffic, counters=["spikes"])


@cocotb.test()
@cocotb.parametrize(case=named(PRODUCTS), traffic=list(Traffic))
async def gives_the_product(dut: Any, case: Product, traffic: Traffic) -> None:
    await check_product(_bench(dut, traffic), case, cycle_bounds)


@cocotb.test(skip=not TIMED)
async def skipping_saves_cycles(dut: Any) -> None:
    await check_skipping(_bench(dut, Traffic.FREE), cycle_bounds)
