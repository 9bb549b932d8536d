"""How long each instruction takes when it has the buffers and the memory to itself."""

from collections.abc import Mapping
from math import ceil
from typing import NamedTuple

from bishop_hw import isa, latencies, layouts
from bishop_hw.bus import MAX_BURST
from bishop_hw.config import Config
from bishop_hw.isa import Buffer, Opcode
from bishop_sim.estimate.memory import Memory
from bishop_sw.compiler.program import LayerInfo

_ISSUE = latencies.ISSUE + latencies.DECODE
_PORT = latencies.GUARD + latencies.QUEUE + 2  # and the cycles that it takes to ask
# These differ with the data and with the core that ends last, so they are fitted to simulation.
_ATTENTION = 3
_SCORER = latencies.SCORER + 14
_BEATS_BEFORE_RESIDUAL = 12
_RANKED_BITS = 14
"""About how many bits of the cut it takes to part the kept tokens from the rest."""


class Work(NamedTuple):
    """A compute instruction. It has each buffer's ports for these shares of its cycles."""

    cycles: float
    reading: Mapping[Buffer, float]
    writing: Mapping[Buffer, float]


class Move(NamedTuple):
    """A transfer: a `delay`, and then `words` at `rate` a cycle at most."""

    delay: float
    words: int
    rate: float
    buffer: Buffer
    pieces: float
    """Words of the port in one word of the buffer."""


def move(transfer: isa.Move, config: Config, memory: Memory) -> Move:
    runs = transfer.rows * transfer.planes
    burst = transfer.run_words / ceil(transfer.run_words / MAX_BURST)
    round_trip = memory.latency + _PORT + burst
    rate = min(1, burst / latencies.GUARD, latencies.BURSTS_IN_FLIGHT * burst / round_trip)
    pieces = layouts.word_bytes(config, transfer.buffer) / config.bus_bytes / (1 + transfer.nibbles)
    delay = _ISSUE + _PORT + memory.latency + 3
    return Move(delay, runs * transfer.run_words, rate, transfer.buffer, pieces)


def fetch_delay(memory: Memory) -> float:
    return memory.latency + _PORT + 2


def work(instruction: isa.Compute, layer: LayerInfo, config: Config) -> Work:
    scan, opcode = instruction.scan, instruction.opcode
    drain = instruction.drain if isinstance(instruction, isa.Draining) else isa.Drain()
    reads = scan.groups * scan.rows * scan.columns * scan.chunks * scan.planes
    reads *= scan.words * scan.kernel_rows * scan.kernel_columns
    tiles = drain.groups * drain.rows * drain.columns * drain.chunks
    generator = latencies.generator(config)
    tile_beats = drain.tokens * config.beats << drain.paired
    # Pooling gives a token for every other row and column.
    pools = drain.pool.enable and not drain.pool.of_spikes
    giving = 0 if drain.suspend else tiles / 2 if pools else tiles

    def through_generator(cycles: float, latency: float) -> float:
        """A tile's next chunk waits for its membranes."""
        tile = max(cycles / tiles, drain.planes * drain.parts * tile_beats)
        carries = drain.spikes.enable and not drain.neurons.memoryless
        waiting = carries * giving * (drain.chunks - 1) / drain.chunks
        wait = max(latencies.neurons(config) + 1 - tile, 0)
        return tiles * tile + waiting * wait + latency + generator

    match instruction:
        case isa.Convolve():
            cores = reads * (layer.word_cycles or 1)
            one_pass = cores / tiles / drain.planes / drain.parts
            # The last pass is sorted before the sparse core begins it, and then drained.
            tail = tile_beats + one_pass * bool(config.sparse_lanes) / 2
            cycles = through_generator(cores, latencies.dense_core(config) + tail)
        case isa.Attend(slices=slices, token_chunks=chunks):
            keys = layer.keys or scan.rows * layer.kept_keys
            groups = max(ceil(keys / config.attention_keys), 1)
            cell = layer.kept_queries * max(groups, config.beats)
            cell += (1 - layer.kept_queries) * config.beats
            scoring = groups * chunks * slices
            cycles = through_generator(
                tiles * drain.parts * cell, _ATTENTION + scoring + config.beats
            )
        case isa.OnHead():
            cycles = reads + 2
        case isa.Score(chunks=chunks, class_groups=groups, logit_steps=last_steps):
            steps = (chunks - 1) * config.steps + last_steps
            dividing = max(steps * latencies.SCORE_STEP, latencies.SCORE_TOKEN)
            token = max(chunks * groups * config.channels, dividing)
            cycles = through_generator(tiles * token, _SCORER)
        case isa.Rank():
            cycles = reads * config.beats + _RANKED_BITS * (reads + latencies.RANK_BIT + 1)
        case _:
            # The residual takes the buffer's port first, once the first beats have come that far.
            beats = reads * config.beats
            shared = min(giving * config.beats, max(beats - _BEATS_BEFORE_RESIDUAL, 0))
            cycles = through_generator(beats + shared * drain.residual.enable, 0)
    cycles += _ISSUE + latencies.SCANNER + 1  # a register stands before the spike generator

    tokens = (1 if drain.one_token else drain.tokens) / (
        2 if pools else 4 if drain.pool.enable else 1
    )
    results = giving * tokens * (1 + drain.paired) / cycles
    from_stream = opcode in (Opcode.POOL, *isa.SELECTOR_OPCODES)
    reading = {
        Buffer.SPIKES: 0 if from_stream else reads / cycles,
        Buffer.STREAM: (reads * from_stream / cycles + results * drain.residual.enable)
        * config.beats,
    }
    writing = {
        Buffer.SPIKES: results * drain.spikes.enable,
        Buffer.STREAM: results * drain.stream.enable * config.beats,
    }
    return Work(cycles, reading, writing)
