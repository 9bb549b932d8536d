"""The driver against the simulated board, on a clean line and on a bad one."""

import contextlib
import os
import random
from dataclasses import replace

import pytest

from bishop_fpga import driver as driver_module
from bishop_fpga.boards import BOARDS
from bishop_fpga.driver import Driver
from bishop_fpga.link.host import ATTEMPTS, Link
from bishop_fpga.link.protocol import END, ESCAPE, Operation
from bishop_hw.errors import CheckError, InputError, ToolError
from bishop_hw.registers import Counter, Register
from bishop_sim.board import run_on_board, simulated_board
from bishop_sim.board.design import build_simulator
from bishop_sim.board.simulator import Simulator
from board import stand_in
from board.stand_in import StandIn, answer

FAST = replace(BOARDS["ulx3s-25f"], clock_mhz=60, baud=15_000_000)
DEMO = BOARDS["ulx3s-demo"]
# The real baud rate, at 16.67 cycles a bit; a memory that is small, and not a power of two.
ON_CHIP = replace(DEMO, clock_mhz=50, config=replace(DEMO.config, memory_kib=3))
STARTS = Counter.SCAN_CYCLES
PROGRAM = stand_in.executable(FAST.config)
DATA = bytes([END, ESCAPE, END, END, ESCAPE, 0xDC, ESCAPE, 0xDD]) + random.Random(0).randbytes(248)


class BadLine:
    """A port whose bytes pass through `outward` and `inward`."""

    in_waiting = 4096

    def __init__(self, port):
        self.port = port
        self.outward = self.inward = lambda data: data

    def write(self, data):
        return self.port.write(self.outward(data))

    def read(self, size):
        while data := self.port.read(size):
            if data := self.inward(data):
                break
        return data

    def close(self):
        self.port.close()


def damage(kind, byte):
    return {"lost": [], "doubled": [byte, byte], "flipped": [byte ^ 0x10], "end": [END]}[kind]


def once(kind, position):
    """Damages the byte at `position` of all that passes."""
    seen = 0

    def change(data):
        nonlocal seen
        at, seen = position - seen, seen + len(data)
        if not 0 <= at < len(data):
            return data
        return data[:at] + bytes(damage(kind, data[at])) + data[at + 1 :]

    return change


def noise(rate, seed):
    dice = random.Random(seed)

    def change(byte):
        return damage(dice.choice(KINDS), byte) if dice.random() < rate else [byte]

    return lambda data: bytes(changed for byte in data for changed in change(byte))


KINDS = ["lost", "doubled", "flipped", "end"]


@pytest.fixture(scope="module")
def simulator():
    with contextlib.closing(Simulator(FAST, StandIn(FAST.config))) as running:
        yield running


@pytest.fixture
def line(simulator):
    return BadLine(simulator)


@pytest.fixture
def driver(line):
    return Driver(Link(line))


@pytest.mark.parametrize("board", [FAST, ON_CHIP], ids=["sdram", "on-chip at 3 Mbaud"])
def test_a_program_runs_through_a_serial_port(board):
    program = stand_in.executable(board.config)
    other = bytes(reversed(DATA))
    with simulated_board(board, StandIn(board.config)) as port:
        with Driver.open(port, board.baud, timeout_s=10) as driver:
            assert driver.memory_bytes == board.memory_bytes
            assert driver.check_memory(whole=board is ON_CHIP) > ON_CHIP.memory_bytes
            assert driver.load(program).size_bytes == len(program.image)
            outputs = [driver.run(data).output for data in (DATA, other, DATA)]
            assert outputs == [answer(DATA), answer(other), answer(DATA)]
            assert driver.link.retries == 0
        with Driver.open(port, board.baud, timeout_s=10) as second_host:
            assert second_host.check_answer(program, DATA, answer(DATA)).counters[STARTS] == 1


@pytest.mark.parametrize("board", [FAST, ON_CHIP], ids=["sdram", "on-chip"])
def test_preloaded_runs_are_right_and_repeat_to_the_cycle(board):
    inputs = [DATA, bytes(256), DATA]
    program = stand_in.executable(board.config)
    first, second = (
        run_on_board(board, program, inputs, accelerator=StandIn(board.config)) for _ in range(2)
    )
    assert [outcome.output for outcome in first] == [answer(data) for data in inputs]
    assert all(outcome.counters[Counter.CYCLES] > stand_in.WORDS for outcome in first)
    assert first == second


