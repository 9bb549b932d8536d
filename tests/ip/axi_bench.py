"""cocotb tests of the IP core, between cocotbext-axi's models. test_axi.py runs them."""

import itertools
import random

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge, with_timeout
from cocotbext.axi import AxiBus, AxiLiteBus, AxiLiteMaster, AxiResp, AxiSlave

from bishop_hw import isa
from bishop_hw.registers import IDENTITY, CoreRegister, CoreStatus, Counter, Register, Status
from bishop_sim.cocotb_runner import bench_parameters
from bishop_sw.compiler import Program
from bishop_sw.graph import golden

PROGRAM = Program.load(bench_parameters()["program"])
SAMPLES = np.load(bench_parameters()["samples"])
EXECUTABLE = PROGRAM.executable
# The input starts one word before a 4 KB boundary.
BASE = 0x8001_0000 - EXECUTABLE.input_offset - PROGRAM.config.bus_bytes


class Memory:
    """The target of the AXI slave, which turns an exception into SLVERR."""

    def __init__(self, beat_bytes):
        self.beat_bytes = beat_bytes
        rest = EXECUTABLE.memory_bytes - len(EXECUTABLE.image)
        self.bytes = bytearray(EXECUTABLE.image + random.randbytes(rest))
        self.broken = {"read": None, "write": None}
        self.strays = 0

    def offset(self, kind, address, length):
        """A read takes whole beats, and so may begin or end a little outside."""
        spare = self.beat_bytes - 1 if kind == "read" else 0
        self.strays += not -spare <= address - BASE <= len(self.bytes) - length + spare
        if self.broken[kind] in range(address - BASE, address - BASE + length):
            raise OSError(kind)
        return address - BASE

    async def read(self, address, length):
        start = self.offset("read", address, length)
        inside = self.bytes[max(start, 0) : start + length]
        return (bytes(max(-start, 0)) + inside).ljust(length, b"\0")

    async def write(self, address, data):
        start = self.offset("write", address, len(data))
        self.bytes[start : start + len(data)] = data


class Host:
    """The slave model itself fails a test on a burst across 4 KB, or on a misplaced WLAST."""

    def __init__(self, dut, stalls):
        self.dut, self.memory, self.splits = dut, Memory(len(dut.m_axi_wstrb)), {"ar": 0, "aw": 0}
        clocking = {"clock": dut.aclk, "reset": dut.aresetn, "reset_active_level": False}
        self.lite = AxiLiteMaster(AxiLiteBus.from_prefix(dut, "s_axil"), **clocking)
        self.slave = AxiSlave(AxiBus.from_prefix(dut, "m_axi"), target=self.memory, **clocking)
        for end in self.lite, self.slave:
            for side, names in (end.write_if, ("aw", "w", "b")), (end.read_if, ("ar", "r")):
                side.log.setLevel("ERROR")
                for name in names if stalls else ():
                    pauses = (random.random() < stalls for _ in itertools.count())
                    getattr(side, f"{name}_channel").set_pause_generator(pauses)

    @classmethod
    async def start(cls, dut, stalls=0.0):
        dut.aresetn.value = 0
        Clock(dut.aclk, 10, "ns").start()
        await ClockCycles(dut.aclk, 2)
        host = cls(dut, stalls)
        await ClockCycles(dut.aclk, 2)
        dut.aresetn.value = 1
        await host.write(CoreRegister.INTERRUPT_ENABLE, 1)
        return host

    async def read(self, register):
        return await self.lite.read_dword(4 * register)

    async def write(self, register, value):
        await self.lite.write_dword(4 * register, value)

    async def launch(self, sample=0):
        start, data = EXECUTABLE.input_offset, PROGRAM.pack(SAMPLES[sample : sample + 1])
        self.memory.bytes[start : start + len(data)] = data
        for register, value in EXECUTABLE.registers(BASE).items():
            await self.write(register, value)
        await self.write(Register.START, 1)

    async def finish(self):
        """Returns the status, once the interrupt has come and been cleared."""
        if not self.dut.irq.value:
            await with_timeout(RisingEdge(self.dut.irq), 300, "us")
        status = await self.read(Register.STATUS)
        await self.write(CoreRegister.INTERRUPT, 1)
        await ClockCycles(self.dut.aclk, 2)
        assert not self.dut.irq.value
        assert not self.memory.strays
        assert self.memory.bytes.startswith(EXECUTABLE.image)
        return status

    async def run_cleanly(self, sample=0):
        await self.launch(sample)
        assert await self.finish() == Status.DONE
        output = self.memory.bytes[EXECUTABLE.output_offset :][: EXECUTABLE.output_bytes]
        expected = golden.evaluate(PROGRAM.graph, SAMPLES[sample : sample + 1]).logits
        assert PROGRAM.unpack(bytes(output)).tolist() == expected.tolist()


