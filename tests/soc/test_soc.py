"""The core in LiteX SoCs."""

import logging
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import bishop
from bishop_fpga import tools
from bishop_fpga.boards import BOARDS
from bishop_fpga.soc.bitstream import wiring_of
from bishop_fpga.soc.generator import generate_soc
from bishop_hw.errors import CheckError, InputError
from bishop_hw.ip.collateral import c_header
from bishop_hw.registers import Counter
from bishop_sim.backends import Rtl
from bishop_sim.soc import run_in_soc
from bishop_sw.graph import golden
from manual import code_blocks
from verification.cases import Case
from verification.configs import LEAST

pytest.importorskip("litedram", reason="needs the extra `litex`")
needs_gcc = pytest.mark.skipif(not shutil.which(tools.RISCV_GCC), reason="needs a RISC-V gcc")
CONFIG = replace(LEAST, memory_latency=30)


@pytest.fixture(scope="module")
def compiled():
    return Case(seed=1, blocks=("mlp", "pooling"), shape=(3, 6, 5), still=True, batch=2).compiled(
        CONFIG
    )


@needs_gcc
@pytest.mark.parametrize(
    "chip", ["MT41K128M16", pytest.param("MT48LC16M16", marks=pytest.mark.long)]
)
def test_the_firmware_gets_the_golden_logits(compiled, chip):
    """The SDR chip's port is narrower than the core's."""
    program, samples = compiled
    runs = run_in_soc(program, samples, chip)
    logits = [row for run in runs for row in program.unpack(run.outcome.output).tolist()]
    assert logits[: len(samples)] == golden.evaluate(program.graph, samples).logits.tolist()
    assert len(runs) == 2 and runs[0].packing_cycles > runs[1].packing_cycles > 0
    if chip == "MT41K128M16":
        alone = Rtl().checked(program, samples[:2])[0].total.cycles
        assert 0.7 < runs[0].outcome.counters[Counter.CYCLES] / alone < 1.3


@needs_gcc
def test_the_soc_is_a_backend_and_a_fault_in_it_has_a_name(compiled):
    program, samples = compiled
    results = list(bishop.run(program, samples, backend="soc"))
    assert [r.logits for r in results] == [r.logits for r in bishop.run(program, samples)]
    assert all(result.cycles for result in results)
    image = b"\xff" * len(program.executable.image)
    with pytest.raises(CheckError, match="the driver gave BISHOP_ERROR_INSTRUCTION"):
        run_in_soc(replace(program, executable=replace(program.executable, image=image)), samples)
    with pytest.raises(InputError, match="use the rtl backend"):
        bishop.run(program, samples, backend="soc", spikes=True)


@needs_gcc
def test_a_board_gets_its_pins_and_a_bios():
    soc = generate_soc(wiring_of(replace(BOARDS["ecpix-5"], clock_mhz=75)))
    pins = soc.extras["bishop.lpf"]
    assert 'COMP "ddram_dqs_p[1]" SITE "V1"' in pins and "TERMINATION=75" in pins
    assert 'COMP "serial_rx" SITE "R26"' in pins
    headers = "".join(text for name, text in soc.extras.items() if name.endswith(".h"))
    theirs, ours = (set(re.findall(r"#define (\w+)", text)) for text in (headers, c_header()))
    assert {"BISHOP_CORE_BASE", "BISHOP_CORE_INTERRUPT"} <= theirs and not theirs & ours
    assert len(soc.sources["bishop_rom.init"].split()) > 4000
    assert (soc.axi_bits, soc.memory_bytes) == (128, 512 << 20)


@pytest.mark.parametrize(
    ("board", "message"),
    [
        ('platform = "ulx3s:ULX3S_85F_Platform"', "needs an ECP5 with DDR3.*Use ecpix-5"),
        ('platform = "versa_ecp5:VersaECP5Platform"', "does not name its DDR3 chip"),
    ],
)
def test_a_board_that_cannot_hold_the_soc_is_refused(tmp_path, board, message):
    (tmp_path / "b.toml").write_text(f'{board}\nclock_mhz = 50\nconfig.preset = "demo"')
    with pytest.raises(InputError, match=message):
        bishop.soc(tmp_path / "out", board=tmp_path / "b.toml")
    assert not (tmp_path / "out").exists()


def test_the_guides_example_adds_the_core_to_a_soc(tmp_path, monkeypatch):
    monkeypatch.setattr(logging, "basicConfig", lambda **_: None)
    monkeypatch.chdir(tmp_path)
    from litedram.modules import MT41K128M16
    from litedram.phy.model import SDRAMPHYModel
    from litex.build.generic_platform import Pins
    from litex.build.io import CRG
    from litex.build.sim import SimPlatform
    from litex.soc.integration.soc_core import SoCCore

    platform = SimPlatform("SIM", [("sys_clk", 0, Pins(1))])
    soc = SoCCore(platform, 100e6, with_uart=False, integrated_rom_size=0x100)
    soc.crg = CRG(platform.request("sys_clk"))
    module = MT41K128M16(100e6, "1:4")
    soc.phy = SDRAMPHYModel(module, data_width=64)
    (example,) = code_blocks("guide/soc.md", "python")
    with pytest.raises(InputError, match="Call its `add_sdram` first"):
        exec(example, {"soc": soc})
    soc.add_sdram("sdram", phy=soc.phy, module=module)
    exec(example, {"soc": soc})
    soc.finalize()
    assert "bishop_axi bishop_axi(" in platform.get_verilog(soc).main_source
    assert soc.bus.regions["bishop_core"].size == 0x1000
    assert "BISHOP_CORE_INTERRUPT" in soc.constants
    (source,) = (path for path, *_ in platform.sources if path.endswith("bishop_axi.v"))
    assert "output [511:0] m_axi_wdata;" in Path(source).read_text()


@pytest.mark.parametrize(("controller_bits", "finishes"), [(32, True), (128, False)])
def test_litedrams_axi_frontend_hangs_behind_its_own_converter(controller_bits, finishes):
    """No part of our core is here: a plain master writes one burst. `BishopCore` avoids this."""
    from litedram.common import LiteDRAMNativePort
    from litedram.frontend.adapter import LiteDRAMNativePortConverter
    from litedram.frontend.axi import LiteDRAMAXI2Native
    from litex.soc.interconnect.axi import AXIInterface
    from migen import Module, run_simulation

    design, bus = Module(), AXIInterface(data_width=32, id_width=1)
    port = controller = LiteDRAMNativePort("both", 20, controller_bits)
    if controller_bits != 32:
        port = LiteDRAMNativePort("both", 22, 32)
        design.submodules += LiteDRAMNativePortConverter(port, controller)
    design.submodules += LiteDRAMAXI2Native(bus, port)
    commands = []

    def send(channel, **fields):
        for name, value in {**fields, "valid": 1}.items():
            yield getattr(channel, name).eq(value)
        for _ in range(100):
            yield
            if (yield channel.ready):
                break
        yield channel.valid.eq(0)

    def data():
        for beat in range(8):
            yield from send(bus.w, data=beat, strb=15, last=beat == 7)

    def memory():
        """As the controller does, it takes a word only after that word's command."""
        yield controller.cmd.ready.eq(1)
        for _ in range(200):
            taken = yield controller.cmd.valid
            commands.extend([1] * taken)
            yield controller.wdata.ready.eq(taken)
            yield

    run_simulation(design, [send(bus.aw, len=7, size=2, burst=1), data(), memory()])
    assert (len(commands) == 8 * 32 // controller_bits) == finishes
