"""From AXI4-Lite to the register port."""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from bishop_hw.bus import RegisterBus, RegisterInterface
from bishop_hw.gateware.lib.logic import state_machine
from bishop_hw.ip import axi
from bishop_hw.registers import Register


class AxiLiteSlave(wiring.Component):
    """Serves `axi` from `registers`, one access at a time, and between them addresses STATUS.

    A write that leaves out some of its bytes gets SLVERR, and changes nothing. No output depends on
    an input of the same cycle. A write takes 3 cycles and a read 4.
    """

    axi: Any
    registers: RegisterInterface

    def __init__(self) -> None:
        super().__init__({"axi": In(axi.AxiLite()), "registers": Out(RegisterBus())})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        bus, registers = self.axi, self.registers
        reads_first = Signal()
        m.d.comb += [registers.address.eq(Register.STATUS), registers.write_data.eq(bus.wdata)]
        with state_machine(m):
            with m.State("IDLE"):
                with m.If(bus.awvalid & bus.wvalid & ~(bus.arvalid & reads_first)):
                    m.next = "WRITE"
                with m.Elif(bus.arvalid):
                    m.next = "ADDRESS"
            with m.State("WRITE"):
                m.d.comb += [
                    bus.awready.eq(1),
                    bus.wready.eq(1),
                    registers.address.eq(bus.awaddr[2:]),
                    registers.write.eq(bus.wstrb.all()),
                ]
                m.d.sync += bus.bresp.eq(Mux(bus.wstrb.all(), axi.OKAY, axi.SLVERR))
                m.d.sync += reads_first.eq(1)
                m.next = "RESPOND"
            with m.State("RESPOND"):
                m.d.comb += bus.bvalid.eq(1)
                with m.If(bus.bready):
                    m.next = "IDLE"
            with m.State("ADDRESS"):
                m.d.comb += [bus.arready.eq(1), registers.address.eq(bus.araddr[2:])]
                m.next = "READ"
            with m.State("READ"):
                m.d.sync += [bus.rdata.eq(registers.read_data), reads_first.eq(0)]
                m.next = "ANSWER"
            with m.State("ANSWER"):
                m.d.comb += bus.rvalid.eq(1)
                with m.If(bus.rready):
                    m.next = "IDLE"
        return m