@cocotb.test()
@cocotb.parametrize(stalls=[0, 0.5])
async def a_b_a(dut, stalls):
    host = await Host.start(dut, stalls)
    for sample in (0, 1, 0) if not stalls else (1,):
        await host.run_cleanly(sample)


@cocotb.test()
async def registers(dut):
    host = await Host.start(dut, 0.3)
    assert await host.read(Register.IDENTITY) == IDENTITY
    assert await host.read(Register.FINGERPRINT) == PROGRAM.config.fingerprint
    await host.write(Register.BASE, 0x1234_5678)
    assert (await host.lite.write(4 * Register.BASE, b"\xff")).resp == AxiResp.SLVERR
    assert await host.read(Register.BASE) == 0x1234_5678

    await host.write(CoreRegister.INTERRUPT_ENABLE, 0)
    await host.launch()
    while await host.read(Register.STATUS) == Status.BUSY:
        await ClockCycles(dut.aclk, 50)
    assert (await host.read(CoreRegister.INTERRUPT), dut.irq.value) == (1, 0)
    assert await host.read(Counter.CYCLES) > 100
    await host.write(CoreRegister.INTERRUPT_ENABLE, 1)
    assert await host.finish() == Status.DONE


@cocotb.test()
@cocotb.parametrize(place=["instruction", "input", "logits"])
async def an_error_response_ends_the_run(dut, place):
    host = await Host.start(dut, 0.2)
    kind, offset = {
        "instruction": ("read", EXECUTABLE.entries[isa.Engine.COMPUTE] + 100),
        "input": ("read", EXECUTABLE.input_offset + 8),
        "logits": ("write", EXECUTABLE.output_offset + EXECUTABLE.output_bytes - 4),
    }[place]
    host.memory.broken[kind] = offset
    await host.launch()
    assert await host.finish() == Status.DONE | CoreStatus.BUS_ERROR.value
    host.memory.broken[kind] = None
    await host.run_cleanly()


@cocotb.test()
async def an_abort_in_the_middle_of_a_write_leaves_the_bus_clean(dut):
    host = await Host.start(dut)
    host.slave.write_if.w_channel.pause = True
    await host.launch()
    await RisingEdge(dut.m_axi_wvalid)
    await host.write(CoreRegister.ABORT, 1)
    assert await host.read(Register.STATUS) == Status.BUSY
    host.slave.write_if.w_channel.pause = False
    assert await host.finish() == Status.DONE | CoreStatus.ABORTED.value
    await host.run_cleanly(1)


@cocotb.test()
async def an_offset_far_out_of_range_is_a_fault(dut):
    host = await Host.start(dut)
    top_byte = EXECUTABLE.entries[isa.Engine.LOAD] + 11  # of its memory_address
    host.memory.bytes[top_byte] ^= 0x40
    await host.launch()
    await RisingEdge(dut.irq)
    host.memory.bytes[top_byte] ^= 0x40
    assert await host.finish() == Status.DONE | Status.ADDRESS_OUT_OF_RANGE
    await host.run_cleanly()
