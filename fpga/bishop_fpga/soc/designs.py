"""The two SoCs: one around a model of DDR3, and one for an ECP5 board.

`generator` runs it as a program, which reads REQUEST and leaves a `Generated` in REPLY.
"""

import json
import re
from pathlib import Path
from typing import Any

import msgspec
from litedram import modules
from litedram.phy.ecp5ddrphy import ECP5DDRPHY
from litedram.phy.model import SDRAMPHYModel
from litex.build.generic_platform import IOStandard, Misc, Pins, Subsignal
from litex.build.io import CRG
from litex.build.lattice import LatticeECP5Platform
from litex.build.sim import SimPlatform
from litex.gen import LiteXModule
from litex.soc.cores.clock import ECP5PLL
from litex.soc.integration.builder import Builder
from litex.soc.integration.soc_core import SoCCore
from migen import ClockDomain, If, Instance, Signal
from migen.genlib.resetsync import AsyncResetSynchronizer

from bishop_fpga.boards.platforms import Pads
from bishop_fpga.flow.toolchains import NAME
from bishop_fpga.soc.core import BishopCore
from bishop_fpga.soc.generator import REPLY, REQUEST, Generated, Wiring

SIMULATED_MHZ = 100
_CPU = {"cpu_type": "vexriscv", "cpu_variant": "standard", "ident_version": False}
_JUMP_TO_MAIN_RAM = [0x400002B7, 0x00028067]  # lui t0, 0x40000; jr t0
_BANK_MARK = 0xBA00
_DDR3_SIGNALS = {"rst": "reset_n", "clk": "clk_p", "clk_en": "cke", "dqs": "dqs_p"}
_DDR3_SIGNALS |= {name: f"{name}_n" for name in ("cs", "we", "ras", "cas")}


def simulated(chip: str) -> Generated:
    """The model needs no training, so the CPU starts the firmware in it at once."""
    stream = [("valid", 1), ("ready", 1), ("data", 8)]
    serial = [
        Subsignal(f"{end}_{n}", Pins(bits)) for end in ("source", "sink") for n, bits in stream
    ]
    platform = SimPlatform("SIM", [("sys_clk", 0, Pins(1)), ("serial", 0, *serial)])
    hertz = SIMULATED_MHZ * 1e6
    rom = {"integrated_rom_size": 0x100, "integrated_rom_init": _JUMP_TO_MAIN_RAM}
    soc = SoCCore(platform, hertz, uart_name="sim", **rom, **_CPU)
    soc.crg = CRG(platform.request("sys_clk"))
    kind = getattr(modules, chip)
    module = kind(hertz, "1:1" if kind.memtype == "SDR" else "1:4")
    # Each bank's first row holds its number, which tells the banks' files apart.
    row_words = module.ncols * 2 // 4
    marks = [_BANK_MARK + bank for bank in range(module.nbanks) for _ in range(row_words)]
    soc.sdrphy = SDRAMPHYModel(module, data_width=16, clk_freq=hertz, init=marks)
    soc.add_sdram("sdram", phy=soc.sdrphy, module=module, l2_cache_size=0)
    core = BishopCore(soc, None)
    soc.finalize()
    output = platform.get_verilog(soc, name=NAME)
    files = {f"{NAME}.v": output.main_source, **output.data_files}
    first_words = {name: text[:100].split()[0] for name, text in output.data_files.items() if text}
    banks = [
        next(name for name, word in first_words.items() if word.endswith(f"{_BANK_MARK + bank:x}"))
        for bank in range(module.nbanks)
    ]
    generated = _described(soc, core, files)
    word_bytes = soc.sdram.crossbar.controller.data_width // 8
    return msgspec.structs.replace(
        generated, banks=banks, row_bytes=4 * row_words, word_bytes=word_bytes
    )


class _Clocks(LiteXModule):
    """What the DDR3 PHY needs: `sys2x` on an edge clock, `sys` divided from it, and `init`."""

    def __init__(self, oscillator: Any, button: Any, wiring: Wiring) -> None:
        self.cd_sys, self.cd_sys2x = ClockDomain("sys"), ClockDomain("sys2x")
        self.cd_init, self.cd_fast = ClockDomain("init"), ClockDomain("fast")
        self.cd_start = ClockDomain("start", reset_less=True)
        self.stop, self.realign = Signal(), Signal()
        self.rst = Signal()  # LiteX raises it when the CPU asks for a reset

        settling = Signal(17)
        self.sync.start += If(~settling[-1], settling.eq(settling + 1))
        self.pll = pll = ECP5PLL()
        pll.register_clkin(oscillator, wiring.oscillator_mhz * 1e6)
        pll.create_clkout(self.cd_fast, 2 * wiring.clock_mhz * 1e6, margin=1e-3)
        pll.create_clkout(self.cd_init, 25e6, margin=0.1)
        self.comb += [
            self.cd_start.clk.eq(oscillator),
            pll.reset.eq(~settling[-1] | button | self.rst),
        ]
        edge, core = self.cd_sys2x.clk, self.cd_sys.clk
        self.specials += [
            Instance("ECLKSYNCB", i_ECLKI=self.cd_fast.clk, i_STOP=self.stop, o_ECLKO=edge),
            Instance(
                "CLKDIVF", p_DIV="2.0", i_CLKI=edge, i_RST=self.realign, i_ALIGNWD=0, o_CDIVX=core
            ),
            AsyncResetSynchronizer(self.cd_sys, ~pll.locked | self.realign),
        ]


