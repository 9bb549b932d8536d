"""One random test of the whole accelerator: a network, its inputs and a memory's behaviour.

A case is a few small numbers, so that Hypothesis can shrink one that fails.
"""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
from hypothesis import strategies

from bishop_hw import numbers
from bishop_hw.config import Config
from bishop_sim.system.design import MemorySettings
from bishop_sw.compiler import Program, compile_graph
from bishop_sw.compiler.activity import ASSUMED_DENSITY, tune
from bishop_sw.compiler.limits import check_limits
from bishop_sw.compiler.lower import lower
from bishop_sw.compiler.plan import make_plan
from bishop_sw.graph import golden, nodes
from bishop_sw.graph.nodes import Graph, Node
from verification.networks import ATTENDING_BLOCKS, BLOCKS, Builder, Samples

Regime = Literal[
    "lively", "no spikes", "all spikes", "extreme weights", "saturation", "odd neurons"
]
_STREAM_TOP = (1 << numbers.STREAM_BITS - 1) - 1
_MEMBRANE_TOP = (1 << numbers.MEMBRANE_BITS - 1) - 1


@dataclass(frozen=True, kw_only=True)
class Case:
    seed: int = 0
    blocks: tuple[str, ...] = ()
    regime: Regime = "lively"
    steps: int = 4
    shape: tuple[int, int, int] = (2, 3, 3)
    still: bool = False
    weight_bits: int = 8
    batch: int = 1
    threshold: float | None = None
    ecp_bundle: nodes.Pair | None = None
    """In place of the random ones."""
    latency: int = 3
    stalls: int = 0

    def network(self) -> tuple[Graph, Samples]:
        """The graph, and inputs for two runs, the second a short batch."""
        random = np.random.default_rng(self.seed)
        sizes = {"steps": self.steps, "weight_bits": self.weight_bits}
        builder = Builder(self.seed, shape=self.shape, still=self.still, **sizes)
        pad_value = random.integers(0, 256, self.shape[0]) if self.still else None
        graph = builder.finish(builder.build(self.blocks, pad_value))
        changed = tuple(self._in_regime(node, random) for node in graph.nodes)
        low, high = {"no spikes": (0, 0), "extreme weights": (255, 255)}.get(self.regime, (0, 255))
        shape = (self.batch + 1, *(() if self.still else (self.steps,)), *self.shape)
        return replace(graph, nodes=changed), random.integers(low, high + 1, shape, np.uint8)

    def compiled(self, config: Config) -> tuple[Program, Samples]:
        graph, samples = self.network()
        values = golden.evaluate(graph, samples[:1], keep=True).tensors
        options = {"batch": self.batch, "threshold": self.threshold}
        return compile_graph(graph, config, values, **options), samples  # type: ignore[arg-type]

    def planned_cycles(self, config: Config) -> float:
        """A rough figure that needs no instructions, of which a long case has millions."""
        check_limits(graph := self.network()[0], config)
        network = lower(graph, config, None)
        tune(network, config, [(ASSUMED_DENSITY, self.threshold)] * len(network.layers))
        return make_plan(network, config, self.batch).cycles

    def memory(self, config: Config) -> MemorySettings:
        base = self.seed * 0x9E37_79B1 % (1 << 31) // config.bus_bytes * config.bus_bytes
        return MemorySettings(latency=self.latency, stalls=self.stalls, seed=self.seed, base=base)

    def _in_regime(self, node: Node, random: np.random.Generator) -> Node:
        if isinstance(node, nodes.Attention) and self.ecp_bundle:
            most = node.shape.channels // node.heads * 2 // 3 + 1
            return replace(node, bundle=self.ecp_bundle, query_threshold=most, key_threshold=most)
        match node, self.regime:
            case nodes.Neuron(), "no spikes":
                return replace(node, threshold=_MEMBRANE_TOP, decay=0, varied=None)
            case nodes.Neuron(), "odd neurons":
                reset = int(random.choice([-_MEMBRANE_TOP - 1, _MEMBRANE_TOP, -7777, 1]))
                threshold = int(random.choice([1, _STREAM_TOP, _MEMBRANE_TOP, node.threshold]))
                decay = int(random.integers((1 << numbers.DECAY_BITS) + 1))
                return replace(node, reset=reset, threshold=threshold, decay=decay)
            case nodes.Neuron(), "all spikes" | "extreme weights":
                return replace(node, threshold=1, reset=0, subtractive=False, varied=None)
            case nodes.Conv() | nodes.SumPool(), "all spikes" | "extreme weights":
                # Far enough above zero that all fire, and near enough that the sums still show.
                affine = nodes.Affine(
                    node.affine.multiplier // 8 + 1, node.affine.shift, node.affine.bias + 20_000
                )
                if isinstance(node, nodes.SumPool) or self.regime == "all spikes":
                    return replace(node, affine=affine)
                top = 1 << self.weight_bits - 1
                extremes = random.choice([-top, top - 1], (len(node.weight), 1, 1, 1))
                return replace(node, affine=affine, weight=np.zeros_like(node.weight) + extremes)
            case nodes.Conv() | nodes.SumPool(), "saturation":
                limit = 1 << numbers.BIAS_BITS - 1
                shift = np.maximum(node.affine.shift - 6, numbers.SHIFTS[0])
                bias = random.choice([-limit, 0, 0, limit - 1], len(shift))
                return replace(node, affine=nodes.Affine(node.affine.multiplier, shift, bias))
        return node


def cases(config: Config) -> strategies.SearchStrategy[Case]:
    """Cases that use only the units that `config` has, and often its pooler and its pairs."""
    absent = set(ATTENDING_BLOCKS) if not config.attention_keys else set()
    absent |= set() if config.max_tokens else {"token_pruning"}
    favoured = ["downsampling"] * 3 * bool(config.pool_words)
    blocks = strategies.sampled_from([block for block in BLOCKS if block not in absent] + favoured)
    sides = strategies.integers(1, 7)
    spans = strategies.sampled_from([(1, 20)] * 7 + [(21, 300)])  # one_of would drop the repeats
    return strategies.builds(
        Case,
        seed=strategies.integers(0, 1 << 20),
        blocks=strategies.lists(blocks, min_size=1, max_size=3).map(tuple),
        regime=strategies.sampled_from(("lively",) * 3 + get_args(Regime)),
        steps=spans.flatmap(lambda span: strategies.integers(*span)),
        shape=strategies.tuples(strategies.integers(1, 3), sides, sides),
        still=strategies.booleans(),
        weight_bits=strategies.sampled_from((8, 4, 4 if config.tile_groups > 1 else 8)),
        batch=strategies.sampled_from((1, 1, 1, 1, 2, 2, 3, 4)),
        threshold=strategies.sampled_from((None, 0, 0.75, 1.5, 3, 100)),
        latency=strategies.integers(1, 120),
        stalls=strategies.sampled_from((0, 10, 40, 75)),
    )
