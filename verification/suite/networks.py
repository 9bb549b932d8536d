"""Networks with every kind of node: their spikes and logits, and their counters."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from math import prod
from pathlib import Path

from bishop_hw import isa
from bishop_hw.config import Config
from bishop_hw.isa import Engine, Opcode
from bishop_hw.registers import Counter
from bishop_sim.backends import HardwareRun
from bishop_sw.compiler import Program
from verification.cases import Case
from verification.configs import PAIRING, TINY
from verification.networks import BLOCKS
from verification.regression import run_checked
from verification.suite.common import Arguments, compiled, estimated_cycles, require

_PRUNED = ("pruned_attention",) * 2
_BUNDLES = ((1, 1), (2, 2), (4, 4), (8, 8), (1, 16), (2, 32))
_ON_TINY = (
    *(
        Case(seed=n, blocks=(block,), steps=(4, 9, 3)[n % 3], shape=(2, 4, 5), still=n % 2 == 1)
        for n, block in enumerate(BLOCKS)
    ),
    *(Case(seed=n, blocks=_PRUNED, steps=(17, 6)[n % 2], shape=(1, 5, 3)) for n in range(20, 26)),
    *(
        Case(seed=n, blocks=("token_pruning",), steps=n - 28, shape=(1, 7, 5))
        for n in range(30, 38)
    ),
    *(
        Case(seed=seed, blocks=("attention",), steps=20, shape=(1, 3, 4), ecp_bundle=bundle)
        for seed, bundle in zip((50, 53, 52, 53, 54, 50), _BUNDLES, strict=True)
    ),
    Case(seed=40, blocks=("mlp",), regime="no spikes", stalls=40),
    Case(seed=41, blocks=("attention", "mlp"), regime="all spikes", threshold=100, shape=(1, 5, 5)),
    Case(seed=42, blocks=("convolution",) * 2, regime="extreme weights", threshold=0),
    Case(seed=43, blocks=("pool_mixer", "stream_shortcut"), regime="saturation", steps=20),
    Case(seed=44, blocks=("mlp", "depthwise"), regime="odd neurons", steps=13),
    Case(seed=45, blocks=("convolution", "mlp"), weight_bits=4, batch=2, latency=90, stalls=60),
    Case(seed=46, blocks=("attention",), steps=1, shape=(1, 1, 1), still=True),
    Case(seed=47, blocks=("pool_mixer", "mlp"), shape=(3, 19, 22), still=True, stalls=30),
    Case(seed=48, blocks=("spike_residual",), shape=(1, 2, 70), steps=7, latency=40, stalls=75),
    Case(seed=49, blocks=("depthwise",), shape=(1, 1, 2), steps=259),
)
_POOLS, _STAGE = ("downsampling",) * 2, ("downsampling", "mlp")
_ON_PAIRING = (
    Case(seed=177, blocks=_STAGE, shape=(2, 3, 4), weight_bits=4, batch=3),
    Case(seed=39, blocks=_STAGE, shape=(2, 3, 4), weight_bits=4, steps=7, still=True),
    Case(seed=21, blocks=_STAGE, shape=(2, 3, 4), weight_bits=4, batch=3, latency=60, stalls=50),
    Case(seed=178, blocks=_POOLS, shape=(1, 1, 2), weight_bits=4, steps=70),
    Case(
        seed=182, blocks=("mlp",) * 2, shape=(2, 7, 5), weight_bits=4, steps=7, still=True, batch=2
    ),
    Case(seed=5, blocks=_POOLS, shape=(1, 19, 22), weight_bits=4, steps=7, still=True),
    Case(seed=6, blocks=_POOLS, shape=(2, 9, 11), regime="saturation"),
    *(
        Case(seed=7, blocks=_STAGE, regime="extreme weights", weight_bits=bits, batch=2)
        for bits in (4, 8)
    ),
)
"""Between them, these take all of `paths.PATHS`."""
CASES = {TINY: _ON_TINY, PAIRING: _ON_PAIRING}


def check_network(case: Case, config: Config, simulator: Path, extra: Arguments) -> None:
    program, samples = compiled(case, config)
    for run in run_checked(program, samples, replace(case.memory(config), extra=extra), simulator):
        _check_counters(case, program, run)


@cache
def _known_counts(program: Program) -> dict[Counter, int]:
    """Those that the instructions fix, whatever the input."""
    config = program.config
    lists = {engine: program.instructions(engine) for engine in Engine}
    words = {
        engine: sum(each.run_words * each.rows * each.planes for each in _transfers(lists[engine]))
        for engine in Engine
    }
    fetched = sum((len(lists[e]) + 1) * isa.INSTRUCTION_BYTES[e] for e in Engine)
    scans = beats = 0
    for each in (each for each in lists[Engine.COMPUTE] if isinstance(each, isa.Compute)):
        if each.opcode in (Opcode.CONVOLVE, *isa.ATTENTION_OPCODES):
            scans += prod(getattr(each.scan, loop) for loop in isa.SCAN_LOOPS)
        if isinstance(each, isa.Draining):
            loops = ("groups", "rows", "columns", "chunks", "planes", "parts", "tokens")
            tokens = prod(getattr(each.drain, loop) for loop in loops) << each.drain.paired
            beats += tokens * config.beats
    return {
        Counter.WORDS_READ: words[Engine.LOAD] + fetched // config.bus_bytes,
        Counter.WORDS_WRITTEN: words[Engine.STORE],
        Counter.SCAN_CYCLES: scans,
        Counter.GENERATOR_CYCLES: beats,
    }


def _transfers(instructions: list[isa.Instruction]) -> Iterator[isa.Move]:
    return (each for each in instructions if isinstance(each, isa.Move))


def _check_counters(case: Case, program: Program, run: HardwareRun) -> None:
    assert run.retired
    config, count = program.config, run.counters
    for counter, expected in _known_counts(program).items():
        require(count[counter] == expected, f"{counter.name} is {count[counter]}, not {expected}")
    cycles, dense, sparse = (count[Counter[f"{n}CYCLES"]] for n in ("", "DENSE_", "SPARSE_"))
    require(max(dense, sparse) <= count[Counter.CORE_CYCLES] <= dense + sparse, "CORE_CYCLES")
    most = config.dense_lanes * config.rows * config.tile_groups
    require(dense <= count[Counter.DENSE_SPIKES] <= dense * most, "dense")
    require(sparse <= count[Counter.SPARSE_SPIKES] <= sparse * config.sparse_lanes, "sparse")
    require(case.threshold != 0 or not sparse, "the sparse core works at a threshold of 0")
    require(case.threshold != 100 or not dense, "the dense core works at the top threshold")
    attends = any(each.opcode == Opcode.ATTEND for each in program.instructions(Engine.COMPUTE))
    require(attends == bool(count[Counter.ATTENTION_CYCLES]), "ATTENTION_CYCLES")
    waits = count[Counter.FETCH_STALLS] + max(
        count[Counter.LOAD_STALLS], count[Counter.STORE_STALLS]
    )
    require(0 < waits < cycles - count[Counter.CORE_CYCLES], "the stalls overlap the work")
    fetching = [each.counters[Counter.FETCH_STALLS] for each in run.retired]
    require(case.latency < fetching[0] <= fetching[-1], "fetches")
    # Only a memory that stalls brings END later than the last instruction's results.
    for_end = count[Counter.FETCH_STALLS] - fetching[-1]
    require(for_end >= 0 if case.stalls else for_end == 0, "the last fetch")
    require(not run.retired[0].counters[Counter.STORE_STALLS], "STORE_STALLS is not cleared")
    require(count[Counter.DRAIN_STALLS] < cycles, "DRAIN_STALLS")
    if not case.stalls and case.regime == "lively":
        require(0.8 < cycles / estimated_cycles(program, case) < 1.2, f"it takes {cycles} cycles")
