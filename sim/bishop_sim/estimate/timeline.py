"""Plays a program's three lists of instructions against each other.

Time jumps from one event to the next. Between two, each engine goes on at a steady rate: compute
at its own, and the transfers at their shares of the memory and of the buffers' ports.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import inf

from bishop_hw import isa
from bishop_hw.bus import MAX_BURST
from bishop_hw.errors import InputError
from bishop_hw.isa import Engine
from bishop_hw.latencies import BURSTS_IN_FLIGHT
from bishop_sim.estimate import durations
from bishop_sim.estimate.durations import Move, Work
from bishop_sim.estimate.memory import Memory
from bishop_sw.compiler import Program

_DONE = 1e-6
_LEAST_SHARE = 0.01


@dataclass(frozen=True)
class Timeline:
    """Of one run. `layers` has each layer's cycles, counted as the RTL's profile counts them."""

    cycles: int
    layers: list[int]
    bytes_moved: int

    def per_sample(self, program: Program) -> dict[str, int]:
        """The cycles of each layer, by name."""
        cycles, shares = Counter[str](), _whole(each / program.batch for each in self.layers)
        for layer, share in zip(program.layers, shares, strict=True):
            cycles[layer.name] += share
        return dict(cycles)


@dataclass
class _Job:
    """`delay` cycles of waiting, and then `words` over the port."""

    delay: float = 0
    words: float = 0
    rate: float = 0

    @property
    def over(self) -> bool:
        return self.delay < _DONE and self.words < _DONE

    @property
    def moving(self) -> bool:
        return self.delay < _DONE <= self.words

    def time_left(self) -> float:
        return self.words / self.rate if self.moving else inf if self.over else self.delay

    def advance(self, time: float) -> None:
        if self.moving:
            self.words -= self.rate * time
        elif not self.over:
            self.delay -= time


@dataclass
class _Engine:
    waits: Sequence[tuple[int, ...]]
    tasks: Sequence[Move | Work]
    fetch_words: int
    issued: int = 0
    retired: int = 0
    job: _Job = field(default_factory=_Job)
    fetch: _Job = field(default_factory=_Job)

    @property
    def task(self) -> Move | Work | None:
        return self.tasks[self.retired] if self.issued > self.retired else None


def estimate_cycles(program: Program, memory: Memory) -> Timeline:
    engines = [_engine(program, engine, memory) for engine in Engine]
    compute = engines[Engine.COMPUTE]
    for engine in engines:
        engine.fetch = _Job(durations.fetch_delay(memory), engine.fetch_words)
    layer_of, layers = program.origins[:, 0].tolist(), [0.0] * len(program.layers)

    while any(engine.retired < len(engine.tasks) for engine in engines):
        for engine in engines:
            _issue(engine, engines, memory)
        _share_memory(engines, memory)
        jobs = [job for engine in engines for job in (engine.job, engine.fetch)]
        step = min(job.time_left() for job in jobs)
        if step == inf:
            raise InputError("The program's engines wait for each other. Compile it again.")
        for job in jobs:
            job.advance(step)
        layers[layer_of[min(compute.retired, len(layer_of) - 1)]] += step
        for engine in engines:
            if engine.job.over:
                engine.retired = engine.issued

    moves = (task for engine in engines for task in engine.tasks if isinstance(task, Move))
    fetched = sum((len(engine.tasks) + 1) * engine.fetch_words for engine in engines)
    whole = _whole(layers)
    words = fetched + sum(move.words for move in moves)
    return Timeline(sum(whole), whole, words * program.config.bus_bytes)


def _whole(parts: Iterable[float]) -> list[int]:
    """Rounded so that they add up to their rounded sum."""
    return [end - start for start, end in pairwise(map(round, accumulate(parts, initial=0.0)))]


def _engine(program: Program, engine: Engine, memory: Memory) -> _Engine:
    instructions, config = program.instructions(engine), program.config
    tasks: list[Move | Work] = []
    for number, each in enumerate(instructions):
        if isinstance(each, isa.Move):
            tasks.append(durations.move(each, config, memory))
        elif isinstance(each, isa.Compute):
            tasks.append(durations.work(each, program.layers[program.origins[number, 0]], config))
    waits = [each.after for each in instructions]
    return _Engine(waits, tasks, isa.INSTRUCTION_BYTES[engine] // config.bus_bytes)


def _issue(engine: _Engine, engines: Sequence[_Engine], memory: Memory) -> None:
    number = engine.issued
    if engine.retired < number or number == len(engine.tasks) or not engine.fetch.over:
        return
    if any(
        other.retired < count for other, count in zip(engines, engine.waits[number], strict=True)
    ):
        return
    # The next instruction's words come behind those that a running load has asked for.
    load = engines[Engine.LOAD].job
    ahead = min(load.words, (BURSTS_IN_FLIGHT - 0.5) * MAX_BURST) / min(memory.words_per_cycle, 1)
    engine.fetch = _Job(max(durations.fetch_delay(memory), ahead), engine.fetch_words)
    task = engine.tasks[number]
    engine.job = _Job(task.delay, task.words) if isinstance(task, Move) else _Job(task.cycles)
    engine.issued += 1


def _share_memory(engines: Sequence[_Engine], memory: Memory) -> None:
    """Those that can take least get their share first, and leave the rest to the others."""
    load, compute, store = engines
    work = compute.task
    limits = [(1.0, engine.fetch) for engine in engines if engine.fetch.moving]
    for engine in load, store:
        if engine.job.moving and isinstance(move := engine.task, Move):
            taken = (
                (work.writing if engine is load else work.reading) if isinstance(work, Work) else {}
            )
            free = max(1 - taken.get(move.buffer, 0), _LEAST_SHARE)
            limits.append((min(move.rate, free * move.pieces), engine.job))
    left = memory.words_per_cycle
    for place, (limit, job) in enumerate(sorted(limits, key=lambda pair: pair[0])):
        job.rate = min(limit, left / (len(limits) - place))
        left -= job.rate
