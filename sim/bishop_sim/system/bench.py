"""The cocotb regression of the whole accelerator. `bishop_sim.verify` sets it up and reads it."""

from functools import cache
from pathlib import Path
from typing import Any, TextIO

import cocotb
import msgspec
import numpy as np
from cocotb.triggers import ClockCycles, FallingEdge, First, Timer

from bishop_hw.executable import check_status
from bishop_hw.registers import Counter, Register
from bishop_sim.cocotb_runner import bench_parameters
from bishop_sim.compare import Comparison, compare_run
from bishop_sim.monitor import read_run
from bishop_sim.system.design import MemoryFile
from bishop_sim.waveform import CLOCK_NS
from bishop_sw.compiler import Program

FOLDER = Path(bench_parameters()["folder"])


class Host:
    """Owns the reset, the registers and the memory. The accelerator is reset only once."""

    def __init__(self, dut: Any) -> None:
        self.dut = dut
        self.program = Program.load(FOLDER / "program")
        self.samples = np.load(FOLDER / "samples.npy", mmap_mode="r")
        self.memory = MemoryFile(FOLDER / "memory", self.program.executable)
        self.log: TextIO = (FOLDER / "monitor").open()

    async def reset(self) -> None:
        self.dut.rst.value, self.dut.write.value = 1, 0
        await ClockCycles(self.dut.clk, 4, FallingEdge)
        self.dut.rst.value = 0
        for register, value in self.program.executable.registers(
            bench_parameters()["base"]
        ).items():
            await self.access(register, value)

    async def access(self, register: int, value: int | None = None) -> int:
        await FallingEdge(self.dut.clk)
        self.dut.address.value = int(register)
        self.dut.write.value, self.dut.write_data.value = value is not None, value or 0
        await FallingEdge(self.dut.clk)
        self.dut.write.value = 0
        return int(self.dut.read_data.value)

    async def check(self, first: int) -> Comparison:
        """Run the batch that begins with sample `first`, and compare it with the golden model."""
        program = self.program
        samples = np.array(self.samples[first : first + program.batch])
        self.memory.write_input(program.pack(samples))
        await self.access(Register.START, 0)
        limit = Timer(program.executable.cycle_limit * CLOCK_NS, "ns")
        await First(FallingEdge(self.dut.running), limit)
        await ClockCycles(self.dut.clk, 4)
        run = read_run(self.log)
        check_status(await self.access(Register.STATUS))
        return compare_run(program, samples, first, self.memory.read_output(), run)


@cache
def host_of(dut: Any) -> Host:
    return Host(dut)


@cocotb.test()
@cocotb.parametrize(sample=bench_parameters()["first_samples"])
async def matches_golden_model(dut: Any, sample: int) -> None:
    await Timer(1, "ns")
    host = host_of(dut)
    if sample == 0:
        await host.reset()
    comparison = await host.check(sample)
    cycles = await host.access(Counter.CYCLES)
    with (FOLDER / "comparisons").open("ab") as results:
        results.write(msgspec.json.Encoder().encode_lines([(comparison, cycles)]))
    comparison.check()
