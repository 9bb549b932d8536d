"""The real accelerator on a simulated board."""

import random
from dataclasses import replace

import pytest

from bishop_fpga.boards import BOARDS
from bishop_fpga.driver import Driver
from bishop_hw.errors import CheckError
from bishop_hw.executable import Executable
from bishop_hw.isa import Buffer, End, Engine, Move, assemble
from bishop_hw.registers import Counter
from bishop_sim.board import run_on_board, simulated_board

FULL = BOARDS["ulx3s-25f"]
# The cores are idle here, and small ones build faster.
CORES = {"tokens": 1, "dense_lanes": 1, "sparse_lanes": 0, "attention_keys": 0}
BOARD = replace(FULL, config=FULL.config.with_settings(CORES), clock_mhz=60)
BLOCK = 512


def copying(config, blocks):
    """A program that copies its input to its output, through two halves of the spike buffer."""
    size, cells = blocks * BLOCK, 8 * BLOCK // config.spike_word_bits
    source = 4096 + 128 * blocks

    def move(block, start, after):
        return Move(
            after=after,
            memory_address=start + block * BLOCK,
            run_words=BLOCK // config.bus_bytes,
            buffer=Buffer.SPIKES,
            buffer_address=block % 2 * cells,
            buffer_words=cells,
        )

    loads = [move(block, source, (0, 0, max(block - 1, 0))) for block in range(blocks)]
    stores = [move(block, source + size, (block + 1, 0, 0)) for block in range(blocks)]
    load = assemble(Engine.LOAD, [*loads, End()])
    compute = assemble(Engine.COMPUTE, [End()])
    store = assemble(Engine.STORE, [*stores, End()])
    return Executable(
        config=config,
        image=load + compute + store,
        memory_bytes=source + 2 * size,
        entries=(0, len(load), len(load + compute)),
        input_offset=source,
        input_bytes=size,
        output_offset=source + size,
        output_bytes=size,
        cycle_limit=10 * size,
    )


def test_loads_and_stores_keep_the_sdram_busy(tmp_path):
    program = copying(BOARD.config, blocks=64)
    data = random.Random(0).randbytes(program.input_bytes)
    (outcome,) = run_on_board(BOARD, program, [data], monitor=tmp_path / "a log")
    assert outcome.output == data
    assert (tmp_path / "a log").read_text() == "end\n"  # the program computes nothing
    sdram_cycles = outcome.counters[Counter.CYCLES] * BOARD.sdram.clock_mhz / BOARD.clock_mhz
    assert 0.8 < len(data) / sdram_cycles < 1  # two bytes a cycle, in and then out


def test_a_fault_and_then_a_good_run_through_the_serial_port():
    program = copying(BOARD.config, blocks=1)
    data = random.Random(1).randbytes(program.input_bytes)
    with simulated_board(BOARD) as port, Driver.open(port, BOARD.baud, timeout_s=20) as driver:
        driver.load(replace(program, memory_bytes=program.output_offset + 256))
        with pytest.raises(CheckError, match="outside its memory"):
            driver.run(data)
        driver.load(program)
        assert driver.run(data).output == data
