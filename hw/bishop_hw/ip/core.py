"""The IP core's top level."""

from typing import Any

from amaranth import ClockDomain, DomainRenamer, Module, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_hw.gateware.accelerator import Accelerator
from bishop_hw.ip.axi import WIDTHS, Axi, AxiLite
from bishop_hw.ip.master import AxiMaster
from bishop_hw.ip.resizers import Narrower, Widener
from bishop_hw.ip.slave import AxiLiteSlave
from bishop_hw.ip.supervisor import Supervisor


class Core(wiring.Component):
    """The accelerator between an AXI4-Lite slave, `s_axil_*`, and an AXI4 master, `m_axi_*`.

    All is synchronous to `aclk`. Hold `aresetn` low for 4 cycles. `irq` is a level, active high.
    The ports are flat and named as AXI names them, so that block designers recognise them. The
    master is `axi_bits` wide, by default as wide as the accelerator's own port.
    """

    aclk: Signal
    aresetn: Signal
    irq: Signal

    def __init__(self, config: Config, axi_bits: int | None = None) -> None:
        self._config = config
        self._axi_bits = config.bus_bits if axi_bits is None else axi_bits
        if self._axi_bits not in WIDTHS:
            widths = ", ".join(map(str, WIDTHS))
            raise InputError(f"The AXI port cannot have {axi_bits} bits. Use one of: {widths}.")
        self._accelerator = Accelerator(config, strict=True)
        self._buses: dict[str, Any] = {"s_axil": AxiLite().flip(), "m_axi": Axi(self._axi_bits)}
        signals = {
            f"{bus}_{name}": member
            for bus, signature in self._buses.items()
            for name, member in signature.members.items()
        }
        super().__init__({"aclk": In(1), "aresetn": In(1), "irq": Out(1), **signals})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        outer: Any = ClockDomain("sync")  # the stubs lack its signals
        inner: Any = ClockDomain("core")
        m.domains.sync, m.domains.core = outer, inner
        m.submodules.axi_slave = slave = AxiLiteSlave()
        m.submodules.supervisor = supervisor = Supervisor()
        m.submodules.accelerator = DomainRenamer("core")(self._accelerator)
        m.submodules.axi_master = master = AxiMaster(self._config.bus_bits)
        wiring.connect(m, slave.registers, supervisor.host)
        wiring.connect(m, supervisor.accelerator, self._accelerator.registers)
        wiring.connect(m, self._accelerator.memory, master.memory)
        memory = self._resized(m, master.axi)

        restart = Signal(reset_less=True)
        m.d.sync += restart.eq(outer.rst | supervisor.stop)
        m.d.comb += [
            outer.clk.eq(self.aclk),
            inner.clk.eq(self.aclk),
            outer.rst.eq(~self.aresetn),
            inner.rst.eq(restart),
            master.flush.eq(supervisor.stop | restart),
            supervisor.bus_error.eq(master.error),
            supervisor.idle.eq(master.idle),
            self.irq.eq(supervisor.irq),
        ]
        for bus, interface in ("s_axil", slave.axi), ("m_axi", memory):
            for name, member in self._buses[bus].members.items():
                pin, inside = getattr(self, f"{bus}_{name}"), getattr(interface, name)
                m.d.comb += inside.eq(pin) if member.flow == In else pin.eq(inside)
        return m

    def _resized(self, m: Module, bus: Any) -> Any:
        inside, outside = self._config.bus_bits, self._axi_bits
        if inside == outside:
            return bus
        m.submodules.axi_resizer = resizer = (Widener if outside > inside else Narrower)(
            inside, outside
        )
        wiring.connect(m, bus, resizer.inside)
        return resizer.outside