@pytest.mark.parametrize("error", [-0.025, 0.025])
def test_the_host_may_be_off_in_its_baud_rate(monkeypatch, error):
    built = build_simulator(ON_CHIP, StandIn(ON_CHIP.config))
    monkeypatch.setattr("bishop_sim.board.simulator.build_simulator", lambda *_: built)
    with Driver(Link(Simulator(replace(ON_CHIP, baud=ON_CHIP.baud * (1 + error))))) as driver:
        driver.check_answer(stand_in.executable(ON_CHIP.config), DATA, answer(DATA))
        assert driver.link.retries == 0


@pytest.mark.parametrize("kind", KINDS)
def test_a_write_survives_any_damage_and_touches_nothing_else(driver, line, simulator, kind):
    before, after = simulator.peek(0, 64), simulator.peek(72, 64)
    for position in range(30):
        data = random.Random(position).randbytes(6) + bytes([END, ESCAPE])
        line.outward = once(kind, position)
        driver.link.write_memory(64, data)
        assert simulator.peek(0, 136) == before + data + after
    assert driver.link.retries > 20


@pytest.mark.parametrize("kind", KINDS)
def test_a_read_survives_damage_to_any_byte(driver, line, simulator, kind):
    simulator.poke(64, DATA[:8])
    for position in range(20):
        line.inward = once(kind, position)
        assert driver.link.read_memory(64, 8) == DATA[:8]
    assert driver.link.retries > 10


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("direction", ["outward", "inward"])
def test_a_start_that_is_sent_again_starts_once(driver, line, direction, kind):
    driver.load(PROGRAM)
    for position in range(13):
        setattr(line, direction, once(kind, position))
        driver.link.write_register(Register.START, 1)
        setattr(line, direction, lambda data: data)
        assert driver.link.read_registers()[STARTS] == position + 1
    assert driver.link.retries > 3


def test_runs_are_right_on_a_noisy_line(driver, line):
    line.outward, line.inward = noise(0.001, seed=1), noise(0.001, seed=2)
    program = replace(PROGRAM, image=PROGRAM.image + bytes(900))
    driver.load(program)
    for count in range(1, 11):
        outcome = driver.run(DATA)
        assert (outcome.output, outcome.counters[STARTS]) == (answer(DATA), count)
    block = random.Random(3).randbytes(8000)
    driver.link.write_memory(4096, block)
    assert driver.link.read_memory(4096, len(block)) == block
    assert driver.link.retries > 20


@pytest.mark.parametrize("sent", [5, 18, 23])
def test_a_request_that_is_cut_short_costs_the_next_one_nothing(driver, line, sent):
    def cut(data):
        line.port.write(data[:sent])
        raise KeyboardInterrupt

    line.outward = cut
    with pytest.raises(KeyboardInterrupt):
        driver.link.write_memory(64, bytes(16))
    line.outward = lambda data: data
    driver.link.write_memory(64, DATA[:16])
    assert (driver.link.read_memory(64, 16), driver.link.retries) == (DATA[:16], 0)


def test_a_new_host_cuts_off_a_long_reply(driver, line):
    def interrupt(data):
        raise KeyboardInterrupt

    line.inward = interrupt
    with pytest.raises(KeyboardInterrupt):
        driver.link.read_memory(0, 60_000)
    line.inward = lambda data: data
    assert Driver(Link(line)).check_answer(PROGRAM, DATA, answer(DATA))


@pytest.mark.parametrize(
    ("addend", "message"), [(stand_in.HANG, "did not finish"), (stand_in.FAULT, "illegal")]
)
def test_a_failed_run_is_reported_and_the_board_recovers(driver, addend, message):
    driver.load(stand_in.executable(FAST.config, addend))
    with pytest.raises(CheckError, match=message):
        driver.run(DATA)
    with pytest.raises(InputError, match="holds no program"):
        driver.run(DATA)
    driver.load(PROGRAM)
    assert driver.run(DATA).output == answer(DATA)


