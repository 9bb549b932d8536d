"""Instruction fetch and issue."""

from collections.abc import Sequence

from amaranth import Cat, Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from bishop_hw import isa
from bishop_hw.bus import BURST
from bishop_hw.config import Config
from bishop_hw.encoding import shape, view
from bishop_hw.gateware.lib.logic import registered, state_machine, tree_depth
from bishop_hw.gateware.lib.streams import fired
from bishop_hw.gateware.memory.transfer import offset_bits
from bishop_hw.isa import Engine, Opcode


class Sequencer(wiring.Component):
    """Feeds one engine from the list of instructions at `entry`, from the end of reset.

    It fetches through `bursts` and `words`, one instruction ahead. When the engine is free and
    every count in `finished` has reached what `after` asks, it sets `instruction` and pulses
    `start`; `done` then adds one to `retired`. It stops at END, with `ended`, or at an opcode that
    the engine lacks, with `illegal`. While the engine is free, `starved` says that no instruction
    is here, and `waits` for which engines the next one waits.

    `start` follows `done` by `latencies.ISSUE`.
    """

    entry: Signal
    bursts: stream.Interface
    words: stream.Interface
    finished: Sequence[Signal]
    instruction: Signal
    start: Signal
    done: Signal
    retired: Signal
    ended: Signal
    illegal: Signal
    starved: Signal
    waits: Signal

    def __init__(self, config: Config, engine: Engine) -> None:
        self._config, self._engine = config, engine
        count = shape(isa.Instruction, "after").elem_shape
        super().__init__(
            {
                "entry": In(32),
                "bursts": Out(stream.Signature(BURST)),
                "words": In(stream.Signature(config.bus_bits)),
                "finished": In(count).array(len(Engine)),
                "instruction": Out(isa.INSTRUCTION_BITS[engine]),
                "done": In(1),
                "retired": Out(count),
                **{name: Out(1) for name in ("start", "ended", "illegal", "starved")},
                "waits": Out(len(Engine)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, engine = self._config, self._engine
        length = isa.INSTRUCTION_BYTES[engine] // config.bus_bytes
        aligned = tree_depth(config.bus_bytes)
        position = Signal(offset_bits(config) - aligned, reset_less=True)
        m.d.comb += [
            self.bursts.p.address.eq(position << aligned),
            self.bursts.p.words.eq(length),
            self.words.ready.eq(1),
        ]

        # One-hot, so that bits of the instruction that this config never reads cost nothing.
        slot = Signal(length, init=1)
        with m.If(self.words.valid):
            m.d.sync += slot.eq(slot.rotate_left(1))
        words = [
            registered(m, self.words.p, f"word_{n}", enable=slot[n] & self.words.valid)
            for n in range(length)
        ]
        fetched = Cat(words)[: len(self.instruction)]
        opcode, after = fetched[: isa.OPCODE_BITS], view(isa.Instruction, fetched).after
        late = Cat(
            self.finished[other] < after[other] if other != engine else 0 for other in Engine
        )
        late = registered(m, late, "late")
        omitted: tuple[Opcode, ...] = () if config.attention_keys else isa.ATTENTION_OPCODES
        omitted += () if config.max_tokens else isa.SELECTOR_OPCODES
        opcodes = [each for each in isa.OPCODES[engine] if each not in omitted]

        busy, issue = Signal(), Signal()
        with state_machine(m) as fsm:
            with m.State("BEGIN"):
                m.d.sync += position.eq(self.entry[aligned:])
                m.next = "ASK"
            with m.State("ASK"):
                m.d.comb += self.bursts.valid.eq(1)
                with m.If(fired(self.bursts)):
                    m.next = "RECEIVE"
            with m.State("RECEIVE"):
                with m.If(self.words.valid & slot[-1]):
                    m.next = "DECODE"
            with m.State("DECODE"):
                m.d.sync += position.eq(position + length)
                with m.If(opcode.matches(*opcodes)):
                    m.next = "WAIT"
                with m.Else():
                    m.d.sync += self.illegal.eq(opcode != Opcode.END)
                    m.next = "STOP"
            with m.State("WAIT"):
                m.d.sync += issue.eq(~issue & (~busy | self.done) & ~late.any())
                with m.If(issue):
                    m.next = "ASK"
            with m.State("STOP"):
                m.d.comb += self.ended.eq(~busy)

        m.d.comb += self.instruction.eq(registered(m, fetched, "current", enable=issue))
        m.d.sync += [
            self.start.eq(issue),
            busy.eq(issue | busy & ~self.done),
            self.retired.eq(self.retired + self.done),
            self.starved.eq(~busy & ~fsm.ongoing("WAIT") & ~fsm.ongoing("STOP")),
            self.waits.eq(late & (~busy & fsm.ongoing("WAIT")).replicate(len(Engine))),
        ]
        return m
