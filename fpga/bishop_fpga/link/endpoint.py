"""The board's end of the serial link."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.crc.catalog import CRC32_ISO_HDLC
from amaranth.lib.wiring import In, Out

from bishop_fpga.arbiter import WordInterface, WordPort
from bishop_fpga.link.protocol import HEADER, HEADER_BYTES, WORD_BYTES, WRITES, Operation
from bishop_fpga.link.uart import Receiver, Transmitter
from bishop_hw.bus import RegisterBus, RegisterInterface
from bishop_hw.gateware.lib.logic import state_machine

RESTART_CYCLES = 1024
"""Long enough for the SDRAM controller to end the job that it has begun."""


class Endpoint(wiring.Component):
    """Carries out the requests on `rx` and answers on `tx`, as fast as the line runs.

    Nothing happens until a header's checksum holds. Words then go straight to memory, with no
    buffer: damaged ones land only where the host's retry will overwrite them. A damaged request
    gets no reply, and a frame boundary abandons whatever is under way.
    """

    rx: Signal
    tx: Signal
    registers: RegisterInterface
    memory: WordInterface
    restart: Signal

    def __init__(self, cycles_per_bit: float, memory_bytes: int) -> None:
        self.cycles_per_bit = cycles_per_bit
        self.memory_bytes = memory_bytes
        super().__init__(
            {
                "rx": In(1, init=1),
                "tx": Out(1, init=1),
                "registers": Out(RegisterBus()),
                "memory": Out(WordPort()),
                "restart": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.receiver = receiver = Receiver(self.cycles_per_bit)
        m.submodules.transmitter = transmitter = Transmitter(self.cycles_per_bit)
        m.submodules.checksum = checksum = CRC32_ISO_HDLC(data_width=8).create()
        m.d.comb += [receiver.line.eq(self.rx), self.tx.eq(transmitter.line)]
        incoming, outgoing, access = receiver.symbols, transmitter.symbols, self.memory.access

        header: Any = Signal(HEADER, reset_less=True)
        operation = header.operation[: max(Operation).bit_length()]
        writes = (operation & WRITES).any()
        address = header.operand[: (self.memory_bytes // WORD_BYTES - 1).bit_length()]
        word = Signal(8 * WORD_BYTES, reset_less=True)
        position = Signal(range(HEADER_BYTES + WORD_BYTES))  # counts bytes
        word_ends = position[:2].all()
        last_sequence = Signal.like(header.sequence)
        restart_timer = Signal(range(RESTART_CYCLES))
        is_repeat, exhausted, closing = Signal(), Signal(), Signal()
        intact, just_summed = Signal(), Signal()
        settled = ~checksum.valid & ~just_summed

        m.d.comb += [
            access.payload.write.eq(writes),
            access.payload.word_address.eq(address),
            access.payload.data.eq(word),
            self.registers.write_data.eq(header.operand),
        ]
        m.d.sync += [
            self.registers.address.eq(Mux(writes, header.count, address)),
            self.registers.write.eq(0),
            is_repeat.eq(header.sequence == last_sequence),
            exhausted.eq(header.count == 0),
            checksum.start.eq(0),
            checksum.valid.eq(0),
            just_summed.eq(checksum.valid),
            intact.eq(checksum.match_detected),
        ]

        def add_to_checksum(byte: Value) -> None:
            m.d.sync += [checksum.valid.eq(1), checksum.data.eq(byte)]

        def receive() -> Value:
            m.d.comb += incoming.ready.eq(1)
            with m.If(incoming.valid):
                add_to_checksum(incoming.payload.byte)
                m.d.sync += position.eq(position + 1)
            return incoming.valid

        def send(byte: Value | None) -> Value:
            """Offer a byte of the reply, or a boundary for None."""
            m.d.comb += outgoing.valid.eq(1)
            if byte is None:
                m.d.comb += outgoing.payload.boundary.eq(1)
            else:
                m.d.comb += outgoing.payload.byte.eq(byte)
                with m.If(outgoing.ready):
                    add_to_checksum(byte)
            return outgoing.ready

        def count_word() -> None:
            m.d.sync += [address.eq(address + 1), header.count.eq(header.count - 1)]

        def yield_to_new_frame() -> None:
            with m.If(incoming.valid & incoming.payload.boundary):
                m.d.comb += incoming.ready.eq(1)
                m.d.sync += [position.eq(0), checksum.start.eq(1), checksum.valid.eq(0)]
                m.next = "header"

        with state_machine(m):
            with m.State("idle"):
                yield_to_new_frame()
            with m.State("header"):
                with m.If(receive()):
                    with m.If(position < HEADER_BYTES):
                        m.d.sync += header.eq(Cat(header.as_value()[8:], incoming.payload.byte))
                    with m.Elif(word_ends):
                        m.next = "check header"
                yield_to_new_frame()
            with m.State("check header"):
                with m.If(settled):
                    m.next = "idle"
                    with m.If(intact):
                        m.next = "dispatch"
            with m.State("dispatch"):
                m.d.sync += [last_sequence.eq(header.sequence), checksum.start.eq(1)]
                m.next = "open reply"
                with m.Switch(operation):
                    with m.Case(Operation.WRITE_MEMORY):
                        m.next = "receive word"
                    with m.Case(Operation.WRITE_REGISTER):
                        m.d.sync += self.registers.write.eq(~is_repeat)
                    with m.Case(Operation.RESET):
                        m.next = "restart"
            with m.State("restart"):
                m.d.comb += self.restart.eq(1)
                m.d.sync += restart_timer.eq(restart_timer + 1)
                with m.If(restart_timer.all()):
                    m.next = "open reply"

            with m.State("receive word"):
                with m.If(receive()):
                    m.d.sync += word.eq(Cat(word[8:], incoming.payload.byte))
                    with m.If(word_ends & exhausted):
                        m.next = "check words"
                    with m.Elif(word_ends):
                        m.next = "ask memory"
                yield_to_new_frame()
            with m.State("check words"):
                with m.If(settled):
                    m.next = "idle"
                    with m.If(intact):
                        m.next = "open reply"

            with m.State("ask memory"):
                m.d.comb += access.valid.eq(1)
                with m.If(access.ready):
                    m.next = "await memory"
                with m.Else():  # a hung accelerator may never give up the memory
                    yield_to_new_frame()
            with m.State("await memory"):
                m.d.sync += word.eq(self.memory.read_data)
                with m.If(self.memory.done):
                    count_word()
                    m.next = "send word"
                    with m.If(writes):
                        m.next = "receive word"

            with m.State("open reply"):
                m.d.sync += [checksum.start.eq(1), closing.eq(0)]
                with m.If(send(None)):
                    m.next = "send sequence"
            with m.State("send sequence"):
                with m.If(send(header.sequence)):
                    m.next = "choose word"
            with m.State("choose word"):
                with m.If(writes | exhausted):
                    m.d.sync += [word.eq(checksum.crc), closing.eq(1)]
                    with m.If(settled):
                        m.next = "send word"
                with m.Elif(operation == Operation.READ_MEMORY):
                    m.next = "ask memory"
                with m.Else():
                    is_size = operation == Operation.READ_MEMORY_SIZE
                    m.d.sync += word.eq(Mux(is_size, self.memory_bytes, self.registers.read_data))
                    count_word()
                    m.next = "send word"
            with m.State("send word"):
                with m.If(send(word[:8])):
                    m.d.sync += [
                        word.eq(Cat(word[8:], incoming.payload.byte)),
                        position.eq(position + 1),
                    ]
                    with m.If(word_ends & closing):
                        m.next = "close reply"
                    with m.Elif(word_ends):
                        m.next = "choose word"
                yield_to_new_frame()
            with m.State("close reply"):
                with m.If(send(None)):
                    m.next = "idle"
        return m