def test_memory_that_a_hung_accelerator_holds_does_not_hang_the_link(driver):
    driver.load(stand_in.executable(FAST.config, stand_in.HANG))
    driver.link.write_register(Register.START, 1)
    with pytest.raises(ToolError, match="no intact reply"):
        driver.link.read_memory(0, 4)
    assert driver.check_answer(PROGRAM, DATA, answer(DATA))


def test_a_program_for_other_hardware_is_refused(driver, line, monkeypatch):
    with pytest.raises(InputError, match="compiled for config"):
        driver.load(stand_in.executable(DEMO.config))
    with pytest.raises(InputError, match="needs 33,554,436 bytes of memory"):
        driver.load(replace(PROGRAM, memory_bytes=(1 << 25) + 4))
    driver.load(PROGRAM)
    with pytest.raises(InputError, match="input has 3 bytes"):
        driver.run(b"abc")
    with pytest.raises(InputError, match="has instruction set 99, but the board's bitstream runs"):
        driver.load(replace(PROGRAM, instruction_set=99))
    monkeypatch.setattr(driver_module, "IDENTITY", 0xB150_FFFF)  # the library's set is no matter
    assert Driver(Link(line)).check_answer(PROGRAM, DATA, answer(DATA))
    monkeypatch.setattr(driver_module, "IDENTITY", 0xABCD_0001)
    with pytest.raises(InputError, match="no accelerator of ours"):
        Driver(Link(line))


def test_a_wrong_answer_fails_the_self_test(driver):
    with pytest.raises(CheckError, match="wrong from byte 255"):
        driver.check_answer(PROGRAM, DATA, answer(DATA)[:-1] + b"?")


class FaultyMemory(Link):
    address_mask, data_mask = -1, 0xFF

    def write_memory(self, address, data):
        self.port.poke(address & self.address_mask, bytes(byte & self.data_mask for byte in data))

    def read_memory(self, address, size):
        return self.port.peek(address & self.address_mask, size)


@pytest.mark.parametrize("fault", [{"address_mask": ~(1 << 20)}, {"data_mask": 0xF7}])
def test_a_stuck_line_fails_the_memory_test(simulator, fault):
    driver = Driver(FaultyMemory(simulator))
    assert driver.check_memory()
    vars(driver.link).update(fault)
    with pytest.raises(CheckError, match="memory is faulty: byte 0x"):
        driver.check_memory()


def test_an_sdram_violation_stops_a_simulated_board(monkeypatch):
    built = build_simulator(FAST, StandIn(FAST.config))
    monkeypatch.setattr("bishop_sim.board.simulator.build_simulator", lambda *_: built)
    slower = replace(FAST.sdram, chip=replace(FAST.sdram.chip, t_rcd=100))
    with pytest.raises(CheckError, match=r"SDRAM violation at \d+ ns: tRCD"):
        run_on_board(replace(FAST, sdram=slower), PROGRAM, [DATA])
    with pytest.raises(CheckError, match="tRCD"):
        with simulated_board(replace(FAST, sdram=slower)) as port:
            with Driver.open(port, FAST.baud, timeout_s=10) as driver:
                driver.load(PROGRAM)
                driver.run(DATA)


def test_a_silent_port_times_out():
    ends = os.openpty()
    with pytest.raises(ToolError, match=f"no intact reply in {ATTEMPTS} attempts"):
        Driver.open(os.ttyname(ends[1]), timeout_s=0.01)
    assert os.read(ends[0], 2) == bytes([END, Operation.RESET])
    for end in ends:
        os.close(end)


@pytest.mark.parametrize("babble", [b"login: ", bytes([END]), bytes([1])])
def test_a_port_that_never_stops_talking_times_out(line, babble):
    line.read = lambda size: babble
    with pytest.raises(ToolError, match="no intact reply"):
        Driver(Link(line, patience_s=0.001))


def test_a_pulled_cable_is_reported():
    with simulated_board(FAST, StandIn(FAST.config)) as port:
        driver = Driver.open(port, FAST.baud, timeout_s=10)
    with driver, pytest.raises(ToolError, match="serial port failed"):
        driver.load(PROGRAM)


def test_a_missing_port_is_reported(tmp_path):
    with pytest.raises(ToolError, match="Cannot open the serial port"):
        Driver.open(str(tmp_path / "ttyUSB0"))