def for_board(wiring: Wiring) -> Generated:
    """With LiteX's BIOS in its ROM, which trains the DDR3 and then takes firmware over the UART."""
    pads = wiring.pads
    ddr3 = {name.removeprefix("ddr3."): each for name, each in pads.items() if "ddr3." in name}
    platform = LatticeECP5Platform(
        wiring.part,
        [
            *((name, 0, *_constraints(each)) for name, each in pads.items() if "." not in name),
            ("serial", 0, *(Subsignal(n, *_constraints(pads[f"uart.{n}"])) for n in ("rx", "tx"))),
            (
                "ddram",
                0,
                *(Subsignal(_DDR3_SIGNALS.get(n, n), *_constraints(p)) for n, p in ddr3.items()),
            ),
        ],
        toolchain="trellis",
    )
    oscillator, hertz = platform.request(wiring.oscillator), wiring.clock_mhz * 1e6
    platform.add_period_constraint(oscillator, 1e3 / wiring.oscillator_mhz)
    button = platform.request(wiring.button) ^ pads[wiring.button].inverted if wiring.button else 0
    soc = SoCCore(platform, hertz, ident="Bishop SoC", integrated_rom_size=0x10000, **_CPU)
    soc.crg = _Clocks(oscillator, button, wiring)
    soc.ddrphy = phy = ECP5DDRPHY(platform.request("ddram"), sys_clk_freq=hertz)
    soc.comb += [soc.crg.stop.eq(phy.init.stop), soc.crg.realign.eq(phy.init.reset)]
    soc.add_sdram("sdram", phy=phy, module=_ddr3_chip(wiring.chip)(hertz, "1:2"), l2_cache_size=0)
    core = BishopCore(soc, None)
    Builder(soc, output_dir=".", compile_gateware=False, bios_console="lite").build(build_name=NAME)

    def texts(*patterns: str) -> dict[str, str]:
        return {
            path.name: path.read_text("utf-8") for each in patterns for path in Path().glob(each)
        }

    generated = _described(soc, core, texts("gateware/*.v", "gateware/*.init"))
    extras = texts("gateware/*.lpf", "csr.csv", "software/include/generated/*.h")
    return msgspec.structs.replace(generated, extras=extras)


def _ddr3_chip(name: str) -> Any:
    chips = {n: each for n, each in vars(modules).items() if getattr(each, "memtype", 0) == "DDR3"}
    if name not in chips or not hasattr(chips[name], "nrows"):
        raise SystemExit(f"ERROR: LiteDRAM knows no DDR3 chip {name!r}, such as MT41K256M16.")
    return chips[name]


def _constraints(pads: Pads) -> list[Any]:
    settings = [
        IOStandard(v) if k == "IO_TYPE" else Misc(f"{k}={v}") for k, v in pads.attributes.items()
    ]
    return [Pins(" ".join(pads.pins)), *settings]


def _described(soc: Any, core: BishopCore, files: dict[str, str]) -> Generated:
    cpu = {Path(path).name: Path(path).read_text("utf-8") for path, *_ in soc.platform.sources}
    # The date in LiteX's banners would defeat every cache.
    undated = {name: re.sub(r"(?m)^//.*\d:\d\d:\d\d.*\n", "", text) for name, text in files.items()}
    registers = {
        f"{name}_{register.name}".upper(): region.origin + 4 * index
        for name in ("uart", "timer0")
        for region in [soc.csr_regions[name]]
        for index, register in enumerate(region.obj)
    }
    regions = soc.bus.regions
    addresses = {"BISHOP": regions["bishop_core"].origin, "MAIN_RAM": regions["main_ram"].origin}
    return Generated(
        sources=cpu | undated,
        axi_bits=core.axi_bits,
        addresses=registers | addresses | {"STACK": regions["sram"].origin + regions["sram"].size},
        memory_bytes=regions["main_ram"].size,
    )


def main() -> None:
    request = json.loads(Path(REQUEST).read_bytes())
    if isinstance(request, str):
        generated = simulated(request)
    else:
        generated = for_board(msgspec.convert(request, Wiring))
    Path(REPLY).write_bytes(msgspec.json.encode(generated))


if __name__ == "__main__":
    main()
