"""Programs that are assembled by hand, for what the compiler seldom asks of the hardware."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from bishop_hw import isa
from bishop_hw.config import Config
from bishop_hw.executable import Executable
from bishop_hw.isa import Buffer, Engine
from bishop_sw.compiler.instructions import move

PATIENCE = 30_000
"""The limit of cycles."""
DATA = 1 << 14
"""Where such a program has its input. Its output follows."""


def after(transfer: isa.Move, counts: tuple[int, ...]) -> isa.Move:
    return replace(transfer, after=counts)


def assembled(
    config: Config, lists: Sequence[Sequence[isa.Instruction]], input_bytes: int, output_bytes: int
) -> Executable:
    load, compute, store = (isa.assemble(engine, [*lists[engine], isa.End()]) for engine in Engine)
    return Executable(
        config=config,
        image=load + compute + store,
        memory_bytes=DATA + input_bytes + output_bytes,
        entries=(0, len(load), len(load + compute)),
        input_offset=DATA,
        input_bytes=input_bytes,
        output_offset=DATA + input_bytes,
        output_bytes=output_bytes,
        cycle_limit=PATIENCE,
    )


def copier(config: Config, starts: Sequence[int]) -> Executable:
    """Copies its input in pieces between these cells. No piece waits for the one before it."""
    cell = config.spike_word_bits // 8
    size = starts[-1] * cell
    loads, stores = (
        [move(config, Buffer.SPIKES, a, b - a, offset + a * cell) for a, b in pairwise(starts)]
        for offset in (DATA, DATA + size)
    )
    stores = [after(store, (len(loads), 0, 0)) for store in stores]
    return assembled(config, [loads, [], stores], size, size)
