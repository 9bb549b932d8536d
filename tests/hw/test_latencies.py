"""The latencies that the gateware states but does not build from, measured on the gateware."""

from dataclasses import replace

import pytest
from amaranth.sim import Simulator

from bishop_hw import Config, latencies
from bishop_hw.gateware.attention import AttentionCore
from bishop_hw.gateware.control.sequencer import Sequencer
from bishop_hw.gateware.cores.dense import DenseCore
from bishop_hw.gateware.cores.sparse import SparseCore
from bishop_hw.gateware.lib.streams import Queue
from bishop_hw.gateware.memory.port import Guard
from bishop_hw.gateware.memory.scanner import Scanner
from bishop_hw.gateware.selector.ranker import Ranker
from bishop_hw.gateware.selector.scorer import TokenScorer
from bishop_hw.isa import Engine, Opcode

CONFIG = Config(tokens=1, attention_words=64, max_keys=16, max_tokens=16)


def high(unit, watched, *script, cycles=40):
    """The cycles in which `watched` is high. Item n of `script` sets ports in cycle n."""
    found = []

    async def bench(context):
        for cycle in range(cycles):
            for port, value in script[cycle] if cycle < len(script) else ():
                context.set(port, value)
            if context.get(watched):
                found.append(cycle)
            await context.tick()

    simulator = Simulator(unit)
    simulator.add_clock(1e-6)
    simulator.add_testbench(bench)
    simulator.run()
    return found


def pulse(port, *held):
    return [(port, 1), *held], [(port, 0)]


def test_queue_and_guard():
    queue, guard = Queue(1, 2), Guard(CONFIG)
    assert high(queue, queue.o.valid, [(queue.i.valid, 1)])[0] == latencies.QUEUE
    passed = high(guard, guard.o.valid, [(guard.i.valid, 1), (guard.o.ready, 1)])
    assert passed[:2] == [latencies.GUARD, 2 * latencies.GUARD]


def test_sequencer():
    unit = Sequencer(CONFIG, Engine.LOAD)
    fetching = [(unit.bursts.ready, 1), (unit.words.valid, 1), (unit.words.p, Opcode.MOVE)]
    fetching += [(count, -1) for count in unit.finished]
    assert high(unit, unit.start, *[fetching] * 30, *pulse(unit.done))[1] == 30 + latencies.ISSUE


def test_scanner():
    unit = Scanner(CONFIG)
    assert high(unit, unit.bundles.valid, *pulse(unit.start))[0] == latencies.SCANNER


@pytest.mark.parametrize(("lanes", "bits"), [(1, 8), (4, 8), (2, 4)])
def test_dense_core(lanes, bits):
    config = replace(CONFIG, dense_lanes=lanes, sparse_lanes=0, column_bits=bits)
    unit = DenseCore(config)
    first, *_ = high(unit, unit.o.valid, *pulse(unit.i.valid, (unit.i.p.last, 1)))
    assert first == latencies.dense_core(config)


@pytest.mark.parametrize(("lanes", "steps"), [(1, 4), (2, 8)])
def test_sparse_core(lanes, steps):
    config = replace(CONFIG, sparse_lanes=lanes, steps=steps)
    unit = SparseCore(config)
    first, *_ = high(unit, unit.o.valid, *pulse(unit.i.valid, (unit.i.p.last, 1)))
    assert first == latencies.sparse_core(config) + steps


@pytest.mark.parametrize("keys", [1, 2])
def test_attention_core(keys):
    config = replace(CONFIG, attention_keys=keys)
    unit = AttentionCore(config)
    started = pulse(unit.start, (unit.opcode, Opcode.ATTEND))
    script = (*started, *[()] * 3, *pulse(unit.i.valid))
    first, *_ = high(unit, unit.o.valid, *script)
    mixed = high(unit, unit.working, *script)[-1] - 1  # `working` is a register
    assert first - mixed == latencies.attention_drain(config)
    scoring = mixing = 1
    assert first - 5 == scoring + mixing + latencies.ATTENTION_CORE + latencies.tree_depth(keys)


@pytest.mark.parametrize("steps", [1, 2])
def test_scorer(steps):
    unit = TokenScorer(CONFIG)
    started = [(unit.start, 1), (unit.last_steps, steps - 1), (unit.o.ready, 1)]
    scores = high(unit, unit.o.valid, started, [(unit.start, 0), (unit.i.valid, 1)], cycles=140)
    assert scores[0] - CONFIG.channels == latencies.SCORER + steps * latencies.SCORE_STEP
    assert scores[2] - scores[1] == max(steps * latencies.SCORE_STEP, latencies.SCORE_TOKEN)


def test_ranker():
    unit, tokens = Ranker(CONFIG), 3
    filled = [(unit.fill, 1), (unit.tokens, tokens - 1), (unit.keep, 1)]
    scores = [[(unit.fill, 0), (unit.valid, 1), (unit.score, score)] for score in (0x4000, 1, 2)]
    busy = high(unit, unit.busy, filled, *scores, [(unit.valid, 0)])
    assert len(busy) == tokens + 2 * (tokens + latencies.RANK_BIT)  # the second bit parts them
