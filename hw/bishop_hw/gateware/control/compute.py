"""The compute engine."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import wiring

from bishop_hw import isa, latencies
from bishop_hw.config import Config
from bishop_hw.encoding import view
from bishop_hw.gateware.attention.core import AttentionCore
from bishop_hw.gateware.cores import build_core
from bishop_hw.gateware.cores.dense import DenseCore
from bishop_hw.gateware.cores.sparse import SparseCore
from bishop_hw.gateware.cores.stratifier import Stratifier
from bishop_hw.gateware.generator.core import SpikeGenerator
from bishop_hw.gateware.lib.logic import delayed_strobe, masked, registered, wire
from bishop_hw.gateware.lib.streams import fired, skid_buffer
from bishop_hw.gateware.memory.scanner import Scanner
from bishop_hw.gateware.selector.core import TokenSelector
from bishop_hw.isa import Opcode

_FILL_ONLY = [
    op for op in isa.OPCODES[isa.Engine.COMPUTE] if not issubclass(isa.RECORDS[op], isa.Draining)
]
"""These leave their result inside a unit, and the spike generator has no part in them."""


class ComputeEngine:
    """Wires the scanner, stratifier, three cores, token selector and spike generator into `m`.

    Not a module itself, so that each unit is a direct child of the accelerator, and has its own
    line in area reports. One instruction runs at a time, from `start` until `done` pulses.
    """

    def __init__(self, m: Module, config: Config, instruction: Signal, start: Signal) -> None:
        self._m, self._config, self._instruction = m, config, instruction
        self._opcode = opcode = instruction[: isa.OPCODE_BITS]
        common = view(isa.Draining, instruction)
        self._convolving = registered(m, opcode == Opcode.CONVOLVE, "convolving")
        pooling = registered(m, opcode.matches(Opcode.POOL, *isa.SELECTOR_OPCODES), "pooling")
        storing = registered(m, opcode.matches(*_FILL_ONLY), "storing")
        self._paired = registered(m, common.drain.paired[: config.tile_groups - 1], "paired")
        self._start = delayed_strobe(m, start, latencies.DECODE, "compute_start")

        m.submodules.scanner = self.scanner = scanner = Scanner(config)
        m.submodules.generator = self.generator = generator = SpikeGenerator(config)
        m.d.comb += [
            scanner.scan.eq(common.scan),
            scanner.start.eq(self._start),
            scanner.pooling.eq(pooling),
            scanner.maximum.eq(common.drain.maximum),
            generator.drain.eq(common.drain),
            generator.start.eq(self._start & ~storing),
        ]
        self.cores = self._add_cores()
        self.attention = self._add_attention() if config.attention_keys else None
        self.selector = self._add_selector() if config.max_tokens else None
        self._feed_generator()

        busy = Cat(unit.busy for unit in (scanner, self.attention, self.selector) if unit).any()
        drained = Signal()
        self.done = wire(m, (generator.done | drained) & ~busy, "compute_done")
        m.d.sync += drained.eq(self._start & storing | (generator.done | drained) & ~self.done)

    def _add_cores(self) -> dict[str, DenseCore | SparseCore]:
        m, config, bundles = self._m, self._config, self.scanner.bundles
        m.submodules.stratifier = stratifier = Stratifier(config)
        m.d.comb += [
            stratifier.threshold.eq(view(isa.Convolve, self._instruction).dense_above),
            stratifier.i.p.eq(bundles.p),
            stratifier.i.valid.eq(bundles.valid & self._convolving),
        ]
        with m.If(self._convolving):
            m.d.comb += bundles.ready.eq(stratifier.i.ready)
        cores: dict[str, DenseCore | SparseCore] = {}
        if config.dense_lanes:
            cores["dense"] = build_core("dense", config)
        if config.sparse_lanes:
            cores["sparse"] = build_core("sparse", config)
        for name, core in cores.items():
            m.submodules[name] = core
            wiring.connect(m, getattr(stratifier, name), core.i)
        if config.tile_groups > 1:
            m.d.comb += cores["dense"].paired.eq(self._paired)
        return cores

    def _add_attention(self) -> AttentionCore:
        m, head, bundles = self._m, view(isa.ByToken, self._instruction), self.scanner.bundles
        attention: AttentionCore = build_core("attention", self._config)
        m.submodules.attention = attention
        first_token = Cat(bundle[: self._config.steps] for bundle in bundles.p.bundles)
        m.d.comb += [
            attention.opcode.eq(self._opcode),
            attention.start.eq(self._start),
            attention.slices.eq(head.slices),
            attention.chunks.eq(head.token_chunks),
            attention.threshold.eq(head.ecp_threshold),
            attention.bundle_tokens.eq(head.bundle_tokens),
            attention.bundle_steps.eq(head.bundle_steps),
            attention.i.p.eq(first_token),
            attention.i.valid.eq(bundles.valid & ~self._convolving),
        ]
        with m.If(~self._convolving):
            m.d.comb += bundles.ready.eq(attention.i.ready)
        return attention

    def _add_selector(self) -> TokenSelector:
        m, kinds = self._m, (isa.Score, isa.Rank, isa.Gather)
        score, rank, gather = (view(kind, self._instruction) for kind in kinds)
        m.submodules.selector = selector = TokenSelector(self._config)
        wiring.connect(m, self.scanner.values, selector.i)
        m.d.comb += [
            selector.opcode.eq(self._opcode),
            selector.start.eq(self._start),
            selector.tokens.eq(rank.tokens),
            selector.chunks.eq(score.chunks),
            selector.groups.eq(score.class_groups),
            selector.last_steps.eq(score.logit_steps),
            selector.classes.eq(score.classes),
            selector.keep.eq(rank.keep),
            selector.rest.eq(gather.rest),
        ]
        return selector

    def _feed_generator(self) -> None:
        """Add the two cores' sums. Only the units of the running opcode ever have any."""
        m, sink = self._m, skid_buffer(self._m, self.generator.i, "passes")
        first, *second = [core.o for core in self.cores.values()]
        others = [self.selector.o if self.selector else self.scanner.values]
        others += [self.attention.o] if self.attention else []
        both = wire(m, Cat(core.valid for core in (first, *second)).all(), "cores_valid")
        advance = wire(m, sink.ready | ~sink.valid, "sums_advance")
        m.d.comb += [core.ready.eq(advance & both) for core in (first, *second)]
        m.d.comb += [other.ready.eq(advance) for other in others]
        with m.If(advance):
            m.d.sync += sink.valid.eq(both | Cat(other.valid for other in others).any())

        for lane, total in enumerate(sink.p):
            value = first.p[lane]
            for other in others:
                value = Mux(other.valid, other.p[lane], value)
            terms = [value] + [masked(self._convolving, core.p[lane]) for core in second]
            held = [registered(m, term, f"pass_{lane}", enable=advance) for term in terms]
            m.d.comb += total.eq(sum(held[1:], held[0]))

    def watch_spikes(self, probe: Any) -> list[Any]:
        """Statements that show the neurons' own spikes on the probe, even if they are pooled."""
        written, unpooled = self.generator.spikes, self.generator.unpooled
        pooled = view(isa.Draining, self._instruction).drain.pool.of_spikes
        return [
            probe.spikes_valid.eq(Mux(pooled, unpooled.enable, written.enable)),
            probe.spikes_address.eq(Mux(pooled, unpooled.address, written.address)),
            probe.spikes.eq(Mux(pooled, unpooled.data, written.data)),
        ]

    def report(self, counted: Any) -> None:
        """Drive this engine's share of the counters' events."""
        m = self._m
        working = {name: core.spikes.any() for name, core in self.cores.items()}
        for name, core in self.cores.items():
            m.d.comb += [
                counted[f"{name}_cycles"].eq(working[name]),
                counted[f"{name}_spikes"].eq(core.spikes << self._paired),
            ]
        m.d.comb += [
            counted.core_cycles.eq(Cat(working.values()).any()),
            counted.drain_stalls.eq(Cat(core.blocked for core in self.cores.values()).any()),
            counted.attention_cycles.eq(self.attention.working if self.attention else 0),
            counted.generator_cycles.eq(fired(self.generator.i)),
            counted.scan_cycles.eq(self.scanner.spikes.enable),
        ]
