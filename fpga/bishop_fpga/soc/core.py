"""The class that adds the IP core to a LiteX SoC."""

from pathlib import Path
from typing import Any

from amaranth.lib import wiring
from litedram.frontend.axi import LiteDRAMAXI2Native
from litex.gen import LiteXModule
from litex.soc.integration.soc import SoCRegion
from litex.soc.interconnect.axi import AXIInterface, AXILiteInterface
from litex.soc.interconnect.csr_eventmanager import EventManager, EventSourceLevel
from migen import ClockSignal, Instance, ResetSignal, Signal

from bishop_fpga import tools
from bishop_hw import verilog
from bishop_hw.config import Config
from bishop_hw.errors import InputError
from bishop_hw.ip.axi import WIDTHS, Axi, AxiLite

REGION_BYTES = 0x1000
_BEATS_IN_FLIGHT = 32
"""Enough to cover the controller's latency at a beat a cycle."""


class BishopCore(LiteXModule):
    """Adds a core of `config` to `soc`, once that has its SDRAM: `BishopCore(soc, "small")`.

    The registers get a region called `name`_core, at `origin` or wherever there is room, and
    the interrupt a line if the CPU has any. The core reads and writes the SDRAM on a LiteDRAM port
    of its own, at the addresses that the CPU uses. Without a `config` it is left to the caller to
    add the Verilog of `top`, with an AXI port of `axi_bits`.
    """

    def __init__(
        self,
        soc: Any,
        config: Config | str | Path | None,
        name: str = "bishop",
        origin: int | None = None,
    ) -> None:
        if not hasattr(soc, "sdram"):
            raise InputError("The SoC has no SDRAM for the core. Call its `add_sdram` first.")
        self.top = verilog.top_name(verilog.IP_CORE, None if name == "bishop" else name)
        # LiteDRAM's AXI frontend hangs behind its own converter to a wider port, so the core's
        # master takes the controller's width. docs/guide/soc.md has the cause.
        self.axi_bits = max(soc.sdram.crossbar.controller.data_width, WIDTHS[0])
        if config is not None:
            config = config if isinstance(config, Config) else Config.load(config)
            self._add_source(soc.platform, config)

        registers = AXILiteInterface(data_width=32, address_width=soc.bus.address_width)
        region = SoCRegion(origin=origin, size=REGION_BYTES, cached=False)
        # LiteX's headers would otherwise define BISHOP_BASE and others that the driver has.
        known_as = f"{name}_core"
        soc.bus.add_slave(known_as, registers, region)
        memory = AXIInterface(data_width=self.axi_bits, address_width=32, id_width=1)
        self.bridge = LiteDRAMAXI2Native(
            memory,
            soc.sdram.crossbar.get_port(data_width=self.axi_bits),
            r_buffer_depth=_BEATS_IN_FLIGHT,
            base_address=soc.bus.regions["main_ram"].origin,
        )
        irq = Signal()
        self.specials += Instance(
            self.top,
            i_aclk=ClockSignal(),
            i_aresetn=~ResetSignal(),
            o_irq=irq,
            **_ports("s_axil", AxiLite().flip(), registers),
            **_ports("m_axi", Axi(self.axi_bits), memory),
        )
        self.ev = EventManager()
        self.ev.ended = EventSourceLevel(name="ended", description="The core's `irq`.")
        self.ev.finalize()
        self.comb += self.ev.ended.trigger.eq(irq)
        soc.add_module(known_as, self)
        if soc.irq.enabled:
            soc.irq.add(known_as, use_loc_if_exists=True)

    def _add_source(self, platform: Any, config: Config) -> None:
        """LiteX copies the file into the folder that it builds in."""
        sources = verilog.unit_files(config, verilog.IP_CORE, self.top, axi_bits=self.axi_bits)
        source = {f"{self.top}.v": sources[f"{self.top}.v"]}
        (path,) = verilog.write_files(
            source, tools.cache_folder("cores", tools.content_key(source))
        )
        platform.add_source(str(path), copy=True)


def _ports(prefix: str, signature: Any, bus: Any) -> dict[str, Any]:
    """An instance's ports for LiteX's `bus`, which has `awvalid` as `aw.valid`."""
    ports = {}
    for name, member in signature.members.items():
        channel = name[:2] if name[0] == "a" else name[0]
        signal = getattr(getattr(bus, channel), name.removeprefix(channel))
        direction = "i" if member.flow == wiring.In else "o"
        ports[f"{direction}_{prefix}_{name}"] = signal[: member.shape]
    return ports
