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
from verification.suite.assembled import copier

PROGRAM = Program.load(bench_parameters()["program"])
SAMPLES = np.load(bench_parameters()["samples"])
EXECUTABLE = PROGRAM.executable
INPUTS = [PROGRAM.pack(sample[None]) for sample in SAMPLES]
COPIER = copier(PROGRAM.config, [*range(12), 13, 16, 40])


class Memory:
    """The target of the AXI slave, which turns an exception into SLVERR."""

    def __init__(self, executable, beat_bytes):
        self.beat_bytes = beat_bytes
        # The input starts one word before a 4 KB boundary.
        self.base = 0x8001_0000 - executable.input_offset - executable.config.bus_bytes
        rest = executable.memory_bytes - len(executable.image)
        self.bytes = bytearray(executable.image + random.randbytes(rest))
        self.broken = {"read": None, "write": None}
        self.strays = 0

    def offset(self, kind, address, length):
        """A read takes whole beats, and so may begin or end a little outside."""
        spare = self.beat_bytes - 1 if kind == "read" else 0
        start = address - self.base
        self.strays += not -spare <= start <= len(self.bytes) - length + spare
        if self.broken[kind] in range(start, start + length):
            raise OSError(kind)
        return start

    async def read(self, address, length):
        start = self.offset("read", address, length)
        inside = self.bytes[max(start, 0) : start + length]
        return (bytes(max(-start, 0)) + inside).ljust(length, b"\0")

    async def write(self, address, data):
        start = self.offset("write", address, len(data))
        self.bytes[start : start + len(data)] = data


class Host:
    """The slave model itself fails a test on a burst across 4 KB, or on a misplaced WLAST."""

    def __init__(self, dut, stalls, executable):
        self.dut, self.executable = dut, executable
        self.memory = Memory(executable, len(dut.m_axi_wstrb))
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
    async def start(cls, dut, stalls=0.0, executable=EXECUTABLE):
        dut.aresetn.value = 0
        Clock(dut.aclk, 10, "ns").start()
        await ClockCycles(dut.aclk, 2)
        host = cls(dut, stalls, executable)
        await host.reset(2)
        return host

    async def reset(self, cycles=4):
        self.dut.aresetn.value = 0
        await ClockCycles(self.dut.aclk, cycles)
        self.dut.aresetn.value = 1
        await self.write(CoreRegister.INTERRUPT_ENABLE, 1)

    async def read(self, register):
        return await self.lite.read_dword(4 * register)

    async def write(self, register, value):
        await self.lite.write_dword(4 * register, value)

    async def launch(self, data=INPUTS[0]):
        start = self.executable.input_offset
        self.memory.bytes[start : start + len(data)] = data
        for register, value in self.executable.registers(self.memory.base).items():
            await self.write(register, value)
        await self.write(Register.START, 1)

    async def open_bursts_at_interrupt(self):
        """How many have begun from now on, and not ended."""

        def moves(channel):
            return all(self.dut[f"m_axi_{channel}{flag}"].value for flag in ("valid", "ready"))

        count = 0
        while not self.dut.irq.value:
            count += moves("ar") + moves("aw") - moves("b")
            count -= moves("r") and self.dut.m_axi_rlast.value == 1
            await RisingEdge(self.dut.aclk)
        return count

    async def finish(self):
        """Returns the status, once the interrupt has come and been cleared."""
        if not self.dut.irq.value:
            await with_timeout(RisingEdge(self.dut.irq), 300, "us")
        status = await self.read(Register.STATUS)
        await self.write(CoreRegister.INTERRUPT, 1)
        await ClockCycles(self.dut.aclk, 2)
        assert await self.read(Register.STATUS) == status
        assert not self.dut.irq.value
        assert not self.memory.strays
        assert self.memory.bytes.startswith(self.executable.image)
        return status

    async def output_for(self, data):
        await self.launch(data)
        assert await self.finish() == Status.DONE
        start = self.executable.output_offset
        return bytes(self.memory.bytes[start : start + self.executable.output_bytes])

    async def run_cleanly(self, sample=0):
        expected = golden.evaluate(PROGRAM.graph, SAMPLES[sample : sample + 1]).logits
        assert PROGRAM.unpack(await self.output_for(INPUTS[sample])).tolist() == expected.tolist()


@cocotb.test()
@cocotb.parametrize(stalls=[0, 0.5])
async def a_b_a(dut, stalls):
    host = await Host.start(dut, stalls)
    for sample in (0, 1, 0) if not stalls else (1,):
        await host.run_cleanly(sample)


@cocotb.test()
@cocotb.parametrize((("stalls", "late"), [(0, 0), (0.7, 0), (0, 30)]))
async def bursts_that_follow_on_at_once(dut, stalls, late):
    """A write's address may be taken `late`, after its data."""
    host = await Host.start(dut, stalls, COPIER)
    if late:
        host.slave.write_if.aw_channel.set_pause_generator(itertools.cycle([True] * late + [False]))
    data = random.randbytes(COPIER.input_bytes)
    assert await host.output_for(data) == data


@cocotb.test()
@cocotb.parametrize(channel=["r", "w"])
async def a_reset_with_bursts_open_leaves_nothing_behind(dut, channel):
    host = await Host.start(dut, 0.5, COPIER)
    await host.launch(bytes(COPIER.input_bytes))
    for _ in range(3):
        await with_timeout(RisingEdge(dut[f"m_axi_{channel}valid"]), 300, "us")
    await host.reset()
    assert await host.read(Register.STATUS) == 0
    data = random.randbytes(COPIER.input_bytes)
    assert await host.output_for(data) == data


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
async def after_an_error_the_interrupt_waits_for_the_bus(dut):
    host = await Host.start(dut, 0.7, COPIER)
    host.memory.broken["read"] = COPIER.input_offset + COPIER.input_bytes // 2
    left_open = cocotb.start_soon(host.open_bursts_at_interrupt())
    await host.launch(bytes(COPIER.input_bytes))
    assert await with_timeout(left_open, 300, "us") == 0
    assert await host.finish() == Status.DONE | CoreStatus.BUS_ERROR.value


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
async def a_start_while_the_core_stops_does_not_hide_the_abort(dut):
    host = await Host.start(dut)
    at_once = [host.write(register, 1) for register in (CoreRegister.ABORT, Register.START)]
    for write in list(map(cocotb.start_soon, at_once)):
        await write
    assert await host.finish() == Status.DONE | CoreStatus.ABORTED.value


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
