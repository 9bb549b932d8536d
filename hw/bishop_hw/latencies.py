"""Cycles that the pipelines take when nothing stalls, for the gateware and the models alike.

The gateware builds its delays from some of these; tests/hw/test_latencies.py measures the others.
"""

from bishop_hw import numbers
from bishop_hw.config import Config

RAM = 2
"""From an address to its data: block RAM is slow, so a register follows."""
BUFFER_READ = RAM + 1
QUEUE = 1
GUARD = 3
"""Of a burst through the memory port, and from one burst to the next."""
BURSTS_IN_FLIGHT = 4
"""Enough to cover 100 cycles of latency. More would only keep instruction fetches waiting."""
ISSUE = 2
"""From an engine's `done` to its next `start`."""
DECODE = 1
SCANNER = 3 + BUFFER_READ + QUEUE
STRATIFIER = 2
ATTENTION_CORE = 13
"""From a query's last word to its first beat, besides scoring, mixing and the adder tree."""
JOINER = 3
"""From the index of a beat to the beat, in a dense core of 4-bit columns."""
SCALER = 5
MAXIMUM = 2
RESIDUAL = 1
NEURON_STEP = 3
SCORER = 41
"""From a token's last logits to its score, besides a `SCORE_STEP` for each step."""
SCORE_STEP = numbers.UNCERTAINTY_BITS + 1
SCORE_TOKEN = 18
"""The least from one score to the next."""
RANK_BIT = 5
"""For each bit of the ranker's cut, besides a cycle for each token."""


def tree_depth(terms: int) -> int:
    return (terms - 1).bit_length()


def dense_core(config: Config) -> int:
    """From a pass's last word to its first beat."""
    return 9 + tree_depth(config.dense_lanes) + (JOINER if config.tile_groups > 1 else 1)


def sparse_core(config: Config) -> int:
    """From a pass's last word to its first beat, besides the cycles of its first token's rows."""
    return 12 + tree_depth(config.sparse_lanes)


def attention_drain(config: Config) -> int:
    """From the mixing of a cell's last key group to its first beat."""
    return 8 + tree_depth(config.attention_keys)


def merger(config: Config) -> int:
    return max(tree_depth(config.steps), RAM) + 2


def pooler(config: Config) -> int:
    """Of the one for values, and of the one for spikes."""
    return 2 * MAXIMUM if config.pool_words else 0


def neurons(config: Config) -> int:
    return 1 + NEURON_STEP * config.steps


def generator(config: Config) -> int:
    """From a beat to its spikes' write, and from the last beat to `done`."""
    return 1 + merger(config) + SCALER + 2 * pooler(config) + RESIDUAL + neurons(config) + 1
