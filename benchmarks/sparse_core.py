"""Estimates the firing rates at which the sparse core earns its area, for the page on performance.

Each preset is set against itself without the sparse core, and against that with twice the dense
lanes. A dense design of exactly the preset's LUTs lies between these two.
"""

from dataclasses import replace
from math import log

from workloads import SEED

import bishop
from bishop_fpga.estimate import estimate_area
from bishop_hw import PRESETS, Config
from bishop_sim.program import timeline_of
from bishop_sw.compiler import compile_graph
from bishop_sw.graph import golden

RATES = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4)
PRESET_NAMES = ("small", "large")


def designs(preset: str) -> list[Config]:
    both = PRESETS[preset]
    alone = replace(both, sparse_lanes=0)
    return [both, alone, replace(alone, dense_lanes=2 * both.dense_lanes)]


def luts(config: Config) -> int:
    return sum(area.luts for area in estimate_area(config, "xilinx").values())


def gain_at_equal_luts(sizes: list[int], cycles: list[int]) -> float:
    """Cycles of the dense designs are taken to be a power of their LUTs."""
    share = log(sizes[0] / sizes[1]) / log(sizes[2] / sizes[1])
    return cycles[1] * (cycles[2] / cycles[1]) ** share / cycles[0]


def main() -> None:
    sizes = {preset: [luts(config) for config in designs(preset)] for preset in PRESET_NAMES}
    print("LUTs with both cores, the dense one alone, and that twice:", sizes)
    for rate in RATES:
        made = bishop.workload(
            "spikingformer_cifar", width=256, depth=1, firing_rate=rate, samples=4, seed=SEED
        )
        graph = bishop.compile(made.model, config="large", calibrate=made.inputs).graph
        values = golden.evaluate(graph, made.inputs, keep=True).tensors
        for preset in PRESET_NAMES:
            cycles = [timeline_of(compile_graph(graph, c, values)).cycles for c in designs(preset)]
            gain = gain_at_equal_luts(sizes[preset], cycles)
            print(f"{rate:.0%} firing, {preset}: {cycles} cycles, {gain:.2f}x at equal LUTs")


if __name__ == "__main__":
    main()
