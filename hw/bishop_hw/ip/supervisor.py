"""What the IP core adds to the accelerator's registers: the interrupt, and a safe way to stop."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from bishop_hw.bus import RegisterBus, RegisterInterface
from bishop_hw.gateware.lib.logic import delayed_strobe, registered
from bishop_hw.registers import CoreRegister, CoreStatus, Register, Status


class Supervisor(wiring.Component):
    """Passes `host` on to `accelerator`, and adds `CoreRegister` and `CoreStatus`.

    After a `bus_error` or a write to ABORT it holds `stop` high until the bus is `idle`. That
    resets the accelerator, and the run then ends with the cause in STATUS. The end of a run is
    noticed, and raises `irq`, when the host's address next rests on STATUS. Adds no latency.
    """

    host: RegisterInterface
    accelerator: RegisterInterface
    bus_error: Signal
    idle: Signal
    stop: Signal
    irq: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "host": In(RegisterBus()),
                "accelerator": Out(RegisterBus()),
                "bus_error": In(1),
                "idle": In(1),
                "stop": Out(1),
                "irq": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        host, accelerator = self.host, self.accelerator
        wiring.connect(m, wiring.flipped(host), wiring.flipped(accelerator))

        def writes(register: int) -> Any:
            return host.write & (host.address == register)

        failed, aborted = Signal(), Signal()
        with m.If(self.idle):
            m.d.sync += self.stop.eq(0)
        # The accelerator's reset lags `stop` by a cycle, and its status by another.
        settling = delayed_strobe(m, self.stop, 1, "settling")
        stopping = self.stop | settling | delayed_strobe(m, settling, 1, "settled")
        with m.If(writes(Register.START) & ~stopping):
            m.d.sync += [failed.eq(0), aborted.eq(0)]
        with m.If(self.bus_error):
            m.d.sync += [self.stop.eq(1), failed.eq(1)]
        with m.If(writes(CoreRegister.ABORT)):
            m.d.sync += [self.stop.eq(1), aborted.eq(1)]
        m.d.comb += accelerator.write.eq(host.write & ~stopping)

        status = Signal(32)
        with m.If(stopping):
            m.d.comb += status.eq(Status.BUSY.value)
        with m.Elif(failed | aborted):
            causes = failed * CoreStatus.BUS_ERROR.value | aborted * CoreStatus.ABORTED.value
            m.d.comb += status.eq(causes | Status.DONE.value)
        with m.Else():
            m.d.comb += status.eq(accelerator.read_data)

        enabled, pending, running = Signal(), Signal(), Signal()
        with m.If(writes(CoreRegister.INTERRUPT_ENABLE)):
            m.d.sync += enabled.eq(host.write_data[0])
        with m.If(writes(CoreRegister.INTERRUPT) & host.write_data[0]):
            m.d.sync += pending.eq(0)
        m.d.sync += self.irq.eq(enabled & pending)

        with m.Switch(registered(m, host.address, "addressed")):
            with m.Case(Register.STATUS):
                m.d.comb += host.read_data.eq(status)
                with m.If(running & (status & Status.DONE.value).any()):
                    m.d.sync += [running.eq(0), pending.eq(1)]
            with m.Case(CoreRegister.INTERRUPT_ENABLE):
                m.d.comb += host.read_data.eq(enabled)
            with m.Case(CoreRegister.INTERRUPT):
                m.d.comb += host.read_data.eq(pending)
        with m.If(writes(Register.START) | self.stop):
            m.d.sync += running.eq(1)
        return m
